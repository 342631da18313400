//! A topic's running jobs, each with how far it has read and how much of that is committed.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::discovery::Discovery;
use super::index::Builder;
use super::payload::Payload;
use super::processor::{Processor, ScannedRecord};
use super::store::{Namespace, StoreError, StoreSnapshot, WriteBatch, key};
use super::summary::{Levels, Profile, Tallies, Tally};
use super::{Job, ProcessedRanges, Progress, SidecarContext, lag};
use crate::log::{Cut, Offset, OffsetRanges, Partition, Step, TopicId, TopicSnapshot};
use crate::topic::{ArchivedOffsets, ReadFor, RecordScanner, Skip};

/// All sidecars commit when their uncommitted results together reach this size.
const MAX_PENDING_BYTES: usize = 24 << 20;
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Profiles commit rarely: rewriting a block's sketches takes milliseconds, however little was
/// added.
const PROFILE_COMMIT_INTERVAL: Duration = Duration::from_secs(60);
/// The key prefix for the list of jobs that have stored data.
const JOB_LIST_OWNER: u64 = 0;

pub struct JobSet {
    context: Arc<SidecarContext>,
    scanner: Arc<RecordScanner>,
    pub namespace: Namespace,
    pub topic: TopicId,
    /// The first is the schema job. It is the lead: the indexer's rounds follow its position.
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
}

struct RunningJob {
    job: Job,
    id: u64,
    processor: Box<dyn Processor>,
    committed: ProcessedRanges,
    reached: ProcessedRanges,
    last_commit: Instant,
    is_paused: bool,
}

/// What the archive holds before the log start offsets.
pub enum ArchiveState {
    Unknown,
    Known(Arc<ArchivedOffsets>),
}

/// Reasons to commit before the commit interval has passed.
#[derive(Clone, Copy)]
pub struct CommitTriggers {
    pub has_ended_round: bool,
    pub is_profile_due: bool,
}

