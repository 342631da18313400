//! A Kafka consumer as a [`Reader`].

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};

use super::client::{Context, Settings};
use super::fetch_wait::FetchWait;
use super::ffi::{Failure, FetchQueue, Fetched};
use crate::log::{Cut, LogError, Partition, Purpose, Reader, Step, TopicId};

/// How often a reader that gets nothing looks at its token and its fetch wait.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct KafkaReader {
    settings: Settings,
    purpose: Purpose,
    fetch_wait: FetchWait,
    queue: FetchQueue<Context>,
    topic: String,
    expected_id: TopicId,
    position: Cut,
}

/// What one poll of the consumer has seen.
#[derive(Default)]
struct Activity {
    has_steps: bool,
    has_errors: bool,
}

impl KafkaReader {
    pub fn new(settings: Settings, topic: &str, purpose: Purpose) -> Result<Self, LogError> {
        let fetch_wait = FetchWait::new(purpose, settings.sets("fetch.wait.max.ms"));
        Ok(Self {
            queue: open_queue(&settings, purpose, fetch_wait.current())?,
            settings,
            purpose,
            fetch_wait,
            topic: topic.to_owned(),
            expected_id: TopicId::UNKNOWN,
            position: Cut::new(),
        })
    }

    /// A consumer's `fetch.wait.max.ms` cannot be changed, so another takes its place.
    fn replace_consumer(&mut self) -> Result<(), LogError> {
        let wait = self.fetch_wait.current();
        tracing::debug!(topic = self.topic, ?wait, "changing a reader's fetch.wait.max.ms");
        let queue = open_queue(&self.settings, self.purpose, wait)?;
        let old = std::mem::replace(&mut self.queue, queue);
        crate::log::close_in_background(old);
        let position = std::mem::take(&mut self.position);
        self.assign(&position)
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
        Ok(if list.count() > 0 { Some(list) } else { None })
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
    fn expect_topic(&mut self, id: TopicId) {
        self.expected_id = id;
    }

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
            if from.is_empty() {
                // What was prefetched is freed only when the queue is polled.
                self.poll_consumer(Duration::ZERO, &mut |_| ControlFlow::Continue(()))?;
            }
        }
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
        if self.fetch_wait.reset_if_due() {
            self.replace_consumer()?;
        }
        let deadline = Instant::now() + wait;
        loop {
            let began = Instant::now();
            let left = deadline.saturating_duration_since(began);
            let activity = self.poll_consumer(left.min(POLL_INTERVAL), sink)?;
            if activity.has_steps || activity.has_errors || self.position.is_empty() {
                self.fetch_wait.note_activity();
            } else if self.fetch_wait.grow_after_silence(began.elapsed()) {
                self.replace_consumer()?;
            }
            if activity.has_steps || Instant::now() >= deadline {
                return Ok(());
            }
        }
    }
}

impl KafkaReader {
    fn poll_consumer(
        &mut self,
        mut wait: Duration,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<Activity, LogError> {
        let Self { queue, topic, position, expected_id, settings, .. } = self;
        queue.consumer.context().update_token(queue.consumer.client());
        let deadline = Instant::now() + wait;
        let mut activity = Activity::default();
        loop {
            let outcome = queue.poll(wait, |fetched| {
                let step = match fetched {
                    Fetched::Record(partition, record) => {
                        Step { partition, next: record.offset.next(), record: Some(record) }
                    }
                    Fetched::End(partition, next) => Step { partition, next, record: None },
                    Fetched::Failed(partition, failure) => {
                        activity.has_errors = true;
                        return classify(topic, position, partition, failure).map(|()| None);
                    }
                    Fetched::Log { level, facility, message } => {
                        if new_topic_id(&message).is_some_and(|(_, id)| !id.matches(*expected_id)) {
                            return Err(LogError::Changed(topic.clone()));
                        }
                        settings.log_consumer_line(level, &facility, &message);
                        return Ok(None);
                    }
                    Fetched::Other => return Ok(None),
                };
                let Some(place) =
                    position.get_mut(&step.partition).filter(|place| **place < step.next)
                else {
                    return Ok(None);
                };
                *place = step.next;
                activity.has_steps = true;
                Ok(Some(sink(step)))
            });
            match outcome.transpose() {
                Err(error) => return Err(error),
                Ok(None | Some(Some(ControlFlow::Break(())))) => return Ok(activity),
                Ok(Some(Some(ControlFlow::Continue(())))) => wait = Duration::ZERO,
                Ok(Some(None)) => {
                    wait = wait.min(deadline.saturating_duration_since(Instant::now()))
                }
            }
        }
    }
}

pub fn open_queue(
    settings: &Settings,
    purpose: Purpose,
    wait: Duration,
) -> Result<FetchQueue<Context>, LogError> {
    FetchQueue::new(settings.consumer(purpose, wait)?)
        .ok_or_else(|| LogError::Refused("kafka.properties: group.id must not be empty".to_owned()))
}

/// The name and new id in librdkafka's line "Topic NAME changed id from OLD to NEW". It comes before
/// any record of the topic with that id.
pub fn new_topic_id(log_line: &str) -> Option<(&str, TopicId)> {
    let (start, ids) = log_line.split_once(" changed id from ")?;
    let (_, new) = ids.split_once(" to ")?;
    let uuid = u128::from_be_bytes(STANDARD_NO_PAD.decode(new.trim()).ok()?.try_into().ok()?);
    Some((start.rsplit(' ').next()?, TopicId((uuid >> 64) as u64 ^ uuid as u64)))
}

/// `Ok` for what librdkafka recovers from by itself, such as a lost connection. After most errors
/// in one partition it stops there, or, worse, skips what it could not read.
fn classify(
    topic: &str,
    position: &Cut,
    partition: Option<Partition>,
    failure: Failure,
) -> Result<(), LogError> {
    if failure.text.contains("log truncation detected") {
        return Err(LogError::Changed(topic.to_owned()));
    }
    let place = partition.and_then(|partition| Some((partition, *position.get(&partition)?)));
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
        (_, Some((partition, offset))) => {
            Err(LogError::unreadable(topic, partition, offset, failure.text))
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_topic_id_is_read_from_librdkafkas_line() {
        let line =
            "[thrd:main]: Topic a changed id from AAAAAAAAAAAAAAAAAAAAAA to AAAAAAAAAAMAAAAAAAAA/w";
        assert_eq!(new_topic_id(line), Some(("a", TopicId(3 ^ 0xff))));
        assert_eq!(new_topic_id("Topic a changed state unknown -> exists"), None);
    }
}
