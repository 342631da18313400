//! A stream's latest batches in one order of arrival, bounded in bytes.
//!
//! A ring never skips an offset and never changes its partitions. Where the log would make it,
//! the ring closes, and its subscriptions check their positions before they join the next one.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::batch::Batch;
use super::cursor::CursorScope;
use super::framer::Framer;
use super::view::{BatchMatches, View, ViewKey, ViewSpec};
use super::{FeedMetrics, Positions};
use crate::config::Memory;
use crate::log::{Cut, LogError, Partition};
use crate::topic::Source;

/// One read of the ring stops at this weight, or at this many batches.
const READ_WEIGHT: usize = 256 << 10;
const READ_BATCHES: usize = 256;

/// Divides the rings' share of the memory budget among them.
#[derive(Clone)]
pub struct Allowance {
    each: usize,
    total: usize,
    rings: Arc<AtomicUsize>,
}

impl Allowance {
    pub fn new(memory: &Memory) -> Self {
        Self { each: memory.ring.0, total: memory.component_budget(), rings: Arc::default() }
    }

    fn limit(&self) -> usize {
        self.each.min(self.total / self.rings.load(Ordering::Relaxed).max(1))
    }
}

pub struct Ring {
    pub source: Source,
    pub metrics: Arc<FeedMetrics>,
    /// Fires for every batch, and when the ring closes.
    pub advanced: Notify,
    allowance: Allowance,
    state: RwLock<State>,
    views: Mutex<Views>,
}

struct State {
    held: VecDeque<Held>,
    weight: usize,
    head: Arc<Positions>,
    next_seq: u64,
    closed: Option<Closed>,
}

struct Held {
    batch: Arc<Batch>,
    /// The views that have a slot for it.
    views: Vec<Weak<View>>,
    weight: usize,
}

#[derive(Default)]
struct Views {
    by_key: HashMap<ViewKey, Weak<View>>,
    /// Not yet known to the live reader.
    new: Vec<Weak<View>>,
}

#[derive(Clone, Debug)]
pub enum Closed {
    /// The topic changed, and another ring may follow.
    Superseded,
    /// The log has taken back what lay beyond this cut, so readers must go back to it.
    Truncated(Cut),
    Failed(LogError),
}

/// Where a subscription reads the ring.
pub struct RingCursor {
    /// The next batch.
    pub seq: u64,
    /// Its partitions that the ring no longer reaches, sorted.
    pub behind: Vec<Partition>,
}

/// The matches in some batches, and what lies after them.
pub struct RingRead {
    pub slots: Vec<Arc<BatchMatches>>,
    /// Whether the slots are the view's own, which its other subscriptions read too.
    pub is_shared: bool,
    pub next_seq: u64,
    pub reached: Arc<Positions>,
    pub is_at_head: bool,
    pub closed: Option<Closed>,
}

impl Ring {
    pub fn new(
        source: Source,
        head: Positions,
        allowance: Allowance,
        metrics: Arc<FeedMetrics>,
    ) -> Arc<Self> {
        allowance.rings.fetch_add(1, Ordering::Relaxed);
        let state = State {
            held: VecDeque::new(),
            weight: 0,
            head: Arc::new(head),
            next_seq: 0,
            closed: None,
        };
        Arc::new(Self {
            source,
            metrics,
            advanced: Notify::new(),
            allowance,
            state: RwLock::new(state),
            views: Mutex::default(),
        })
    }

    pub fn head(&self) -> Arc<Positions> {
        self.state.read().head.clone()
    }

    pub fn closed(&self) -> Option<Closed> {
        self.state.read().closed.clone()
    }

