//! Reads one slice for a subscription, passing over what an index or the state rules out. The
//! topic's reader decides whether it comes from the cache, the log or the archive.

use std::ops::Range;
use std::sync::Arc;

use super::framer::Framer;
use super::index_skip::IndexSkip;
use super::ring::Ring;
use super::slice::{Oversize, Slice};
use super::stream_feed::Feed;
use super::view_spec::ViewSpec;
use crate::log::{LogError, Offset, OffsetRanges, Partition};
use crate::sidecar::state::StateSkip;
use crate::topic::{CacheUse, ReadOptions};

#[derive(Clone)]
pub struct Fetcher {
    pub feed: Arc<Feed>,
    spec: Arc<ViewSpec>,
    /// The top-level fields that the view and the standing filter need. `None` for all.
    fields: Option<Arc<[String]>>,
    pub index_skip: Option<Arc<IndexSkip>>,
    state_skip: Option<Arc<StateSkip>>,
}

pub struct Fetch {
    pub ranges: OffsetRanges,
    /// Whether others are likely to want the same offsets.
    pub is_in_crowd: bool,
    pub wanted_weight: usize,
    /// The memory to wait for first. `None` counts the slice against the budget without waiting.
    pub reserved_bytes: Option<usize>,
    pub oversize: Oversize,
}

impl Fetcher {
    pub fn new(feed: &Arc<Feed>, framer: &Framer, state_skip: Option<Arc<StateSkip>>) -> Self {
        Self {
            index_skip: IndexSkip::new(feed, framer),
            fields: needed_fields(feed, &framer.spec),
            feed: feed.clone(),
            spec: framer.spec.clone(),
            state_skip,
        }
    }

    /// To be run as a task of its own, so that it gives its reader back whatever the client's
    /// socket does.
    pub async fn fetch(self, fetch: Fetch) -> Result<Slice, LogError> {
        let Self { feed, spec, fields, index_skip, state_skip } = self;
        let mut ranges = fetch.ranges;
        let mut stride = None;
        let mut kept = Default::default();
        if let Some(index_skip) = index_skip {
            ranges = index_skip.narrow(ranges).await;
            stride = Some(index_skip.stride);
        }
        if let Some(state_skip) = state_skip {
            (ranges, kept) = state_skip.narrow(ranges).await?;
            stride = Some(state_skip.state.stride);
        }

        let budget = &feed.context.budget;
        let charge = match fetch.reserved_bytes {
            Some(bytes) => budget.reserve(bytes).await,
            None => budget.charge(fetch.wanted_weight),
        };
        let scanner = feed.sidecar.scanner.clone();
        let mut slice =
            Slice::new(spec.clone(), feed.metrics.clone(), scanner, fetch.wanted_weight, charge);
        slice.kept = kept;
        slice.oversize = fetch.oversize;
        let mut options =
            ReadOptions { fields, ..ReadOptions::new(&feed.context.replay_pool, CacheUse::Read) };
        if let Some(stride) = stride {
            for (&partition, range) in &ranges {
                slice.pass(partition, range.start);
            }
            ranges.retain(|_, range| !range.is_empty());
            // One fetch brings each of these, so reading ahead would be wasted.
            let is_short = |range: &Range<Offset>| range.start.distance_to(range.end) <= stride;
            if ranges.values().all(is_short) {
                options.pool = feed.sidecar.context.probe_pool.clone();
            }
        } else if fetch.is_in_crowd {
            // A fill pays only for clients that read every record.
            options.cache = CacheUse::ReadAndFill;
        }
        if !ranges.is_empty() {
            let outcome;
            (slice, outcome) = feed.reader.read(&spec.snapshot, ranges, &options, slice).await;
            outcome?;
        }
        slice.finish();
        Ok(slice)
    }

    /// The offsets from the subscription's position to the ring's head, in those of the partitions
    /// that can be read now. A range ends before skipped offsets, so that the subscription reports
    /// them.
    pub fn fetchable_ranges(
        &self,
        ring: &Ring,
        framer: &Framer,
        partitions: impl Iterator<Item = Partition>,
    ) -> OffsetRanges {
        let reader = &self.feed.reader;
        let mut ranges = OffsetRanges::new();
        let Some(snapshot) = reader.topic.last_snapshot() else { return ranges };
        let head = ring.head();
        for partition in partitions {
            let mut range = framer.position[partition]..head[partition].min(framer.stop(partition));
            if let Some(skipped) = reader.topic.faults.first_skipped(partition, &range) {
                range.end = skipped.start;
            }
            let must_wait = snapshot.offsets(partition).is_err()
                || framer.is_unchecked(partition)
                || reader.unreadable_at(partition, range.start).is_some();
            if !must_wait && !range.is_empty() {
                ranges.insert(partition, range);
            }
        }
        ranges
    }
}

fn needed_fields(feed: &Feed, spec: &ViewSpec) -> Option<Arc<[String]>> {
    let tested = spec.key.filter.paths().chain(feed.sidecar.scanner.filter.paths());
    let tested = tested.chain(spec.key.removals.iter().flat_map(|key| key.paths()));
    let mut names = spec.key.projection.top_level_names()?;
    names.extend(tested.flat_map(|path| path.top_level_names()));
    Some(names.into())
}
