//! Reads the records that a table scan needs, as batches of columns.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;

use super::decode::Decoder;
use super::protocol::{Manner, ScanPlan};
use super::table::{self, Table};
use super::{Mistake, Set, SqlError};
use crate::event::Event;
use crate::feed::Feed;
use crate::history::{self, Ranges, Selection, Sink, Source};
use crate::log::{self, LogError, Offset, Partition, PerPartition, Step, TopicState};
use crate::sidecar::index::{Candidates, Narrowing};
use crate::sidecar::{Job, Progress};
use crate::streams::Stream;

const BATCH_BYTES: usize = 2 << 20;
/// An ordered scan reads short stretches of later partitions early, until it holds this much.
const MAX_HELD_BYTES: usize = 8 << 20;
const SHORT_STRETCH: u64 = 1024;
/// An index that yields more offsets is passed over.
const MAX_CANDIDATES: u64 = 2_000_000;

/// A stream as one query sees it.
pub struct OpenTable {
    pub table: Table,
    feed: Arc<Feed>,
    topic: Arc<TopicState>,
    progress: Arc<Progress>,
    /// What the set holds.
    pub offsets: Ranges,
}

pub struct Scan {
    table: Arc<OpenTable>,
    plan: ScanPlan,
    pub selection: Selection,
}

pub struct Reader {
    scan: Arc<Scan>,
    source: Source,
    /// `None` while the pool has it, and after a failure.
    slice: Option<Slice>,
    /// Batches that wait for earlier partitions, each with its weight.
    held: BTreeMap<Partition, VecDeque<(RecordBatch, usize)>>,
    /// In a scan that follows, where the selection ends.
    reached: PerPartition<Offset>,
}

struct Slice {
    selection: Selection,
    decoder: Decoder,
    rows_left: usize,
    max_depth: usize,
    failure: Option<Mistake>,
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
        topic.all_kept()?;
        let offsets = history::kept(&topic);
        let progress = feed.sidecar.reach(&Job::Schema, &topic, patience).await;
        let Some(progress) = progress.filter(|progress| progress.lag(&Job::Schema, &topic) == 0)
        else {
            let behind = feed.sidecar.lag(&Job::Schema, &topic);
            let message = format!(
                "field discovery in \"{}\" is still {behind} records behind; try again later",
                feed.stream
            );
            return Err(LogError::Unavailable(message).into());
        };
        let table = Table {
            columns: table::columns(stream.expected_schema(progress.schema())),
            indexes: progress
                .indexes
                .iter()
                .filter(|_| uses_indexes)
                .map(|(index, _)| index.clone())
                .collect(),
            records: history::count(&offsets),
            mean_record_bytes: progress.mean_record_bytes(),
        };
        Ok(Self {
            table,
            feed,
            topic,
            progress,
            offsets: if set == Set::Cold { Ranges::new() } else { offsets },
        })
    }

    pub async fn candidates(
        self: &Arc<Self>,
        narrowing: Narrowing,
        within: Ranges,
    ) -> Result<BTreeMap<Partition, Candidates>, LogError> {
        let table = self.clone();
        log::blocking(move || {
            Ok(table.feed.sidecar.select(&table.progress, &narrowing, &within, MAX_CANDIDATES))
        })
        .await
    }

    async fn select(
        self: &Arc<Self>,
        narrowing: &Narrowing,
        within: Ranges,
    ) -> Result<Selection, LogError> {
        let candidates = self.candidates(narrowing.clone(), within).await?.into_iter();
        let stride = self.progress.stride(&*self.feed.sidecar.workshop.log);
        Ok(Selection::new(candidates.map(|(partition, found)| (partition, found.spans)), stride))
    }
}

impl Scan {
    pub async fn plan(table: Arc<OpenTable>, plan: ScanPlan) -> Result<Self, SqlError> {
        let mut within = table.offsets.clone();
        if plan.manner == Manner::Following {
            if within.is_empty() {
                return Err(Mistake::new("EMIT CHANGES needs the set HOT or MERGED").into());
            }
            within.retain(|partition, _| plan.narrowing.has_floor(*partition));
        }
        Ok(Self { selection: table.select(&plan.narrowing, within).await?, table, plan })
    }
}

