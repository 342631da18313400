//! A sidecar's committed state, as requests see it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::discovered::Discovered;
use super::index::Definition;
use super::store::Namespace;
use super::{Job, ProcessedRanges, StoreSnapshot};
use crate::event::schema::Schema;
use crate::log::{Log, Offset, OffsetRanges, Partition, TopicId, TopicSnapshot};

pub struct Progress {
    pub topic: TopicId,
    /// The indexes that are being maintained, each with its size in bytes.
    pub indexes: Vec<(Definition, u64)>,
    /// When this run of the indexer started, which distinguishes it from earlier runs.
    pub(super) opened: Instant,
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
        self.namespace.read()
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

    pub fn lag(&self, job: &Job, topic: &TopicSnapshot) -> u64 {
        lag(self.processed_by_job.get(&job.id()).unwrap_or(&ProcessedRanges::default()), topic)
    }

    /// The next offset that the job will process.
    pub fn reached(&self, job: &Job, partition: Partition) -> Offset {
        let processed =
            self.processed_by_job.get(&job.id()).and_then(|ranges| ranges.get(partition));
        processed.map_or(Offset(0), |range| range.end)
    }

    pub fn has_reached(&self, job: &Job, topic: &TopicSnapshot) -> bool {
        self.topic == topic.id
            && self.namespace.is_current()
            && self
                .processed_by_job
                .get(&job.id())
                .is_some_and(|processed| lag(processed, topic) == 0)
    }
}

/// How many of the offsets in the log lie after the processed ranges.
pub fn lag(processed: &ProcessedRanges, topic: &TopicSnapshot) -> u64 {
    record_lag(&topic.ranges(), processed)
}

/// How many of the offsets in `ranges` lie after the processed ranges.
pub fn record_lag(ranges: &OffsetRanges, processed: &ProcessedRanges) -> u64 {
    ranges.lag(|partition| Some(processed.get(partition)?.end))
}
