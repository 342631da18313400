//! Asks leaders where a past leader epoch ends.
//!
//! librdkafka has no call for Kafka's OffsetForLeaderEpoch request. It does send one to check a
//! seek that names an epoch, and if the seek lies beyond that epoch's end, its error has the answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};

use super::client::{Context, Settings};
use super::ffi::{self, FetchQueue, Fetched};
use super::reader::open_queue;
use crate::log::{Epoch, EpochEnd, LogError, Offset, Partition, Purpose};

const BEYOND_ANY_LOG: KafkaOffset = KafkaOffset::Offset(1 << 62);
const FETCH_WAIT: Duration = Duration::from_millis(5);

pub fn look_up(
    settings: &Settings,
    topic: &str,
    epochs: &[(Partition, Epoch)],
    timeout: Duration,
) -> Result<BTreeMap<Partition, EpochEnd>, LogError> {
    let mut queue = open_queue(settings, Purpose::Probe, FETCH_WAIT)?;
    queue.consumer.context().update_token(queue.consumer.client());
    let outcome = ask(&mut queue, topic, epochs, timeout);
    crate::log::close_in_background(queue);
    let cause = match outcome {
        Ok(Some(ends)) => return Ok(ends),
        Ok(None) => "it did not answer in time (timeouts.lookup)".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(LogError::Unavailable(format!(
        "cannot ask a new leader of the topic \"{topic}\" whether it has lost records: {cause}"
    )))
}

/// `None` after a timeout.
fn ask(
    queue: &mut FetchQueue<Context>,
    topic: &str,
    epochs: &[(Partition, Epoch)],
    timeout: Duration,
) -> KafkaResult<Option<BTreeMap<Partition, EpochEnd>>> {
    let all_at = |offset| list(topic, epochs.iter().map(|(partition, _)| (*partition, offset)));
    let partitions: BTreeSet<_> = epochs.iter().map(|(partition, _)| *partition).collect();

    // A seek is checked only once the partition's leader is connected.
    queue.consumer.assign(&all_at(KafkaOffset::End)?)?;
    let has_started = wait_for_each(queue, partitions.clone(), timeout, |fetched| match fetched {
        Fetched::Record(partition, _) | Fetched::End(partition, _) => Some(partition),
        _ => None,
    });
    if !has_started {
        return Ok(None);
    }

    let mut seeks = all_at(BEYOND_ANY_LOG)?;
    ffi::set_leader_epochs(&mut seeks, epochs.iter().map(|(_, epoch)| *epoch));
    queue.consumer.seek_partitions(seeks, timeout)?;
    let mut ends = BTreeMap::new();
    let has_answered = wait_for_each(queue, partitions, timeout, |fetched| {
        let Fetched::Failed(Some(partition), failure) = fetched else { return None };
        if failure.code != rdkafka::error::RDKafkaErrorCode::AutoOffsetReset {
            return None;
        }
        if let Some(end) = parse(&failure.text) {
            ends.insert(partition, end);
        }
        Some(partition)
    });
    Ok(has_answered.then_some(ends))
}

/// Polls until `answered` has returned each partition. Returns whether that was in time.
fn wait_for_each(
    queue: &mut FetchQueue<Context>,
    mut partitions: BTreeSet<Partition>,
    timeout: Duration,
    mut answered: impl FnMut(Fetched) -> Option<Partition>,
) -> bool {
    let deadline = Instant::now() + timeout;
    while !partitions.is_empty() {
        let Some(wait) = deadline.checked_duration_since(Instant::now()) else { return false };
        if let Some(partition) = queue.poll(wait, &mut answered).flatten() {
            partitions.remove(&partition);
        }
    }
    true
}

pub fn list(
    topic: &str,
    offsets: impl Iterator<Item = (Partition, KafkaOffset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition.0 as i32, offset)?;
    }
    Ok(list)
}

/// `None` if the leader knows no such epoch, or does not support the request.
fn parse(error: &str) -> Option<EpochEnd> {
    let (_, rest) = error.split_once("broker end offset is ")?;
    let (offset, rest) = rest.split_once(" (offset leader epoch ")?;
    let (epoch, _) = rest.split_once(')')?;
    Some(EpochEnd { epoch: Epoch(epoch.parse().ok()?), offset: Offset(offset.parse().ok()?) })
}
