//! A reader's position, and how it carries on after the topic has changed. Subscriptions and
//! `EMIT CHANGES` both resume through here, whether they have just connected or were reading.

use std::sync::Arc;
use std::time::Duration;

use super::archive::ArchivedOffsets;
use super::gap::{Gap, GapReason};
use super::owner::LiveTopic;
use super::reader::TopicReader;
use crate::log::{
    Cut, Epoch, Epochs, LogError, Offset, OffsetRanges, Partition, TopicId, TopicSnapshot,
};

/// How often a follower that gets nothing checks whether the tail has been replaced.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct RecordCursor {
    pub topic: TopicId,
    /// The next offset to read, in each partition that is read.
    pub offsets: Cut,
    /// The leader epochs against which those offsets were last checked. Without one, a truncation
    /// of that partition cannot be found.
    pub epochs: Epochs,
}

impl RecordCursor {
    pub fn new(snapshot: &TopicSnapshot, offsets: Cut) -> Self {
        Self { topic: snapshot.id, offsets, epochs: snapshot.epochs.clone() }
    }
}

impl TopicReader {
    /// Moves the cursor to where reading can go on in `snapshot`, and returns a gap for each move:
    /// to the start of a recreated topic, back to a truncation, or past expired and skipped offsets.
    /// An offset beyond the log's end stays, and is a gap too.
    ///
    /// An offline partition cannot be checked. If it keeps another epoch than the snapshot's, it
    /// must not be read before the cursor has been resumed again.
    pub async fn resume(
        &self,
        snapshot: &TopicSnapshot,
        cursor: &mut RecordCursor,
    ) -> Result<Vec<Gap>, LogError> {
        let mut gaps = Vec::new();
        let is_recreated = !snapshot.continues(cursor.topic);
        cursor.topic = snapshot.id;
        if is_recreated {
            cursor.epochs = Epochs::default();
            cursor.offsets.values_mut().for_each(|offset| *offset = Offset(0));
        }
        self.go_back_to_truncations(snapshot, cursor, &mut gaps).await?;

        let is_before_log = |(partition, offset): (&Partition, &Offset)| {
            snapshot.offsets(*partition).is_ok_and(|log| *offset < log.start)
        };
        // If the archive cannot be asked, no gap can be declared either.
        let archived = if cursor.offsets.iter().any(is_before_log) {
            self.archived(snapshot).await?
        } else {
            None
        };

        for (&partition, offset) in cursor.offsets.iter_mut() {
            let wanted = *offset;
            match snapshot.offsets(partition) {
                Ok(log) if wanted > log.end => {
                    gaps.push(Gap::new(partition, GapReason::Ahead, log.end..wanted));
                }
                Ok(log) => {
                    *offset = first_available(partition, wanted, log.start, archived.as_deref())
                }
                Err(error) if is_recreated => return Err(error),
                Err(_) => {}
            }
            if is_recreated {
                gaps.push(Gap::before(partition, GapReason::Recreated, *offset));
            } else if *offset > wanted {
                gaps.push(Gap::new(partition, GapReason::Expired, wanted..*offset));
            }
            if let Some(skipped) = self.topic.faults.skipped_from(partition, *offset) {
                *offset = skipped.end;
                gaps.push(Gap::new(partition, GapReason::Skipped, skipped));
            }
            let epoch =
                epoch_after_check(snapshot, partition, *offset, cursor.epochs.get(partition));
            cursor.epochs.set(partition, epoch);
        }
        gaps.sort_by_key(|gap| gap.partition);
        Ok(gaps)
    }

    async fn go_back_to_truncations(
        &self,
        snapshot: &TopicSnapshot,
        cursor: &mut RecordCursor,
        gaps: &mut Vec<Gap>,
    ) -> Result<(), LogError> {
        let own =
            cursor.epochs.iter().filter(|(partition, _)| cursor.offsets.contains_key(partition));
        let epochs = snapshot.online_only(&own.collect());
        // Without topic ids, a lower epoch may also mean a recreated topic, and would stay lower.
        if snapshot.epochs.older_than(&epochs).next().is_some() && snapshot.id != TopicId::UNKNOWN {
            return Err(LogError::Unavailable(
                "the cursor is from a leader that this replica does not see yet".to_owned(),
            ));
        }
        let mut ends = self.topic.epoch_ends(snapshot, &epochs).await?;
        // A leader gives the log start for an epoch that has expired. The archive may know better.
        let has_expired = |partition: Partition, offset: Offset| {
            snapshot.offsets(partition).is_ok_and(|log| offset < log.start)
        };
        let archived =
            if ends.keys().any(|partition| has_expired(*partition, cursor.offsets[partition])) {
                self.archived(snapshot).await?
            } else {
                self.last_archived(snapshot)
            };
        for (&partition, end) in ends.iter_mut() {
            if let Some((archived, epoch)) = archived.as_ref().zip(epochs.get(partition))
                && snapshot.offsets(partition).is_ok_and(|log| *end <= log.start)
            {
                *end = archived.epoch_end(partition, epoch).min(*end);
            }
        }
        for (partition, end) in ends {
            if let Some(offset) = cursor.offsets.get_mut(&partition)
                && end < *offset
            {
                gaps.push(Gap::new(partition, GapReason::Truncated, end..*offset));
                *offset = end;
            }
        }
        Ok(())
    }

