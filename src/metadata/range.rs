//! Turns the times and cuts of a request into offsets.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{MetadataError, StreamSummaries};
use crate::event::time::now_ms;
use crate::feed::Until;
use crate::log::{Cut, LogError, Offset, OffsetRanges, Partition};
use crate::streams::Stream;

/// A range as a request gives it. All the bounds that are set apply together.
#[derive(Clone, Debug, Default)]
pub struct RangeRequest {
    pub since: Option<i64>,
    pub until: Option<Until>,
    pub from: Option<Cut>,
    pub to: Option<Cut>,
}

pub async fn cut(stream: &Arc<Stream>, time_ms: i64) -> Result<Value, MetadataError> {
    // The summaries cover only the log, so the topic's reader finds the cut if records may be archived.
    let summaries = StreamSummaries::open(stream, None).await?;
    let has_archived_records = stream.reader.archive.is_some()
        && summaries.topic.ranges().values().any(|in_log| in_log.start.0 > 0);
    let cut = if has_archived_records {
        let times = summaries.topic.partitions.iter().map(|(partition, _)| (partition, time_ms));
        stream.reader.cut_at(&summaries.topic, times.collect(), now_ms()).await?.0
    } else {
        summaries.cut_at(time_ms).await?
    };
    Ok(json!({"cut": cut, "record_lag": 0}))
}

impl StreamSummaries {
    /// Resolves the request to the offsets of it that are still in the log.
    pub(super) async fn resolve(&self, request: &RangeRequest) -> Result<OffsetRanges, LogError> {
        let since = match request.since {
            Some(time_ms) => Some(self.cut_at(time_ms).await?),
            None => None,
        };
        let until = match request.until {
            Some(Until::Time(time_ms)) => Some(self.cut_at(time_ms).await?),
            Some(Until::Now) | None => None,
        };
        let at = |cut: &Option<Cut>, partition| {
            cut.as_ref().and_then(|cut| cut.get(&partition).copied())
        };
        let is_included = |partition: &Partition| {
            request.from.is_none()
                || request.to.is_none()
                || at(&request.from, *partition).or(at(&request.to, *partition)).is_some()
        };
        let partitions =
            self.topic.partitions.iter().map(|(partition, _)| partition).filter(is_included);
        let ranges = partitions.map(|partition| {
            let in_log = self.topic.offsets(partition)?;
            let start = at(&request.from, partition)
                .max(at(&since, partition))
                .unwrap_or_default()
                .clamp(in_log.start, in_log.end);
            let end = [at(&request.to, partition), at(&until, partition)]
                .into_iter()
                .flatten()
                .fold(in_log.end, Offset::min);
            Ok((partition, start..end.max(start)))
        });
        ranges.collect()
    }

    /// For each partition, the first record with a timestamp at or after the time, or else the end
    /// offset.
    async fn cut_at(&self, time_ms: i64) -> Result<Cut, LogError> {
        let all = self.topic.all_offsets()?;
        let search = self.run_blocking(move |_, tallies| {
            let mut cut = Cut::new();
            let mut unresolved = Vec::new();
            for (partition, in_log) in all.iter() {
                let found = tallies.first_at(partition, in_log, time_ms)?;
                cut.insert(partition, found.map_or(in_log.end, |entry| entry.offset));
                if found.is_none() && tallies.clamp(partition, in_log).end < in_log.end {
                    unresolved.push((partition, time_ms));
                }
            }
            Ok((cut, unresolved))
        });
        let (mut cut, unresolved) = search.await?;
        // Ask the log about records that the sidecar has not processed yet.
        if !unresolved.is_empty() {
            cut.extend(self.stream.reader.cut_in_log(&self.topic, unresolved).await?);
        }
        Ok(cut)
    }
}
