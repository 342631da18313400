//! Creates, writes and deletes the compacted topics in which weir keeps metadata.

use rdkafka::admin::AdminOptions;
use rdkafka::error::RDKafkaErrorCode;

use super::KafkaLog;
use super::ffi::{self, Failure};
use super::lookup::refusal;
use super::producer::Message;
use crate::log::{Entry, LogError, METADATA_RECORD_BYTES, MetadataTopics};

impl MetadataTopics for KafkaLog {
    fn create(&self, name: &str, partitions: u32) -> Result<(), LogError> {
        let record_bytes = METADATA_RECORD_BYTES.to_string();
        let compaction = ("cleanup.policy", "compact");
        let preferred = [
            compaction,
            ("max.message.bytes", record_bytes.as_str()),
            // Only closed segments are compacted.
            ("segment.bytes", "67108864"),
            ("segment.ms", "3600000"),
        ];
        let create = |settings: &[_]| {
            ffi::create_topic(
                &self.lookups.client,
                name,
                partitions as i32,
                settings,
                self.lookups.timeout,
            )
        };
        let mut outcome = create(&preferred);
        if let Err(failure) = &outcome
            && is_against_the_rules(failure)
        {
            tracing::info!(
                topic = name,
                reason = failure.text,
                "Kafka refuses the metadata topic; trying with no setting but compaction"
            );
            outcome = create(&[compaction]);
        }
        match outcome {
            Ok(()) => Ok(()),
            // Another replica was quicker.
            Err(Failure { code: RDKafkaErrorCode::TopicAlreadyExists, .. }) => Ok(()),
            Err(failure) if is_against_the_rules(&failure) => Err(LogError::Denied(format!(
                "Kafka refuses to create \"{name}\": {}; create it yourself, or set kafka.metadata_prefix if the name is at fault",
                failure.text
            ))),
            Err(Failure { code, text }) => {
                Err(refusal(name, code).unwrap_or_else(|| self.lookups.unavailable(name, text)))
            }
        }
    }

    fn check(&self, name: &str) -> Result<(), LogError> {
        match self.settings.topic_setting(name, "cleanup.policy", self.lookups.timeout) {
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
            headers: Default::default(),
            value: entry.value.as_deref(),
        });
        self.send_all(&self.metadata_producer, name, messages)
    }

    fn delete(&self, name: &str) -> Result<(), LogError> {
        let timeout = Some(self.lookups.timeout);
        let options = AdminOptions::new().request_timeout(timeout).operation_timeout(timeout);
        let outcome = pollster::block_on(self.settings.admin()?.delete_topics(&[name], &options));
        match outcome.map_err(|error| self.lookups.unavailable(name, error))?.pop() {
            // Another replica may have been quicker.
            None | Some(Ok(_) | Err((_, RDKafkaErrorCode::UnknownTopicOrPartition))) => Ok(()),
            Some(Err((_, code))) => {
                Err(refusal(name, code).unwrap_or_else(|| self.lookups.unavailable(name, code)))
            }
        }
    }
}

/// Managed clusters limit the names and settings of topics, and differ in how they say so.
fn is_against_the_rules(failure: &Failure) -> bool {
    use RDKafkaErrorCode::{
        InvalidConfig, InvalidPartitions, InvalidRequest, InvalidTopic, PolicyViolation,
    };
    matches!(
        failure.code,
        PolicyViolation | InvalidConfig | InvalidTopic | InvalidRequest | InvalidPartitions
    )
}
