//! Bounds the bytes that are rendered and wait for a socket.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::Gauge;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// How often a waiter looks for a stalled client to cut.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Budget {
    limit: usize,
    ledger: Mutex<Ledger>,
    /// Keeps waiters in order of arrival.
    queue: tokio::sync::Mutex<()>,
    freed: Notify,
    gauge: Gauge,
}

#[derive(Default)]
struct Ledger {
    used: usize,
    /// By ticket, so longest stalled first. Dropping the sender cuts the client.
    stalled: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
    next_ticket: u64,
}

/// Bytes that count against the budget until this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

/// A client that has stopped reading, and may be cut to free what it holds.
pub struct Stall {
    budget: Arc<Budget>,
    ticket: u64,
    cut: oneshot::Receiver<()>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        metrics::gauge!("weir_queued_bytes_limit").set(limit as f64);
        let gauge = metrics::gauge!("weir_queued_bytes");
        Arc::new(Self {
            limit,
            ledger: Mutex::default(),
            queue: tokio::sync::Mutex::new(()),
            freed: Notify::new(),
            gauge,
        })
    }

    /// Waits until the bytes fit.
    pub async fn reserve(self: &Arc<Self>, bytes: usize) -> Charge {
        let _first_in_line = self.queue.lock().await;
        loop {
            let freed = self.freed.notified();
            if self.make_room(bytes) {
                return self.charge(bytes);
            }
            let _ = tokio::time::timeout(PATIENCE, freed).await;
        }
    }

    /// Counts bytes that already exist, whether or not they fit.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.resize(bytes);
        charge
    }

    /// Enrols a client that holds `bytes`, which are charged already.
    pub fn stall(self: &Arc<Self>, bytes: usize) -> Stall {
        let (sender, cut) = oneshot::channel();
        let mut ledger = self.ledger.lock();
        let ticket = ledger.next_ticket;
        ledger.next_ticket += 1;
        ledger.stalled.insert(ticket, (bytes, sender));
        drop(ledger);
        self.make_room(0);
        Stall { budget: self.clone(), ticket, cut }
    }

    /// Returns whether the bytes fit now. If not, it cuts the clients that are in the way.
    fn make_room(&self, bytes: usize) -> bool {
        let mut ledger = self.ledger.lock();
        let mut excess = (ledger.used + bytes.min(self.limit)).saturating_sub(self.limit);
        let fits = excess == 0;
        while excess > 0 {
            let Some((_, (held, _cut))) = ledger.stalled.pop_first() else { break };
            excess = excess.saturating_sub(held);
        }
        fits
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn resize(&mut self, bytes: usize) {
        let mut ledger = self.budget.ledger.lock();
        ledger.used = ledger.used - self.bytes + bytes;
        self.budget.gauge.set(ledger.used as f64);
        drop(ledger);
        if bytes < self.bytes {
            self.budget.freed.notify_waiters();
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Stall {
    /// Completes when the client must go.
    pub async fn cut(mut self) {
        let _ = (&mut self.cut).await;
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.budget.ledger.lock().stalled.remove(&self.ticket);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn pressure_cuts_the_longest_stalled_client_and_no_more() {
        let budget = Budget::new(100);
        let (first_charge, _second_charge) = (budget.charge(50), budget.charge(50));
        let (mut first, mut second) =
            (Box::pin(budget.stall(50).cut()), Box::pin(budget.stall(50).cut()));
        assert!((&mut first).now_or_never().is_none(), "there is no pressure yet");

        let mut waiter = Box::pin(budget.reserve(30));
        assert!((&mut waiter).now_or_never().is_none());
        assert!(first.now_or_never().is_some());
        drop(first_charge);
        assert_eq!(waiter.await.bytes(), 30);
        assert!((&mut second).now_or_never().is_none());
    }
}
