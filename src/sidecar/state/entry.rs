//! What the state job stores.
//!
//! | key                  | value |
//! |----------------------|-------|
//! | `e` partition offset | an [`Entry`] |
//! | `h` [`KeyId`]        | a [`Head`] |
//! | `l` [`collection_id`] | a `Collection` of articles |
//! | `t`                  | nothing; present once a tombstone has been stored under its Kafka key |
//! | `p`                  | for each partition, the offset before which all entries are deleted |

use std::borrow::Cow;

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::event::Change;
use crate::log::{Offset, Partition};
use crate::sidecar::StoreError;
use crate::sidecar::store::key;

/// A hash of the key's last member, for look-up by name, and a hash of all of its members.
/// Anybody may name a page, so the hash is one in which a collision cannot be crafted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyId([u8; 8], [u8; 8]);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// For articles, their [`collection_id`] and the most that their line takes. Otherwise 0.
    pub collection: u64,
    pub line_bytes: u32,
    /// `None` for an event that changes nothing.
    pub link: Option<Link>,
}

/// An event's place among those of its key in its partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    pub key: KeyId,
    pub change: Change,
    /// The id under which the tombstones of the record's Kafka key are linked.
    pub kafka_key: Option<KeyId>,
    /// The greatest timestamp up to here, by which partitions are merged.
    pub order_ms: i64,
    pub previous: Option<Offset>,
    /// The last earlier event that still counts after this one: a higher version, or a reset.
    pub rival: Option<Offset>,
    /// The first later event after which this one cannot be current.
    pub superseded_at: Option<Offset>,
    /// Whether it may fail to be current for another reason: a higher version before it, or events
    /// of its key in other partitions.
    pub is_contested: bool,
}

/// A key's last entry in each partition that has any.
pub type Head = Vec<(Partition, Offset, Entry)>;

impl KeyId {
    pub fn of(members: &[Cow<[u8]>]) -> Self {
        let name = members.last().map_or(&[][..], |name| name);
        Self(hash(b'n', [name]), hash(b'k', members.iter().map(|member| &**member)))
    }

    pub fn of_kafka_key(text: &str) -> Self {
        Self(hash(b't', [text.as_bytes()]), hash(b'u', [text.as_bytes()]))
    }
}

impl Link {
    /// Whether no earlier version matters after it.
    pub fn is_reset(&self) -> bool {
        matches!(self.change, Change::Delete | Change::Update(None))
    }

    pub fn is_update(&self) -> bool {
        matches!(self.change, Change::Update(_))
    }

    pub fn has_lower_version_than(&self, other: &Self) -> bool {
        match (&self.change, &other.change) {
            (Change::Update(Some(own)), Change::Update(Some(other))) => own.is_lower_than(other),
            _ => false,
        }
    }
}

/// Never 0.
pub fn collection_id(identifier: &str) -> u64 {
    xxh3_64(identifier.as_bytes()).max(1)
}

pub fn entry_key(job: u64, partition: Partition, offset: Offset) -> Vec<u8> {
    key(job, b'e', &[&partition.0.to_be_bytes(), &offset.0.to_be_bytes()])
}

pub fn offset_in(entry_key: &[u8]) -> Result<Offset, StoreError> {
    let bytes = entry_key.last_chunk();
    let bytes = bytes.ok_or_else(|| StoreError::InvalidValue("a short key".to_owned()))?;
    Ok(Offset(u64::from_be_bytes(*bytes)))
}

pub fn head_key(job: u64, id: KeyId) -> Vec<u8> {
    key(job, b'h', &[&id.0, &id.1])
}

/// What the head keys of all keys with this last member start with.
pub fn name_prefix(job: u64, name: &[u8]) -> Vec<u8> {
    key(job, b'h', &[&hash(b'n', [name])])
}

pub fn collection_key(job: u64, collection: u64) -> Vec<u8> {
    key(job, b'l', &[&collection.to_be_bytes()])
}

pub fn tombstones_key(job: u64) -> Vec<u8> {
    key(job, b't', &[])
}

pub fn purged_key(job: u64) -> Vec<u8> {
    key(job, b'p', &[])
}

fn hash<'a>(purpose: u8, parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 8] {
    let mut context = Context::new(&SHA256);
    context.update(&[purpose]);
    for part in parts {
        context.update(&(part.len() as u32).to_be_bytes());
        context.update(part);
    }
    context.finish().as_ref().first_chunk().copied().unwrap_or_default()
}
