//! Reads an embedded topic's partitions in turn.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::format;
use super::topic::Topic;
use crate::log::{Cut, LogError, Offset, Partition, Reader, Step, TopicId};

/// What one partition may yield before the next has its turn.
const TURN_BYTES: usize = 256 << 10;

pub struct EmbeddedReader {
    topic: Arc<Topic>,
    position: Cut,
    next_turn: Partition,
    is_other_topic: bool,
}

impl EmbeddedReader {
    pub fn new(topic: Arc<Topic>) -> Self {
        Self { topic, position: Cut::new(), next_turn: Partition(0), is_other_topic: false }
    }

    /// Waits for unread records, and lists them in the order of their partitions' turns.
    fn unread(&self, wait: Duration) -> Result<Vec<(Partition, Range<Offset>)>, LogError> {
        let deadline = Instant::now() + wait;
        let mut state = self.topic.state.lock();
        loop {
            if state.deleted {
                return Err(LogError::Missing(self.topic.name.clone()));
            }
            let mut unread = Vec::new();
            for (&partition, &offset) in
                self.position.range(self.next_turn..).chain(self.position.range(..self.next_turn))
            {
                match state.bounds.get(partition) {
                    Some(bounds) if offset == bounds.end => {}
                    Some(bounds) if (bounds.start..bounds.end).contains(&offset) => {
                        unread.push((partition, offset..bounds.end))
                    }
                    _ => return Err(self.out_of_range(partition, offset)),
                }
            }
            if !unread.is_empty() || self.topic.changed.wait_until(&mut state, deadline).timed_out()
            {
                return Ok(unread);
            }
        }
    }

    fn take_turn(
        &mut self,
        partition: Partition,
        unread: Range<Offset>,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, LogError> {
        self.next_turn = Partition(partition.0 + 1);
        let mut offset = unread.start;
        let mut bytes = 0;
        let database = self.topic.store.database()?;
        let keyspace = self.topic.keyspace(&database)?;
        let mut entries = keyspace.range(
            format::record_key(partition, offset)..format::record_key(partition, unread.end),
        );
        while offset < unread.end && bytes < TURN_BYTES {
            let entry = entries.next().map(fjall::Guard::into_inner).transpose()?;
            let record = entry
                .as_ref()
                .map(|(key, stored)| format::decode_record(key, stored))
                .transpose()?;
            // A missing record was deleted just now, or is lost.
            let Some(record) = record.filter(|record| record.offset == offset) else {
                let is_deleted = offset < self.topic.bounds(partition)?.start;
                if is_deleted {
                    return Err(self.out_of_range(partition, offset));
                }
                let cause = "the record is missing from the embedded log".to_owned();
                return Err(LogError::unreadable(&self.topic.name, partition, offset, cause));
            };
            offset = offset.next();
            bytes += record.value_bytes();
            self.position.insert(partition, offset);
            if sink(Step { partition, next: offset, record: Some(record) }).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn out_of_range(&self, partition: Partition, offset: Offset) -> LogError {
        LogError::OutOfRange { topic: self.topic.name.clone(), partition, offset }
    }
}

impl Reader for EmbeddedReader {
    fn expect_topic(&mut self, id: TopicId) {
        self.is_other_topic = self.topic.describe().id != id;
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
        if self.is_other_topic {
            return Err(LogError::Changed(self.topic.name.clone()));
        }
        let mut unread = self.unread(wait)?;
        while !unread.is_empty() {
            for (partition, offsets) in unread {
                if self.take_turn(partition, offsets, sink)?.is_break() {
                    return Ok(());
                }
            }
            unread = self.unread(Duration::ZERO)?;
        }
        Ok(())
    }
}
