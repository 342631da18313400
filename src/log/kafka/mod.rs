//! Apache Kafka as the log, through librdkafka.

mod client;
mod epoch_ends;
mod fetch_wait;
mod ffi;
mod first_seen;
mod inbox;
mod live_reader;
mod lookup;
mod metadata_topics;
mod oauth;
mod producer;
mod reader;
mod record_limit;
mod shared_consumer;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::client::Settings;
use self::first_seen::{FirstSeen, Recalled};
use self::live_reader::LiveReaders;
use self::lookup::Lookups;
use self::producer::{Message, Producer};
use self::reader::KafkaReader;
use self::record_limit::RecordLimits;
use super::{
    Admin, Cut, Epoch, EpochEnd, Headers, Log, LogError, MetadataTopics, NewRecord, Partition,
    PartitionState, Purpose, Reader, TopicSnapshot,
};
use crate::config::Config;

pub struct KafkaLog {
    settings: Settings,
    metadata_prefix: String,
    lookups: Lookups,
    live_readers: LiveReaders,
    producer: Option<Producer>,
    metadata_producer: Producer,
    record_limits: RecordLimits,
    first_seen: FirstSeen,
}

impl KafkaLog {
    /// Fails on bad settings only; the brokers need not be there yet.
    pub fn open(config: &Config) -> Result<Arc<Self>, LogError> {
        let settings = Settings::new(config)?;
        Ok(Arc::new(Self {
            metadata_prefix: config.kafka.metadata_prefix.clone(),
            lookups: Lookups::new(settings.clone(), config.timeouts.lookup.0)?,
            live_readers: LiveReaders::new(settings.clone(), config.streams.current().len()),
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
}

impl Log for KafkaLog {
    fn topics(&self) -> Result<Vec<String>, LogError> {
        self.lookups.topics()
    }

    fn describe(&self, topic: &str) -> Result<TopicSnapshot, LogError> {
        let description = self.lookups.describe_topic(topic)?;
        let is_metadata_topic = topic.starts_with(&self.metadata_prefix);
        let producer =
            if is_metadata_topic { Some(&self.metadata_producer) } else { self.producer.as_ref() };
        if let Some(producer) = producer {
            producer.note(topic, description.id, description.partitions);
        }
        let watermarks = self.lookups.watermarks(topic, &description.leaders);
        let partitions = (0..description.partitions).map(|partition| {
            match watermarks.get(&Partition(partition)) {
                Some(found) => PartitionState::Online(found.start..found.end),
                None => PartitionState::Offline { last_known: None },
            }
        });
        let epochs =
            watermarks.iter().filter_map(|(partition, found)| Some((*partition, found.epoch?)));
        let Recalled { id, first_partitions, has_predecessor } = if is_metadata_topic {
            let first_partitions = description.partitions;
            Recalled { id: description.id, first_partitions, has_predecessor: false }
        } else {
            self.first_seen.recall(topic, description.id, description.partitions)
        };
        Ok(TopicSnapshot {
            id,
            first_partitions,
            has_predecessor,
            partitions: partitions.collect(),
            epochs: epochs.collect(),
        })
    }

    fn offsets_at(&self, topic: &str, times_ms: &[(Partition, i64)]) -> Result<Cut, LogError> {
        self.lookups.offsets_at(topic, times_ms)
    }

    fn epoch_ends(
        &self,
        topic: &str,
        epochs: &[(Partition, Epoch)],
    ) -> Result<BTreeMap<Partition, EpochEnd>, LogError> {
        epoch_ends::look_up(&self.settings, topic, epochs, self.lookups.timeout)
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
            headers: Headers(&record.headers),
            value: record.value.as_deref(),
        });
        self.send_all(self.producer.as_ref().ok_or_else(forbidden)?, topic, messages)
    }

    fn reader(&self, topic: &str, purpose: Purpose) -> Result<Box<dyn Reader>, LogError> {
        if purpose == Purpose::Live {
            return self.live_readers.open(topic);
        }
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
