//! One job, with how far it has read and how much of that is committed.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::log::{Offset, Partition};
use crate::sidecar::discovery::Discovery;
use crate::sidecar::index::Builder;
use crate::sidecar::payload::Payload;
use crate::sidecar::processor::{Processor, ScannedRecord};
use crate::sidecar::state::StateWriter;
use crate::sidecar::store::{Namespace, StoreSnapshot, WriteBatch, processed_key};
use crate::sidecar::summary::{Levels, Profile, Tally};
use crate::sidecar::{Job, ProcessedRanges, SidecarContext, StoreError};

/// A job that fails at the same record each time must leave the indexer to the others.
const REBUILD_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(600))
    .with_factor(4.0)
    .without_max_times();

pub struct RunningJob {
    pub job: Job,
    pub id: u64,
    pub processor: Box<dyn Processor>,
    pub committed: ProcessedRanges,
    pub reached: ProcessedRanges,
    pub last_commit: Instant,
    pub is_paused: bool,
    /// Why its data must be discarded. Until then it neither processes nor commits.
    pub failure: Option<StoreError>,
    /// When it may start again after a failure.
    pub resume_at: Option<Instant>,
    backoff: ExponentialBackoff,
}

impl RunningJob {
    /// `None` for a job that this build cannot run.
    pub fn load(
        job: &Job,
        context: &SidecarContext,
        stored: &StoreSnapshot,
    ) -> Result<Option<Self>, StoreError> {
        let committed = stored.processed(job.id())?;
        let processor = catch_panic(|| new_processor(job, context, stored))?;
        Ok(processor.map(|processor| Self {
            job: job.clone(),
            id: job.id(),
            processor,
            reached: committed.clone(),
            committed,
            last_commit: Instant::now(),
            is_paused: false,
            failure: None,
            resume_at: None,
            backoff: REBUILD_BACKOFF.build(),
        }))
    }

    /// Starts again from nothing, after a delay. The job's stored data must be gone.
    pub fn restart(
        &mut self,
        context: &SidecarContext,
        stored: &StoreSnapshot,
    ) -> Result<(), StoreError> {
        if let Some(fresh) = Self::load(&self.job, context, stored)? {
            self.backoff = std::mem::replace(self, fresh).backoff;
            self.resume_at = self.backoff.next().map(|delay| Instant::now() + delay);
        }
        Ok(())
    }

    pub fn is_active(&self) -> bool {
        !self.is_paused && self.failure.is_none() && self.resume_at.is_none()
    }

    pub fn process(&mut self, item: &ScannedRecord) {
        let outcome = catch_panic(|| {
            self.processor.process(item);
            Ok(())
        });
        self.failure = outcome.err();
    }

    pub fn commit(&mut self, namespace: &Namespace) -> Result<(), StoreError> {
        self.write(namespace, |running, writes| {
            running.processor.commit(&running.committed, &running.reached, writes)
        })
    }

    pub fn import_summary(
        &mut self,
        payload: &Payload,
        namespace: &Namespace,
    ) -> Result<(), StoreError> {
        self.write(namespace, |running, writes| {
            running.processor.import_summary(payload, &mut running.reached, writes)
        })
    }

    /// Moves both ends of the processed range forward to at least these.
    pub fn skip_to(&mut self, partition: Partition, least: Range<Offset>) {
        let reached = self.reached.entry(partition);
        *reached = reached.start.max(least.start)..reached.end.max(least.end);
    }

    /// Keeps an error that concerns only this job as its failure, and returns any other.
    pub fn confine(&mut self, error: StoreError) -> Result<(), StoreError> {
        if !error.is_confined_to_job() {
            return Err(error);
        }
        self.failure = Some(error);
        Ok(())
    }

    /// Commits the job's results and its processed ranges in one atomic write.
    fn write(
        &mut self,
        namespace: &Namespace,
        add_results: impl FnOnce(&mut Self, &mut WriteBatch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if self.failure.is_some() {
            return Ok(());
        }
        let mut writes = namespace.write();
        if let Err(error) = catch_panic(|| add_results(self, &mut writes)) {
            return self.confine(error);
        }
        writes.save(processed_key(self.id), &self.reached)?;
        writes.commit()?;
        self.committed.clone_from(&self.reached);
        self.last_commit = Instant::now();
        Ok(())
    }
}

/// A processor that has panicked is never used again.
fn catch_panic<T>(work: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(StoreError::Panicked))
}

fn new_processor(
    job: &Job,
    context: &SidecarContext,
    stored: &StoreSnapshot,
) -> Result<Option<Box<dyn Processor>>, StoreError> {
    Ok(Some(match job {
        Job::Schema(_) => Box::new(Discovery::load(job.id(), stored)?),
        Job::Tally(source) => Box::new(Levels::<Tally>::new(job.id(), source.clone())),
        Job::Profile => Box::new(Levels::<Profile>::new(job.id(), ())),
        Job::Similar => Box::new(Builder::for_similar_events(job.id(), stored)?),
        Job::State(key) => Box::new(StateWriter::new(job.id(), key.clone())),
        Job::Index(definition) => match Builder::for_field(definition, context, stored)? {
            Some(builder) => Box::new(builder),
            None => return Ok(None),
        },
    }))
}
