//! The `[streams]` section of the config.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wildmatch::WildMatch;

use super::{IndexConfig, KeyFormat, Span, index, json, units};

/// Each `[streams.NAME]` by its name.
pub type Sections = BTreeMap<String, StreamConfig>;

/// The only settings that change for all holders of a [`Config`](super::Config) while weir runs.
/// As loaded, a name may be a pattern. The registry then puts the matching topics in its place.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(from = "Sections", into = "Sections")]
pub struct StreamSections(RwLock<Arc<Sections>>);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct StreamConfig {
    pub topic: Option<String>,
    pub partitions: Option<u32>,
    pub retention: Option<Span>,
    /// The partition count that `parts` divides.
    pub first_partitions: Option<u32>,
    pub extra_fields: Vec<String>,
    #[serde(deserialize_with = "index::list")]
    pub indexes: Vec<IndexConfig>,
    pub source_field: Option<String>,
    /// The SQL type of each of these paths.
    #[serde(deserialize_with = "units::properties")]
    pub columns: BTreeMap<String, String>,
    /// The standing filter. `None` for the default, which only `articles` has.
    pub filters: Option<Vec<toml::Value>>,
    pub key_format: Option<KeyFormat>,
    pub key: Option<toml::Value>,
    pub version: Option<toml::Value>,
    pub deleted: Option<toml::Value>,
    /// `false` leaves the stream out of the archive.
    pub archive: Option<bool>,
    /// The default of the option `strict`, for clients that cannot send it.
    pub strict: bool,
    pub skip: Vec<SkipConfig>,
    /// For a pattern of the file that `--stream` has left out. It adds no stream.
    #[serde(skip)]
    pub only_gives_settings: bool,
}

/// Offsets that are left out because the log cannot serve them.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SkipConfig {
    pub partition: u32,
    pub from: u64,
    /// Exclusive.
    pub to: u64,
}

impl StreamSections {
    pub fn current(&self) -> Arc<Sections> {
        self.0.read().clone()
    }

    /// The defaults, for a stream without a section.
    pub fn of(&self, stream: &str) -> StreamConfig {
        self.current().get(stream).cloned().unwrap_or_default()
    }

    /// Those of the streams that serve the topic.
    pub fn of_topic(&self, topic: &str) -> Sections {
        let all = self.current();
        let serving = all.iter().filter(|(name, stream)| stream.topic_or(name) == topic);
        serving.map(|(name, stream)| (name.clone(), stream.clone())).collect()
    }

    pub fn replace(&self, sections: Sections) {
        *self.0.write() = Arc::new(sections);
    }

    pub fn get_mut(&mut self) -> &mut Sections {
        Arc::make_mut(self.0.get_mut())
    }
}

/// The copy does not follow later changes.
impl Clone for StreamSections {
    fn clone(&self) -> Self {
        Self(RwLock::new(self.current()))
    }
}

impl From<Sections> for StreamSections {
    fn from(sections: Sections) -> Self {
        Self(RwLock::new(Arc::new(sections)))
    }
}

impl From<StreamSections> for Sections {
    fn from(sections: StreamSections) -> Self {
        Arc::unwrap_or_clone(sections.0.into_inner())
    }
}

impl StreamConfig {
    pub fn topic_or<'a>(&'a self, stream: &'a str) -> &'a str {
        self.topic.as_deref().unwrap_or(stream)
    }

    /// The standing filter, as a request would give it.
    pub fn filters_json(&self) -> Option<Value> {
        Some(self.filters.as_ref()?.iter().map(json::to_json).collect())
    }

    /// Those of `key`, `version` and `deleted` that are set, as a request would give them.
    pub fn state_settings(&self) -> Map<String, Value> {
        let all = [("key", &self.key), ("version", &self.version), ("deleted", &self.deleted)];
        let given = |(name, value): (&str, &Option<toml::Value>)| {
            Some((name.to_owned(), json::to_json(value.as_ref()?)))
        };
        all.into_iter().filter_map(given).collect()
    }
}

pub fn is_pattern(name: &str) -> bool {
    name.contains('*')
}

pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    is_pattern(pattern) && WildMatch::new(pattern).matches(name)
}

/// The patterns whose topics are served.
pub fn serving_patterns(sections: &Sections) -> impl Iterator<Item = &String> {
    let serving = sections.iter().filter(|(_, section)| !section.only_gives_settings);
    serving.map(|(name, _)| name).filter(|name| is_pattern(name))
}

/// A stream's own section, or else that of the longest pattern that matches. If that sets no
/// `filters`, the next that does gives them, so that no standing filter is lost by oversight.
pub fn section_for(sections: &Sections, name: &str) -> Option<StreamConfig> {
    let mut patterns: Vec<_> =
        sections.iter().filter(|(pattern, _)| matches_pattern(pattern, name)).collect();
    patterns.sort_by_key(|(pattern, _)| Reverse(pattern.len()));
    let mut candidates =
        sections.get(name).into_iter().chain(patterns.iter().map(|(_, section)| *section));
    let mut section = candidates.clone().next()?.clone();
    section.filters = candidates.find_map(|candidate| candidate.filters.clone());
    section.only_gives_settings = false;
    Some(section)
}
