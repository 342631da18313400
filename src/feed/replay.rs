//! Fetches the offsets that a subscription needs and the ring no longer has, a slice at a time.
//! The topic's reader decides whether a slice comes from the cache, the log or the archive.

use std::sync::{Arc, LazyLock};

use tokio::task::{JoinError, JoinSet};

use super::chunk::Chunk;
use super::framer::Framer;
use super::index_skip::IndexSkip;
use super::parts::Parts;
use super::replay_count::CountedReplay;
use super::ring::Ring;
use super::slice::Slice;
use super::stream_feed::Feed;
use super::view_spec::ViewSpec;
use crate::log::{LogError, OffsetRanges, Partition};
use crate::topic::{CacheUse, ReadOptions};

/// A small first slice makes for an early first event, and wastes little on a slow client.
const MIN_WINDOW: usize = 64 << 10;
const MAX_SLICE: usize = 2 << 20;
const MAX_WINDOW: usize = Parts::COUNT as usize * MAX_SLICE;

/// A client holds a slice that is being written and one that is being read. With room for a third
/// each, replays never fill the budget, so that none has to wait for a client that has stalled.
const SLICES_PER_REPLAY: usize = 3;

/// A request's parts are divided among this many lanes, and each lane fetches one slice at a time.
/// More readers than cores would only push each other's records out of the CPU cache.
static LANES: LazyLock<u32> = LazyLock::new(|| {
    std::thread::available_parallelism()
        .map_or(1, |cores| cores.get().min(Parts::COUNT as usize) as u32)
});

/// In place of a lane, for a fetch in all partitions.
const ALL_LANES: usize = usize::MAX;

pub struct Replay {
    /// Each gives its lane and its slice.
    fetches: JoinSet<Result<(usize, Slice), LogError>>,
    /// What the last chunk had no room for. No fetch starts before it has been framed.
    rest: Option<Slice>,
    counted: CountedReplay,
    /// The top-level fields that the view and the standing filter need. `None` for all.
    fields: Option<Arc<[String]>>,
    /// What the next slice must reserve, since the last stopped before a large event.
    needed_bytes: usize,
    lanes: Vec<Lane>,
    next_lane: usize,
    has_begun: bool,
    index_skip: Option<Arc<IndexSkip>>,
    /// How many bytes may be fetched ahead of the socket.
    window: usize,
}

#[derive(Clone, Default)]
struct Lane {
    is_busy: bool,
    /// Its last slice found a long backlog, and ended in this partition.
    backlog_partition: Option<Partition>,
}

impl Replay {
    pub fn new(feed: &Feed, framer: &Framer) -> Self {
        Self {
            index_skip: IndexSkip::new(feed, framer),
            fetches: JoinSet::new(),
            rest: None,
            counted: feed.replays.add(framer.spec.key.assignment.parts),
            fields: needed_fields(feed, &framer.spec),
            needed_bytes: 0,
            lanes: vec![Lane::default(); *LANES as usize],
            next_lane: 0,
            has_begun: false,
            window: MIN_WINDOW,
        }
    }

    pub fn is_fetching(&self) -> bool {
        !self.fetches.is_empty()
    }

    /// The client had to wait for the log.
    pub fn grow_window(&mut self) {
        self.window = (self.window * 2).min(MAX_WINDOW);
    }

    /// The log had to wait for the client.
    pub fn shrink_window(&mut self) {
        self.window = (self.window / 2).max(MIN_WINDOW);
    }

    /// Starts on the next lanes in turn, as far as the window and the pool allow.
    pub fn fetch(&mut self, feed: &Feed, ring: &Ring, framer: &Framer, behind: &[Partition]) {
        if self.rest.is_some() {
            return;
        }
        if self.counted.is_in_crowd() {
            return self.fetch_in_crowd(feed, ring, framer, behind);
        }
        let assignment = framer.spec.key.assignment;
        let is_pool_exhausted = feed.context.replay_pool.is_exhausted();
        for _ in 0..self.lanes.len() {
            if self.is_fetching()
                && (is_pool_exhausted || self.fetches.len() >= self.window / MAX_SLICE)
            {
                return;
            }
            let lane = self.next_lane;
            self.next_lane = (lane + 1) % self.lanes.len();
            if self.lanes[lane].is_busy {
                continue;
            }
            let in_lane = behind
                .iter()
                .copied()
                .filter(|partition| (assignment.part_of(*partition) % *LANES) as usize == lane);
            let mut ranges = fetchable_ranges(feed, ring, framer, in_lane);
            let Some(&first) = ranges.keys().next() else { continue };
            if !self.has_begun {
                // One partition's fetch is the smallest, and so brings the first event soonest.
                self.has_begun = true;
                ranges.retain(|partition, _| *partition == first);
            } else if is_pool_exhausted && let Some(last) = self.lanes[lane].backlog_partition {
                // In an exhausted pool no reader is kept, and a new one would favour the same partition
                // each time. Taking them in turn is fair, and fetches less that is thrown away.
                let next =
                    ranges.keys().copied().find(|partition| *partition > last).unwrap_or(first);
                ranges.retain(|partition, _| *partition == next);
            }
            self.lanes[lane].is_busy = true;
            self.spawn(feed, framer.spec.clone(), lane, ranges, CacheUse::Read);
        }
    }

