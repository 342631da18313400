//! What the rest of weir knows of an archive. `archive/` supplies it, where the build has that.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{OffsetRanges, RecordScanner};
use crate::event::schema::Schema;
use crate::log::{LogError, Offset, OffsetSet, Partition, PerPartition, Step, TopicId, TopicState};

pub trait Archives: Send + Sync {
    /// Starts to copy all of a stream's topic, hidden events too.
    fn start(&self, stream: &str, topic: &str, scanner: Arc<RecordScanner>) -> Arc<dyn Archive>;
}

/// One stream's archive. Each topic that has had the stream's name has a table of its own.
pub trait Archive: Send + Sync {
    /// As last seen. Never waits.
    fn known(&self, topic: TopicId) -> Option<Arc<ArchivedOffsets>>;

    /// With all that any replica has committed so far.
    fn refresh(
        self: Arc<Self>,
        topic: TopicId,
    ) -> BoxFuture<'static, Result<Arc<ArchivedOffsets>, LogError>>;

    /// Why the last attempt to load or extend the table failed, if it did.
    fn last_error(&self) -> Option<String>;

    /// Reads from the start of each range, which must be held, until `sink` breaks. Blocks.
    fn read(
        self: Arc<Self>,
        topic: TopicId,
        ranges: OffsetRanges,
        wanted: &Wanted,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<(), LogError>;

    /// The partition's first record before `end` that is stamped at or after the time. Blocks.
    fn first_at(
        self: Arc<Self>,
        topic: TopicId,
        partition: Partition,
        time_ms: i64,
        end: Offset,
    ) -> Result<Option<Stamp>, LogError>;

    /// Offsets among which are all the records with these times. Blocks.
    fn stamped(
        self: Arc<Self>,
        topic: TopicId,
        times_ms: Range<i64>,
    ) -> Result<BTreeMap<Partition, OffsetSet>, LogError>;

    fn shut_down(&self);
}

#[derive(Debug, Default)]
pub struct ArchivedOffsets {
    /// With its namespace.
    pub table: String,
    /// Offsets that are accounted for: each has its record there, or never had one.
    pub spans: PerPartition<OffsetSet>,
    /// Of the stream's events that were ever archived.
    pub schema: Schema,
    /// Whether an earlier weir archived articles here under their Avro names.
    pub has_avro_names: bool,
    pub files: usize,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub offset: Offset,
    pub timestamp_ms: i64,
    /// Whether the record before it is gone.
    pub follows_a_loss: bool,
}

/// What a reader needs of each record. The default is its value, whole.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub keys: bool,
    /// If given, a value may be any event that agrees with the stored one at these paths.
    pub members: Option<Vec<Need>>,
}

#[derive(Clone, Debug, Hash)]
pub struct Need {
    /// Leads through arrays.
    pub path: Vec<String>,
    /// Whether the spelling of numbers, objects and arrays counts.
    pub is_verbatim: bool,
}

impl ArchivedOffsets {
    /// The first stretch that is held at or after an offset.
    pub fn next_held(&self, partition: Partition, offset: Offset) -> Option<Range<Offset>> {
        self.spans.get(partition)?.next_range(&(offset..Offset::MAX), 0)
    }

    /// The ranges whose start is held, each as far as it is held without a break.
    pub fn within(&self, ranges: &OffsetRanges) -> OffsetRanges {
        let held = ranges.iter().filter_map(|(&partition, range)| {
            let held = self.spans.get(partition)?.next_range(range, 0)?;
            (held.start == range.start).then_some((partition, held))
        });
        held.collect()
    }

    /// Like [`Self::within`], for the offsets that the log no longer keeps.
    pub fn before_log(&self, ranges: &OffsetRanges, topic: &TopicState) -> OffsetRanges {
        let expired = ranges.iter().filter_map(|(&partition, range)| {
            Some((partition, range.start..range.end.min(topic.offsets(partition).ok()?.start)))
        });
        self.within(&expired.collect())
    }

    /// From the first offset that is held to the last.
    pub fn extent(&self) -> OffsetRanges {
        self.spans
            .iter()
            .filter_map(|(partition, spans)| Some((partition, spans.extent()?)))
            .collect()
    }

    /// How many of the offsets that the log keeps are still to be copied.
    pub fn lag(&self, kept: &OffsetRanges) -> u64 {
        super::lag(kept, |partition| Some(self.spans.get(partition)?.extent()?.end))
    }
}
