//! The indexer reads a topic once and feeds every job.
//!
//! It works in rounds, each up to the end offsets that the topic had when the round began. A job
//! that is behind the others, such as a new index, gets extra slices in between.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio_stream::StreamExt;
use tokio_util::sync::CancellationToken;

use super::job_set::{CommitTriggers, JobSet, online_ranges, with_job_set};
use super::metrics::SidecarMetrics;
use super::stalls::Stalls;
use super::store::Namespace;
use super::{Sidecar, StoreError, exchange};
use crate::log::{
    Cut, Epochs, Offset, OffsetRanges, Partition, PartitionState, Step, TopicSnapshot,
};
use crate::topic::{CacheUse, ReadOptions, Topic};

/// The pause between rounds when no request waits. Each round costs the broker an extra fetch.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The profile job commits once nothing has been read for this long.
const QUIET_AFTER: Duration = Duration::from_millis(1500);
/// How long an end offset or an epoch must stay too low to count as truncation. A broker may
/// briefly report an earlier one.
const TRUNCATION_GRACE: Duration = Duration::from_secs(10);
const EPOCH_RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// Above this lag, it is worth importing other replicas' summaries.
const IMPORT_LAG_THRESHOLD: u64 = 65_536;
/// While clients replay, the indexer sleeps this many times as long as it works.
const THROTTLE_FACTOR: u32 = 19;
const MAX_THROTTLE_SLEEP: Duration = Duration::from_secs(1);
/// A full disk must not cause a tight loop.
const REOPEN_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
/// The backoff starts again after a run of this length.
const HEALTHY_RUN: Duration = Duration::from_secs(600);

struct Indexer<'a> {
    sidecar: &'a Arc<Sidecar>,
    metrics: &'a mut SidecarMetrics,
    job_set: Arc<Mutex<JobSet>>,
    /// The topic as last seen.
    seen: Arc<TopicSnapshot>,
    /// The same, but partitions that could not be checked for truncation count as offline.
    topic: Arc<TopicSnapshot>,
    /// The round's end offsets, for the partitions that it has not finished.
    round_ends: Cut,
    stalls: Stalls,
    last_read: Instant,
    next_epoch_request: Instant,
    ahead_of_log_since: Option<Instant>,
    is_archive_failing: bool,
}

enum StopReason {
    /// The topic was recreated, or the namespace was deleted or closed.
    Superseded,
    /// The log was truncated, so offsets that were processed may now hold other records.
    Truncated,
    /// Processors may be half updated, so the jobs start again from their last commits.
    Failed(StoreError),
}

