//! Chooses a reader's `fetch.wait.max.ms`.
//!
//! A new assignment waits behind the fetch before it, so a replay reader's wait should be short.
//! But before Kafka 3.8, a broker gives up a read from tiered storage after that same wait, and
//! answers with nothing. A replay reader only asks for offsets that exist, so silence means that.

use std::time::{Duration, Instant};

use crate::log::Purpose;

pub const LIVE: Duration = Duration::from_millis(500);
/// Each wait, and the silence after which the next is tried.
const REPLAY: [(Duration, Duration); 3] = [
    (Duration::from_millis(5), Duration::from_millis(1500)),
    (Duration::from_millis(500), Duration::from_secs(3)),
    // It must stay below `socket.timeout.ms`.
    (Duration::from_secs(5), Duration::MAX),
];
/// The silence may have had another cause, or the reader may have moved on to local records.
const RESET_AFTER: Duration = Duration::from_secs(300);

pub struct FetchWait {
    purpose: Purpose,
    is_set_by_operator: bool,
    /// An index into `REPLAY`.
    level: usize,
    silence: Duration,
    changed: Instant,
}

impl FetchWait {
    pub fn new(purpose: Purpose, is_set_by_operator: bool) -> Self {
        Self {
            purpose,
            is_set_by_operator,
            level: 0,
            silence: Duration::ZERO,
            changed: Instant::now(),
        }
    }

    pub fn current(&self) -> Duration {
        if self.purpose == Purpose::Live { LIVE } else { REPLAY[self.level].0 }
    }

    pub fn note_activity(&mut self) {
        self.silence = Duration::ZERO;
    }

    /// Adds to the time for which fetches have brought nothing. Returns whether the wait has grown.
    pub fn grow_after_silence(&mut self, more: Duration) -> bool {
        if self.purpose == Purpose::Live || self.is_set_by_operator {
            return false;
        }
        self.silence += more;
        if self.silence < REPLAY[self.level].1 {
            return false;
        }
        self.set_level(self.level + 1);
        true
    }

    /// Returns whether the wait is short again.
    pub fn reset_if_due(&mut self) -> bool {
        if self.level == 0 || self.changed.elapsed() < RESET_AFTER {
            return false;
        }
        self.set_level(0);
        true
    }

    fn set_level(&mut self, level: usize) {
        self.level = level;
        self.silence = Duration::ZERO;
        self.changed = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The wait in milliseconds after each further second of silence.
    fn waits(mut wait: FetchWait) -> Vec<u128> {
        let after_a_second = |_| {
            wait.grow_after_silence(Duration::from_secs(1));
            wait.current().as_millis()
        };
        (0..7).map(after_a_second).collect()
    }

    #[test]
    fn only_a_replay_reader_waits_longer_after_silence() {
        assert_eq!(
            waits(FetchWait::new(Purpose::Replay, false)),
            [5, 500, 500, 500, 5000, 5000, 5000]
        );
        assert_eq!(waits(FetchWait::new(Purpose::Replay, true)), [5; 7]);
        assert_eq!(waits(FetchWait::new(Purpose::Live, false)), [500; 7]);
    }

    #[test]
    fn records_end_the_silence() {
        let mut wait = FetchWait::new(Purpose::Replay, false);
        for _ in 0..5 {
            assert!(!wait.grow_after_silence(Duration::from_secs(1)));
            wait.note_activity();
        }
    }
}
