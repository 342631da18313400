//! Watches one stream's topic, and keeps a ring that fits it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ring::{Closed, Ring};
use super::{FeedContext, FeedMetrics, Positions, live};
use crate::log::{self, Cut, LogError, Offset, Partition, PartitionState, TopicId, TopicState};
use crate::sidecar::Sidecar;
use crate::topic::{Archive, OffsetRanges, Source};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Feed {
    pub stream: String,
    pub topic: Arc<str>,
    pub metrics: Arc<FeedMetrics>,
    pub sidecar: Arc<Sidecar>,
    pub archive: Option<Arc<dyn Archive>>,
    pub(super) context: Arc<FeedContext>,
    first_partitions: Option<u32>,
    /// When the last look-up began. Holding this is the right to make the next.
    last_lookup: tokio::sync::Mutex<Option<Instant>>,
    state: Mutex<State>,
}

/// The topic as last seen, and a ring with the same identity and partitions.
#[derive(Clone)]
pub(super) struct Sighting {
    pub topic: Arc<TopicState>,
    pub ring: Arc<Ring>,
}

#[derive(Default)]
struct State {
    sighting: Option<Sighting>,
    /// Why look-ups fail, and since when.
    trouble: Option<(LogError, Instant)>,
    /// Why the last ring failed, if that was at the last look-up.
    read_fault: Option<LogError>,
    is_retired: bool,
}

