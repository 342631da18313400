//! Turns times into offsets, in the log and in the archive.

use super::gap::{Gap, GapReason};
use super::reader::TopicReader;
use super::version::TopicVersion;
use crate::log::{self, Cut, LogError, Offset, Partition, TopicSnapshot};

/// A time for each partition, in milliseconds since 1970.
pub type Times = Vec<(Partition, i64)>;

impl TopicReader {
    /// Each partition's first record at or after its time, or else its end offset. There is a gap
    /// wherever records from after the time may have expired.
    pub async fn cut_at(
        &self,
        snapshot: &TopicSnapshot,
        times: Times,
        now_ms: i64,
    ) -> Result<(Cut, Vec<Gap>), LogError> {
        let mut may_have_expired = times.clone();
        may_have_expired.retain(|&(partition, time)| {
            time < now_ms && snapshot.offsets(partition).is_ok_and(|log| log.start > Offset(0))
        });
        let (mut cut, mut gaps) =
            self.cut_and_gaps_in_log(snapshot, times, &may_have_expired).await?;
        self.extend_into_archive(snapshot, may_have_expired, &mut cut, &mut gaps).await?;
        Ok((cut, gaps))
    }

    /// Asks the log. In a crowd, a request first tries what others have found.
    async fn cut_and_gaps_in_log(
        &self,
        snapshot: &TopicSnapshot,
        mut times: Times,
        may_have_expired: &Times,
    ) -> Result<(Cut, Vec<Gap>), LogError> {
        let mut cut = Cut::new();
        if times.is_empty() {
            return Ok((cut, Vec::new()));
        }
        let memo = &self.topic.time_memo;
        let version = TopicVersion::new(&self.topic.name, snapshot);
        let timeout = self.topic.config.timeouts.lookup;
        let busy = |_| {
            LogError::Unavailable(format!(
                "other requests have kept the log's search by time busy for {timeout} (timeouts.lookup)"
            ))
        };
        let permit = tokio::time::timeout(timeout.0, memo.lookup_permit()).await.map_err(busy)?;
        if memo.has_crowd() {
            for &(partition, time) in &times {
                let found = memo.find(&self.topic.cache, (&version, snapshot), partition, time);
                cut.extend(found.map(|offset| (partition, offset)));
            }
            times.retain(|(partition, _)| !cut.contains_key(partition));
        }
        let mut unchecked = may_have_expired.clone();
        unchecked.retain(|(partition, _)| !cut.contains_key(partition));
        cut.extend(self.cut_in_log(snapshot, times.clone()).await?);
        let gaps = self.times_before_log(snapshot, &unchecked, &cut).await?;
        for (partition, time) in times {
            if gaps.iter().all(|gap| gap.partition != partition) {
                memo.remember((&version, snapshot), partition, time, cut[&partition]);
            }
        }
        drop(permit);
        Ok((cut, gaps))
    }

    /// Like [`Self::cut_at`], in the log alone. The snapshot's end offsets were read before this
    /// lookup, so nothing that is written in between is passed over.
    pub async fn cut_in_log(
        &self,
        snapshot: &TopicSnapshot,
        times: Times,
    ) -> Result<Cut, LogError> {
        let mut cut = Cut::new();
        for &(partition, _) in &times {
            cut.insert(partition, snapshot.offsets(partition)?.end);
        }
        if !times.is_empty() {
            let (log, topic) = (self.topic.log.clone(), self.topic.name.clone());
            cut.extend(log::blocking(move || log.offsets_at(&topic, &times)).await?);
        }
        Ok(cut)
    }

    /// A gap for each time that lies before the oldest record in the log.
    async fn times_before_log(
        &self,
        snapshot: &TopicSnapshot,
        times: &Times,
        found: &Cut,
    ) -> Result<Vec<Gap>, LogError> {
        // After compaction, the oldest record need not be at the log start, which the time 0 gives.
        let earliest = times.iter().map(|&(partition, _)| (partition, 1)).collect();
        let oldest = self.cut_in_log(snapshot, earliest).await?;
        // If a millisecond later gives the oldest record too, the time lies before that record.
        // Nothing lies before the time 0, so that one always does.
        let a_moment_later = times
            .iter()
            .filter(|(partition, _)| found[partition] <= oldest[partition])
            .map(|&(partition, time)| (partition, if time > 0 { time + 1 } else { 0 }));
        let later = self.cut_in_log(snapshot, a_moment_later.collect()).await?;
        let too_early = later.into_iter().filter(|(partition, offset)| *offset == found[partition]);
        Ok(too_early
            .map(|(partition, to)| Gap::before(partition, GapReason::Expired, to))
            .collect())
    }

    /// Moves the cut back to where the archive has earlier records, and closes the gaps that it fills.
    async fn extend_into_archive(
        &self,
        snapshot: &TopicSnapshot,
        times: Times,
        cut: &mut Cut,
        gaps: &mut Vec<Gap>,
    ) -> Result<(), LogError> {
        let Some(archive) = &self.archive else { return Ok(()) };
        // A time that the log covers must not depend on the archive being up.
        let is_covered_by_log = gaps.is_empty();
        let archived = if is_covered_by_log {
            self.last_archived(snapshot)
        } else {
            self.archived(snapshot).await?
        };
        let Some(archived) = archived else { return Ok(()) };
        for (partition, time) in times {
            let (archive, id) = (archive.clone(), snapshot.id);
            let log_start = snapshot.offsets(partition)?.start;
            let first =
                log::blocking(move || archive.first_at(id, partition, time, log_start)).await;
            if first.is_err() && is_covered_by_log {
                return Ok(());
            }
            let first = first?;
            let reaches_log = archived.contains(partition, Offset(log_start.0.saturating_sub(1)));
            if first.is_some() || reaches_log {
                gaps.retain(|gap| gap.partition != partition);
            }
            if let Some(first) = first {
                cut.insert(partition, first.offset);
                if first.follows_a_loss && first.timestamp_ms > time {
                    gaps.push(Gap::before(partition, GapReason::Expired, first.offset));
                }
            }
        }
        Ok(())
    }
}
