//! The log behind the streams: one trait, implemented for Kafka and for the embedded log.
//!
//! Every call may block, so network threads make them through [`blocking`].

mod decode_error;
pub mod decoding;
pub mod embedded;
mod error;
pub mod kafka;
mod offset_set;
mod position;
mod record;
#[cfg(test)]
pub mod scripted;
mod snapshot;

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;

pub use decode_error::{DecodeError, DecodeErrorKind, PayloadError};
pub use error::{LogError, UnreadableRange};
pub use offset_set::OffsetSet;
pub use position::{
    ByPartition, Cut, Epoch, Epochs, Offset, OffsetRanges, Partition, PerPartition,
};
pub use record::{NewRecord, Record, Step, Undecoded};
pub use snapshot::{PartitionState, TopicId, TopicSnapshot};

pub use crate::event::Headers;

/// The `max.message.bytes` of a metadata topic. Some managed clusters allow no more.
pub const METADATA_RECORD_BYTES: usize = 8 << 20;

pub trait Log: Send + Sync {
    /// All that weir may see.
    fn topics(&self) -> Result<Vec<String>, LogError>;

    fn describe(&self, topic: &str) -> Result<TopicSnapshot, LogError>;

    /// For each partition, its first record stamped at or after the time, if there is one. The
    /// time 0 may give the partition's start, even if no record is there.
    fn offsets_at(&self, topic: &str, times_ms: &[(Partition, i64)]) -> Result<Cut, LogError>;

    /// Asks each partition's leader where a past leader epoch ends in its log. A partition is left
    /// out if the log cannot tell.
    fn epoch_ends(
        &self,
        _topic: &str,
        _epochs: &[(Partition, Epoch)],
    ) -> Result<BTreeMap<Partition, EpochEnd>, LogError> {
        Ok(BTreeMap::new())
    }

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

    /// The offsets that `weir repair` found to be lost. Readers fail there, and must skip them.
    fn lost_offsets(&self, _topic: &str) -> Vec<(Partition, Range<Offset>)> {
        Vec::new()
    }

    /// How many bytes cost as much to read as a jump to another offset does.
    fn seek_bytes(&self) -> u64;

    /// Whether a record can be removed by a later one with the same key.
    fn may_compact(&self) -> bool {
        true
    }

    /// `None` where no other replica shares the log.
    fn metadata_topics(&self) -> Option<&dyn MetadataTopics> {
        None
    }

    /// `None` where the topics are someone else's to manage.
    fn admin(&self) -> Option<&dyn Admin>;
}

/// A leader's answer to Kafka's OffsetForLeaderEpoch request.
#[derive(Clone, Copy, Debug)]
pub struct EpochEnd {
    /// The latest epoch in the leader's log that is not after the one asked for.
    pub epoch: Epoch,
    /// Where the next epoch starts.
    pub offset: Offset,
}

pub trait ArchiveDecoder {
    fn decode<'a>(&'a mut self, record: Record<'a>) -> Result<Record<'a>, LogError>;
}

pub trait Admin: Send + Sync {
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
    /// Makes `poll` fail with [`LogError::Changed`] rather than read a topic with another id.
    fn expect_topic(&mut self, id: TopicId);

    /// Reads just these partitions from now on. Those that stay in place keep their prefetch.
    fn assign(&mut self, from: &Cut) -> Result<(), LogError>;

    fn position(&self) -> &Cut;

    /// Lets a reader that decodes its values leave out all other top-level fields. `None` for all.
    fn want_fields(&mut self, _names: Option<Arc<[String]>>) {}

    /// If the reader can be waited for without a thread: gets a permit when `poll` has work.
    fn arrival(&self) -> Option<Arc<Notify>> {
        None
    }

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
    /// Is reassigned often.
    Replay,
    /// Takes a record or two from each place, so that reading ahead would be wasted.
    Probe,
    /// Takes one record while a client waits, so it fetches as little as it can.
    Lookup,
}

#[derive(Clone, Debug, Default)]
pub struct TopicSpec {
    pub partitions: Option<u32>,
    /// `Some(None)` turns retention off.
    pub retention: Option<Option<Duration>>,
}

/// Runs a call to the log off the network threads.
pub async fn blocking<T: Send + 'static, E: From<LogError> + Send + 'static>(
    call: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    let failed = |error| LogError::Unavailable(format!("a call to the log failed: {error}"));
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(call)).await.map_err(failed)?
}

/// Closing a Kafka consumer blocks without a deadline, so readers are dropped on another thread.
pub fn close_in_background(readers: impl Send + 'static) {
    let thread = std::thread::Builder::new().name("close-readers".to_owned());
    drop(thread.spawn(move || drop(readers)));
}
