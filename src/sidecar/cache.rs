//! Caches small stored values that never change. A walk through the summary levels reads dozens of
//! them for each partition.

use fjall::Slice;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

const MAX_BYTES: usize = 16 << 20;
const ENTRY_OVERHEAD: usize = 128;
const TYPICAL_ENTRY_BYTES: usize = 512;

/// A namespace's number, and a key in it.
type Key = (u64, Vec<u8>);

/// One cache serves all topics.
pub type SummaryCache = Cache<Key, Slice, ByteWeighter>;

#[derive(Clone)]
pub struct ByteWeighter;

impl Weighter<Key, Slice> for ByteWeighter {
    fn weight(&self, _: &Key, value: &Slice) -> u64 {
        (ENTRY_OVERHEAD + value.len()) as u64
    }
}

pub fn summary_cache() -> SummaryCache {
    Cache::with_weighter(MAX_BYTES / TYPICAL_ENTRY_BYTES, MAX_BYTES as u64, ByteWeighter)
}
