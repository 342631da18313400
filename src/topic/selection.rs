//! The offsets that a scan has yet to read, which may lie far apart.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::log::{Offset, OffsetRanges, OffsetSet, Partition, Step};

/// More partitions in one slice would only wait behind each other.
const MAX_PARTITIONS: usize = 64;

#[derive(Clone, Default)]
pub struct Selection {
    /// Only unfinished partitions, each with the offset that it has reached.
    parts: BTreeMap<Partition, (Arc<OffsetSet>, Offset)>,
    /// The widest gap that is read over.
    stride: u64,
}

impl Selection {
    pub fn new(wanted: impl IntoIterator<Item = (Partition, OffsetSet)>, stride: u64) -> Self {
        let wanted = wanted.into_iter().filter(|(_, spans)| !spans.is_empty());
        let parts = wanted.map(|(partition, spans)| (partition, (Arc::new(spans), Offset(0))));
        Self { parts: parts.collect(), stride }
    }

    /// Of single records.
    pub fn of_records(records: impl IntoIterator<Item = (Partition, Offset)>, stride: u64) -> Self {
        let mut wanted = BTreeMap::<Partition, Vec<_>>::new();
        for (partition, offset) in records {
            wanted.entry(partition).or_default().push(offset..offset.next());
        }
        let sets =
            wanted.into_iter().map(|(partition, ranges)| (partition, OffsetSet::from_iter(ranges)));
        Self::new(sets, stride)
    }

    pub fn first_partition(&self) -> Option<Partition> {
        self.parts.keys().next().copied()
    }

    pub fn first_offset(&self, partition: Partition) -> Option<Offset> {
        Some(self.parts.get(&partition)?.0.extent()?.start)
    }

    pub fn count(&self) -> u64 {
        self.parts.values().fold(0, |sum, (spans, _)| spans.count().saturating_add(sum))
    }

    /// One of `lanes` equal and consecutive shares.
    pub fn share(&self, lane: u64, lanes: u64) -> Self {
        let size = self.count().div_ceil(lanes.max(1));
        let (mut to_skip, mut to_take) = (size.saturating_mul(lane), size);
        let shares = self.parts.iter().map(|(partition, (spans, _))| {
            let ranges = spans.ranges().iter().map(|range| {
                let length = range.start.distance_to(range.end);
                let skipped = to_skip.min(length);
                let taken = to_take.min(length - skipped);
                (to_skip, to_take) = (to_skip - skipped, to_take - taken);
                Offset(range.start.0 + skipped)..Offset(range.start.0 + skipped + taken)
            });
            (*partition, ranges.collect())
        });
        Self::new(shares, self.stride)
    }

    /// What to read next: a range of the first partition, and of each later one whose next range has
    /// at most `max_other` offsets.
    pub fn ranges(&self, max_other: u64) -> OffsetRanges {
        let mut ranges = OffsetRanges::new();
        for (&partition, (offsets, reached)) in self.parts.iter().take(MAX_PARTITIONS) {
            if let Some(range) = offsets.next_range(&(*reached..Offset::MAX), self.stride)
                && (ranges.is_empty() || range.start.distance_to(range.end) <= max_other)
            {
                ranges.insert(partition, range);
            }
        }
        ranges
    }

    /// The selected offsets of a partition, read or not.
    pub fn offsets(&self, partition: Partition) -> Option<&OffsetSet> {
        Some(&self.parts.get(&partition)?.0)
    }

    /// Moves over a step, and returns whether its record is one of those wanted.
    pub fn advance(&mut self, step: &Step) -> bool {
        let Some((spans, reached)) = self.parts.get_mut(&step.partition) else { return false };
        let is_wanted = step.record.is_some_and(|record| spans.contains(record.offset));
        *reached = step.next;
        if is_finished(spans, step.next) {
            self.parts.remove(&step.partition);
        }
        is_wanted
    }

    /// Drops the offsets that are not `available`.
    pub fn retain(&mut self, available: impl Fn(Partition) -> OffsetSet) {
        self.parts.retain(|partition, (spans, reached)| {
            *spans = Arc::new(spans.intersect(&available(*partition)));
            !is_finished(spans, *reached)
        });
    }
}

fn is_finished(spans: &OffsetSet, reached: Offset) -> bool {
    spans.ranges().last().is_none_or(|last| last.end <= reached)
}
