//! Reads chosen records to the end, for callers that need all of them before they go on.

use std::ops::ControlFlow;

use super::pool::Sink;
use super::reader::{ReadOptions, TopicReader};
use super::selection::Selection;
use crate::log::{LogError, OffsetSet, Partition, PerPartition, Record, Step, TopicSnapshot};

struct SelectionSink<T, F> {
    selection: Selection,
    has_advanced: bool,
    state: T,
    take: F,
}

impl TopicReader {
    /// Calls `take`, off the network threads, with each selected record that exists. Partitions
    /// are interleaved.
    pub async fn read_selected<T: Send + 'static>(
        &self,
        snapshot: &TopicSnapshot,
        selection: Selection,
        options: &ReadOptions,
        state: T,
        take: impl FnMut(&mut T, Partition, Record) + Send + 'static,
    ) -> Result<T, LogError> {
        let mut sink = SelectionSink { selection, has_advanced: true, state, take };
        while sink.selection.first_partition().is_some() {
            if !std::mem::take(&mut sink.has_advanced) {
                let name = &self.topic.name;
                return Err(LogError::Unavailable(format!("the topic \"{name}\" does not answer")));
            }
            let ranges = sink.selection.ranges(u64::MAX);
            let outcome;
            (sink, outcome) = self.read(snapshot, ranges, options, sink).await;
            outcome?;
        }
        Ok(sink.state)
    }

    /// The offsets that the log or the archive has, in every partition.
    pub async fn available(
        &self,
        snapshot: &TopicSnapshot,
    ) -> Result<PerPartition<OffsetSet>, LogError> {
        let in_log = snapshot.all_offsets()?;
        // While the log has everything, the archive need not be up.
        let has_expired = in_log.values().iter().any(|offsets| offsets.start.0 > 0);
        let archived = if has_expired { self.archived(snapshot).await? } else { None };
        Ok(in_log.map(|partition, offsets| {
            let in_log = OffsetSet::from(offsets.clone());
            match archived.as_ref().and_then(|archived| archived.spans.get(partition)) {
                Some(archived) => archived.union(&in_log),
                None => in_log,
            }
        }))
    }
}

impl<T: Send + 'static, F: FnMut(&mut T, Partition, Record) + Send + 'static> Sink
    for SelectionSink<T, F>
{
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        self.has_advanced = true;
        if self.selection.advance(&step)
            && let Some(record) = step.record
        {
            (self.take)(&mut self.state, step.partition, record);
        }
        ControlFlow::Continue(())
    }
}
