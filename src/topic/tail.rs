//! A topic's one live reader. It follows the end of every partition on a thread of its own, and
//! hands what arrives to the cache and to its listeners. While nothing arrives, it gives the thread
//! up if its reader can wake it.
//!
//! A tail never skips an offset, and never changes its topic id, partitions or leader epochs. If
//! the log would make it, the tail closes, and the [`Topic`](super::Topic) starts another.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::block::{Block, BlockBuilder};
use super::cache::{BlockCache, Origin};
use super::faults::Faults;
use super::pool::{continue_if, fetched_records};
use super::version::TopicVersion;
use crate::log::{Cut, Log, LogError, Offset, Partition, Purpose, Reader, Step};

/// A batch is whatever is at hand, up to these bounds. The reader never waits to fill one.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_STEPS: usize = 256;
const POLL_WAIT: Duration = Duration::from_millis(500);
/// In place of `POLL_WAIT`, while the tail waits for a lookup.
const SHORT_POLL_WAIT: Duration = Duration::from_millis(20);
/// How often a tail without a thread lets its listeners tidy up.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// Keeps an error that lasts from causing a tight loop of new tails.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct Tail {
    pub version: TopicVersion,
    /// Fires for every batch, and when the tail closes.
    pub advanced: Notify,
    cache: Arc<BlockCache>,
    state: Mutex<State>,
}

struct State {
    /// The next offset of each partition. One whose offsets were never seen is not followed.
    head: Cut,
    /// The end offsets of the latest lookup in the same epochs.
    known_ends: Cut,
    bytes_read: u64,
    listeners: Vec<Arc<dyn TailListener>>,
    closed: Option<Closed>,
}

#[derive(Clone, Debug)]
pub enum Closed {
    /// The topic has changed. Readers check their positions, and then join the next tail.
    Superseded,
    Failed(LogError),
}

pub trait TailListener: Send + Sync {
    /// Gets each batch on the tail's thread, and an empty one after each wait that brought nothing.
    fn on_blocks(&self, blocks: &[Arc<Block>], arrived: Instant);

    fn on_close(&self, reason: &Closed);
}

/// Closes the tail however its thread ends, so that nobody waits on a dead one.
struct CloseOnDrop(Arc<Tail>);

/// What the tail's thread works with.
struct TailWorker {
    /// Declared first, so that the tail closes before the reader is dropped, which may block.
    tail: CloseOnDrop,
    reader: Option<Box<dyn Reader>>,
    log: Arc<dyn Log>,
    faults: Arc<Faults>,
    runtime: Handle,
}

impl Tail {
    pub(super) fn start(
        version: TopicVersion,
        head: Cut,
        log: Arc<dyn Log>,
        cache: Arc<BlockCache>,
        faults: Arc<Faults>,
    ) -> Arc<Self> {
        let state = State {
            known_ends: Cut::new(),
            head,
            bytes_read: 0,
            listeners: Vec::new(),
            closed: None,
        };
        let tail =
            Arc::new(Self { version, advanced: Notify::new(), cache, state: Mutex::new(state) });
        let runtime = Handle::current();
        TailWorker { tail: CloseOnDrop(tail.clone()), reader: None, log, faults, runtime }.spawn();
        tail
    }

    pub fn head(&self) -> Cut {
        self.state.lock().head.clone()
    }

    pub fn head_of(&self, partition: Partition) -> Option<Offset> {
        self.state.lock().head.get(&partition).copied()
    }

    pub fn bytes_read(&self) -> u64 {
        self.state.lock().bytes_read
    }

    pub fn closed(&self) -> Option<Closed> {
        self.state.lock().closed.clone()
    }

