//! A cache of data fetched or decoded from the archive's files, bounded in bytes.
//!
//! Readers keep no state between slices, and partitions share pages. Without the cache, a page
//! would be decompressed many times.

use std::any::Any;
use std::sync::Arc;

use quick_cache::{OptionsBuilder, Weighter, sync};

use super::error::Result;

const ENTRY_OVERHEAD: usize = 256;
const TYPICAL_ENTRY_BYTES: usize = 64 << 10;

/// A file's id, and a part of that file.
pub type Key = (u128, Part);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Block(u64),
    Trailer,
    Footer,
    Rows { group: usize },
    Page { group: usize, leaf: usize, first_row: usize },
    Rebuilt { group: usize, first_row: usize, needs: u64 },
}

pub struct Cache(sync::Cache<Key, Entry, BySize>);

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

#[derive(Clone)]
struct BySize;

impl Cache {
    pub fn new(capacity: usize) -> Result<Self> {
        let options = OptionsBuilder::new()
            .weight_capacity(capacity as u64)
            .estimated_items_capacity(capacity / TYPICAL_ENTRY_BYTES + 1)
            // An entry must fit into a shard, and a page has several MiB.
            .shards(1)
            // The default leaves 3% for new entries, which is less than the pages of one scan.
            .hot_allocation(0.5)
            .build()?;
        Ok(Self(sync::Cache::with_options(options, BySize, Default::default(), Default::default())))
    }

    /// On a miss, calls `load`, which returns the value and its size in bytes. Callers do not wait
    /// for each other's loads, because in an outage their timeouts would add up.
    pub fn get_or_load<T: Any + Send + Sync>(
        &self,
        key: Key,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        if let Some(Ok(value)) = self.0.get(&key).map(|entry| entry.value.downcast()) {
            return Ok(value);
        }
        let (value, bytes) = load()?;
        let value = Arc::new(value);
        self.0.insert(key, Entry { value: value.clone(), bytes });
        Ok(value)
    }

    pub fn remove(&self, key: Key) {
        self.0.remove(&key);
    }
}

impl Weighter<Key, Entry> for BySize {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        (entry.bytes + ENTRY_OVERHEAD) as u64
    }
}
