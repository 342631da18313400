//! One topic in memory, to which a test can do what happens to a topic in Kafka.
//!
//! Each record is `{"id": N, "rest": N % 3}`, and no id is used twice. Unlike Kafka, the log still
//! knows where an epoch ended after those offsets have expired.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{
    Admin, Cut, Epoch, EpochEnd, Log, LogError, NewRecord, Offset, Partition, PartitionState,
    Purpose, Reader, Record, Step, TopicId, TopicSnapshot,
};

pub const TOPIC: &str = "events";
/// A poll returns early, because a test's clock may run much faster than the real one.
const MAX_WAIT: Duration = Duration::from_millis(10);

/// Ids, by partition and offset.
pub type Records = BTreeMap<(u32, u64), u64>;

/// Clones share the topic.
#[derive(Clone, Default)]
pub struct ScriptedLog {
    state: Arc<Mutex<State>>,
    changed: Arc<Condvar>,
}

#[derive(Default)]
struct State {
    topic_id: u64,
    first_partitions: u32,
    partitions: Vec<PartitionLog>,
    is_down: bool,
    next_id: u64,
    records_sent: u64,
    epoch_lookups: u64,
}

#[derive(Default)]
struct PartitionLog {
    /// One for each offset from 0, expired or not.
    entries: Vec<Entry>,
    start: u64,
    epoch: u32,
    is_offline: bool,
    /// Where unclean elections have cut it.
    truncations: Vec<u64>,
}

struct Entry {
    epoch: u32,
    /// `None` in a transaction marker.
    id: Option<u64>,
    is_damaged: bool,
}

struct ScriptedReader {
    log: ScriptedLog,
    expected_id: TopicId,
    position: Cut,
}

impl ScriptedLog {
    pub fn new(partitions: u32) -> Self {
        let log = Self::default();
        log.recreate(partitions);
        log
    }

    /// Works during an outage too, as for a producer that can still reach the brokers.
    pub fn produce(&self, partition: u32, count: u64) {
        self.change(|state| {
            let ids = state.next_id..state.next_id + count;
            state.next_id = ids.end;
            ids.for_each(|id| state.partitions[partition as usize].push(Some(id)));
        });
    }

    /// Takes an offset without a record.
    pub fn write_marker(&self, partition: u32) {
        self.change_partition(partition, |log| log.push(None));
    }

    pub fn expire_before(&self, partition: u32, offset: u64) {
        self.change_partition(partition, |log| log.start = offset.clamp(log.start, log.end()));
    }

    pub fn lose_leader(&self, partition: u32) {
        self.change_partition(partition, |log| log.is_offline = true);
    }

    /// A clean election, which also brings an offline partition back.
    pub fn elect(&self, partition: u32) {
        self.elect_unclean(partition, u64::MAX);
    }

    /// Elects a replica whose log ends at `end`.
    pub fn elect_unclean(&self, partition: u32, end: u64) {
        self.change_partition(partition, |log| {
            let end = end.max(log.start);
            if end < log.end() {
                log.entries.truncate(end as usize);
                log.truncations.push(end);
            }
            log.epoch += 1;
            log.is_offline = false;
        });
    }

    pub fn recreate(&self, partitions: u32) {
        self.change(|state| {
            state.topic_id += 1;
            state.first_partitions = partitions;
            state.partitions = (0..partitions).map(|_| PartitionLog::default()).collect();
        });
    }

    pub fn add_partition(&self) {
        self.change(|state| state.partitions.push(PartitionLog::default()));
    }

    /// During an outage, lookups fail and readers get nothing.
    pub fn set_down(&self, is_down: bool) {
        self.change(|state| state.is_down = is_down);
    }

    /// Makes these offsets of the partition unreadable, and all its others readable.
    pub fn set_damaged(&self, partition: u32, offsets: Range<u64>) {
        self.change_partition(partition, |log| {
            for (offset, entry) in (0..).zip(&mut log.entries) {
                entry.is_damaged = offsets.contains(&offset);
            }
        });
    }

    pub fn topic_id(&self) -> TopicId {
        TopicId(self.state.lock().topic_id)
    }

    pub fn partitions(&self) -> u32 {
        self.state.lock().partitions.len() as u32
    }

    pub fn first_partitions(&self) -> u32 {
        self.state.lock().first_partitions
    }

    pub fn offsets(&self, partition: u32) -> Range<u64> {
        let log = &self.state.lock().partitions[partition as usize];
        log.start..log.end()
    }

    pub fn was_truncated_at(&self, partition: u32, offset: u64) -> bool {
        self.state.lock().partitions[partition as usize].truncations.contains(&offset)
    }

    /// With those that have expired, and without those that were truncated.
    pub fn records(&self) -> Records {
        let mut records = Records::new();
        for (partition, log) in (0..).zip(&self.state.lock().partitions) {
            for (offset, entry) in (0..).zip(&log.entries) {
                records.extend(entry.id.map(|id| ((partition, offset), id)));
            }
        }
        records
    }

    /// To all readers together.
    pub fn records_sent(&self) -> u64 {
        self.state.lock().records_sent
    }

    pub fn epoch_lookups(&self) -> u64 {
        self.state.lock().epoch_lookups
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn change_partition(&self, partition: u32, change: impl FnOnce(&mut PartitionLog)) {
        self.change(|state| change(&mut state.partitions[partition as usize]));
    }
}

impl State {
    fn check_up(&self) -> Result<(), LogError> {
        if self.is_down {
            return Err(LogError::Unavailable("no broker answers".to_owned()));
        }
        Ok(())
    }

