//! Finds keys in an index's runs.

use std::collections::BTreeMap;
use std::ops::Range;

use roaring::RoaringTreemap;

use super::runs::{Offsets, Posting, Run, Runs, page_key, postings};
use super::{KeyRange, UNKNOWN};
use crate::log::{OffsetRanges, Partition};
use crate::sidecar::{ProcessedRanges, StoreError, StoreSnapshot};

/// The cost of reading a page, in offsets of a lookup's budget.
const PAGE_COST: u64 = 16;

pub type Postings = BTreeMap<Partition, RoaringTreemap>;

/// A snapshot of an index.
pub struct Index {
    pub processed: ProcessedRanges,
    id: u64,
    runs: Runs,
    stored: StoreSnapshot,
}

impl Index {
    pub fn open(id: u64, stored: &StoreSnapshot) -> Result<Self, StoreError> {
        let processed = stored.processed(id)?;
        Ok(Self { processed, id, runs: Runs::load(id, stored)?, stored: stored.clone() })
    }

    pub(super) fn is_multi_valued(&self) -> bool {
        self.runs.is_multi_valued
    }

    /// Finds the offsets in `within` that have one of the keys, and possibly some outside it.
    /// Returns `None` if the budget runs out.
    pub fn find(
        &self,
        keys: &[KeyRange],
        within: &OffsetRanges,
        budget: &mut u64,
    ) -> Result<Option<Postings>, StoreError> {
        let unknown = KeyRange::of(UNKNOWN);
        let mut found = Postings::new();
        for run in self.runs.runs.iter().filter(|run| overlaps(&run.offsets, within)) {
            for KeyRange(keys) in keys
                .iter()
                .chain(run.has_unknown.then_some(&unknown))
                .filter(|keys| !keys.0.is_empty())
            {
                if !self.find_in(run, keys, within, &mut found, budget)? {
                    return Ok(None);
                }
            }
        }
        Ok(Some(found))
    }

    /// Searches one run. Returns false if the budget runs out.
    fn find_in(
        &self,
        run: &Run,
        keys: &Range<Vec<u8>>,
        within: &OffsetRanges,
        found: &mut Postings,
        budget: &mut u64,
    ) -> Result<bool, StoreError> {
        let mut spend = |cost: u64| {
            if cost > *budget {
                return false;
            }
            *budget -= cost;
            true
        };
        let pages =
            page_key(self.id, run.number, &keys.start)..page_key(self.id, run.number + 1, b"");
        for pair in self.stored.range(pages) {
            let (_, page) = pair?;
            if !spend(PAGE_COST) {
                return Ok(false);
            }
            for posting in postings(&page) {
                let Posting { key, partition, offsets } = posting?;
                if *key >= *keys.end {
                    return Ok(true);
                } else if *key < *keys.start || !within.contains_key(&partition) {
                    continue;
                }
                let found = found.entry(partition).or_default();
                let count = match offsets {
                    Offsets::One(offset) => found.insert(offset).into(),
                    Offsets::Bitmap(bytes) => {
                        let bitmap = RoaringTreemap::deserialize_from(bytes)?;
                        *found |= &bitmap;
                        bitmap.len()
                    }
                };
                if !spend(count) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

fn overlaps(left: &OffsetRanges, right: &OffsetRanges) -> bool {
    left.iter().any(|(partition, left)| {
        right.get(partition).is_some_and(|right| left.start < right.end && right.start < left.end)
    })
}
