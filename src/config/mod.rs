//! The settings. `docs/configuration.md` explains each.

pub mod auth;
mod defaults;
mod index;
mod json;
mod key_format;
mod load;
mod reload;
mod secret;
mod streams;
mod units;
mod validate;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use index::IndexConfig;
pub use key_format::KeyFormat;
pub use load::ConfigError;
pub use secret::Secret;
pub use streams::{
    Sections, SkipConfig, StreamConfig, StreamSections, is_pattern, matches_pattern, section_for,
    serving_patterns,
};
pub use units::{Size, Span};
pub use validate::{check_name, check_url};

/// The stream that stands in for Wikimedia's.
pub const ARTICLES: &str = "articles";
pub const DEFAULT_PARTITIONS: u32 = 50;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: String,
    /// Empty to serve `/metrics` with everything else.
    pub metrics_listen: String,
    pub allow_anonymous: bool,
    #[serde(deserialize_with = "units::comma_list")]
    pub cors_origins: String,
    /// The header in which a proxy gives the client's address.
    pub client_address_header: String,
    pub data_dir: PathBuf,
    /// Empty for the embedded log.
    #[serde(deserialize_with = "units::comma_list")]
    pub brokers: String,
    pub heartbeat: Span,
    /// The newest format in which cursors are written.
    pub cursor_format: u8,
    pub tls: Tls,
    pub log: Logging,
    pub limits: Limits,
    pub memory: Memory,
    pub timeouts: Timeouts,
    pub sql: Sql,
    pub sidecar: Sidecar,
    pub kafka: Kafka,
    pub schema_registry: SchemaRegistry,
    pub archive: Archive,
    pub export: Export,
    pub auth: auth::Auth,
    pub streams: StreamSections,
}

/// The paths of PEM files. Both are empty for plain HTTP.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    pub certificate: String,
    pub key: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Logging {
    pub level: String,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub request: Size,
    pub publish: Size,
    pub record: Size,
    pub nesting: usize,
    pub fields: usize,
    pub filters: usize,
    pub filter_values: usize,
    /// How many records a request with `last` may search.
    pub lookback: u64,
    pub partitions: u32,
    pub streams: usize,
    pub connections: usize,
    /// For callers without credentials; 0 for no limit.
    pub connections_per_address: usize,
    /// Over HTTP/2.
    pub streams_per_connection: u32,
    /// TLS handshakes a second.
    pub handshakes: usize,
    pub compressors: usize,
    pub replay_readers: usize,
    pub indexes: usize,
    pub metadata_keys: usize,
    pub metadata: Size,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    pub budget: Size,
    pub ring: Size,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    pub header: Span,
    pub body: Span,
    pub write: Span,
    pub lookup: Span,
    pub outage: Span,
    pub shutdown: Span,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sql {
    pub timeout: Span,
    /// For each query.
    pub memory: Size,
    pub running: usize,
    pub queued: usize,
    /// Open `EMIT CHANGES` queries.
    pub following: usize,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sidecar {
    /// How many of the latest events can be found as similar ones.
    pub similar_window: u64,
    /// How long a topic must be gone before its metadata is removed.
    pub grace: Span,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kafka {
    pub allow_publish: bool,
    /// Keep metadata in the data directory, and create no metadata topics.
    pub local_metadata: bool,
    /// A metadata topic's name is this prefix followed by the data topic's name.
    pub metadata_prefix: String,
    /// For Amazon MSK's IAM. Empty to take it from the brokers' names or the environment.
    pub aws_region: String,
    /// Passed to librdkafka.
    #[serde(deserialize_with = "units::properties")]
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchemaRegistry {
    /// Empty for none.
    pub url: String,
    pub username: String,
    pub password: Secret,
    /// A bearer token, in place of a username and password.
    pub token: Secret,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Archive {
    /// Empty for no archive.
    pub location: String,
    pub interval: Span,
    /// A database's URL, which may hold its password.
    pub catalog: Secret,
    pub namespace: String,
    pub s3_endpoint: String,
    pub s3_region: String,
    pub s3_access_key_id: String,
    pub s3_secret_access_key: Secret,
}

/// Batches and snapshots.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    pub snapshot_every: Span,
    /// The disk space for built files.
    pub cache: Size,
    /// The most NDJSON in one member of a file.
    pub chunk: Size,
}

impl Config {
    pub fn uses_kafka(&self) -> bool {
        !self.brokers.is_empty()
    }

    pub fn uses_schema_registry(&self) -> bool {
        !self.schema_registry.url.is_empty()
    }

    pub fn has_archive(&self) -> bool {
        !self.archive.location.is_empty()
    }

    pub fn is_metadata_topic(&self, topic: &str) -> bool {
        self.uses_kafka() && topic.starts_with(&self.kafka.metadata_prefix)
    }

    pub fn topic_of(&self, stream: &str) -> String {
        self.streams.of(stream).topic_or(stream).to_owned()
    }

    /// What any of the topic's streams sets.
    pub fn key_format_of(&self, topic: &str) -> KeyFormat {
        // Publishing asks for each event, so this copies no section.
        let sections = self.streams.current();
        let mut serving = sections.iter().filter(|(name, stream)| stream.topic_or(name) == topic);
        serving.find_map(|(_, stream)| stream.key_format).unwrap_or_default()
    }
}

impl Tls {
    pub fn is_enabled(&self) -> bool {
        !self.certificate.is_empty() || !self.key.is_empty()
    }
}

impl Memory {
    /// The budget of each of four components: rings, readers' prefetch, frames waiting for sockets,
    /// and publish bodies. The archive's cache gets the same amount, on top of the total.
    pub fn component_budget(&self) -> usize {
        self.budget.0 / 4
    }

    /// The size of the block cache, which is on top of the total.
    pub fn block_cache(&self) -> usize {
        self.ring.0.saturating_mul(2).min(self.component_budget())
    }
}
