//! The one pass over a topic that feeds every job.
//!
//! It goes in rounds, each up to the ends that the topic had when the round began. Followers that
//! are behind the rest, as a new index is, get slices of their own in between.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::job_set::{ArchiveState, CommitTriggers, JobSet};
use super::metrics::SidecarMetrics;
use super::{Sidecar, StoreError, exchange, lag};
use crate::history::{self, Ranges, Source};
use crate::log::{Cut, LogError, Step, TopicState};

/// Between rounds that no request waits for. Each costs the broker a fetch, beside delivery's.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A slice takes on partitions until they have this many offsets to read. Few at a time means
/// few open blocks to rewrite at each commit.
const SLICE_OFFSETS: u64 = 2048;
const QUIET_AFTER: Duration = Duration::from_millis(1500);
/// A new leader may report an earlier end for a moment.
const TRUNCATION_GRACE: Duration = Duration::from_secs(10);
/// A backlog from which other replicas' summaries are worth fetching.
const IMPORT_LAG_THRESHOLD: u64 = 65_536;
/// While clients replay, the pass rests this many times as long as it works.
const THROTTLE_FACTOR: u32 = 19;
const MAX_THROTTLE_SLEEP: Duration = Duration::from_secs(1);

struct Indexer {
    sidecar: Arc<Sidecar>,
    job_set: Arc<Mutex<JobSet>>,
    /// Where the round ends, in the partitions that it has yet to finish.
    round_ends: Cut,
    last_read: Instant,
    ahead_of_log_since: Option<Instant>,
    is_archive_failing: bool,
}

enum StopReason {
    /// The topic is another one now, or the store was discarded.
    Superseded,
    /// Offsets that were read hold other records now.
    Truncated,
}

pub async fn run(sidecar: Arc<Sidecar>) {
    let (mut metrics, mut backoff) =
        (SidecarMetrics::new(&sidecar.stream), Duration::from_millis(100));
    // After a truncation, the companion has summaries of records that are gone.
    let mut may_import = true;
    loop {
        let Some(topic) = sidecar.current_topic() else {
            sidecar.wake.notified().await;
            continue;
        };
        let started = Instant::now();
        let outcome = match Indexer::open(&sidecar, &topic).await {
            Ok(mut pass) => {
                pass.follow(topic, may_import, &mut metrics).await.inspect_err(|error| {
                    sidecar.context.store.discard(&pass.job_set.lock().namespace, error);
                })
            }
            Err(error) => {
                tracing::warn!(stream = sidecar.stream, damage = %error, "cannot open indexes and summaries; they are built anew");
                Err(error)
            }
        };
        sidecar.progress.send_replace(None);
        may_import = !matches!(outcome, Ok(StopReason::Truncated));
        match outcome {
            Ok(StopReason::Superseded) => {}
            Ok(StopReason::Truncated) => {
                tracing::warn!(
                    stream = sidecar.stream,
                    "the log has lost records; indexes and summaries are built anew"
                );
                let sidecar = sidecar.clone();
                let _ = tokio::task::spawn_blocking(move || {
                    sidecar.context.store.forget(&sidecar.topic)
                })
                .await;
            }
            // A full disk must not cause a tight loop.
            Err(_) => {
                backoff = if started.elapsed().as_secs() > 600 {
                    POLL_INTERVAL
                } else {
                    (backoff * 2).min(Duration::from_secs(60))
                };
                tokio::time::sleep(backoff).await;
            }
        }
    }
}

impl Indexer {
    async fn open(sidecar: &Arc<Sidecar>, topic: &TopicState) -> Result<Self, StoreError> {
        sidecar.catalog.try_first_load().await;
        let (owner, id) = (sidecar.clone(), topic.id);
        let job_set = tokio::task::spawn_blocking(move || {
            let context = &owner.context;
            let namespace = context.store.open_namespace(
                &owner.topic,
                &owner.variant,
                &exchange::identity(&owner, id),
            )?;
            JobSet::open(context.clone(), owner.scanner.clone(), namespace.clone(), id)
                .inspect_err(|error| context.store.discard(&namespace, error))
        });
        Ok(Self {
            sidecar: sidecar.clone(),
            job_set: Arc::new(Mutex::new(job_set.await??)),
            round_ends: Cut::new(),
            last_read: Instant::now(),
            ahead_of_log_since: None,
            is_archive_failing: false,
        })
    }

