//! The log behind the streams: one trait, met by Kafka and by the embedded log.
//!
//! Every call may block, so network threads make them through [`blocking`].

mod decode_error;
pub mod decoding;
pub mod embedded;
pub mod kafka;
mod offset_set;
mod position;

use std::ops::{ControlFlow, Range};
use std::time::Duration;

use bytes::Bytes;

use crate::event::time;

pub use decode_error::{DecodeError, DecodeErrorKind, PayloadError};
pub use offset_set::OffsetSet;
pub use position::{Cut, Offset, Partition, PerPartition};

/// The `max.message.bytes` of a metadata topic. Some managed clusters allow no more.
pub const METADATA_RECORD_BYTES: usize = 8 << 20;

pub trait Log: Send + Sync {
    fn describe(&self, topic: &str) -> Result<TopicState, LogError>;

    /// For each partition, its first record stamped at or after the time, if there is one. The
    /// time 0 may give the partition's start, even if no record is there.
    fn offsets_at(&self, topic: &str, times_ms: &[(Partition, i64)]) -> Result<Cut, LogError>;

    /// The most that a record's key and value may add up to, if the topic is known to take less
    /// than `wanted`.
    fn record_limit_below(&self, _topic: &str, _wanted: usize) -> Option<usize> {
        None
    }

    /// Returns once every record is durable.
    fn append(&self, topic: &str, records: &[NewRecord]) -> Result<(), LogError>;

    fn reader(&self, topic: &str, purpose: Purpose) -> Result<Box<dyn Reader>, LogError>;

    /// Gives the topic's archived records the form that a reader gives them, if that differs.
    /// With `has_avro_names`, some may be articles that were archived under their Avro names.
    fn archive_decoder(
        &self,
        _topic: &str,
        _has_avro_names: bool,
    ) -> Option<Box<dyn ArchiveDecoder>> {
        None
    }

    /// Why the topic's records do not flow, though the log answers. Never waits.
    fn stall(&self, _topic: &str) -> Option<LogError> {
        None
    }

    /// How many bytes cost as much to read as a jump to another offset does.
    fn seek_bytes(&self) -> u64;

    /// `None` where no other replica shares the log.
    fn metadata_topics(&self) -> Option<&dyn MetadataTopics> {
        None
    }

    /// `None` where the topics are someone else's to manage.
    fn admin(&self) -> Option<&dyn Admin>;
}

pub trait ArchiveDecoder {
    fn decode<'a>(&'a mut self, record: Record<'a>) -> Result<Record<'a>, LogError>;
}

pub trait Admin: Send + Sync {
    fn topics(&self) -> Vec<String>;

    /// Creates the topic, or changes what `spec` sets.
    fn put(&self, topic: &str, spec: &TopicSpec) -> Result<(), LogError>;

    fn delete_before(&self, topic: &str, cut: &Cut) -> Result<(), LogError>;

    fn delete(&self, topic: &str) -> Result<(), LogError>;
}

/// Compacted topics that weir makes for itself. They are read as any other topic is.
pub trait MetadataTopics: Send + Sync {
    fn create(&self, name: &str, partitions: u32) -> Result<(), LogError>;

    /// Denies a topic that is known to drop entries by their age.
    fn check(&self, name: &str) -> Result<(), LogError>;

    /// Returns once every entry is durable.
    fn write(&self, name: &str, entries: &[Entry]) -> Result<(), LogError>;

    fn delete(&self, name: &str) -> Result<(), LogError>;
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub partition: Partition,
    pub key: String,
    /// `None` removes the key.
    pub value: Option<Bytes>,
}

pub trait Reader: Send {
    /// Reads just these partitions from now on. Those that stay in place keep their prefetch.
    fn assign(&mut self, from: &Cut) -> Result<(), LogError>;

    fn position(&self) -> &Cut;

    /// Waits up to `wait` for one step, then passes on all that is at hand, until `sink` breaks.
    fn poll(
        &mut self,
        wait: Duration,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<(), LogError>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Waits at the log's end for as long as the stream lives.
    Live,
    /// Is moved about often.
    Replay,
    /// Takes a record or two from each place, so that reading ahead would be wasted.
    Probe,
}

/// A reader's move to `next`: over a record, or over offsets that hold none.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    pub partition: Partition,
    pub next: Offset,
    pub record: Option<Record<'a>>,
}

