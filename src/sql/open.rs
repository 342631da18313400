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
const COMPRESSION: u64 = 8;

type Offsets = BTreeMap<Partition, Spans>;

pub struct OpenTable {
    pub table: Table,
    pub set: Set,
    pub feed: Arc<Feed>,
    pub topic: Arc<TopicState>,
    pub holdings: Option<Arc<Holdings>>,
    /// Only `COLD` can do without.
    progress: Option<Arc<Progress>>,
}

impl OpenTable {
    /// Fixes the end cut, and waits for field discovery to reach it.
    pub async fn open(
        stream: &Stream,
        set: Set,
        uses_indexes: bool,
        patience: Duration,
    ) -> Result<Self, SqlError> {
        let (feed, topic) = (stream.feed.clone(), stream.feed.describe().await?);
        // After the log was looked at, so that whatever has left it for the archive is seen there.
        let holdings = holdings(&feed, &topic, set).await?;
        // The archive knows its own fields.
        let progress = match &holdings {
            Some(holdings) if set == Set::Cold && holdings.files > 0 => {
                feed.sidecar.progress(&topic)
            }
            _ => Some(discover(&feed, &topic, patience).await?),
        };
        let indexes =
            progress.iter().flat_map(|progress| &progress.indexes).filter(|_| uses_indexes);
        let counts = topic
            .partitions
            .iter()
            .map(|(partition, _)| offsets(set, &topic, holdings.as_deref(), partition).count());
        let records: u64 = counts.sum();
        let in_log = progress
            .as_ref()
            .map(|progress| progress.mean_record_bytes())
            .filter(|bytes| *bytes > 0);
        let in_archive =
            holdings.as_ref().map_or(0, |holdings| holdings.bytes * COMPRESSION / records.max(1));
        let table = Table {
            columns: table::columns(
                stream.expected_schema(&schema(progress.as_deref(), holdings.as_deref())),
            ),
            indexes: indexes.map(|(index, _)| index.clone()).collect(),
            records,
            mean_record_bytes: in_log.unwrap_or(in_archive),
        };
        Ok(Self { table, set, feed, topic, holdings, progress })
    }

    /// The set's offsets, without the archived ones whose times the narrowing rules out.
    pub async fn offsets_at(&self, narrowing: &Narrowing) -> Result<Offsets, LogError> {
        let (holdings, times) = (self.holdings.as_deref(), narrowing.times());
        let all =
            self.topic.partitions.iter().map(|(partition, _)| {
                (partition, offsets(self.set, &self.topic, holdings, partition))
            });
        let mut all: Offsets = all.collect();
        if let Some(archive) = self
            .feed
            .archive
            .clone()
            .filter(|_| holdings.is_some() && times != Narrowing::All.times())
        {
            let [start, end] = [times.start, times.end]
                .map(|time| time.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            let id = self.topic.id;
            let mut stamped = log::blocking(move || archive.stamped(id, start..end)).await?;
            for (partition, spans) in &mut all {
                let ruled_out = held(holdings, *partition)
                    .without(&stamped.remove(partition).unwrap_or_default());
                *spans = spans.without(&ruled_out);
            }
        }
        Ok(all)
    }

    pub async fn candidates(
        self: &Arc<Self>,
        narrowing: Narrowing,
        within: Ranges,
    ) -> Result<BTreeMap<Partition, Candidates>, LogError> {
        let table = self.clone();
        let unnarrowed = |(partition, range): (_, std::ops::Range<_>)| {
            (partition, Candidates { spans: range.into(), indexed_to: None })
        };
        log::blocking(move || {
            Ok(match &table.progress {
                Some(progress) => {
                    table.feed.sidecar.select(progress, &narrowing, &within, MAX_CANDIDATES)
                }
                None => within.into_iter().map(unnarrowed).collect(),
            })
        })
        .await
    }

    pub async fn select(
        self: &Arc<Self>,
        narrowing: &Narrowing,
        within: Offsets,
    ) -> Result<Selection, LogError> {
        let extents =
            within.iter().filter_map(|(partition, spans)| Some((*partition, spans.extent()?)));
        let candidates = self.candidates(narrowing.clone(), extents.collect()).await?.into_iter();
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

async fn discover(
    feed: &Feed,
    topic: &TopicState,
    patience: Duration,
) -> Result<Arc<Progress>, LogError> {
    topic.all_kept()?;
    let progress = feed.sidecar.reach(&Job::Schema, topic, patience).await;
    progress.filter(|progress| progress.lag(&Job::Schema, topic) == 0).ok_or_else(|| {
        let behind = feed.sidecar.lag(&Job::Schema, topic);
        LogError::Unavailable(format!(
            "field discovery in \"{}\" is still {behind} records behind; try again later",
            feed.stream
        ))
    })
}

/// `None` if the set has no part in an archive.
pub async fn holdings(
    feed: &Feed,
    topic: &TopicState,
    set: Set,
) -> Result<Option<Arc<Holdings>>, LogError> {
    if set == Set::Hot { Ok(None) } else { feed.holdings(topic).await }
}

/// With an archive, a set has the log's columns too, so that a query does not depend on the lag.
pub fn schema(progress: Option<&Progress>, holdings: Option<&Holdings>) -> Schema {
    let mut schema = progress.map(|progress| progress.schema().clone()).unwrap_or_default();
    holdings.inspect(|holdings| schema.merge(holdings.schema.clone()));
    schema
}

pub fn held(holdings: Option<&Holdings>, partition: Partition) -> Spans {
    holdings.and_then(|holdings| holdings.spans.get(partition)).cloned().unwrap_or_default()
}

pub fn offsets(
    set: Set,
    topic: &TopicState,
    holdings: Option<&Holdings>,
    partition: Partition,
) -> Spans {
    let kept = topic
        .partitions
        .get(partition)
        .and_then(|state| state.last_known())
        .filter(|_| set != Set::Cold);
    held(holdings, partition).union(&kept.cloned().map(Spans::from).unwrap_or_default())
}
