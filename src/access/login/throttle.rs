//! Slows the guessing of passwords.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

const DELAY: Duration = Duration::from_secs(1);
/// Wikimedia's Python client gives up after five seconds.
const MAX_WAIT: Duration = Duration::from_secs(3);
const MAX_ENTRIES: usize = 100_000;

/// For each address and user name, when its next attempt may be answered.
#[derive(Default)]
pub struct Throttle(Mutex<HashMap<(IpAddr, u64), Instant>>);

impl Throttle {
    /// Returns when to answer an attempt, or `None` if too many are waiting. A correct password
    /// also waits behind wrong ones, since parallel guesses could otherwise bypass the delay.
    pub fn schedule(&self, address: IpAddr, name: &str, has_failed: bool) -> Option<Instant> {
        let now = Instant::now();
        let key = (address, xxh3_64(name.as_bytes()));
        let mut entries = self.0.lock();
        if entries.len() >= MAX_ENTRIES {
            entries.retain(|_, free_at| *free_at > now);
        }
        let respond_at = entries.get(&key).map_or(now, |free_at| now.max(*free_at));
        if respond_at > now + MAX_WAIT || entries.len() >= MAX_ENTRIES {
            return None;
        }
        if !has_failed {
            return Some(respond_at);
        }
        entries.insert(key, respond_at + DELAY);
        Some(respond_at + DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_queue_up_and_delay_only_their_own_name_and_address() {
        let throttle = Throttle::default();
        let start = Instant::now();
        let wait = |host, name, has_failed| {
            let respond_at = throttle.schedule(IpAddr::from([192, 0, 2, host]), name, has_failed);
            respond_at.map(|respond_at| (respond_at - start).as_secs())
        };
        assert_eq!(wait(1, "app", false), Some(0));
        assert_eq!(wait(1, "app", true), Some(1));
        assert_eq!(wait(1, "app", false), Some(1));
        assert_eq!([2, 3, 4].map(|_| wait(1, "app", true)), [Some(2), Some(3), Some(4)]);
        assert_eq!([true, false].map(|has_failed| wait(1, "app", has_failed)), [None, None]);
        assert_eq!([wait(1, "other", false), wait(2, "app", false)], [Some(0), Some(0)]);
    }
}
