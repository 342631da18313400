//! Reads records by offset, from files that other engines may have rewritten in any order.

mod bytes;
mod file;
mod json;
mod members;
mod times;
mod values;
mod version;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anyhow::ensure;

pub use self::bytes::Fetcher;
use self::file::{OpenFile, Row};
use self::values::Values;
pub use self::version::Version;
use super::Result;
use crate::history::{Ranges, Wanted};
use crate::log::{Offset, Partition, Record, Step};

/// The most rows that are put in order at a time.
const WINDOW_ROWS: usize = 2048;

/// A partition's rows up to `end`, each with its file's index and its row group.
struct Window {
    files: Vec<Arc<OpenFile>>,
    rows: Vec<(Row, usize, usize)>,
    end: Offset,
}

impl Version {
    /// Moves `ranges` on as it goes, so that another version can take over after a failure.
    pub fn read(
        &self,
        fetcher: &Fetcher,
        ranges: &mut Ranges,
        wanted: &Wanted,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut values = Values::new(fetcher, wanted, self.may_use_columns);
        // Partitions share files and pages, so they go through the files together.
        let age = |(partition, range): (&Partition, &Range<Offset>)| {
            (
                self.files_from(*partition, range.start)
                    .next()
                    .map(|(_, file)| file.times_ms.start),
                *partition,
            )
        };
        while let Some((_, partition)) = ranges.iter().map(age).min() {
            let range = ranges[&partition].clone();
            let window = self.window(fetcher, partition, &range)?;
            let mut position = range.start;
            let mut pass = |next: Offset, record: Option<Record>| {
                match ranges.get_mut(&partition).filter(|_| next < range.end) {
                    Some(rest) => rest.start = next,
                    None => drop(ranges.remove(&partition)),
                }
                sink(Step { partition, next, record }).is_break()
            };
            for (row, file, group) in &window.rows {
                // Somebody may have copied rows.
                if row.offset < position {
                    continue;
                }
                ensure!(
                    row.covers().start <= position,
                    "the table lacks offset {position} of partition {partition}"
                );
                position = row.offset.next();
                let (key, value) = values.of(&window.files[*file], *group, row.index as usize)?;
                if pass(position, Some(Record::new(row.offset, row.timestamp_ms, key, value))) {
                    return Ok(());
                }
            }
            if window.rows.is_empty() && pass(range.end, None) {
                break;
            }
        }
        Ok(())
    }

    /// Takes the first row group that has any of the range, and all that interleave with it.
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
                let rows =
                    rows.within(partition, &(range.start..window.end)).iter().take(WINDOW_ROWS);
                window.rows.extend(rows.map(|row| (*row, window.files.len(), group)));
                window.settle();
            }
            window.files.push(file);
        }
        Ok(window)
    }
}

impl Window {
    /// Ends the window at its last row, so that later rows can only fill in between these.
    fn settle(&mut self) {
        self.rows.sort_by_key(|(row, ..)| row.offset);
        self.rows.truncate(WINDOW_ROWS);
        self.end = self.rows.last().map_or(self.end, |(last, ..)| last.offset.next());
    }
}
