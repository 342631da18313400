//! Apache Kafka as the log, through librdkafka.

mod client;
mod fetch_wait;
mod ffi;
mod first_seen;
mod metadata_topics;
mod oauth;
mod producer;
mod reader;
mod record_limit;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};

use self::client::{Context, Settings};
use self::first_seen::{FirstSeen, Recalled};
use self::producer::{Message, Producer};
use self::reader::KafkaReader;
use self::record_limit::RecordLimits;
use super::{
    Admin, Cut, Log, LogError, MetadataTopics, NewRecord, Offset, Partition, PartitionState,
    Purpose, Reader, TopicState,
};
use crate::config::Config;

/// How long the broker that answered last time is given, before any other is asked.
const INFORMANT_PATIENCE: Duration = Duration::from_millis(500);

pub struct KafkaLog {
    settings: Settings,
    metadata_prefix: String,
    /// Never fetches, so no look-up waits behind a long poll.
    lookups: Arc<BaseConsumer<Context>>,
    lookup_timeout: Duration,
    /// The broker that last described a topic.
    informant: Mutex<Option<i32>>,
    producer: Option<Producer>,
    metadata_producer: Producer,
    record_limits: RecordLimits,
    first_seen: FirstSeen,
}

impl KafkaLog {
    /// Fails on bad settings only; the brokers need not be there yet.
    pub fn open(config: &Config) -> Result<Arc<Self>, LogError> {
        let settings = Settings::new(config)?;
        let lookups = Arc::new(settings.lookup_client()?);
        client::serve_events(&lookups)?;
        Ok(Arc::new(Self {
            metadata_prefix: config.kafka.metadata_prefix.clone(),
            lookups,
            lookup_timeout: config.timeouts.lookup.0,
            informant: Mutex::new(None),
            producer: config
                .kafka
                .allow_publish
                .then(|| Producer::for_events(settings.clone()))
                .transpose()?,
            metadata_producer: Producer::for_metadata(settings.clone()),
            record_limits: RecordLimits::new(settings.clone(), config.timeouts.lookup.0),
            first_seen: FirstSeen::new(&config.data_dir),
            settings,
        }))
    }

    /// Left to itself, librdkafka would wait for one particular broker, even a dead one.
    fn describe_topic(&self, topic: &str) -> Result<ffi::Description, LogError> {
        // Without a token, the look-up could only time out.
        if let Some(error) = self.settings.tokens.as_ref().and_then(|tokens| tokens.error()) {
            return Err(LogError::Unavailable(format!("cannot log in to Kafka: {error}")));
        }
        let ask = |broker, timeout| {
            ffi::describe_topic(&self.lookups, broker, topic, timeout).map_err(|error| match error
                .code
            {
                RDKafkaErrorCode::UnknownTopicOrPartition => LogError::Missing(topic.to_owned()),
                code => refusal(topic, code).unwrap_or_else(|| self.unavailable(topic, error.text)),
            })
        };
        let informant = *self.informant.lock();
        match informant.map(|broker| ask(broker, INFORMANT_PATIENCE.min(self.lookup_timeout))) {
            None | Some(Err(LogError::Unavailable(_))) => *self.informant.lock() = None,
            Some(answer) => return answer,
        }
        let metadata = self.lookups.fetch_metadata(Some(topic), self.lookup_timeout);
        let metadata = metadata.map_err(|error| self.unavailable(topic, cause(error)))?;
        let brokers: Vec<i32> = metadata.brokers().iter().map(|broker| broker.id()).collect();
        // A bootstrap connection has no broker's id.
        let answered = Some(metadata.orig_broker_id()).filter(|id| brokers.contains(id));
        let broker = answered.or_else(|| fastrand::choice(brokers));
        *self.informant.lock() = broker;
        ask(
            broker.ok_or_else(|| self.unavailable(topic, "it lists no broker"))?,
            self.lookup_timeout,
        )
    }

    /// Asks each partition's leader for the offset at a time, at its beginning or at its end.
    fn list_offsets(
        &self,
        topic: &str,
        wanted: impl Iterator<Item = (Partition, KafkaOffset)>,
    ) -> Result<Cut, LogError> {
        let failed = |error| self.unavailable(topic, cause(error));
        let mut list = TopicPartitionList::new();
        for (partition, time) in wanted {
            list.add_partition_offset(topic, partition.0 as i32, time).map_err(failed)?;
        }
        let mut found = Cut::new();
        if list.count() > 0 {
            for answer in self
                .lookups
                .offsets_for_times(list, self.lookup_timeout)
                .map_err(failed)?
                .elements()
            {
                // An element that failed still holds the time where its offset should be.
                answer.error().map_err(failed)?;
                if let KafkaOffset::Offset(offset) = answer.offset() {
                    found.insert(Partition(answer.partition() as u32), Offset(offset as u64));
                }
            }
        }
        Ok(found)
    }