    fn leader(&self, partition: Partition) -> Result<&PartitionLog, LogError> {
        self.check_up()?;
        let log = self.partitions.get(partition.0 as usize).filter(|log| !log.is_offline);
        log.ok_or_else(|| LogError::no_leader(partition))
    }
}

impl PartitionLog {
    fn end(&self) -> u64 {
        self.entries.len() as u64
    }

    fn push(&mut self, id: Option<u64>) {
        self.entries.push(Entry { epoch: self.epoch, id, is_damaged: false });
    }

    /// What a consumer at `from` gets next. It sees a marker only if nothing readable follows.
    fn fetch(&self, partition: Partition, from: Offset) -> Result<Option<(u64, &Entry)>, LogError> {
        if from.0 < self.start || from.0 > self.end() {
            return Err(LogError::OutOfRange { topic: TOPIC.to_owned(), partition, offset: from });
        }
        let rest = &self.entries[from.0 as usize..];
        if rest.first().is_some_and(|entry| entry.is_damaged) {
            return Err(LogError::unreadable(TOPIC, partition, from, "bad CRC".to_owned()));
        }
        let readable = (from.0..).zip(rest).take_while(|(_, entry)| !entry.is_damaged);
        Ok(readable.clone().find(|(_, entry)| entry.id.is_some()).or_else(|| readable.last()))
    }
}

impl Log for ScriptedLog {
    fn topics(&self) -> Result<Vec<String>, LogError> {
        Ok(vec![TOPIC.to_owned()])
    }

    fn describe(&self, _topic: &str) -> Result<TopicSnapshot, LogError> {
        let state = self.state.lock();
        state.check_up()?;
        let partitions = state.partitions.iter().map(|log| {
            if log.is_offline {
                PartitionState::Offline { last_known: None }
            } else {
                PartitionState::Online(Offset(log.start)..Offset(log.end()))
            }
        });
        let online = (0..).zip(&state.partitions).filter(|(_, log)| !log.is_offline);
        Ok(TopicSnapshot {
            id: TopicId(state.topic_id),
            first_partitions: state.first_partitions,
            has_predecessor: state.topic_id > 1,
            partitions: partitions.collect(),
            epochs: online.map(|(number, log)| (Partition(number), Epoch(log.epoch))).collect(),
        })
    }

    fn offsets_at(&self, _topic: &str, _times_ms: &[(Partition, i64)]) -> Result<Cut, LogError> {
        Err(LogError::Refused("the scripted log has no time index".to_owned()))
    }

    fn epoch_ends(
        &self,
        _topic: &str,
        epochs: &[(Partition, Epoch)],
    ) -> Result<BTreeMap<Partition, EpochEnd>, LogError> {
        let mut state = self.state.lock();
        state.epoch_lookups += 1;
        let mut ends = BTreeMap::new();
        for &(partition, asked) in epochs {
            let log = state.leader(partition)?;
            if asked.0 <= log.epoch {
                let end = log.entries.partition_point(|entry| entry.epoch <= asked.0);
                let epoch = log.entries[..end].last().map_or(asked, |last| Epoch(last.epoch));
                ends.insert(partition, EpochEnd { epoch, offset: Offset(end as u64) });
            }
        }
        Ok(ends)
    }

    fn append(&self, _topic: &str, _records: &[NewRecord]) -> Result<(), LogError> {
        Err(LogError::Refused("only the test writes to the scripted log".to_owned()))
    }

    fn reader(&self, _topic: &str, _purpose: Purpose) -> Result<Box<dyn Reader>, LogError> {
        let log = self.clone();
        Ok(Box::new(ScriptedReader { log, expected_id: TopicId::UNKNOWN, position: Cut::new() }))
    }

    fn seek_bytes(&self) -> u64 {
        0
    }

    fn admin(&self) -> Option<&dyn Admin> {
        None
    }
}

impl ScriptedReader {
    /// Passes on one step, from the first partition that has one. `None` if none has.
    fn step(
        &mut self,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<Option<ControlFlow<()>>, LogError> {
        let mut state = self.log.state.lock();
        if !state.is_down && !self.expected_id.matches(TopicId(state.topic_id)) {
            return Err(LogError::Changed(TOPIC.to_owned()));
        }
        for (&partition, position) in self.position.iter_mut() {
            let Ok(log) = state.leader(partition) else { continue };
            let Some((offset, &Entry { epoch, id, .. })) = log.fetch(partition, *position)? else {
                continue;
            };
            state.records_sent += u64::from(id.is_some());
            drop(state);

            let value = id.map(|id| format!(r#"{{"id":{id},"rest":{}}}"#, id % 3));
            let record = value.as_ref().map(|value| Record {
                epoch: Some(Epoch(epoch)),
                ..Record::new(Offset(offset), 1_700_000_000_000, None, Some(value.as_bytes()))
            });
            *position = Offset(offset).next();
            return Ok(Some(sink(Step { partition, next: *position, record })));
        }
        Ok(None)
    }
}

impl Reader for ScriptedReader {
    fn expect_topic(&mut self, id: TopicId) {
        self.expected_id = id;
    }

    fn assign(&mut self, from: &Cut) -> Result<(), LogError> {
        self.position.clone_from(from);
        Ok(())
    }

    fn position(&self) -> &Cut {
        &self.position
    }

    fn poll(
        &mut self,
        wait: Duration,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<(), LogError> {
        let mut last = self.step(sink)?;
        if last.is_none() {
            self.log.changed.wait_for(&mut self.log.state.lock(), wait.min(MAX_WAIT));
            last = self.step(sink)?;
        }
        while last == Some(ControlFlow::Continue(())) {
            last = self.step(sink)?;
        }
        Ok(())
    }
}
