//! A view is what subscriptions with the same parts, filters, fields and format have in common.
//! Its share of each batch is picked out once, and rendered once.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Chunk;
use super::batch::Batch;
use super::cursor::CursorScope;
use super::framer::Framer;
use super::parts::Assignment;
use super::ring::Ring;
use crate::event::{Event, Filter, Projection};
use crate::log::Partition;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    #[default]
    Sse,
    Ndjson,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ViewKey {
    pub assignment: Assignment,
    pub filter: Arc<Filter>,
    pub projection: Arc<Projection>,
    pub format: Format,
}

/// A view's key, applied to one ring's topic.
pub struct ViewSpec {
    pub key: ViewKey,
    pub scope: CursorScope,
    /// Sorted.
    pub partitions: Vec<Partition>,
}

pub struct View {
    pub spec: Arc<ViewSpec>,
    pub matches: Mutex<Matches>,
    /// Fires for a batch with a match, and when the ring closes; never for other batches.
    pub wake: Notify,
}

pub struct Matches {
    /// From this batch on, every one with a match has its slot here.
    pub complete_from: u64,
    pub slots: VecDeque<Arc<BatchMatches>>,
}

/// A view's matches in one batch.
pub struct BatchMatches {
    pub batch: Arc<Batch>,
    /// Indexes into the batch's events.
    pub matches: Vec<usize>,
    /// What the matching events weigh before projection.
    pub weight: usize,
    lines: OnceLock<Vec<Bytes>>,
    frames: OnceLock<Vec<Bytes>>,
}

impl ViewSpec {
    pub fn wants(&self, partition: Partition, event: &Event) -> bool {
        self.key.assignment.contains(partition) && self.key.filter.matches(event)
    }

    /// About what framing adds to an event.
    pub fn frame_overhead(&self) -> usize {
        match self.key.format {
            Format::Sse => 64 + 4 * self.partitions.len(),
            Format::Ndjson => 0,
        }
    }

    /// Goes through a whole batch.
    pub fn pick(&self, batch: &Arc<Batch>) -> Option<Arc<BatchMatches>> {
        let wanted = batch
            .events
            .iter()
            .enumerate()
            .filter(|(_, (step, event))| self.wants(batch.moves[*step].0, event));
        BatchMatches::new(batch, wanted.map(|(index, _)| index).collect())
    }
}

impl View {
    pub fn new(spec: ViewSpec) -> Self {
        let matches = Mutex::new(Matches { complete_from: u64::MAX, slots: VecDeque::new() });
        Self { spec: Arc::new(spec), matches, wake: Notify::new() }
    }
}

impl BatchMatches {
    pub fn new(batch: &Arc<Batch>, matches: Vec<usize>) -> Option<Arc<Self>> {
        let weight = matches.iter().map(|&index| batch.events[index].1.weight()).sum();
        let (lines, frames) = Default::default();
        (!matches.is_empty())
            .then(|| Arc::new(Self { batch: batch.clone(), matches, weight, lines, frames }))
    }

    /// Frames the matches for a subscription with a position of its own. If others may want the
    /// same lines, `keeper` is the ring that pays for keeping them.
    pub fn frame(
        &self,
        framer: &mut Framer,
        behind: &[Partition],
        keeper: Option<&Ring>,
        chunk: &mut Chunk,
    ) {
        let projection = &*framer.spec.key.projection;
        let own_lines;
        let lines = match keeper {
            Some(ring) => self.lines.get_or_init(|| self.keep(self.render_lines(projection), ring)),
            None => {
                own_lines = self.render_lines(projection);
                &own_lines
            }
        };

        let mut matches =
            self.matches.iter().map(|&index| self.batch.events[index].0).zip(lines).peekable();
        framer.pass_to(&self.batch.before, behind);
        for (step, &(partition, next)) in self.batch.moves.iter().enumerate() {
            let is_owed = behind.binary_search(&partition).is_err() && framer.pass(partition, next);
            if let Some((_, line)) = matches.next_if(|(matched, _)| *matched == step) {
                if is_owed {
                    framer.event(line, chunk);
                }
                if framer.is_full() || matches.peek().is_none() {
                    break;
                }
            }
        }
    }

    /// The frames, ids included, for subscriptions whose position is the ring's own.
    pub fn shared_frames(&self, spec: &Arc<ViewSpec>, ring: &Ring) -> &[Bytes] {
        self.frames.get_or_init(|| {
            let mut chunk = Chunk::default();
            self.frame(
                &mut Framer::new(spec.clone(), (*self.batch.before).clone()),
                &[],
                Some(ring),
                &mut chunk,
            );
            self.keep(chunk.into_pieces(), ring)
        })
    }

    /// Whether the batch ends with a match, and so with an `id` that is its own last cut.
    pub fn ends_batch(&self) -> bool {
        self.matches
            .last()
            .is_some_and(|&index| self.batch.events[index].0 + 1 == self.batch.moves.len())
    }

    fn render_lines(&self, projection: &Projection) -> Vec<Bytes> {
        self.matches.iter().map(|&index| projection.line(&self.batch.events[index].1)).collect()
    }

    /// Has the ring count what only these pieces keep in memory.
    fn keep(&self, pieces: Vec<Bytes>, ring: &Ring) -> Vec<Bytes> {
        let own: usize = pieces.iter().filter(|piece| piece.is_unique()).map(Bytes::len).sum();
        ring.charge(self.batch.seq, own + size_of_val(&*pieces));
        pieces
    }
}
