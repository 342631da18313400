//! A topic's running jobs, and the leader epochs in which their results match the log.

mod running_job;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use self::running_job::RunningJob;
use super::coverage::ArchiveState;
use super::epochs::{self, NAMESPACE_OWNER};
use super::payload::Payload;
use super::processor::ScannedRecord;
use super::store::{Namespace, key, processed_key};
use super::summary::Tallies;
use super::{Job, ProcessedRanges, Progress, SidecarContext, StoreError};
use crate::log::{Cut, Epochs, Offset, OffsetRanges, Partition, Step, TopicId, TopicSnapshot};
use crate::topic::{Archive, ReadFor, RecordScanner, Skip};

/// All sidecars commit when their uncommitted results together reach this size.
const MAX_PENDING_BYTES: usize = 24 << 20;
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Profiles commit rarely: rewriting a block's sketches takes milliseconds, however little was
/// added.
const PROFILE_COMMIT_INTERVAL: Duration = Duration::from_secs(60);

/// Whether the indexer can read on from an offset now.
pub type IsReadable<'a> = &'a dyn Fn(Partition, Offset) -> bool;

pub struct JobSet {
    context: Arc<SidecarContext>,
    scanner: Arc<RecordScanner>,
    pub namespace: Namespace,
    pub topic: TopicId,
    pub epochs: Epochs,
    /// Partitions whose results may be of records that were truncated, as far as is known yet.
    pub unchecked: Vec<Partition>,
    /// The first active one is the lead: the indexer's rounds follow its position.
    jobs: Vec<RunningJob>,
    stored_jobs: BTreeSet<u64>,
    /// The read position in the current slice.
    pub position: Cut,
    pub records_read: u64,
    /// What this sidecar has added to `SidecarContext::pending_bytes`.
    reported_bytes: usize,
    /// The sum of the tallied offsets when the window of similar events last moved.
    window_moved_at: u64,
    opened: Instant,
    _writer_lock: OwnedMutexGuard<()>,
}

/// Reasons to commit before the commit interval has passed.
#[derive(Clone, Copy)]
pub struct CommitTriggers {
    pub has_ended_round: bool,
    /// There is nothing to read for now.
    pub is_idle: bool,
    pub is_profile_due: bool,
}