    fn send_all<'a>(
        &self,
        producer: &Producer,
        topic: &str,
        messages: impl ExactSizeIterator<Item = Message<'a>>,
    ) -> Result<(), LogError> {
        let outcome = producer.send_all(topic, self.record_limits.batch_bytes(topic), messages);
        if outcome.is_err() {
            // The topic's limit may have been lowered.
            self.record_limits.forget(topic);
        }
        outcome
    }

    fn unavailable(&self, topic: &str, error: impl std::fmt::Display) -> LogError {
        let brokers = self.settings.brokers();
        let cause = self
            .lookups
            .context()
            .recent_error()
            .map(|cause| format!(" ({cause})"))
            .unwrap_or_default();
        LogError::Unavailable(format!(
            "Kafka at {brokers} does not answer for the topic \"{topic}\": {error}{cause}"
        ))
    }
}

/// The error for a code that trying again will not change.
fn refusal(topic: &str, code: RDKafkaErrorCode) -> Option<LogError> {
    use RDKafkaErrorCode::{
        ClusterAuthorizationFailed, InvalidTopic, PolicyViolation, TopicAuthorizationFailed,
    };
    matches!(
        code,
        TopicAuthorizationFailed | ClusterAuthorizationFailed | PolicyViolation | InvalidTopic
    )
    .then(|| LogError::Denied(format!("Kafka denies weir the topic \"{topic}\": {code}")))
}

/// The error without the name of the call that met it.
fn cause(error: KafkaError) -> String {
    error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string())
}

impl Log for KafkaLog {
    fn describe(&self, topic: &str) -> Result<TopicState, LogError> {
        let description = self.describe_topic(topic)?;
        let is_metadata_topic = topic.starts_with(&self.metadata_prefix);
        let producer =
            if is_metadata_topic { Some(&self.metadata_producer) } else { self.producer.as_ref() };
        if let Some(producer) = producer {
            producer.note(topic, description.id, description.partitions);
        }
        let led = |place| description.led.iter().map(move |partition| (*partition, place));
        let starts = self.list_offsets(topic, led(KafkaOffset::Beginning))?;
        let ends = self.list_offsets(topic, led(KafkaOffset::End))?;
        let partitions = (0..description.partitions).map(Partition).map(|partition| {
            match (starts.get(&partition), ends.get(&partition)) {
                (Some(&start), Some(&end)) => PartitionState::Online(start..end.max(start)),
                _ => PartitionState::Offline { last_known: None },
            }
        });
        let Recalled { id, first_partitions, has_predecessor } = if is_metadata_topic {
            let first_partitions = description.partitions;
            Recalled { id: description.id, first_partitions, has_predecessor: false }
        } else {
            self.first_seen.recall(topic, description.id, description.partitions)
        };
        Ok(TopicState { id, first_partitions, has_predecessor, partitions: partitions.collect() })
    }

    fn offsets_at(&self, topic: &str, times_ms: &[(Partition, i64)]) -> Result<Cut, LogError> {
        // Kafka's search passes over records without a timestamp, which count as stamped 0.
        let place =
            |time| if time > 0 { KafkaOffset::Offset(time) } else { KafkaOffset::Beginning };
        self.list_offsets(topic, times_ms.iter().map(|&(partition, time)| (partition, place(time))))
    }

    fn record_limit_below(&self, topic: &str, wanted: usize) -> Option<usize> {
        self.record_limits.below(topic, wanted)
    }

    fn append(&self, topic: &str, records: &[NewRecord]) -> Result<(), LogError> {
        let forbidden = || {
            LogError::Refused(
                "publishing to Kafka is off; set kafka.allow_publish = true".to_owned(),
            )
        };
        let messages = records.iter().map(|record| Message {
            partition: record.partition,
            timestamp_ms: Some(record.timestamp_ms),
            key: record.key.as_deref(),
            value: Some(&record.value),
        });
        self.send_all(self.producer.as_ref().ok_or_else(forbidden)?, topic, messages)
    }

    fn reader(&self, topic: &str, purpose: Purpose) -> Result<Box<dyn Reader>, LogError> {
        Ok(Box::new(KafkaReader::new(self.settings.clone(), topic, purpose)?))
    }

    fn seek_bytes(&self) -> u64 {
        1 << 20
    }

    fn metadata_topics(&self) -> Option<&dyn MetadataTopics> {
        Some(self)
    }

    fn admin(&self) -> Option<&dyn Admin> {
        None
    }
}
