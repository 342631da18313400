//! Keeps readers between slices, and picks the one that is cheapest to use next.

use std::time::{Duration, Instant};

use metrics::{Gauge, gauge};
use parking_lot::Mutex;

use super::Source;
use crate::log::{Cut, LogError, Reader};

/// An unused reader stops fetching after this long,
const REST_AFTER: Duration = Duration::from_secs(2);
/// and is closed after this long.
const CLOSE_AFTER: Duration = Duration::from_secs(60);

pub struct IdleReaders {
    capacity: usize,
    stock: Mutex<Stock>,
    open_gauge: Gauge,
    busy_gauge: Gauge,
}

#[derive(Default)]
struct Stock {
    /// Longest unused first.
    idle: Vec<Shelved>,
    lent: usize,
}

struct Shelved {
    source: Source,
    reader: Box<dyn Reader>,
    since: Instant,
}

/// A lent reader. One that is not given back has failed, and is closed.
pub struct PooledReader<'a> {
    place: Place<'a>,
    shelved: Shelved,
}

/// Counts as one lent reader until it is dropped.
struct Place<'a>(&'a IdleReaders);

impl IdleReaders {
    pub fn new(capacity: usize) -> Self {
        let (open_gauge, busy_gauge) = (Gauge::noop(), Gauge::noop());
        Self { capacity, stock: Mutex::default(), open_gauge, busy_gauge }
    }

    pub fn metered(capacity: usize) -> Self {
        let (open_gauge, busy_gauge) =
            (gauge!("weir_replay_readers_open"), gauge!("weir_replay_readers_busy"));
        Self { open_gauge, busy_gauge, ..Self::new(capacity) }
    }

    pub fn lend(
        &self,
        source: &Source,
        from: &Cut,
        open: impl FnOnce() -> Result<Box<dyn Reader>, LogError>,
    ) -> Result<PooledReader<'_>, LogError> {
        let taken = self.change(|stock| {
            let index = stock.choose(source, from, self.capacity);
            stock.lent += 1;
            index.map(|index| stock.idle.remove(index))
        });
        let place = Place(self);
        let reader = match taken {
            Some(shelved) if shelved.source == *source => shelved.reader,
            other => {
                close(other.into_iter().collect());
                open()?
            }
        };
        Ok(PooledReader {
            place,
            shelved: Shelved { source: source.clone(), reader, since: Instant::now() },
        })
    }

    pub fn tidy(&self) {
        close(self.change(|stock| {
            stock.idle.extract_if(.., |shelved| shelved.since.elapsed() > CLOSE_AFTER).collect()
        }));
        let is_due = |shelved: &Shelved| {
            shelved.since.elapsed() > REST_AFTER && !shelved.reader.position().is_empty()
        };
        let take_due = |stock: &mut Stock| {
            let shelved = stock.idle.remove(stock.idle.iter().position(is_due)?);
            stock.lent += 1;
            Some(shelved)
        };
        while let Some(shelved) = self.change(take_due) {
            let mut loan = PooledReader { place: Place(self), shelved };
            if loan.reader().assign(&Cut::new()).is_ok() {
                loan.give_back();
            }
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Stock) -> T) -> T {
        let mut stock = self.stock.lock();
        let result = change(&mut stock);
        self.open_gauge.set((stock.idle.len() + stock.lent) as f64);
        self.busy_gauge.set(stock.lent as f64);
        result
    }
}

impl Stock {
    /// Best is a reader that is already in place, then a resting one, then a new one (`None`).
    /// Taking any other throws away what it has prefetched for someone else.
    fn choose(&self, source: &Source, from: &Cut, capacity: usize) -> Option<usize> {
        let find = |fits: &dyn Fn(&Cut) -> bool| {
            self.idle
                .iter()
                .position(|shelved| shelved.source == *source && fits(shelved.reader.position()))
        };
        let in_place = find(&|position| {
            position.iter().any(|(partition, offset)| from.get(partition) == Some(offset))
        });
        let is_full = self.idle.len() + self.lent >= capacity && !self.idle.is_empty();
        in_place
            .or_else(|| find(&Cut::is_empty))
            .or_else(|| is_full.then(|| find(&|_| true).unwrap_or(0)))
    }
}

impl PooledReader<'_> {
    pub fn reader(&mut self) -> &mut dyn Reader {
        &mut *self.shelved.reader
    }

    pub fn give_back(self) {
        let idle_readers = self.place.0;
        drop(self.place);
        idle_readers
            .change(|stock| stock.idle.push(Shelved { since: Instant::now(), ..self.shelved }));
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.change(|stock| stock.lent -= 1);
    }
}

/// Closing a Kafka consumer blocks without a deadline.
fn close(readers: Vec<Shelved>) {
    if !readers.is_empty() {
        drop(
            std::thread::Builder::new()
                .name("close-readers".to_owned())
                .spawn(move || drop(readers)),
        );
    }
}
