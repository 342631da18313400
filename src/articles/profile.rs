//! The defaults and checks that a stream gets because it holds articles.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::schema;
use crate::config::{ARTICLES, Config};
use crate::event::Path;
use crate::event::schema::Schema;

/// Wikimedia's own gateway hides the events in which this is true.
pub const INTERNAL_FLAG: &str = "event.is_internal_message";

pub struct StreamProfile {
    /// The name of the stream that has the profile.
    pub stream: &'static str,
    /// The fields that events are expected to have. Requests are checked against them.
    pub schema: &'static LazyLock<Schema>,
    /// Objects under which any path is accepted.
    pub open_objects: &'static [&'static str],
    /// The standing filter, unless config sets one.
    pub default_filter: fn() -> Value,
    /// `key`, `version` and `deleted`, where neither config nor a user sets them.
    pub default_state: fn() -> Value,
    source_field: &'static str,
}

pub static PROFILE: StreamProfile = StreamProfile {
    stream: ARTICLES,
    schema: &schema::EXPECTED,
    open_objects: &schema::OPEN_OBJECTS,
    default_filter: || json!({"field": INTERNAL_FLAG, "op": "ne", "value": true}),
    default_state: || {
        json!({
            "key": ["is_part_of.identifier", "name"],
            "version": "version.identifier",
            "deleted": "event.type=delete",
        })
    },
    source_field: "is_part_of.identifier",
};

impl StreamProfile {
    pub fn of_stream(stream: &str) -> Option<&'static Self> {
        (stream == PROFILE.stream).then_some(&PROFILE)
    }

    /// For what all the streams of a topic share, whatever their names.
    pub fn of_topic(config: &Config, topic: &str) -> Option<&'static Self> {
        (config.topic_of(PROFILE.stream) == topic).then_some(&PROFILE)
    }

    /// The source field, unless config or a user sets one.
    pub fn default_source_field(&self) -> Option<Path> {
        Path::parse(self.source_field).ok()
    }
}
