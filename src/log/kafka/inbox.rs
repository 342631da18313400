//! The steps that the shared consumer has fetched for one topic's live reader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::log::{Cut, Headers, Offset, Partition, Record, Step, TopicId};

/// A topic that has this much waiting, or gets it in a second, needs a consumer of its own.
const MAX_BYTES: usize = 256 << 10;

pub struct Inbox {
    pub topic: String,
    pub id: TopicId,
    pub from: Cut,
    pub arrival: Arc<Notify>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    steps: VecDeque<OwnedStep>,
    /// Received in the current window. A window ends after a second, once no step waits.
    bytes: usize,
    window_start: Instant,
    is_closed: bool,
}

pub struct OwnedStep {
    partition: Partition,
    next: Offset,
    /// Without its key, value and headers.
    record: Option<Record<'static>>,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<u8>,
}

// Nearly all are steps, which a box would cost an allocation each.
#[allow(clippy::large_enum_variant)]
pub enum Received {
    Step(OwnedStep),
    Nothing,
    /// All steps have been taken, and no more will come.
    Closed,
}

impl Inbox {
    pub fn new(topic: &str, id: TopicId, from: Cut) -> Arc<Self> {
        let state = State {
            steps: VecDeque::new(),
            bytes: 0,
            window_start: Instant::now(),
            is_closed: false,
        };
        Arc::new(Self {
            topic: topic.to_owned(),
            id,
            from,
            arrival: Arc::default(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        })
    }

    /// Returns whether it takes more.
    pub fn push(&self, step: &Step) -> bool {
        let mut state = self.state.lock();
        if state.is_closed {
            return false;
        }
        if state.steps.is_empty() && state.window_start.elapsed() > Duration::from_secs(1) {
            state.window_start = Instant::now();
            state.bytes = 0;
        }
        let owned = OwnedStep::new(step);
        state.bytes += owned.size_bytes();
        state.steps.push_back(owned);
        state.is_closed = state.bytes > MAX_BYTES;
        self.wake();
        !state.is_closed
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.wake();
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub fn receive(&self, wait: Duration) -> Received {
        let mut state = self.state.lock();
        self.changed.wait_while_for(
            &mut state,
            |state| state.steps.is_empty() && !state.is_closed,
            wait,
        );
        match state.steps.pop_front() {
            Some(step) => Received::Step(step),
            None if state.is_closed => Received::Closed,
            None => Received::Nothing,
        }
    }

    fn wake(&self) {
        self.changed.notify_one();
        self.arrival.notify_one();
    }
}

impl OwnedStep {
    fn new(step: &Step) -> Self {
        let Step { partition, next, record } = *step;
        Self {
            partition,
            next,
            record: record.map(|record| Record {
                epoch: record.epoch,
                ..Record::new(record.offset, record.timestamp_ms, None, None)
            }),
            key: record.and_then(|record| record.key).map(<[u8]>::to_vec),
            value: record.and_then(|record| record.value).map(<[u8]>::to_vec),
            headers: record.map(|record| record.headers.0.to_vec()).unwrap_or_default(),
        }
    }

    pub fn step(&self) -> Step<'_> {
        let record = self.record.map(|record| Record {
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: Headers(&self.headers),
            ..record
        });
        Step { partition: self.partition, next: self.next, record }
    }

    fn size_bytes(&self) -> usize {
        let parts = self.key.iter().chain(&self.value).chain([&self.headers]);
        size_of::<Self>() + parts.map(Vec::len).sum::<usize>()
    }
}
