//! Which offsets a job must cover. Summaries cover the log, and indexes also cover the archive.

use std::sync::Arc;

use super::job::Job;
use crate::log::{Offset, Partition, TopicId};
use crate::topic::{Archive, ArchivedOffsets};

/// What the archive holds before the log start offsets.
pub enum ArchiveState {
    Unknown,
    Known(Arc<ArchivedOffsets>),
}

impl ArchiveState {
    pub fn of(archive: Option<&dyn Archive>, topic: TopicId) -> Self {
        match archive {
            Some(archive) => archive.known(topic).map_or(Self::Unknown, Self::Known),
            None => Self::Known(Arc::default()),
        }
    }

    /// The first offset that a job must cover, if it has read up to `reached`.
    pub fn start(
        &self,
        job: &Job,
        partition: Partition,
        reached: Offset,
        log_start: Offset,
    ) -> Offset {
        match (job, self) {
            // Until the archive answers, it may hold any offset.
            (Job::Index(_), Self::Unknown) => Offset(0),
            (Job::Index(_), Self::Known(archived)) => {
                index_start(archived, partition, reached, log_start)
            }
            _ => log_start,
        }
    }
}

/// Where an index starts in a partition. Its processed range has no holes, so an index that is
/// behind the log cannot start before the archive's last hole.
fn index_start(
    archived: &ArchivedOffsets,
    partition: Partition,
    reached: Offset,
    log_start: Offset,
) -> Offset {
    let mut held = archived.spans.get(partition).into_iter().flat_map(|spans| spans.ranges());
    let first = held.clone().next().map_or(log_start, |first| first.start.min(log_start));
    let contiguous_start =
        held.find(|held| held.end >= log_start).map_or(log_start, |held| held.start.min(log_start));
    if reached >= contiguous_start { first } else { contiguous_start }
}