    /// One slice at a time, from whichever partition the cache has. That draws the crowd to the
    /// same blocks.
    fn fetch_in_crowd(&mut self, feed: &Feed, ring: &Ring, framer: &Framer, behind: &[Partition]) {
        if self.is_fetching() {
            return;
        }
        let ranges = fetchable_ranges(feed, ring, framer, behind.iter().copied());
        if ranges.is_empty() {
            return;
        }
        self.index_skip.take_if(|index_skip| index_skip.is_short(&ranges));
        // An index leaves too little to read for a fill to pay.
        let cache = if self.index_skip.is_some() { CacheUse::Read } else { CacheUse::ReadAndFill };
        self.has_begun = true;
        self.lanes.iter_mut().for_each(|lane| lane.is_busy = true);
        self.spawn(feed, framer.spec.clone(), ALL_LANES, ranges, cache);
    }

    /// A task of its own, so that it gives its reader back whatever the client's socket does.
    fn spawn(
        &mut self,
        feed: &Feed,
        spec: Arc<ViewSpec>,
        lane: usize,
        mut ranges: OffsetRanges,
        cache: CacheUse,
    ) {
        let context = feed.context.clone();
        let reader = feed.reader.clone();
        let metrics = feed.metrics.clone();
        let scanner = feed.sidecar.scanner.clone();
        let index_skip = self.index_skip.clone();
        let mut options = ReadOptions {
            fields: self.fields.clone(),
            ..ReadOptions::new(&context.replay_pool, cache)
        };
        let fair_share = context.budget.limit() / (SLICES_PER_REPLAY * self.counted.total());
        let wanted_weight = self.window.min(MAX_SLICE).min(fair_share.max(MIN_WINDOW));
        let reserved = wanted_weight.max(std::mem::take(&mut self.needed_bytes));
        self.fetches.spawn(async move {
            let mut passed = OffsetRanges::new();
            if let Some(index_skip) = index_skip {
                ranges = index_skip.narrow(ranges).await;
                passed = ranges.clone();
                ranges.retain(|_, range| !range.is_empty());
                options.pool = index_skip.probe_pool(&ranges).unwrap_or(options.pool);
            }
            let snapshot = spec.snapshot.clone();
            let charge = context.budget.reserve(reserved).await;
            let mut slice = Slice::new(spec, metrics, scanner, wanted_weight, charge);
            for (partition, range) in passed {
                slice.pass(partition, range.start);
            }
            if !ranges.is_empty() {
                let outcome;
                (slice, outcome) = reader.read(&snapshot, ranges, &options, slice).await;
                outcome?;
            }
            slice.finish();
            Ok((lane, slice))
        });
    }

    pub async fn next(&mut self) -> Option<Result<Slice, LogError>> {
        if let Some(rest) = self.rest.take() {
            return Some(Ok(rest));
        }
        let joined = self.fetches.join_next().await?;
        Some(self.accept(joined))
    }

    pub fn try_next(&mut self) -> Option<Result<Slice, LogError>> {
        if let Some(rest) = self.rest.take() {
            return Some(Ok(rest));
        }
        let joined = self.fetches.try_join_next()?;
        Some(self.accept(joined))
    }

    pub fn frame(&mut self, slice: Slice, framer: &mut Framer, chunk: &mut Chunk) {
        self.rest = slice.frame(framer, chunk);
    }

    fn accept(
        &mut self,
        joined: Result<Result<(usize, Slice), LogError>, JoinError>,
    ) -> Result<Slice, LogError> {
        let (lane, slice) =
            joined.map_err(|error| LogError::Unavailable(format!("replay failed: {error}")))??;
        self.needed_bytes = self.needed_bytes.max(slice.refused_bytes.unwrap_or(0));
        if lane == ALL_LANES {
            self.lanes.fill(Lane::default());
        } else {
            let is_full = slice.is_full() || slice.read_bytes >= MAX_SLICE / 4;
            let backlog_partition = if is_full { slice.last_partition() } else { None };
            self.lanes[lane] = Lane { is_busy: false, backlog_partition };
        }
        Ok(slice)
    }
}

fn needed_fields(feed: &Feed, spec: &ViewSpec) -> Option<Arc<[String]>> {
    let tested = spec.key.filter.paths().chain(feed.sidecar.scanner.filter.paths());
    let tested = tested.filter_map(|path| path.segments().first());
    Some(spec.key.projection.top_level_names()?.chain(tested).cloned().collect())
}

/// The offsets from the subscription's position to the ring's head, in those of the partitions that
/// can be read now. A range ends before skipped offsets, so that the subscription reports them.
fn fetchable_ranges(
    feed: &Feed,
    ring: &Ring,
    framer: &Framer,
    partitions: impl Iterator<Item = Partition>,
) -> OffsetRanges {
    let topic = &feed.reader.topic;
    let mut ranges = OffsetRanges::new();
    let Some(snapshot) = topic.last_snapshot() else { return ranges };
    let head = ring.head();
    for partition in partitions {
        let mut range = framer.position[partition]..head[partition].min(framer.stop(partition));
        if let Some(skipped) = topic.faults.first_skipped(partition, &range) {
            range.end = skipped.start;
        }
        let must_wait = snapshot.offsets(partition).is_err()
            || framer.is_unchecked(partition)
            || feed.reader.unreadable_at(partition, range.start).is_some();
        if !must_wait && !range.is_empty() {
            ranges.insert(partition, range);
        }
    }
    ranges
}
