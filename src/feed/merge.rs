//! Merges the partitions' backlog by timestamp, for `order=time`.
//!
//! An event can be sent only when the next event of every partition is known. So there is a small
//! slice for each partition. Of an event that does not fit its slice only the timestamp is kept,
//! and it is fetched again when its turn comes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::backlog::Backlog;
use super::chunk::Chunk;
use super::fetcher::{Fetch, Fetcher};
use super::framer::Framer;
use super::ring::Ring;
use super::slice::{Oversize, Slice};
use crate::log::{Cut, Partition};

const MAX_FETCHES: usize = 4;
const MIN_PARTITION_SLICE: usize = 4 << 10;
const MAX_PARTITION_SLICE: usize = 1 << 20;

pub struct Merge {
    end: Cut,
    /// The partitions whose next event is not known, and is not being fetched.
    unknown: BTreeSet<Partition>,
    fetching: BTreeSet<Partition>,
    /// The other partitions that have a backlog, by the timestamp of their next event.
    queue: BinaryHeap<Reverse<(i64, Partition)>>,
    /// Those in the queue that have their next event at hand.
    slices: BTreeMap<Partition, Slice>,
    /// What the first in the queue must reserve, since the budget had no room for its event.
    needed_bytes: usize,
}

impl Merge {
    pub fn new(backlog: &Backlog, framer: &Framer) -> Self {
        let pending =
            framer.unfinished().filter(|partition| backlog.is_pending(framer, *partition));
        Self {
            end: backlog.end.clone(),
            unknown: pending.collect(),
            fetching: BTreeSet::new(),
            queue: BinaryHeap::new(),
            slices: BTreeMap::new(),
            needed_bytes: 0,
        }
    }

    /// The fetches to start now. All slices together may take about `max_bytes`.
    pub fn plan(
        &mut self,
        fetcher: &Fetcher,
        ring: &Ring,
        framer: &Framer,
        max_bytes: usize,
    ) -> Vec<(Partition, Fetch)> {
        let count = self.unknown.len() + self.fetching.len() + self.queue.len();
        let wanted_weight =
            (max_bytes / count.max(1)).clamp(MIN_PARTITION_SLICE, MAX_PARTITION_SLICE);
        let in_turn = self.first_known().filter(|partition| !self.slices.contains_key(partition));
        let wanted = self.unknown.iter().copied().chain(in_turn);
        let mut fetches = Vec::new();
        for (partition, range) in fetcher.fetchable_ranges(ring, framer, wanted) {
            if self.fetching.len() == MAX_FETCHES {
                break;
            }
            let mut fetch = Fetch {
                ranges: [(partition, range.start..range.end.min(self.end[&partition]))].into(),
                is_in_crowd: false,
                wanted_weight,
                // A merge frees its slices only by going on, so it must not wait while it has any.
                reserved_bytes: None,
                oversize: Oversize::None,
            };
            if in_turn == Some(partition) {
                self.queue.pop();
                fetch.oversize = Oversize::First;
                if self.needed_bytes > 0 {
                    self.slices.clear();
                    fetch.reserved_bytes = Some(std::mem::take(&mut self.needed_bytes));
                }
            }
            self.unknown.remove(&partition);
            self.fetching.insert(partition);
            fetches.push((partition, fetch));
        }
        fetches
    }

    /// Takes a fetched slice.
    pub fn add(
        &mut self,
        partition: Partition,
        slice: Slice,
        framer: &mut Framer,
        chunk: &mut Chunk,
    ) {
        self.fetching.remove(&partition);
        self.needed_bytes = self.needed_bytes.max(slice.refused_bytes.unwrap_or(0));
        self.enqueue(partition, slice, framer, chunk);
    }

    /// Frames events for as long as it is certain which is next.
    pub fn frame(&mut self, framer: &mut Framer, chunk: &mut Chunk) {
        while !framer.is_full()
            && let Some(partition) = self.first_known()
            && let Some(mut slice) = self.slices.remove(&partition)
        {
            self.queue.pop();
            slice.frame_next(framer, chunk);
            self.enqueue(partition, slice, framer, chunk);
        }
    }

    /// The partition with the earliest event, if all partitions have shown theirs.
    fn first_known(&self) -> Option<Partition> {
        if !self.unknown.is_empty() || !self.fetching.is_empty() {
            return None;
        }
        self.queue.peek().map(|Reverse((_, partition))| *partition)
    }

    fn enqueue(
        &mut self,
        partition: Partition,
        mut slice: Slice,
        framer: &mut Framer,
        chunk: &mut Chunk,
    ) {
        while !slice.is_empty() && slice.next_timestamp_ms().is_none() {
            slice.frame_next(framer, chunk);
        }
        match slice.next_timestamp_ms().or(slice.stopped_at_ms) {
            Some(timestamp_ms) => self.queue.push(Reverse((timestamp_ms, partition))),
            None if framer.position[partition] < self.end[&partition] => {
                self.unknown.insert(partition);
            }
            None => {}
        }
        if slice.is_empty() {
            slice.close(chunk);
        } else {
            self.slices.insert(partition, slice);
        }
    }
}
