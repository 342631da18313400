//! The part of a response that `latest` and `order=time` apply to: what was in the log when the
//! request arrived. Only replay serves it, since the ring has events in their order of arrival and
//! knows nothing of their keys.

use std::sync::Arc;

use super::framer::Framer;
use crate::log::{Cut, Offset, Partition, TopicSnapshot};
use crate::sidecar::state::{Keep, StateSkip};

pub struct Backlog {
    pub end: Cut,
    /// With `latest`.
    pub state_skip: Option<Arc<StateSkip>>,
    pub is_ordered: bool,
}

impl Backlog {
    pub fn end_of(&self, partition: Partition) -> Offset {
        self.end.get(&partition).copied().unwrap_or_default()
    }

    /// Records that take the offsets of truncated ones are new, and no part of the backlog.
    pub fn follow_election(&mut self, snapshot: &TopicSnapshot, epoch_ends: &Cut) {
        for (partition, end) in self.end.iter_mut() {
            *end = epoch_ends.get(partition).map_or(*end, |truncated| *truncated.min(end));
        }
        if let Some(skip) = &mut self.state_skip {
            let state = skip.state.truncated(snapshot, epoch_ends);
            *skip = Arc::new(StateSkip::new(state, Keep::AllButSuperseded));
        }
    }

    pub fn is_pending(&self, framer: &Framer, partition: Partition) -> bool {
        framer.position[partition] < self.end_of(partition)
    }

    pub fn is_sent(&self, framer: &Framer) -> bool {
        !framer.unfinished().any(|partition| self.is_pending(framer, partition))
    }
}
