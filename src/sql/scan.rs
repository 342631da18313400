//! Reads the records that a table scan needs, as batches of columns.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;

use super::decode::Decoder;
use super::open_table::{self, OpenTable};
use super::protocol::{ScanMode, ScanPlan};
use super::table::{self, Column, Origin};
use super::{QueryError, Set, SqlError};
use crate::event::{Event, Path};
use crate::log::{LogError, Offset, OffsetSet, Partition, Record, Step, TopicSnapshot};
use crate::sidecar::state::{Keep, KeptOffsets, StateSkip};
use crate::topic::{
    CacheUse, GapReason, ReadFor, ReadOptions, RecordCursor, RecordScanner, Selection, Sink, Skip,
    TopicReader, Wanted,
};

const BATCH_BYTES: usize = 2 << 20;
/// An ordered scan reads short ranges of later partitions ahead, until it has buffered this much.
const MAX_BUFFERED_BYTES: usize = 8 << 20;
const MAX_READ_AHEAD_OFFSETS: u64 = 1024;

pub struct Scan {
    table: Arc<OpenTable>,
    plan: ScanPlan,
    wanted: Arc<Wanted>,
    pub selection: Selection,
    /// How many of the records read so far could not be decoded.
    undecodable: Arc<AtomicU64>,
    /// By all the query's scans.
    records_read: Arc<AtomicU64>,
}

/// Reads one lane of a scan.
pub struct Reader {
    scan: Arc<Scan>,
    topic_reader: TopicReader,
    options: ReadOptions,
    /// The snapshot that the selected offsets belong to.
    snapshot: Arc<TopicSnapshot>,
    /// `None` while the topic's reader is filling it.
    slice: Option<Slice>,
    /// Batches that wait for earlier partitions, each with its approximate size in bytes.
    buffered: BTreeMap<Partition, VecDeque<(RecordBatch, usize)>>,
    /// For a scan that follows changes, where the current selection ends.
    cursor: RecordCursor,
    /// For a table of the current events.
    state_skip: Option<StateSkip>,
}

/// The sink that decodes records during one read from the pool.
struct Slice {
    selection: Selection,
    kept: KeptOffsets,
    has_tombstones: bool,
    decoder: Decoder,
    rows_left: usize,
    records_read: u64,
    scanner: Arc<RecordScanner>,
    undecodable: Arc<AtomicU64>,
    failure: Option<QueryError>,
}

impl Scan {
    pub async fn plan(
        table: Arc<OpenTable>,
        plan: ScanPlan,
        records_read: Arc<AtomicU64>,
    ) -> Result<Self, SqlError> {
        let mut within = table.offsets_matching(&plan.predicate).await?;
        if plan.mode == ScanMode::Following {
            if table.set == Set::Cold {
                return Err(QueryError::new("EMIT CHANGES needs the set HOT or MERGED").into());
            }
            if table.state.is_some() {
                return Err(QueryError::new(
                    "EMIT CHANGES cannot follow latest(); use latest on /v2",
                )
                .into());
            }
            within.retain(|partition, _| plan.predicate.has_floor(*partition));
        }
        let wanted = Arc::new(table::wanted(&plan.columns, &table.stream.sidecar.scanner.filter));
        let selection = table.select(&plan.predicate, within).await?;
        table.check_readable(&selection)?;
        let scan =
            Self { table, plan, wanted, selection, undecodable: Arc::default(), records_read };
        if scan.plan.mode == ScanMode::Following {
            scan.reject_gaps()?;
        }
        Ok(scan)
    }

    /// The same records in one lane, with the partition and the offset as two more columns.
    pub fn with_positions(&self) -> Self {
        let mut plan = ScanPlan { limit: None, mode: ScanMode::Parallel(1), ..self.plan.clone() };
        let positions = [Origin::Partition, Origin::Offset];
        plan.columns.extend(positions.map(|origin| Column {
            name: String::new(),
            origin,
            is_hidden: true,
        }));
        Self {
            table: self.table.clone(),
            plan,
            wanted: self.wanted.clone(),
            selection: self.selection.clone(),
            undecodable: Arc::default(),
            records_read: self.records_read.clone(),
        }
    }

    pub fn stream_name(&self) -> &str {
        &self.table.stream.name
    }

    pub fn undecodable(&self) -> u64 {
        self.undecodable.load(Ordering::Relaxed)
    }

