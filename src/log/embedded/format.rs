//! What the embedded log stores, byte by byte. Numbers are big-endian, so that keys sort.
//!
//! | keyspace     | key                     | value                                         |
//! |--------------|-------------------------|-----------------------------------------------|
//! | `weir`       | `format`                | the version, in decimal                       |
//! | `catalog`    | topic name              | [`Definition`] as JSON                        |
//! | `topic-<id>` | `b` partition           | [`Bounds`]                                    |
//! |              | `l` partition offset    | the end of the lost offsets that start here   |
//! |              | `r` partition offset    | stamp, key length (`u32::MAX`: none), key, value |
//! |              | `t` partition stamp     | the offset that raised the greatest stamp to this |
//!
//! Format 2 is format 1 with `l` entries. Only a repair that finds lost offsets writes it.

use fjall::{Database, KeyspaceCreateOptions, PersistMode};
use serde::{Deserialize, Serialize};

use crate::log::{LogError, NewRecord, Offset, Partition, Record};

const VERSION: &str = "1";
const REPAIRED_VERSION: &str = "2";
const NO_KEY: u32 = u32::MAX;

/// Under the data directory.
pub const FOLDER: &str = "log";
pub const CATALOG: &str = "catalog";
pub const BOUNDS_PREFIX: &[u8] = b"b";
pub const LOST_PREFIX: &[u8] = b"l";
const TOPIC_PREFIX: &str = "topic-";

pub fn check_version(database: &Database) -> Result<(), LogError> {
    let about = database.keyspace("weir", KeyspaceCreateOptions::default)?;
    match about.get("format")? {
        Some(version) if *version == *VERSION.as_bytes() => Ok(()),
        Some(version) if *version == *REPAIRED_VERSION.as_bytes() => Ok(()),
        Some(version) => Err(LogError::Refused(format!(
            "it has format {}, and this weir reads formats {VERSION} and {REPAIRED_VERSION}; run a newer weir",
            String::from_utf8_lossy(&version)
        ))),
        None => {
            about.insert("format", VERSION)?;
            Ok(database.persist(PersistMode::SyncAll)?)
        }
    }
}

pub fn mark_repaired(database: &Database) -> Result<(), LogError> {
    let about = database.keyspace("weir", KeyspaceCreateOptions::default)?;
    Ok(about.insert("format", REPAIRED_VERSION)?)
}

pub fn keyspace_name(id: u64) -> String {
    format!("{TOPIC_PREFIX}{id:016x}")
}

pub fn topic_id(keyspace_name: &str) -> Option<u64> {
    u64::from_str_radix(keyspace_name.strip_prefix(TOPIC_PREFIX)?, 16).ok()
}

pub fn damaged(what: &str) -> LogError {
    LogError::Unavailable(format!("the embedded log is damaged: {what} cannot be read"))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub id: u64,
    pub first_partitions: u32,
    pub partitions: u32,
    pub retention_ms: Option<i64>,
}

impl Definition {
    pub fn new(partitions: u32) -> Self {
        // The standard library seeds its hashers from the operating system.
        let id = std::hash::BuildHasher::hash_one(
            &std::hash::RandomState::new(),
            std::time::SystemTime::now(),
        );
        Self { id, first_partitions: partitions, partitions, retention_ms: None }
    }

    pub fn encode(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, LogError> {
        serde_json::from_slice(bytes).map_err(|_| damaged("a stream's definition"))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    /// Records before this are off the disk. Those from here to `start` are about to be.
    pub purged: Offset,
    pub start: Offset,
    pub end: Offset,
    pub greatest_stamp: u64,
}

impl Bounds {
    pub fn encode(&self) -> Vec<u8> {
        [self.purged.0, self.start.0, self.end.0, self.greatest_stamp]
            .map(u64::to_be_bytes)
            .concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, LogError> {
        let (&[purged, start, end, stamp], []) = bytes.as_chunks() else {
            return Err(damaged("a partition's bounds"));
        };
        let [purged, start, end] =
            [purged, start, end].map(|number| Offset(u64::from_be_bytes(number)));
        Ok(Self { purged, start, end, greatest_stamp: u64::from_be_bytes(stamp) })
    }
}

fn key(kind: u8, partition: Partition, number: u64) -> [u8; 13] {
    let mut key = [kind; 13];
    key[1..5].copy_from_slice(&partition.0.to_be_bytes());
    key[5..].copy_from_slice(&number.to_be_bytes());
    key
}

pub fn bounds_key(partition: Partition) -> Vec<u8> {
    key(b'b', partition, 0)[..5].to_vec()
}

pub fn record_key(partition: Partition, offset: Offset) -> [u8; 13] {
    key(b'r', partition, offset.0)
}

pub fn time_key(partition: Partition, stamp: u64) -> [u8; 13] {
    key(b't', partition, stamp)
}

pub fn lost_key(partition: Partition, from: Offset) -> [u8; 13] {
    key(b'l', partition, from.0)
}

pub fn decode_partition(key: &[u8]) -> Result<Partition, LogError> {
    let number = key.get(1..).and_then(<[u8]>::first_chunk).ok_or_else(|| damaged("a key"))?;
    Ok(Partition(u32::from_be_bytes(*number)))
}

/// The offset that ends a record's key, or makes up a time entry's value.
pub fn decode_offset(bytes: &[u8]) -> Result<Offset, LogError> {
    let number = bytes.last_chunk().ok_or_else(|| damaged("an offset"))?;
    Ok(Offset(u64::from_be_bytes(*number)))
}

pub fn encode_record(record: &NewRecord) -> Vec<u8> {
    let key_length = record.key.as_ref().map_or(NO_KEY, |key| key.len() as u32);
    let key = record.key.as_deref().unwrap_or_default();
    [&record.timestamp_ms.to_be_bytes()[..], &key_length.to_be_bytes(), key, &record.value].concat()
}

pub fn decode_record<'a>(key: &[u8], stored: &'a [u8]) -> Result<Record<'a>, LogError> {
    let parts = || {
        let (stamp, rest) = stored.split_first_chunk()?;
        let (key_length, rest) = rest.split_first_chunk()?;
        let key_length = Some(u32::from_be_bytes(*key_length)).filter(|length| *length != NO_KEY);
        let (key, value) = rest.split_at_checked(key_length.unwrap_or(0) as usize)?;
        Some((i64::from_be_bytes(*stamp), key_length.and(Some(key)), value))
    };
    let offset = decode_offset(key)?;
    let (timestamp_ms, key, value) = parts().ok_or_else(|| damaged("a record"))?;
    Ok(Record::new(offset, timestamp_ms, key, Some(value)))
}
