//! Integration tests. Most run the real binary, once on each log; those that need Kafka are
//! ignored unless asked for, and then fail if `WEIR_TEST_BROKERS` names no cluster.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[macro_use]
mod support;

mod access;
mod archive;
mod archive_faults;
mod archive_sql;
mod avro;
mod commands;
mod companion;
mod durability;
mod event_oracle;
mod exactly_once;
mod faults;
mod fuzzed;
mod gaps;
mod index_oracle;
mod indexes;
mod kafka;
mod logs;
mod metadata;
mod metadata_oracle;
mod openapi;
mod own_cluster;
mod pressure;
mod publishing;
mod readme;
mod released;
mod requests;
mod selecting;
mod settings;
mod sql;
mod sql_limits;
mod standing;
mod starting;
mod tail;
mod tokens;
mod topic_kinds;
mod wire;