    /// Fails if the scan would cross expired offsets, since `EMIT CHANGES` must not skip records
    /// silently.
    fn reject_gaps(&self) -> Result<(), QueryError> {
        let OpenTable { set, topic, archived_offsets, .. } = &*self.table;
        for (partition, in_log) in topic.ranges() {
            let first = self.selection.first_offset(partition).unwrap_or(in_log.end);
            let available = open_table::available_in_partition(
                *set,
                topic,
                archived_offsets.as_deref(),
                partition,
            );
            let missing = OffsetSet::from(first..in_log.end).without(&available);
            if let Some(Range { start: from, end: to }) = missing.ranges().last() {
                return Err(QueryError::new(format!(
                    "in partition {partition}, the offsets from {from} to before {to} have expired; start EMIT CHANGES at {to} or later"
                )));
            }
        }
        Ok(())
    }
}

impl Reader {
    pub fn new(scan: Arc<Scan>, lane: u64) -> Self {
        let OpenTable { stream, set, topic, archived_offsets, .. } = &*scan.table;
        let selection = match scan.plan.mode {
            ScanMode::Parallel(lanes) => scan.selection.share(lane, lanes),
            ScanMode::Ordered | ScanMode::Following => scan.selection.clone(),
        };
        let archive = if *set == Set::Hot { None } else { stream.reader.archive.clone() };
        let options = ReadOptions {
            // The archive's columns are faster to read than the log.
            prefer_archive: archived_offsets.clone(),
            wanted: scan.wanted.clone(),
            fields: scan.wanted.members.as_ref().map(|needs| {
                let of_filter =
                    stream.sidecar.scanner.filter.paths().flat_map(Path::top_level_names);
                needs
                    .iter()
                    .filter_map(|need| need.path.first().cloned())
                    .chain(of_filter)
                    .collect()
            }),
            ..ReadOptions::new(&stream.sidecar.context.query_pool, CacheUse::Bypass)
        };
        Self {
            topic_reader: TopicReader { topic: stream.topic.clone(), archive },
            options,
            snapshot: topic.clone(),
            slice: Some(Slice::new(&scan, selection)),
            buffered: BTreeMap::new(),
            cursor: RecordCursor::new(topic, topic.ranges().ends()),
            state_skip: scan.table.state.clone().map(|state| StateSkip::new(state, Keep::Current)),
            scan,
        }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>, SqlError> {
        while let Some(slice) = &mut self.slice {
            let unread = if slice.rows_left > 0 { slice.selection.first_partition() } else { None };
            if let Some(mut first) = self
                .buffered
                .first_entry()
                .filter(|first| unread.is_none_or(|unread| *first.key() <= unread))
            {
                match first.get_mut().pop_front() {
                    Some((batch, _)) => return Ok(Some(batch)),
                    None => drop(first.remove()),
                }
            } else if unread.is_some() {
                self.read().await?;
            } else if self.scan.plan.mode == ScanMode::Following && slice.rows_left > 0 {
                self.wait_for_records().await?;
            } else {
                break;
            }
        }
        Ok(None)
    }

    async fn read(&mut self) -> Result<(), SqlError> {
        let Some(mut slice) = self.slice.take() else { return Ok(()) };
        let plan = &self.scan.plan;
        let buffered_bytes: usize =
            self.buffered.values().flatten().map(|(_, decoded_bytes)| decoded_bytes).sum();
        let read_ahead = match plan.mode {
            ScanMode::Ordered if plan.limit.is_some() || buffered_bytes > MAX_BUFFERED_BYTES => 0,
            ScanMode::Ordered => MAX_READ_AHEAD_OFFSETS,
            ScanMode::Parallel(_) | ScanMode::Following => u64::MAX,
        };
        let mut ranges = slice.selection.ranges(read_ahead);
        if let Some(state_skip) = &self.state_skip {
            (ranges, slice.kept) = state_skip.narrow(ranges).await?;
            for (&partition, range) in &ranges {
                slice.selection.advance(&Step { partition, next: range.start, record: None });
            }
            ranges.retain(|_, range| !range.is_empty());
        }
        if ranges.is_empty() {
            self.slice = Some(slice);
            return Ok(());
        }
        let (mut slice, outcome) =
            self.topic_reader.read(&self.snapshot, ranges, &self.options, slice).await;
        self.scan
            .records_read
            .fetch_add(std::mem::take(&mut slice.records_read), Ordering::Relaxed);
        if let Err(error) = outcome {
            self.recover(error, &mut slice.selection).await?;
        }
        if let Some(error) = slice.failure.take() {
            return Err(error.into());
        }
        self.buffer_rows(&mut slice.decoder)?;
        self.slice = Some(slice);
        Ok(())
    }

    /// Adjusts the selection after a failed read, if the query's answer stays right.
    async fn recover(&mut self, error: LogError, unread: &mut Selection) -> Result<(), LogError> {
        let OpenTable { stream, set, .. } = &*self.scan.table;
        let is_following = self.scan.plan.mode == ScanMode::Following;
        match error {
            // The next `follow` goes back to the truncation.
            LogError::Truncated { to, .. } if is_following => {
                unread.retain(|partition| {
                    (Offset(0)..to.get(&partition).copied().unwrap_or(Offset::MAX)).into()
                });
                Ok(())
            }
            // Records in neither the log nor the archive are no longer in the table.
            LogError::OutOfRange { partition, offset, .. } if !is_following => {
                let latest = stream.topic.refresh().await?;
                if !latest.continues(self.snapshot.id) {
                    return Err(LogError::Changed(stream.topic.name.to_string()));
                }
                let archived = open_table::archived_offsets(stream, &latest, *set).await?;
                let available = |partition| {
                    open_table::available_in_partition(
                        *set,
                        &latest,
                        archived.as_deref(),
                        partition,
                    )
                };
                if available(partition).contains(offset) {
                    return Err(error);
                }
                unread.retain(available);
                self.options.prefer_archive = archived;
                Ok(())
            }
            error => Err(error),
        }
    }

    /// Moves the decoder's rows to the buffer. An ordered scan gets a queue for each partition, and
    /// other scans share one queue.
    fn buffer_rows(&mut self, decoder: &mut Decoder) -> Result<(), SqlError> {
        let runs = decoder
            .partitions
            .chunk_by(|left, right| left == right || self.scan.plan.mode != ScanMode::Ordered);
        let runs: Vec<_> = runs.map(|run| (run[0], run.len())).collect();
        let decoded_bytes = decoder.decoded_bytes;
        let mut start = 0;
        let batch = decoder.finish().map_err(|error| SqlError::Engine(error.to_string()))?;
        for (partition, rows) in runs {
            let queue =
                if self.scan.plan.mode == ScanMode::Ordered { partition } else { Partition(0) };
            self.buffered
                .entry(queue)
                .or_default()
                .push_back((batch.slice(start, rows), decoded_bytes * rows / batch.num_rows()));
            start += rows;
        }
        Ok(())
    }

    async fn wait_for_records(&mut self) -> Result<(), SqlError> {
        let (snapshot, ranges, gaps) = self.topic_reader.follow(&mut self.cursor).await?;
        let topic = self.topic_reader.topic.name.to_string();
        for gap in gaps {
            let partition = gap.partition;
            let offset = gap.from.unwrap_or_default();
            match gap.reason {
                GapReason::Recreated => return Err(LogError::Changed(topic).into()),
                GapReason::Expired => {
                    return Err(LogError::OutOfRange { topic, partition, offset }.into());
                }
                GapReason::Truncated | GapReason::Skipped | GapReason::Ahead => {}
            }
        }
        // New records come from the tail, through the cache. No index has them yet.
        self.snapshot = snapshot;
        self.options.cache = CacheUse::Read;
        self.options.prefer_archive = None;
        if let Some(slice) = &mut self.slice {
            slice.selection = Selection::new(
                ranges.into_iter().map(|(partition, range)| (partition, range.into())),
                0,
            );
        }
        Ok(())
    }
}

impl Slice {
    fn new(scan: &Scan, selection: Selection) -> Self {
        let rows_left = scan.plan.limit.unwrap_or(usize::MAX);
        let decoder = Decoder::new(&scan.plan.columns, &scan.table.table.columns);
        let scanner = scan.table.stream.sidecar.scanner.clone();
        let undecodable = scan.undecodable.clone();
        let kept = KeptOffsets::default();
        let has_tombstones = scan.table.has_tombstones;
        Self {
            selection,
            kept,
            has_tombstones,
            decoder,
            rows_left,
            records_read: 0,
            scanner,
            undecodable,
            failure: None,
        }
    }

