//! What a sidecar has committed, as requests see it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::discovery::Discovered;
use super::index::Definition;
use super::store::Space;
use super::{Cover, Job, Reading};
use crate::event::schema::Schema;
use crate::history::{self, Ranges};
use crate::log::{Log, TopicId, TopicState};

pub struct Progress {
    pub topic: TopicId,
    /// The indexes that are being kept up, each with its size in bytes.
    pub indexes: Vec<(Definition, u64)>,
    /// Tells this run of the pass from earlier ones.
    pub(super) opened: Instant,
    pub(super) jobs: Vec<Job>,
    pub(super) covers: HashMap<u64, Cover>,
    pub(super) discovered: Arc<Discovered>,
    pub(super) space: Space,
}

impl Progress {
    pub fn schema(&self) -> &Schema {
        &self.discovered.schema
    }

    /// The store as it is now, which may be further on.
    pub fn read(&self) -> Reading {
        self.space.read()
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

    /// How many offsets are quicker to read than to jump over.
    pub fn stride(&self, log: &dyn Log) -> u64 {
        log.seek_bytes() / self.mean_record_bytes().max(256)
    }

    pub fn lag(&self, job: &Job, topic: &TopicState) -> u64 {
        lag(self.covers.get(&job.id()).unwrap_or(&Cover::default()), topic)
    }

    pub fn has_reached(&self, job: &Job, topic: &TopicState) -> bool {
        self.topic == topic.id
            && self.space.is_current()
            && self.covers.get(&job.id()).is_some_and(|cover| lag(cover, topic) == 0)
    }
}

/// How many of the offsets that the topic keeps lie beyond the cover.
pub fn lag(cover: &Cover, topic: &TopicState) -> u64 {
    record_lag(&history::kept(topic), cover)
}

/// How many of the offsets in the ranges lie beyond the cover.
pub fn record_lag(ranges: &Ranges, cover: &Cover) -> u64 {
    history::lag(ranges, |partition| Some(cover.get(partition)?.end))
}
