//! Turns keys and values in Confluent's wire format into JSON as they leave the log, so that
//! nothing above it knows of Avro or Protobuf.
//!
//! A value that cannot be decoded is passed on as it is, with the reason. One whose schema cannot
//! be fetched is waited for.

pub mod avro;
mod client;
mod decoder;
mod framing;
mod input;
mod key;
mod output;
pub mod protobuf;
mod registry;

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use self::decoder::RecordDecoder;
use self::framing::SchemaId;
pub use self::output::Bounds;
use self::registry::Registry;
use super::{
    Admin, ArchiveDecoder, Cut, Epoch, EpochEnd, Log, LogError, MetadataTopics, NewRecord, Offset,
    Partition, Purpose, Reader, Record, Step, TopicId, TopicSnapshot,
};
use crate::articles;
use crate::config::{Config, ConfigError};

/// Raise it when a record decodes to other JSON or types than before, so that derived data is built
/// anew.
pub const VERSION: u32 = 3;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// How many times `limits.record` a decoded value may take.
const GROWTH: usize = 4;

pub struct DecodingLog {
    log: Arc<dyn Log>,
    config: Arc<Config>,
    registry: Option<Arc<Registry>>,
}

struct DecodingReader {
    reader: Box<dyn Reader>,
    decoder: RecordDecoder,
    config: Arc<Config>,
    /// How long to wait for a schema before giving up. `None` in the live reader, which never does.
    timeout: Option<Duration>,
    /// The schema that could not be fetched, and since when. It outlasts a new assignment, so that
    /// a reader that is moved back and forth times out too.
    awaited: Option<(SchemaId, Instant)>,
    /// Whether the next record needs that schema.
    is_blocked: bool,
}

struct ArchivedRecords {
    decoder: RecordDecoder,
    has_avro_names: bool,
}

impl DecodingLog {
    pub fn over(log: Arc<dyn Log>, config: Arc<Config>) -> Result<Arc<dyn Log>, ConfigError> {
        let mut registry = None;
        if config.uses_schema_registry() {
            avro::allow_any_name();
            let timeout = config.timeouts.lookup.0;
            registry = Some(Arc::new(Registry::new(&config.schema_registry, timeout)?));
        }
        Ok(Arc::new(Self { log, config, registry }))
    }

    fn decoder(&self, topic: &str) -> RecordDecoder {
        let limits = &self.config.limits;
        let bounds = Bounds { depth: limits.nesting, bytes: GROWTH * limits.record.0 };
        RecordDecoder::new(topic, self.registry.clone(), bounds, self.config.key_format_of(topic))
    }
}

/// Fails unless the registry answers, and takes the credentials. Blocks.
pub fn check_registry(config: &Config) -> anyhow::Result<()> {
    client::RegistryClient::new(&config.schema_registry, config.timeouts.lookup.0)?.check()
}

impl DecodingReader {
    /// Whether the next record's schema is still missing. Fails once that has lasted too long.
    fn is_waiting(&mut self) -> Result<bool, LogError> {
        if !self.is_blocked {
            return Ok(false);
        }
        let (Some((id, since)), Some(registry)) = (self.awaited, &self.decoder.registry) else {
            return Ok(false);
        };
        let Err(error) = registry.format(&self.decoder.topic, id) else {
            self.awaited = None;
            self.is_blocked = false;
            return Ok(false);
        };
        match self.timeout {
            Some(timeout) if since.elapsed() > timeout => return Err(error),
            Some(_) => {}
            None => registry.note_live_wait(&self.decoder.topic, id),
        }
        Ok(true)
    }
}

impl Reader for DecodingReader {
    fn expect_topic(&mut self, id: TopicId) {
        self.reader.expect_topic(id);
    }

    fn assign(&mut self, from: &Cut) -> Result<(), LogError> {
        if from != self.reader.position() {
            self.is_blocked = false;
        }
        // A reload may have changed the format since this reader was pooled.
        self.decoder.set_key_format(self.config.key_format_of(&self.decoder.topic));
        self.reader.assign(from)
    }

    fn want_fields(&mut self, names: Option<Arc<[String]>>) {
        self.decoder.wanted = names;
    }

    fn arrival(&self) -> Option<Arc<Notify>> {
        if self.is_blocked { None } else { self.reader.arrival() }
    }