impl Feed {
    pub fn new(
        context: Arc<FeedContext>,
        stream: &str,
        sidecar: Arc<Sidecar>,
        archive: Option<Arc<dyn Archive>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            stream: stream.to_owned(),
            topic: sidecar.topic.clone(),
            sidecar,
            archive,
            metrics: Arc::new(FeedMetrics::new(stream)),
            first_partitions: context
                .config
                .streams
                .get(stream)
                .and_then(|config| config.first_partitions),
            context,
            last_lookup: tokio::sync::Mutex::new(None),
            state: Mutex::default(),
        })
    }

    /// Looks at the topic again and again, until the feed is retired.
    pub async fn watch(self: Arc<Self>) {
        while !self.state.lock().is_retired {
            let is_well = self.look_up(false).await.is_ok();
            tokio::time::sleep(if is_well { WATCH_INTERVAL } else { RETRY_INTERVAL }).await;
        }
    }

    /// Ends the live reader, every subscription, the sidecar and the archiver.
    pub fn shut_down(&self) {
        let mut state = self.state.lock();
        state.is_retired = true;
        self.sidecar.shut_down();
        self.archive.iter().for_each(|archive| archive.shut_down());
        if let Some(sighting) = state.sighting.take() {
            sighting.ring.close(Closed::Failed(self.missing()));
        }
        [&self.metrics.ring_bytes, &self.metrics.lag, &self.metrics.views, &self.metrics.up]
            .iter()
            .for_each(|gauge| gauge.set(0));
    }

    /// The topic as it is now.
    pub async fn describe(&self) -> Result<Arc<TopicState>, LogError> {
        Ok(self.sight().await?.topic)
    }

    /// Whether the stream could be served when it was last looked at. Never waits.
    pub fn health(&self) -> Result<(), LogError> {
        let state = self.state.lock();
        match state.trouble.as_ref().map(|(error, _)| error).or(state.read_fault.as_ref()) {
            Some(error) => Err(error.clone()),
            None if state.sighting.is_none() => {
                Err(LogError::Unavailable("the log has not answered yet".to_owned()))
            }
            None => self.stall().map_or(Ok(()), Err),
        }
    }

    fn stall(&self) -> Option<LogError> {
        self.context.log.stall(&self.topic)
    }

    pub(super) async fn sight(&self) -> Result<Sighting, LogError> {
        self.look_up(true).await
    }

    /// Like `sight`, but waits out trouble for as long as `timeouts.outage` allows.
    pub(super) async fn sight_patiently(self: Arc<Self>) -> Result<Sighting, LogError> {
        loop {
            match self.sight().await {
                Err(_) if self.is_worth_waiting_for() => tokio::time::sleep(RETRY_INTERVAL).await,
                outcome => return outcome,
            }
        }
    }

    pub fn last_seen(&self) -> Option<Arc<TopicState>> {
        self.state.lock().sighting.as_ref().map(|sighting| sighting.topic.clone())
    }

    pub async fn offsets_at(&self, times: Vec<(Partition, i64)>) -> Result<Cut, LogError> {
        let (log, topic) = (self.context.log.clone(), self.topic.clone());
        log::blocking(move || log.offsets_at(&topic, &times)).await
    }

    /// Waits until the live reader is past these offsets, or the topic is another one. Returns
    /// the topic, and the offsets that are new.
    pub async fn beyond(
        &self,
        id: TopicId,
        reached: &Positions,
    ) -> Result<(Arc<TopicState>, OffsetRanges), LogError> {
        loop {
            let sighting = self.state.lock().sighting.clone();
            let Some(Sighting { topic, ring }) = sighting.filter(|_| self.is_worth_waiting_for())
            else {
                return Err(self.health().err().unwrap_or_else(|| self.missing()));
            };
            let (advanced, head) = (ring.advanced.notified(), ring.head());
            let new = head.iter().filter(|(_, head)| **head != Offset::MAX);
            let new = new.map(|(partition, head)| {
                (partition, reached.get(partition).copied().unwrap_or_default()..*head)
            });
            let new: OffsetRanges = new.filter(|(_, range)| !range.is_empty()).collect();
            if !topic.continues(id) || !new.is_empty() {
                return Ok((topic, new));
            }
            let _ = tokio::time::timeout(WATCH_INTERVAL, advanced).await;
        }
    }

    fn is_worth_waiting_for(&self) -> bool {
        let state = self.state.lock();
        let outage = self.context.config.timeouts.outage.0;
        !state.is_retired
            && state.trouble.as_ref().is_none_or(|(_, since)| since.elapsed() < outage)
    }

    /// Callers that arrive during one look-up share the next. While the log is away, those in a
    /// hurry get the last error at once, and leave the trying to `watch`.
    async fn look_up(&self, is_in_a_hurry: bool) -> Result<Sighting, LogError> {
        let arrived = Instant::now();
        let is_hopeless = || {
            is_in_a_hurry
                && matches!(self.state.lock().trouble, Some((LogError::Unavailable(_), _)))
        };
        if !is_hopeless() {
            let mut last_lookup = self.last_lookup.lock().await;
            if !is_hopeless() && last_lookup.is_none_or(|began| began < arrived) {
                let (began, log, topic) =
                    (Instant::now(), self.context.log.clone(), self.topic.clone());
                let outcome = log::blocking(move || log.describe(&topic)).await;
                let mut outcome = outcome.and_then(|topic| self.check_size(topic));
                self.sidecar.observe_topic(outcome.as_ref());
                if let Ok(topic) = &mut outcome {
                    topic.first_partitions = match self.first_partitions {
                        Some(configured) => configured,
                        None => self.sidecar.first_partitions(topic).await,
                    };
                }
                self.record(outcome);
                *last_lookup = Some(began);
            }
        }
        let state = self.state.lock();
        match &state.trouble {
            Some((error, _)) => Err(error.clone()),
            None => state.sighting.clone().ok_or_else(|| self.missing()),
        }
    }

    fn check_size(&self, topic: TopicState) -> Result<TopicState, LogError> {
        match (topic.partitions.count(), self.context.config.limits.partitions) {
            (0, _) => Err(self.missing()),
            (count, limit) if count > limit => Err(LogError::Unavailable(format!(
                "the topic \"{}\" has {count} partitions, over the limit of {limit} (limits.partitions)",
                self.topic
            ))),
            _ => Ok(topic),
        }
    }

    fn record(&self, outcome: Result<TopicState, LogError>) {
        let mut state = self.state.lock();
        match outcome {
            _ if state.is_retired => return,
            Ok(topic) => {
                if state.trouble.take().is_some() {
                    tracing::info!(stream = self.stream, "the stream is available");
                }
                state.read_fault = match state.sighting.as_ref().and_then(|last| last.ring.closed())
                {
                    Some(Closed::Failed(error)) => Some(error),
                    _ => None,
                };
                state.sighting = Some(self.follow(state.sighting.take(), topic));
            }
            Err(error) => {
                let earlier = state.trouble.take();
                if earlier.as_ref().is_none_or(|(earlier, _)| {
                    std::mem::discriminant(earlier) != std::mem::discriminant(&error)
                }) {
                    tracing::warn!(stream = self.stream, %error, "the stream is unavailable; weir keeps trying");
                }
                let since = earlier.map_or_else(Instant::now, |(_, since)| since);
                if let Some(last) = state
                    .sighting
                    .as_ref()
                    .filter(|_| since.elapsed() >= self.context.config.timeouts.outage.0)
                {
                    last.ring.close(Closed::Superseded);
                }
                state.trouble = Some((error, since));
            }
        }
        let is_up = state.trouble.is_none() && state.read_fault.is_none() && self.stall().is_none();
        self.metrics.up.set(u8::from(is_up));
    }

    /// Keeps the ring if it still fits the topic, and opens the next if not.
    fn follow(&self, last: Option<Sighting>, mut topic: TopicState) -> Sighting {
        let same_topic = last.as_ref().filter(|last| last.topic.id == topic.id);
        if let Some(last) = same_topic {
            // A broker with stale metadata may not know the newest partitions yet.
            topic.partitions.grow(last.topic.partitions.count(), || PartitionState::Offline {
                last_known: None,
            });
            for (partition, state) in topic.partitions.iter_mut() {
                if let PartitionState::Offline { last_known } = state {
                    *last_known = last
                        .topic
                        .partitions
                        .get(partition)
                        .and_then(PartitionState::last_known)
                        .cloned();
                }
            }
        }

        let ring = match same_topic.map(|last| &last.ring).filter(|ring| still_fits(ring, &topic)) {
            Some(ring) => ring.clone(),
            None => {
                last.iter().for_each(|last| last.ring.close(Closed::Superseded));
                let head = next_head(same_topic.map(|last| &*last.ring), &topic);
                let source = Source::new(&self.topic, &topic);
                let ring =
                    Ring::new(source, head, self.context.rings.clone(), self.metrics.clone());
                live::spawn(&self.context, &ring, self.sidecar.scanner.clone());
                ring
            }
        };
        let head = ring.head();
        let lags = topic.partitions.iter().filter_map(|(partition, state)| {
            Some(head[partition].distance_to(state.offsets()?.end))
        });
        self.metrics.lag.set(lags.sum::<u64>() as f64);
        Sighting { topic: Arc::new(topic), ring }
    }

    fn missing(&self) -> LogError {
        LogError::Missing(self.topic.to_string())
    }
}

fn still_fits(ring: &Ring, topic: &TopicState) -> bool {
    let head = ring.head();
    let is_followed = |(partition, state): (Partition, &PartitionState)| {
        head.get(partition)
            .is_some_and(|offset| *offset != Offset::MAX || state.offsets().is_none())
    };
    ring.closed().is_none() && topic.partitions.iter().all(is_followed)
}

/// A ring goes on where the one before it ended, so that live subscriptions need no replay.
/// It leaves out a partition whose offsets have never been seen.
fn next_head(earlier: Option<&Ring>, topic: &TopicState) -> Positions {
    let mut head = earlier.map(|ring| (*ring.head()).clone());
    if let (Some(head), Some(Closed::Truncated(to))) = (&mut head, earlier.and_then(Ring::closed)) {
        head.go_back_to(&to);
    }
    topic.partitions.map(|partition, state| {
        let reached = head
            .as_ref()
            .map_or(Offset::MAX, |head| head.get(partition).copied().unwrap_or_default());
        state.offsets().map_or(reached, |kept| reached.clamp(kept.start, kept.end))
    })
}