    async fn follow(
        &mut self,
        mut topic: Arc<TopicState>,
        may_import: bool,
        metrics: &mut SidecarMetrics,
    ) -> Result<StopReason, StoreError> {
        let is_fresh = self.job_set.lock().is_fresh();
        self.prepare(&topic).await?;
        if may_import
            && (is_fresh || lag(self.job_set.lock().lead(), &topic) > IMPORT_LAG_THRESHOLD)
        {
            exchange::import(&self.sidecar, &self.job_set, &topic).await?;
        }
        loop {
            match self.sidecar.current_topic() {
                Some(seen) if seen.id == topic.id => topic = seen,
                Some(_) => return Ok(StopReason::Superseded),
                None => {
                    self.sidecar.wake.notified().await;
                    continue;
                }
            }
            if !self.job_set.lock().namespace.is_current() {
                return Ok(StopReason::Superseded);
            }
            self.prepare(&topic).await?;
            if self.is_truncation_confirmed(&topic) {
                return Ok(StopReason::Truncated);
            }

            let started = Instant::now();
            let (front, backlog) = (self.next_slice(&topic), self.job_set.lock().backlog());
            let mut has_advanced = false;
            for ranges in
                [front, take_slice(backlog, &topic)].into_iter().filter(|ranges| !ranges.is_empty())
            {
                match self.read(&topic, &ranges).await {
                    Err(LogError::Truncated { .. }) => return Ok(StopReason::Truncated),
                    Ok(true) => has_advanced = true,
                    // The other partitions go on, and the next round tries these again.
                    outcome => {
                        tracing::debug!(
                            stream = self.sidecar.stream,
                            ?outcome,
                            "the sidecar read nothing"
                        );
                        self.round_ends.retain(|partition, _| !ranges.contains_key(partition));
                    }
                }
            }
            let has_more = self.commit(&topic, metrics).await?;
            if !has_advanced || !has_more {
                let _ = tokio::time::timeout(POLL_INTERVAL, self.sidecar.wake.notified()).await;
            } else if self.sidecar.waiters.load(Ordering::Relaxed) == 0
                && self.sidecar.context.replay_pool.was_used_within(MAX_THROTTLE_SLEEP / 4)
            {
                tokio::time::sleep((started.elapsed() * THROTTLE_FACTOR).min(MAX_THROTTLE_SLEEP))
                    .await;
            }
        }
    }

    async fn prepare(&self, topic: &Arc<TopicState>) -> Result<(), StoreError> {
        let is_complete = self.sidecar.catalog.is_loaded();
        let (jobs, topic) = (self.sidecar.jobs(), topic.clone());
        let archive_state = match &self.sidecar.archive {
            // Until the archive has answered, an index gives up nothing that it may hold.
            Some(archive) => {
                archive.known(topic.id).map_or(ArchiveState::Unknown, ArchiveState::Known)
            }
            None => ArchiveState::Known(Arc::default()),
        };
        with_job_set(&self.job_set, move |job_set| {
            job_set.sync_jobs(&jobs, is_complete)?;
            job_set.skip_expired(&topic, &archive_state);
            job_set.move_similar_window(&topic)
        })
        .await
    }

    fn is_truncation_confirmed(&mut self, topic: &TopicState) -> bool {
        let is_ahead = self.job_set.lock().lead().iter().any(|(partition, reached)| {
            topic.kept(partition).is_ok_and(|kept| kept.end < reached.end)
        });
        let since = self.ahead_of_log_since.unwrap_or_else(Instant::now);
        self.ahead_of_log_since = is_ahead.then_some(since);
        is_ahead && since.elapsed() > TRUNCATION_GRACE
    }

