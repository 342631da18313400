//! Compiles the registry's schemas, and remembers them for each topic. Everything here blocks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::client::{RegisteredSchema, RegistryClient};
use super::framing::SchemaId;
use super::{avro, protobuf};
use crate::config::{ConfigError, SchemaRegistry};
use crate::log::LogError;
use crate::log::decode_error::{DecodeError, DecodeErrorKind};

/// For each topic.
const MAX_SCHEMAS: usize = 10_000;
const MAX_UNKNOWN_KEY_IDS: usize = 32;
const FAILURE_MEMORY: Duration = Duration::from_millis(500);
const UNUSABLE_MEMORY: Duration = Duration::from_secs(60);
/// A reader that waits for a schema asks again well within this, and one lookup's timeout.
const STALL_MEMORY: Duration = Duration::from_secs(10);

pub enum Format {
    Avro(avro::Codec),
    Protobuf(protobuf::Codec),
    Json,
    /// Waiting would not mend it, and would stop the whole topic.
    Unusable(DecodeError),
}

type Outcome = Result<Arc<Format>, LogError>;

/// A record's schema cannot be fetched for now.
pub struct SchemaUnavailable {
    pub id: SchemaId,
    pub error: LogError,
}

pub struct Registry {
    client: RegistryClient,
    timeout: Duration,
    /// By topic, because one id means different schemas in different contexts.
    topics: Mutex<HashMap<String, TopicSchemas>>,
}

#[derive(Default)]
struct TopicSchemas {
    fetched: HashMap<SchemaId, Fetched>,
    /// The schema that the live reader last had to wait for.
    awaited_live: Option<SchemaId>,
    unknown_key_ids: HashSet<SchemaId>,
}

#[derive(Clone)]
struct Fetched {
    outcome: Outcome,
    when: Instant,
}

impl Registry {
    pub fn new(settings: &SchemaRegistry, timeout: Duration) -> Result<Self, ConfigError> {
        metrics::counter!("weir_schema_registry_failures_total").increment(0);
        let client = RegistryClient::new(settings, timeout)?;
        Ok(Self { client, timeout, topics: Mutex::default() })
    }

    /// As [`Self::format`]. Most records have the schema of the one before, which `last` keeps so
    /// that they need no lock.
    pub fn format_after(
        &self,
        last: &mut Option<(SchemaId, Arc<Format>)>,
        topic: &str,
        id: SchemaId,
    ) -> Result<Arc<Format>, SchemaUnavailable> {
        if let Some((last_id, format)) = last
            && *last_id == id
        {
            return Ok(format.clone());
        }
        let format = self.format(topic, id).map_err(|error| SchemaUnavailable { id, error })?;
        // A schema that was unusable is asked for again.
        if !matches!(*format, Format::Unusable(_)) {
            *last = Some((id, format.clone()));
        }
        Ok(format)
    }

    /// As [`Self::format_after`], for a key. Binary keys may only look framed, each with an id of its
    /// own, so this gives `None` without asking once a topic has had many unknown ids.
    pub fn key_format_after(
        &self,
        last: &mut Option<(SchemaId, Arc<Format>)>,
        topic: &str,
        id: SchemaId,
    ) -> Result<Option<Arc<Format>>, SchemaUnavailable> {
        let is_hopeless = |own: &TopicSchemas| {
            own.unknown_key_ids.len() >= MAX_UNKNOWN_KEY_IDS && !own.fetched.contains_key(&id)
        };
        let is_last = last.as_ref().is_some_and(|(last_id, _)| *last_id == id);
        if !is_last && self.topics.lock().get(topic).is_some_and(is_hopeless) {
            return Ok(None);
        }
        let format = self.format_after(last, topic, id)?;
        if matches!(*format, Format::Unusable(_))
            && let Some(own) = self.topics.lock().get_mut(topic)
        {
            own.unknown_key_ids.insert(id);
        }
        Ok(Some(format))
    }

    pub fn format(&self, topic: &str, id: SchemaId) -> Outcome {
        let earlier = self.topics.lock().get(topic).and_then(|own| own.fetched.get(&id).cloned());
        let had_failed = earlier.as_ref().is_some_and(|earlier| earlier.outcome.is_err());
        if let Some(earlier) = earlier.filter(Fetched::is_fresh) {
            return earlier.outcome;
        }
        let outcome = self.fetch(topic, id);
        match &outcome {
            Err(error) if !had_failed => {
                tracing::warn!(topic, %error, "records wait for their schema; weir keeps trying")
            }
            Ok(_) if had_failed => tracing::info!(topic, %id, "the schema has arrived"),
            _ => {}
        }
        let mut topics = self.topics.lock();
        let fetched = &mut topics.entry(topic.to_owned()).or_default().fetched;
        if fetched.len() >= MAX_SCHEMAS {
            fetched.clear();
        }
        fetched.insert(id, Fetched { outcome: outcome.clone(), when: Instant::now() });
        outcome
    }

    pub fn note_live_wait(&self, topic: &str, id: SchemaId) {
        self.topics.lock().entry(topic.to_owned()).or_default().awaited_live = Some(id);
    }

    /// Why the topic's events do not flow: the live reader waits for a schema, or none has arrived
    /// yet. One that only old records need must not take a working live stream out of service.
    pub fn stall(&self, topic: &str) -> Option<LogError> {
        let topics = self.topics.lock();
        let own = topics.get(topic)?;
        let has_none = own.fetched.values().all(|fetched| fetched.outcome.is_err());
        own.fetched
            .iter()
            .filter(|(id, _)| has_none || own.awaited_live == Some(**id))
            .filter(|(_, fetched)| fetched.when.elapsed() < STALL_MEMORY + self.timeout)
            .find_map(|(_, fetched)| fetched.outcome.clone().err())
    }

    fn fetch(&self, topic: &str, id: SchemaId) -> Outcome {
        let schema = self.client.fetch(topic, id).map_err(|error| {
            metrics::counter!("weir_schema_registry_failures_total").increment(1);
            let url = &self.client.url;
            LogError::Unavailable(format!(
                "cannot get schema {id} from the registry at {url}: {error:#}"
            ))
        })?;
        let unusable = |kind, cause| Format::Unusable(DecodeError::new(kind, cause));
        Ok(Arc::new(match schema.as_ref().map(compile) {
            Some(Ok(format)) => format,
            Some(Err(error)) => {
                unusable(DecodeErrorKind::BadSchema, format!("schema {id} is unusable: {error:#}"))
            }
            None => unusable(
                DecodeErrorKind::UnknownSchema,
                format!("the registry at schema_registry.url does not know schema {id}"),
            ),
        }))
    }
}

impl Fetched {
    fn is_fresh(&self) -> bool {
        match self.outcome.as_deref() {
            Ok(Format::Unusable(_)) => self.when.elapsed() < UNUSABLE_MEMORY,
            Ok(_) => true,
            Err(_) => self.when.elapsed() < FAILURE_MEMORY,
        }
    }
}

fn compile(schema: &RegisteredSchema) -> anyhow::Result<Format> {
    let references = schema.references.iter().map(|(name, text)| (name.as_str(), text.as_str()));
    match schema.kind.as_str() {
        "AVRO" => {
            let texts: Vec<_> = references.map(|(_, text)| text).collect();
            avro::Codec::new(&schema.text, &texts).map(Format::Avro)
        }
        "PROTOBUF" => protobuf::Codec::new(&schema.text, &references.collect::<Vec<_>>())
            .map(Format::Protobuf),
        "JSON" => Ok(Format::Json),
        other => anyhow::bail!("weir does not read the type {other}"),
    }
}
