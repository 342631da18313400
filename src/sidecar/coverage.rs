//! Which offsets a job must cover. Summaries cover the log. Indexes and state cover the archive too.

use std::ops::Range;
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

    /// For a job that has read up to `reached`: the first offset that it must cover, and the offset
    /// before which it has nothing more to read.
    pub fn covered(
        &self,
        job: &Job,
        partition: Partition,
        reached: Offset,
        log_start: Offset,
    ) -> Range<Offset> {
        match (job, self) {
            // Until the archive answers, it may hold any offset.
            (Job::Index(_) | Job::State(_), Self::Unknown) => Offset(0)..Offset(0),
            (Job::Index(_), Self::Known(archived)) => {
                let start = index_start(archived, partition, reached, log_start);
                start..start
            }
            // The state must cover all that a replay can read, so it steps over holes.
            (Job::State(_), Self::Known(archived)) => {
                let next = |from| {
                    let range = archived.next_range(partition, from);
                    range.map_or(log_start, |range| range.start.min(log_start))
                };
                next(Offset(0))..next(reached)
            }
            _ => log_start..log_start,
        }
    }

    /// Whether the job must start again, because the archive has rows from before `start`. Other
    /// jobs can do without them.
    pub fn has_more_for(&self, job: &Job, partition: Partition, start: Offset) -> bool {
        let (Job::State(_), Self::Known(archived)) = (job, self) else { return false };
        archived.next_range(partition, Offset(0)).is_some_and(|first| first.start < start)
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
