import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Map;
import javax.management.JMException;
import javax.management.ObjectName;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler;

/** Kafka's own validator of JWTs, which also writes a line of JSON for each login that it accepts. */
public class RecordingValidator extends OAuthBearerValidatorCallbackHandler {
    @Override
    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        super.handle(callbacks);
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerExtensionsValidatorCallback login) {
                String line = new ObjectMapper().writeValueAsString(Map.of(
                    "client", login.token().principalName(),
                    "token", login.token().value(),
                    "extensions", login.inputExtensions().map(),
                    "reauthentications", reauthentications()));
                Files.writeString(Path.of(System.getProperty("logins")), line + "\n", StandardOpenOption.APPEND);
            }
        }
    }

    private static double reauthentications() throws IOException {
        try {
            var beans = ManagementFactory.getPlatformMBeanServer();
            var sockets = new ObjectName("kafka.server:type=socket-server-metrics,listener=SASL_SSL,networkProcessor=*");
            double total = 0;
            for (ObjectName name : beans.queryNames(sockets, null)) {
                total += (Double) beans.getAttribute(name, "successful-reauthentication-total");
            }
            return total;
        } catch (JMException error) {
            throw new IOException(error);
        }
    }
}
