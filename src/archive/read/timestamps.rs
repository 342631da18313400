//! Finds records by timestamp. Opens only the files and row groups whose bounds can match.

use std::collections::BTreeMap;
use std::ops::Range;

use super::fetch::Fetcher;
use super::file::Row;
use super::version::{TableVersion, add_span};
use crate::archive::error::Result;
use crate::log::{Offset, OffsetSet, Partition};
use crate::topic::FirstRecord;

impl TableVersion {
    /// The partition's first record before `end` whose timestamp is at or after `time_ms`.
    pub fn first_at(
        &self,
        fetcher: &Fetcher,
        partition: Partition,
        time_ms: i64,
        end: Offset,
    ) -> Result<Option<FirstRecord>> {
        let times = time_ms..i64::MAX;
        let mut first: Option<Row> = None;
        let before = |first: Option<Row>| first.map_or(end, |row| row.offset);
        for (offsets, file) in
            self.files_from(partition, Offset(0)).filter(|(_, file)| file.overlaps(&times))
        {
            if offsets.start >= before(first) {
                break;
            }
            let file = fetcher.open(file)?;
            for (group, min_offset) in file.groups_from(partition, Offset(0)) {
                if min_offset < before(first) && file.groups[group].overlaps(&times) {
                    let rows = file.rows(fetcher, group)?;
                    let rows = rows.in_range(partition, &(Offset(0)..before(first)));
                    let found =
                        rows.iter().find(|row| row.timestamp_ms >= time_ms && self.is_valid(row));
                    first = found.copied().or(first);
                }
            }
        }
        Ok(first.map(|row| {
            let earlier = row.covered_offsets().start.0.checked_sub(1).map(Offset);
            let is_archived = |offset| {
                self.archived.spans.get(partition).is_some_and(|spans| spans.contains(offset))
            };
            FirstRecord {
                offset: row.offset,
                timestamp_ms: row.timestamp_ms,
                follows_a_loss: earlier.is_some_and(|offset| !is_archived(offset)),
            }
        }))
    }

    /// Offset ranges that include every record with a timestamp in `times_ms`.
    pub fn offsets_in_time_range(
        &self,
        fetcher: &Fetcher,
        times_ms: &Range<i64>,
    ) -> Result<BTreeMap<Partition, OffsetSet>> {
        let mut found = BTreeMap::<Partition, Vec<Range<Offset>>>::new();
        for file in self.files.iter().filter(|file| file.overlaps(times_ms)) {
            let is_inside =
                times_ms.start <= file.times_ms.start && file.times_ms.end <= times_ms.end;
            // A file that holds all of its commit's rows need not be opened to learn their offsets.
            if is_inside && file.is_whole_commit {
                for (partition, _) in self.archived.spans.iter() {
                    found.entry(partition).or_default().extend(file.offsets_in(partition));
                }
                continue;
            }
            let file = fetcher.open(file)?;
            for (group, _) in
                file.groups.iter().enumerate().filter(|(_, group)| group.overlaps(times_ms))
            {
                for row in file
                    .rows(fetcher, group)?
                    .0
                    .iter()
                    .filter(|row| times_ms.contains(&row.timestamp_ms) && self.is_valid(row))
                {
                    add_span(found.entry(row.partition).or_default(), row.covered_offsets());
                }
            }
        }
        Ok(found
            .into_iter()
            .map(|(partition, ranges)| (partition, ranges.into_iter().collect()))
            .collect())
    }
}
