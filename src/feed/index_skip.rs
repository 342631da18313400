//! Lets a filtered replay pass over the offsets at which an index knows of no match.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::framer::Framer;
use super::stream_feed::Feed;
use crate::event::Filter;
use crate::log::{Offset, OffsetRanges, Partition};
use crate::sidecar::index::Candidates;
use crate::sidecar::{Progress, Sidecar};

/// Each replaying client holds its candidates, so an index that yields more is passed over.
pub const MAX_CANDIDATES: u64 = 100_000;

/// A stride is about one fetch.
const SHORT_STRIDES: u64 = 4;

pub struct IndexSkip {
    sidecar: Arc<Sidecar>,
    progress: Arc<Progress>,
    filter: Arc<Filter>,
    within: OffsetRanges,
    pub stride: u64,
    /// Looked up once. What the index has not covered by then is read.
    candidates: OnceCell<BTreeMap<Partition, Candidates>>,
}

impl IndexSkip {
    /// `None` if no index bears on the filter.
    pub fn new(feed: &Feed, framer: &Framer) -> Option<Arc<Self>> {
        let filter = framer.spec.key.filter.clone();
        let progress = feed.sidecar.progress(&framer.spec.snapshot)?;
        if !framer.spec.key.wants_only_matches() || !progress.has_index_for(&filter) {
            return None;
        }
        let within = framer
            .unfinished()
            .map(|partition| (partition, framer.position[partition]..Offset::MAX))
            .collect();
        Some(Arc::new(Self {
            stride: progress.stride(&*feed.sidecar.context.log),
            sidecar: feed.sidecar.clone(),
            progress,
            filter,
            within,
            candidates: OnceCell::new(),
        }))
    }

    /// Whether one shared fetch of the ranges is cheaper than an index lookup for each client.
    pub fn is_short(&self, ranges: &OffsetRanges) -> bool {
        let limit = self.stride.saturating_mul(SHORT_STRIDES);
        ranges.values().all(|range| range.start.distance_to(range.end) <= limit)
    }

    /// For each range, the first offsets that must be read. An empty result lies at the range's end.
    pub async fn narrow(self: &Arc<Self>, ranges: OffsetRanges) -> OffsetRanges {
        let look_up = async || {
            let own = self.clone();
            let select = move || {
                let predicate = own.sidecar.predicate_for(&own.progress, &own.filter);
                own.sidecar.select(&own.progress, &predicate, &own.within, MAX_CANDIDATES)
            };
            tokio::task::spawn_blocking(select).await.unwrap_or_default()
        };
        let candidates = self.candidates.get_or_init(look_up).await;
        let narrow =
            |(partition, range): (Partition, Range<Offset>)| match candidates.get(&partition) {
                Some(found) if self.within[&partition].start <= range.start => (
                    partition,
                    found.spans.next_range(&range, self.stride).unwrap_or(range.end..range.end),
                ),
                _ => (partition, range),
            };
        ranges.into_iter().map(narrow).collect()
    }
}