impl From<StoreError> for StopReason {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

pub async fn run(sidecar: Arc<Sidecar>) {
    let mut metrics = SidecarMetrics::new(&sidecar.stream);
    let mut backoff = REOPEN_BACKOFF.build();
    // Without leader epochs, an import cannot tell that summaries are of truncated records.
    let mut may_import = true;
    loop {
        let topic = sidecar.wait_for_topic().await;
        sidecar.catalog.try_first_load().await;
        let started = Instant::now();
        let reason = match open_namespace(&sidecar, &topic).await {
            Ok(namespace) => {
                let Err(reason) =
                    follow(&sidecar, &namespace, topic, may_import, &mut metrics).await;
                clean_up(&sidecar, namespace, reason).await
            }
            Err(error) => error.into(),
        };
        may_import = !matches!(reason, StopReason::Truncated);
        if let StopReason::Failed(error) = reason {
            tracing::warn!(stream = sidecar.stream, %error, "cannot update indexes and summaries; weir tries again");
            if started.elapsed() > HEALTHY_RUN {
                backoff = REOPEN_BACKOFF.build();
            }
            tokio::time::sleep(backoff.next().unwrap_or(POLL_INTERVAL)).await;
        }
    }
}

async fn open_namespace(
    sidecar: &Arc<Sidecar>,
    topic: &TopicSnapshot,
) -> Result<Namespace, StoreError> {
    // A closed database stays locked while anything refers to it.
    sidecar.progress.send_replace(None);
    let sidecar = sidecar.clone();
    let id = topic.id;
    let open = move || {
        let identity = exchange::identity(&sidecar, id);
        sidecar.context.store.open_namespace(&sidecar.topic, &sidecar.variant, &identity)
    };
    tokio::task::spawn_blocking(open).await?
}

/// Discards what the reason has made useless.
async fn clean_up(sidecar: &Arc<Sidecar>, namespace: Namespace, reason: StopReason) -> StopReason {
    // After an I/O error, requests can go on using what is committed.
    if !matches!(reason, StopReason::Failed(StoreError::Io(_))) {
        sidecar.progress.send_replace(None);
    }
    let sidecar = sidecar.clone();
    let work = tokio::task::spawn_blocking(move || {
        match &reason {
            StopReason::Superseded => {}
            StopReason::Truncated => {
                tracing::warn!(
                    stream = sidecar.stream,
                    "the log has lost records; indexes and summaries are built anew"
                );
                sidecar.context.store.delete(&namespace);
            }
            StopReason::Failed(error) => sidecar.context.store.recover(&namespace, error),
        }
        reason
    });
    work.await.unwrap_or_else(|error| StopReason::Failed(error.into()))
}

async fn follow(
    sidecar: &Arc<Sidecar>,
    namespace: &Namespace,
    topic: Arc<TopicSnapshot>,
    may_import: bool,
    metrics: &mut SidecarMetrics,
) -> Result<Infallible, StopReason> {
    let context = sidecar.context.clone();
    let scanner = sidecar.scanner.clone();
    let namespace = namespace.clone();
    let id = topic.id;
    let lock = sidecar.lock_for_writing().await;
    let opened =
        tokio::task::spawn_blocking(move || JobSet::open(context, scanner, namespace, id, lock));
    let job_set = opened.await.map_err(StoreError::from)??;
    let is_fresh = job_set.is_fresh();
    let mut indexer = Indexer {
        sidecar,
        metrics,
        job_set: Arc::new(Mutex::new(job_set)),
        seen: topic.clone(),
        topic,
        round_ends: Cut::new(),
        stalls: Stalls::default(),
        last_read: Instant::now(),
        next_epoch_request: Instant::now(),
        ahead_of_log_since: None,
        is_archive_failing: false,
    };
    indexer.prepare().await?;
    if may_import && (is_fresh || indexer.unread().count() > IMPORT_LAG_THRESHOLD) {
        indexer.import().await?;
    }
    loop {
        indexer.prepare().await?;
        indexer.advance().await?;
    }
}

impl Indexer<'_> {
    /// Checks the latest snapshot for truncation, updates the set of jobs, and moves them past
    /// offsets that they no longer need.
    async fn prepare(&mut self) -> Result<(), StopReason> {
        let latest = self.sidecar.wait_for_topic().await;
        if latest.id != self.seen.id || !self.job_set.lock().namespace.is_current() {
            return Err(StopReason::Superseded);
        }
        if !has_same_leaders(&self.seen, &latest) {
            self.round_ends.clear();
            self.stalls = Stalls::default();
            self.next_epoch_request = Instant::now();
        }
        self.seen = latest;
        self.check_epochs().await?;

        let is_complete = self.sidecar.catalog.is_loaded();
        let jobs = self.sidecar.jobs();
        let topic = self.topic.clone();
        let is_readable = self.readability();
        let archive_state = self.sidecar.archive_state(&topic);
        with_job_set(&self.job_set, move |job_set| {
            job_set.sync_jobs(&jobs, is_complete)?;
            job_set.skip_expired(&topic, &archive_state);
            job_set.move_similar_window(&topic, &is_readable)
        })
        .await?;
        if self.is_truncation_confirmed() { Err(StopReason::Truncated) } else { Ok(()) }
    }

    async fn check_epochs(&mut self) -> Result<(), StopReason> {
        let seen = self.seen.clone();
        let ends = self.epoch_ends().await;
        let (is_intact, unchecked) = with_job_set(&self.job_set, move |job_set| {
            Ok((job_set.follow_epochs(&seen, ends.as_ref())?, job_set.unchecked.clone()))
        })
        .await?;
        if !is_intact {
            return Err(StopReason::Truncated);
        }
        self.topic = self.seen.clone();
        for (partition, state) in self.seen.partitions.iter() {
            if unchecked.contains(&partition) {
                let last_known = state.last_known().cloned();
                Arc::make_mut(&mut self.topic).partitions[partition] =
                    PartitionState::Offline { last_known };
            }
        }
        Ok(())
    }

