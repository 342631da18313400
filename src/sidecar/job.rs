//! The indexer's jobs.

use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::index::Definition;
use super::revision::revision;
use super::state;
use crate::event::{Path, StateKey};
use crate::log::{Offset, PerPartition};

/// For each partition, the offsets that a job's results reflect.
pub type ProcessedRanges = PerPartition<Range<Offset>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// Field discovery, with the number of times that an admin has had it start anew.
    Schema(u64),
    /// Counts, sizes and times, in total and for each value of the source field.
    Tally(Option<Path>),
    /// Sketches of every field.
    Profile,
    /// An index of the latest events by all their values.
    Similar,
    Index(Definition),
    /// The current event of each key.
    State(Arc<StateKey>),
}

impl Job {
    /// The prefix of the job's keys in the store. It is the same on every replica.
    pub fn id(&self) -> u64 {
        let name = match self {
            Self::Schema(0) => "schema".to_owned(),
            Self::Schema(restarts) => format!("schema {restarts}"),
            Self::Tally(None) => "tally".to_owned(),
            Self::Tally(Some(source)) => format!("tally {source}{}", revision(source)),
            Self::Profile => "profile".to_owned(),
            Self::Similar => "similar".to_owned(),
            Self::Index(definition) => return definition.id(),
            Self::State(key) => format!("state {} {}", state::FORMAT, key.identity()),
        };
        xxh3_64(name.as_bytes())
    }
}
