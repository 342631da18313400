//! Reads records by offset, from files that other engines may have rewritten in any order.

mod data_file;
mod fetch;
mod file;
mod json;
mod rebuild;
mod timestamps;
mod values;
mod version;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anyhow::ensure;

pub use self::fetch::Fetcher;
use self::file::{OpenFile, Row};
use self::values::ValueReader;
pub use self::version::TableVersion;
use super::error::Result;
use crate::log::{Offset, OffsetRanges, OffsetSet, Partition, Record, Step};
use crate::topic::Wanted;

/// The most rows that are sorted at a time.
const WINDOW_ROWS: usize = 2048;

/// A partition's next rows, sorted by offset, up to `end`.
struct Window {
    files: Vec<Arc<OpenFile>>,
    rows: Vec<WindowRow>,
    end: Offset,
}

struct WindowRow {
    row: Row,
    /// An index into [`Window::files`].
    file: usize,
    group: usize,
}

impl TableVersion {
    /// Sends the records in `ranges` to `sink`. Advances `ranges` as it goes, so that the read can
    /// resume on another version after a failure.
    pub fn read(
        &self,
        fetcher: &Fetcher,
        ranges: &mut OffsetRanges,
        wanted: &Wanted,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut values = ValueReader::new(fetcher, wanted, self.may_use_columns);
        // Partitions share files and pages, so always read the one whose next file is the oldest.
        let next_file_time = |(partition, range): (&Partition, &Range<Offset>)| {
            (
                self.files_from(*partition, range.start)
                    .next()
                    .map(|(_, file)| file.times_ms.start),
                *partition,
            )
        };
        while let Some((_, partition)) = ranges.iter().map(next_file_time).min() {
            let range = ranges[&partition].clone();
            let window = self.window(fetcher, partition, &range)?;
            let mut position = range.start;
            let mut emit = |next: Offset, record: Option<Record>| {
                match ranges.get_mut(&partition) {
                    Some(rest) if next < range.end => rest.start = next,
                    _ => {
                        ranges.remove(&partition);
                    }
                }
                sink(Step { partition, next, record }).is_break()
            };
            for WindowRow { row, file, group } in &window.rows {
                // Another engine may have duplicated rows.
                if row.offset < position {
                    continue;
                }
                ensure!(
                    row.covered_offsets().start <= position,
                    "the table lacks offset {position} of partition {partition}"
                );
                position = row.offset.next();
                if emit(position, Some(values.read(&window.files[*file], *group, row)?)) {
                    return Ok(());
                }
            }
            if window.rows.is_empty() && emit(range.end, None) {
                break;
            }
        }
        Ok(())
    }

    /// Where the archived offsets that hold no record and lead up to `end` begin.
    pub fn empty_before(
        &self,
        fetcher: &Fetcher,
        partition: Partition,
        end: Offset,
    ) -> Result<Offset> {
        let spans = self.archived.spans.get(partition).map_or(&[][..], OffsetSet::ranges);
        let Some(span) = spans.iter().find(|span| span.start < end && end <= span.end) else {
            return Ok(end);
        };
        let mut from = span.start;
        let files: Vec<_> = self.files_from(partition, from).collect();
        // Latest first, so that the first row found rules out most others.
        for (offsets, file) in files.into_iter().rev() {
            if offsets.start >= end || offsets.end <= from {
                continue;
            }
            let file = fetcher.open(file)?;
            for (group, first) in file.groups_from(partition, from).into_iter().rev() {
                if first < end && file.groups[group].offsets.end > from {
                    let rows = file.rows(fetcher, group)?;
                    let rows = rows.in_range(partition, &(from..end));
                    if let Some(last) = rows.iter().rfind(|row| self.is_valid(row)) {
                        from = last.offset.next();
                    }
                }
            }
        }
        Ok(from)
    }

    /// Collects rows from the first row group that overlaps the range, and from all row groups
    /// whose offsets interleave with it.
    fn window(
        &self,
        fetcher: &Fetcher,
        partition: Partition,
        range: &Range<Offset>,
    ) -> Result<Window> {
        let mut window = Window { files: Vec::new(), rows: Vec::new(), end: range.end };
        for (offsets, file) in self.files_from(partition, range.start) {
            if offsets.start >= window.end {
                break;
            }
            let file = fetcher.open(file)?;
            for (group, first) in file.groups_from(partition, range.start) {
                if first >= window.end {
                    break;
                }
                let rows = file.rows(fetcher, group)?;
                let rows = rows.in_range(partition, &(range.start..window.end));
                let rows = rows.iter().filter(|row| self.is_valid(row)).take(WINDOW_ROWS);
                window.rows.extend(rows.map(|row| WindowRow {
                    row: *row,
                    file: window.files.len(),
                    group,
                }));
                window.sort_and_truncate();
            }
            window.files.push(file);
        }
        Ok(window)
    }
}

impl Window {
    /// Sorts the rows and ends the window at the last one, so that later row groups can only add
    /// rows in between.
    fn sort_and_truncate(&mut self) {
        self.rows.sort_by_key(|entry| entry.row.offset);
        self.rows.truncate(WINDOW_ROWS);
        self.end = self.rows.last().map_or(self.end, |last| last.row.offset.next());
    }
}
