//! A stream's latest batches in their order of arrival, bounded in bytes.
//!
//! A ring lasts as long as the tail that fills it, so it never skips an offset and never changes
//! its partitions or epochs. When it closes, its subscriptions check their positions and join the
//! next one.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::Positions;
use super::batch::Batch;
use super::framer::Framer;
use super::metrics::FeedMetrics;
use super::view::{BatchMatches, View, ViewHandle};
use super::view_spec::{ViewKey, ViewSpec};
use crate::config::Memory;
use crate::log::{Partition, TopicSnapshot};
use crate::topic::Closed;

/// One read of the ring stops at this many bytes, or at this many batches.
const READ_WEIGHT: usize = 256 << 10;
const READ_BATCHES: usize = 256;

/// Divides the rings' share of the memory budget among them.
#[derive(Clone)]
pub struct RingBudget {
    each: usize,
    total: usize,
    rings: Arc<AtomicUsize>,
}

pub struct Ring {
    /// The topic when the ring opened. Its id, partition count and epochs hold for the whole ring.
    pub snapshot: Arc<TopicSnapshot>,
    pub metrics: Arc<FeedMetrics>,
    /// Fires for every batch, and when the ring closes.
    pub advanced: Notify,
    budget: RingBudget,
    state: RwLock<State>,
    views: Mutex<Views>,
}

struct State {
    entries: VecDeque<Entry>,
    weight: usize,
    head: Arc<Positions>,
    next_seq: u64,
    deferred: DeferredProgress,
    closed: Option<Closed>,
}

/// The first batch in which the deferred views have not been matched yet.
struct DeferredProgress {
    seq: u64,
    before: Arc<Positions>,
}

struct Entry {
    batch: Arc<Batch>,
    /// The views that have matches in it.
    views: Vec<Weak<View>>,
    weight: usize,
}

#[derive(Default)]
struct Views {
    by_key: HashMap<ViewKey, Weak<View>>,
    /// Not yet known to the ring's writer.
    new: Vec<Weak<View>>,
}

/// Where a subscription reads the ring.
pub struct RingCursor {
    /// The number of the next batch.
    pub seq: u64,
    /// Its partitions that the ring cannot serve, sorted. Replay serves those.
    pub behind: Vec<Partition>,
}

/// A view's matches in some consecutive batches.
pub struct RingRead {
    pub batches: Vec<Arc<BatchMatches>>,
    /// Whether the view keeps these matches, so that its other subscriptions read them too.
    pub is_shared: bool,
    pub next_seq: u64,
    /// The offsets after the last batch that was read, with a match or without.
    pub reached: Arc<Positions>,
    /// Whether there is nothing more to read for now.
    pub is_at_head: bool,
    pub closed: Option<Closed>,
}

impl RingBudget {
    pub fn new(memory: &Memory) -> Self {
        Self { each: memory.ring.0, total: memory.component_budget(), rings: Arc::default() }
    }

    fn limit(&self) -> usize {
        self.each.min(self.total / self.rings.load(Ordering::Relaxed).max(1))
    }
}

impl Ring {
    pub fn new(
        snapshot: Arc<TopicSnapshot>,
        head: Positions,
        budget: RingBudget,
        metrics: Arc<FeedMetrics>,
    ) -> Arc<Self> {
        budget.rings.fetch_add(1, Ordering::Relaxed);
        let head = Arc::new(head);
        let state = State {
            entries: VecDeque::new(),
            weight: 0,
            deferred: DeferredProgress { seq: 0, before: head.clone() },
            head,
            next_seq: 0,
            closed: None,
        };
        Arc::new(Self {
            snapshot,
            metrics,
            advanced: Notify::new(),
            budget,
            state: RwLock::new(state),
            views: Mutex::default(),
        })
    }

    pub fn head(&self) -> Arc<Positions> {
        self.state.read().head.clone()
    }

    /// Joins the view with this key, which is created if it has no subscriber.
    pub fn subscribe(&self, stream: &str, key: ViewKey, cursor_format: u8) -> ViewHandle {
        let mut views = self.views.lock();
        if let Some(view) = views.by_key.get(&key).and_then(Weak::upgrade) {
            return view.subscribe();
        }
        let spec = ViewSpec::new(stream, key.clone(), self.snapshot.clone(), cursor_format);
        let view = Arc::new(View::new(spec));
        views.by_key.insert(key, Arc::downgrade(&view));
        views.new.push(Arc::downgrade(&view));
        view.subscribe()
    }

