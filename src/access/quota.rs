//! Connection limits and event rate limits for each identity. Both apply per replica.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dashmap::DashMap;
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
    Downloads(Box<Account>),
}

#[derive(Default)]
pub struct Quotas {
    usage: DashMap<Account, Usage>,
    /// Idle accounts are removed when this many accounts have been added since the last time.
    sweep_after: AtomicUsize,
    added: AtomicUsize,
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
            return Some(Permit::unlimited());
        }
        // This locks every shard, so it must come before `entry`, which holds one.
        self.remove_idle_accounts();
        let mut usage = self.usage.entry(account.clone()).or_insert_with(|| {
            self.added.fetch_add(1, Ordering::Relaxed);
            Usage { open: 0, next_send_at: Arc::new(Mutex::new(Instant::now())) }
        });
        if usage.open >= limit {
            return None;
        }
        usage.open += 1;
        let rate_limiter = (events_per_second > 0)
            .then(|| RateLimiter { events_per_second, next_send_at: usage.next_send_at.clone() });
        Some(Permit { quota: Some((self.clone(), account)), rate_limiter })
    }

    /// Runs only once the map has about doubled, so that its cost for each account is constant.
    fn remove_idle_accounts(&self) {
        if self.added.load(Ordering::Relaxed) < self.sweep_after.load(Ordering::Relaxed) {
            return;
        }
        self.added.store(0, Ordering::Relaxed);
        let now = Instant::now();
        self.usage.retain(|_, usage| usage.open > 0 || *usage.next_send_at.lock() > now);
        self.sweep_after.store(self.usage.len() + 64, Ordering::Relaxed);
    }
}

impl Permit {
    pub fn unlimited() -> Self {
        Self { quota: None, rate_limiter: None }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((quotas, account)) = &self.quota
            && let Some(mut usage) = quotas.usage.get_mut(account)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: impl ToString) -> Account {
        Account::Key(name.to_string())
    }

    #[test]
    fn threads_that_race_get_no_more_permits_than_the_limit() {
        let quotas = Arc::<Quotas>::default();
        let acquire_all =
            || (0..500).filter_map(|name| quotas.acquire(key(name), 3, 0)).collect::<Vec<_>>();
        let permits: Vec<_> = std::thread::scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(acquire_all));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(permits.len(), 1500);
        drop(permits);
        assert_eq!(acquire_all().len(), 500);
    }

    #[tokio::test(start_paused = true)]
    async fn only_idle_accounts_are_forgotten() {
        let quotas = Arc::<Quotas>::default();
        let reserve = |events| {
            let permit = quotas.acquire(key("limited"), 1, 10).unwrap();
            permit.rate_limiter.as_ref().unwrap().reserve(events)
        };
        let _open = quotas.acquire(key("open"), 1, 0).unwrap();
        let start = reserve(100);
        for name in 0..1000 {
            quotas.acquire(key(name), 1, 0).unwrap();
        }
        assert!(quotas.usage.len() < 100);
        assert!(quotas.acquire(key("open"), 1, 0).is_none());
        assert_eq!(reserve(1), start + Duration::from_secs(10));
    }
}
