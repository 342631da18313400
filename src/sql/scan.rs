//! Reads the records that a table scan needs, as batches of columns.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;

use super::decode::Decoder;
use super::open_table::{self, OpenTable};
use super::protocol::{ScanMode, ScanPlan};
use super::{QueryError, Set, SqlError, table};
use crate::event::Event;
use crate::history::{
    self, Holdings, Ranges, ReadFor, RecordScanner, Selection, Sink, Skip, Source, Wanted,
};
use crate::log::{LogError, Offset, Partition, PerPartition, Record, Spans, Step, TopicState};

const BATCH_BYTES: usize = 2 << 20;
/// An ordered scan reads short stretches of later partitions early, until it holds this much.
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

pub struct Reader {
    scan: Arc<Scan>,
    source: Source,
    archived_offsets: Option<Arc<Holdings>>,
    /// `None` while the pool has it, and after a failure.
    slice: Option<Slice>,
    /// Batches that wait for earlier partitions, each with its weight.
    buffered: BTreeMap<Partition, VecDeque<(RecordBatch, usize)>>,
    /// In a scan that follows, where the selection ends.
    end_offsets: PerPartition<Offset>,
}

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
        let wanted = Arc::new(table::wanted(&plan.columns, &table.feed.sidecar.scanner.gate));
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

    /// A subscription must not run over a gap in silence.
    fn reject_gaps(&self) -> Result<(), QueryError> {
        let OpenTable { set, topic, archived_offsets, .. } = &*self.table;
        for (partition, kept) in history::kept(topic) {
            let ahead =
                Spans::from(self.selection.first_offset(partition).unwrap_or(kept.end)..kept.end);
            if let Some(gap) = ahead
                .without(&open_table::available_spans(
                    *set,
                    topic,
                    archived_offsets.as_deref(),
                    partition,
                ))
                .ranges()
                .last()
            {
                let (from, to) = (gap.start, gap.end);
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
            end_offsets: history::kept(topic).values().map(|kept| kept.end).collect(),
            archived_offsets: archived_offsets.clone(),
            scan,
        }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>, SqlError> {
        while let Some(slice) = &mut self.slice {
            let unread = slice.selection.first_partition().filter(|_| slice.rows_left > 0);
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
        let (plan, feed) = (&self.scan.plan, &self.scan.table.feed);
        let buffered: usize =
            self.buffered.values().flatten().map(|(_, decoded_bytes)| decoded_bytes).sum();
        let read_ahead = match plan.mode {
            ScanMode::Ordered if plan.limit.is_some() || buffered > MAX_BUFFERED_BYTES => 0,
            ScanMode::Ordered => MAX_READ_AHEAD_OFFSETS,
            ScanMode::Parallel(_) | ScanMode::Following => u64::MAX,
        };
        let (mut unread, rows_left) = (slice.selection.clone(), slice.rows_left);
        let (pool, ranges) = (feed.sidecar.workshop.query_pool.clone(), unread.ranges(read_ahead));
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
                let (topic, set) = (feed.describe().await?, self.scan.table.set);
                self.check_same_topic(Some(&topic))?;
                // What has left the log since the query began may be in the archive by now.
                self.archived_offsets = open_table::archived_offsets(feed, &topic, set).await?;
                let buffered = |partition| {
                    open_table::archived_spans(self.archived_offsets.as_deref(), partition)
                };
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
                    _ if buffered(partition).contains(offset) => {}
                    // What nothing keeps any more has left the table.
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
        slice.failure.take().map_or(Ok(()), Err)?;
        self.buffer_rows(&mut slice.decoder)?;
        self.slice = Some(slice);
        Ok(())
    }

    /// The archive's columns are quicker to read than the log, so it serves what both have.
    fn archived(&self, ranges: &Ranges) -> Option<Ranges> {
        let archived = self.archived_offsets.as_ref()?.within(ranges);
        (archived.keys().next() == ranges.keys().next()).then_some(archived)
    }

    fn buffer_rows(&mut self, decoder: &mut Decoder) -> Result<(), SqlError> {
        let runs = decoder
            .partitions
            .chunk_by(|left, right| left == right || self.scan.plan.mode != ScanMode::Ordered);
        let runs: Vec<_> = runs.map(|run| (run[0], run.len())).collect();
        let (decoded_bytes, mut start) = (decoder.decoded_bytes, 0);
        let batch = decoder.finish().map_err(|error| SqlError::Engine(error.to_string()))?;
        for (partition, rows) in runs {
            let place =
                if self.scan.plan.mode == ScanMode::Ordered { partition } else { Partition(0) };
            self.buffered
                .entry(place)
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
        more.iter().for_each(|(partition, range)| *self.end_offsets.entry(*partition) = range.end);
        let more = more.into_iter().map(|(partition, range)| (partition, range.into())).collect();
        let selection = self.scan.table.select(&self.scan.plan.predicate, more).await?;
        self.slice.iter_mut().for_each(|slice| slice.selection = selection.clone());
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
        let record = self.selection.pass(&step).then_some(step.record).flatten();
        let event = record.and_then(|record| self.event_of(step.partition, &record));
        if let Some((record, event)) = record.zip(event) {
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
