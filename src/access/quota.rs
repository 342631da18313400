//! Counts each identity's connections, and spaces its events out. Both are for this replica alone.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A throttled connection gets at most this much of its identity's rate in one write.
const TURN: Duration = Duration::from_millis(200);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Account {
    Key(String),
    Subject(String),
    Address(IpAddr),
    Sockets(IpAddr),
}

#[derive(Default)]
pub struct Quotas(Mutex<Accounts>);

#[derive(Default)]
struct Accounts {
    usage: HashMap<Account, Usage>,
    /// The count at which those that are idle are next removed.
    sweep_at: usize,
}

struct Usage {
    open: usize,
    /// When the events sent so far will have been paid for. It outlasts the connections, or a
    /// reconnect would be a way around the rate.
    paid_at: Arc<Mutex<Instant>>,
}

pub struct Seat {
    /// `None` where nothing is limited.
    counted: Option<(Arc<Quotas>, Account)>,
    pub pace: Option<Pace>,
}

pub struct Pace {
    events_per_second: u32,
    paid_at: Arc<Mutex<Instant>>,
}

impl Quotas {
    pub fn take(
        self: &Arc<Self>,
        account: Account,
        limit: usize,
        events_per_second: u32,
    ) -> Option<Seat> {
        if limit == usize::MAX && events_per_second == 0 {
            return Some(Seat { counted: None, pace: None });
        }
        let (mut accounts, now) = (self.0.lock(), Instant::now());
        if accounts.usage.len() >= accounts.sweep_at {
            accounts.usage.retain(|_, usage| usage.open > 0 || *usage.paid_at.lock() > now);
            accounts.sweep_at = 2 * accounts.usage.len() + 64;
        }
        let usage = accounts
            .usage
            .entry(account.clone())
            .or_insert_with(|| Usage { open: 0, paid_at: Arc::new(Mutex::new(now)) });
        usage.open += (usage.open < limit).then_some(1)?;
        let pace = (events_per_second > 0)
            .then(|| Pace { events_per_second, paid_at: usage.paid_at.clone() });
        Some(Seat { counted: Some((self.clone(), account)), pace })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some((quotas, account)) = &self.counted {
            quotas.0.lock().usage.get_mut(account).into_iter().for_each(|usage| usage.open -= 1);
        }
    }
}

impl Pace {
    /// The most events that one write should have.
    pub fn allowance(&self) -> u64 {
        (f64::from(self.events_per_second) * TURN.as_secs_f64()).ceil() as u64
    }

    /// Books the events, and returns when they may be sent. Connections are served in turn.
    pub fn book(&self, events: u64) -> Instant {
        let (mut paid_at, now) = (self.paid_at.lock(), Instant::now());
        // A little credit makes up for timers that fire late.
        let start = (*paid_at).max(now.checked_sub(TURN).unwrap_or(now));
        *paid_at =
            start + Duration::from_secs_f64(events as f64 / f64::from(self.events_per_second));
        start
    }
}

/// One client commonly has a whole IPv6 /64.
pub fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
