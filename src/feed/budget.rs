//! Bounds the bytes that are rendered and wait for a socket.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use metrics::Gauge;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use crate::event::Line;

/// How often a waiter looks for a stalled client to disconnect.
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

type Piece = (usize, usize);

pub struct Budget {
    limit: usize,
    usage: Mutex<Usage>,
    /// Keeps waiters in order of arrival.
    queue: tokio::sync::Mutex<()>,
    freed: Notify,
    gauge: Gauge,
}

#[derive(Default)]
struct Usage {
    used: usize,
    /// By ticket, so longest stalled first. Dropping the sender cuts the client.
    stalled: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
    next_ticket: u64,
    /// The large events, and the pieces of stalled clients, by address and length, and how many hold each.
    pieces: HashMap<Piece, usize>,
}

/// Bytes that count against the budget until this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
    /// These count once, however many charges hold them.
    shared: Vec<Bytes>,
}

/// A client that has stopped reading, and may be cut to free what it holds.
pub struct Stall {
    budget: Arc<Budget>,
    ticket: u64,
    pieces: Vec<Piece>,
    cut: oneshot::Receiver<()>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        metrics::gauge!("weir_queued_bytes_limit").set(limit as f64);
        let gauge = metrics::gauge!("weir_queued_bytes");
        Arc::new(Self {
            limit,
            usage: Mutex::default(),
            queue: tokio::sync::Mutex::new(()),
            freed: Notify::new(),
            gauge,
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Waits until the bytes fit.
    pub async fn reserve(self: &Arc<Self>, bytes: usize) -> Charge {
        let _first_in_line = self.queue.lock().await;
        loop {
            let freed = self.freed.notified();
            if self.make_room(bytes) {
                return self.charge(bytes);
            }
            let _ = tokio::time::timeout(STALL_CHECK_INTERVAL, freed).await;
        }
    }

    /// Counts bytes that already exist, whether or not they fit.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0, shared: Vec::new() };
        charge.resize(bytes);
        charge
    }

    /// Registers a stalled client that holds `charged` bytes, and `uncharged` pieces. Those count from now
    /// on, and once however many clients hold them.
    pub fn stall<'a>(
        self: &Arc<Self>,
        charged: usize,
        uncharged: impl Iterator<Item = &'a [u8]>,
    ) -> Stall {
        let pieces: Vec<Piece> = uncharged.map(identify).collect();
        let (sender, cut) = oneshot::channel();
        let mut usage = self.usage.lock();
        let own = usage.hold(&pieces);
        let ticket = usage.next_ticket;
        usage.next_ticket += 1;
        usage.stalled.insert(ticket, (charged + own, sender));
        self.adjust(usage, 0, own);
        self.make_room(0);
        Stall { budget: self.clone(), ticket, pieces, cut }
    }

    fn adjust(&self, mut usage: MutexGuard<Usage>, freed: usize, taken: usize) {
        usage.used = usage.used - freed + taken;
        self.gauge.set(usage.used as f64);
        drop(usage);
        if freed > taken {
            self.freed.notify_waiters();
        }
    }

    /// Returns whether the bytes fit now. If not, it cuts the clients that are in the way.
    fn make_room(&self, bytes: usize) -> bool {
        let mut usage = self.usage.lock();
        let mut excess = (usage.used + bytes.min(self.limit)).saturating_sub(self.limit);
        let fits = excess == 0;
        while excess > 0 {
            let Some((_, (held, _cut))) = usage.stalled.pop_first() else { break };
            excess = excess.saturating_sub(held);
        }
        fits
    }
}

impl Usage {
    /// Returns the size of the pieces that nobody held yet.
    fn hold(&mut self, pieces: &[Piece]) -> usize {
        let mut added = 0;
        for &piece in pieces {
            let holders = self.pieces.entry(piece).or_default();
            if *holders == 0 {
                added += piece.1;
            }
            *holders += 1;
        }
        added
    }

