//! Creates, writes and deletes the compacted topics in which weir keeps metadata.

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};

use super::producer::Message;
use super::{KafkaLog, refusal};
use crate::log::{COMPANION_RECORD_BYTES, Companions, Entry, LogError};

impl Companions for KafkaLog {
    fn create(&self, name: &str, partitions: u32) -> Result<(), LogError> {
        let record_bytes = (COMPANION_RECORD_BYTES + 4096).to_string();
        let topic = NewTopic::new(name, partitions as i32, TopicReplication::Fixed(-1))
            .set("cleanup.policy", "compact")
            .set("max.message.bytes", &record_bytes)
            // Only closed segments are compacted.
            .set("segment.bytes", "67108864")
            .set("segment.ms", "3600000");
        let admin = self.settings.admin()?;
        self.judge(name, pollster::block_on(admin.create_topics([&topic], &self.admin_options())))
    }

    fn check(&self, name: &str) -> Result<(), LogError> {
        match self.settings.topic_setting(name, "cleanup.policy", self.lookup_timeout) {
            Some(policy) if policy.contains("delete") => Err(LogError::Denied(format!(
                "its cleanup.policy is \"{policy}\", under which metadata would expire; set it to \"compact\""
            ))),
            _ => Ok(()),
        }
    }

    fn write(&self, name: &str, entries: &[Entry]) -> Result<(), LogError> {
        let messages = entries.iter().map(|entry| Message {
            partition: entry.partition,
            timestamp_ms: None,
            key: Some(entry.key.as_bytes()),
            value: entry.value.as_deref(),
        });
        self.companion_producer.send_all(name, messages)
    }

    fn delete(&self, name: &str) -> Result<(), LogError> {
        let admin = self.settings.admin()?;
        self.judge(name, pollster::block_on(admin.delete_topics(&[name], &self.admin_options())))
    }
}

impl KafkaLog {
    fn admin_options(&self) -> AdminOptions {
        let timeout = Some(self.lookup_timeout);
        AdminOptions::new().request_timeout(timeout).operation_timeout(timeout)
    }

    fn judge(&self, name: &str, outcome: KafkaResult<Vec<TopicResult>>) -> Result<(), LogError> {
        use RDKafkaErrorCode::{TopicAlreadyExists, UnknownTopicOrPartition};
        match outcome.map_err(|error| self.unavailable(name, error))?.pop() {
            // Another replica was quicker.
            None | Some(Ok(_) | Err((_, TopicAlreadyExists | UnknownTopicOrPartition))) => Ok(()),
            Some(Err((_, code))) => {
                Err(refusal(name, code).unwrap_or_else(|| self.unavailable(name, code)))
            }
        }
    }
}
