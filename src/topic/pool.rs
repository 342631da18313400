//! A bounded pool of readers. A caller borrows one for a slice: a bounded amount of reading, after
//! which others get their turn.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::archive::{Archive, Wanted};
use super::block::Block;
use super::idle_readers::IdleReaders;
use super::version::TopicVersion;
use crate::event::Event;
use crate::labels;
use crate::log::{Cut, Log, LogError, Offset, OffsetRanges, Purpose, Reader, Step, TopicId};

/// A slice ends after this much input, whatever its sink keeps.
pub const SLICE_INPUT_BYTES: usize = 16 << 20;
/// What a record costs apart from its bytes.
const RECORD_OVERHEAD: usize = 512;
/// How long a slice waits for its first record. A new Kafka consumer must connect in this time.
const FIRST_WAIT: Duration = Duration::from_secs(5);
/// How long a fill waits for each further fetch.
const FILL_WAIT: Duration = Duration::from_millis(100);
/// A reader holds whole records, however large. So it counts as one more reader for each such size.
const RECORD_BYTES_PER_PERMIT: usize = 4 << 20;

/// Takes a slice's steps, on a thread that may block, and breaks when it has enough.
pub trait Sink: Send + 'static {
    fn take(&mut self, step: Step) -> ControlFlow<()>;

    /// In place of `take`, if the record has been scanned and tagged already. The standing filter
    /// has not been applied.
    fn take_event(&mut self, step: Step, _event: &Event<'static>) -> ControlFlow<()> {
        self.take(step)
    }
}

impl<F: FnMut(Step) -> ControlFlow<()> + Send + 'static> Sink for F {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        self(step)
    }
}

/// The sink comes back even after an error, with all that it took before.
pub type ReadOutcome<S> = (S, Result<(), LogError>);

pub(super) struct LogRead {
    pub version: TopicVersion,
    pub ranges: OffsetRanges,
    pub fields: Option<Arc<[String]>>,
    /// A fill polls until its ranges end or a fetch is late, and then unassigns its reader.
    pub is_fill: bool,
}

/// What a slice has read.
#[derive(Default)]
struct SliceStats {
    records: u64,
    largest_bytes: usize,
}

pub struct Pool {
    /// For metrics.
    name: &'static str,
    log: Arc<dyn Log>,
    purpose: Purpose,
    /// Each tier has its own permits, so that one that hangs holds up no other.
    log_permits: Arc<Semaphore>,
    archive_permits: Arc<Semaphore>,
    cache_permits: Arc<Semaphore>,
    readers: usize,
    /// The permits that a read of each topic takes, if its last read had large records.
    heavy_topics: Mutex<HashMap<Arc<str>, usize>>,
    idle_readers: IdleReaders,
    last_used: Mutex<Option<Instant>>,
}

impl Pool {
    /// The pool that serves clients' backlogs, and has gauges.
    pub fn for_replay(log: Arc<dyn Log>, readers: usize) -> Arc<Self> {
        metrics::gauge!("weir_replay_readers_limit").set(readers as f64);
        Self::with("replay", log, Purpose::Replay, readers, IdleReaders::with_gauges(readers))
    }

    pub fn new(
        name: &'static str,
        log: Arc<dyn Log>,
        purpose: Purpose,
        readers: usize,
    ) -> Arc<Self> {
        Self::with(name, log, purpose, readers, IdleReaders::new(readers))
    }

    fn with(
        name: &'static str,
        log: Arc<dyn Log>,
        purpose: Purpose,
        readers: usize,
        idle_readers: IdleReaders,
    ) -> Arc<Self> {
        let permits = || Arc::new(Semaphore::new(readers));
        Arc::new(Self {
            name,
            log,
            purpose,
            log_permits: permits(),
            archive_permits: permits(),
            cache_permits: permits(),
            readers,
            heavy_topics: Mutex::default(),
            idle_readers,
            last_used: Mutex::default(),
        })
    }

