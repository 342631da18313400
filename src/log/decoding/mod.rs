//! Turns values in Confluent's wire format into JSON as they leave the log, so that nothing above
//! it knows of Avro.
//!
//! A value that cannot be decoded is passed on as it is, and is no event. One whose schema cannot
//! be fetched is waited for.

pub mod avro;
mod logical;
mod registry;
mod schema;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::avro::Bounds;
use self::registry::{Format, Registry};
use super::{
    Admin, COMPANION_PREFIX, Companions, Cut, Log, LogError, NewRecord, Partition, Purpose, Reader,
    Record, Step, TopicState,
};
use crate::config::{Config, ConfigError};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// How many times `limits.record` a decoded value may take.
const GROWTH: usize = 4;

pub struct DecodingLog {
    log: Arc<dyn Log>,
    registry: Arc<Registry>,
    bounds: Bounds,
    outage: Duration,
}

struct DecodingReader {
    reader: Box<dyn Reader>,
    registry: Arc<Registry>,
    bounds: Bounds,
    /// How long to wait for a schema before giving up. The live reader never does.
    patience: Option<Duration>,
    /// The schema that the next record needs, and since when.
    awaited: Option<(u32, Instant)>,
}

impl DecodingLog {
    /// The log as it is, if no registry is configured.
    pub fn over(log: Arc<dyn Log>, config: &Config) -> Result<Arc<dyn Log>, ConfigError> {
        if config.schema_registry.url.is_empty() {
            return Ok(log);
        }
        schema::allow_any_name();
        let registry = Arc::new(Registry::new(&config.schema_registry, config.timeouts.lookup.0)?);
        let bounds =
            Bounds { depth: config.limits.nesting, bytes: GROWTH * config.limits.record.0 };
        Ok(Arc::new(Self { log, registry, bounds, outage: config.timeouts.outage.0 }))
    }
}

impl Reader for DecodingReader {
    fn assign(&mut self, from: &Cut) -> Result<(), LogError> {
        self.awaited.take_if(|_| from != self.reader.position());
        self.reader.assign(from)
    }

    fn position(&self) -> &Cut {
        self.reader.position()
    }

    fn poll(
        &mut self,
        wait: Duration,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<(), LogError> {
        if let Some((id, since)) = self.awaited {
            match self.registry.format(id) {
                Ok(_) => self.awaited = None,
                Err(error) if self.patience.is_some_and(|patience| since.elapsed() > patience) => {
                    return Err(error);
                }
                Err(_) => {
                    std::thread::sleep(wait.min(RETRY_INTERVAL));
                    return Ok(());
                }
            }
        }
        let (mut json, mut held_back) = (Vec::new(), None);
        self.reader.poll(wait, &mut |step| {
            let Some((record, (id, body))) =
                step.record.and_then(|record| Some((record, unframe(record.value?)?)))
            else {
                return sink(step);
            };
            let Ok(format) = self.registry.format(id) else {
                held_back = Some((id, step.partition, record.offset));
                return ControlFlow::Break(());
            };
            let value = format.decode(body, self.bounds, &mut json).or(record.value);
            sink(Step { record: Some(Record { value, ..record }), ..step })
        })?;
        let Some((id, partition, offset)) = held_back else { return Ok(()) };
        self.awaited = Some((id, Instant::now()));
        let mut position = self.reader.position().clone();
        position.insert(partition, offset);
        self.reader.assign(&position)
    }
}

impl Format {
    fn decode<'a>(
        &self,
        body: &'a [u8],
        bounds: Bounds,
        json: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        match self {
            Self::Json => Some(body),
            Self::Avro(codec) => codec.decode(body, bounds, json).map(|()| &json[..]),
            Self::Unknown => None,
        }
    }
}

/// A zero byte, which starts no JSON, and then the schema's id.
fn unframe(value: &[u8]) -> Option<(u32, &[u8])> {
    let (id, body) = value.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::try_from(i32::from_be_bytes(*id)).ok()?, body))
}

impl Log for DecodingLog {
    fn reader(&self, topic: &str, purpose: Purpose) -> Result<Box<dyn Reader>, LogError> {
        let reader = self.log.reader(topic, purpose)?;
        if topic.starts_with(COMPANION_PREFIX) {
            return Ok(reader);
        }
        let patience = (purpose != Purpose::Live).then_some(self.outage);
        Ok(Box::new(DecodingReader {
            reader,
            registry: self.registry.clone(),
            bounds: self.bounds,
            patience,
            awaited: None,
        }))
    }

    fn decode(&self, value: &[u8]) -> Result<Option<Vec<u8>>, LogError> {
        let Some((id, body)) = unframe(value) else { return Ok(None) };
        Ok(self.registry.format(id)?.decode(body, self.bounds, &mut Vec::new()).map(<[u8]>::to_vec))
    }

    fn describe(&self, topic: &str) -> Result<TopicState, LogError> {
        self.log.describe(topic)
    }

    fn offsets_at(&self, topic: &str, times_ms: &[(Partition, i64)]) -> Result<Cut, LogError> {
        self.log.offsets_at(topic, times_ms)
    }

    fn record_limit_below(&self, topic: &str, wanted: usize) -> Option<usize> {
        self.log.record_limit_below(topic, wanted)
    }

    fn append(&self, topic: &str, records: &[NewRecord]) -> Result<(), LogError> {
        self.log.append(topic, records)
    }

    fn seek_bytes(&self) -> u64 {
        self.log.seek_bytes()
    }

    fn companions(&self) -> Option<&dyn Companions> {
        self.log.companions()
    }

    fn admin(&self) -> Option<&dyn Admin> {
        self.log.admin()
    }
}