    /// The gaps that a reader will meet further on: holes in the archive, and skipped offsets.
    pub fn gaps_ahead(&self, snapshot: &TopicSnapshot, from: &Cut) -> Vec<Gap> {
        let archived = self.last_archived(snapshot);
        let mut gaps = Vec::<Gap>::new();
        for (&partition, &start) in from {
            let log_start = snapshot.offsets(partition).map_or(start, |log| log.start);
            if let Some(archived) = &archived {
                let holes = archived.missing(partition, start..log_start);
                gaps.extend(
                    holes
                        .ranges()
                        .iter()
                        .map(|hole| Gap::new(partition, GapReason::Expired, hole.clone())),
                );
            }
            let mut position = start;
            while let Some(skipped) =
                self.topic.faults.first_skipped(partition, &(position..Offset::MAX))
            {
                position = skipped.end;
                let gap = Gap::new(partition, GapReason::Skipped, skipped);
                if !gaps.iter().any(|hole| hole.contains(&gap)) {
                    gaps.push(gap);
                }
            }
        }
        gaps
    }

    /// Waits until there are records after a cursor that covers all partitions, or a gap. Returns
    /// their offsets, and moves the cursor to their end.
    pub async fn follow(
        &self,
        cursor: &mut RecordCursor,
    ) -> Result<(Arc<TopicSnapshot>, OffsetRanges, Vec<Gap>), LogError> {
        loop {
            let LiveTopic { snapshot, tail } = match self.topic.status().live {
                Some(live) if live.tail.closed().is_none() => live,
                _ => self.topic.wait_until_available(cursor.topic, &cursor.epochs).await?.0,
            };
            let advanced = tail.advanced.notified();
            for (partition, _) in snapshot.partitions.iter() {
                cursor.offsets.entry(partition).or_default();
            }
            let mut gaps = self.resume(&snapshot, cursor).await?;
            // The tail is usually further than the last lookup.
            gaps.retain(|gap| gap.reason != GapReason::Ahead);

            let mut ranges = OffsetRanges::new();
            for (partition, head) in tail.head() {
                let is_checked = cursor
                    .epochs
                    .get(partition)
                    .is_none_or(|own| Some(own) == snapshot.epochs.get(partition));
                let offset = cursor.offsets.entry(partition).or_default();
                if is_checked && *offset < head {
                    ranges.insert(partition, *offset..head);
                    *offset = head;
                    cursor.epochs.set(partition, snapshot.epochs.get(partition));
                }
            }
            if !ranges.is_empty() || !gaps.is_empty() {
                return Ok((snapshot, ranges, gaps));
            }
            let _ = tokio::time::timeout(FOLLOW_INTERVAL, advanced).await;
        }
    }
}

/// The first offset at or after `wanted` that the archive or the log has.
fn first_available(
    partition: Partition,
    wanted: Offset,
    log_start: Offset,
    archived: Option<&ArchivedOffsets>,
) -> Offset {
    let in_archive = archived.and_then(|archived| archived.next_range(partition, wanted));
    in_archive.map_or(log_start, |range| range.start.min(log_start)).max(wanted)
}

fn epoch_after_check(
    snapshot: &TopicSnapshot,
    partition: Partition,
    offset: Offset,
    own: Option<Epoch>,
) -> Option<Epoch> {
    let is_online = snapshot.offsets(partition).is_ok();
    let is_in_log = snapshot.last_known(partition).is_some_and(|log| offset <= log.end);
    match own {
        Some(own) if !is_online => Some(own),
        // An offset that the log has yet to reach belongs to no epoch.
        None if !is_in_log => None,
        _ => snapshot.epochs.get(partition),
    }
}