impl Reader {
    pub fn new(scan: Arc<Scan>, lane: u64) -> Self {
        let OpenTable { feed, topic, offsets, .. } = &*scan.table;
        let selection = match scan.plan.manner {
            Manner::Parallel(lanes) => scan.selection.share(lane, lanes),
            Manner::Ordered | Manner::Following => scan.selection.clone(),
        };
        Self {
            source: Source::new(&feed.topic, topic),
            slice: Some(Slice::new(&scan, selection, scan.plan.limit.unwrap_or(usize::MAX))),
            held: BTreeMap::new(),
            reached: offsets.values().map(|kept| kept.end).collect(),
            scan,
        }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>, SqlError> {
        while let Some(slice) = &mut self.slice {
            let unread = slice.selection.first_partition().filter(|_| slice.rows_left > 0);
            if let Some(mut first) = self
                .held
                .first_entry()
                .filter(|first| unread.is_none_or(|unread| *first.key() <= unread))
            {
                match first.get_mut().pop_front() {
                    Some((batch, _)) => return Ok(Some(batch)),
                    None => drop(first.remove()),
                }
            } else if unread.is_some() {
                self.read().await?;
            } else if self.scan.plan.manner == Manner::Following && slice.rows_left > 0 {
                self.await_more().await?;
            } else {
                break;
            }
        }
        Ok(None)
    }

    async fn read(&mut self) -> Result<(), SqlError> {
        let Some(slice) = self.slice.take() else { return Ok(()) };
        let (plan, feed) = (&self.scan.plan, &self.scan.table.feed);
        let held: usize = self.held.values().flatten().map(|(_, weight)| weight).sum();
        let company = match plan.manner {
            Manner::Ordered if plan.limit.is_some() || held > MAX_HELD_BYTES => 0,
            Manner::Ordered => SHORT_STRETCH,
            Manner::Parallel(_) | Manner::Following => u64::MAX,
        };
        let (mut before, rows_left) = (slice.selection.clone(), slice.rows_left);
        let pool = feed.sidecar.workshop.query_pool.clone();
        let outcome = pool.read(self.source.clone(), before.ranges(company), slice).await;
        let has_expired =
            matches!(outcome, Err(LogError::OutOfRange { .. })) && plan.manner != Manner::Following;
        let topic = if has_expired { Some(feed.describe().await?) } else { feed.last_seen() };
        self.check_identity(topic.as_deref())?;
        let mut slice = match outcome {
            // What the log no longer keeps has left the table.
            Err(_) if has_expired && topic.is_some_and(|topic| before.drop_expired(&topic)) => {
                Slice::new(&self.scan, before, rows_left)
            }
            outcome => outcome?,
        };
        slice.failure.take().map_or(Ok(()), Err)?;
        self.hold(&mut slice.decoder)?;
        self.slice = Some(slice);
        Ok(())
    }

    fn hold(&mut self, decoder: &mut Decoder) -> Result<(), SqlError> {
        let runs = decoder
            .partitions
            .chunk_by(|left, right| left == right || self.scan.plan.manner != Manner::Ordered);
        let runs: Vec<_> = runs.map(|run| (run[0], run.len())).collect();
        let (weight, mut start) = (decoder.weight, 0);
        let batch = decoder.finish().map_err(|error| SqlError::Engine(error.to_string()))?;
        for (partition, rows) in runs {
            let place =
                if self.scan.plan.manner == Manner::Ordered { partition } else { Partition(0) };
            self.held
                .entry(place)
                .or_default()
                .push_back((batch.slice(start, rows), weight * rows / batch.num_rows()));
            start += rows;
        }
        Ok(())
    }

    async fn await_more(&mut self) -> Result<(), SqlError> {
        let (topic, more) = self.scan.table.feed.beyond(self.source.id, &self.reached).await?;
        self.check_identity(Some(&topic))?;
        self.source = Source::new(&self.source.topic, &topic);
        more.iter().for_each(|(partition, range)| *self.reached.entry(*partition) = range.end);
        let selection = self.scan.table.select(&self.scan.plan.narrowing, more).await?;
        self.slice.iter_mut().for_each(|slice| slice.selection = selection.clone());
        Ok(())
    }

    fn check_identity(&self, topic: Option<&TopicState>) -> Result<(), LogError> {
        match topic {
            Some(topic) if topic.id == self.source.id => Ok(()),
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
        let max_depth = scan.table.feed.sidecar.workshop.config.limits.nesting;
        Self { selection, decoder, rows_left, max_depth, failure: None }
    }
}

impl Sink for Slice {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        let record = self.selection.pass(&step).then_some(step.record).flatten();
        let event = record.and_then(|record| Event::scan(record.value?, None, self.max_depth).ok());
        if let Some((record, event)) = record.zip(event) {
            self.rows_left -= 1;
            if let Err(misfit) = self.decoder.add(step.partition, &record, &event) {
                let message =
                    format!("partition {}, offset {}: {misfit}", step.partition, record.offset);
                self.failure = Some(Mistake::new(message));
                return ControlFlow::Break(());
            }
        }
        if self.rows_left > 0 && self.decoder.weight < BATCH_BYTES {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}
