//! What the rest of weir knows of an archive. `archive/` supplies it, where the build has that.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::event::schema::Schema;
use crate::log::{
    Cut, Epoch, Epochs, LogError, Offset, OffsetRanges, OffsetSet, Partition, PerPartition, Step,
    TopicId,
};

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

    /// Reads from the start of each range, which must be archived, until `sink` breaks. Blocks.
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
    ) -> Result<Option<FirstRecord>, LogError>;

    /// Offsets among which are all the records with these times. Blocks.
    fn stamped(
        self: Arc<Self>,
        topic: TopicId,
        times_ms: Range<i64>,
    ) -> Result<BTreeMap<Partition, OffsetSet>, LogError>;

    fn shut_down(&self);
}

/// What a table has at one commit.
#[derive(Clone, Debug, Default)]
pub struct ArchivedOffsets {
    /// With its namespace.
    pub table: String,
    /// The topic that the table belongs to, also if the caller did not know its id.
    pub topic: Option<TopicId>,
    /// Offsets that are accounted for: each has its record there, or never had one.
    pub spans: PerPartition<OffsetSet>,
    /// The leader epochs in which they were copied.
    pub epochs: Epochs,
    /// Where the latest epochs before those ended.
    pub past_epochs: PerPartition<Vec<(Epoch, Offset)>>,
    /// Of the stream's events that were ever archived.
    pub schema: Schema,
    /// Whether an earlier weir archived articles here under their Avro names.
    pub has_avro_names: bool,
    pub files: usize,
    pub bytes: u64,
}

/// The first archived record at or after a time.
#[derive(Clone, Copy, Debug)]
pub struct FirstRecord {
    pub offset: Offset,
    pub timestamp_ms: i64,
    /// Whether the record before it is gone.
    pub follows_a_loss: bool,
}

/// What a reader needs of each record. The default is all of it.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Lets the key and the headers be left out.
    pub skips_envelope: bool,
    /// If given, a value may be any event that agrees with the stored one at these paths.
    pub members: Option<Vec<FieldNeed>>,
}

#[derive(Clone, Debug, Hash)]
pub struct FieldNeed {
    /// Leads through arrays.
    pub path: Vec<String>,
    /// Whether the spelling of numbers, objects and arrays counts.
    pub is_verbatim: bool,
}

impl ArchivedOffsets {
    pub fn contains(&self, partition: Partition, offset: Offset) -> bool {
        self.spans.get(partition).is_some_and(|archived| archived.contains(offset))
    }

    /// An offset at or before which the epoch ended.
    pub fn epoch_end(&self, partition: Partition, epoch: Epoch) -> Offset {
        let past = self.past_epochs.get(partition).into_iter().flatten();
        past.filter(|(ended, _)| *ended >= epoch).map(|(_, end)| *end).min().unwrap_or(Offset::MAX)
    }

    /// The first archived range at or after an offset.
    pub fn next_range(&self, partition: Partition, offset: Offset) -> Option<Range<Offset>> {
        self.spans.get(partition)?.next_range(&(offset..Offset::MAX), 0)
    }

    /// The offsets of the range that are not archived.
    pub fn missing(&self, partition: Partition, range: Range<Offset>) -> OffsetSet {
        OffsetSet::from(range).without(self.spans.get(partition).unwrap_or(&OffsetSet::default()))
    }

    /// The ranges whose start is archived, each as far as it is archived without a hole.
    pub fn within(&self, ranges: &OffsetRanges) -> OffsetRanges {
        let archived = ranges.iter().filter_map(|(&partition, range)| {
            let archived = self.spans.get(partition)?.next_range(range, 0)?;
            (archived.start == range.start).then_some((partition, archived))
        });
        archived.collect()
    }

    /// Without the offsets from the cut on, in the partitions that it names.
    pub fn before(&self, cut: &Cut) -> Self {
        let spans = self.spans.map(|partition, archived| {
            let end = cut.get(&partition).copied().unwrap_or(Offset::MAX);
            archived.intersect(&(Offset(0)..end).into())
        });
        Self { spans, ..self.clone() }
    }

    /// From the first archived offset to the last.
    pub fn extent(&self) -> OffsetRanges {
        self.spans
            .iter()
            .filter_map(|(partition, archived)| Some((partition, archived.extent()?)))
            .collect()
    }

    /// How many of the offsets in the log are still to be copied.
    pub fn lag(&self, in_log: &OffsetRanges) -> u64 {
        in_log.lag(|partition| Some(self.spans.get(partition)?.extent()?.end))
    }
}
