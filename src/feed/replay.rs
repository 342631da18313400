//! Fetches the offsets that a subscription needs and the ring no longer has, a slice at a time.

use std::sync::{Arc, LazyLock};

use tokio::task::{JoinError, JoinSet};

use super::backlog::Backlog;
use super::chunk::Chunk;
use super::fetcher::{Fetch, Fetcher};
use super::framer::Framer;
use super::merge::Merge;
use super::parts::Parts;
use super::replay_count::CountedReplay;
use super::ring::Ring;
use super::slice::{Oversize, Slice};
use super::stream_feed::Feed;
use crate::log::{LogError, OffsetRanges, Partition};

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

pub struct Replay {
    fetcher: Fetcher,
    fetches: JoinSet<Result<Fetched, LogError>>,
    /// What the last chunk had no room for. No fetch starts before it has been framed.
    rest: Option<Fetched>,
    counted: CountedReplay,
    /// With `order=time`, it decides what to fetch, in place of the lanes.
    merge: Option<Merge>,
    /// What the next slice must reserve, since the last stopped before a large event.
    needed_bytes: usize,
    lanes: Vec<Lane>,
    next_lane: usize,
    has_begun: bool,
    /// How many bytes may be fetched ahead of the socket.
    window: usize,
}

pub struct Fetched {
    slice: Slice,
    fetched_for: FetchedFor,
}

#[derive(Clone, Copy)]
enum FetchedFor {
    Lane(usize),
    AllLanes,
    Merge(Partition),
}

#[derive(Clone, Default)]
struct Lane {
    is_busy: bool,
    /// Its last slice found a long backlog, and ended in this partition.
    backlog_partition: Option<Partition>,
}

impl Replay {
    pub fn new(feed: &Arc<Feed>, framer: &Framer, backlog: Option<&Backlog>) -> Self {
        let state_skip = backlog.and_then(|backlog| backlog.state_skip.clone());
        let ordered = backlog.filter(|backlog| backlog.is_ordered);
        Self {
            fetcher: Fetcher::new(feed, framer, state_skip),
            fetches: JoinSet::new(),
            rest: None,
            counted: feed.replays.add(framer.spec.key.assignment.parts),
            merge: ordered.map(|backlog| Merge::new(backlog, framer)),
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
    pub fn fetch(&mut self, ring: &Ring, framer: &Framer, behind: &[Partition]) {
        if self.rest.is_some() {
            return;
        }
        let max_bytes = self.fair_share().min(MAX_WINDOW);
        if let Some(merge) = &mut self.merge {
            for (partition, fetch) in merge.plan(&self.fetcher, ring, framer, max_bytes) {
                self.spawn(FetchedFor::Merge(partition), fetch);
            }
            return;
        }
        if self.counted.is_in_crowd() {
            return self.fetch_in_crowd(ring, framer, behind);
        }
        let assignment = framer.spec.key.assignment;
        let is_pool_exhausted = self.fetcher.feed.context.replay_pool.is_exhausted();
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
            let mut ranges = self.fetcher.fetchable_ranges(ring, framer, in_lane);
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
            self.spawn_for_lanes(FetchedFor::Lane(lane), ranges);
        }
    }

    /// One slice at a time, from whichever partition the cache has. That draws the crowd to the
    /// same blocks.
    fn fetch_in_crowd(&mut self, ring: &Ring, framer: &Framer, behind: &[Partition]) {
        if self.is_fetching() {
            return;
        }
        let ranges = self.fetcher.fetchable_ranges(ring, framer, behind.iter().copied());
        if ranges.is_empty() {
            return;
        }
        if self.fetcher.index_skip.as_ref().is_some_and(|skip| skip.is_short(&ranges)) {
            self.fetcher.index_skip = None;
        }
        self.has_begun = true;
        self.lanes.iter_mut().for_each(|lane| lane.is_busy = true);
        self.spawn_for_lanes(FetchedFor::AllLanes, ranges);
    }

    fn fair_share(&self) -> usize {
        self.fetcher.feed.context.budget.limit() / (SLICES_PER_REPLAY * self.counted.total())
    }

    fn spawn_for_lanes(&mut self, fetched_for: FetchedFor, ranges: OffsetRanges) {
        let wanted_weight = self.window.min(MAX_SLICE).min(self.fair_share().max(MIN_WINDOW));
        let fetch = Fetch {
            ranges,
            is_in_crowd: matches!(fetched_for, FetchedFor::AllLanes),
            wanted_weight,
            reserved_bytes: Some(wanted_weight.max(std::mem::take(&mut self.needed_bytes))),
            oversize: Oversize::Any,
        };
        self.spawn(fetched_for, fetch);
    }

    fn spawn(&mut self, fetched_for: FetchedFor, fetch: Fetch) {
        let slice = self.fetcher.clone().fetch(fetch);
        self.fetches.spawn(async move { Ok(Fetched { slice: slice.await?, fetched_for }) });
    }

    pub async fn next(&mut self) -> Option<Result<Fetched, LogError>> {
        if let Some(rest) = self.rest.take() {
            return Some(Ok(rest));
        }
        let joined = self.fetches.join_next().await?;
        Some(self.accept(joined))
    }

    pub fn try_next(&mut self) -> Option<Result<Fetched, LogError>> {
        if let Some(rest) = self.rest.take() {
            return Some(Ok(rest));
        }
        let joined = self.fetches.try_join_next()?;
        Some(self.accept(joined))
    }

    pub fn frame(&mut self, fetched: Fetched, framer: &mut Framer, chunk: &mut Chunk) {
        let Fetched { slice, fetched_for } = fetched;
        match (&mut self.merge, fetched_for) {
            (Some(merge), FetchedFor::Merge(partition)) => {
                merge.add(partition, slice, framer, chunk)
            }
            _ => self.rest = slice.frame(framer, chunk).map(|slice| Fetched { slice, fetched_for }),
        }
    }

    /// Frames the events whose turn has come, if it merges.
    pub fn frame_merged(&mut self, framer: &mut Framer, chunk: &mut Chunk) {
        if let Some(merge) = &mut self.merge {
            merge.frame(framer, chunk);
        }
    }

    fn accept(
        &mut self,
        joined: Result<Result<Fetched, LogError>, JoinError>,
    ) -> Result<Fetched, LogError> {
        let fetched =
            joined.map_err(|error| LogError::Unavailable(format!("replay failed: {error}")))??;
        let slice = &fetched.slice;
        self.needed_bytes = self.needed_bytes.max(slice.refused_bytes.unwrap_or(0));
        match fetched.fetched_for {
            FetchedFor::Lane(lane) => {
                let is_full = slice.is_full() || slice.read_bytes >= MAX_SLICE / 4;
                let backlog_partition = if is_full { slice.last_partition() } else { None };
                self.lanes[lane] = Lane { is_busy: false, backlog_partition };
            }
            FetchedFor::AllLanes => self.lanes.fill(Lane::default()),
            FetchedFor::Merge(_) => {}
        }
        Ok(fetched)
    }
}
