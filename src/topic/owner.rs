//! The owner of a topic. Its task is the only one that looks the topic up, and it keeps a [`Tail`]
//! running that matches what it finds.

use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_stream::wrappers::WatchStream;
use tokio_util::sync::CancellationToken;

use super::cache::BlockCache;
use super::epoch_history::EpochHistory;
use super::faults::Faults;
use super::fills::Fills;
use super::pool::fetched_records;
use super::tail::{Closed, Tail};
use super::time_memo::TimeMemo;
use super::version::TopicVersion;
use crate::config::Config;
use crate::log::{
    self, Cut, Epochs, Log, LogError, Offset, Partition, PartitionState, TopicId, TopicSnapshot,
};

const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);
/// A healthy topic without a new record for this long is quiet.
const QUIET_AFTER: Duration = Duration::from_secs(10);
/// Quiet topics take turns at this rate, so that their cost does not grow with their number.
const QUIET_INTERVAL_PER_STREAM: Duration = Duration::from_millis(200);
const MAX_QUIET_INTERVAL: Duration = Duration::from_secs(30);
pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const UNREADABLE_RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Topic {
    pub name: Arc<str>,
    pub faults: Arc<Faults>,
    pub(super) log: Arc<dyn Log>,
    pub(super) cache: Arc<BlockCache>,
    pub(super) fills: Arc<Fills>,
    pub(super) time_memo: TimeMemo,
    pub(super) config: Arc<Config>,
    status: watch::Sender<TopicStatus>,
    lookups_started: AtomicU64,
    lookup_wanted: Notify,
    epoch_history: EpochHistory,
    stop: CancellationToken,
}

/// What the latest lookup found.
#[derive(Clone, Default)]
pub struct TopicStatus {
    /// From the latest lookup that succeeded.
    pub live: Option<LiveTopic>,
    /// Why lookups fail, and since when they have failed in this way.
    pub error: Option<(LogError, Instant)>,
    failing_since: Option<Instant>,
    /// Why new records do not arrive, though lookups succeed.
    tail_error: Option<LogError>,
    /// Whether the next lookup waits for longer than usual.
    is_quiet: bool,
    /// The lookup's number.
    lookup: u64,
}

/// A snapshot, and the tail that has the same id, partitions and epochs.
#[derive(Clone)]
pub struct LiveTopic {
    pub snapshot: Arc<TopicSnapshot>,
    pub tail: Arc<Tail>,
}

/// The partitions in which the tail is behind the log: at which offset, and since when.
type Lagging = HashMap<Partition, (Offset, Instant)>;

impl Topic {
    /// Needs a Tokio runtime.
    pub fn start(
        name: &str,
        config: Arc<Config>,
        log: Arc<dyn Log>,
        cache: Arc<BlockCache>,
    ) -> Arc<Self> {
        // A series that starts at zero lets `increase()` see the first fetch.
        for reader in ["live", "replay", "query", "sidecar", "archive"] {
            fetched_records(name, reader).increment(0);
        }
        let name: Arc<str> = name.into();
        let topic = Arc::new(Self {
            faults: Arc::new(Faults::new(name.clone(), log.clone(), &config)),
            fills: Fills::new(cache.limit_bytes()),
            time_memo: TimeMemo::default(),
            name,
            log,
            cache,
            config,
            status: watch::Sender::default(),
            lookups_started: AtomicU64::new(0),
            lookup_wanted: Notify::new(),
            epoch_history: EpochHistory::default(),
            stop: CancellationToken::new(),
        });
        tokio::spawn(topic.stop.clone().run_until_cancelled_owned(topic.clone().run()));
        topic
    }

    /// For a topic that weir has deleted, or no longer serves. Every reader gets [`LogError::Missing`].
    pub fn shut_down(&self) {
        self.stop.cancel();
        let error = Some((self.missing(), Instant::now()));
        let last = self.status.send_replace(TopicStatus {
            error,
            lookup: u64::MAX,
            ..TopicStatus::default()
        });
        if let Some(live) = last.live {
            live.tail.close(Closed::Failed(self.missing()));
        }
        self.cache.forget(&self.name);
    }

