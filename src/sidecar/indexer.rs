//! The indexer reads a topic once and feeds every job.
//!
//! It works in rounds, each up to the end offsets that the topic had when the round began. A job
//! that is behind the others, such as a new index, gets extra slices in between.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::job_set::{ArchiveState, CommitTriggers, JobSet, with_job_set};
use super::metrics::SidecarMetrics;
use super::{Sidecar, StoreError, exchange, lag};
use crate::log::{Cut, LogError, OffsetRanges, Step, TopicSnapshot};
use crate::topic::{CacheUse, ReadOptions};

/// The pause between rounds when no request waits. Each round costs the broker an extra fetch.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Partitions are added to a slice until it has this many offsets. With few partitions at a time,
/// each commit has few open blocks to rewrite.
const SLICE_OFFSETS: u64 = 2048;
/// The profile job commits once nothing has been read for this long.
const QUIET_AFTER: Duration = Duration::from_millis(1500);
/// How long an end offset must stay too low to count as truncation. A new leader may briefly report
/// an earlier one.
const TRUNCATION_GRACE: Duration = Duration::from_secs(10);
/// Above this lag, it is worth importing other replicas' summaries.
const IMPORT_LAG_THRESHOLD: u64 = 65_536;
/// While clients replay, the indexer sleeps this many times as long as it works.
const THROTTLE_FACTOR: u32 = 19;
const MAX_THROTTLE_SLEEP: Duration = Duration::from_secs(1);

struct Indexer {
    sidecar: Arc<Sidecar>,
    job_set: Arc<Mutex<JobSet>>,
    /// The round's end offsets, for the partitions that it has not finished.
    round_ends: Cut,
    last_read: Instant,
    ahead_of_log_since: Option<Instant>,
    is_archive_failing: bool,
}

enum StopReason {
    /// The topic was recreated, or the store was discarded.
    Superseded,
    /// The log was truncated, so offsets that were processed may now hold other records.
    Truncated,
}

pub async fn run(sidecar: Arc<Sidecar>) {
    let mut metrics = SidecarMetrics::new(&sidecar.stream);
    let mut backoff = Duration::from_millis(100);
    // After a truncation, the metadata topic has summaries of records that are gone.
    let mut may_import = true;
    loop {
        let topic = sidecar.wait_for_topic().await;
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
    async fn open(sidecar: &Arc<Sidecar>, topic: &TopicSnapshot) -> Result<Self, StoreError> {
        sidecar.catalog.try_first_load().await;
        let owner = sidecar.clone();
        let id = topic.id;
        let job_set = tokio::task::spawn_blocking(move || {
            let context = &owner.context;
            let namespace = context.store.open_namespace(
                &owner.topic,
                &owner.variant,
                &exchange::identity(&owner, id),
            )?;
            let opened =
                JobSet::open(context.clone(), owner.scanner.clone(), namespace.clone(), id);
            if let Err(error) = &opened {
                context.store.discard(&namespace, error);
            }
            opened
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
        mut topic: Arc<TopicSnapshot>,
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
            let latest = self.sidecar.wait_for_topic().await;
            if latest.id != topic.id {
                return Ok(StopReason::Superseded);
            }
            topic = latest;
            if !self.job_set.lock().namespace.is_current() {
                return Ok(StopReason::Superseded);
            }
            self.prepare(&topic).await?;
            if self.is_truncation_confirmed(&topic) {
                return Ok(StopReason::Truncated);
            }

            let started = Instant::now();
            let front = self.next_slice(&topic);
            let backlog = self.job_set.lock().backlog();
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

    /// Updates the set of jobs, and moves them past offsets that they no longer need.
    async fn prepare(&self, topic: &Arc<TopicSnapshot>) -> Result<(), StoreError> {
        let is_complete = self.sidecar.catalog.is_loaded();
        let jobs = self.sidecar.jobs();
        let topic = topic.clone();
        let archive_state = match &self.sidecar.reader.archive {
            // Until the archive answers, indexes keep all offsets, because it may hold them.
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

    /// Whether the jobs have been ahead of an end offset for longer than the grace period.
    fn is_truncation_confirmed(&mut self, topic: &TopicSnapshot) -> bool {
        let is_ahead = self.job_set.lock().lead().iter().any(|(partition, reached)| {
            topic.offsets(partition).is_ok_and(|kept| kept.end < reached.end)
        });
        let since = self.ahead_of_log_since.unwrap_or_else(Instant::now);
        self.ahead_of_log_since = is_ahead.then_some(since);
        is_ahead && since.elapsed() > TRUNCATION_GRACE
    }

    fn next_slice(&mut self, topic: &TopicSnapshot) -> OffsetRanges {
        if self.round_ends.is_empty() {
            let ends = topic
                .partitions
                .iter()
                .filter_map(|(partition, state)| Some((partition, state.offsets()?.end)));
            self.round_ends = ends.collect();
        }
        take_slice(self.remaining_in_round(topic), topic)
    }

    fn remaining_in_round(&mut self, topic: &TopicSnapshot) -> OffsetRanges {
        let job_set = self.job_set.lock();
        let lead = job_set.lead();
        self.round_ends.retain(|&partition, end| {
            lead[partition].end < *end && topic.offsets(partition).is_ok()
        });
        self.round_ends
            .iter()
            .map(|(&partition, &end)| (partition, lead[partition].end..end))
            .collect()
    }

    /// Reads one slice into the jobs. Returns whether the position advanced.
    async fn read(
        &mut self,
        topic: &TopicSnapshot,
        ranges: &OffsetRanges,
    ) -> Result<bool, LogError> {
        let from = ranges.starts();
        self.job_set.lock().position.clone_from(&from);
        let job_set = self.job_set.clone();
        let sink = move |step: Step| job_set.lock().process(step);
        let reader = &self.sidecar.reader;
        let needs_archive = from.iter().any(|(&partition, offset)| {
            topic.offsets(partition).is_ok_and(|in_log| *offset < in_log.start)
        });
        // An archive that hangs would hold up every other job, so do not try a failing one.
        if needs_archive
            && let Some(error) = reader.archive.as_ref().and_then(|archive| archive.last_error())
        {
            return Err(LogError::Unavailable(error));
        }
        let options = ReadOptions::new(&self.sidecar.context.indexer_pool, CacheUse::Read);
        let (_, outcome) = reader.read(topic, ranges.clone(), &options, sink).await;
        if needs_archive {
            if let Err(error) = &outcome
                && !self.is_archive_failing
            {
                tracing::warn!(stream = self.sidecar.stream, %error, "a new index waits for the archive");
            }
            self.is_archive_failing = outcome.is_err();
        }
        outcome?;
        self.last_read = Instant::now();
        Ok(self.job_set.lock().position != from)
    }

    /// Commits the jobs that are due and publishes the progress. Returns whether there is more to
    /// read.
    async fn commit(
        &mut self,
        topic: &TopicSnapshot,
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

/// The ranges of the first available partitions, until they have `SLICE_OFFSETS` offsets.
fn take_slice(ranges: OffsetRanges, topic: &TopicSnapshot) -> OffsetRanges {
    let mut slice = OffsetRanges::new();
    let mut offsets = 0;
    for (partition, range) in ranges {
        if offsets >= SLICE_OFFSETS {
            break;
        }
        if topic.offsets(partition).is_ok() {
            offsets += range.start.distance_to(range.end);
            slice.insert(partition, range);
        }
    }
    slice
}
