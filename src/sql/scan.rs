//! Reads the records that a table scan needs, as batches of columns.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;

use super::decode::Decoder;
use super::open::{self, OpenTable};
use super::protocol::{Manner, ScanPlan};
use super::{Mistake, Set, SqlError, table};
use crate::event::Event;
use crate::history::{
    self, Holdings, Ranges, ReadFor, RecordScanner, Selection, Sink, Skip, Source, Wanted,
};
use crate::log::{LogError, Offset, Partition, PerPartition, Record, Spans, Step, TopicState};

const BATCH_BYTES: usize = 2 << 20;
/// An ordered scan reads short stretches of later partitions early, until it holds this much.
const MAX_HELD_BYTES: usize = 8 << 20;
const SHORT_STRETCH: u64 = 1024;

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
    holdings: Option<Arc<Holdings>>,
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
    scanner: Arc<RecordScanner>,
    undecodable: Arc<AtomicU64>,
    failure: Option<Mistake>,
}

impl Scan {
    pub async fn plan(table: Arc<OpenTable>, plan: ScanPlan) -> Result<Self, SqlError> {
        let mut within = table.offsets_at(&plan.narrowing).await?;
        if plan.manner == Manner::Following {
            if table.set == Set::Cold {
                return Err(Mistake::new("EMIT CHANGES needs the set HOT or MERGED").into());
            }
            within.retain(|partition, _| plan.narrowing.has_floor(*partition));
        }
        let wanted = Arc::new(table::wanted(&plan.columns, &table.feed.sidecar.scanner.gate));
        let selection = table.select(&plan.narrowing, within).await?;
        let scan = Self { table, plan, wanted, selection, undecodable: Arc::default() };
        if scan.plan.manner == Manner::Following {
            scan.refuse_holes()?;
        }
        Ok(scan)
    }

    pub fn undecodable(&self) -> u64 {
        self.undecodable.load(Ordering::Relaxed)
    }

    /// A subscription must not run over a gap in silence.
    fn refuse_holes(&self) -> Result<(), Mistake> {
        let OpenTable { set, topic, holdings, .. } = &*self.table;
        for (partition, kept) in history::kept(topic) {
            let ahead =
                Spans::from(self.selection.first_offset(partition).unwrap_or(kept.end)..kept.end);
            if let Some(hole) = ahead
                .without(&open::offsets(*set, topic, holdings.as_deref(), partition))
                .ranges()
                .last()
            {
                let (from, to) = (hole.start, hole.end);
                return Err(Mistake::new(format!(
                    "in partition {partition}, the offsets from {from} to before {to} have expired; start EMIT CHANGES at {to} or later"
                )));
            }
        }
        Ok(())
    }
}

impl Reader {
    pub fn new(scan: Arc<Scan>, lane: u64) -> Self {
        let OpenTable { feed, topic, holdings, .. } = &*scan.table;
        let selection = match scan.plan.manner {
            Manner::Parallel(lanes) => scan.selection.share(lane, lanes),
            Manner::Ordered | Manner::Following => scan.selection.clone(),
        };
        Self {
            source: Source::new(&feed.topic, topic),
            slice: Some(Slice::new(&scan, selection, scan.plan.limit.unwrap_or(usize::MAX))),
            held: BTreeMap::new(),
            reached: history::kept(topic).values().map(|kept| kept.end).collect(),
            holdings: holdings.clone(),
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
        let (pool, ranges) = (feed.sidecar.workshop.query_pool.clone(), before.ranges(company));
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
                self.check_identity(Some(&topic))?;
                // What has left the log since the query began may be in the archive by now.
                self.holdings = open::holdings(feed, &topic, set).await?;
                let held = |partition| open::held(self.holdings.as_deref(), partition);
                let there =
                    |partition| open::offsets(set, &topic, self.holdings.as_deref(), partition);
                let is_gone = !there(partition).contains(offset);
                match plan.manner {
                    _ if held(partition).contains(offset) => {}
                    // What nothing keeps any more has left the table.
                    Manner::Ordered | Manner::Parallel(_) if is_gone => before.keep(there),
                    _ => return Err(error.into()),
                }
                Slice::new(&self.scan, before, rows_left)
            }
            outcome => {
                self.check_identity(feed.last_seen().as_deref())?;
                outcome?
            }
        };
        slice.failure.take().map_or(Ok(()), Err)?;
        self.hold(&mut slice.decoder)?;
        self.slice = Some(slice);
        Ok(())
    }

    /// The archive's columns are quicker to read than the log, so it serves what both have.
    fn archived(&self, ranges: &Ranges) -> Option<Ranges> {
        let archived = self.holdings.as_ref()?.within(ranges);
        (archived.keys().next() == ranges.keys().next()).then_some(archived)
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
        let more = more.into_iter().map(|(partition, range)| (partition, range.into())).collect();
        let selection = self.scan.table.select(&self.scan.plan.narrowing, more).await?;
        self.slice.iter_mut().for_each(|slice| slice.selection = selection.clone());
        Ok(())
    }

    fn check_identity(&self, topic: Option<&TopicState>) -> Result<(), LogError> {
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
