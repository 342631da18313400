//! Turns the times and cuts of a request into offsets.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{MetadataError, Survey};
use crate::feed::{Feed, Until};
use crate::history::{self, Ranges};
use crate::log::{Cut, LogError, Offset, Partition};

/// A range as a request gives it. All that is given holds together.
#[derive(Clone, Debug, Default)]
pub struct AskedRange {
    pub since: Option<i64>,
    pub until: Option<Until>,
    pub from: Option<Cut>,
    pub to: Option<Cut>,
}

pub async fn cut(feed: &Arc<Feed>, time_ms: i64) -> Result<Value, MetadataError> {
    // The summaries know only what the log keeps.
    let survey = Survey::begin(feed, None).await?;
    let has_past = feed.archive.is_some()
        && history::kept(&survey.topic).values().any(|kept| kept.start.0 > 0);
    let cut = if has_past { feed.cut_at(time_ms).await? } else { survey.cut_at(time_ms).await? };
    Ok(json!({"cut": cut, "record_lag": 0}))
}

impl Survey {
    /// The part of the range that the log keeps.
    pub(super) async fn resolve(&self, wanted: &AskedRange) -> Result<Ranges, LogError> {
        let since = match wanted.since {
            Some(time_ms) => Some(self.cut_at(time_ms).await?),
            None => None,
        };
        let until = match wanted.until {
            Some(Until::Time(time_ms)) => Some(self.cut_at(time_ms).await?),
            Some(Until::Now) | None => None,
        };
        let at = |cut: &Option<Cut>, partition| {
            cut.as_ref().and_then(|cut| cut.get(&partition).copied())
        };
        let is_included = |partition: &Partition| {
            wanted.from.is_none()
                || wanted.to.is_none()
                || at(&wanted.from, *partition).or(at(&wanted.to, *partition)).is_some()
        };
        let partitions =
            self.topic.partitions.iter().map(|(partition, _)| partition).filter(is_included);
        let ranges = partitions.map(|partition| {
            let kept = self.topic.kept(partition)?;
            let start = at(&wanted.from, partition)
                .max(at(&since, partition))
                .unwrap_or_default()
                .clamp(kept.start, kept.end);
            let end = [at(&wanted.to, partition), at(&until, partition)]
                .into_iter()
                .flatten()
                .fold(kept.end, Offset::min);
            Ok((partition, start..end.max(start)))
        });
        ranges.collect()
    }

    /// Each partition's first record stamped at or after the time, or else its end.
    async fn cut_at(&self, time_ms: i64) -> Result<Cut, LogError> {
        let all = self.topic.all_kept()?;
        let search = self.work(move |_, tallies| {
            let (mut cut, mut unsure) = (Cut::new(), Vec::new());
            for (partition, kept) in all.iter() {
                let found = tallies.first_at(partition, kept, time_ms)?;
                cut.insert(partition, found.map_or(kept.end, |entry| entry.offset));
                if found.is_none() && tallies.clamp(partition, kept).end < kept.end {
                    unsure.push((partition, time_ms));
                }
            }
            Ok((cut, unsure))
        });
        let (mut cut, unsure) = search.await?;
        // The log knows what the sidecar has not read yet.
        if !unsure.is_empty() {
            cut.extend(self.feed.offsets_at(unsure).await?);
        }
        Ok(cut)
    }
}
