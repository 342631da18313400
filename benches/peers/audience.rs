//! Many live clients, and the check that each gets every one of its events once.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use memchr::memmem::Finder;
use tokio::task::JoinSet;

use crate::client::{Connection, SSE};
use crate::events::{self, MARK, MARK_LENGTH};
use crate::fan_out::Load;
use crate::servers::Inlet;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Audience {
    readers: JoinSet<Result<()>>,
    tally: Rc<RefCell<Tally>>,
    delivered: Arc<AtomicU64>,
    pub published: u32,
}

struct Tally {
    /// For each client, the sum of its events' hashes, in whatever order they came.
    checksums: Vec<u64>,
    latencies: Vec<f64>,
}

fn hash(number: u32) -> u64 {
    fastrand::Rng::with_seed(number.into()).u64(..)
}

impl Audience {
    pub async fn connect(address: &str, target: &str, load: &Load) -> Result<Self> {
        let tally = Rc::new(RefCell::new(Tally {
            checksums: vec![0; load.clients],
            latencies: Vec::new(),
        }));
        let mut audience =
            Self { readers: JoinSet::new(), tally, delivered: Arc::default(), published: 0 };
        // Flat out there are tens of millions of deliveries, and a sample tells as much.
        let sample_every = if load.interval.is_some() { 1 } else { 61 };
        for client in 0..load.clients {
            let filter = if load.is_filtered {
                format!("&filters=audience=client-{client}")
            } else {
                String::new()
            };
            let mut connection =
                Connection::open(address, &format!("{target}{filter}"), SSE).await?;
            let (tally, delivered, mut marks) =
                (audience.tally.clone(), audience.delivered.clone(), Marks::new());
            audience.readers.spawn_local(async move {
                let take = |bytes: &[u8]| {
                    let (tally, now, mut count) = (&mut *tally.borrow_mut(), events::micros(), 0);
                    marks.find(bytes, |(number, sent)| {
                        count += 1;
                        tally.checksums[client] =
                            tally.checksums[client].wrapping_add(hash(number));
                        if (number as usize + client).is_multiple_of(sample_every) {
                            tally.latencies.push(f64::from(now.wrapping_sub(sent)) / 1000.0);
                        }
                    });
                    delivered.fetch_add(count, Ordering::Relaxed);
                    ControlFlow::Continue(())
                };
                connection.read(take).await
            });
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(audience)
    }

    /// In milliseconds, since the last call.
    pub fn take_latencies(&mut self) -> Vec<f64> {
        std::mem::take(&mut self.tally.borrow_mut().latencies)
    }

    /// Publishes, and checks that every client gets each of its events once.
    pub async fn receive(&mut self, inlet: &Arc<Inlet>, load: Load) -> Result<()> {
        let (inlet, first, delivered, plan) =
            (inlet.clone(), self.published, self.delivered.clone(), load.clone());
        self.published =
            tokio::task::spawn_blocking(move || plan.publish(&inlet, first, &delivered)).await??;
        let (expected, deadline) =
            (u64::from(self.published) * load.copies() as u64, Instant::now() + DRAIN_TIMEOUT);
        while self.delivered.load(Ordering::Relaxed) < expected {
            if let Some(ended) = self.readers.try_join_next() {
                bail!("a client's response ended: {ended:?}");
            }
            ensure!(
                Instant::now() < deadline,
                "{:?} of {expected} deliveries arrived",
                self.delivered
            );
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let audiences = load.clients / load.copies();
        let mut checksums = vec![0u64; audiences];
        for number in 0..self.published {
            let checksum = &mut checksums[number as usize % audiences];
            *checksum = checksum.wrapping_add(hash(number));
        }
        let tally = self.tally.borrow();
        ensure!(
            tally.checksums.iter().zip(checksums.iter().cycle()).all(|(got, wanted)| got == wanted),
            "a client got the wrong events"
        );
        Ok(())
    }
}

/// Finds the marks in a body, also those that span two pieces of it.
struct Marks {
    finder: Finder<'static>,
    /// The body's last bytes, too few to hold a whole mark.
    tail: Vec<u8>,
}

impl Marks {
    fn new() -> Self {
        Self { finder: Finder::new(MARK), tail: Vec::new() }
    }

    fn find(&mut self, bytes: &[u8], mut found: impl FnMut((u32, u32))) {
        let overlap = bytes.len().min(MARK_LENGTH - 1);
        self.tail.extend_from_slice(&bytes[..overlap]);
        for text in [&self.tail, bytes] {
            let marks = self
                .finder
                .find_iter(text)
                .filter_map(|at| text.get(at + MARK.len()..at + MARK_LENGTH));
            marks.for_each(|digits| found(events::read_mark(digits)));
        }
        self.tail.extend_from_slice(&bytes[overlap.max(bytes.len() - overlap)..]);
        self.tail.drain(..self.tail.len().saturating_sub(MARK_LENGTH - 1));
    }
}
