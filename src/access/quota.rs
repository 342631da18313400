//! Connection limits and event rate limits for each identity. Both apply per replica.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A rate-limited connection gets at most this much time's worth of events in one write.
const BURST: Duration = Duration::from_millis(200);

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
    /// Idle accounts are removed when the map reaches this size.
    sweep_at: usize,
}

struct Usage {
    open: usize,
    /// When the rate limit next allows an event. It outlives the connections, so that reconnecting
    /// does not reset the limit.
    next_send_at: Arc<Mutex<Instant>>,
}

/// Counts one connection against an account's limit, until it is dropped.
pub struct Permit {
    /// `None` if the account has no limits.
    quota: Option<(Arc<Quotas>, Account)>,
    pub rate_limiter: Option<RateLimiter>,
}

pub struct RateLimiter {
    events_per_second: u32,
    next_send_at: Arc<Mutex<Instant>>,
}

impl Quotas {
    /// Returns `None` if the account already has `limit` connections open.
    pub fn acquire(
        self: &Arc<Self>,
        account: Account,
        limit: usize,
        events_per_second: u32,
    ) -> Option<Permit> {
        if limit == usize::MAX && events_per_second == 0 {
            return Some(Permit { quota: None, rate_limiter: None });
        }
        let mut accounts = self.0.lock();
        let now = Instant::now();
        if accounts.usage.len() >= accounts.sweep_at {
            accounts.usage.retain(|_, usage| usage.open > 0 || *usage.next_send_at.lock() > now);
            accounts.sweep_at = 2 * accounts.usage.len() + 64;
        }
        let usage = accounts
            .usage
            .entry(account.clone())
            .or_insert_with(|| Usage { open: 0, next_send_at: Arc::new(Mutex::new(now)) });
        if usage.open >= limit {
            return None;
        }
        usage.open += 1;
        let rate_limiter = (events_per_second > 0)
            .then(|| RateLimiter { events_per_second, next_send_at: usage.next_send_at.clone() });
        Some(Permit { quota: Some((self.clone(), account)), rate_limiter })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((quotas, account)) = &self.quota
            && let Some(usage) = quotas.0.lock().usage.get_mut(account)
        {
            usage.open -= 1;
        }
    }
}

impl RateLimiter {
    /// The most events that one write should have.
    pub fn max_events_per_write(&self) -> u64 {
        (f64::from(self.events_per_second) * BURST.as_secs_f64()).ceil() as u64
    }

    /// Reserves capacity for the events, and returns when they may be sent. Connections are served
    /// first come, first served.
    pub fn reserve(&self, events: u64) -> Instant {
        let mut next_send_at = self.next_send_at.lock();
        let now = Instant::now();
        // Allow a small burst, to make up for timers that fire late.
        let start = (*next_send_at).max(now.checked_sub(BURST).unwrap_or(now));
        *next_send_at =
            start + Duration::from_secs_f64(events as f64 / f64::from(self.events_per_second));
        start
    }
}

/// The address that limits are counted under. For IPv6 it is the /64, since one client commonly has
/// all of it.
pub fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
