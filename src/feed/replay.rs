//! Fetches the offsets that a subscription needs and the ring no longer has, a slice at a time.
//! The topic's reader decides whether a slice comes from the cache, the log or the archive.

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use tokio::task::{JoinError, JoinSet};

use super::batch::scan_step;
use super::budget::Charge;
use super::chunk::Chunk;
use super::framer::Framer;
use super::index_skip::IndexSkip;
use super::metrics::FeedMetrics;
use super::parts::Parts;
use super::ring::Ring;
use super::stream_feed::Feed;
use super::view_spec::ViewSpec;
use crate::log::{LogError, Offset, OffsetRanges, Partition, Step};
use crate::topic::{CacheUse, ReadFor, ReadOptions, RecordScanner, Sink};

/// A small first slice makes for an early first event, and wastes little on a slow client.
const MIN_WINDOW: usize = 64 << 10;
const MAX_SLICE: usize = 2 << 20;
const MAX_WINDOW: usize = Parts::COUNT as usize * MAX_SLICE;

/// A request's parts are divided among this many lanes, and each lane fetches one slice at a time.
/// More readers than cores would only push each other's records out of the CPU cache.
static LANES: LazyLock<u32> = LazyLock::new(|| {
    std::thread::available_parallelism()
        .map_or(1, |cores| cores.get().min(Parts::COUNT as usize) as u32)
});

pub struct Replay {
    fetches: JoinSet<Result<Slice, LogError>>,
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
    filled_by: Option<Partition>,
}

/// Consecutive records of one lane, with the matching ones rendered.
pub struct Slice {
    lane: usize,
    spec: Arc<ViewSpec>,
    metrics: Arc<FeedMetrics>,
    scanner: Arc<RecordScanner>,
    moves: Vec<Move>,
    records: u64,
    read_bytes: usize,
    /// What the slice will weigh once it is framed.
    weight: usize,
    wanted_weight: usize,
    charge: Charge,
}

/// A step's partition and next offset, and its line if it has a match.
type Move = (Partition, Offset, Option<Bytes>);

impl Replay {
    pub fn new(feed: &Feed, framer: &Framer) -> Self {
        Self {
            index_skip: IndexSkip::new(feed, framer),
            fetches: JoinSet::new(),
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
        let assignment = framer.spec.key.assignment;
        let is_crowded = feed.context.replay_pool.is_crowded();
        for _ in 0..self.lanes.len() {
            if self.is_fetching() && (is_crowded || self.fetches.len() >= self.window / MAX_SLICE) {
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
            } else if is_crowded && let Some(last) = self.lanes[lane].filled_by {
                // In a crowded pool no reader is kept, and a new one would favour the same partition
                // each time. Taking them in turn is fair, and fetches less that is thrown away.
                let next =
                    ranges.keys().copied().find(|partition| *partition > last).unwrap_or(first);
                ranges.retain(|partition, _| *partition == next);
            }
            self.lanes[lane].is_busy = true;
            self.spawn(feed, framer.spec.clone(), lane, ranges);
        }
    }

    /// A task of its own, so that it gives its reader back whatever the client's socket does.
    fn spawn(&mut self, feed: &Feed, spec: Arc<ViewSpec>, lane: usize, mut ranges: OffsetRanges) {
        let context = feed.context.clone();
        let reader = feed.reader.clone();
        let metrics = feed.metrics.clone();
        let scanner = feed.sidecar.scanner.clone();
        let index_skip = self.index_skip.clone();
        let wanted_weight = self.window.min(MAX_SLICE);
        self.fetches.spawn(async move {
            let mut moves = Vec::new();
            let mut options = ReadOptions::new(&context.replay_pool, CacheUse::ReadAndFill);
            if let Some(index_skip) = index_skip {
                ranges = index_skip.narrow(ranges).await;
                moves.extend(
                    ranges.iter().map(|(partition, range)| (*partition, range.start, None)),
                );
                ranges.retain(|_, range| !range.is_empty());
                options.pool = index_skip.probe_pool(&ranges).unwrap_or(options.pool);
            }
            let snapshot = spec.snapshot.clone();
            let mut slice = Slice {
                lane,
                spec,
                metrics,
                scanner,
                moves,
                records: 0,
                read_bytes: 0,
                weight: 0,
                wanted_weight,
                charge: context.budget.reserve(wanted_weight).await,
            };
            if !ranges.is_empty() {
                let outcome;
                (slice, outcome) = reader.read(&snapshot, ranges, &options, slice).await;
                outcome?;
            }
            slice.metrics.replayed_records.increment(slice.records);
            slice.charge.resize(slice.weight);
            Ok(slice)
        });
    }

    pub async fn next(&mut self) -> Option<Result<Slice, LogError>> {
        let joined = self.fetches.join_next().await?;
        Some(self.accept(joined))
    }

    pub fn try_next(&mut self) -> Option<Result<Slice, LogError>> {
        let joined = self.fetches.try_join_next()?;
        Some(self.accept(joined))
    }

    fn accept(
        &mut self,
        joined: Result<Result<Slice, LogError>, JoinError>,
    ) -> Result<Slice, LogError> {
        let slice =
            joined.map_err(|error| LogError::Unavailable(format!("replay failed: {error}")))??;
        let is_full = slice.weight >= slice.wanted_weight || slice.read_bytes >= MAX_SLICE / 4;
        let filled_by =
            if is_full { slice.moves.last().map(|(partition, ..)| *partition) } else { None };
        self.lanes[slice.lane] = Lane { is_busy: false, filled_by };
        Ok(slice)
    }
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

impl Sink for Slice {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        let event = scan_step(step, ReadFor::Replay, &self.scanner, &self.metrics)
            .filter(|event| self.spec.key.filter.matches(event));
        let line = event.map(|event| self.spec.key.projection.line(&event));
        self.weight += size_of::<Move>()
            + line.as_ref().map_or(0, |line| line.len() + self.spec.frame_overhead());
        self.records += u64::from(step.record.is_some());
        self.read_bytes += step.value_bytes();
        self.moves.push((step.partition, step.next, line));
        if self.weight >= self.wanted_weight {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

impl Slice {
    pub fn frame(self, framer: &mut Framer, chunk: &mut Chunk) {
        for (partition, next, line) in self.moves {
            if framer.is_full() {
                break;
            }
            let is_needed = framer.advance(partition, next);
            if is_needed && let Some(line) = line {
                framer.event(&line, chunk);
            }
        }
        chunk.charge = Some(self.charge);
    }
}