    fn event_of<'a>(&self, partition: Partition, record: &Record<'a>) -> Option<Event<'a>> {
        let scanned = self.scanner.scan(ReadFor::Query, partition, record);
        match scanned {
            Err(Skip::Tombstone) if self.has_tombstones => {
                self.scanner.tombstone(ReadFor::Query, partition, record)
            }
            Err(Skip::Undecodable(_)) => {
                self.undecodable.fetch_add(1, Ordering::Relaxed);
                None
            }
            scanned => scanned.ok(),
        }
    }
}

impl Sink for Slice {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        let is_selected = self.selection.advance(&step);
        self.records_read += u64::from(is_selected && step.record.is_some());
        if is_selected
            && let Some(record) = step.record
            && self.kept.contains(step.partition, record.offset)
            && let Some(event) = self.event_of(step.partition, &record)
        {
            self.rows_left -= 1;
            let event = if event.is_tombstone() { None } else { Some(&event) };
            if let Err(error) = self.decoder.add(step.partition, &record, event) {
                let message =
                    format!("partition {}, offset {}: {error}", step.partition, record.offset);
                self.failure = Some(QueryError::new(message));
                return ControlFlow::Break(());
            }
        }
        if self.rows_left > 0 && self.decoder.decoded_bytes < BATCH_BYTES {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}
