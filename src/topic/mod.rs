//! The one way to read ranges of offsets: a bounded pool of readers, lent a slice at a time.

mod archive;
mod idle_readers;
mod scanner;
mod selection;

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use self::archive::{Archive, ArchivedOffsets, Archives, Need, Stamp, Wanted};
use self::idle_readers::IdleReaders;
pub use self::scanner::{ReadFor, RecordScanner, Skip};
pub use self::selection::Selection;
use crate::log::{
    self, Cut, Log, LogError, Offset, Partition, Purpose, Reader, Step, TopicId, TopicState,
};

/// A slice ends after this much input, whatever its sink keeps, so that others get their turn.
const SLICE_INPUT_BYTES: usize = 16 << 20;
/// What a record costs apart from its bytes.
const RECORD_OVERHEAD: usize = 512;
/// How long a slice waits for its first record. A new Kafka consumer must connect in this time.
const FIRST_WAIT: Duration = Duration::from_secs(5);

pub type OffsetRanges = BTreeMap<Partition, Range<Offset>>;

/// How many offsets the ranges have.
pub fn count(ranges: &OffsetRanges) -> u64 {
    ranges.values().map(|range| range.start.distance_to(range.end)).sum()
}

/// How many of the ranges' offsets lie beyond what has been reached in each partition.
pub fn lag(ranges: &OffsetRanges, reached: impl Fn(Partition) -> Option<Offset>) -> u64 {
    let lags = ranges.iter().map(|(partition, range)| {
        reached(*partition).unwrap_or_default().max(range.start).distance_to(range.end)
    });
    lags.sum()
}

pub fn starts(ranges: &OffsetRanges) -> Cut {
    ranges.iter().map(|(partition, range)| (*partition, range.start)).collect()
}

pub fn ends(ranges: &OffsetRanges) -> Cut {
    ranges.iter().map(|(partition, range)| (*partition, range.end)).collect()
}

/// What the topic keeps, as far as that is known.
pub fn kept(topic: &TopicState) -> OffsetRanges {
    topic
        .partitions
        .iter()
        .filter_map(|(partition, state)| Some((partition, state.last_known()?.clone())))
        .collect()
}

/// A topic as it is for a while. A reader made before it changed may not notice for minutes.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub topic: Arc<str>,
    pub id: TopicId,
    pub partitions: u32,
}

impl Source {
    pub fn new(topic: &Arc<str>, state: &TopicState) -> Self {
        Self { topic: topic.clone(), id: state.id, partitions: state.partitions.count() }
    }
}

/// Takes a slice's steps, on a thread that may block, and breaks when it has enough.
pub trait Sink: Send + 'static {
    fn take(&mut self, step: Step) -> ControlFlow<()>;
}

impl<F: FnMut(Step) -> ControlFlow<()> + Send + 'static> Sink for F {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        self(step)
    }
}

pub struct Pool {
    log: Arc<dyn Log>,
    purpose: Purpose,
    /// Served in order of arrival.
    turns: Arc<Semaphore>,
    /// Apart from those for the log, so that an archive that hangs holds up nothing else.
    archive_turns: Arc<Semaphore>,
    idle_readers: IdleReaders,
    last_read: Mutex<Option<Instant>>,
}

impl Pool {
    /// The pool that serves clients' backlogs, and shows in the metrics.
    pub fn for_replay(log: Arc<dyn Log>, readers: usize) -> Arc<Self> {
        metrics::gauge!("weir_replay_readers_limit").set(readers as f64);
        Self::with(log, Purpose::Replay, readers, IdleReaders::metered(readers))
    }

    pub fn new(log: Arc<dyn Log>, purpose: Purpose, readers: usize) -> Arc<Self> {
        Self::with(log, purpose, readers, IdleReaders::new(readers))
    }

    fn with(
        log: Arc<dyn Log>,
        purpose: Purpose,
        readers: usize,
        idle_readers: IdleReaders,
    ) -> Arc<Self> {
        let [turns, archive_turns] = [readers; 2].map(Semaphore::new).map(Arc::new);
        Arc::new(Self {
            log,
            purpose,
            turns,
            archive_turns,
            idle_readers,
            last_read: Mutex::default(),
        })
    }

    pub fn was_used_within(&self, span: Duration) -> bool {
        self.last_read.lock().is_some_and(|when| when.elapsed() < span)
    }

    /// Whether callers are waiting their turn, or the next one would.
    pub fn is_crowded(&self) -> bool {
        self.turns.available_permits() == 0
    }

    /// Reads one slice from the start of `ranges`: as much as is at hand, which may be nothing.
    pub async fn read<S: Sink>(
        self: Arc<Self>,
        source: Source,
        ranges: OffsetRanges,
        mut sink: S,
    ) -> Result<S, LogError> {
        let turn = self.turns.clone().acquire_owned().await;
        *self.last_read.lock() = Some(Instant::now());
        log::blocking(move || {
            // The turn lasts as long as the reading, even if the caller has left.
            let _turn = turn;
            let from = starts(&ranges);
            let mut loan = self
                .idle_readers
                .lend(&source, &from, || self.log.reader(&source.topic, self.purpose))?;
            read_slice(loan.reader(), &from, &ranges, &mut sink)?;
            loan.give_back();
            Ok(sink)
        })
        .await
    }

    /// Like [`Self::read`], for ranges that the archive holds.
    pub async fn read_archive<S: Sink>(
        self: Arc<Self>,
        archive: Arc<dyn Archive>,
        source: Source,
        ranges: OffsetRanges,
        wanted: Arc<Wanted>,
        mut sink: S,
    ) -> Result<S, LogError> {
        let turn = self.archive_turns.clone().acquire_owned().await;
        *self.last_read.lock() = Some(Instant::now());
        log::blocking(move || {
            let (_turn, mut input_bytes, mut failure) = (turn, 0, None);
            // A record may have been archived before the schema registry was configured.
            let has_avro_names = archive.known(source.id).is_some_and(|held| held.has_avro_names);
            let mut decoder = self.log.archive_decoder(&source.topic, has_avro_names);
            archive.read(source.id, ranges, &wanted, &mut |step| {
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
                if input_bytes < SLICE_INPUT_BYTES {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            })?;
            failure.map_or(Ok(sink), Err)
        })
        .await
    }

    /// Rests and closes readers that nobody came back for. Call it now and then.
    pub async fn tidy(self: Arc<Self>) {
        if let Ok(turn) = self.turns.clone().try_acquire_owned() {
            let _ = tokio::task::spawn_blocking(move || {
                self.idle_readers.tidy();
                drop(turn);
            })
            .await;
        }
    }
}

fn read_slice(
    reader: &mut dyn Reader,
    from: &Cut,
    ranges: &OffsetRanges,
    sink: &mut impl Sink,
) -> Result<(), LogError> {
    reader.assign(from)?;
    let (mut unfinished, mut input_bytes) = (from.clone(), 0);
    reader.poll(FIRST_WAIT, &mut |mut step| {
        input_bytes += RECORD_OVERHEAD + step.value_bytes();
        if let (Some(position), Some(range)) =
            (unfinished.get_mut(&step.partition), ranges.get(&step.partition))
        {
            if step.next > range.end {
                step = Step { partition: step.partition, next: range.end, record: None };
            }
            *position = step.next;
            if step.next == range.end {
                unfinished.remove(&step.partition);
            }
            sink.take(step)?;
        }
        let is_over = unfinished.is_empty() || input_bytes >= SLICE_INPUT_BYTES;
        if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    // The reader goes on prefetching the rest, in the hope that the same caller returns.
    reader.assign(&unfinished)
}
