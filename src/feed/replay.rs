//! Fetches a subscription's backlog through the pool, a slice at a time.

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use tokio::task::{JoinError, JoinSet};

use super::batch::scan_step;
use super::budget::Charge;
use super::framer::Framer;
use super::index_skip::IndexSkip;
use super::ring::Ring;
use super::view::ViewSpec;
use super::{Chunk, Feed, FeedMetrics, Parts};
use crate::log::{LogError, Offset, Partition, Step};
use crate::topic::{OffsetRanges, ReadFor, RecordScanner, Sink};

/// A small first slice makes for an early first event, and wastes little on a slow client.
const MIN_WINDOW: usize = 64 << 10;
const MAX_SLICE: usize = 2 << 20;
const MAX_WINDOW: usize = Parts::COUNT as usize * MAX_SLICE;

/// A request's parts are dealt out to this many lanes, and each lane takes one reader at a time.
/// More readers than cores would only push each other's records out of the cache.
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
    pub fn new(feed: &Feed, ring: &Ring, framer: &Framer) -> Self {
        Self {
            index_skip: IndexSkip::new(feed, ring.source.id, framer),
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
    pub fn widen(&mut self) {
        self.window = (self.window * 2).min(MAX_WINDOW);
    }

    /// The log had to wait for the client.
    pub fn narrow(&mut self) {
        self.window = (self.window / 2).max(MIN_WINDOW);
    }

    /// Starts on the next lanes in turn, as far as the window and the pool allow.
    pub fn fetch(&mut self, feed: &Feed, ring: &Ring, framer: &Framer, behind: &[Partition]) {
        let (head, topic, assignment) = (ring.head(), feed.last_seen(), framer.spec.key.assignment);
        let has_leader = |partition| {
            topic.as_ref().and_then(|topic| topic.partitions.get(partition)?.offsets()).is_some()
        };
        let is_crowded = feed.context.pool.is_crowded();
        for _ in 0..self.lanes.len() {
            if self.is_fetching() && (is_crowded || self.fetches.len() >= self.window / MAX_SLICE) {
                return;
            }
            let lane = self.next_lane;
            self.next_lane = (lane + 1) % self.lanes.len();
            let is_wanted = |partition: &Partition| {
                (assignment.part_of(*partition) % *LANES) as usize == lane && has_leader(*partition)
            };
            let mut partitions: Vec<_> = behind.iter().copied().filter(is_wanted).collect();
            if partitions.is_empty() || std::mem::replace(&mut self.lanes[lane].is_busy, true) {
                continue;
            }
            // In a crowd no reader is kept, and a new one would favour the same partition each
            // time. Taking them in turn is fair, and fetches less that is thrown away.
            if let Some(last) = self.lanes[lane].filled_by.filter(|_| is_crowded) {
                partitions = vec![
                    partitions[partitions.partition_point(|partition| *partition <= last)
                        % partitions.len()],
                ];
            }
            // One partition's fetch is the smallest, and so brings the first event soonest.
            if !std::mem::replace(&mut self.has_begun, true) {
                partitions.truncate(1);
            }
            let range = |partition| {
                (partition, framer.position[partition]..head[partition].min(framer.stop(partition)))
            };
            self.spawn(
                feed,
                ring,
                framer.spec.clone(),
                lane,
                partitions.into_iter().map(range).collect(),
            );
        }
    }

    /// A task of its own, so that it gives its reader back whatever the client's socket does.
    fn spawn(
        &mut self,
        feed: &Feed,
        ring: &Ring,
        spec: Arc<ViewSpec>,
        lane: usize,
        mut ranges: OffsetRanges,
    ) {
        let (context, metrics, source) =
            (feed.context.clone(), feed.metrics.clone(), ring.source.clone());
        let (wanted_weight, index_skip) = (self.window.min(MAX_SLICE), self.index_skip.clone());
        let scanner = feed.sidecar.scanner.clone();
        let archived = feed.archived(&ranges);
        let archive = feed.archive.clone().filter(|_| !archived.is_empty());
        if archive.is_some() {
            ranges = archived;
        }
        self.fetches.spawn(async move {
            let (mut moves, mut pool) = (Vec::new(), context.pool.clone());
            if let Some(index_skip) = index_skip {
                ranges = index_skip.narrow(ranges).await;
                moves.extend(
                    ranges.iter().map(|(partition, range)| (*partition, range.start, None)),
                );
                ranges.retain(|_, range| !range.is_empty());
                pool = index_skip.probe_pool(&ranges).unwrap_or(pool);
            }
            let charge = context.budget.reserve(wanted_weight).await;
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
                charge,
            };
            if !ranges.is_empty() {
                slice = match archive {
                    Some(archive) => {
                        pool.read_archive(archive, source, ranges, Arc::default(), slice).await?
                    }
                    None => pool.read(source, ranges, slice).await?,
                };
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
        let filled_by = slice.moves.last().filter(|_| is_full).map(|(partition, ..)| *partition);
        self.lanes[slice.lane] = Lane { is_busy: false, filled_by };
        Ok(slice)
    }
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
            if let (true, Some(line)) = (framer.pass(partition, next), line) {
                framer.event(&line, chunk);
            }
        }
        chunk.charge = Some(self.charge);
    }
}
