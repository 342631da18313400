//! weir serves Kafka topics over HTTP. This library exists for the binary, its tests and its
//! benchmarks, and is no public API. `docs/architecture.md` is the map.

pub mod access;
#[cfg(feature = "sql")]
pub mod archive;
pub mod articles;
pub mod cli;
pub mod config;
pub mod event;
pub mod export;
pub mod feed;
pub mod files;
pub mod http;
pub mod labels;
pub mod log;
pub mod metadata;
pub mod outbound;
pub mod sidecar;
pub mod spelling;
#[cfg(feature = "sql")]
pub mod sql;
pub mod streams;
pub mod synthetic;
pub mod topic;