impl JobSet {
    pub fn open(
        context: Arc<SidecarContext>,
        scanner: Arc<RecordScanner>,
        namespace: Namespace,
        topic: TopicId,
    ) -> Result<Self, StoreError> {
        let stored_jobs = namespace.read().load(&key(JOB_LIST_OWNER, b'j', &[]))?;

        Ok(Self {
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
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.stored_jobs.is_empty()
    }

    /// Starts and stops processors to match `jobs`. The stored data of other jobs is deleted only
    /// if the list is known to be complete.
    pub fn sync_jobs(&mut self, jobs: &[Job], is_complete: bool) -> Result<(), StoreError> {
        let ids: Vec<u64> = jobs.iter().map(Job::id).collect();
        self.jobs.retain(|running| ids.contains(&running.id));
        for (job, &id) in jobs.iter().zip(&ids) {
            if self.jobs.iter().all(|running| running.id != id) {
                let stored = self.namespace.read();
                let committed: ProcessedRanges = stored.load(&job.processed_key())?;
                self.jobs.extend(new_processor(job, &self.context, &stored)?.map(|processor| {
                    RunningJob {
                        job: job.clone(),
                        id,
                        processor,
                        reached: committed.clone(),
                        committed,
                        last_commit: Instant::now(),
                        is_paused: false,
                    }
                }));
            }
        }
        let mut kept: BTreeSet<u64> = ids.iter().copied().collect();
        if !is_complete {
            kept.extend(&self.stored_jobs);
        }
        if kept != self.stored_jobs {
            let mut writes = self.namespace.write();
            for &removed in self.stored_jobs.difference(&kept) {
                writes.remove_range(key(removed, 0, &[])..key(removed, u8::MAX, &[]))?;
            }
            writes.save(key(JOB_LIST_OWNER, b'j', &[]), &kept)?;
            writes.commit()?;
            self.stored_jobs = kept;
        }
        Ok(())
    }

    /// Moves each job past the offsets that have expired. An index keeps those that are archived.
    pub fn skip_expired(&mut self, topic: &TopicSnapshot, archive_state: &ArchiveState) {
        for running in &mut self.jobs {
            for (partition, state) in topic.partitions.iter() {
                running.committed.entry(partition);
                let log_start = state.offsets().map_or(Offset(0), |kept| kept.start);
                let reached = running.reached.entry(partition).end;
                let start = match (&running.job, archive_state) {
                    (Job::Index(_), ArchiveState::Unknown) => Offset(0),
                    (Job::Index(_), ArchiveState::Known(holdings)) => {
                        index_start(holdings, partition, reached, log_start)
                    }
                    _ => log_start,
                };
                running.skip_to(partition, start);
            }
        }
    }

    /// Limits the index of similar events to the latest records. Finding those needs the tallies,
    /// so the job is paused until they have nearly caught up.
    pub fn move_similar_window(&mut self, topic: &TopicSnapshot) -> Result<(), StoreError> {
        let size = self.context.config.sidecar.similar_window;
        let tally = self.jobs.iter().find(|running| matches!(running.job, Job::Tally(_)));
        let Some((job, processed)) =
            tally.map(|running| (running.job.clone(), running.committed.clone()))
        else {
            return Ok(());
        };
        let Some(running) = self.jobs.iter_mut().find(|running| running.job == Job::Similar) else {
            return Ok(());
        };
        running.is_paused = lag(&processed, topic) > size;
        let tallied: u64 = processed.values().iter().map(|covered| covered.end.0).sum();
        if !running.is_paused && tallied.abs_diff(self.window_moved_at) > size / 10 {
            let window =
                Tallies::open(&job, &self.namespace.read())?.latest(&topic.ranges(), size)?;
            window
                .into_iter()
                .for_each(|(partition, range)| running.skip_to(partition, range.start));
            self.window_moved_at = tallied;
        }
        Ok(())
    }

    pub fn has_paused_job(&self) -> bool {
        self.jobs.iter().any(|running| running.is_paused)
    }

    /// How far the lead job has read.
    pub fn lead(&self) -> &ProcessedRanges {
        &self.jobs[0].reached
    }

    /// The ranges that the job closest behind the lead still needs. That job goes first, so that a
    /// new index does not delay one that is nearly done.
    pub fn backlog(&self) -> OffsetRanges {
        let backlogs = self
            .jobs
            .iter()
            .filter(|running| !running.is_paused)
            .map(|running| running.backlog(self.lead()));
        backlogs
            .filter(|ranges| !ranges.is_empty())
            .min_by_key(OffsetRanges::count)
            .unwrap_or_default()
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
        let item = record.map(|record| ScannedRecord::new(step.partition, record, event.as_ref()));
        self.records_read += u64::from(item.is_some());
        for running in self.jobs.iter_mut().filter(|running| !running.is_paused) {
            let reached = running.reached.entry(step.partition);
            if (before..step.next).contains(&reached.end) {
                reached.end = step.next;
                if let Some(item) = &item {
                    running.processor.process(item);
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
        let lead = self.lead().clone();
        self.commit(|running| {
            let waited = running.last_commit.elapsed();
            is_over_budget
                || match running.job {
                    Job::Profile => triggers.is_profile_due || waited > PROFILE_COMMIT_INTERVAL,
                    _ if waited > COMMIT_INTERVAL => true,
                    _ => triggers.has_ended_round && running.backlog(&lead).is_empty(),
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
        let mut writes = self.namespace.write();
        running.processor.import_summary(payload, &mut running.reached, &mut writes)?;
        running.commit(writes)
    }

    pub fn progress(&self) -> Progress {
        let mut progress = Progress {
            topic: self.topic,
            opened: self.opened,
            indexes: Vec::new(),
            jobs: self.jobs.iter().map(|running| running.job.clone()).collect(),
            processed_by_job: self
                .jobs
                .iter()
                .map(|running| (running.id, running.committed.clone()))
                .collect(),
            discovered: Arc::default(),
            namespace: self.namespace.clone(),
        };
        self.jobs.iter().for_each(|running| running.processor.report_progress(&mut progress));
        progress
    }

    fn commit(&mut self, is_due: impl Fn(&RunningJob) -> bool) -> Result<(), StoreError> {
        for running in self
            .jobs
            .iter_mut()
            .filter(|running| running.reached != running.committed && is_due(running))
        {
            let mut writes = self.namespace.write();
            running.processor.commit(&running.committed, &running.reached, &mut writes)?;
            running.commit(writes)?;
            running.last_commit = Instant::now();
        }
        self.report_pending_bytes(self.pending_bytes());
        Ok(())
    }

    fn pending_bytes(&self) -> usize {
        self.jobs.iter().map(|running| running.processor.pending_bytes()).sum()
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

impl RunningJob {
    /// Commits the job's results and its processed ranges in one atomic write.
    fn commit(&mut self, mut writes: WriteBatch) -> Result<(), StoreError> {
        writes.save(self.job.processed_key(), &self.reached)?;
        writes.commit()?;
        self.committed.clone_from(&self.reached);
        Ok(())
    }

    fn skip_to(&mut self, partition: Partition, start: Offset) {
        let reached = self.reached.entry(partition);
        *reached = reached.start.max(start)..reached.end.max(start);
    }

    fn backlog(&self, lead: &ProcessedRanges) -> OffsetRanges {
        let ranges = self.reached.iter().zip(lead.values());
        let ranges = ranges.map(|((partition, own), lead)| (partition, own.end..lead.end));
        ranges.filter(|(_, range)| !range.is_empty()).collect()
    }
}

/// Where an index starts in a partition. Its processed range has no holes, so an index that is
/// behind the log cannot start before the archive's last hole.
fn index_start(
    holdings: &ArchivedOffsets,
    partition: Partition,
    reached: Offset,
    log_start: Offset,
) -> Offset {
    let mut held = holdings.spans.get(partition).into_iter().flat_map(|spans| spans.ranges());
    let first = held.clone().next().map_or(log_start, |first| first.start.min(log_start));
    let contiguous_start =
        held.find(|held| held.end >= log_start).map_or(log_start, |held| held.start.min(log_start));
    if reached >= contiguous_start { first } else { contiguous_start }
}

/// `None` for a job that this build cannot run.
fn new_processor(
    job: &Job,
    context: &SidecarContext,
    stored: &StoreSnapshot,
) -> Result<Option<Box<dyn Processor>>, StoreError> {
    Ok(Some(match job {
        Job::Schema => Box::new(Discovery::load(job.id(), stored)?),
        Job::Tally(source) => Box::new(Levels::<Tally>::new(job.id(), source.clone())),
        Job::Profile => Box::new(Levels::<Profile>::new(job.id(), ())),
        Job::Similar => Box::new(Builder::for_similar_events(job.id(), stored)?),
        Job::Index(definition) => match Builder::for_field(definition, context, stored)? {
            Some(builder) => Box::new(builder),
            None => return Ok(None),
        },
    }))
}

/// Runs work that may block on the store.
pub async fn with_job_set<T: Send + 'static>(
    job_set: &Arc<Mutex<JobSet>>,
    work: impl FnOnce(&mut JobSet) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let job_set = job_set.clone();
    tokio::task::spawn_blocking(move || work(&mut job_set.lock())).await?
}
