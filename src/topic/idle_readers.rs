//! Keeps a pool's readers between slices, and picks the one that is cheapest to use next.

use std::time::{Duration, Instant};

use metrics::{Gauge, gauge};
use parking_lot::Mutex;

use super::version::TopicVersion;
use crate::log::{self, Cut, LogError, Reader};

/// An unused reader stops fetching after this long,
const PAUSE_AFTER: Duration = Duration::from_secs(2);
/// and is closed after this long.
const CLOSE_AFTER: Duration = Duration::from_secs(60);

pub struct IdleReaders {
    capacity: usize,
    state: Mutex<State>,
    open_gauge: Gauge,
    busy_gauge: Gauge,
}

#[derive(Default)]
struct State {
    /// Longest unused first.
    idle: Vec<OpenReader>,
    busy: usize,
}

struct OpenReader {
    version: TopicVersion,
    reader: Box<dyn Reader>,
    last_used: Instant,
}

/// A borrowed reader. One that is not given back has failed, and is closed.
pub struct PooledReader<'a> {
    busy: BusyGuard<'a>,
    open: OpenReader,
}

/// Counts as one busy reader until it is dropped.
struct BusyGuard<'a>(&'a IdleReaders);

impl IdleReaders {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            state: Mutex::default(),
            open_gauge: Gauge::noop(),
            busy_gauge: Gauge::noop(),
        }
    }

    pub fn with_gauges(capacity: usize) -> Self {
        Self {
            open_gauge: gauge!("weir_replay_readers_open"),
            busy_gauge: gauge!("weir_replay_readers_busy"),
            ..Self::new(capacity)
        }
    }

    pub fn lend(
        &self,
        version: &TopicVersion,
        from: &Cut,
        open: impl FnOnce() -> Result<Box<dyn Reader>, LogError>,
    ) -> Result<PooledReader<'_>, LogError> {
        let taken = self.update(|state| {
            let index = state.choose(version, from, self.capacity);
            state.busy += 1;
            index.map(|index| state.idle.remove(index))
        });
        let busy = BusyGuard(self);
        let reader = match taken {
            Some(idle) if idle.version == *version => idle.reader,
            Some(of_other_version) => {
                log::close_in_background(of_other_version);
                open()?
            }
            None => open()?,
        };
        let open = OpenReader { version: version.clone(), reader, last_used: Instant::now() };
        Ok(PooledReader { busy, open })
    }

    pub fn tidy(&self) {
        let expired: Vec<_> = self.update(|state| {
            state.idle.extract_if(.., |idle| idle.last_used.elapsed() > CLOSE_AFTER).collect()
        });
        if !expired.is_empty() {
            log::close_in_background(expired);
        }
        let should_pause = |idle: &OpenReader| {
            idle.last_used.elapsed() > PAUSE_AFTER && !idle.reader.position().is_empty()
        };
        let take_next = |state: &mut State| {
            let open = state.idle.remove(state.idle.iter().position(should_pause)?);
            state.busy += 1;
            Some(open)
        };
        while let Some(open) = self.update(take_next) {
            let mut pooled = PooledReader { busy: BusyGuard(self), open };
            if pooled.reader().assign(&Cut::new()).is_ok() {
                pooled.give_back();
            }
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.open_gauge.set((state.idle.len() + state.busy) as f64);
        self.busy_gauge.set(state.busy as f64);
        result
    }
}

impl State {
    /// Best is a reader that is already at the position, then a paused one, then a new one (`None`).
    /// Taking any other throws away what it has prefetched for someone else.
    fn choose(&self, version: &TopicVersion, from: &Cut, capacity: usize) -> Option<usize> {
        let find = |fits: &dyn Fn(&Cut) -> bool| {
            self.idle
                .iter()
                .position(|idle| idle.version == *version && fits(idle.reader.position()))
        };
        let is_in_place = |position: &Cut| {
            position.iter().any(|(partition, offset)| from.get(partition) == Some(offset))
        };
        if let Some(index) = find(&is_in_place).or_else(|| find(&|position| position.is_empty())) {
            return Some(index);
        }
        if self.idle.is_empty() || self.idle.len() + self.busy < capacity {
            return None;
        }
        Some(find(&|_| true).unwrap_or(0))
    }
}

impl PooledReader<'_> {
    pub fn reader(&mut self) -> &mut dyn Reader {
        &mut *self.open.reader
    }

    pub fn give_back(self) {
        let pool = self.busy.0;
        drop(self.busy);
        pool.update(|state| state.idle.push(OpenReader { last_used: Instant::now(), ..self.open }));
    }
}

impl Drop for BusyGuard<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.busy -= 1);
    }
}