    /// Returns the size of the pieces that nobody holds any more.
    fn release(&mut self, pieces: &[Piece]) -> usize {
        let mut freed = 0;
        for piece in pieces {
            if let Some(holders @ 2..) = self.pieces.remove(piece) {
                self.pieces.insert(*piece, holders - 1);
            } else {
                freed += piece.1;
            }
        }
        freed
    }
}

fn identify(piece: &[u8]) -> Piece {
    (piece.as_ptr().addr(), piece.len())
}

impl Charge {
    /// The most that dropping it can free.
    pub fn bytes(&self) -> usize {
        self.bytes + self.shared.iter().map(Bytes::len).sum::<usize>()
    }

    /// Adds a large line, unless that would go over the limit. It uses up the bytes that this charge
    /// has reserved, and what other charges hold already is free.
    pub fn try_hold(&mut self, line: &Line) -> bool {
        let pieces: Vec<Piece> = line.buffers().map(|buffer| identify(buffer)).collect();
        let mut usage = self.budget.usage.lock();
        let new = pieces.iter().filter(|piece| !usage.pieces.contains_key(piece));
        let needed: usize = new.map(|piece| piece.1).sum();
        if needed > self.bytes && usage.used - self.bytes + needed > self.budget.limit {
            return false;
        }
        let added = usage.hold(&pieces);
        let used_up = added.min(self.bytes);
        self.bytes -= used_up;
        self.shared.extend(line.buffers().cloned());
        self.budget.adjust(usage, used_up, added);
        true
    }

    pub fn merge(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
        self.shared.append(&mut other.shared);
    }

    /// Changes the bytes that are its own.
    pub fn resize(&mut self, bytes: usize) {
        self.budget.adjust(self.budget.usage.lock(), self.bytes, bytes);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let pieces: Vec<Piece> = self.shared.iter().map(|buffer| identify(buffer)).collect();
        let mut usage = self.budget.usage.lock();
        let freed = self.bytes + usage.release(&pieces);
        self.budget.adjust(usage, freed, 0);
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
        let mut usage = self.budget.usage.lock();
        usage.stalled.remove(&self.ticket);
        let freed = usage.release(&self.pieces);
        self.budget.adjust(usage, freed, 0);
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
        let (mut first, mut second) = (
            Box::pin(budget.stall(50, [].into_iter()).cut()),
            Box::pin(budget.stall(50, [].into_iter()).cut()),
        );
        assert!((&mut first).now_or_never().is_none(), "there is no pressure yet");

        let mut waiter = Box::pin(budget.reserve(30));
        assert!((&mut waiter).now_or_never().is_none());
        assert!(first.now_or_never().is_some());
        drop(first_charge);
        assert_eq!(waiter.await.bytes(), 30);
        assert!((&mut second).now_or_never().is_none());
    }

    #[tokio::test]
    async fn a_large_line_counts_once_and_waits_if_it_does_not_fit() {
        let budget = Budget::new(100);
        let [first, second] = [60, 150].map(|bytes| Line::Whole(vec![0; bytes].into()));
        let mut holders = [budget.charge(0), budget.charge(0)];
        assert!(holders.iter_mut().all(|charge| charge.try_hold(&first)));
        assert_eq!(budget.usage.lock().used, 60);
        assert!(!budget.charge(0).try_hold(&second));

        let mut waiter = Box::pin(budget.reserve(second.held_bytes()));
        assert!((&mut waiter).now_or_never().is_none());
        drop(holders);
        let mut reserved = waiter.await;
        assert!(reserved.try_hold(&second));
        assert_eq!(budget.usage.lock().used, 150);
        drop(reserved);
        assert_eq!(budget.usage.lock().used, 0);
    }

    #[test]
    fn a_piece_that_many_stalled_clients_share_counts_once() {
        let (budget, piece) = (Budget::new(100), [0; 60]);
        let mut stalls: Vec<_> =
            (0..5).map(|_| Box::pin(budget.stall(0, [&piece[..]].into_iter()).cut())).collect();
        assert!(stalls.iter_mut().all(|stall| stall.now_or_never().is_none()));
        assert_eq!(budget.usage.lock().used, 60);
        drop(stalls);
        assert_eq!(budget.usage.lock().used, 0);
    }
}