    pub fn take_new_views(&self) -> Vec<Arc<View>> {
        self.views.lock().new.drain(..).filter_map(|view| view.upgrade()).collect()
    }

    /// Forgets unused views, and gives up room to rings that have opened since.
    pub fn sweep(&self) {
        {
            let mut views = self.views.lock();
            views.by_key.retain(|_, view| view.strong_count() > 0);
            self.metrics.views.set(views.by_key.len() as f64);
        }
        self.update(|_| ());
    }

    pub fn next_seq(&self) -> u64 {
        self.state.read().next_seq
    }

    pub fn push(&self, batch: Arc<Batch>, matches: Vec<(Arc<View>, Arc<BatchMatches>)>) {
        self.update(|state| {
            if state.closed.is_some() {
                return;
            }
            let seq = batch.seq;
            state.head = batch.after.clone();
            state.next_seq = seq + 1;
            state.weight += batch.weight;
            state.entries.push_back(Entry { weight: batch.weight, batch, views: Vec::new() });
            state.add_matches(seq, &matches);
        });
        self.wake(&matches);
    }

    /// From the next deferred batch on, this view's matches come through [`Self::push_deferred`].
    pub fn defer(&self, view: &View) {
        let state = self.state.read();
        let mut matches = view.matches.lock();
        matches.is_deferred = true;
        matches.complete_from = state.deferred.seq;
        // A batch may have arrived between the view's creation and now.
        view.wake.notify_waiters();
    }

    /// For when no view is deferred.
    pub fn skip_deferred_to_head(&self) {
        self.state.write().skip_deferred_to_head();
    }

    /// The next batch in which to match the deferred views, which are `views`.
    pub fn next_deferred(&self, views: impl Iterator<Item = Arc<View>>) -> Option<Arc<Batch>> {
        let mut state = self.state.write();
        if state.deferred.seq == state.next_seq || state.closed.is_some() {
            return None;
        }
        if let Some(index) = state.index_of(state.deferred.seq) {
            return Some(state.entries[index].batch.clone());
        }
        // That batch has left the ring, so the subscriptions must find their matches up to the head.
        state.skip_deferred_to_head();
        for view in views {
            view.matches.lock().complete_from = state.next_seq;
            view.wake.notify_waiters();
        }
        self.advanced.notify_waiters();
        None
    }

    pub fn push_deferred(&self, batch: &Batch, matches: Vec<(Arc<View>, Arc<BatchMatches>)>) {
        self.update(|state| {
            state.add_matches(batch.seq, &matches);
            state.deferred = DeferredProgress { seq: batch.seq + 1, before: batch.after.clone() };
        });
        self.wake(&matches);
    }

    fn wake(&self, matches: &[(Arc<View>, Arc<BatchMatches>)]) {
        for (view, _) in matches {
            view.wake.notify_waiters();
        }
        self.advanced.notify_waiters();
    }

    /// Counts a rendering that is kept with a batch.
    pub fn charge(&self, seq: u64, bytes: usize) {
        self.update(|state| {
            if let Some(index) = state.index_of(seq) {
                state.entries[index].weight += bytes;
                state.weight += bytes;
            }
        });
    }

    pub fn close(&self, reason: Closed) {
        self.state.write().closed.get_or_insert(reason);
        for view in self.views.lock().by_key.values().filter_map(Weak::upgrade) {
            view.wake.notify_waiters();
        }
        self.advanced.notify_waiters();
    }

    /// Finds the first batch that has something for a subscription, and the partitions in which its
    /// position is older than the ring. Those that `must_replay` are left to replay, even if the ring
    /// has their offsets.
    pub fn seek(&self, framer: &Framer, must_replay: impl Fn(Partition) -> bool) -> RingCursor {
        let state = self.state.read();
        let oldest = state.entries.front().map_or(&state.head, |entry| &entry.batch.before);
        let (behind, within): (Vec<_>, Vec<_>) = framer.unfinished().partition(|&partition| {
            framer.position[partition] < oldest[partition]
                || framer.is_unchecked(partition)
                || must_replay(partition)
        });
        let is_already_read = |entry: &Entry| {
            within
                .iter()
                .all(|&partition| entry.batch.after[partition] <= framer.position[partition])
        };
        let unread = state.entries.len() - state.entries.partition_point(is_already_read);
        RingCursor { seq: state.next_seq - unread as u64, behind }
    }

