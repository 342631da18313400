//! Parses a stream's section of the config. Once that has worked, starting the stream cannot fail.

use super::known_paths::KnownPaths;
use super::standing;
use crate::config::{Config, ConfigError, KeyFormat, SkipConfig, StreamConfig};
use crate::event::RecordFilter;
use crate::event::schema::PinnedType;
use crate::log::LogError;
use crate::sidecar::index::Transformer;
use crate::sidecar::{DeclaredSettings, declared_state_key};

pub struct StreamPlan {
    pub name: String,
    pub definition: Definition,
    pub filter: RecordFilter,
    pub has_configured_filter: bool,
    pub has_state_key: bool,
    pub pinned_types: Vec<PinnedType>,
    pub known_paths: Option<KnownPaths>,
    pub declared: DeclaredSettings,
}

/// The settings that decide which records a stream has. If a reload changes one, the stream is
/// started anew. All others change while it runs.
#[derive(PartialEq)]
pub struct Definition {
    pub topic: TopicDefinition,
    pub is_archived: bool,
    filter_fingerprint: Option<u64>,
}

/// The same for all streams of a topic.
#[derive(PartialEq)]
pub struct TopicDefinition {
    pub name: String,
    key_format: KeyFormat,
    skipped: Vec<SkipConfig>,
}

impl StreamPlan {
    pub fn new(config: &Config, name: &str) -> Result<Self, LogError> {
        let section = config.streams.of(name);
        let topic = section.topic_or(name);
        let filter = standing::filter(config, name).map_err(refused)?;
        let state_key = declared_state_key(config, name)
            .map_err(|problem| LogError::Refused(format!("streams.{name}.{problem}")))?;
        let siblings = config.streams.of_topic(topic).into_values();
        let definition = Definition {
            topic: TopicDefinition {
                name: topic.to_owned(),
                key_format: config.key_format_of(topic),
                skipped: siblings.flat_map(|sibling| sibling.skip).collect(),
            },
            is_archived: section.archive != Some(false),
            filter_fingerprint: filter.fingerprint,
        };
        Ok(Self {
            name: name.to_owned(),
            definition,
            filter,
            has_configured_filter: section.filters.as_ref().is_some_and(|list| !list.is_empty()),
            has_state_key: state_key.is_some(),
            pinned_types: pinned_types(name, &section).map_err(refused)?,
            known_paths: KnownPaths::of(config, name),
            declared: DeclaredSettings::of(config, topic).map_err(refused)?,
        })
    }
}

/// Checks every section, also a pattern that matches no topic yet. Blocks.
pub fn check_sections(
    config: &Config,
    transformer: Option<&dyn Transformer>,
) -> Result<(), LogError> {
    for name in config.streams.current().keys() {
        let indexes = StreamPlan::new(config, name)?.declared.indexes;
        let Some(transformer) = transformer else { continue };
        for expression in indexes.iter().filter_map(|index| index.transformer.as_ref()) {
            transformer.check(expression).map_err(|error| {
                LogError::Refused(format!("streams.{name}.indexes: \"{expression}\": {error}"))
            })?;
        }
    }
    Ok(())
}

fn pinned_types(name: &str, section: &StreamConfig) -> Result<Vec<PinnedType>, ConfigError> {
    let parse = |(path, kind): (&String, &String)| {
        PinnedType::parse(path, kind)
            .map_err(|problem| ConfigError::new(format!("streams.{name}.columns.{path}"), problem))
    };
    section.columns.iter().map(parse).collect()
}

fn refused(error: ConfigError) -> LogError {
    LogError::Refused(error.to_string())
}
