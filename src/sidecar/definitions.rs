//! A topic's settings from its catalog and from config: its indexes, its source field, its first
//! partition count, and the metadata of applications.
//!
//! | key                                  | value                                      |
//! |--------------------------------------|--------------------------------------------|
//! | `index/<id>`                         | `{"field", "transformerFunction"}`         |
//! | `source_field`                       | the path, as a JSON string                 |
//! | `discovery_restarts`                 | how often an admin has had types inferred anew |
//! | `first_partitions/<topic id>/<count>` | the count; a topic's lowest count wins |
//! | `application/<key>`                  | the JSON, as it was put                    |
//! | `state/<stream>`                     | `{"key", "version", "deleted"}`, as put    |
//! | `pin/<name>`                         | `{"expires_ms", "value"}`                  |

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::index::Definition;
use super::{Job, Sidecar};
use crate::articles::StreamProfile;
use crate::config::{Config, ConfigError};
use crate::event::Path;
use crate::log::{LogError, TopicSnapshot};

const INDEX: &str = "index/";
const SOURCE_FIELD: &str = "source_field";
const DISCOVERY_RESTARTS: &str = "discovery_restarts";
const APPLICATION: &str = "application/";
const MAX_KEY_BYTES: usize = 256;

/// A topic's settings in config, merged from all the streams that serve it.
#[derive(Default)]
pub struct DeclaredSettings {
    pub indexes: Vec<Definition>,
    source_field: Option<Path>,
    profile: Option<&'static StreamProfile>,
}

impl DeclaredSettings {
    pub fn of(config: &Config, topic: &str) -> Result<Self, ConfigError> {
        let mut declared =
            Self { profile: StreamProfile::of_topic(config, topic), ..Self::default() };
        for (name, stream) in config.streams.of_topic(topic) {
            let invalid = |key, problem| ConfigError::new(format!("streams.{name}.{key}"), problem);
            for index in &stream.indexes {
                let index = Definition::new(&index.field, index.transformer.as_deref());
                declared.indexes.push(index.map_err(|problem| invalid("indexes", problem))?);
            }
            if let Some(field) = &stream.source_field {
                let field =
                    Path::parse(field).map_err(|error| invalid(SOURCE_FIELD, error.to_string()))?;
                if *declared.source_field.get_or_insert(field.clone()) != field {
                    return Err(invalid(
                        SOURCE_FIELD,
                        "streams that share a topic must agree on it".to_owned(),
                    ));
                }
            }
        }
        Ok(declared)
    }
}

impl Sidecar {
    /// Takes up a reloaded config.
    pub fn declare(&self, settings: DeclaredSettings) {
        *self.declared.write() = Arc::new(settings);
        self.wake.notify_one();
    }

    fn declared(&self) -> Arc<DeclaredSettings> {
        self.declared.read().clone()
    }

    /// Loads what other replicas have stored, and wakes the indexer to apply it.
    pub async fn refresh(&self) -> Result<(), LogError> {
        let _guard = self.catalog.refresh().await?;
        self.wake.notify_one();
        Ok(())
    }

    pub fn indexes(&self) -> Vec<Definition> {
        let stored = self.entries_under(INDEX).into_iter().filter_map(|(_, value)| {
            let value: Value = serde_json::from_slice(&value).ok()?;
            Definition::new(value["field"].as_str()?, value["transformerFunction"].as_str()).ok()
        });
        let mut all: Vec<_> = self.declared().indexes.iter().cloned().chain(stored).collect();
        all.sort_by_cached_key(Definition::name);
        all.dedup();
        all
    }

    pub async fn add_index(&self, index: &Definition) -> Result<(), LogError> {
        let mut guard = self.catalog.refresh().await?;
        let limit = self.context.config.limits.indexes;
        let indexes = self.indexes();
        if indexes.contains(index) {
            return Ok(());
        }
        if indexes.len() >= limit {
            return Err(LogError::Refused(format!(
                "the topic has {limit} indexes already, which is the limit (limits.indexes)"
            )));
        }
        let value =
            json!({"field": index.field.to_string(), "transformerFunction": index.transformer});
        guard.set(&index_key(index), Some(value.to_string().into())).await
    }

    /// Whether config declares the index.
    pub fn is_declared(&self, index: &Definition) -> bool {
        self.declared().indexes.contains(index)
    }

    pub async fn remove_index(&self, index: &Definition) -> Result<(), LogError> {
        if self.is_declared(index) {
            return Err(LogError::Refused(format!(
                "the index on {index} is declared in config; remove it there"
            )));
        }
        self.catalog.refresh().await?.set(&index_key(index), None).await?;
        self.wake.notify_one();
        Ok(())
    }

    pub fn source_field(&self) -> Option<Path> {
        if let Some(field) = &self.declared().source_field {
            return Some(field.clone());
        }
        if let Some(field) = self.stored_source_field() {
            return Some(field);
        }
        self.declared().profile?.default_source_field()
    }

