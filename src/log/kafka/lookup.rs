//! Looks up topics and offsets, without waiting for a broker that is dead or frozen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::Offset as KafkaOffset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::client::{self, Context, Settings};
use super::epoch_ends::list;
use super::ffi::{self, Description};
use crate::log::{ByPartition, Cut, Epoch, LogError, Offset, Partition};

/// While other brokers answer, a silent one gets this fraction of `timeouts.lookup`.
const SHORT_TIMEOUT_DIVISOR: u32 = 5;

pub struct Lookups {
    settings: Settings,
    /// Never fetches, so no lookup waits behind a long poll.
    pub client: Arc<BaseConsumer<Context>>,
    pub timeout: Duration,
    /// The brokers' ids. The one that last described a topic comes first.
    brokers: Mutex<Vec<i32>>,
    /// Leaders that are not asked for offsets until they have answered a probe.
    silent: Arc<Mutex<BTreeSet<i32>>>,
}

/// What a partition's leader says of it.
pub struct Watermarks {
    pub start: Offset,
    pub end: Offset,
    pub epoch: Option<Epoch>,
}

type ListedOffsets = ByPartition<(Offset, Option<Epoch>)>;

impl Lookups {
    pub fn new(settings: Settings, timeout: Duration) -> Result<Self, LogError> {
        let client = Arc::new(settings.lookup_client()?);
        client::serve_events(&client)?;
        Ok(Self { settings, client, timeout, brokers: Mutex::default(), silent: Arc::default() })
    }

