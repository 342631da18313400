//! Counts the replays that are under way, which decides how they read and how much each may hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::parts::Parts;

/// Up to this many replays of one part, each keeps readers of its own and copies nothing.
const MAX_SEPARATE_REPLAYS: usize = 2;

/// One stream's.
pub struct ReplayCounts {
    by_part: [AtomicUsize; Parts::COUNT as usize],
    of_all_streams: Arc<AtomicUsize>,
}

/// Counts as one replay until it is dropped.
pub struct CountedReplay {
    counts: Arc<ReplayCounts>,
    parts: Vec<u32>,
}

impl ReplayCounts {
    pub fn new(of_all_streams: Arc<AtomicUsize>) -> Arc<Self> {
        Arc::new(Self { by_part: Default::default(), of_all_streams })
    }

    pub fn add(self: &Arc<Self>, parts: Parts) -> CountedReplay {
        let replay = CountedReplay { counts: self.clone(), parts: parts.list() };
        for count in replay.of_own_parts().chain([&*self.of_all_streams]) {
            count.fetch_add(1, Ordering::Relaxed);
        }
        replay
    }
}

impl CountedReplay {
    pub fn is_in_crowd(&self) -> bool {
        self.of_own_parts().any(|count| count.load(Ordering::Relaxed) > MAX_SEPARATE_REPLAYS)
    }

    pub fn total(&self) -> usize {
        self.counts.of_all_streams.load(Ordering::Relaxed).max(1)
    }

    fn of_own_parts(&self) -> impl Iterator<Item = &AtomicUsize> {
        self.parts.iter().map(|part| &self.counts.by_part[*part as usize])
    }
}

impl Drop for CountedReplay {
    fn drop(&mut self) {
        for count in self.of_own_parts().chain([&*self.counts.of_all_streams]) {
            count.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
