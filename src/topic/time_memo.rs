//! Remembers where recent times lie in the log, so that a crowd that resumes by time need not ask
//! the brokers one by one. A later time is found by reading on in the block cache.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::cache::{BlockCache, Key};
use super::version::TopicVersion;
use crate::log::{Offset, Partition, TopicSnapshot};

/// For each topic. A lookup takes a broker milliseconds.
const MAX_LOOKUPS: usize = 4;
/// For each partition.
const MAX_TIMES: usize = 64;
const MAX_SEARCH_BYTES: usize = 8 << 20;
/// Requests count as a crowd for this long after one has had to queue.
const CROWD_TIME: Duration = Duration::from_secs(5);

pub struct TimeMemo {
    /// The brokers' lookups that are under way.
    lookups: Semaphore,
    last_queued: Mutex<Option<Instant>>,
    known: Mutex<HashMap<Partition, Known>>,
}

/// Times that lay within the log while it had this start offset.
struct Known {
    key: Key,
    log_start: Offset,
    /// Every record before the offset is stamped before the time.
    offsets: BTreeMap<i64, Offset>,
}

impl Default for TimeMemo {
    fn default() -> Self {
        Self {
            lookups: Semaphore::new(MAX_LOOKUPS),
            last_queued: Mutex::default(),
            known: Mutex::default(),
        }
    }
}

impl TimeMemo {
    pub async fn lookup_permit(&self) -> Option<SemaphorePermit<'_>> {
        if self.lookups.available_permits() == 0 {
            *self.last_queued.lock() = Some(Instant::now());
        }
        self.lookups.acquire().await.ok()
    }

    pub fn has_crowd(&self) -> bool {
        self.last_queued.lock().is_some_and(|when| when.elapsed() < CROWD_TIME)
    }

    /// Call it only if no expired record is stamped at or after the time.
    pub fn remember(
        &self,
        (version, snapshot): (&TopicVersion, &TopicSnapshot),
        partition: Partition,
        time_ms: i64,
        offset: Offset,
    ) {
        let Ok(log) = snapshot.offsets(partition) else { return };
        let empty = || Known {
            key: Key::new(version, partition),
            log_start: log.start,
            offsets: BTreeMap::new(),
        };
        let mut all = self.known.lock();
        let known = all.entry(partition).or_insert_with(empty);
        if !known.holds(&Key::new(version, partition), log.start) {
            *known = empty();
        }
        if known.offsets.len() >= MAX_TIMES {
            // At random, so that both early and recent times stay.
            let time = known.offsets.keys().nth(fastrand::usize(..MAX_TIMES)).copied();
            known.offsets.retain(|other, _| Some(*other) != time);
        }
        known.offsets.insert(time_ms, offset);
    }

    /// The first record at or after the time, or else the end offset. If this has an answer, no
    /// record after the time has expired.
    pub fn find(
        &self,
        cache: &BlockCache,
        (version, snapshot): (&TopicVersion, &TopicSnapshot),
        partition: Partition,
        time_ms: i64,
    ) -> Option<Offset> {
        let log = snapshot.offsets(partition).ok()?;
        let key = Key::new(version, partition);
        let mut offset = {
            let all = self.known.lock();
            let known = all.get(&partition).filter(|known| known.holds(&key, log.start))?;
            *known.offsets.range(..=time_ms).next_back()?.1
        };
        for block in cache.get(&key, &(offset..log.end), MAX_SEARCH_BYTES) {
            if let Some(found) = block.first_at(offset, time_ms) {
                return Some(found.min(log.end));
            }
            offset = block.offsets.end;
        }
        (offset >= log.end).then_some(log.end)
    }
}

impl Known {
    fn holds(&self, key: &Key, log_start: Offset) -> bool {
        self.key == *key && self.log_start == log_start
    }
}