    pub fn was_used_within(&self, span: Duration) -> bool {
        self.last_used.lock().is_some_and(|when| when.elapsed() < span)
    }

    /// Whether callers are waiting for a reader, or the next one would.
    pub fn is_exhausted(&self) -> bool {
        self.log_permits.available_permits() == 0
    }

    /// Reads one slice from the start of `ranges`: as much as is at hand, which may be nothing.
    pub async fn read_log<S: Sink>(
        self: &Arc<Self>,
        version: TopicVersion,
        ranges: OffsetRanges,
        sink: S,
    ) -> ReadOutcome<S> {
        let permit = self.log_permit(&version.topic).await;
        let read = LogRead { version, ranges, fields: None, is_fill: false };
        self.read_log_with(permit, read, sink).await
    }

    pub(super) async fn log_permit(&self, topic: &str) -> Option<OwnedSemaphorePermit> {
        let count = self.heavy_topics.lock().get(topic).copied().unwrap_or(1);
        self.log_permits.clone().acquire_many_owned(count as u32).await.ok()
    }

    pub(super) async fn read_log_with<S: Sink>(
        self: &Arc<Self>,
        permit: Option<OwnedSemaphorePermit>,
        read: LogRead,
        sink: S,
    ) -> ReadOutcome<S> {
        let pool = self.clone();
        self.run(permit, sink, move |sink| {
            let version = &read.version;
            let mut pooled = pool.idle_readers.lend(version, &read.ranges.starts(), || {
                let mut reader = pool.log.reader(&version.topic, pool.purpose)?;
                reader.expect_topic(version.id);
                Ok(reader)
            })?;
            let mut stats = SliceStats::default();
            let outcome = read_slice(pooled.reader(), &read, &mut stats, sink);
            fetched_records(&version.topic, pool.name).increment(stats.records);
            pool.note_record_size(&version.topic, &stats);
            outcome?;
            pooled.give_back();
            Ok(())
        })
        .await
    }

    fn note_record_size(&self, topic: &Arc<str>, stats: &SliceStats) {
        let permits = stats.largest_bytes.div_ceil(RECORD_BYTES_PER_PERMIT).min(self.readers);
        if permits > 1 {
            self.heavy_topics.lock().insert(topic.clone(), permits);
        } else if stats.records > 0 {
            self.heavy_topics.lock().remove(topic);
        }
    }

    /// Like [`Self::read_log`], for ranges that the archive has.
    pub(super) async fn read_archive<S: Sink>(
        &self,
        archive: Arc<dyn Archive>,
        (topic, id): (Arc<str>, TopicId),
        ranges: OffsetRanges,
        wanted: Arc<Wanted>,
        sink: S,
    ) -> ReadOutcome<S> {
        let log = self.log.clone();
        let permit = self.archive_permits.clone().acquire_owned().await.ok();
        self.run(permit, sink, move |sink| {
            let mut input_bytes = 0;
            let mut failure = None;
            // A record may have been archived before the schema registry was configured.
            let has_avro_names = archive.known(id).is_some_and(|archived| archived.has_avro_names);
            let mut decoder = log.archive_decoder(&topic, has_avro_names);
            archive.read(id, ranges, &wanted, &mut |step| {
                input_bytes += RECORD_OVERHEAD + step.value_bytes();
                let record = match (step.record, &mut decoder) {
                    (Some(record), Some(decoder)) => match decoder.decode(record) {
                        Ok(record) => Some(record),
                        Err(error) => {
                            failure = Some(error);
                            return ControlFlow::Break(());
                        }
                    },
                    (record, _) => record,
                };
                sink.take(Step { record, ..step })?;
                continue_if(input_bytes < SLICE_INPUT_BYTES)
            })?;
            failure.map_or(Ok(()), Err)
        })
        .await
    }

