//! Reads chosen records from the log.

use super::MetadataError;
use crate::log::{DecodeError, LogError, Offset, Partition, Record, TopicSnapshot};
use crate::streams::Stream;
use crate::topic::{CacheUse, ReadFor, ReadOptions, Selection, Skip, TopicReader};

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
    let reader = TopicReader { topic: stream.topic.clone(), archive: None };
    let options = ReadOptions::new(&stream.sidecar.context.query_pool, CacheUse::Bypass);
    reader.read_selected(topic, selection, &options, state, take).await
}

/// What `copy` makes of the event at this position.
pub async fn read_one<T: Send + 'static>(
    stream: &Stream,
    topic: &TopicSnapshot,
    partition: Partition,
    offset: Offset,
    copy: impl Fn(Record) -> T + Send + 'static,
) -> Result<T, MetadataError> {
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
    let selection = Selection::of_records([(partition, offset)], 0);
    let keep = move |found: &mut Option<_>, _, record: Result<Record, DecodeError>| {
        *found = Some(record.map(&copy));
    };
    match read(stream, topic, selection, None, keep).await? {
        Some(Ok(owned)) => Ok(owned),
        Some(Err(error)) => Err(missing(format!("the record there is opaque ({error})"))),
        None => Err(missing(
            "it holds a tombstone or a marker, was compacted away, or is not part of this stream"
                .to_owned(),
        )),
    }
}
