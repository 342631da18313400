//! Finds an edition's collections, and divides each into chunks, from the state alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::edition::Edition;
use super::file::Boundaries;
use crate::articles::Collection;
use crate::log::{LogError, Offset, OffsetRanges, Partition};

const MAX_COLLECTIONS: usize = 100_000;

/// By identifier.
pub type Plan = BTreeMap<String, Arc<CollectionPlan>>;

#[derive(Clone)]
pub struct CollectionPlan {
    pub id: u64,
    pub collection: Collection,
    pub boundaries: Boundaries,
}

#[derive(Default)]
struct Division {
    boundaries: Boundaries,
    last_chunk_bytes: usize,
}

pub async fn make(edition: &Edition) -> Result<Plan, LogError> {
    let state = edition.state().await?;
    let max_bytes = edition.config().export.chunk.0;
    let mut divisions: BTreeMap<u64, Division> = BTreeMap::new();
    for (partition, mut unread) in edition.ranges.clone() {
        while !unread.is_empty() {
            let listed;
            (listed, unread.start) = state.list(partition, unread.clone(), None).await?;
            for event in listed.iter().filter(|event| edition.has(partition, event)) {
                let division = divisions.entry(event.collection).or_default();
                division.add((partition, event.offset), event.line_bytes as usize, max_bytes);
            }
            if divisions.len() > MAX_COLLECTIONS {
                return Err(LogError::Refused(format!(
                    "{edition} has over {MAX_COLLECTIONS} pairs of wiki and namespace, which is the limit"
                )));
            }
        }
    }
    let collections = state.collections(divisions.keys().copied().collect()).await?;
    let plans = divisions.into_iter().zip(collections).map(|((id, division), collection)| {
        (
            collection.identifier(),
            Arc::new(CollectionPlan { id, collection, boundaries: division.boundaries }),
        )
    });
    Ok(plans.collect())
}

impl Division {
    fn add(&mut self, position: (Partition, Offset), bytes: usize, max_bytes: usize) {
        if self.last_chunk_bytes > 0 && self.last_chunk_bytes + bytes > max_bytes {
            self.boundaries.push(position);
            self.last_chunk_bytes = 0;
        }
        self.last_chunk_bytes += bytes;
    }
}

impl CollectionPlan {
    pub fn chunk_count(&self) -> usize {
        self.boundaries.len() + 1
    }

    /// A chunk's part of the edition's ranges. The parts of all chunks leave no offset out.
    pub fn ranges_of(&self, chunk: usize, all: &OffsetRanges) -> OffsetRanges {
        let from = chunk.checked_sub(1).map(|index| self.boundaries[index]);
        let to = self.boundaries.get(chunk).copied();
        let mut ranges = all.clone();
        if let Some((first, offset)) = from {
            ranges.retain(|partition, _| *partition >= first);
            ranges.entry(first).and_modify(|range| range.start = range.start.max(offset));
        }
        if let Some((last, offset)) = to {
            ranges.retain(|partition, _| *partition <= last);
            ranges.entry(last).and_modify(|range| range.end = range.end.min(offset));
        }
        ranges.retain(|_, range| !range.is_empty());
        ranges
    }
}
