//! Reads the records that a table scan needs, as batches of columns.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;

use super::decode::Decoder;
use super::open_table::{self, OpenTable};
use super::protocol::{ScanMode, ScanPlan};
use super::{QueryError, Set, SqlError, table};
use crate::event::Event;
use crate::log::{LogError, Offset, OffsetSet, Partition, PerPartition, Record, Step, TopicState};
use crate::topic::{
    self, ArchivedOffsets, OffsetRanges, ReadFor, RecordScanner, Selection, Sink, Skip, Source,
    Wanted,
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
}

/// Reads one lane of a scan.
pub struct Reader {
    scan: Arc<Scan>,
    source: Source,
    archived_offsets: Option<Arc<ArchivedOffsets>>,
    /// `None` while the reader pool is filling it, and after a failure.
    slice: Option<Slice>,
    /// Batches that wait for earlier partitions, each with its approximate size in bytes.
    buffered: BTreeMap<Partition, VecDeque<(RecordBatch, usize)>>,
    /// For a scan that follows changes, the offsets at which the current selection ends.
    end_offsets: PerPartition<Offset>,
}

/// The sink that decodes records during one read from the pool.
struct Slice {
    selection: Selection,
    decoder: Decoder,
    rows_left: usize,
    scanner: Arc<RecordScanner>,
    undecodable: Arc<AtomicU64>,
    failure: Option<QueryError>,
}

impl Scan {
    pub async fn plan(table: Arc<OpenTable>, plan: ScanPlan) -> Result<Self, SqlError> {
        let mut within = table.offsets_matching(&plan.predicate).await?;
        if plan.mode == ScanMode::Following {
            if table.set == Set::Cold {
                return Err(QueryError::new("EMIT CHANGES needs the set HOT or MERGED").into());
            }
            within.retain(|partition, _| plan.predicate.has_floor(*partition));
        }
        let wanted = Arc::new(table::wanted(&plan.columns, &table.feed.sidecar.scanner.filter));
        let selection = table.select(&plan.predicate, within).await?;
        let scan = Self { table, plan, wanted, selection, undecodable: Arc::default() };
        if scan.plan.mode == ScanMode::Following {
            scan.reject_gaps()?;
        }
        Ok(scan)
    }

    pub fn undecodable(&self) -> u64 {
        self.undecodable.load(Ordering::Relaxed)
    }