    fn position(&self) -> &Cut {
        self.reader.position()
    }

    fn poll(
        &mut self,
        wait: Duration,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<(), LogError> {
        if self.is_waiting()? {
            std::thread::sleep(wait.min(RETRY_INTERVAL));
            return Ok(());
        }
        let mut held_back = None;
        let mut has_records = false;
        let outcome = self.reader.poll(wait, &mut |step| {
            let Some(record) = step.record else { return sink(step) };
            match self.decoder.decode(record) {
                Ok(record) => {
                    has_records = true;
                    sink(Step { record: Some(record), ..step })
                }
                Err(unavailable) => {
                    held_back = Some((unavailable.id, step.partition, record.offset));
                    ControlFlow::Break(())
                }
            }
        });
        self.decoder.release_buffer();
        outcome?;
        let Some((id, partition, offset)) = held_back else { return Ok(()) };
        if self.awaited.is_none_or(|(awaited, _)| awaited != id) {
            self.awaited = Some((id, Instant::now()));
        }
        self.is_blocked = true;
        let mut position = self.reader.position().clone();
        position.insert(partition, offset);
        self.reader.assign(&position)?;
        if !has_records && self.is_waiting()? {
            std::thread::sleep(wait.min(RETRY_INTERVAL));
        }
        Ok(())
    }
}

impl ArchiveDecoder for ArchivedRecords {
    fn decode<'a>(&'a mut self, record: Record<'a>) -> Result<Record<'a>, LogError> {
        if self.has_avro_names && record.value.is_some_and(articles::has_avro_names) {
            return self.decoder.rename_article(record).map_err(|unavailable| unavailable.error);
        }
        self.decoder.decode(record).map_err(|unavailable| unavailable.error)
    }
}

impl Log for DecodingLog {
    fn topics(&self) -> Result<Vec<String>, LogError> {
        self.log.topics()
    }

    fn reader(&self, topic: &str, purpose: Purpose) -> Result<Box<dyn Reader>, LogError> {
        let reader = self.log.reader(topic, purpose)?;
        if self.config.is_metadata_topic(topic) {
            return Ok(reader);
        }
        let timeout = (purpose != Purpose::Live).then_some(self.config.timeouts.outage.0);
        Ok(Box::new(DecodingReader {
            reader,
            decoder: self.decoder(topic),
            config: self.config.clone(),
            timeout,
            awaited: None,
            is_blocked: false,
        }))
    }

    fn archive_decoder(
        &self,
        topic: &str,
        has_avro_names: bool,
    ) -> Option<Box<dyn ArchiveDecoder>> {
        Some(Box::new(ArchivedRecords { decoder: self.decoder(topic), has_avro_names }))
    }

    fn stall(&self, topic: &str) -> Option<LogError> {
        self.log.stall(topic).or_else(|| self.registry.as_ref()?.stall(topic))
    }

    fn describe(&self, topic: &str) -> Result<TopicSnapshot, LogError> {
        self.log.describe(topic)
    }

    fn offsets_at(&self, topic: &str, times_ms: &[(Partition, i64)]) -> Result<Cut, LogError> {
        self.log.offsets_at(topic, times_ms)
    }

    fn epoch_ends(
        &self,
        topic: &str,
        epochs: &[(Partition, Epoch)],
    ) -> Result<BTreeMap<Partition, EpochEnd>, LogError> {
        self.log.epoch_ends(topic, epochs)
    }

    fn record_limit_below(&self, topic: &str, wanted: usize) -> Option<usize> {
        self.log.record_limit_below(topic, wanted)
    }

    fn append(&self, topic: &str, records: &[NewRecord]) -> Result<(), LogError> {
        self.log.append(topic, records)
    }

    fn lost_offsets(&self, topic: &str) -> Vec<(Partition, Range<Offset>)> {
        self.log.lost_offsets(topic)
    }

    fn seek_bytes(&self) -> u64 {
        self.log.seek_bytes()
    }

    fn may_compact(&self) -> bool {
        self.log.may_compact()
    }

    fn metadata_topics(&self) -> Option<&dyn MetadataTopics> {
        self.log.metadata_topics()
    }

    fn admin(&self) -> Option<&dyn Admin> {
        self.log.admin()
    }
}