    fn stored_source_field(&self) -> Option<Path> {
        let entries = self.catalog.entries();
        let path: String = serde_json::from_slice(entries.get(SOURCE_FIELD)?).ok()?;
        Path::parse(&path).ok()
    }

    pub async fn set_source_field(&self, field: &Path) -> Result<(), LogError> {
        if let Some(declared) = &self.declared().source_field
            && declared != field
        {
            return Err(LogError::Refused(format!(
                "source_field: config sets it to \"{declared}\"; change it there"
            )));
        }
        let value = json!(field.to_string()).to_string();
        self.catalog.refresh().await?.set(SOURCE_FIELD, Some(value.into())).await
    }

    pub fn schema_job(&self) -> Job {
        Job::Schema(self.discovery_restarts())
    }

    /// Makes every replica forget the types that it has found, and read the log again.
    pub async fn restart_discovery(&self) -> Result<(), LogError> {
        let mut guard = self.catalog.refresh().await?;
        let restarts = self.discovery_restarts().wrapping_add(1);
        guard.set(DISCOVERY_RESTARTS, Some(restarts.to_string().into())).await?;
        self.wake.notify_one();
        Ok(())
    }

    fn discovery_restarts(&self) -> u64 {
        let entries = self.catalog.entries();
        let stored = entries.get(DISCOVERY_RESTARTS);
        stored.and_then(|count| serde_json::from_slice(count).ok()).unwrap_or(0)
    }

    pub async fn application_value(&self, key: &str) -> Result<Option<Bytes>, LogError> {
        drop(self.catalog.refresh().await?);
        Ok(self.catalog.entries().get(&format!("{APPLICATION}{key}")).cloned())
    }

    /// Stores JSON, or removes the key.
    pub async fn set_application_value(
        &self,
        key: &str,
        value: Option<Bytes>,
    ) -> Result<(), LogError> {
        let mut guard = self.catalog.refresh().await?;
        let limits = &self.context.config.limits;
        let mut others = self.entries_under(APPLICATION);
        others.retain(|(other, _)| other != key);
        let bytes: usize =
            others.iter().map(|(_, value)| value).chain(&value).map(Bytes::len).sum();
        match &value {
            Some(_) if key.len() > MAX_KEY_BYTES => Err(LogError::Refused(format!(
                "the key has {} bytes, over the limit of {MAX_KEY_BYTES}",
                key.len()
            ))),
            Some(_) if others.len() >= limits.metadata_keys => Err(LogError::Refused(format!(
                "the stream has {} keys already, which is the limit (limits.metadata_keys)",
                limits.metadata_keys
            ))),
            Some(_) if bytes > limits.metadata.0 => Err(LogError::TooLarge(format!(
                "the stream's metadata would be over the limit of {} (limits.metadata)",
                limits.metadata
            ))),
            _ => guard.set(&format!("{APPLICATION}{key}"), value).await,
        }
    }

    /// The fewest partitions that any replica has seen the topic with.
    pub async fn first_partitions(&self, topic: &TopicSnapshot) -> u32 {
        self.catalog.try_first_load().await;
        self.stored_first_partitions(topic).min(topic.first_partitions)
    }

    pub(super) async fn record_first_partitions(
        &self,
        topic: &TopicSnapshot,
    ) -> Result<(), LogError> {
        let count = topic.first_partitions;
        if count >= self.stored_first_partitions(topic) {
            return Ok(());
        }
        let key = format!("{}{count}", first_partitions_prefix(topic));
        self.catalog.refresh().await?.set(&key, Some(count.to_string().into())).await
    }

    pub(super) fn jobs(&self) -> Vec<Job> {
        let mut jobs = vec![self.schema_job(), Job::Tally(self.source_field()), Job::Profile];
        if self.context.config.sidecar.similar_window > 0 {
            jobs.push(Job::Similar);
        }
        jobs.extend(self.state_keys().into_iter().map(Job::State));
        jobs.extend(self.indexes().into_iter().map(Job::Index));
        jobs
    }

    fn stored_first_partitions(&self, topic: &TopicSnapshot) -> u32 {
        let counts = self.entries_under(&first_partitions_prefix(topic)).into_iter();
        counts
            .filter_map(|(count, _)| count.parse().ok())
            .filter(|count| *count > 0)
            .min()
            .unwrap_or(u32::MAX)
    }

    /// The catalog entries whose keys start with `prefix`, with the prefix removed.
    pub(super) fn entries_under(&self, prefix: &str) -> Vec<(String, Bytes)> {
        let entries = self.catalog.entries();
        let under = entries.range(prefix.to_owned()..);
        under
            .map_while(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value.clone())))
            .collect()
    }
}

fn index_key(index: &Definition) -> String {
    format!("{INDEX}{:016x}", index.catalog_id())
}

fn first_partitions_prefix(topic: &TopicSnapshot) -> String {
    format!("first_partitions/{:016x}/", topic.id.0)
}
