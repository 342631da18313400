//! Integration tests. Most run the real binary, once on each log; those that need Kafka are
//! ignored unless asked for, and then fail if `WEIR_TEST_BROKERS` names no cluster.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// Some helpers serve only the tests of SQL and the archive.
#![cfg_attr(not(feature = "sql"), allow(dead_code, unused_imports))]

#[macro_use]
mod support;

mod access;
#[cfg(feature = "sql")]
mod archive;
#[cfg(feature = "sql")]
mod archive_damage;
#[cfg(feature = "sql")]
mod archive_faults;
#[cfg(feature = "sql")]
mod archive_log;
#[cfg(feature = "sql")]
mod archive_sql;
mod articles;
mod avro;
mod broker_faults;
mod check;
mod cluster_limits;
mod commands;
mod companion;
mod connections;
mod crowds;
mod disk_faults;
mod durability;
mod error_codes;
mod event_oracle;
mod exactly_once;
mod exports;
mod faults;
mod fuzzed;
mod gaps;
mod http2;
mod index_oracle;
mod indexes;
mod kafka;
mod login;
mod logs;
mod metadata;
mod metadata_oracle;
mod openapi;
mod ordering;
mod own_cluster;
mod patterns;
mod pressure;
mod protobuf;
mod publishing;
#[cfg(feature = "sql")]
mod readme;
mod registry;
mod released;
mod released_articles;
mod reloading;
mod requests;
mod selecting;
mod settings;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "sql")]
mod sql_answers;
#[cfg(feature = "sql")]
mod sql_limits;
#[cfg(feature = "sql")]
mod sql_tools;
#[cfg(feature = "sql")]
mod sql_types;
mod standing;
mod starting;
mod state;
mod state_oracle;
mod tail;
mod tls;
mod tokens;
#[cfg(feature = "sql")]
mod topic_kinds;
mod whole_records;
mod wire;
#[cfg(not(feature = "sql"))]
mod without_sql;