    pub fn topics(&self) -> Result<Vec<String>, LogError> {
        self.check_token()?;
        let metadata = self.client.fetch_metadata(None, self.timeout);
        let metadata =
            metadata.map_err(|error| self.no_answer("with its list of topics", cause(error)))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// Without a token, a lookup could only time out.
    fn check_token(&self) -> Result<(), LogError> {
        match self.settings.tokens.as_ref().and_then(|tokens| tokens.error()) {
            Some(error) => Err(LogError::Unavailable(format!("cannot log in to Kafka: {error}"))),
            None => Ok(()),
        }
    }

    /// Tries the brokers in turn. Left to itself, librdkafka would wait for one, even a dead one.
    pub fn describe_topic(&self, topic: &str) -> Result<Description, LogError> {
        self.check_token()?;
        let ask = |broker, timeout| {
            let answer = ffi::describe_topic(&self.client, broker, topic, timeout);
            answer.map_err(|error| match error.code {
                RDKafkaErrorCode::UnknownTopicOrPartition => LogError::Missing(topic.to_owned()),
                code => refusal(topic, code).unwrap_or_else(|| self.unavailable(topic, error.text)),
            })
        };
        let known = self.brokers.lock().clone();
        for (index, &broker) in known.iter().enumerate().take(2) {
            let answer = ask(broker, self.short_timeout() / 2);
            if !matches!(answer, Err(LogError::Unavailable(_))) {
                if index > 0 {
                    *self.brokers.lock() = [&known[index..], &known[..index]].concat();
                }
                return answer;
            }
        }
        let metadata = self.client.fetch_metadata(Some(topic), self.timeout);
        let metadata = metadata.map_err(|error| self.unavailable(topic, cause(error)))?;
        let mut brokers: Vec<i32> = metadata.brokers().iter().map(|broker| broker.id()).collect();
        fastrand::shuffle(&mut brokers);
        brokers.sort_by_key(|broker| *broker != metadata.orig_broker_id());
        self.brokers.lock().clone_from(&brokers);
        let broker =
            brokers.first().ok_or_else(|| self.unavailable(topic, "it lists no broker"))?;
        ask(*broker, self.timeout)
    }

    /// Leaves out the partitions whose leader does not answer.
    pub fn watermarks(
        &self,
        topic: &str,
        leaders: &[(Partition, i32)],
    ) -> BTreeMap<Partition, Watermarks> {
        let mut by_leader = BTreeMap::<i32, Vec<Partition>>::new();
        for &(partition, leader) in leaders {
            by_leader.entry(leader).or_default().push(partition);
        }
        if by_leader.len() > 1 {
            let found = self.watermarks_by_leader(topic, by_leader);
            if !found.is_empty() {
                return found;
            }
        }
        // If no leader is quick, the whole cluster may be slow.
        let partitions: Vec<_> = leaders.iter().map(|(partition, _)| *partition).collect();
        watermarks(&self.client, topic, &partitions, self.timeout).unwrap_or_else(|error| {
            tracing::debug!(topic, %error, "no leader gives its offsets");
            BTreeMap::new()
        })
    }

    fn watermarks_by_leader(
        &self,
        topic: &str,
        mut by_leader: BTreeMap<i32, Vec<Partition>>,
    ) -> BTreeMap<Partition, Watermarks> {
        let ask =
            |partitions: &[_]| watermarks(&self.client, topic, partitions, self.short_timeout());
        by_leader.retain(|leader, _| !self.silent.lock().contains(leader));
        let all: Vec<_> = by_leader.values().flatten().copied().collect();
        if let Ok(found) = ask(&all) {
            return found;
        }
        // One failure fails the whole call, so find out whose it was.
        let mut found = BTreeMap::new();
        for (leader, partitions) in by_leader {
            match ask(&partitions) {
                Ok(own) => found.extend(own),
                Err(_) => self.probe_in_background(topic, leader),
            }
        }
        found
    }

    /// Counts the broker as silent until it answers, or no longer belongs to the cluster.
    fn probe_in_background(&self, topic: &str, broker: i32) {
        if !self.silent.lock().insert(broker) {
            return;
        }
        let (client, silent) = (self.client.clone(), self.silent.clone());
        let (topic, timeout) = (topic.to_owned(), self.timeout);
        let probe = move || {
            let is_listed = || {
                let metadata = client.fetch_metadata(Some(&topic), timeout);
                metadata.is_ok_and(|found| found.brokers().iter().any(|other| other.id() == broker))
            };
            while ffi::describe_topic(&client, broker, &topic, timeout)
                .is_err_and(|error| error.code != RDKafkaErrorCode::UnknownTopicOrPartition)
                && is_listed()
            {
                std::thread::sleep(timeout / SHORT_TIMEOUT_DIVISOR);
            }
            silent.lock().remove(&broker);
        };
        if std::thread::Builder::new().name("broker-probe".to_owned()).spawn(probe).is_err() {
            self.silent.lock().remove(&broker);
        }
    }

    pub fn offsets_at(&self, topic: &str, times_ms: &[(Partition, i64)]) -> Result<Cut, LogError> {
        // Kafka's search passes over records without a timestamp, which count as stamped 0.
        let wanted = times_ms.iter().map(|&(partition, time)| {
            (partition, if time > 0 { KafkaOffset::Offset(time) } else { KafkaOffset::Beginning })
        });
        let found = list_offsets(&self.client, topic, wanted, self.timeout)
            .map_err(|error| self.unavailable(topic, cause(error)))?;
        Ok(found.into_iter().map(|(partition, (offset, _))| (partition, offset)).collect())
    }

    fn short_timeout(&self) -> Duration {
        self.timeout / SHORT_TIMEOUT_DIVISOR
    }

    pub fn unavailable(&self, topic: &str, error: impl std::fmt::Display) -> LogError {
        self.no_answer(&format!("for the topic \"{topic}\""), error)
    }

    fn no_answer(&self, what: &str, error: impl std::fmt::Display) -> LogError {
        let brokers = self.settings.brokers();
        let recent = self.client.context().recent_error();
        let cause = recent.map(|cause| format!(" ({cause})")).unwrap_or_default();
        LogError::Unavailable(format!("Kafka at {brokers} does not answer {what}: {error}{cause}"))
    }
}

fn watermarks(
    client: &BaseConsumer<Context>,
    topic: &str,
    partitions: &[Partition],
    timeout: Duration,
) -> KafkaResult<BTreeMap<Partition, Watermarks>> {
    let all_at = |place| {
        list_offsets(client, topic, partitions.iter().map(|&partition| (partition, place)), timeout)
    };
    let starts = all_at(KafkaOffset::Beginning)?;
    // With the end offset comes the current leader epoch.
    let ends = all_at(KafkaOffset::End)?.into_iter();
    let found = ends.filter_map(|(partition, (end, epoch))| {
        let (start, _) = *starts.get(&partition)?;
        Some((partition, Watermarks { start, end: end.max(start), epoch }))
    });
    Ok(found.collect())
}

/// Asks each partition's leader for the offset at a time, at its beginning or at its end.
fn list_offsets(
    client: &BaseConsumer<Context>,
    topic: &str,
    wanted: impl Iterator<Item = (Partition, KafkaOffset)>,
    timeout: Duration,
) -> KafkaResult<ListedOffsets> {
    let wanted = list(topic, wanted)?;
    let mut found = ListedOffsets::new();
    if wanted.count() == 0 {
        return Ok(found);
    }
    let answers = client.offsets_for_times(wanted, timeout)?;
    for (answer, epoch) in answers.elements().iter().zip(ffi::leader_epochs(&answers)) {
        // An element that failed still holds the time where its offset should be.
        answer.error()?;
        if let KafkaOffset::Offset(offset) = answer.offset() {
            found.insert(Partition(answer.partition() as u32), (Offset(offset as u64), epoch));
        }
    }
    Ok(found)
}

/// The error for a code that trying again will not change.
pub fn refusal(topic: &str, code: RDKafkaErrorCode) -> Option<LogError> {
    use RDKafkaErrorCode::{
        ClusterAuthorizationFailed, InvalidTopic, PolicyViolation, TopicAuthorizationFailed,
    };
    matches!(
        code,
        TopicAuthorizationFailed | ClusterAuthorizationFailed | PolicyViolation | InvalidTopic
    )
    .then(|| LogError::Denied(format!("Kafka denies weir the topic \"{topic}\": {code}")))
}

/// The error without the name of the call that met it.
fn cause(error: KafkaError) -> String {
    error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string())
}