    /// Reads on from a batch. `None` if matches from there on have left the ring.
    pub fn read(&self, view: &View, seq: u64) -> Option<RingRead> {
        let state = self.state.read();
        let matches = view.matches.lock();
        let (matched_until, matched_offsets) = if matches.is_deferred {
            (state.deferred.seq, &state.deferred.before)
        } else {
            (state.next_seq, &state.head)
        };
        // Once the ring has closed, no further matches will be added.
        let matcher_will_cover = seq < matched_until || state.closed.is_none();
        if (seq >= matches.complete_from && matcher_will_cover) || seq == state.next_seq {
            let first = matches.batches.partition_point(|found| found.batch.seq < seq);
            let found = take_some(matches.batches.range(first..), |found| found.weight);
            let has_more = first + found.len() < matches.batches.len();
            let (next_seq, reached) = match found.last() {
                Some(last) if has_more => (last.batch.seq + 1, last.batch.after.clone()),
                _ => (matched_until.max(seq), matched_offsets.clone()),
            };
            let readable_until =
                if state.closed.is_some() { state.next_seq } else { matched_until };
            return Some(RingRead {
                is_shared: !found.is_empty(),
                batches: found,
                next_seq,
                reached,
                is_at_head: next_seq >= readable_until,
                closed: state.closed.clone(),
            });
        }
        // Nobody has looked for the view's matches in these batches, mostly since they are older.
        let older = state.entries.range(state.index_of(seq)?..).map(|entry| &entry.batch);
        let batches = take_some(older, |batch| batch.weight);
        let last = batches.last()?;
        let is_at_head = last.seq + 1 == state.next_seq;
        let closed = state.closed.clone();
        drop((matches, state));
        Some(RingRead {
            batches: batches
                .iter()
                .filter_map(|batch| BatchMatches::find(&view.spec, batch))
                .collect(),
            is_shared: false,
            next_seq: last.seq + 1,
            reached: last.after.clone(),
            is_at_head,
            closed,
        })
    }

    /// Makes a change, then drops the oldest batches until the ring fits. The newest stays.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let limit = self.budget.limit();
        // Declared before the lock, so that these are freed after it is released.
        let mut dropped = Vec::new();
        let mut state = self.state.write();
        change(&mut state);
        while state.weight > limit && state.entries.len() > 1 {
            let Some(oldest) = state.entries.pop_front() else { break };
            state.weight -= oldest.weight;
            for view in oldest.views.iter().filter_map(Weak::upgrade) {
                let mut matches = view.matches.lock();
                matches.batches.pop_front();
                matches.complete_from = matches.complete_from.max(oldest.batch.seq + 1);
            }
            dropped.push(oldest);
        }
        self.metrics.ring_bytes.set(state.weight as f64);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.budget.rings.fetch_sub(1, Ordering::Relaxed);
    }
}

impl State {
    fn skip_deferred_to_head(&mut self) {
        self.deferred = DeferredProgress { seq: self.next_seq, before: self.head.clone() };
    }

    fn index_of(&self, seq: u64) -> Option<usize> {
        let first_seq = self.next_seq - self.entries.len() as u64;
        (first_seq..self.next_seq).contains(&seq).then(|| (seq - first_seq) as usize)
    }

    fn add_matches(&mut self, seq: u64, matches: &[(Arc<View>, Arc<BatchMatches>)]) {
        let index = self.index_of(seq);
        for (view, found) in matches {
            let Some(index) = index else {
                // The batch has left the ring meanwhile.
                view.matches.lock().complete_from = seq + 1;
                continue;
            };
            let weight = size_of::<BatchMatches>() + 64 + size_of_val(&*found.matches);
            view.matches.lock().batches.push_back(found.clone());
            self.entries[index].views.push(Arc::downgrade(view));
            self.entries[index].weight += weight;
            self.weight += weight;
        }
    }
}

impl RingRead {
    /// Whether it ends beyond the `id` of its last match.
    pub fn ends_after_last_id(&self, spec: &ViewSpec) -> bool {
        let ends_with_match = self
            .batches
            .last()
            .is_some_and(|last| last.batch.seq + 1 == self.next_seq && last.ends_batch());
        spec.key.is_compact || !ends_with_match
    }
}

/// The first items, up to the bounds of one read.
fn take_some<'a, T: 'a>(
    items: impl Iterator<Item = &'a Arc<T>>,
    weight_of: impl Fn(&T) -> usize,
) -> Vec<Arc<T>> {
    let mut taken = Vec::new();
    let mut weight = 0;
    for item in items.take(READ_BATCHES) {
        if weight >= READ_WEIGHT {
            break;
        }
        weight += weight_of(item);
        taken.push(item.clone());
    }
    taken
}