impl JobSet {
    pub fn open(
        context: Arc<SidecarContext>,
        scanner: Arc<RecordScanner>,
        namespace: Namespace,
        topic: TopicId,
        writer_lock: OwnedMutexGuard<()>,
    ) -> Result<Self, StoreError> {
        let stored_jobs = namespace.read().load(&key(NAMESPACE_OWNER, b'j', &[]))?;
        Ok(Self {
            epochs: epochs::load(&namespace.read())?,
            unchecked: Vec::new(),
            context,
            scanner,
            namespace,
            topic,
            jobs: Vec::new(),
            stored_jobs,
            position: Cut::new(),
            records_read: 0,
            reported_bytes: 0,
            window_moved_at: 0,
            opened: Instant::now(),
            _writer_lock: writer_lock,
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.stored_jobs.is_empty()
    }

    /// Moves on to the snapshot's leader epochs, unless a job has results for records that the log
    /// has lost. Returns whether it did. `ends` are the ends of `self.epochs` in the partitions that
    /// are online, or `None` if the brokers did not answer.
    pub fn follow_epochs(
        &mut self,
        topic: &TopicSnapshot,
        ends: Option<&Cut>,
    ) -> Result<bool, StoreError> {
        if let Some(ends) = ends
            && self.has_processed_beyond(ends)?
        {
            return Ok(false);
        }
        let mut epochs = self.epochs.clone();
        self.unchecked.clear();
        for (partition, current) in topic.epochs.iter() {
            let is_online = topic.offsets(partition).is_ok();
            match self.epochs.get(partition) {
                None => epochs.set(partition, Some(current)),
                Some(own) if own == current => {}
                Some(own) if own < current && is_online && ends.is_some() => {
                    epochs.set(partition, Some(current));
                }
                // Without topic ids, this is how a recreated topic looks.
                Some(own) if own > current && is_online && topic.id == TopicId::UNKNOWN => {
                    return Ok(false);
                }
                Some(_) => self.unchecked.push(partition),
            }
        }
        if epochs != self.epochs {
            let mut writes = self.namespace.write();
            epochs::save(&epochs, &mut writes)?;
            writes.commit()?;
            self.epochs = epochs;
        }
        Ok(true)
    }

    /// Includes the stored jobs that are not running, because the epochs hold for them too.
    fn has_processed_beyond(&self, ends: &Cut) -> Result<bool, StoreError> {
        if ends.is_empty() {
            return Ok(false);
        }
        let stored = self.namespace.read();
        for &job in &self.stored_jobs {
            if is_beyond(&stored.processed(job)?, ends) {
                return Ok(true);
            }
        }
        Ok(self.jobs.iter().any(|running| is_beyond(&running.reached, ends)))
    }

    /// Whether an online partition has a lower end offset or epoch than the jobs have seen.
    pub fn is_ahead_of(&self, topic: &TopicSnapshot) -> bool {
        let ends = online_ranges(topic).ends();
        topic.epochs.older_than(&self.epochs).any(|(partition, _)| ends.contains_key(&partition))
            || self.jobs.iter().any(|running| is_beyond(&running.reached, &ends))
    }

    /// Starts and stops processors to match `jobs`. The stored data of other jobs is deleted only
    /// if the list is known to be complete.
    pub fn sync_jobs(&mut self, jobs: &[Job], is_complete: bool) -> Result<(), StoreError> {
        let ids: Vec<u64> = jobs.iter().map(Job::id).collect();
        self.jobs.retain(|running| ids.contains(&running.id));
        self.restart_failed_jobs()?;
        for (job, &id) in jobs.iter().zip(&ids) {
            if self.jobs.iter().all(|running| running.id != id) {
                if self.namespace.read().get(&processed_key(id))?.is_none() {
                    // A crash may have cut the job's removal short.
                    self.namespace.remove_job(id)?;
                }
                let loaded = match RunningJob::load(job, &self.context, &self.namespace.read()) {
                    Err(error) if error.is_confined_to_job() => {
                        self.discard_job(id, &error)?;
                        RunningJob::load(job, &self.context, &self.namespace.read())?
                    }
                    loaded => loaded?,
                };
                self.jobs.extend(loaded);
            }
        }
        let mut kept: BTreeSet<u64> = ids.iter().copied().collect();
        if !is_complete {
            kept.extend(&self.stored_jobs);
        }
        if kept != self.stored_jobs {
            for &removed in self.stored_jobs.difference(&kept) {
                self.namespace.remove_job(removed)?;
            }
            let mut writes = self.namespace.write();
            writes.save(key(NAMESPACE_OWNER, b'j', &[]), &kept)?;
            writes.commit()?;
            self.stored_jobs = kept;
        }
        Ok(())
    }

    fn restart_failed_jobs(&mut self) -> Result<(), StoreError> {
        let damaged = self.namespace.take_damaged();
        for index in 0..self.jobs.len() {
            let running = &mut self.jobs[index];
            let id = running.id;
            running.resume_at.take_if(|when| *when <= Instant::now());
            let error = match running.failure.take() {
                Some(error) => error,
                None if damaged.contains(&id) => {
                    StoreError::InvalidValue("a request could not read it".to_owned())
                }
                None => continue,
            };
            self.discard_job(id, &error)?;
            self.jobs[index].restart(&self.context, &self.namespace.read())?;
            self.window_moved_at = 0;
        }
        Ok(())
    }

    fn discard_job(&mut self, job: u64, error: &StoreError) -> Result<(), StoreError> {
        tracing::warn!(job = format!("{job:016x}"), damage = %error, "one index or summary is built anew");
        self.namespace.remove_job(job)?;
        self.namespace.forget_cached();
        Ok(())
    }

    /// When a job that has failed next needs `sync_jobs`.
    pub fn next_restart(&self) -> Option<Instant> {
        let restarts = self.jobs.iter().filter_map(|running| match running.failure {
            Some(_) => Some(Instant::now()),
            None => running.resume_at,
        });
        restarts.min()
    }

    /// Moves each job past the offsets that have expired. Indexes and state keep those that are
    /// archived.
    pub fn skip_expired(&mut self, topic: &TopicSnapshot, archive_state: &ArchiveState) {
        for running in &mut self.jobs {
            for (partition, state) in topic.partitions.iter() {
                running.committed.entry(partition);
                let log_start = state.offsets().map_or(Offset(0), |kept| kept.start);
                let reached = running.reached.entry(partition).clone();
                if archive_state.has_more_for(&running.job, partition, reached.start) {
                    let problem = "the archive has records from before its start".to_owned();
                    running.failure = Some(StoreError::InvalidValue(problem));
                }
                running.skip_to(
                    partition,
                    archive_state.covered(&running.job, partition, reached.end, log_start),
                );
            }
        }
    }

    /// Limits the index of similar events to the latest records. Finding those needs the tallies,
    /// so the job is paused until they have nearly caught up.
    pub fn move_similar_window(
        &mut self,
        topic: &TopicSnapshot,
        is_readable: IsReadable,
    ) -> Result<(), StoreError> {
        let size = self.context.config.sidecar.similar_window;
        let tally = self.jobs.iter().position(|running| matches!(running.job, Job::Tally(_)));
        let similar = self.jobs.iter().position(|running| running.job == Job::Similar);
        let (Some(tally), Some(similar)) = (tally, similar) else { return Ok(()) };
        let processed = &self.jobs[tally].committed;
        let tallied: u64 = processed.values().iter().map(|covered| covered.end.0).sum();
        let is_paused = unread(processed, &topic.ranges().ends(), is_readable)
            .lag(|partition| Some(topic.last_known(partition)?.start))
            > size;
        self.jobs[similar].is_paused = is_paused;
        if is_paused || tallied.abs_diff(self.window_moved_at) <= size / 10 {
            return Ok(());
        }
        let window = Tallies::open(&self.jobs[tally].job, &self.namespace.read())
            .and_then(|tallies| tallies.latest(&topic.ranges(), size));
        match window {
            Ok(window) => {
                for (partition, range) in window {
                    self.jobs[similar].skip_to(partition, range.start..range.start);
                }
                self.window_moved_at = tallied;
                Ok(())
            }
            Err(error) => self.jobs[tally].confine(error),
        }
    }

    pub fn has_paused_job(&self) -> bool {
        self.jobs.iter().any(|running| running.is_paused)
    }

    fn lead(&self) -> Option<&ProcessedRanges> {
        self.jobs.iter().find(|running| running.is_active()).map(|running| &running.reached)
    }

    /// The ranges before `ends` that the lead job still needs.
    pub fn unread_by_lead(&self, ends: &Cut, is_readable: IsReadable) -> OffsetRanges {
        self.lead().map(|lead| unread(lead, ends, is_readable)).unwrap_or_default()
    }

    /// The ranges that the job closest behind the lead still needs. That job goes first, so that a
    /// new index does not delay one that is nearly done.
    pub fn backlog(&self, is_readable: IsReadable) -> OffsetRanges {
        let ends = self.lead_ends();
        let backlogs = self
            .jobs
            .iter()
            .filter(|running| running.is_active())
            .map(|running| unread(&running.reached, &ends, is_readable));
        backlogs
            .filter(|ranges| !ranges.is_empty())
            .min_by_key(OffsetRanges::count)
            .unwrap_or_default()
    }

    fn lead_ends(&self) -> Cut {
        let ranges = self.lead().into_iter().flat_map(|lead| lead.iter());
        ranges.map(|(partition, range)| (partition, range.end)).collect()
    }

    /// Passes a step's record to every job that expects this offset next.
    pub fn process(&mut self, step: Step) -> ControlFlow<()> {
        let Some(before) = self.position.insert(step.partition, step.next) else {
            return ControlFlow::Continue(());
        };
        let scanned =
            step.record.map(|record| self.scanner.scan(ReadFor::Sidecar, step.partition, &record));
        let is_hidden = matches!(scanned, Some(Err(Skip::Hidden)));
        let record = if is_hidden { None } else { step.record };
        let event = scanned.and_then(Result::ok);
        // The standing filter does not apply: what was deleted must not stay current.
        let tombstone = record.filter(|record| record.value.is_none());
        let tombstone = tombstone.and_then(|record| record.scan(None, usize::MAX).ok());
        let item = record.map(|record| {
            ScannedRecord::new(step.partition, record, event.as_ref(), tombstone.as_ref())
        });
        self.records_read += u64::from(item.is_some());
        for running in self.jobs.iter_mut().filter(|running| running.is_active()) {
            let reached = running.reached.entry(step.partition);
            if (before..step.next).contains(&reached.end) {
                reached.end = step.next;
                if let Some(item) = &item {
                    running.process(item);
                }
            }
        }
        if self.pending_bytes() < MAX_PENDING_BYTES {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    pub fn commit_due(&mut self, triggers: CommitTriggers) -> Result<(), StoreError> {
        self.report_pending_bytes(self.pending_bytes());
        let is_over_budget =
            self.context.pending_bytes.load(Ordering::Relaxed) >= MAX_PENDING_BYTES;
        let lead = self.lead_ends();
        self.commit(|running| {
            let waited = running.last_commit.elapsed();
            is_over_budget
                || match running.job {
                    Job::Profile => triggers.is_profile_due || waited > PROFILE_COMMIT_INTERVAL,
                    _ if triggers.is_idle || waited > COMMIT_INTERVAL => true,
                    _ => {
                        triggers.has_ended_round
                            && unread(&running.reached, &lead, &|_, _| true).is_empty()
                    }
                }
        })
    }

    pub fn commit_all(&mut self) -> Result<(), StoreError> {
        self.commit(|_| true)
    }

    /// Imports another replica's summary into a job. Call `commit_all` first.
    pub fn import_summary(&mut self, job: u64, payload: &Payload) -> Result<(), StoreError> {
        let Some(running) = self.jobs.iter_mut().find(|running| running.id == job) else {
            return Ok(());
        };
        running.import_summary(payload, &self.namespace)
    }

    pub fn progress(&self, topic: &TopicSnapshot, archive: Option<Arc<dyn Archive>>) -> Progress {
        let mut progress = Progress {
            topic: self.topic,
            opened: self.opened,
            epochs: self.epochs.clone(),
            unchecked: self.unchecked.clone(),
            ends: topic.ranges().ends(),
            archive,
            indexes: Vec::new(),
            jobs: self.jobs.iter().map(|running| running.job.clone()).collect(),
            processed_by_job: self
                .jobs
                .iter()
                .map(|running| (running.id, self.without_unchecked(&running.committed)))
                .collect(),
            discovered: Arc::default(),
            namespace: self.namespace.clone(),
        };
        for running in &self.jobs {
            running.processor.report_progress(&mut progress);
        }
        progress
    }

    fn without_unchecked(&self, processed: &ProcessedRanges) -> ProcessedRanges {
        let mut processed = processed.clone();
        for &partition in &self.unchecked {
            *processed.entry(partition) = Offset(0)..Offset(0);
        }
        processed
    }

    pub fn has_failed_job(&self) -> bool {
        self.jobs.iter().any(|running| running.failure.is_some())
    }

    fn commit(&mut self, is_due: impl Fn(&RunningJob) -> bool) -> Result<(), StoreError> {
        for running in self
            .jobs
            .iter_mut()
            .filter(|running| running.reached != running.committed && is_due(running))
        {
            running.commit(&self.namespace)?;
        }
        self.report_pending_bytes(self.pending_bytes());
        Ok(())
    }

    fn pending_bytes(&self) -> usize {
        let healthy = self.jobs.iter().filter(|running| running.failure.is_none());
        healthy.map(|running| running.processor.pending_bytes()).sum()
    }

    fn report_pending_bytes(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.reported_bytes, bytes));
        self.context.pending_bytes.fetch_add(change, Ordering::Relaxed);
    }
}

impl Drop for JobSet {
    fn drop(&mut self) {
        self.report_pending_bytes(0);
    }
}

/// The ranges from where a job stands to `ends`, as far as they can be read now.
fn unread(reached: &ProcessedRanges, ends: &Cut, is_readable: IsReadable) -> OffsetRanges {
    let ranges = ends.iter().filter_map(|(&partition, &end)| {
        let start = reached.get(partition)?.end;
        (start < end && is_readable(partition, start)).then_some((partition, start..end))
    });
    ranges.collect()
}

fn is_beyond(processed: &ProcessedRanges, ends: &Cut) -> bool {
    ends.iter()
        .any(|(&partition, &end)| processed.get(partition).is_some_and(|range| range.end > end))
}

pub fn online_ranges(topic: &TopicSnapshot) -> OffsetRanges {
    let states = topic.partitions.iter();
    states.filter_map(|(partition, state)| Some((partition, state.offsets()?.clone()))).collect()
}

/// Runs work that may block on the store.
pub async fn with_job_set<T: Send + 'static>(
    job_set: &Arc<Mutex<JobSet>>,
    work: impl FnOnce(&mut JobSet) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let job_set = job_set.clone();
    tokio::task::spawn_blocking(move || work(&mut job_set.lock())).await?
}
