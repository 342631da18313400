//! Plans the fetches that fill the block cache for a crowd of replaying clients.
//!
//! A reader that misses the cache waits here. If a fill is under way close to its position, it waits
//! for that one. Otherwise it starts one, far enough back to serve the other readers that wait.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::block::Block;
use crate::log::{Cut, Offset, OffsetRanges, Partition};

/// What one fill adds to the cache. Moving a Kafka consumer throws away a fetch or two, so a much
/// smaller fill would be mostly waste.
const FILL_BYTES: usize = 8 << 20;
const MIN_FILL_BYTES: usize = 256 << 10;
/// A crowd's first fill waits until misses pause for this long, to see how far back the others are.
const GATHER_PAUSE: Duration = Duration::from_millis(50);
const MAX_GATHER_TIME: Duration = Duration::from_millis(400);
/// A miss after this long without one starts a new crowd.
const CROWD_PAUSE: Duration = Duration::from_secs(5);

pub struct Fills {
    /// Fires when a fill ends.
    pub ended: Notify,
    pub fill_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many readers wait at each partition and offset.
    waiting: BTreeMap<(Partition, Offset), usize>,
    under_way: HashMap<Partition, Vec<Range<Offset>>>,
    /// The cache's bytes for each offset, in the last fill.
    bytes_per_offset: Option<u64>,
    /// The crowd's first miss, and its latest.
    misses: Option<(Instant, Instant)>,
}

/// Counts a reader as waiting, until it is dropped.
pub struct Waiter<'a> {
    fills: &'a Fills,
    position: Cut,
}

/// Counts a fill as under way, until it is dropped.
pub struct Fill {
    fills: Arc<Fills>,
    pub ranges: OffsetRanges,
}

impl Fills {
    pub fn new(cache_bytes: usize) -> Arc<Self> {
        let fill_bytes = (cache_bytes / 8).clamp(MIN_FILL_BYTES, FILL_BYTES);
        Arc::new(Self { ended: Notify::new(), fill_bytes, state: Mutex::default() })
    }

    pub fn wait_at(&self, position: Cut) -> Waiter<'_> {
        let mut state = self.state.lock();
        for (&partition, &offset) in &position {
            *state.waiting.entry((partition, offset)).or_default() += 1;
        }
        Waiter { fills: self, position }
    }

    /// Call it at each miss. It waits only while the crowd is new.
    pub async fn gather(&self) {
        let now = Instant::now();
        {
            let mut state = self.state.lock();
            let first = match state.misses {
                Some((first, latest)) if now - latest < CROWD_PAUSE => first,
                _ => now,
            };
            state.misses = Some((first, now));
        }
        while let Some(end) = self.end_of_gathering()
            && Instant::now() < end
        {
            tokio::time::sleep_until(end).await;
        }
    }

    fn end_of_gathering(&self) -> Option<Instant> {
        let (first, latest) = self.state.lock().misses?;
        Some((latest + GATHER_PAUSE).min(first + MAX_GATHER_TIME))
    }

    pub fn fits_one_fill(&self, ranges: &OffsetRanges) -> bool {
        let offsets = ranges.count();
        let bytes_per_offset = self.state.lock().bytes_per_offset;
        bytes_per_offset
            .is_some_and(|bytes| offsets.saturating_mul(bytes) <= self.fill_bytes as u64)
    }

    /// Plans a fill for the start of some of the ranges. `None` if one that is under way will bring
    /// some of them. `floor` tells how far back from an offset the log can be read.
    pub fn begin(
        self: &Arc<Self>,
        wanted: &OffsetRanges,
        floor: impl Fn(Partition, Offset) -> Offset,
    ) -> Option<Fill> {
        let mut state = self.state.lock();
        if wanted.iter().any(|(partition, range)| state.is_coming(*partition, range.start)) {
            return None;
        }
        // Until a fill has shown the size of the records, it is stopped by its bytes alone.
        let max_offsets = state
            .bytes_per_offset
            .map_or(u64::MAX, |bytes| (self.fill_bytes as u64 / bytes).max(1));
        let mut room = max_offsets;
        let mut ranges = OffsetRanges::new();
        // From a random partition on, so that none starves.
        let first = fastrand::usize(..wanted.len().max(1));
        for (&partition, range) in wanted.iter().cycle().skip(first).take(wanted.len()) {
            let earliest = Offset(range.start.0.saturating_sub(max_offsets / 2));
            let earliest = earliest.max(floor(partition, range.start)).min(range.start);
            let mut waiting = state.waiting.range((partition, earliest)..=(partition, range.start));
            let start = waiting.next().map_or(range.start, |((_, offset), _)| *offset);
            let end = range.end.min(Offset(start.0.saturating_add(max_offsets)));
            ranges.insert(partition, start..end);
            state.under_way.entry(partition).or_default().push(start..end);
            room = room.saturating_sub(start.distance_to(end));
            if room == 0 {
                break;
            }
        }
        Some(Fill { fills: self.clone(), ranges })
    }
}

impl State {
    /// A reader that is a little before a fill waits too, so that the next fill serves all such.
    fn is_coming(&self, partition: Partition, offset: Offset) -> bool {
        self.under_way.get(&partition).into_iter().flatten().any(|range| {
            let is_close = self.bytes_per_offset.is_none()
                || offset.distance_to(range.start) <= range.start.distance_to(range.end);
            offset < range.end && is_close
        })
    }
}

impl Fill {
    /// Learns the size of the records from what the fill has brought.
    pub fn measure(&self, blocks: &[Arc<Block>]) {
        let offsets: u64 =
            blocks.iter().map(|block| block.offsets.start.distance_to(block.offsets.end)).sum();
        let bytes: usize = blocks.iter().map(|block| block.size_bytes()).sum();
        if let Some(mean) = (bytes as u64).checked_div(offsets) {
            self.fills.state.lock().bytes_per_offset = Some(mean.max(1));
        }
    }
}

impl Drop for Fill {
    fn drop(&mut self) {
        let mut state = self.fills.state.lock();
        for (partition, range) in &self.ranges {
            // No two fills have the same range, since the second would have waited.
            state.under_way.entry(*partition).or_default().retain(|other| other != range);
        }
        drop(state);
        self.fills.ended.notify_waiters();
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut state = self.fills.state.lock();
        for (&partition, &offset) in &self.position {
            match state.waiting.get_mut(&(partition, offset)) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(state.waiting.remove(&(partition, offset))),
            }
        }
    }
}
