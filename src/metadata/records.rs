//! Reads chosen records from the log.

use std::ops::ControlFlow;

use super::MetadataError;
use crate::log::{DecodeError, LogError, Offset, Partition, Record, Step, TopicSnapshot};
use crate::streams::Stream;
use crate::topic::{CacheUse, ReadFor, ReadOptions, Selection, Sink, Skip, TopicReader};

struct SelectionSink<T, F> {
    selection: Selection,
    has_advanced: bool,
    state: T,
    take: F,
}

/// A record that was copied out of the log.
pub struct OwnedRecord {
    pub timestamp_ms: i64,
    pub value: Vec<u8>,
}

/// Calls `take`, off the network threads, with each selected event that is still in the log, or
/// with the reason why it cannot be decoded.
pub async fn read<T: Send + 'static>(
    stream: &Stream,
    topic: &TopicSnapshot,
    selection: Selection,
    state: T,
    mut take: impl FnMut(&mut T, Partition, Result<Record, DecodeError>) + Send + 'static,
) -> Result<T, LogError> {
    let scanner = stream.sidecar.scanner.clone();
    let take = move |state: &mut T, partition: Partition, record: Record<'_>| match scanner.scan(
        ReadFor::Lookup,
        partition,
        &record,
    ) {
        Ok(_) => take(state, partition, Ok(record)),
        Err(Skip::Undecodable(error)) => take(state, partition, Err(error)),
        Err(Skip::Tombstone | Skip::Hidden) => {}
    };
    let mut sink = SelectionSink { selection, has_advanced: true, state, take };
    let reader = TopicReader { topic: stream.topic.clone(), archive: None };
    let options = ReadOptions::new(&stream.sidecar.context.query_pool, CacheUse::Bypass);
    while sink.selection.first_partition().is_some() {
        if !std::mem::take(&mut sink.has_advanced) {
            return Err(LogError::Unavailable(format!(
                "the topic \"{}\" does not answer",
                stream.topic.name
            )));
        }
        let ranges = sink.selection.ranges(u64::MAX);
        let outcome;
        (sink, outcome) = reader.read(topic, ranges, &options, sink).await;
        outcome?;
    }
    Ok(sink.state)
}

pub async fn read_one(
    stream: &Stream,
    topic: &TopicSnapshot,
    partition: Partition,
    offset: Offset,
) -> Result<OwnedRecord, MetadataError> {
    let missing = |why: String| {
        MetadataError::NoEvent(format!(
            "there is no event at offset {offset} of partition {partition}: {why}"
        ))
    };
    if topic.partitions.get(partition).is_none() {
        return Err(missing(format!(
            "\"{}\" has partitions 0 to {}",
            stream.name,
            topic.partitions.count() - 1
        )));
    }
    let in_log = topic.offsets(partition)?;
    if !in_log.contains(&offset) {
        return Err(missing(format!(
            "the partition starts at {} and ends before {}",
            in_log.start, in_log.end
        )));
    }
    let selection = Selection::new([(partition, (offset..offset.next()).into())], 0);
    let copy = |found: &mut Option<_>, _, record: Result<Record, DecodeError>| {
        *found = Some(record.map(|record| OwnedRecord {
            timestamp_ms: record.timestamp_ms,
            value: record.value.unwrap_or_default().to_vec(),
        }));
    };
    match read(stream, topic, selection, None, copy).await? {
        Some(Ok(owned)) => Ok(owned),
        Some(Err(error)) => Err(missing(format!("the record there is opaque ({error})"))),
        None => Err(missing(
            "it holds a tombstone or a marker, was compacted away, or is not part of this stream"
                .to_owned(),
        )),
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
