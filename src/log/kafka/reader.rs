//! A Kafka consumer as a [`Reader`].

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};

use super::client::Settings;
use super::fetch_wait::FetchWait;
use super::ffi::{Failure, FetchQueue, Fetched};
use crate::log::{Cut, LogError, Offset, Partition, Purpose, Reader, Step};

const TRUNCATION_WINDOW: Duration = Duration::from_secs(2);
/// How often a reader that gets nothing looks at its token and its fetch wait.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct KafkaReader {
    settings: Settings,
    purpose: Purpose,
    fetch_wait: FetchWait,
    queue: FetchQueue,
    topic: String,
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
            position: Cut::new(),
        })
    }

    /// A consumer's `fetch.wait.max.ms` cannot be changed, so another takes its place.
    fn replace_consumer(&mut self) -> Result<(), LogError> {
        let wait = self.fetch_wait.current();
        tracing::debug!(topic = self.topic, ?wait, "changing a reader's fetch.wait.max.ms");
        let queue = open_queue(&self.settings, self.purpose, wait)?;
        let old = std::mem::replace(&mut self.queue, queue);
        // Closing a consumer blocks without a deadline.
        drop(std::thread::Builder::new().name("close-readers".to_owned()).spawn(move || drop(old)));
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
        let Self { queue, topic, position, .. } = self;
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
                activity.has_steps = true;
                Ok(Some(sink(step)))
            });
            match outcome.transpose() {
                Err(LogError::Truncated { to, .. }) => return Err(self.gather_truncations(to)),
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

fn open_queue(
    settings: &Settings,
    purpose: Purpose,
    wait: Duration,
) -> Result<FetchQueue, LogError> {
    FetchQueue::new(settings.consumer(purpose, wait)?)
        .ok_or_else(|| LogError::Refused("kafka.properties: group.id must not be empty".to_owned()))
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
