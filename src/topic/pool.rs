//! A bounded pool of readers. A caller borrows one for a slice: a bounded amount of reading, after
//! which others get their turn.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::archive::{Archive, Wanted};
use super::block::Block;
use super::idle_readers::IdleReaders;
use super::version::TopicVersion;
use crate::labels;
use crate::log::{Log, LogError, Offset, OffsetRanges, Purpose, Reader, Step, TopicId};

/// A slice ends after this much input, whatever its sink keeps.
pub const SLICE_INPUT_BYTES: usize = 16 << 20;
/// What a record costs apart from its bytes.
const RECORD_OVERHEAD: usize = 512;
/// How long a slice waits for its first record. A new Kafka consumer must connect in this time.
const FIRST_WAIT: Duration = Duration::from_secs(5);

/// Takes a slice's steps, on a thread that may block, and breaks when it has enough.
pub trait Sink: Send + 'static {
    fn take(&mut self, step: Step) -> ControlFlow<()>;
}

impl<F: FnMut(Step) -> ControlFlow<()> + Send + 'static> Sink for F {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        self(step)
    }
}

/// The sink comes back even after an error, with all that it took before.
pub type ReadOutcome<S> = (S, Result<(), LogError>);

pub struct Pool {
    /// For metrics.
    name: &'static str,
    log: Arc<dyn Log>,
    purpose: Purpose,
    /// Each tier has its own permits, so that one that hangs holds up no other.
    log_permits: Arc<Semaphore>,
    archive_permits: Arc<Semaphore>,
    cache_permits: Arc<Semaphore>,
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
            idle_readers,
            last_used: Mutex::default(),
        })
    }

    pub fn was_used_within(&self, span: Duration) -> bool {
        self.last_used.lock().is_some_and(|when| when.elapsed() < span)
    }

    /// Whether callers are waiting for a reader, or the next one would.
    pub fn is_crowded(&self) -> bool {
        self.log_permits.available_permits() == 0
    }

    /// Reads one slice from the start of `ranges`: as much as is at hand, which may be nothing.
    pub async fn read_log<S: Sink>(
        self: &Arc<Self>,
        version: TopicVersion,
        ranges: OffsetRanges,
        sink: S,
    ) -> ReadOutcome<S> {
        let pool = self.clone();
        self.run(&self.log_permits, sink, move |sink| {
            let mut pooled = pool.idle_readers.lend(&version, &ranges.starts(), || {
                let mut reader = pool.log.reader(&version.topic, pool.purpose)?;
                reader.expect_topic(version.id);
                Ok(reader)
            })?;
            let mut records = 0;
            let outcome = read_slice(pooled.reader(), &version, ranges, &mut records, sink);
            fetched_records(&version.topic, pool.name).increment(records);
            outcome?;
            pooled.give_back();
            Ok(())
        })
        .await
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
        self.run(&self.archive_permits, sink, move |sink| {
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
        self.run(&self.cache_permits, sink, move |sink| {
            for block in blocks {
                let Some(unread) = ranges.get_mut(&block.partition) else { continue };
                for step in block.steps(unread.start) {
                    if unread.is_empty() {
                        break;
                    }
                    let step = clip(step, unread.end);
                    unread.start = step.next;
                    if sink.take(step).is_break() {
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
        permits: &Arc<Semaphore>,
        mut sink: S,
        work: impl FnOnce(&mut S) -> Result<(), LogError> + Send + 'static,
    ) -> ReadOutcome<S> {
        let permit = permits.clone().acquire_owned().await;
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
    version: &TopicVersion,
    mut unread: OffsetRanges,
    records: &mut u64,
    sink: &mut impl Sink,
) -> Result<(), LogError> {
    reader.assign(&unread.starts())?;
    let mut input_bytes = 0;
    let mut epoch_check = Ok(());
    reader.poll(FIRST_WAIT, &mut |step| {
        input_bytes += RECORD_OVERHEAD + step.value_bytes();
        *records += u64::from(step.record.is_some());
        if let Some(range) = unread.get_mut(&step.partition) {
            epoch_check = version.check_epoch(&step);
            continue_if(epoch_check.is_ok())?;
            let step = clip(step, range.end);
            range.start = step.next;
            if range.is_empty() {
                unread.remove(&step.partition);
            }
            sink.take(step)?;
        }
        continue_if(!unread.is_empty() && input_bytes < SLICE_INPUT_BYTES)
    })?;
    epoch_check?;
    // The reader goes on prefetching the rest, in case the same caller returns.
    reader.assign(&unread.starts())
}
