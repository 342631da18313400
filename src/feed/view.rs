//! A view is what subscriptions with the same parts, filters, fields and format share. Its matches
//! in each batch are found once, and rendered once.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::batch::Batch;
use super::chunk::{Chunk, SharedFrames};
use super::framer::Framer;
use super::view_spec::{ViewKey, ViewSpec};
use crate::event::Line;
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
    /// Its matches are found after the ring has taken the batch.
    pub is_deferred: bool,
    pub batches: VecDeque<Arc<BatchMatches>>,
}

/// A view's matches in one batch.
pub struct BatchMatches {
    pub batch: Arc<Batch>,
    /// Indexes into the batch's events.
    pub matches: Vec<usize>,
    /// The size of the matching events before projection.
    pub weight: usize,
    lines: OnceLock<Vec<Line>>,
    frames: OnceLock<Arc<SharedFrames>>,
}

/// Is told the size of each rendering that is kept with a batch, by the batch's number.
pub type OnKeep<'a> = &'a dyn Fn(u64, usize);

impl View {
    pub fn new(spec: ViewSpec) -> Self {
        let matches = Mutex::new(Matches {
            complete_from: u64::MAX,
            is_deferred: false,
            batches: VecDeque::new(),
        });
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
    pub fn new(batch: &Arc<Batch>, matches: Vec<usize>) -> Arc<Self> {
        let weight = matches.iter().map(|&index| batch.events[index].1.weight()).sum();
        let (lines, frames) = Default::default();
        Arc::new(Self { batch: batch.clone(), matches, weight, lines, frames })
    }

    /// `None` if the view wants none of the batch's events.
    pub fn find(spec: &ViewSpec, batch: &Arc<Batch>) -> Option<Arc<Self>> {
        let is_wanted = |index: &usize| {
            let (step, event) = &batch.events[*index];
            spec.wants(batch.moves[*step].0, event)
        };
        let matches: Vec<_> = (0..batch.events.len()).filter(is_wanted).collect();
        if matches.is_empty() { None } else { Some(Self::new(batch, matches)) }
    }

    /// With `on_keep`, the lines are kept for the view's other subscriptions.
    pub fn lines(&self, view: &ViewKey, on_keep: Option<OnKeep>) -> Cow<'_, [Line]> {
        let render = || -> Vec<Line> {
            let events = self.matches.iter().map(|&index| &self.batch.events[index].1);
            events.map(|event| view.line(event)).collect()
        };
        let Some(on_keep) = on_keep else { return Cow::Owned(render()) };
        let keep = || {
            let lines = render();
            let own = unshared_bytes(lines.iter().flat_map(Line::buffers));
            on_keep(self.batch.seq, own + size_of_val(&*lines));
            lines
        };
        Cow::Borrowed(self.lines.get_or_init(keep))
    }

    /// Frames the matches for a subscription with a position of its own, except in the partitions
    /// that are `behind` the ring.
    pub fn frame(
        &self,
        lines: &[Line],
        framer: &mut Framer,
        behind: &[Partition],
        chunk: &mut Chunk,
    ) {
        let mut matches =
            self.matches.iter().map(|&index| self.batch.events[index].0).zip(lines).peekable();
        framer.advance_to(&self.batch.before, behind);
        for (step, &(partition, next)) in self.batch.moves.iter().enumerate() {
            let is_new =
                behind.binary_search(&partition).is_err() && framer.advance(partition, next);
            if let Some((_, line)) = matches.next_if(|(matched, _)| *matched == step) {
                if is_new {
                    framer.event(chunk, |chunk| chunk.push_line(line));
                }
                if framer.is_full() || matches.peek().is_none() {
                    break;
                }
            }
        }
    }

    /// The frames, ids included, for subscriptions whose position is the ring's own.
    pub fn shared_frames(&self, spec: &Arc<ViewSpec>, on_keep: OnKeep) -> &Arc<SharedFrames> {
        self.frames.get_or_init(|| {
            let mut chunk = Chunk::default();
            let mut framer = Framer::new(spec.clone(), (*self.batch.before).clone());
            self.frame(&self.lines(&spec.key, Some(on_keep)), &mut framer, &[], &mut chunk);
            let compressed_bytes = if spec.key.is_compressed { chunk.len() / 2 } else { 0 };
            let frames = chunk.into_shared();
            let own = unshared_bytes(frames.pieces.iter()) + size_of_val(&*frames.pieces);
            on_keep(self.batch.seq, size_of::<SharedFrames>() + own + compressed_bytes);
            Arc::new(frames)
        })
    }

    /// Whether the batch ends with a match, so that the last `id` is the batch's end.
    pub fn ends_batch(&self) -> bool {
        self.matches
            .last()
            .is_some_and(|&index| self.batch.events[index].0 + 1 == self.batch.moves.len())
    }
}

/// The memory that only these pieces hold.
fn unshared_bytes<'a>(pieces: impl Iterator<Item = &'a Bytes>) -> usize {
    pieces.filter(|piece| piece.is_unique()).map(Bytes::len).sum()
}