    pub fn is_shut_down(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub fn status(&self) -> TopicStatus {
        self.status.borrow().clone()
    }

    /// The current status, and then the one after each lookup.
    pub fn watch(&self) -> WatchStream<TopicStatus> {
        WatchStream::new(self.status.subscribe())
    }

    /// For periodic work. If the topic is quiet, waits for its next lookup, which a new record
    /// brings on at once.
    pub async fn wait_while_quiet(&self) {
        let mut statuses = self.status.subscribe();
        if statuses.borrow_and_update().is_quiet {
            let _ = statuses.changed().await;
        }
    }

    /// The latest snapshot, even if lookups have failed since. Never waits.
    pub fn last_snapshot(&self) -> Option<Arc<TopicSnapshot>> {
        self.status.borrow().live.as_ref().map(|live| live.snapshot.clone())
    }

    /// The topic as it is now.
    pub async fn refresh(&self) -> Result<Arc<TopicSnapshot>, LogError> {
        Ok(self.refresh_live().await?.snapshot)
    }

    /// Waits for a lookup that starts after this call, so concurrent callers share one. While the
    /// log does not answer, callers get the last error at once.
    pub async fn refresh_live(&self) -> Result<LiveTopic, LogError> {
        let started = self.lookups_started.load(Ordering::SeqCst);
        let is_settled = |status: &TopicStatus| {
            status.lookup > started || matches!(status.error, Some((LogError::Unavailable(_), _)))
        };
        let mut statuses = self.status.subscribe();
        if !is_settled(&statuses.borrow()) {
            self.lookup_wanted.notify_one();
        }
        let status = statuses.wait_for(is_settled).await.map_err(|_| self.missing())?.clone();
        match status.error {
            Some((error, _)) => Err(error),
            None => status.live.ok_or_else(|| self.missing()),
        }
    }

    /// Refreshes the topic for a reader whose position was taken in these epochs, and retries for
    /// up to `timeouts.outage` until that position can be checked. Also returns the
    /// [`Self::epoch_ends`] of the partitions that are online.
    pub async fn wait_until_available(
        &self,
        id: TopicId,
        epochs: &Epochs,
    ) -> Result<(LiveTopic, Cut), LogError> {
        let started = Instant::now();
        loop {
            let attempt = async {
                let live = self.refresh_live().await?;
                let mut ends = Cut::new();
                if live.snapshot.continues(id) {
                    ends =
                        self.epoch_ends(&live.snapshot, &live.snapshot.online_only(epochs)).await?;
                }
                Ok((live, ends))
            };
            let outcome = attempt.await;
            let failing_since = self.status.borrow().failing_since.unwrap_or(started);
            let is_over = failing_since.min(started).elapsed() >= self.config.timeouts.outage.0;
            if outcome.is_ok() || is_over || self.is_shut_down() {
                return outcome;
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Finds truncations. For each partition that has had an election since `epochs`, returns the
    /// offset before which the log is still as it was then. A reader beyond it must go back to it.
    ///
    /// Fails if such a partition is offline, unless the answer is remembered.
    pub async fn epoch_ends(
        &self,
        snapshot: &TopicSnapshot,
        epochs: &Epochs,
    ) -> Result<Cut, LogError> {
        self.epoch_history.ends(&self.log, &self.name, snapshot, epochs).await
    }

    /// Whether the topic could be served at the last lookup. Never waits.
    pub fn health(&self) -> Result<(), LogError> {
        let status = self.status();
        if let Some(error) = status.error.map(|(error, _)| error).or(status.tail_error) {
            return Err(error);
        }
        let Some(live) = status.live else {
            return Err(LogError::Unavailable("the log has not answered yet".to_owned()));
        };
        if live.snapshot.partitions.values().iter().all(|state| state.offsets().is_none()) {
            return Err(LogError::no_leader(Partition(0)));
        }
        self.log.stall(&self.name).map_or(Ok(()), Err)
    }

    async fn run(self: Arc<Self>) {
        let mut lagging = Lagging::new();
        let mut last_retry = Instant::now();
        let mut last_activity = Instant::now();
        let mut last_ends = Cut::new();
        loop {
            let lookup = self.lookups_started.fetch_add(1, Ordering::SeqCst) + 1;
            let status = match self.describe().await {
                Ok(snapshot) => self.status_after_success(snapshot, &mut lagging),
                Err(error) => self.status_after_failure(error),
            };
            let pause = if status.error.is_some() { RETRY_INTERVAL } else { LOOKUP_INTERVAL };
            let idle = status.idle().filter(|live| live.tail.head() == last_ends).cloned();
            if idle.is_none() {
                last_activity = Instant::now();
            }
            last_ends =
                status.live.as_ref().map(|live| live.snapshot.ranges().ends()).unwrap_or_default();
            let is_quiet =
                last_activity.elapsed() >= QUIET_AFTER && self.quiet_interval() > LOOKUP_INTERVAL;
            self.publish(TopicStatus { lookup, is_quiet, ..status });

            if last_retry.elapsed() >= UNREADABLE_RETRY_INTERVAL
                && !self.faults.unreadable().is_empty()
            {
                last_retry = Instant::now();
                let faults = self.faults.clone();
                tokio::task::spawn_blocking(move || faults.retry());
            }
            let pause = async {
                match idle {
                    Some(live) if is_quiet => self.wait_for_activity(&live.tail, &last_ends).await,
                    _ => tokio::time::sleep(pause).await,
                }
            };
            tokio::select! {
                () = pause => {}
                () = self.lookup_wanted.notified() => {}
            }
        }
    }

    fn quiet_interval(&self) -> Duration {
        (QUIET_INTERVAL_PER_STREAM * self.config.streams.current().len() as u32)
            .min(MAX_QUIET_INTERVAL)
    }

    /// Gives up after a random time, so that the topics' lookups do not all come at once.
    async fn wait_for_activity(&self, tail: &Tail, ends: &Cut) {
        let advanced = tail.advanced.notified();
        if tail.head() == *ends && tail.closed().is_none() {
            let interval = self.quiet_interval().mul_f64(0.5 + fastrand::f64());
            let _ = tokio::time::timeout(interval, advanced).await;
        }
    }

    fn publish(&self, new: TopicStatus) {
        self.status.send_modify(|status| {
            if !self.is_shut_down() {
                *status = new;
            } else if let Some(live) = new.live {
                live.tail.close(Closed::Failed(self.missing()));
            }
        });
    }

    async fn describe(&self) -> Result<TopicSnapshot, LogError> {
        let (log, name) = (self.log.clone(), self.name.clone());
        let snapshot = log::blocking(move || log.describe(&name)).await?;
        let limit = self.config.limits.partitions;
        match snapshot.partitions.count() {
            0 => Err(self.missing()),
            count if count > limit => Err(LogError::Unavailable(format!(
                "the topic \"{}\" has {count} partitions, over the limit of {limit} (limits.partitions)",
                self.name
            ))),
            _ => Ok(snapshot),
        }
    }

    fn status_after_failure(&self, error: LogError) -> TopicStatus {
        let last = self.status();
        let since = match &last.error {
            Some((earlier, since)) if discriminant(earlier) == discriminant(&error) => *since,
            _ => {
                tracing::warn!(topic = &*self.name, %error, "the stream is unavailable; weir keeps trying");
                Instant::now()
            }
        };
        let failing_since = last.failing_since.unwrap_or(since);
        if let LogError::Missing(_) = error {
            self.cache.forget(&self.name);
        }
        if let Some(live) = &last.live
            && failing_since.elapsed() >= self.config.timeouts.outage.0
        {
            live.tail.close(Closed::Superseded);
        }
        TopicStatus { error: Some((error, since)), failing_since: Some(failing_since), ..last }
    }

    fn status_after_success(
        &self,
        mut snapshot: TopicSnapshot,
        lagging: &mut Lagging,
    ) -> TopicStatus {
        let last = self.status();
        if last.error.is_some() {
            tracing::info!(topic = &*self.name, "the stream is available");
        }
        let same_topic = last.live.as_ref().filter(|live| live.snapshot.id == snapshot.id);
        if let Some(earlier) = same_topic {
            fill_in_from(&earlier.snapshot, &mut snapshot);
        }
        self.faults.drop_outdated(&snapshot);

        let tail = match same_topic {
            Some(earlier) if earlier.still_fits(&snapshot) => earlier.tail.clone(),
            _ => {
                if let Some(earlier) = &last.live {
                    earlier.tail.close(Closed::Superseded);
                }
                self.start_tail(same_topic, &snapshot)
            }
        };
        tail.set_known_ends(snapshot.ranges().ends());
        let live = LiveTopic { snapshot: Arc::new(snapshot), tail };
        let tail_error = match last.live.and_then(|earlier| earlier.tail.closed()) {
            Some(Closed::Failed(error)) => Some(error),
            _ => self.find_stuck_partition(&live, lagging),
        };
        TopicStatus { live: Some(live), tail_error, ..TopicStatus::default() }
    }

    /// A tail starts where the one before it ended, so that live readers need no replay. That is
    /// clamped to the log, and moved past offsets that cannot be read.
    fn start_tail(&self, earlier: Option<&LiveTopic>, snapshot: &TopicSnapshot) -> Arc<Tail> {
        let mut head = Cut::new();
        for (partition, state) in snapshot.partitions.iter() {
            let reached = earlier.and_then(|earlier| {
                let is_new = partition.0 >= earlier.tail.version.partitions;
                if is_new { Some(Offset(0)) } else { earlier.tail.head_of(partition) }
            });
            let mut offset = match (state.offsets(), reached) {
                (Some(offsets), Some(reached)) => reached.clamp(offsets.start, offsets.end),
                (Some(offsets), None) => offsets.end,
                (None, Some(reached)) if state.last_known().is_some() => reached,
                // Without its epoch, a truncation could not be found.
                (None, _) => continue,
            };
            if reached > Some(offset) {
                // The log has shrunk, and may have no epochs to tell its old records from new ones.
                self.cache.forget(&self.name);
            }
            // Readers that need an unreadable batch wait for it. Later records still arrive live.
            let log_end = state.offsets().map_or(offset, |offsets| offsets.end);
            offset = self.faults.first_readable(partition, offset).min(log_end);
            head.insert(partition, offset);
        }
        let version = TopicVersion::new(&self.name, snapshot);
        Tail::start(version, head, self.log.clone(), self.cache.clone(), self.faults.clone())
    }

    /// Reports a partition that has had records for `timeouts.outage` without the tail moving.
    fn find_stuck_partition(&self, live: &LiveTopic, lagging: &mut Lagging) -> Option<LogError> {
        let earlier = std::mem::take(lagging);
        for (partition, head) in live.tail.head() {
            if live.snapshot.offsets(partition).is_ok_and(|offsets| head < offsets.end) {
                let unmoved = earlier.get(&partition).filter(|(offset, _)| *offset == head);
                lagging.insert(partition, unmoved.copied().unwrap_or((head, Instant::now())));
            }
        }
        let outage = self.config.timeouts.outage;
        let (partition, (offset, _)) =
            lagging.iter().find(|(_, (_, since))| since.elapsed() > outage.0)?;
        Some(self.log.stall(&self.name).unwrap_or_else(|| {
            LogError::Unavailable(format!(
                "the live reader has been stuck at offset {offset} of partition {partition} for over {outage} (timeouts.outage)"
            ))
        }))
    }

    fn missing(&self) -> LogError {
        LogError::Missing(self.name.to_string())
    }
}

impl TopicStatus {
    /// The topic, if nothing is wrong with it and the tail has read all of it.
    fn idle(&self) -> Option<&LiveTopic> {
        let live = self.live.as_ref()?;
        let is_healthy = self.error.is_none()
            && self.tail_error.is_none()
            && live.snapshot.all_offsets().is_ok();
        (is_healthy && live.tail.head() == live.snapshot.ranges().ends()).then_some(live)
    }
}

impl LiveTopic {
    /// A partition that comes back gets a new tail too, so that readers check their positions in it.
    fn still_fits(&self, newer: &TopicSnapshot) -> bool {
        let has_come_back = |(partition, state): (Partition, &PartitionState)| {
            state.offsets().is_some() && self.snapshot.offsets(partition).is_err()
        };
        self.tail.closed().is_none()
            && self.tail.version == TopicVersion::new(&self.tail.version.topic, newer)
            && !newer.partitions.iter().any(has_come_back)
    }
}

/// Keeps what an earlier snapshot knew of partitions that a newer one says nothing reliable about.
fn fill_in_from(earlier: &TopicSnapshot, newer: &mut TopicSnapshot) {
    // A broker with stale metadata may not know the newest partitions yet.
    newer
        .partitions
        .grow(earlier.partitions.count(), || PartitionState::Offline { last_known: None });
    for (partition, state) in newer.partitions.iter_mut() {
        let (old_epoch, new_epoch) = (earlier.epochs.get(partition), newer.epochs.get(partition));
        // Without topic ids, a lower epoch may also mean a recreated topic.
        let is_from_deposed_leader =
            new_epoch.is_some() && new_epoch < old_epoch && newer.id != TopicId::UNKNOWN;
        if state.offsets().is_none() || is_from_deposed_leader {
            *state = PartitionState::Offline { last_known: earlier.last_known(partition).cloned() };
            newer.epochs.set(partition, old_epoch);
        }
    }
}
