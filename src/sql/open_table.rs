//! A stream as one query sees it: its columns, and the offsets that are in the query's set.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::table::{self, Table};
use super::{Set, SqlError};
use crate::event::schema::Schema;
use crate::log::{
    self, LogError, OffsetRanges, OffsetSet, Partition, PartitionState, TopicId, TopicSnapshot,
};
use crate::sidecar::Progress;
use crate::sidecar::index::{Candidates, Predicate};
use crate::sidecar::state::StateReader;
use crate::streams::Stream;
use crate::topic::{ArchivedOffsets, Selection};

/// An index that yields more offsets than this is not used.
const MAX_CANDIDATES: u64 = 2_000_000;
/// Roughly how many times smaller records are in the archive.
const ARCHIVE_COMPRESSION_RATIO: u64 = 8;
const FAULT_CHECK_INTERVAL: Duration = Duration::from_millis(250);

type Offsets = BTreeMap<Partition, OffsetSet>;

#[derive(Clone, Copy, Default)]
pub struct TableOptions {
    pub set: Set,
    pub uses_indexes: bool,
    pub has_tombstones: bool,
    /// Only the current events.
    pub is_latest: bool,
}

pub struct OpenTable {
    pub table: Table,
    pub set: Set,
    pub has_tombstones: bool,
    /// For a table of the current events.
    pub state: Option<Arc<StateReader>>,
    pub stream: Arc<Stream>,
    pub topic: Arc<TopicSnapshot>,
    pub archived_offsets: Option<Arc<ArchivedOffsets>>,
    /// The indexer's progress. It can be `None` only for the set `COLD`.
    progress: Option<Arc<Progress>>,
}

impl OpenTable {
    /// Fixes the end offsets of the query, and waits for field discovery to reach them.
    pub async fn open(
        stream: &Arc<Stream>,
        options: TableOptions,
        timeout: Duration,
    ) -> Result<Self, SqlError> {
        let TableOptions { mut set, uses_indexes, has_tombstones, is_latest } = options;
        let mut state_key = None;
        if is_latest {
            state_key = Some(stream.sidecar.require_state_key(&stream.name, "latest").await?);
            // A key is current wherever its event is kept.
            set = Set::Merged;
        } else if has_tombstones {
            stream.sidecar.scanner.check_shows_tombstones()?;
        }
        let (topic, archived_offsets) = match stream.topic.refresh().await {
            // Check the archive after the log, so that records that have just left the log are found
            // in the archive.
            Ok(topic) => (topic.clone(), archived_offsets(stream, &topic, set).await?),
            Err(error @ LogError::Missing(_)) if set == Set::Cold => {
                let (topic, archived) = archive_of_deleted_topic(stream).await?.ok_or(error)?;
                (topic, Some(archived))
            }
            Err(error) => return Err(error.into()),
        };
        // A query of the archive alone need not wait for discovery: the archive has a schema.
        let progress = match &archived_offsets {
            Some(archived_offsets) if set == Set::Cold && archived_offsets.files > 0 => {
                stream.sidecar.progress(&topic)
            }
            _ => Some(wait_for_discovery(stream, &topic, timeout).await?),
        };
        let indexes = match &progress {
            Some(progress) if uses_indexes => {
                progress.indexes.iter().map(|(index, _)| index.clone()).collect()
            }
            _ => Vec::new(),
        };
        let counts = topic.partitions.iter().map(|(partition, _)| {
            available_in_partition(set, &topic, archived_offsets.as_deref(), partition).count()
        });
        let records: u64 = counts.sum();
        let log_record_bytes = progress
            .as_ref()
            .map(|progress| progress.mean_record_bytes())
            .filter(|bytes| *bytes > 0);
        let archive_record_bytes = archived_offsets.as_ref().map_or(0, |archived_offsets| {
            archived_offsets.bytes * ARCHIVE_COMPRESSION_RATIO / records.max(1)
        });
        let mut columns = table::columns(
            stream.expected_schema(&schema(progress.as_deref(), archived_offsets.as_deref())),
            &stream.pinned_types,
        );
        table::add_optional_columns(&mut columns, has_tombstones);
        let table = Table {
            columns,
            indexes,
            records,
            mean_record_bytes: log_record_bytes.unwrap_or(archive_record_bytes),
        };
        let mut state = None;
        if let Some(key) = state_key {
            let cut = topic.ranges().ends();
            state =
                Some(StateReader::open(&stream.sidecar, &stream.reader, key, &topic, &cut).await?);
        }
        Ok(Self {
            table,
            set,
            has_tombstones,
            state,
            stream: stream.clone(),
            topic,
            archived_offsets,
            progress,
        })
    }

