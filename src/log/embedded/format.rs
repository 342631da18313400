//! What the embedded log stores, byte by byte. Numbers are big-endian, so that keys sort.
//!
//! | keyspace     | key                     | value                                         |
//! |--------------|-------------------------|-----------------------------------------------|
//! | `weir`       | `format`                | the version, in decimal                       |
//! | `catalog`    | topic name              | [`Definition`] as JSON                        |
//! | `topic-<id>` | `b` partition           | [`Bounds`]                                    |
//! |              | `l` partition offset    | the end of the lost offsets that start here   |
//! |              | `r` partition offset    | stamp, key, value; or stamp, `u32::MAX - 1`, key, headers, value |
//! |              | `t` partition stamp     | the offset that raised the greatest stamp to this |
//!
//! The key and the headers follow their length in four bytes, which is `u32::MAX` for none. The
//! value takes the rest in the first form, and has such a length too in the second.
//!
//! A log keeps the lowest format that can hold it, so that an earlier weir can still open it:
//! 2 comes with the first `l` entry, and 3 with the first record that has headers or no value.

use fjall::{Database, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode};
use serde::{Deserialize, Serialize};

use crate::log::{Headers, LogError, NewRecord, Offset, Partition, Record};

const ABSENT: u32 = u32::MAX;
/// In place of the key's length, marks the second form of a record.
const WHOLE_RECORD: u32 = u32::MAX - 1;

#[derive(Clone, Copy)]
pub enum Version {
    Plain = 1,
    Repaired = 2,
    WholeRecords = 3,
}

/// Under the data directory.
pub const FOLDER: &str = "log";
pub const CATALOG: &str = "catalog";
pub const BOUNDS_PREFIX: &[u8] = b"b";
pub const LOST_PREFIX: &[u8] = b"l";
const TOPIC_PREFIX: &str = "topic-";

pub fn check_version(database: &Database) -> Result<(), LogError> {
    let about = database.keyspace("weir", KeyspaceCreateOptions::default)?;
    match about.get("format")?.as_deref() {
        Some(b"1" | b"2" | b"3") => Ok(()),
        Some(version) => Err(LogError::Refused(format!(
            "it has format {}, and this weir reads formats 1 to 3; run a newer weir",
            String::from_utf8_lossy(version)
        ))),
        None => {
            about.insert("format", Version::Plain.text())?;
            Ok(database.persist(PersistMode::SyncAll)?)
        }
    }
}

/// Makes the batch raise the format to `version`, unless the log has that or a later one.
pub fn require_version(
    database: &Database,
    version: Version,
    batch: &mut OwnedWriteBatch,
) -> Result<(), LogError> {
    let about = database.keyspace("weir", KeyspaceCreateOptions::default)?;
    if about.get("format")?.is_none_or(|stored| *stored < *version.text().as_bytes()) {
        batch.insert(&about, "format", version.text());
    }
    Ok(())
}

impl Version {
    fn text(self) -> String {
        (self as u8).to_string()
    }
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

/// Whether the record needs [`Version::WholeRecords`].
pub fn is_whole_record(record: &NewRecord) -> bool {
    record.value.is_none() || !record.headers.is_empty()
}

pub fn encode_record(record: &NewRecord) -> Vec<u8> {
    let mut stored = Vec::with_capacity(24 + record.size_bytes());
    stored.extend_from_slice(&record.timestamp_ms.to_be_bytes());
    if is_whole_record(record) {
        stored.extend_from_slice(&WHOLE_RECORD.to_be_bytes());
        for part in [record.key.as_deref(), Some(&record.headers), record.value.as_deref()] {
            put_part(part, &mut stored);
        }
    } else {
        put_part(record.key.as_deref(), &mut stored);
        stored.extend_from_slice(record.value.as_deref().unwrap_or_default());
    }
    stored
}

pub fn decode_record<'a>(key: &[u8], stored: &'a [u8]) -> Result<Record<'a>, LogError> {
    let offset = decode_offset(key)?;
    let decode = || {
        let (stamp, mut rest) = stored.split_first_chunk()?;
        let timestamp_ms = i64::from_be_bytes(*stamp);
        let Some(mut parts) = rest.strip_prefix(&WHOLE_RECORD.to_be_bytes()) else {
            let key = take_part(&mut rest)?;
            return Some(Record::new(offset, timestamp_ms, key, Some(rest)));
        };
        let key = take_part(&mut parts)?;
        let headers = Headers(take_part(&mut parts)??);
        Some(Record { headers, ..Record::new(offset, timestamp_ms, key, take_part(&mut parts)?) })
    };
    decode().ok_or_else(|| damaged("a record"))
}

fn put_part(part: Option<&[u8]>, stored: &mut Vec<u8>) {
    stored.extend_from_slice(&part.map_or(ABSENT, |bytes| bytes.len() as u32).to_be_bytes());
    stored.extend_from_slice(part.unwrap_or_default());
}

/// `None` if the bytes end too early.
fn take_part<'a>(stored: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, rest) = stored.split_first_chunk()?;
    *stored = rest;
    match u32::from_be_bytes(*length) {
        ABSENT => Some(None),
        length => stored.split_off(..length as usize).map(Some),
    }
}
