//! The offsets of a topic that cannot be read, and those that the operator has chosen to skip.
//!
//! An unreadable batch stops only the readers that need it. They wait until it can be read again,
//! has expired, or is skipped.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::Config;
use crate::log::{
    self, ByPartition, Epoch, Log, LogError, Offset, OffsetSet, Partition, Purpose, TopicId,
    TopicSnapshot, UnreadableRange,
};

/// Beyond this many ranges, the oldest is forgotten until a reader meets it again.
const MAX_RANGES: usize = 100;
const PROBE_WAIT: Duration = Duration::from_secs(2);

pub struct Faults {
    topic: Arc<str>,
    log: Arc<dyn Log>,
    skipped: ByPartition<OffsetSet>,
    unreadable: Mutex<Vec<(Version, UnreadableRange)>>,
    /// Held while probing, so that many readers at one bad batch cause one search.
    probing: Mutex<()>,
}

/// The topic and the leader epoch in which a range was found.
type Version = (TopicId, Option<Epoch>);

#[derive(PartialEq)]
enum Probe {
    Readable,
    Unreadable,
    /// The log did not answer, or no longer has the offset.
    Unknown,
}

impl Faults {
    pub fn new(topic: Arc<str>, log: Arc<dyn Log>, config: &Config) -> Self {
        let mut skipped = ByPartition::<OffsetSet>::new();
        let streams = config.streams.of_topic(&topic);
        let configured = streams
            .values()
            .flat_map(|stream| &stream.skip)
            .map(|skip| (Partition(skip.partition), Offset(skip.from)..Offset(skip.to)));
        for (partition, range) in configured.chain(log.lost_offsets(&topic)) {
            let offsets = skipped.entry(partition).or_default();
            *offsets = offsets.union(&range.into());
        }
        Self { topic, log, skipped, unreadable: Mutex::default(), probing: Mutex::new(()) }
    }

    /// The first skipped offsets within the range.
    pub fn first_skipped(
        &self,
        partition: Partition,
        within: &Range<Offset>,
    ) -> Option<Range<Offset>> {
        self.skipped.get(&partition)?.next_range(within, 0)
    }

    /// The skipped offsets from this one on, if it is skipped itself.
    pub fn skipped_from(&self, partition: Partition, offset: Offset) -> Option<Range<Offset>> {
        self.first_skipped(partition, &(offset..Offset::MAX)).filter(|range| range.start == offset)
    }

    /// The first unreadable range that overlaps `within`.
    pub fn first_unreadable(
        &self,
        partition: Partition,
        within: &Range<Offset>,
    ) -> Option<UnreadableRange> {
        let known = self.unreadable.lock();
        let overlapping = known.iter().map(|(_, range)| range).filter(|range| {
            range.partition == partition
                && range.offsets.start < within.end
                && within.start < range.offsets.end
        });
        overlapping.min_by_key(|range| range.offsets.start).cloned()
    }

    /// The first offset from `offset` on that is neither skipped nor known to be unreadable.
    pub(super) fn first_readable(&self, partition: Partition, mut offset: Offset) -> Offset {
        loop {
            if let Some(skipped) = self.skipped_from(partition, offset) {
                offset = skipped.end;
            } else if let Some(bad) = self.first_unreadable(partition, &(offset..offset.next())) {
                offset = bad.offsets.end;
            } else {
                return offset;
            }
        }
    }

    /// All that are known to be unreadable, unless they are skipped.
    pub fn unreadable(&self) -> Vec<UnreadableRange> {
        let known = self.unreadable.lock();
        let is_skipped = |range: &UnreadableRange| {
            self.first_skipped(range.partition, &range.offsets).as_ref() == Some(&range.offsets)
        };
        known.iter().map(|(_, range)| range).filter(|range| !is_skipped(range)).cloned().collect()
    }

    /// Finds how far the unreadable offsets go from where a reader failed, and remembers them.
    /// Does nothing if the error was temporary. Blocks.
    pub(super) fn investigate(&self, mut found: UnreadableRange, id: TopicId) {
        let _probing = self.probing.lock();
        let partition = found.partition;
        if self.first_unreadable(partition, &found.offsets).is_some()
            || self.first_skipped(partition, &found.offsets).is_some()
        {
            return;
        }
        let Ok(snapshot) = self.log.describe(&self.topic) else { return };
        let Ok(log_end) = snapshot.offsets(partition).map(|offsets| offsets.end) else { return };
        if self.probe(id, partition, found.offsets.start) != Probe::Unreadable {
            return;
        }
        let Some(end) = self.find_end(id, partition, found.offsets.start, log_end) else { return };
        found.offsets.end = end;

        let mut known = self.unreadable.lock();
        let adjacent = known.iter_mut().find(|(_, earlier)| {
            earlier.partition == partition && earlier.offsets.end == found.offsets.start
        });
        if let Some((_, earlier)) = adjacent {
            earlier.offsets.end = end;
            return;
        }
        tracing::error!("{found}");
        if known.len() == MAX_RANGES {
            known.remove(0);
        }
        known.push(((id, snapshot.epochs.get(partition)), found));
    }

    /// Forgets ranges that have expired, or belong to an earlier topic or leader.
    pub(super) fn drop_outdated(&self, snapshot: &TopicSnapshot) {
        self.unreadable.lock().retain_mut(|((id, epoch), range)| {
            if let Ok(offsets) = snapshot.offsets(range.partition) {
                range.offsets.start = range.offsets.start.max(offsets.start);
            }
            *id == snapshot.id
                && *epoch >= snapshot.epochs.get(range.partition)
                && !range.offsets.is_empty()
        });
    }

    /// Forgets ranges that can be read again. Blocks.
    pub(super) fn retry(&self) {
        let Some(_probing) = self.probing.try_lock() else { return };
        let known = self.unreadable.lock().clone();
        for ((id, _), range) in known {
            if self.probe(id, range.partition, range.offsets.start) == Probe::Readable {
                tracing::info!(
                    topic = range.topic,
                    partition = range.partition.0,
                    offset = range.offsets.start.0,
                    "records can be read again"
                );
                self.unreadable.lock().retain(|(_, other)| *other != range);
            }
        }
    }

    /// The first readable offset after `bad`. A consumer cannot pass a bad batch or tell its size,
    /// so this doubles its step until a read works, and then bisects.
    fn find_end(
        &self,
        id: TopicId,
        partition: Partition,
        mut bad: Offset,
        log_end: Offset,
    ) -> Option<Offset> {
        let mut good = log_end.max(bad.next());
        let mut step = 1u64;
        while bad.next() < good {
            let offset = Offset(bad.0 + step.min(bad.distance_to(good) / 2));
            match self.probe(id, partition, offset) {
                Probe::Readable => good = offset,
                Probe::Unreadable => bad = offset,
                Probe::Unknown => return None,
            }
            step = step.saturating_mul(2);
        }
        Some(good)
    }

    fn probe(&self, id: TopicId, partition: Partition, offset: Offset) -> Probe {
        let Ok(mut reader) = self.log.reader(&self.topic, Purpose::Probe) else {
            return Probe::Unknown;
        };
        reader.expect_topic(id);
        let mut has_read = false;
        let outcome = reader.assign(&[(partition, offset)].into()).and_then(|()| {
            reader.poll(PROBE_WAIT, &mut |_| {
                has_read = true;
                ControlFlow::Break(())
            })
        });
        log::close_in_background(reader);
        match outcome {
            _ if has_read => Probe::Readable,
            Err(LogError::Unreadable(_)) => Probe::Unreadable,
            _ => Probe::Unknown,
        }
    }
}