impl Step<'_> {
    pub fn value_bytes(&self) -> usize {
        self.record.map_or(0, |record| record.value_bytes())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    /// Within the years 1970 to 9999.
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    /// `None` in a tombstone.
    pub value: Option<&'a [u8]>,
    /// The header `__value_schema_id`.
    pub schema_id_header: Option<&'a [u8]>,
    /// Why the value was not turned into JSON, though it has a schema.
    pub undecoded: Option<&'a Undecoded>,
}

#[derive(Clone, Debug)]
pub enum Undecoded {
    /// It is one of Wikimedia's internal messages.
    Hidden,
    Failed(DecodeError),
}

impl<'a> Record<'a> {
    /// A record without a timestamp, which Kafka stamps -1, gets the start of 1970.
    pub fn new(
        offset: Offset,
        timestamp_ms: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    ) -> Self {
        let timestamp_ms = time::clamp_ms(timestamp_ms);
        Self { offset, timestamp_ms, key, value, schema_id_header: None, undecoded: None }
    }

    pub fn value_bytes(&self) -> usize {
        self.value.map_or(0, <[u8]>::len)
    }
}

#[derive(Clone, Debug)]
pub struct NewRecord {
    pub partition: Partition,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Bytes,
}

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TopicId(pub u64);

impl TopicId {
    /// Brokers before Kafka 2.8 give topics no id.
    pub const UNKNOWN: Self = Self(0);

    /// Whether the topic has not been recreated, as far as can be told. A topic that gains an id
    /// when its brokers are upgraded is still the same.
    pub fn matches(self, other: Self) -> bool {
        self == other || self == Self::UNKNOWN || other == Self::UNKNOWN
    }
}

#[derive(Clone, Debug)]
pub struct TopicState {
    pub id: TopicId,
    /// How many partitions the topic had when weir first saw it.
    pub first_partitions: u32,
    /// Whether this replica has seen an earlier topic of this name that had an id.
    pub has_predecessor: bool,
    pub partitions: PerPartition<PartitionState>,
}

impl TopicState {
    /// Whether a position that was taken in the topic with this id holds in this one.
    pub fn continues(&self, earlier: TopicId) -> bool {
        self.id == earlier || (self.id.matches(earlier) && !self.has_predecessor)
    }

    /// The offsets that a partition keeps.
    pub fn offsets(&self, partition: Partition) -> Result<&Range<Offset>, LogError> {
        self.partitions
            .get(partition)
            .and_then(PartitionState::offsets)
            .ok_or_else(|| leaderless(partition))
    }

    /// Fails unless every partition has a leader.
    pub fn all_offsets(&self) -> Result<PerPartition<Range<Offset>>, LogError> {
        self.partitions.iter().map(|(partition, _)| self.offsets(partition).cloned()).collect()
    }
}

pub fn leaderless(partition: Partition) -> LogError {
    LogError::Unavailable(format!(
        "partition {partition} has no leader, so its offsets cannot be looked up"
    ))
}

#[derive(Clone, Debug, PartialEq)]
pub enum PartitionState {
    Online(Range<Offset>),
    Offline { last_known: Option<Range<Offset>> },
}

impl PartitionState {
    pub fn offsets(&self) -> Option<&Range<Offset>> {
        match self {
            Self::Online(kept) => Some(kept),
            Self::Offline { .. } => None,
        }
    }

    pub fn last_known(&self) -> Option<&Range<Offset>> {
        match self {
            Self::Online(kept) => Some(kept),
            Self::Offline { last_known } => last_known.as_ref(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct TopicSpec {
    pub partitions: Option<u32>,
    /// `Some(None)` turns retention off.
    pub retention: Option<Option<Duration>>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LogError {
    #[error("the topic \"{0}\" does not exist")]
    Missing(String),
    /// Passing trouble, with its cause.
    #[error("{0}")]
    Unavailable(String),
    #[error("partition {partition} of the topic \"{topic}\" no longer has offset {offset}")]
    OutOfRange { topic: String, partition: Partition, offset: Offset },
    /// An unclean leader election took away records that were read. Others may have their offsets now.
    #[error("the topic \"{topic}\" has lost records and continues from {}", serde_json::json!(.to))]
    Truncated { topic: String, to: Cut },
    /// weir's credentials do not allow it.
    #[error("{0}")]
    Denied(String),
    /// The caller's mistake.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    TooLarge(String),
}

/// Runs a call to the log off the network threads.
pub async fn blocking<T: Send + 'static, E: From<LogError> + Send + 'static>(
    call: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    let failed = |error| LogError::Unavailable(format!("a call to the log failed: {error}"));
    tokio::task::spawn_blocking(call).await.map_err(failed)?
}
