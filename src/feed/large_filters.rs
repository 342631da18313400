//! Bounds the memory of filters with long lists of values. Equal ones are kept once.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::event::Filter;

/// A smaller filter is part of a connection's cost.
const MIN_BYTES: usize = 4096;

pub struct LargeFilters {
    pub limit_bytes: usize,
    /// Each with its size.
    in_use: Mutex<Vec<(Weak<Filter>, usize)>>,
}

impl LargeFilters {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, in_use: Mutex::default() }
    }

    /// The filter or an equal one, which counts for as long as it is used. `None` if it does not fit.
    pub fn admit(&self, filter: Arc<Filter>) -> Option<Arc<Filter>> {
        let bytes = filter.size_bytes();
        if bytes < MIN_BYTES {
            return Some(filter);
        }
        let mut in_use = self.in_use.lock();
        in_use.retain(|(other, _)| other.strong_count() > 0);
        let same_size = in_use.iter().filter(|(_, other_bytes)| *other_bytes == bytes);
        if let Some(equal) =
            same_size.filter_map(|(other, _)| other.upgrade()).find(|other| *other == filter)
        {
            return Some(equal);
        }
        let used: usize = in_use.iter().map(|(_, bytes)| bytes).sum();
        if used > 0 && used + bytes > self.limit_bytes {
            return None;
        }
        in_use.push((Arc::downgrade(&filter), bytes));
        Some(filter)
    }
}