    fn next_slice(&mut self, topic: &TopicState) -> Ranges {
        if self.round_ends.is_empty() {
            let ends = topic
                .partitions
                .iter()
                .filter_map(|(partition, state)| Some((partition, state.kept()?.end)));
            self.round_ends = ends.collect();
        }
        take_slice(self.remaining_in_round(topic), topic)
    }

    fn remaining_in_round(&mut self, topic: &TopicState) -> Ranges {
        let job_set = self.job_set.lock();
        let lead = job_set.lead();
        self.round_ends
            .retain(|&partition, end| lead[partition].end < *end && topic.kept(partition).is_ok());
        self.round_ends
            .iter()
            .map(|(&partition, &end)| (partition, lead[partition].end..end))
            .collect()
    }

    /// Returns whether the slice got anywhere.
    async fn read(&mut self, topic: &TopicState, ranges: &Ranges) -> Result<bool, LogError> {
        let from = history::starts(ranges);
        self.job_set.lock().position.clone_from(&from);
        let (job_set, source) = (self.job_set.clone(), Source::new(&self.sidecar.topic, topic));
        let sink = move |step: Step| job_set.lock().process(step);
        let pool = self.sidecar.context.indexer_pool.clone();
        let archived = self.sidecar.archive.clone().and_then(|archive| {
            Some((archive.known(topic.id)?.before_log(ranges, topic), archive))
        });
        if let Some((archived, archive)) = archived.filter(|(archived, _)| !archived.is_empty()) {
            // One that hangs would hold up every other job.
            archive.trouble().map_or(Ok(()), |trouble| Err(LogError::Unavailable(trouble)))?;
            let outcome = pool.read_archive(archive, source, archived, Arc::default(), sink).await;
            if let (false, Err(error)) =
                (std::mem::replace(&mut self.is_archive_failing, outcome.is_err()), &outcome)
            {
                tracing::warn!(stream = self.sidecar.stream, %error, "a new index waits for the archive");
            }
            drop(outcome?);
        } else {
            drop(pool.read(source, ranges.clone(), sink).await?);
        }
        self.last_read = Instant::now();
        Ok(self.job_set.lock().position != from)
    }

    /// Returns whether there is more to read.
    async fn commit(
        &mut self,
        topic: &TopicState,
        metrics: &mut SidecarMetrics,
    ) -> Result<bool, StoreError> {
        let has_ended_round = self.remaining_in_round(topic).is_empty();
        let wanted = &self.sidecar.is_profile_wanted;
        let is_profile_due = self.last_read.elapsed() > QUIET_AFTER
            || (has_ended_round && wanted.load(Ordering::Relaxed));
        if self.sidecar.waiters.load(Ordering::Relaxed) == 0 {
            wanted.store(false, Ordering::Relaxed);
        }
        let (progress, records) = with_job_set(&self.job_set, move |job_set| {
            job_set.commit_due(CommitTriggers { has_ended_round, is_profile_due })?;
            Ok((job_set.progress(), std::mem::take(&mut job_set.records_read)))
        })
        .await?;
        metrics.update(&progress, topic, records);
        self.sidecar.progress.send_replace(Some(Arc::new(progress)));
        let job_set = self.job_set.lock();
        Ok(job_set.has_paused_job()
            || !job_set.backlog().is_empty()
            || lag(job_set.lead(), topic) > 0)
    }
}

/// Runs work that may block on the store.
pub async fn with_job_set<T: Send + 'static>(
    job_set: &Arc<Mutex<JobSet>>,
    work: impl FnOnce(&mut JobSet) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let job_set = job_set.clone();
    tokio::task::spawn_blocking(move || work(&mut job_set.lock())).await?
}

fn take_slice(ranges: Ranges, topic: &TopicState) -> Ranges {
    let mut offsets = 0;
    let available = ranges.into_iter().filter(|(partition, _)| topic.kept(*partition).is_ok());
    let has_room = |(_, range): &(_, std::ops::Range<crate::log::Offset>)| {
        let before = offsets;
        offsets += range.start.distance_to(range.end);
        before < SLICE_OFFSETS
    };
    available.take_while(has_room).collect()
}
