//! Reads offsets that the log still has: from the block cache, or else from the log itself.

use std::ops::{ControlFlow, Range};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::block::{Block, BlockBuilder};
use super::cache::{Key, Origin};
use super::fills::Fill;
use super::owner::{LiveTopic, Topic};
use super::pool::{LogRead, Pool, ReadOutcome, SLICE_INPUT_BYTES, Sink, continue_if};
use crate::log::{LogError, Offset, OffsetRanges, Partition, Step};

/// How long a reader waits for the tail to bring its next record, before it fetches that itself.
const TAIL_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum CacheUse {
    /// For answers about what the log has now. The cache may still have compacted records.
    Bypass,
    /// For readers that keep up with the tail, and for a replay that has the log to itself.
    Read,
    /// For a crowd of replays, many of which may want the same offsets.
    ReadAndFill,
}

pub struct HotRead<'a> {
    pub topic: &'a Arc<Topic>,
    pub live: &'a LiveTopic,
    pub pool: &'a Arc<Pool>,
    pub fields: &'a Option<Arc<[String]>>,
}

struct FillSink {
    builder: BlockBuilder,
    max_bytes: usize,
}

impl HotRead<'_> {
    pub async fn read<S: Sink>(
        &self,
        ranges: &OffsetRanges,
        cache: CacheUse,
        mut sink: S,
    ) -> ReadOutcome<S> {
        if let Some(step) = self.step_over_skipped(ranges) {
            let _ = sink.take(step);
            return (sink, Ok(()));
        }
        let mut ranges = match self.readable(ranges) {
            Ok(ranges) if ranges.is_empty() => return (sink, Ok(())),
            Ok(ranges) => ranges,
            Err(error) => return (sink, Err(error)),
        };
        let mut blocks = Vec::new();
        if cache != CacheUse::Bypass {
            blocks = self.cached_or_arriving(&mut ranges).await;
        }
        if cache == CacheUse::ReadAndFill && !blocks.is_empty() {
            let mut missing = ranges.clone();
            for block in &blocks {
                missing.remove(&block.partition);
            }
            // If each client left a short rest for last, they would ask for it one by one, and
            // each from a little further back.
            if !missing.is_empty() && self.topic.fills.fits_one_fill(&missing) {
                ranges = missing;
                blocks.clear();
            }
        }
        if blocks.is_empty() && cache == CacheUse::ReadAndFill {
            blocks = match self.cached_after_fill(&ranges).await {
                Ok(blocks) => blocks,
                Err(error) => return (sink, Err(error)),
            };
        }
        // A fill may have stopped before this reader's offsets, at a late fetch or a missing schema.
        if blocks.is_empty() {
            let permit = self.pool.log_permit(&self.topic.name).await;
            let version = self.live.tail.version.clone();
            let read = LogRead { version, ranges, fields: self.fields.clone(), is_fill: false };
            return self.pool.read_log_with(permit, read, sink).await;
        }
        self.pool.read_blocks(blocks, ranges, sink).await
    }

    /// Waits until another reader's fill brings the start of a range, or fills the cache itself.
    async fn cached_after_fill(&self, ranges: &OffsetRanges) -> Result<Vec<Arc<Block>>, LogError> {
        let fills = &self.topic.fills;
        let _waiter = fills.wait_at(ranges.starts());
        fills.gather().await;
        // It outlasts each look at the cache, so that this reader keeps its place in the queue.
        let mut permit = pin!(self.pool.log_permit(&self.topic.name));
        loop {
            let mut fill_ended = pin!(fills.ended.notified());
            let blocks = self.cached(ranges);
            if !blocks.is_empty() {
                return Ok(blocks);
            }
            let granted = tokio::select! {
                biased;
                () = &mut fill_ended => continue,
                granted = &mut permit => granted,
            };
            if let Some(fill) =
                fills.begin(ranges, |partition, offset| self.floor(partition, offset))
            {
                let mut blocks = self.fill(fill, granted).await?;
                blocks.retain(|block| block.offsets.end > ranges[&block.partition].start);
                return Ok(blocks);
            }
            drop(granted);
            fill_ended.await;
            permit.set(self.pool.log_permit(&self.topic.name));
        }
    }

    /// The blocks of each partition are consecutive, and start at or before the range that the fill
    /// was planned for.
    async fn fill(
        &self,
        fill: Fill,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Vec<Arc<Block>>, LogError> {
        let version = &self.live.tail.version;
        let sink = FillSink {
            builder: BlockBuilder::scanning(fill.ranges.starts(), self.topic.config.limits.nesting),
            // Twice the planned size, since the plan is an estimate.
            max_bytes: 2 * self.topic.fills.fill_bytes,
        };
        let ranges = fill.ranges.clone();
        let read = LogRead { version: version.clone(), ranges, fields: None, is_fill: true };
        let (mut sink, outcome) = self.pool.read_log_with(permit, read, sink).await;
        let blocks: Vec<_> = sink.builder.take().into_iter().map(Arc::new).collect();
        self.topic.cache.insert(version, &blocks, Origin::Replay);
        fill.measure(&blocks);
        outcome.map(|()| blocks)
    }

    /// The lowest offset from which the log can be read up to this one.
    fn floor(&self, partition: Partition, offset: Offset) -> Offset {
        let start = self.live.snapshot.last_known(partition).map_or(offset, |log| log.start);
        let faults = &self.topic.faults;
        let before = start..offset;
        let has_fault = faults.first_skipped(partition, &before).is_some()
            || faults.first_unreadable(partition, &before).is_some();
        if has_fault { offset } else { start }
    }

    /// A step to the end of the skipped offsets at which a range starts.
    fn step_over_skipped(&self, ranges: &OffsetRanges) -> Option<Step<'static>> {
        ranges.iter().find_map(|(&partition, range)| {
            let skipped = self.topic.faults.first_skipped(partition, range)?;
            let step = Step { partition, next: skipped.end, record: None };
            (skipped.start == range.start).then_some(step)
        })
    }

    /// Each range up to its first skipped or unreadable offset.
    fn readable(&self, ranges: &OffsetRanges) -> Result<OffsetRanges, LogError> {
        let faults = &self.topic.faults;
        let mut readable = OffsetRanges::new();
        let mut obstacle = None;
        for (&partition, range) in ranges {
            let mut range = range.clone();
            if let Some(skipped) = faults.first_skipped(partition, &range) {
                range.end = skipped.start;
            }
            if let Some(unreadable) = faults.first_unreadable(partition, &range) {
                range.end = unreadable.offsets.start;
                obstacle.get_or_insert(unreadable);
            }
            if !range.is_empty() {
                readable.insert(partition, range);
            }
        }
        match obstacle {
            Some(unreadable) if readable.is_empty() => Err(unreadable.into()),
            _ => Ok(readable),
        }
    }

    /// The cached blocks at the start of the ranges. If there are none, this leaves to the tail the
    /// ranges that it is about to bring: it waits for them, or takes them out of `ranges`.
    async fn cached_or_arriving(&self, ranges: &mut OffsetRanges) -> Vec<Arc<Block>> {
        let tail = &self.live.tail;
        let advanced = tail.advanced.notified();
        // The head is read first, since a block is cached before the head passes it.
        let head = tail.head();
        let blocks = self.cached(ranges);
        if !blocks.is_empty() || tail.closed().is_some() {
            return blocks;
        }
        let is_at_head = |partition: &Partition, range: &Range<Offset>| {
            head.get(partition) == Some(&range.start)
        };
        if ranges.iter().any(|(partition, range)| !is_at_head(partition, range)) {
            ranges.retain(|partition, range| !is_at_head(partition, range));
            return blocks;
        }
        let arrival = async {
            advanced.await;
            loop {
                let advanced = tail.advanced.notified();
                let blocks = self.cached(ranges);
                if !blocks.is_empty() || tail.closed().is_some() {
                    return blocks;
                }
                advanced.await;
            }
        };
        tokio::time::timeout(TAIL_WAIT, arrival).await.unwrap_or_default()
    }

    fn cached(&self, ranges: &OffsetRanges) -> Vec<Arc<Block>> {
        let version = &self.live.tail.version;
        // Equal shares, so that no partition starves another.
        let share = SLICE_INPUT_BYTES / 8 / ranges.len().max(1);
        let blocks = ranges.iter().flat_map(|(&partition, range)| {
            self.topic.cache.get(&Key::new(version, partition), range, share)
        });
        blocks.collect()
    }
}

impl Sink for FillSink {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        self.builder.push(&step);
        continue_if(self.builder.size_bytes() < self.max_bytes)
    }
}
