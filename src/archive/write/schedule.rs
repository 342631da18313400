//! Decides when a round is due.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::event::time::now_ms;
use crate::topic::Tail;

pub struct Schedule {
    interval: Duration,
    /// This much new data starts a round early, while the block cache still has it. Otherwise the
    /// broker would have to send it again. With more, it is too late, and small commits gain nothing.
    early_round_bytes: Range<u64>,
    /// When this replica last finished a round, even one with nothing to commit.
    last_round: Option<Instant>,
    /// The time of the last commit seen, by any replica. 0 if there is none.
    committed_ms: i64,
    /// What tails have read since the last round began, or another replica's commit was seen.
    new_bytes: u64,
    /// The tail at the last poll, and how much it had read.
    tail: Weak<Tail>,
    tail_bytes: u64,
}

impl Schedule {
    pub fn new(config: &Config) -> Self {
        let cache_bytes = config.memory.block_cache() as u64;
        Self {
            interval: config.archive.interval.0,
            early_round_bytes: cache_bytes / 4..cache_bytes,
            last_round: None,
            committed_ms: 0,
            new_bytes: 0,
            tail: Weak::new(),
            tail_bytes: 0,
        }
    }

    /// Call it at each poll.
    pub fn observe(&mut self, tail: &Arc<Tail>, committed_ms: i64) {
        if self.tail.as_ptr() != Arc::as_ptr(tail) {
            self.tail = Arc::downgrade(tail);
            self.tail_bytes = 0;
        }
        let tail_bytes = tail.bytes_read();
        self.new_bytes += tail_bytes - self.tail_bytes;
        self.tail_bytes = tail_bytes;
        if committed_ms != self.committed_ms {
            self.committed_ms = committed_ms;
            self.new_bytes = 0;
        }
    }

    pub fn is_due(&self) -> bool {
        // A stream's first records do not wait for the interval.
        if self.committed_ms == 0 || self.early_round_bytes.contains(&self.new_bytes) {
            return true;
        }
        let since_commit = Duration::from_millis(now_ms().abs_diff(self.committed_ms));
        since_commit >= self.interval
            && self.last_round.is_none_or(|when| when.elapsed() >= self.interval)
    }

    pub fn finish_round(&mut self, committed_ms: i64) {
        self.last_round = Some(Instant::now());
        self.committed_ms = committed_ms;
        self.new_bytes = 0;
    }
}
