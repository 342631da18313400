//! Fills a ring from the topic's tail: scans each record once, and finds the views that want it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Positions;
use super::batch::{Batch, scan_step};
use super::deferred::DeferredMatcher;
use super::matcher::Matcher;
use super::ring::Ring;
use crate::topic::{Block, Closed, ReadFor, RecordScanner, TailListener};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

pub struct RingWriter {
    pub ring: Arc<Ring>,
    scanner: Arc<RecordScanner>,
    deferred: Arc<DeferredMatcher>,
    /// Only the tail's thread takes this lock.
    state: Mutex<State>,
}

struct State {
    matcher: Matcher,
    head: Arc<Positions>,
    next_seq: u64,
    last_sweep: Instant,
}

impl RingWriter {
    pub fn new(ring: Arc<Ring>, scanner: Arc<RecordScanner>) -> Self {
        let state = State {
            matcher: Matcher::default(),
            head: ring.head(),
            next_seq: 0,
            last_sweep: Instant::now(),
        };
        Self {
            deferred: DeferredMatcher::new(ring.clone()),
            ring,
            scanner,
            state: Mutex::new(state),
        }
    }

    fn scan(&self, state: &State, blocks: &[Arc<Block>], arrived: Instant) -> Batch {
        let metrics = &self.ring.metrics;
        let mut after = (*state.head).clone();
        let mut moves = Vec::new();
        let mut events = Vec::new();
        let mut weight = 0;
        let mut records = 0;
        for step in blocks.iter().flat_map(|block| block.steps(block.offsets.start)) {
            if let Some(event) = scan_step(step, ReadFor::Live, &self.scanner, metrics) {
                let event = event.into_shared();
                weight += event.weight();
                events.push((moves.len(), event));
            }
            records += u64::from(step.record.is_some());
            moves.push((step.partition, step.next));
            after[step.partition] = step.next;
        }
        metrics.live_records.increment(records);
        events.shrink_to_fit();
        weight += size_of::<Batch>()
            + size_of_val(after.values())
            + size_of_val(&*moves)
            + size_of_val(&*events);
        let before = state.head.clone();
        Batch {
            seq: state.next_seq,
            before,
            after: Arc::new(after),
            arrived,
            moves,
            events,
            weight,
        }
    }

    fn add_new_views(&self, state: &mut State) {
        for view in self.ring.take_new_views() {
            if state.matcher.is_cheap(&view.spec.key) {
                state.matcher.add(&view);
                view.matches.lock().complete_from = state.next_seq;
            } else {
                self.deferred.add(view.clone());
            }
            // A batch may have arrived between the view's creation and now.
            view.wake.notify_waiters();
        }
    }
}

impl TailListener for RingWriter {
    fn on_blocks(&self, blocks: &[Arc<Block>], arrived: Instant) {
        let mut state = self.state.lock();
        let batch = (!blocks.is_empty()).then(|| Arc::new(self.scan(&state, blocks, arrived)));
        self.add_new_views(&mut state);
        if let Some(batch) = batch {
            state.head = batch.after.clone();
            state.next_seq += 1;
            let matches = state.matcher.find_matches(&batch);
            self.ring.push(batch, matches);
            // A view that was created during this batch has not been woken for it.
            self.add_new_views(&mut state);
        }
        let is_sweep_due = state.last_sweep.elapsed() >= SWEEP_INTERVAL;
        self.deferred.wake(is_sweep_due);
        if is_sweep_due {
            state.last_sweep = Instant::now();
            state.matcher.sweep();
            self.ring.sweep();
        }
    }

    fn on_close(&self, reason: &Closed) {
        self.ring.close(reason.clone());
    }
}