    pub fn view(&self, stream: &str, key: ViewKey) -> Arc<View> {
        let count = self.source.partitions;
        let mut views = self.views.lock();
        views.by_key.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (scope, partitions) = (
                CursorScope::new(stream, self.source.id, key.assignment, count),
                key.assignment.partitions(count).collect(),
            );
            let view = Arc::new(View::new(ViewSpec { key: key.clone(), scope, partitions }));
            views.by_key.insert(key, Arc::downgrade(&view));
            views.new.push(Arc::downgrade(&view));
            view
        })
    }

    pub fn take_new_views(&self) -> Vec<Arc<View>> {
        self.views.lock().new.drain(..).filter_map(|view| view.upgrade()).collect()
    }

    /// Forgets unused views, and gives up room to rings that have opened since.
    pub fn sweep(&self) {
        self.views.lock().by_key.retain(|_, view| view.strong_count() > 0);
        self.change(|_| ());
    }

    pub fn push(&self, batch: Arc<Batch>, picked: Vec<(Arc<View>, Arc<BatchMatches>)>) {
        let weight = batch.weight
            + picked
                .iter()
                .map(|(_, slot)| size_of::<BatchMatches>() + 64 + size_of_val(&*slot.matches))
                .sum::<usize>();
        let views = picked.iter().map(|(view, _)| Arc::downgrade(view)).collect();
        self.change(|state| {
            if state.closed.is_none() {
                picked
                    .iter()
                    .for_each(|(view, slot)| view.matches.lock().slots.push_back(slot.clone()));
                (state.head, state.next_seq) = (batch.after.clone(), batch.seq + 1);
                state.weight += weight;
                state.held.push_back(Held { batch, views, weight });
            }
        });
        picked.iter().for_each(|(view, _)| view.wake.notify_waiters());
        self.advanced.notify_waiters();
    }

    /// Counts a rendering that is kept with a batch.
    pub fn charge(&self, seq: u64, bytes: usize) {
        self.change(|state| {
            if let Some(index) = state.index_of(seq) {
                state.held[index].weight += bytes;
                state.weight += bytes;
            }
        });
    }

    pub fn close(&self, reason: Closed) {
        self.state.write().closed.get_or_insert(reason);
        self.views
            .lock()
            .by_key
            .values()
            .filter_map(Weak::upgrade)
            .for_each(|view| view.wake.notify_waiters());
        self.advanced.notify_waiters();
    }

    /// Finds the first batch that has something for a subscription. Offsets before `log_start` are
    /// left to replay, even if the ring still has them.
    pub fn seek(&self, framer: &Framer, log_start: &Cut) -> RingCursor {
        let state = self.state.read();
        let floor = state.held.front().map_or(&state.head, |held| &held.batch.before);
        let (behind, within): (Vec<_>, Vec<_>) = framer.unfinished().partition(|&partition| {
            framer.position[partition]
                < floor[partition].max(log_start.get(&partition).copied().unwrap_or_default())
        });
        let is_passed = |held: &Held| {
            within
                .iter()
                .all(|&partition| held.batch.after[partition] <= framer.position[partition])
        };
        let unread = state.held.len() - state.held.partition_point(is_passed);
        RingCursor { seq: state.next_seq - unread as u64, behind }
    }

    /// Reads on from a batch, unless matches from there on have left the ring.
    pub fn read(&self, view: &View, seq: u64) -> Option<RingRead> {
        let state = self.state.read();
        let matches = view.matches.lock();
        if seq >= matches.complete_from || seq == state.next_seq {
            let first = matches.slots.partition_point(|slot| slot.batch.seq < seq);
            let slots = take_some(matches.slots.range(first..), |slot| slot.weight);
            let last = slots
                .last()
                .filter(|_| first + slots.len() < matches.slots.len())
                .map(|slot| slot.batch.clone());
            return Some(state.read(slots, last.as_deref()));
        }
        // These batches came before the view did.
        let batches =
            take_some(state.held.range(state.index_of(seq)?..).map(|held| &held.batch), |batch| {
                batch.weight
            });
        let mut read = state.read(Vec::new(), batches.last().map(|batch| &**batch));
        drop((matches, state));
        read.slots.extend(batches.iter().filter_map(|batch| view.spec.pick(batch)));
        Some(read)
    }

    /// Makes a change, then drops the oldest batches until the ring fits. The newest stays.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let (limit, mut dropped) = (self.allowance.limit(), Vec::new());
        let mut state = self.state.write();
        change(&mut state);
        while state.weight > limit && state.held.len() > 1 {
            let Some(oldest) = state.held.pop_front() else { break };
            state.weight -= oldest.weight;
            for view in oldest.views.iter().filter_map(Weak::upgrade) {
                let mut matches = view.matches.lock();
                matches.slots.pop_front();
                matches.complete_from = oldest.batch.seq + 1;
            }
            dropped.push(oldest);
        }
        self.metrics.ring_bytes.set(state.weight as f64);
        // Freeing them takes a while, and readers need not wait for it.
        drop(state);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.allowance.rings.fetch_sub(1, Ordering::Relaxed);
    }
}

impl State {
    fn index_of(&self, seq: u64) -> Option<usize> {
        let first_seq = self.next_seq - self.held.len() as u64;
        (first_seq..self.next_seq).contains(&seq).then(|| (seq - first_seq) as usize)
    }

    /// A read that ends with `last`, or else at the head.
    fn read(&self, slots: Vec<Arc<BatchMatches>>, last: Option<&Batch>) -> RingRead {
        let (next_seq, reached) =
            last.map_or((self.next_seq, &self.head), |batch| (batch.seq + 1, &batch.after));
        RingRead {
            is_shared: !slots.is_empty(),
            slots,
            next_seq,
            reached: reached.clone(),
            is_at_head: next_seq == self.next_seq,
            closed: self.closed.clone(),
        }
    }
}

fn take_some<'a, T: 'a>(
    items: impl Iterator<Item = &'a Arc<T>>,
    weight_of: impl Fn(&T) -> usize,
) -> Vec<Arc<T>> {
    let mut weight = 0;
    let fits = |item: &&Arc<T>| {
        let has_room = weight < READ_WEIGHT;
        weight += weight_of(item);
        has_room
    };
    items.take(READ_BATCHES).take_while(fits).cloned().collect()
}