    /// Adds a listener, which `make` builds for the offsets that it will get first.
    pub fn listen<L: TailListener + 'static>(&self, make: impl FnOnce(&Cut) -> L) -> Arc<L> {
        let mut state = self.state.lock();
        let listener = Arc::new(make(&state.head));
        match &state.closed {
            Some(reason) => listener.on_close(reason),
            None => state.listeners.push(listener.clone()),
        }
        listener
    }

    /// Closes the listener, while the tail goes on for others.
    pub fn stop_listening(&self, listener: Arc<dyn TailListener>) {
        self.state.lock().listeners.retain(|other| !Arc::ptr_eq(other, &listener));
        listener.on_close(&Closed::Superseded);
    }

    pub(super) fn set_known_ends(&self, ends: Cut) {
        self.state.lock().known_ends = ends;
    }

    pub(super) fn close(&self, reason: Closed) {
        let listeners = {
            let mut state = self.state.lock();
            state.closed.get_or_insert_with(|| reason.clone());
            std::mem::take(&mut state.listeners)
        };
        for listener in listeners {
            listener.on_close(&reason);
        }
        self.advanced.notify_waiters();
    }

    fn fail(&self, error: LogError, faults: &Faults) {
        if let LogError::Changed(_) = error {
            tracing::debug!(%error, "the live reader restarts");
        } else {
            tracing::warn!(topic = &*self.version.topic, %error, "the live reader restarts");
        }
        if let LogError::Unreadable(range) = &error {
            faults.investigate(range.clone(), self.version.id);
        }
        std::thread::sleep(PAUSE_AFTER_ERROR);
        self.close(match error {
            LogError::Missing(_)
            | LogError::OutOfRange { .. }
            | LogError::Changed(_)
            | LogError::Unreadable(_) => Closed::Superseded,
            error => Closed::Failed(error),
        });
    }

    /// Returns when the tail has closed, or with a signal to wait for.
    fn follow(&self, reader: &mut dyn Reader) -> Result<Option<Arc<Notify>>, LogError> {
        reader.expect_topic(self.version.id);
        reader.assign(&self.head())?;
        let mut builder = BlockBuilder::new(self.head());
        let fetched = fetched_records(&self.version.topic, "live");
        // Offsets without a record, such as transaction markers, show no epoch and may be a new
        // leader's. They are passed once a record follows, or a lookup in this epoch covers them.
        let mut unconfirmed = Cut::new();
        while self.closed().is_none() {
            self.pass_confirmed(&mut unconfirmed, &mut builder);
            let wait = if unconfirmed.is_empty() { POLL_WAIT } else { SHORT_POLL_WAIT };
            let mut arrived = None;
            let mut steps = 0;
            let mut bytes = 0;
            let mut epoch_check = Ok(());
            let outcome = reader.poll(wait, &mut |step| {
                epoch_check = self.version.check_epoch(&step);
                continue_if(epoch_check.is_ok())?;
                if step.record.is_none() && self.version.epochs.get(step.partition).is_some() {
                    unconfirmed.insert(step.partition, step.next);
                    return ControlFlow::Continue(());
                }
                unconfirmed.remove(&step.partition);
                arrived.get_or_insert_with(Instant::now);
                builder.push(&step);
                fetched.increment(step.record.is_some().into());
                steps += 1;
                bytes += step.value_bytes();
                continue_if(steps < BATCH_STEPS && bytes < BATCH_BYTES)
            });
            self.publish(&mut builder, arrived.unwrap_or_else(Instant::now));
            outcome?;
            epoch_check?;
            if steps == 0
                && unconfirmed.is_empty()
                && let Some(arrival) = reader.arrival()
            {
                return Ok(Some(arrival));
            }
        }
        Ok(None)
    }

    fn pass_confirmed(&self, unconfirmed: &mut Cut, builder: &mut BlockBuilder) {
        let mut has_moved = false;
        unconfirmed.retain(|&partition, reached| {
            let state = self.state.lock();
            let next = state.known_ends.get(&partition).copied().unwrap_or_default().min(*reached);
            if state.head.get(&partition).is_some_and(|head| *head < next) {
                builder.push(&Step { partition, next, record: None });
                has_moved = true;
            }
            next < *reached
        });
        if has_moved {
            self.publish(builder, Instant::now());
        }
    }

    fn publish(&self, builder: &mut BlockBuilder, arrived: Instant) {
        let blocks: Vec<_> = builder.take().into_iter().map(Arc::new).collect();
        self.cache.insert(&self.version, &blocks, Origin::Tail);
        let listeners = {
            let mut state = self.state.lock();
            if state.closed.is_some() {
                return;
            }
            for block in &blocks {
                state.head.insert(block.partition, block.offsets.end);
                state.bytes_read += block.size_bytes() as u64;
            }
            state.listeners.clone()
        };
        for listener in listeners {
            listener.on_blocks(&blocks, arrived);
        }
        if !blocks.is_empty() {
            self.advanced.notify_waiters();
        }
    }
}

impl TailWorker {
    fn spawn(self) {
        let thread = std::thread::Builder::new().name("live-tail".to_owned());
        if let Err(error) = thread.spawn(move || self.run()) {
            tracing::error!(%error, "cannot start a thread");
        }
    }

    fn run(mut self) {
        match self.follow() {
            Ok(Some(arrival)) => drop(self.runtime.clone().spawn(self.wait_for(arrival))),
            Ok(None) => {}
            Err(error) => self.tail.0.fail(error, &self.faults),
        }
    }

    fn follow(&mut self) -> Result<Option<Arc<Notify>>, LogError> {
        let tail = &self.tail.0;
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => self.log.reader(&tail.version.topic, Purpose::Live)?,
        };
        tail.follow(&mut **self.reader.insert(reader))
    }

    async fn wait_for(self, arrival: Arc<Notify>) {
        while tokio::time::timeout(IDLE_INTERVAL, arrival.notified()).await.is_err() {
            if self.tail.0.closed().is_some() {
                return;
            }
            self.tail.0.publish(&mut BlockBuilder::new(Cut::new()), Instant::now());
        }
        self.spawn();
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close(Closed::Failed(LogError::Unavailable("the live reader stopped".to_owned())));
    }
}
