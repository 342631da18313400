//! Fetches a subscription's backlog through the pool, a slice of one part at a time.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::{JoinError, JoinSet};

use super::batch::scan_step;
use super::budget::Charge;
use super::framer::Framer;
use super::ring::Ring;
use super::view::Shape;
use super::{Chunk, Feed, Meters, Parts};
use crate::history::{Ranges, Sink};
use crate::log::{LogError, Offset, Partition, Step};

/// A small first slice makes for an early first event, and wastes little on a slow client.
const MIN_WINDOW: usize = 64 << 10;
const MAX_SLICE: usize = 1 << 20;
const MAX_WINDOW: usize = Parts::COUNT as usize * MAX_SLICE;

/// The slices that are being fetched, at most one for each part.
pub struct Replay {
    fetches: JoinSet<Result<Slice, LogError>>,
    busy: [bool; Parts::COUNT as usize],
    next_part: u32,
    /// How many bytes may be fetched ahead of the socket.
    window: usize,
}

/// Consecutive records of one part, with the matching ones rendered.
pub struct Slice {
    part: u32,
    shape: Arc<Shape>,
    meters: Arc<Meters>,
    max_depth: usize,
    /// Each step, with the length of `lines` after it.
    moves: Vec<(Partition, Offset, usize)>,
    lines: Vec<u8>,
    records: u64,
    /// What the slice will weigh once it is framed.
    weight: usize,
    charge: Charge,
}

impl Replay {
    pub fn new() -> Self {
        Self { fetches: JoinSet::new(), busy: Default::default(), next_part: 0, window: MIN_WINDOW }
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

    /// Starts on the next parts in turn, as far as the window and the pool allow.
    pub fn fetch(&mut self, feed: &Feed, ring: &Ring, framer: &Framer, behind: &[Partition]) {
        let (head, topic, share) = (ring.head(), feed.last_seen(), framer.shape.key.share);
        let has_leader = |partition| {
            topic
                .as_ref()
                .and_then(|topic| topic.partitions.get(partition))
                .is_some_and(|state| state.kept().is_some())
        };
        for _ in 0..Parts::COUNT {
            let may_add =
                self.fetches.len() < self.window / MAX_SLICE && feed.shared.pool.has_spare_reader();
            if self.is_fetching() && !may_add {
                return;
            }
            let part = self.next_part;
            self.next_part = (part + 1) % Parts::COUNT;
            let partitions = behind
                .iter()
                .copied()
                .filter(|&partition| share.part_of(partition) == part && has_leader(partition));
            let ranges: Ranges = partitions
                .map(|partition| {
                    (
                        partition,
                        framer.position[partition]..head[partition].min(framer.stop(partition)),
                    )
                })
                .collect();
            if !ranges.is_empty() && !std::mem::replace(&mut self.busy[part as usize], true) {
                self.spawn(feed, ring, framer.shape.clone(), part, ranges);
            }
        }
    }

    /// A task of its own, so that it gives its reader back whatever the client's socket does.
    fn spawn(&mut self, feed: &Feed, ring: &Ring, shape: Arc<Shape>, part: u32, ranges: Ranges) {
        let (shared, meters, source, bytes) = (
            feed.shared.clone(),
            feed.meters.clone(),
            ring.source.clone(),
            self.window.min(MAX_SLICE),
        );
        self.fetches.spawn(async move {
            let (charge, max_depth) =
                (shared.budget.reserve(bytes).await, shared.config.limits.nesting);
            let slice = Slice {
                part,
                shape,
                meters,
                max_depth,
                moves: Vec::new(),
                lines: Vec::new(),
                records: 0,
                weight: 0,
                charge,
            };
            let mut slice = shared.pool.clone().read(source, ranges, slice).await?;
            slice.meters.replayed_records.increment(slice.records);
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
        self.busy[slice.part as usize] = false;
        Ok(slice)
    }
}

impl Sink for Slice {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        let before = self.lines.len();
        if let Some(event) = scan_step(step, self.max_depth, &self.meters)
            .filter(|event| self.shape.key.filter.matches(event))
        {
            self.shape.key.projection.write_line(&event, &mut self.lines);
            self.weight += self.lines.len() - before + self.shape.frame_overhead();
        }
        self.records += u64::from(step.record.is_some());
        self.moves.push((step.partition, step.next, self.lines.len()));
        self.weight += size_of::<(Partition, Offset, usize)>();
        if self.weight >= self.charge.bytes() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

impl Slice {
    pub fn frame(self, framer: &mut Framer, chunk: &mut Chunk) {
        let (lines, mut line_start) = (Bytes::from(self.lines), 0);
        for (partition, next, line_end) in self.moves {
            if framer.is_full() {
                break;
            }
            if framer.pass(partition, next) && line_end > line_start {
                framer.event(&lines, line_start..line_end, chunk);
            }
            line_start = line_end;
        }
        chunk.charge = Some(self.charge);
    }
}