    /// Where the jobs' epochs ended in the partitions that are online. `None` without an answer.
    async fn epoch_ends(&mut self) -> Option<Cut> {
        let own = self.job_set.lock().epochs.clone();
        let ended: Epochs = own
            .older_than(&self.seen.epochs)
            .filter(|(partition, _)| self.seen.offsets(*partition).is_ok())
            .collect();
        if ended == Epochs::default() {
            return Some(Cut::new());
        }
        let started = Instant::now();
        if started < self.next_epoch_request {
            return None;
        }
        let topic = &self.sidecar.reader.topic;
        let answer =
            until_leaders_change(topic, &self.seen, topic.epoch_ends(&self.seen, &ended)).await?;
        if let Err(error) = &answer {
            tracing::debug!(stream = self.sidecar.stream, %error, "cannot check for truncation");
            // The other partitions get at least as much time as the request took.
            self.next_epoch_request = Instant::now() + started.elapsed().max(EPOCH_RETRY_INTERVAL);
        }
        answer.ok()
    }

    /// For logs that cannot tell where an epoch ended: whether the jobs have been ahead of the log
    /// for longer than the grace period.
    fn is_truncation_confirmed(&mut self) -> bool {
        let is_ahead = self.job_set.lock().is_ahead_of(&self.seen);
        let since = self.ahead_of_log_since.unwrap_or_else(Instant::now);
        self.ahead_of_log_since = is_ahead.then_some(since);
        is_ahead && since.elapsed() > TRUNCATION_GRACE
    }

    async fn import(&mut self) -> Result<(), StopReason> {
        if let Some(staged) = exchange::stage(self.sidecar, &self.job_set, &self.topic).await? {
            // Staging takes a while, and the last summaries may be newer than the snapshot.
            self.prepare().await?;
            staged.import(self.sidecar, &self.job_set, &self.topic).await?;
        }
        Ok(())
    }

    /// Reads a slice for the lead job and one for a job behind it, commits, and pauses if it may.
    async fn advance(&mut self) -> Result<(), StoreError> {
        // After an election, requests wait for this.
        self.publish();
        let started = Instant::now();
        if self.round_ends.is_empty() {
            self.round_ends = online_ranges(&self.topic).ends();
        }
        let front = self.remaining_in_round();
        let backlog = self.job_set.lock().backlog(&self.readability());
        let mut has_advanced = false;
        for ranges in [front, backlog] {
            let slice = self.stalls.take_slice(ranges);
            if !slice.is_empty() {
                has_advanced |= self.read(slice).await;
            }
        }

        // Taken first, so that a retry that falls due meanwhile is not missed.
        let next_retry = self.next_retry();
        let has_backlog = !self.job_set.lock().backlog(&self.readability()).is_empty();
        let has_more = has_backlog || !self.unread().is_empty();
        self.commit(!has_more).await?;
        let may_unpause = has_advanced && self.job_set.lock().has_paused_job();
        let pause = if !has_more && !may_unpause {
            next_retry.saturating_duration_since(Instant::now())
        } else if self.sidecar.waiters.load(Ordering::Relaxed) == 0
            && self.sidecar.context.replay_pool.was_used_within(MAX_THROTTLE_SLEEP / 4)
        {
            (started.elapsed() * THROTTLE_FACTOR).min(MAX_THROTTLE_SLEEP)
        } else {
            return Ok(());
        };
        let topic = &self.sidecar.reader.topic;
        let sleep = async {
            tokio::time::sleep(pause).await;
            if !has_more && !may_unpause {
                topic.wait_while_quiet().await;
            }
        };
        tokio::select! {
            _ = until_leaders_change(topic, &self.seen, sleep) => {}
            () = self.sidecar.wake.notified() => {}
        }
        Ok(())
    }

    fn next_retry(&self) -> Instant {
        let job_set = self.job_set.lock();
        let interval =
            if job_set.unchecked.is_empty() { POLL_INTERVAL } else { EPOCH_RETRY_INTERVAL };
        let retries = self.stalls.waiting().into_values().chain(job_set.next_restart());
        retries.fold(Instant::now() + interval, Instant::min)
    }

    /// Tells whether it is worth reading from an offset now.
    fn readability(&self) -> impl Fn(Partition, Offset) -> bool + Send + Sync + use<> {
        let topic = self.topic.clone();
        let reader = self.sidecar.reader.clone();
        let waiting = self.stalls.waiting();
        // An archive that hangs would hold up every other job, so do not try a failing one.
        let is_archive_down =
            reader.archive.as_ref().is_some_and(|archive| archive.last_error().is_some());
        move |partition, offset| {
            let Ok(in_log) = topic.offsets(partition) else { return false };
            if waiting.contains_key(&(partition, offset)) {
                false
            } else if offset < in_log.start {
                !is_archive_down
            } else {
                reader.unreadable_at(partition, offset).is_none()
            }
        }
    }

