//! An LRU cache of data fetched or decoded from the archive's files, bounded in bytes.
//!
//! Readers keep no state between slices, and partitions share pages. Without the cache, a page
//! would be decompressed many times.

use std::any::Any;
use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;

use super::error::Result;

const ENTRY_OVERHEAD: usize = 256;

/// A file's id, and a part of that file.
pub type Key = (u128, Part);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Block(u64),
    Footer,
    Rows { group: usize },
    Page { group: usize, leaf: usize, first_row: usize },
    Rebuilt { group: usize, first_row: usize, needs: u64 },
}

pub struct Cache {
    capacity: usize,
    state: Mutex<State>,
}

struct State {
    entries: LruCache<Key, (Arc<dyn Any + Send + Sync>, usize)>,
    bytes: usize,
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::new(State { entries: LruCache::new_unbounded(), bytes: 0 }) }
    }

    /// On a miss, calls `load`, which returns the value and its size in bytes.
    pub fn get_or_load<T: Any + Send + Sync>(
        &self,
        key: Key,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let found = self.state.lock().entries.get(&key).map(|(value, _)| value.clone());
        if let Some(Ok(value)) = found.map(Arc::downcast) {
            return Ok(value);
        }
        let (value, bytes) = load()?;
        let value = Arc::new(value);
        let bytes = bytes + ENTRY_OVERHEAD;
        let mut state = self.state.lock();
        let replaced = state.entries.insert(key, (value.clone(), bytes));
        state.bytes = state.bytes + bytes - replaced.map_or(0, |(_, bytes)| bytes);
        while state.bytes > self.capacity && state.entries.len() > 1 {
            state.bytes -= state.entries.remove_lru().map_or(0, |(_, (_, bytes))| bytes);
        }
        Ok(value)
    }
}
