//! A sidecar's committed state, as requests see it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::coverage::ArchiveState;
use super::discovered::Discovered;
use super::index::Definition;
use super::store::Namespace;
use super::{Job, ProcessedRanges, StoreSnapshot};
use crate::event::schema::Schema;
use crate::log::{Cut, Epochs, Log, Offset, OffsetRanges, Partition, TopicId, TopicSnapshot};
use crate::topic::Archive;

pub struct Progress {
    pub topic: TopicId,
    /// The indexes that are being maintained, each with its size in bytes.
    pub indexes: Vec<(Definition, u64)>,
    /// When this run of the indexer started, which distinguishes it from earlier runs.
    pub(super) opened: Instant,
    /// The leader epochs in which the results match the log.
    pub(super) epochs: Epochs,
    /// Partitions that could not be checked after an election. They count as not processed.
    pub(super) unchecked: Vec<Partition>,
    /// The end offsets that the indexer last saw.
    pub(super) ends: Cut,
    pub(super) archive: Option<Arc<dyn Archive>>,
    pub(super) jobs: Vec<Job>,
    pub(super) processed_by_job: HashMap<u64, ProcessedRanges>,
    pub(super) discovered: Arc<Discovered>,
    pub(super) namespace: Namespace,
}

impl Progress {
    pub fn schema(&self) -> &Schema {
        &self.discovered.schema
    }

    /// A snapshot of the store, which may be newer than this progress.
    pub fn read(&self) -> StoreSnapshot {
        self.namespace.read().without(self.unchecked.clone())
    }

    pub fn schema_job(&self) -> Job {
        let running = self.jobs.iter().find(|job| matches!(job, Job::Schema(_)));
        running.cloned().unwrap_or(Job::Schema(0))
    }

    pub fn tally_job(&self) -> Job {
        self.jobs
            .iter()
            .find(|job| matches!(job, Job::Tally(_)))
            .cloned()
            .unwrap_or(Job::Tally(None))
    }

    pub fn mean_record_bytes(&self) -> u64 {
        self.discovered.mean_record_bytes()
    }

    /// The largest gap, in offsets, that is quicker to read through than to seek over.
    pub fn stride(&self, log: &dyn Log) -> u64 {
        log.seek_bytes() / self.mean_record_bytes().max(256)
    }

    /// Whether the results are of this topic, and have been checked after all its elections.
    pub(super) fn applies_to(&self, topic: &TopicSnapshot) -> bool {
        let mut outdated = self.epochs.older_than(&topic.epochs);
        self.topic == topic.id && outdated.all(|(partition, _)| self.unchecked.contains(&partition))
    }

    /// How many of the offsets that the job must cover it has not processed yet.
    pub fn lag(&self, job: &Job, topic: &TopicSnapshot) -> u64 {
        let mut in_log = topic.ranges();
        // The log may have been truncated since the snapshot, and never reach its ends again.
        for (partition, _) in topic.epochs.older_than(&self.epochs) {
            if let (Some(range), Some(&end)) =
                (in_log.get_mut(&partition), self.ends.get(&partition))
            {
                range.end = range.end.min(end);
            }
        }
        let archive = ArchiveState::of(self.archive.as_deref(), topic.id);
        job_lag(job, self.processed_by_job.get(&job.id()), &in_log, &archive)
    }

    /// How many offsets the job must cover in all.
    pub(super) fn total(&self, job: &Job, topic: &TopicSnapshot) -> u64 {
        job_lag(job, None, &topic.ranges(), &ArchiveState::of(self.archive.as_deref(), topic.id))
    }

    /// The next offset that the job will process.
    pub fn reached(&self, job: &Job, partition: Partition) -> Offset {
        let processed =
            self.processed_by_job.get(&job.id()).and_then(|ranges| ranges.get(partition));
        processed.map_or(Offset(0), |range| range.end)
    }

    pub fn has_reached(&self, job: &Job, topic: &TopicSnapshot) -> bool {
        self.applies_to(topic)
            && self.namespace.is_current()
            && self.processed_by_job.contains_key(&job.id())
            && self.lag(job, topic) == 0
    }
}

pub fn job_lag(
    job: &Job,
    processed: Option<&ProcessedRanges>,
    in_log: &OffsetRanges,
    archive: &ArchiveState,
) -> u64 {
    let lags = in_log.iter().map(|(&partition, range)| {
        let processed = processed.and_then(|processed| processed.get(partition));
        let reached = processed.map_or(Offset(0), |processed| processed.end);
        archive
            .covered(job, partition, reached, range.start)
            .end
            .max(reached)
            .distance_to(range.end)
    });
    lags.sum()
}

/// How many of the offsets in `ranges` lie after the processed ranges.
pub fn record_lag(ranges: &OffsetRanges, processed: &ProcessedRanges) -> u64 {
    ranges.lag(|partition| Some(processed.get(partition)?.end))
}
