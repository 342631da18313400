//! A Kafka consumer as a [`Reader`].

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};

use super::client::Context;
use super::ffi::{Failure, FetchQueue, Fetched};
use crate::log::{Cut, LogError, Offset, Partition, Reader, Step};

const TRUNCATION_WINDOW: Duration = Duration::from_secs(2);

pub struct KafkaReader {
    queue: FetchQueue,
    topic: String,
    position: Cut,
}

impl KafkaReader {
    pub fn new(consumer: BaseConsumer<Context>, topic: &str) -> Result<Self, LogError> {
        let no_group =
            || LogError::Refused("kafka.properties: group.id must not be empty".to_owned());
        Ok(Self {
            queue: FetchQueue::new(consumer).ok_or_else(no_group)?,
            topic: topic.to_owned(),
            position: Cut::new(),
        })
    }

    /// The entries of `cut` that `other` does not have as they are.
    fn differing(&self, cut: &Cut, other: &Cut) -> KafkaResult<Option<TopicPartitionList>> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in
            cut.iter().filter(|(partition, offset)| other.get(partition) != Some(offset))
        {
            list.add_partition_offset(
                &self.topic,
                partition.0 as i32,
                KafkaOffset::Offset(offset.0 as i64),
            )?;
        }
        Ok(Some(list).filter(|list| list.count() > 0))
    }

    /// An election hits several partitions at once, and only this consumer can still tell.
    fn gather_truncations(&self, mut to: Cut) -> LogError {
        let deadline = Instant::now() + TRUNCATION_WINDOW;
        while let Some(wait) = deadline.checked_duration_since(Instant::now()) {
            self.queue.poll(wait, |fetched| {
                if let Fetched::Failed(Some(partition), failure) = fetched {
                    to.extend(truncated_to(&failure).map(|offset| (partition, offset)));
                }
            });
        }
        LogError::Truncated { topic: self.topic.clone(), to }
    }

    fn reassign(&self, from: &Cut) -> KafkaResult<()> {
        if let Some(leaving) = self.differing(&self.position, from)? {
            self.queue.consumer.incremental_unassign(&leaving)?;
        }
        if let Some(joining) = self.differing(from, &self.position)? {
            self.queue.consumer.incremental_assign(&joining)?;
        }
        Ok(())
    }
}

impl Reader for KafkaReader {
    fn assign(&mut self, from: &Cut) -> Result<(), LogError> {
        if *from != self.position {
            let failed = |error| {
                LogError::Unavailable(format!(
                    "cannot start reading the topic \"{}\": {error}",
                    self.topic
                ))
            };
            self.reassign(from).map_err(failed)?;
            self.position.clone_from(from);
        }
        Ok(())
    }

    fn position(&self) -> &Cut {
        &self.position
    }

    fn poll(
        &mut self,
        mut wait: Duration,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<(), LogError> {
        let Self { queue, topic, position } = self;
        let deadline = Instant::now() + wait;
        loop {
            let outcome = queue.poll(wait, |fetched| {
                let step = match fetched {
                    Fetched::Record(partition, record) => {
                        Step { partition, next: record.offset.next(), record: Some(record) }
                    }
                    Fetched::End(partition, next) => Step { partition, next, record: None },
                    Fetched::Failed(partition, failure) => {
                        return judge(topic, position, partition, failure).map(|()| None);
                    }
                    Fetched::Other => return Ok(None),
                };
                let Some(place) =
                    position.get_mut(&step.partition).filter(|place| **place < step.next)
                else {
                    return Ok(None);
                };
                *place = step.next;
                Ok(Some(sink(step)))
            });
            match outcome.transpose() {
                Err(LogError::Truncated { to, .. }) => return Err(self.gather_truncations(to)),
                Err(error) => return Err(error),
                Ok(None | Some(Some(ControlFlow::Break(())))) => return Ok(()),
                Ok(Some(Some(ControlFlow::Continue(())))) => wait = Duration::ZERO,
                Ok(Some(None)) => {
                    wait = wait.min(deadline.saturating_duration_since(Instant::now()))
                }
            }
        }
    }
}

/// Where the log parted from what was read. librdkafka says so in its message only.
fn truncated_to(failure: &Failure) -> Option<Offset> {
    let (_, rest) = failure
        .text
        .split_once("log truncation detected")?
        .1
        .split_once("broker end offset is ")?;
    rest.split(' ').next()?.parse().ok().map(Offset)
}

/// librdkafka gets over a lost connection by itself. After most errors in one partition it stops
/// there, or, worse, skips what it could not read.
fn judge(
    topic: &str,
    position: &Cut,
    partition: Option<Partition>,
    failure: Failure,
) -> Result<(), LogError> {
    let place = partition.and_then(|partition| Some((partition, *position.get(&partition)?)));
    if let (Some(partition), Some(offset)) = (partition, truncated_to(&failure)) {
        return Err(LogError::Truncated {
            topic: topic.to_owned(),
            to: [(partition, offset)].into(),
        });
    }
    match (failure.code, place) {
        (
            RDKafkaErrorCode::AutoOffsetReset
            | RDKafkaErrorCode::OffsetOutOfRange
            | RDKafkaErrorCode::LogTruncation,
            Some((partition, offset)),
        ) => Err(LogError::OutOfRange { topic: topic.to_owned(), partition, offset }),
        (
            RDKafkaErrorCode::UnknownTopicOrPartition
            | RDKafkaErrorCode::UnknownPartition
            | RDKafkaErrorCode::UnknownTopic,
            _,
        ) => Err(LogError::Missing(topic.to_owned())),
        (RDKafkaErrorCode::TopicAuthorizationFailed, _) => {
            Err(LogError::Denied(format!("cannot read the topic \"{topic}\": {}", failure.text)))
        }
        (_, Some((partition, offset))) => Err(LogError::Unavailable(format!(
            "cannot read partition {partition} of the topic \"{topic}\" at offset {offset}: {}",
            failure.text
        ))),
        (RDKafkaErrorCode::Fatal, None) => Err(LogError::Unavailable(format!(
            "cannot read the topic \"{topic}\": {}",
            failure.text
        ))),
        (_, None) => {
            tracing::debug!(target: "librdkafka", topic, "{}", failure.text);
            Ok(())
        }
    }
}
