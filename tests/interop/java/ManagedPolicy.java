import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** The rules of managed clusters. The end of a topic's name picks one, so one broker has all. */
public class ManagedPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata topic) {
        Map<String, String> configs = topic.configs();
        if (topic.topic().endsWith("capped")
            && Long.parseLong(configs.getOrDefault("max.message.bytes", "0")) > 8388608) {
            throw new PolicyViolationException("max.message.bytes must not exceed 8388608");
        }
        if (topic.topic().endsWith("plain") && !Set.of("cleanup.policy").containsAll(configs.keySet())) {
            throw new PolicyViolationException("only cleanup.policy may be set");
        }
        if (topic.topic().endsWith("reserved") && topic.topic().startsWith("_")) {
            throw new PolicyViolationException("names with a leading underscore belong to the platform team");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