    /// Fails if the scan would cross expired offsets, since `EMIT CHANGES` must not skip records
    /// silently.
    fn reject_gaps(&self) -> Result<(), QueryError> {
        let OpenTable { set, topic, archived_offsets, .. } = &*self.table;
        for (partition, in_log) in topic::kept(topic) {
            let first = self.selection.first_offset(partition).unwrap_or(in_log.end);
            let available =
                open_table::available_spans(*set, topic, archived_offsets.as_deref(), partition);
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
        let OpenTable { feed, topic, archived_offsets, .. } = &*scan.table;
        let selection = match scan.plan.mode {
            ScanMode::Parallel(lanes) => scan.selection.share(lane, lanes),
            ScanMode::Ordered | ScanMode::Following => scan.selection.clone(),
        };
        Self {
            source: Source::new(&feed.topic, topic),
            slice: Some(Slice::new(&scan, selection, scan.plan.limit.unwrap_or(usize::MAX))),
            buffered: BTreeMap::new(),
            end_offsets: topic::kept(topic).values().map(|in_log| in_log.end).collect(),
            archived_offsets: archived_offsets.clone(),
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
        let Some(slice) = self.slice.take() else { return Ok(()) };
        let plan = &self.scan.plan;
        let feed = &self.scan.table.feed;
        let buffered_bytes: usize =
            self.buffered.values().flatten().map(|(_, decoded_bytes)| decoded_bytes).sum();
        let read_ahead = match plan.mode {
            ScanMode::Ordered if plan.limit.is_some() || buffered_bytes > MAX_BUFFERED_BYTES => 0,
            ScanMode::Ordered => MAX_READ_AHEAD_OFFSETS,
            ScanMode::Parallel(_) | ScanMode::Following => u64::MAX,
        };
        // A failed read loses the slice, so keep what is needed to rebuild it.
        let mut unread = slice.selection.clone();
        let rows_left = slice.rows_left;
        let pool = feed.sidecar.context.query_pool.clone();
        let ranges = unread.ranges(read_ahead);
        let outcome = match feed.archive.clone().zip(self.archived(&ranges)) {
            Some((archive, archived)) => {
                pool.read_archive(
                    archive,
                    self.source.clone(),
                    archived,
                    self.scan.wanted.clone(),
                    slice,
                )
                .await
            }
            None => pool.read(self.source.clone(), ranges, slice).await,
        };
        let mut slice = match outcome {
            Err(error @ LogError::OutOfRange { partition, offset, .. }) => {
                let topic = feed.describe().await?;
                let set = self.scan.table.set;
                self.check_same_topic(Some(&topic))?;
                // Records that have left the log since the query began may be archived by now.
                self.archived_offsets = open_table::archived_offsets(feed, &topic, set).await?;
                let is_archived =
                    open_table::archived_spans(self.archived_offsets.as_deref(), partition)
                        .contains(offset);
                let available = |partition| {
                    open_table::available_spans(
                        set,
                        &topic,
                        self.archived_offsets.as_deref(),
                        partition,
                    )
                };
                let is_gone = !available(partition).contains(offset);
                match plan.mode {
                    _ if is_archived => {}
                    // Records in neither the log nor the archive are no longer in the table.
                    ScanMode::Ordered | ScanMode::Parallel(_) if is_gone => unread.keep(available),
                    _ => return Err(error.into()),
                }
                Slice::new(&self.scan, unread, rows_left)
            }
            outcome => {
                self.check_same_topic(feed.last_seen().as_deref())?;
                outcome?
            }
        };
        if let Some(error) = slice.failure.take() {
            return Err(error.into());
        }
        self.buffer_rows(&mut slice.decoder)?;
        self.slice = Some(slice);
        Ok(())
    }

    /// Returns the archived part of `ranges`, if it includes the first partition. The archive's
    /// columns are faster to read than the log, so it serves the offsets that both have.
    fn archived(&self, ranges: &OffsetRanges) -> Option<OffsetRanges> {
        let archived = self.archived_offsets.as_ref()?.within(ranges);
        if archived.keys().next() == ranges.keys().next() { Some(archived) } else { None }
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
        let (topic, more) = self.scan.table.feed.beyond(self.source.id, &self.end_offsets).await?;
        self.check_same_topic(Some(&topic))?;
        self.source = Source::new(&self.source.topic, &topic);
        for (partition, range) in more.iter() {
            *self.end_offsets.entry(*partition) = range.end;
        }
        let more = more.into_iter().map(|(partition, range)| (partition, range.into())).collect();
        let selection = self.scan.table.select(&self.scan.plan.predicate, more).await?;
        if let Some(slice) = &mut self.slice {
            slice.selection = selection;
        }
        Ok(())
    }

    fn check_same_topic(&self, topic: Option<&TopicState>) -> Result<(), LogError> {
        match topic {
            Some(topic) if topic.continues(self.source.id) => Ok(()),
            _ => Err(LogError::Unavailable(format!(
                "the topic \"{}\" was deleted during the query",
                self.source.topic
            ))),
        }
    }
}

impl Slice {
    fn new(scan: &Scan, selection: Selection, rows_left: usize) -> Self {
        let decoder = Decoder::new(&scan.plan.columns, &scan.table.table.columns);
        let scanner = scan.table.feed.sidecar.scanner.clone();
        let undecodable = scan.undecodable.clone();
        Self { selection, decoder, rows_left, scanner, undecodable, failure: None }
    }

    fn event_of<'a>(&self, partition: Partition, record: &Record<'a>) -> Option<Event<'a>> {
        let scanned = self.scanner.scan(ReadFor::Query, partition, record);
        if let Err(Skip::Undecodable(_)) = scanned {
            self.undecodable.fetch_add(1, Ordering::Relaxed);
        }
        scanned.ok()
    }
}

impl Sink for Slice {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        let is_selected = self.selection.pass(&step);
        if is_selected
            && let Some(record) = step.record
            && let Some(event) = self.event_of(step.partition, &record)
        {
            self.rows_left -= 1;
            if let Err(error) = self.decoder.add(step.partition, &record, &event) {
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
