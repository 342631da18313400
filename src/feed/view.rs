//! A view is what subscriptions with the same parts, filters, fields and format share. Its matches
//! in each batch are found once, and rendered once.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::batch::Batch;
use super::chunk::Chunk;
use super::framer::Framer;
use super::view_spec::ViewSpec;
use crate::event::Projection;
use crate::log::Partition;

pub struct View {
    pub spec: Arc<ViewSpec>,
    pub matches: Mutex<Matches>,
    /// Fires for a batch with a match, and when the ring closes; never for other batches.
    pub wake: Notify,
    subscribers: AtomicUsize,
}

/// Counts as one of a view's subscribers until it is dropped.
pub struct ViewHandle(pub Arc<View>);

pub struct Matches {
    /// From this batch number on, every batch with a match is in `batches`.
    pub complete_from: u64,
    pub batches: VecDeque<Arc<BatchMatches>>,
}

/// A view's matches in one batch.
pub struct BatchMatches {
    pub batch: Arc<Batch>,
    /// Indexes into the batch's events.
    pub matches: Vec<usize>,
    /// The size of the matching events before projection.
    pub weight: usize,
    lines: OnceLock<Vec<Bytes>>,
    frames: OnceLock<Vec<Bytes>>,
}

/// Is told the size of each rendering that is kept with a batch, by the batch's number.
pub type OnKeep<'a> = &'a dyn Fn(u64, usize);

impl View {
    pub fn new(spec: ViewSpec) -> Self {
        let matches = Mutex::new(Matches { complete_from: u64::MAX, batches: VecDeque::new() });
        Self {
            spec: Arc::new(spec),
            matches,
            wake: Notify::new(),
            subscribers: AtomicUsize::new(0),
        }
    }

    pub fn subscribe(self: Arc<Self>) -> ViewHandle {
        self.subscribers.fetch_add(1, Ordering::Relaxed);
        ViewHandle(self)
    }

    pub fn subscribers(&self) -> usize {
        self.subscribers.load(Ordering::Relaxed)
    }
}

impl Drop for ViewHandle {
    fn drop(&mut self) {
        self.0.subscribers.fetch_sub(1, Ordering::Relaxed);
    }
}

impl BatchMatches {
    /// Tries the given events of the batch. `None` if the view wants none of them.
    pub fn find(
        spec: &ViewSpec,
        batch: &Arc<Batch>,
        candidates: impl Iterator<Item = usize>,
    ) -> Option<Arc<Self>> {
        let is_wanted = |index: &usize| {
            let (step, event) = &batch.events[*index];
            spec.wants(batch.moves[*step].0, event)
        };
        let matches: Vec<_> = candidates.filter(is_wanted).collect();
        if matches.is_empty() {
            return None;
        }
        let weight = matches.iter().map(|&index| batch.events[index].1.weight()).sum();
        let (lines, frames) = Default::default();
        Some(Arc::new(Self { batch: batch.clone(), matches, weight, lines, frames }))
    }

    /// Frames the matches for a subscription with a position of its own, except in the partitions
    /// that are `behind` the ring. With `on_keep`, the rendered lines are kept for others.
    pub fn frame(
        &self,
        framer: &mut Framer,
        behind: &[Partition],
        on_keep: Option<OnKeep>,
        chunk: &mut Chunk,
    ) {
        let projection = &*framer.spec.key.projection;
        let own_lines;
        let lines = match on_keep {
            Some(on_keep) => {
                self.lines.get_or_init(|| self.keep(self.render_lines(projection), on_keep))
            }
            None => {
                own_lines = self.render_lines(projection);
                &own_lines
            }
        };

        let mut matches =
            self.matches.iter().map(|&index| self.batch.events[index].0).zip(lines).peekable();
        framer.advance_to(&self.batch.before, behind);
        for (step, &(partition, next)) in self.batch.moves.iter().enumerate() {
            let is_new =
                behind.binary_search(&partition).is_err() && framer.advance(partition, next);
            if let Some((_, line)) = matches.next_if(|(matched, _)| *matched == step) {
                if is_new {
                    framer.event(line, chunk);
                }
                if framer.is_full() || matches.peek().is_none() {
                    break;
                }
            }
        }
    }

    /// The frames, ids included, for subscriptions whose position is the ring's own.
    pub fn shared_frames(&self, spec: &Arc<ViewSpec>, on_keep: OnKeep) -> &[Bytes] {
        self.frames.get_or_init(|| {
            let mut chunk = Chunk::default();
            let mut framer = Framer::new(spec.clone(), (*self.batch.before).clone());
            self.frame(&mut framer, &[], Some(on_keep), &mut chunk);
            self.keep(chunk.into_pieces(), on_keep)
        })
    }

    /// Whether the batch ends with a match, so that the last `id` is the batch's end.
    pub fn ends_batch(&self) -> bool {
        self.matches
            .last()
            .is_some_and(|&index| self.batch.events[index].0 + 1 == self.batch.moves.len())
    }

    fn render_lines(&self, projection: &Projection) -> Vec<Bytes> {
        self.matches.iter().map(|&index| projection.line(&self.batch.events[index].1)).collect()
    }

    /// Reports the memory that only these pieces hold.
    fn keep(&self, pieces: Vec<Bytes>, on_keep: OnKeep) -> Vec<Bytes> {
        let own: usize = pieces.iter().filter(|piece| piece.is_unique()).map(Bytes::len).sum();
        on_keep(self.batch.seq, own + size_of_val(&*pieces));
        pieces
    }
}