    /// Returns the set's offsets, except archived ones whose timestamps cannot match the predicate.
    pub async fn offsets_matching(&self, predicate: &Predicate) -> Result<Offsets, LogError> {
        let archived_offsets = self.archived_offsets.as_deref();
        let times = predicate.times();
        let all = self.topic.partitions.iter().map(|(partition, _)| {
            (partition, available_in_partition(self.set, &self.topic, archived_offsets, partition))
        });
        let mut all: Offsets = all.collect();
        if archived_offsets.is_some()
            && times != Predicate::All.times()
            && let Some(archive) = self.stream.reader.archive.clone()
        {
            let [start, end] = [times.start, times.end]
                .map(|time| time.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            let id = self.topic.id;
            let mut stamped = log::blocking(move || archive.stamped(id, start..end)).await?;
            for (partition, spans) in &mut all {
                let ruled_out = archived_in_partition(archived_offsets, *partition)
                    .without(&stamped.remove(partition).unwrap_or_default());
                *spans = spans.without(&ruled_out);
            }
        }
        Ok(all)
    }

    /// Fails if the scan needs an unreadable batch, or records after one. Field discovery stops
    /// there, so the table may lack their columns.
    pub fn check_readable(&self, selection: &Selection) -> Result<(), LogError> {
        let Some(progress) = &self.progress else { return Ok(()) };
        for range in self.stream.topic.faults.unreadable() {
            let partition = range.partition;
            let Some(in_log) = self.topic.last_known(partition) else { continue };
            let is_discovered =
                progress.reached(&progress.schema_job(), partition) > range.offsets.start;
            let blocked =
                if is_discovered { range.offsets.clone() } else { range.offsets.start..in_log.end };
            let blocked = OffsetSet::from(blocked)
                .without(&archived_in_partition(self.archived_offsets.as_deref(), partition));
            if selection
                .offsets(partition)
                .is_some_and(|wanted| !wanted.intersect(&blocked).is_empty())
            {
                return Err(range.into());
            }
        }
        Ok(())
    }

    /// Asks the indexes which offsets in `within` may match.
    pub async fn candidates(
        self: &Arc<Self>,
        predicate: Predicate,
        within: OffsetRanges,
    ) -> Result<BTreeMap<Partition, Candidates>, LogError> {
        let table = self.clone();
        let whole_range = |(partition, range): (_, std::ops::Range<_>)| {
            (partition, Candidates { spans: range.into(), indexed_to: None })
        };
        log::blocking(move || {
            Ok(match &table.progress {
                Some(progress) => {
                    table.stream.sidecar.select(progress, &predicate, &within, MAX_CANDIDATES)
                }
                None => within.into_iter().map(whole_range).collect(),
            })
        })
        .await
    }

    /// Chooses the offsets in `within` that a scan must read.
    pub async fn select(
        self: &Arc<Self>,
        predicate: &Predicate,
        within: Offsets,
    ) -> Result<Selection, LogError> {
        let extents =
            within.iter().filter_map(|(partition, spans)| Some((*partition, spans.extent()?)));
        let candidates = self.candidates(predicate.clone(), extents.collect()).await?.into_iter();
        let stride = self
            .progress
            .as_ref()
            .map_or(0, |progress| progress.stride(&*self.stream.sidecar.context.log));
        Ok(Selection::new(
            candidates
                .map(|(partition, found)| (partition, found.spans.intersect(&within[&partition]))),
            stride,
        ))
    }
}

/// Waits until field discovery has reached each partition's end, or an unreadable batch in it.
async fn wait_for_discovery(
    stream: &Stream,
    topic: &TopicSnapshot,
    timeout: Duration,
) -> Result<Arc<Progress>, LogError> {
    topic.all_offsets()?;
    let deadline = Instant::now() + timeout;
    loop {
        let job = stream.sidecar.schema_job();
        // Discovery may meet a bad batch during the wait.
        let mut readable = topic.clone();
        for range in stream.topic.faults.unreadable() {
            if range.partition.0 < readable.partitions.count()
                && let PartitionState::Online(offsets) = &mut readable.partitions[range.partition]
                && stream.sidecar.progress(topic).is_none_or(|progress| {
                    progress.reached(&job, range.partition) <= range.offsets.start
                })
            {
                offsets.end = range.offsets.start.clamp(offsets.start, offsets.end);
            }
        }
        let wait = deadline.saturating_duration_since(Instant::now()).min(FAULT_CHECK_INTERVAL);
        if let Some(progress) = stream.sidecar.wait_for_job(&job, &readable, wait).await
            && progress.schema_job() == job
            && progress.lag(&job, &readable) == 0
        {
            return Ok(progress);
        }
        if stream.topic.last_snapshot().is_none_or(|latest| !latest.continues(topic.id)) {
            return Err(LogError::Changed(stream.topic.name.to_string()));
        }
        if Instant::now() >= deadline {
            let behind = stream.sidecar.lag(&job, topic);
            return Err(LogError::Unavailable(format!(
                "field discovery in \"{}\" is still {behind} records behind; try again later",
                stream.name
            )));
        }
        tokio::task::yield_now().await;
    }
}

/// The stream's last table, and a snapshot of its topic in which all has expired.
async fn archive_of_deleted_topic(
    stream: &Stream,
) -> Result<Option<(Arc<TopicSnapshot>, Arc<ArchivedOffsets>)>, LogError> {
    let Some(archive) = stream.reader.archive.clone() else { return Ok(None) };
    let id = stream.topic.last_snapshot().map_or(TopicId::UNKNOWN, |last| last.id);
    let archived = archive.refresh(id).await?;
    if archived.files == 0 {
        return Ok(None);
    }
    let partitions = archived.spans.map(|_, offsets| {
        let end = offsets.extent().unwrap_or_default().end;
        PartitionState::Online(end..end)
    });
    let snapshot = TopicSnapshot {
        // With an unknown id, the query would read on in the table of a recreated topic.
        id: archived.topic.unwrap_or(id),
        first_partitions: partitions.count(),
        has_predecessor: false,
        partitions,
        epochs: archived.epochs.clone(),
    };
    Ok(Some((Arc::new(snapshot), archived)))
}

/// Returns `None` if the set does not include the archive, or the stream has none.
pub async fn archived_offsets(
    stream: &Stream,
    topic: &TopicSnapshot,
    set: Set,
) -> Result<Option<Arc<ArchivedOffsets>>, LogError> {
    if set == Set::Hot { Ok(None) } else { stream.reader.archived(topic).await }
}

/// Merges the schemas of the log and the archive. Even `COLD` gets the log's columns, so that a
/// query's validity does not depend on how far the archive lags.
pub fn schema(progress: Option<&Progress>, archived_offsets: Option<&ArchivedOffsets>) -> Schema {
    let mut schema = progress.map(|progress| progress.schema().clone()).unwrap_or_default();
    if let Some(archived_offsets) = archived_offsets {
        schema.merge(archived_offsets.schema.clone());
    }
    schema
}

pub fn archived_in_partition(
    archived_offsets: Option<&ArchivedOffsets>,
    partition: Partition,
) -> OffsetSet {
    archived_offsets
        .and_then(|archived_offsets| archived_offsets.spans.get(partition))
        .cloned()
        .unwrap_or_default()
}

/// Returns the partition's offsets that the set can read, from the log and the archive.
pub fn available_in_partition(
    set: Set,
    topic: &TopicSnapshot,
    archived_offsets: Option<&ArchivedOffsets>,
    partition: Partition,
) -> OffsetSet {
    let in_log = match topic.last_known(partition) {
        Some(range) if set != Set::Cold => OffsetSet::from(range.clone()),
        _ => OffsetSet::default(),
    };
    archived_in_partition(archived_offsets, partition).union(&in_log)
}
