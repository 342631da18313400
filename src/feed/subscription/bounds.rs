//! Applies the options that depend on the cut at which a response's backlog ends: `until`,
//! `latest`, `order` and `last`.

use std::sync::Arc;

use crate::feed::Positions;
use crate::feed::backlog::Backlog;
use crate::feed::last::Search;
use crate::feed::start::{Options, Start, Until};
use crate::feed::stream_feed::Feed;
use crate::feed::view_spec::ViewKey;
use crate::log::{Cut, LogError, Offset, OffsetRanges};
use crate::sidecar::state::{Keep, StateReader, StateSkip};

#[derive(Default)]
pub struct Bounds {
    pub until: Option<Positions>,
    pub backlog: Option<Box<Backlog>>,
    pub looked_back_to_ms: Option<i64>,
}

impl Bounds {
    /// With `last`, this moves the start.
    pub async fn resolve(
        feed: &Feed,
        options: &Options,
        view: &ViewKey,
        start: &mut Start,
    ) -> Result<Self, LogError> {
        let mut bounds = Self::default();
        if options.until.is_none() && !options.treats_backlog() {
            return Ok(bounds);
        }
        let snapshot = start.live.snapshot.clone();
        // A key's current event may be in another connection's partitions.
        let partitions = if options.latest {
            snapshot.partitions.iter().map(|(partition, _)| partition).collect()
        } else {
            start.position.offsets.keys().copied().collect()
        };
        let until = options.until.unwrap_or(Until::Now);
        let end = until.resolve(feed, &snapshot, partitions, options.now_ms).await?;
        if options.until.is_some() {
            bounds.until = Some(start.positions(&end));
        }

        let last = if options.cursor.is_none() { options.last } else { None };
        let mut state = None;
        if options.latest {
            let key = feed.sidecar.require_state_key(&feed.stream, "latest").await?;
            let mut offsets = start.position.offsets.iter();
            if last.is_some() || offsets.any(|(partition, offset)| *offset < end[partition]) {
                state = Some(
                    StateReader::open(&feed.sidecar, &feed.reader, key, &snapshot, &end).await?,
                );
            }
        }
        if let Some(count) = last {
            let search = Search { feed, snapshot: &snapshot, view, state: state.as_ref() };
            let found = search.find(searchable(options, start, &end), count).await?;
            if found.count == count {
                // What has expired was not needed.
                start.gaps.retain(|gap| !found.start.contains_key(&gap.partition));
            }
            start.position.offsets.extend(found.start);
            bounds.looked_back_to_ms = found.looked_back_to_ms;
        }
        if options.treats_backlog() {
            let state_skip =
                state.map(|state| Arc::new(StateSkip::new(state, Keep::AllButSuperseded)));
            let is_ordered = options.is_ordered || options.last.is_some();
            bounds.backlog = Some(Box::new(Backlog { end, state_skip, is_ordered }));
        }
        Ok(bounds)
    }
}

/// Where `last` looks: back to `since` if there is one, and not in partitions that resume at an
/// offset.
fn searchable(options: &Options, start: &Start, end: &Cut) -> OffsetRanges {
    let mut ranges = OffsetRanges::new();
    for (&partition, &offset) in &start.position.offsets {
        if options.offsets.contains_key(&partition) {
            continue;
        }
        let has_time =
            options.since.is_some() || options.since_per_partition.contains_key(&partition);
        let from = if has_time { offset } else { Offset(0) };
        ranges.insert(partition, from..end[&partition].max(from));
    }
    ranges
}