    /// Like [`Self::read_log`], for consecutive blocks from the start of each range.
    pub(super) async fn read_blocks<S: Sink>(
        &self,
        blocks: Vec<Arc<Block>>,
        mut ranges: OffsetRanges,
        sink: S,
    ) -> ReadOutcome<S> {
        let permit = self.cache_permits.clone().acquire_owned().await.ok();
        self.run(permit, sink, move |sink| {
            for block in blocks {
                let Some(unread) = ranges.get_mut(&block.partition) else { continue };
                for (step, event) in block.scanned_steps(unread.start) {
                    if unread.is_empty() {
                        break;
                    }
                    let step = clip(step, unread.end);
                    unread.start = step.next;
                    let flow = match event {
                        Some(event) if step.record.is_some() => sink.take_event(step, event),
                        _ => sink.take(step),
                    };
                    if flow.is_break() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
        .await
    }

    /// Runs `work` on a thread that may block.
    async fn run<S: Sink>(
        &self,
        permit: Option<OwnedSemaphorePermit>,
        mut sink: S,
        work: impl FnOnce(&mut S) -> Result<(), LogError> + Send + 'static,
    ) -> ReadOutcome<S> {
        *self.last_used.lock() = Some(Instant::now());
        let task = tokio::task::spawn_blocking(move || {
            // The permit lasts as long as the reading, even if the caller has left.
            let _permit = permit;
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut sink)));
            let panicked = |_| Err(LogError::Unavailable("a reader panicked".to_owned()));
            (sink, outcome.unwrap_or_else(panicked))
        });
        match task.await {
            Ok(outcome) => outcome,
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }

    /// Pauses and closes readers that nobody came back for. Call it now and then.
    pub async fn tidy(self: Arc<Self>) {
        if let Ok(permit) = self.log_permits.clone().try_acquire_owned() {
            let _ = tokio::task::spawn_blocking(move || {
                self.idle_readers.tidy();
                drop(permit);
            })
            .await;
        }
    }
}

/// Counts the records that the log, rather than the cache, has given to a kind of reader.
pub fn fetched_records(topic: &str, reader: &'static str) -> metrics::Counter {
    let topic = labels::STREAMS.of(topic);
    metrics::counter!("weir_records_fetched_total", "topic" => topic, "reader" => reader)
}

pub fn continue_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

/// Turns a step that goes beyond `end` into one that stops there.
fn clip(step: Step, end: Offset) -> Step {
    if step.next > end { Step { partition: step.partition, next: end, record: None } } else { step }
}

fn read_slice(
    reader: &mut dyn Reader,
    read: &LogRead,
    stats: &mut SliceStats,
    sink: &mut impl Sink,
) -> Result<(), LogError> {
    let mut unread = read.ranges.clone();
    reader.want_fields(read.fields.clone());
    reader.assign(&unread.starts())?;
    let mut input_bytes = 0;
    let mut epoch_check = Ok(());
    let mut wait = FIRST_WAIT;
    loop {
        let mut may_have_more = false;
        reader.poll(wait, &mut |step| {
            may_have_more = false;
            input_bytes += RECORD_OVERHEAD + step.value_bytes();
            stats.records += u64::from(step.record.is_some());
            stats.largest_bytes = stats.largest_bytes.max(step.value_bytes());
            if let Some(range) = unread.get_mut(&step.partition) {
                epoch_check = read.version.check_epoch(&step);
                continue_if(epoch_check.is_ok())?;
                let step = clip(step, range.end);
                range.start = step.next;
                if range.is_empty() {
                    unread.remove(&step.partition);
                }
                sink.take(step)?;
            }
            may_have_more = !unread.is_empty() && input_bytes < SLICE_INPUT_BYTES;
            continue_if(may_have_more)
        })?;
        if !read.is_fill || !may_have_more {
            break;
        }
        wait = FILL_WAIT;
    }
    epoch_check?;
    // Otherwise the reader goes on prefetching the rest, in case the same caller returns.
    reader.assign(&if read.is_fill { Cut::new() } else { unread.starts() })
}
