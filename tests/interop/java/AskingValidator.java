import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Posts each OAUTHBEARER token to a checker, which answers 200 with its expiry in milliseconds. */
public class AskingValidator implements AuthenticateCallbackHandler {
    private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    @Override
    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback login)) {
                throw new UnsupportedCallbackException(callback);
            }
            var checker = (HttpURLConnection) URI.create(System.getProperty("checker")).toURL().openConnection(Proxy.NO_PROXY);
            checker.setDoOutput(true);
            checker.getOutputStream().write(login.tokenValue().getBytes());
            if (checker.getResponseCode() == 200) {
                long expiry = Long.parseLong(new String(checker.getInputStream().readAllBytes()));
                login.token(new Token(login.tokenValue(), Set.of(), expiry, "iam", null));
            } else {
                login.error("invalid_token", null, null);
            }
            checker.disconnect();
        }
    }

    @Override
    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> jaas) {}

    @Override
    public void close() {}
}
