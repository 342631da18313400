//! Settings and their defaults. `docs/configuration.md` explains each.

mod index;
mod load;
mod secret;
mod units;
mod validate;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use index::IndexConfig;
pub use load::ConfigError;
pub use secret::Secret;
pub use units::{Size, Span};
pub use validate::{check_name, check_url};

/// The stream that stands in for Wikimedia's.
pub const ARTICLES: &str = "articles";
pub const DEFAULT_PARTITIONS: u32 = 50;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: String,
    pub data_dir: PathBuf,
    /// Empty for the embedded log.
    #[serde(deserialize_with = "units::comma_list")]
    pub brokers: String,
    pub heartbeat: Span,
    pub log: Logging,
    pub limits: Limits,
    pub memory: Memory,
    pub timeouts: Timeouts,
    pub sql: Sql,
    pub sidecar: Sidecar,
    pub kafka: Kafka,
    pub archive: Archive,
    pub streams: BTreeMap<String, StreamConfig>,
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
    pub partitions: u32,
    pub streams: usize,
    pub connections: usize,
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

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kafka {
    pub allow_publish: bool,
    /// Keep metadata in the data directory, and make no companion topics.
    pub local_metadata: bool,
    /// Passed to librdkafka.
    #[serde(deserialize_with = "units::properties")]
    pub properties: BTreeMap<String, String>,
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
    /// `false` leaves the stream out of the archive.
    pub archive: Option<bool>,
}

impl Config {
    pub fn uses_kafka(&self) -> bool {
        !self.brokers.is_empty()
    }
}

impl Memory {
    /// What each of the budget's consumers may hold: rings, readers' prefetch, frames on their
    /// way to sockets, and publish bodies.
    pub fn share(&self) -> usize {
        self.budget.0 / 4
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8080".to_owned(),
            data_dir: "weir-data".into(),
            brokers: String::new(),
            heartbeat: Span::seconds(15),
            log: Logging::default(),
            limits: Limits::default(),
            memory: Memory::default(),
            timeouts: Timeouts::default(),
            sql: Sql::default(),
            sidecar: Sidecar::default(),
            kafka: Kafka::default(),
            archive: Archive::default(),
            streams: BTreeMap::new(),
        }
    }
}

impl Default for Logging {
    fn default() -> Self {
        Self { level: "info".to_owned(), format: LogFormat::Text }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request: Size::mib(1),
            publish: Size::mib(64),
            record: Size::mib(20),
            nesting: 128,
            fields: 255,
            filters: 255,
            filter_values: 10_000,
            partitions: 1000,
            streams: 256,
            connections: 16_384,
            compressors: 32,
            replay_readers: 10,
            indexes: 32,
            metadata_keys: 1000,
            metadata: Size::mib(16),
        }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self { budget: Size::mib(512), ring: Size::mib(64) }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            header: Span::seconds(30),
            body: Span::seconds(60),
            write: Span::seconds(120),
            lookup: Span::seconds(5),
            outage: Span::seconds(30),
            shutdown: Span::seconds(5),
        }
    }
}

impl Default for Sql {
    fn default() -> Self {
        let timeout = Span::seconds(60);
        Self { timeout, memory: Size::mib(512), running: 4, queued: 32, following: 32 }
    }
}

impl Default for Sidecar {
    fn default() -> Self {
        Self { similar_window: 100_000, grace: Span::seconds(24 * 3600) }
    }
}

impl Default for Archive {
    fn default() -> Self {
        Self {
            location: String::new(),
            interval: Span::seconds(300),
            catalog: Secret::default(),
            namespace: "weir".to_owned(),
            s3_endpoint: String::new(),
            s3_region: String::new(),
            s3_access_key_id: String::new(),
            s3_secret_access_key: Secret::default(),
        }
    }
}
