//! Lets a response start before the log does, as far as the archive reaches.

use std::sync::Arc;

use super::gap::Reason;
use super::start::Start;
use super::{Feed, Gap};
use crate::log::{self, Cut, LogError, Offset, Partition, TopicState};
use crate::topic::{ArchivedOffsets, OffsetRanges};

impl Feed {
    /// What the archive holds now. If that cannot be learnt, no gap can be declared either.
    pub async fn holdings(
        &self,
        topic: &TopicState,
    ) -> Result<Option<Arc<ArchivedOffsets>>, LogError> {
        match &self.archive {
            Some(archive) => archive.clone().refresh(topic.id).await.map(Some),
            None => Ok(None),
        }
    }

    /// The parts of the ranges that have left the log and are archived.
    pub(super) fn archived(&self, ranges: &OffsetRanges) -> OffsetRanges {
        let known = self.archive.as_ref().zip(self.last_seen());
        known
            .and_then(|(archive, topic)| Some(archive.known(topic.id)?.before_log(ranges, &topic)))
            .unwrap_or_default()
    }

    /// Moves a cut that the log gave for these times back to where the archive has earlier records.
    pub(super) async fn reach_back_in_time(
        &self,
        topic: &TopicState,
        times: Vec<(Partition, i64)>,
        cut: &mut Cut,
        gaps: &mut Vec<Gap>,
    ) -> Result<(), LogError> {
        let Some(archive) = self.archive.clone().filter(|_| !times.is_empty()) else {
            return Ok(());
        };
        // A time that the log covers must not depend on the archive being up.
        let is_covered = gaps.is_empty();
        let holdings =
            if is_covered { archive.known(topic.id) } else { self.holdings(topic).await? };
        let Some(holdings) = holdings else { return Ok(()) };
        for (partition, time) in times {
            let (archive, id, log_start) =
                (archive.clone(), topic.id, topic.offsets(partition)?.start);
            let first =
                match log::blocking(move || archive.first_at(id, partition, time, log_start)).await
                {
                    Err(_) if is_covered => return Ok(()),
                    outcome => outcome?,
                };
            let adjoins = holdings
                .next_held(partition, Offset(log_start.0.saturating_sub(1)))
                .is_some_and(|held| held.start < log_start);
            gaps.retain(|gap| gap.partition != partition || (first.is_none() && !adjoins));
            if let Some(first) = first {
                cut.insert(partition, first.offset);
                if first.follows_a_loss && first.timestamp_ms > time {
                    gaps.push(Gap {
                        partition,
                        reason: Reason::Expired,
                        from: None,
                        to: first.offset,
                    });
                }
            }
        }
        Ok(())
    }
}

impl Start {
    pub fn could_use_an_archive(&self) -> bool {
        self.gaps.iter().any(|gap| gap.reason != Reason::Ahead && gap.to > Offset(0))
    }

    /// Closes or shortens each gap that ends at the log's start.
    pub fn reach_back(&mut self, holdings: &ArchivedOffsets) {
        self.gaps.retain_mut(|gap| {
            let held = holdings.next_held(gap.partition, gap.from.unwrap_or_default());
            if let Some(held) =
                held.filter(|held| gap.reason != Reason::Ahead && held.start < gap.to)
            {
                gap.to = held.start;
                self.position[gap.partition] = held.start;
            }
            gap.reason != Reason::Expired || gap.from != Some(gap.to)
        });
    }

    /// The log's start, in the partitions that start before it.
    pub fn archived_to(&self, topic: &TopicState) -> Cut {
        let starts = self
            .assignment
            .partitions(topic.partitions.count())
            .filter_map(|partition| Some((partition, topic.offsets(partition).ok()?.start)));
        starts.filter(|(partition, start)| self.position[*partition] < *start).collect()
    }

    /// The offsets between the start and the log that the archive lacks.
    pub fn holes_ahead(&self, topic: &TopicState, holdings: &ArchivedOffsets) -> Vec<Gap> {
        let mut holes = Vec::new();
        for partition in self.assignment.partitions(topic.partitions.count()) {
            let (Ok(kept), mut position) = (topic.offsets(partition), self.position[partition])
            else {
                continue;
            };
            while position < kept.start {
                let held =
                    holdings.next_held(partition, position).unwrap_or(Offset::MAX..Offset::MAX);
                if held.start > position {
                    holes.push(Gap {
                        partition,
                        reason: Reason::Expired,
                        from: Some(position),
                        to: held.start.min(kept.start),
                    });
                }
                position = held.end;
            }
        }
        holes
    }
}
