//! A stream as one query sees it: its columns, and the offsets that the query's set has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::table::{self, Table};
use super::{Set, SqlError};
use crate::event::schema::Schema;
use crate::feed::Feed;
use crate::history::{Holdings, Ranges, Selection};
use crate::log::{self, LogError, Partition, Spans, TopicState};
use crate::sidecar::index::{Candidates, Narrowing};
use crate::sidecar::{Job, Progress};
use crate::streams::Stream;

/// An index that yields more offsets is passed over.
const MAX_CANDIDATES: u64 = 2_000_000;
/// About how much smaller records are in the archive.
const ARCHIVE_COMPRESSION_RATIO: u64 = 8;

type Offsets = BTreeMap<Partition, Spans>;

pub struct OpenTable {
    pub table: Table,
    pub set: Set,
    pub feed: Arc<Feed>,
    pub topic: Arc<TopicState>,
    pub archived_offsets: Option<Arc<Holdings>>,
    /// Only `COLD` can do without.
    progress: Option<Arc<Progress>>,
}

impl OpenTable {
    /// Fixes the end cut, and waits for field discovery to reach it.
    pub async fn open(
        stream: &Stream,
        set: Set,
        uses_indexes: bool,
        timeout: Duration,
    ) -> Result<Self, SqlError> {
        let (feed, topic) = (stream.feed.clone(), stream.feed.describe().await?);
        // After the log was looked at, so that whatever has left it for the archive is seen there.
        let archived_offsets = archived_offsets(&feed, &topic, set).await?;
        // The archive knows its own fields.
        let progress = match &archived_offsets {
            Some(archived_offsets) if set == Set::Cold && archived_offsets.files > 0 => {
                feed.sidecar.progress(&topic)
            }
            _ => Some(wait_for_discovery(&feed, &topic, timeout).await?),
        };
        let indexes =
            progress.iter().flat_map(|progress| &progress.indexes).filter(|_| uses_indexes);
        let counts = topic.partitions.iter().map(|(partition, _)| {
            available_spans(set, &topic, archived_offsets.as_deref(), partition).count()
        });
        let records: u64 = counts.sum();
        let in_log = progress
            .as_ref()
            .map(|progress| progress.mean_record_bytes())
            .filter(|bytes| *bytes > 0);
        let in_archive = archived_offsets.as_ref().map_or(0, |archived_offsets| {
            archived_offsets.bytes * ARCHIVE_COMPRESSION_RATIO / records.max(1)
        });
        let table = Table {
            columns: table::columns(
                stream.expected_schema(&schema(progress.as_deref(), archived_offsets.as_deref())),
            ),
            indexes: indexes.map(|(index, _)| index.clone()).collect(),
            records,
            mean_record_bytes: in_log.unwrap_or(in_archive),
        };
        Ok(Self { table, set, feed, topic, archived_offsets, progress })
    }

    /// The set's offsets, without the archived ones whose times the narrowing rules out.
    pub async fn offsets_matching(&self, predicate: &Narrowing) -> Result<Offsets, LogError> {
        let (archived_offsets, times) = (self.archived_offsets.as_deref(), predicate.times());
        let all = self.topic.partitions.iter().map(|(partition, _)| {
            (partition, available_spans(self.set, &self.topic, archived_offsets, partition))
        });
        let mut all: Offsets = all.collect();
        if let Some(archive) = self
            .feed
            .archive
            .clone()
            .filter(|_| archived_offsets.is_some() && times != Narrowing::All.times())
        {
            let [start, end] = [times.start, times.end]
                .map(|time| time.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            let id = self.topic.id;
            let mut stamped = log::blocking(move || archive.stamped(id, start..end)).await?;
            for (partition, spans) in &mut all {
                let ruled_out = archived_spans(archived_offsets, *partition)
                    .without(&stamped.remove(partition).unwrap_or_default());
                *spans = spans.without(&ruled_out);
            }
        }
        Ok(all)
    }

    pub async fn candidates(
        self: &Arc<Self>,
        predicate: Narrowing,
        within: Ranges,
    ) -> Result<BTreeMap<Partition, Candidates>, LogError> {
        let table = self.clone();
        let whole_range = |(partition, range): (_, std::ops::Range<_>)| {
            (partition, Candidates { spans: range.into(), indexed_to: None })
        };
        log::blocking(move || {
            Ok(match &table.progress {
                Some(progress) => {
                    table.feed.sidecar.select(progress, &predicate, &within, MAX_CANDIDATES)
                }
                None => within.into_iter().map(whole_range).collect(),
            })
        })
        .await
    }

    pub async fn select(
        self: &Arc<Self>,
        predicate: &Narrowing,
        within: Offsets,
    ) -> Result<Selection, LogError> {
        let extents =
            within.iter().filter_map(|(partition, spans)| Some((*partition, spans.extent()?)));
        let candidates = self.candidates(predicate.clone(), extents.collect()).await?.into_iter();
        let stride = self
            .progress
            .as_ref()
            .map_or(0, |progress| progress.stride(&*self.feed.sidecar.workshop.log));
        Ok(Selection::new(
            candidates
                .map(|(partition, found)| (partition, found.spans.intersect(&within[&partition]))),
            stride,
        ))
    }
}

async fn wait_for_discovery(
    feed: &Feed,
    topic: &TopicState,
    timeout: Duration,
) -> Result<Arc<Progress>, LogError> {
    topic.all_kept()?;
    let progress = feed.sidecar.reach(&Job::Schema, topic, timeout).await;
    progress.filter(|progress| progress.lag(&Job::Schema, topic) == 0).ok_or_else(|| {
        let behind = feed.sidecar.lag(&Job::Schema, topic);
        LogError::Unavailable(format!(
            "field discovery in \"{}\" is still {behind} records behind; try again later",
            feed.stream
        ))
    })
}

/// `None` if the set has no part in an archive.
pub async fn archived_offsets(
    feed: &Feed,
    topic: &TopicState,
    set: Set,
) -> Result<Option<Arc<Holdings>>, LogError> {
    if set == Set::Hot { Ok(None) } else { feed.holdings(topic).await }
}

/// With an archive, a set has the log's columns too, so that a query does not depend on the lag.
pub fn schema(progress: Option<&Progress>, archived_offsets: Option<&Holdings>) -> Schema {
    let mut schema = progress.map(|progress| progress.schema().clone()).unwrap_or_default();
    archived_offsets.inspect(|archived_offsets| schema.merge(archived_offsets.schema.clone()));
    schema
}

pub fn archived_spans(archived_offsets: Option<&Holdings>, partition: Partition) -> Spans {
    archived_offsets
        .and_then(|archived_offsets| archived_offsets.spans.get(partition))
        .cloned()
        .unwrap_or_default()
}

pub fn available_spans(
    set: Set,
    topic: &TopicState,
    archived_offsets: Option<&Holdings>,
    partition: Partition,
) -> Spans {
    let kept = topic
        .partitions
        .get(partition)
        .and_then(|state| state.last_known())
        .filter(|_| set != Set::Cold);
    archived_spans(archived_offsets, partition)
        .union(&kept.cloned().map(Spans::from).unwrap_or_default())
}
