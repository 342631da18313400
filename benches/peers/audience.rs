//! Many live clients, and the check that each gets every one of its events once.

use std::cell::RefCell;
use std::io::Write;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use flate2::write::GzDecoder;
use tokio::task::JoinSet;

use crate::client::{Connection, SSE};
use crate::events::{self, Marks, add_to_checksum};
use crate::load::Load;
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
            let mut target = target.to_owned();
            if let Some(filter) = load.filter {
                target += &format!("&{}", filter(client));
            }
            let mut gunzip = None;
            if load.is_compressed {
                target += "&compress";
                gunzip = Some(GzDecoder::new(Vec::new()));
            }
            let mut connection = Connection::open(address, &target, SSE).await?;
            let (tally, delivered, mut marks) =
                (audience.tally.clone(), audience.delivered.clone(), Marks::new());
            audience.readers.spawn_local(async move {
                let take = |received: &[u8]| {
                    let mut bytes = received;
                    if let Some(gunzip) = &mut gunzip {
                        gunzip.get_mut().clear();
                        if gunzip.write_all(received).and_then(|()| gunzip.flush()).is_err() {
                            return ControlFlow::Break(());
                        }
                        bytes = gunzip.get_ref();
                    }
                    let (tally, now, mut count) = (&mut *tally.borrow_mut(), events::micros(), 0);
                    marks.find(bytes, |(number, sent)| {
                        count += 1;
                        add_to_checksum(&mut tally.checksums[client], number);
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
        for options in &load.bystanders {
            let mut connection =
                Connection::open(address, &format!("{target}&{options}"), SSE).await?;
            let is_gzip = connection.head.contains("content-encoding: gzip");
            ensure!(is_gzip == load.is_compressed, "{}", connection.head);
            audience
                .readers
                .spawn_local(async move { connection.read(|_| ControlFlow::Continue(())).await });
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
        ensure!(self.readers.try_join_next().is_none(), "a client's response ended");
        let audiences = load.clients / load.copies();
        let mut checksums = vec![0u64; audiences];
        for number in 0..self.published {
            add_to_checksum(&mut checksums[number as usize % audiences], number);
        }
        let tally = self.tally.borrow();
        ensure!(
            tally.checksums.iter().zip(checksums.iter().cycle()).all(|(got, wanted)| got == wanted),
            "a client got the wrong events"
        );
        Ok(())
    }
}