    /// What the lead job can still read.
    fn unread(&self) -> OffsetRanges {
        self.job_set.lock().unread_by_lead(&self.topic.ranges().ends(), &self.readability())
    }

    /// Partitions that cannot be read leave the round, and a later round tries them again.
    fn remaining_in_round(&mut self) -> OffsetRanges {
        let remaining = self.job_set.lock().unread_by_lead(&self.round_ends, &self.readability());
        self.round_ends = remaining.ends();
        remaining
    }

    /// Reads one slice into the jobs. Returns whether the position advanced.
    async fn read(&mut self, ranges: OffsetRanges) -> bool {
        let from = ranges.starts();
        self.job_set.lock().position.clone_from(&from);
        // An abandoned read goes on in its thread, and must not reach the jobs any more.
        let ended = CancellationToken::new();
        let job_set = Arc::downgrade(&self.job_set);
        let has_ended = ended.clone();
        let sink = move |step: Step| {
            let Some(job_set) = job_set.upgrade() else { return ControlFlow::Break(()) };
            let mut job_set = job_set.lock();
            if has_ended.is_cancelled() { ControlFlow::Break(()) } else { job_set.process(step) }
        };
        let reader = &self.sidecar.reader;
        let options = ReadOptions::new(&self.sidecar.context.indexer_pool, CacheUse::Read);
        let started = Instant::now();
        let read = reader.read(&self.topic, ranges, &options, sink);
        let outcome = until_leaders_change(&reader.topic, &self.seen, read).await;
        ended.cancel();
        let Some((_, outcome)) = outcome else { return false };

        let needs_archive = from.iter().any(|(&partition, offset)| {
            self.topic.offsets(partition).is_ok_and(|in_log| *offset < in_log.start)
        });
        if needs_archive {
            if let Err(error) = &outcome
                && !self.is_archive_failing
            {
                tracing::warn!(stream = self.sidecar.stream, %error, "an index or the current state waits for the archive");
            }
            self.is_archive_failing = outcome.is_err();
        }
        if self.job_set.lock().position == from {
            tracing::debug!(stream = self.sidecar.stream, ?outcome, "the sidecar read nothing");
            self.stalls.add(&from, started.elapsed());
            return false;
        }
        self.stalls.remove(&from);
        self.last_read = Instant::now();
        true
    }

    /// Commits the jobs that are due and publishes the progress.
    async fn commit(&mut self, is_idle: bool) -> Result<(), StoreError> {
        let has_ended_round = self.remaining_in_round().is_empty();
        let wanted = &self.sidecar.is_profile_wanted;
        let is_profile_due = self.last_read.elapsed() > QUIET_AFTER
            || (has_ended_round && wanted.load(Ordering::Relaxed));
        if self.sidecar.waiters.load(Ordering::Relaxed) == 0 {
            wanted.store(false, Ordering::Relaxed);
        }
        let triggers = CommitTriggers { has_ended_round, is_idle, is_profile_due };
        with_job_set(&self.job_set, move |job_set| job_set.commit_due(triggers)).await?;
        self.publish();
        Ok(())
    }

    fn publish(&mut self) {
        let mut job_set = self.job_set.lock();
        // A failed job has nothing to report until it is restarted, which `prepare` does next.
        if job_set.has_failed_job() {
            self.sidecar.wake.notify_one();
            return;
        }
        let progress = job_set.progress(&self.topic, self.sidecar.reader.archive.clone());
        self.metrics.update(&progress, &self.topic, std::mem::take(&mut job_set.records_read));
        self.sidecar.progress.send_replace(Some(Arc::new(progress)));
    }
}

fn has_same_leaders(earlier: &TopicSnapshot, later: &TopicSnapshot) -> bool {
    let is_online = |state: &PartitionState| state.offsets().is_some();
    let (before, after) = (earlier.partitions.values(), later.partitions.values());
    earlier.id == later.id
        && earlier.epochs == later.epochs
        && before.iter().map(is_online).eq(after.iter().map(is_online))
}

/// Abandons `work` at an election, since it may be waiting for the old leader while requests wait
/// for the check for truncation.
async fn until_leaders_change<T>(
    topic: &Topic,
    seen: &TopicSnapshot,
    work: impl Future<Output = T>,
) -> Option<T> {
    let change = async {
        let mut statuses = topic.watch();
        while let Some(status) = statuses.next().await {
            if status.live.is_some_and(|live| !has_same_leaders(seen, &live.snapshot)) {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        () = change => None,
        output = work => Some(output),
    }
}
