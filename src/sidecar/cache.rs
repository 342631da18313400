//! Caches small stored values that never change. A walk through the summary levels reads dozens of
//! them for each partition.

use fjall::Slice;
use parking_lot::Mutex;

const MAX_BYTES: usize = 16 << 20;
const ENTRY_OVERHEAD: usize = 128;

/// One cache serves all topics. It is cleared when it is full.
#[derive(Default)]
pub struct SummaryCache(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    /// By namespace number and key.
    values: foldhash::HashMap<(u64, Vec<u8>), Slice>,
    bytes: usize,
}

impl SummaryCache {
    pub fn get(&self, key: &(u64, Vec<u8>)) -> Option<Slice> {
        self.0.lock().values.get(key).cloned()
    }

    pub fn insert(&self, key: (u64, Vec<u8>), value: &[u8]) {
        let mut inner = self.0.lock();
        if inner.bytes > MAX_BYTES {
            *inner = Inner::default();
        }
        inner.bytes += ENTRY_OVERHEAD + value.len();
        // Copy the value, because the store's slice keeps a whole block of its file in memory.
        inner.values.insert(key, value.into());
    }
}
