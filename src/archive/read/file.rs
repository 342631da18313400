//! One Parquet file: which offsets lie in which rows, and the columns of chosen rows.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Context;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelector,
};
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::statistics::Statistics;

use super::bytes::{Fetcher, FileBytes};
use super::version::DataFile;
use crate::archive::Result;
use crate::archive::cache::Part;
use crate::archive::layout::{OFFSET, PARTITION, SKIPPED, TIMESTAMP};
use crate::event::time;
use crate::log::{Offset, Partition};

/// How much of a column is decoded at once where the file does not say where its pages are.
const PIECE_BYTES: usize = 1 << 20;

pub struct OpenFile {
    pub file: Arc<DataFile>,
    pub footer: ArrowReaderMetadata,
    pub groups: Vec<Bounds>,
}

/// What a file or a row group may hold.
#[derive(Clone)]
pub struct Bounds {
    pub partitions: Range<i64>,
    pub offsets: Range<Offset>,
    pub times_ms: Range<i64>,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub partition: Partition,
    /// In its row group.
    pub index: u32,
    pub offset: Offset,
    skipped: u64,
    pub timestamp_ms: i64,
}

/// A row group's rows, by partition and offset.
pub struct Rows(pub Vec<Row>);

impl Bounds {
    /// From the least and greatest partition, offset and microsecond, as far as they are known.
    pub fn new(extremes: [Option<(i64, i64)>; 3]) -> Self {
        let [partitions, offsets, times] =
            extremes.map(|known| known.unwrap_or((i64::MIN, i64::MAX)));
        Self {
            partitions: partitions.0..partitions.1.saturating_add(1),
            offsets: Offset(offsets.0.max(0) as u64)..Offset(offsets.1.max(0) as u64).next(),
            times_ms: to_millis(times.0)..to_millis(times.1) + 1,
        }
    }

    pub fn may_have(&self, partition: Partition) -> bool {
        self.partitions.contains(&partition.0.into())
    }

    pub fn meets(&self, times_ms: &Range<i64>) -> bool {
        self.times_ms.start < times_ms.end && times_ms.start < self.times_ms.end
    }
}

impl Row {
    /// Its own offset, and the empty ones before it.
    pub fn covers(&self) -> Range<Offset> {
        Offset(self.offset.0.saturating_sub(self.skipped))..self.offset.next()
    }
}

impl Rows {
    pub fn within(&self, partition: Partition, range: &Range<Offset>) -> &[Row] {
        let at = |offset| {
            self.0.partition_point(|row| (row.partition, row.offset) < (partition, offset))
        };
        self.0.get(at(range.start)..at(range.end)).unwrap_or_default()
    }
}

impl Fetcher {
    pub fn open(&self, file: &Arc<DataFile>) -> Result<Arc<OpenFile>> {
        self.shared.cache.get((file.id, Part::Footer), || {
            let options = ArrowReaderOptions::new()
                .with_skip_arrow_metadata(true)
                .with_offset_index_policy(PageIndexPolicy::Optional);
            let footer = ArrowReaderMetadata::load(
                &FileBytes { fetcher: self.clone(), file: file.clone() },
                options,
            );
            let footer = footer.with_context(|| format!("cannot open {}", file.path))?;
            let mut open = OpenFile { file: file.clone(), footer, groups: Vec::new() };
            let leaves = [open.leaf(PARTITION)?, open.leaf(OFFSET)?, open.leaf(TIMESTAMP)?];
            let groups = open.footer.metadata().row_groups().iter().map(|group| {
                Bounds::new(leaves.map(|leaf| match group.column(leaf).statistics()? {
                    Statistics::Int64(known) => Some((*known.min_opt()?, *known.max_opt()?)),
                    _ => None,
                }))
            });
            open.groups = groups.collect();
            let bytes = open.footer.metadata().memory_size() + open.footer.schema().fields().size();
            Ok((open, bytes))
        })
    }
}

impl OpenFile {
    /// The row groups that may have the partition from an offset on, each with its least offset,
    /// in the order of those.
    pub fn groups_from(&self, partition: Partition, start: Offset) -> Vec<(usize, Offset)> {
        let groups = self
            .groups
            .iter()
            .enumerate()
            .filter(|(_, group)| group.may_have(partition) && group.offsets.end > start);
        let mut groups: Vec<_> =
            groups.map(|(index, group)| (index, group.offsets.start)).collect();
        groups.sort_by_key(|(_, first)| *first);
        groups
    }

    pub fn rows(&self, fetcher: &Fetcher, group: usize) -> Result<Arc<Rows>> {
        fetcher.shared.cache.get((self.file.id, Part::Rows { group }), || {
            let names = [PARTITION, OFFSET, SKIPPED, TIMESTAMP];
            let leaves = names.iter().map(|name| self.leaf(name)).collect::<Result<Vec<_>>>()?;
            let batch = self.decode(fetcher, group, 0..self.row_count(group), &leaves)?;
            let numbers = |name| {
                Ok::<_, anyhow::Error>(
                    cast(column(&batch, name)?, &DataType::Int64)?
                        .as_primitive::<Int64Type>()
                        .clone(),
                )
            };
            let (partitions, offsets, skipped, micros) =
                (numbers(PARTITION)?, numbers(OFFSET)?, numbers(SKIPPED)?, numbers(TIMESTAMP)?);
            let row = |index| Row {
                partition: Partition(partitions.value(index) as u32),
                index: index as u32,
                offset: Offset(offsets.value(index) as u64),
                skipped: skipped.value(index) as u64,
                timestamp_ms: to_millis(micros.value(index)),
            };
            let mut rows: Vec<_> = (0..batch.num_rows()).map(row).collect();
            rows.sort_by_key(|row| (row.partition, row.offset));
            let bytes = size_of_val(&*rows);
            Ok((Rows(rows), bytes))
        })
    }

    /// The index of one of weir's own columns among the file's leaves.
    pub fn leaf(&self, name: &str) -> Result<usize> {
        let leaf = self
            .footer
            .parquet_schema()
            .columns()
            .iter()
            .position(|leaf| leaf.path().parts() == [name]);
        leaf.with_context(|| format!("{} has no column {name}", self.file.path))
    }

    pub fn row_count(&self, group: usize) -> usize {
        self.footer.metadata().row_group(group).num_rows() as usize
    }

    /// The rows that share a page of this leaf with `row`.
    pub fn page_of(&self, group: usize, leaf: usize, row: usize) -> Range<usize> {
        let (metadata, count) = (self.footer.metadata(), self.row_count(group));
        let pages = metadata.offset_index().and_then(|index| index.get(group)?.get(leaf));
        if let Some(pages) =
            pages.map(|pages| pages.page_locations()).filter(|pages| !pages.is_empty())
        {
            let next = pages.partition_point(|page| page.first_row_index as usize <= row);
            let first_row =
                |page: usize| pages.get(page).map_or(count, |page| page.first_row_index as usize);
            return first_row(next.saturating_sub(1))..first_row(next);
        }
        let bytes = metadata.row_group(group).column(leaf).uncompressed_size().max(1) as usize;
        self.block_of(group, (PIECE_BYTES * count / bytes).max(1), row)
    }

    /// The rows that share a block of `size` rows with `row`.
    pub fn block_of(&self, group: usize, size: usize, row: usize) -> Range<usize> {
        let first = row / size * size;
        first..self.row_count(group).min(first + size)
    }

    pub fn decode(
        &self,
        fetcher: &Fetcher,
        group: usize,
        rows: Range<usize>,
        leaves: &[usize],
    ) -> Result<RecordBatch> {
        let bytes = FileBytes { fetcher: fetcher.clone(), file: self.file.clone() };
        let mut reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.footer.clone())
                .with_row_groups(vec![group])
                .with_projection(ProjectionMask::leaves(
                    self.footer.parquet_schema(),
                    leaves.iter().copied(),
                ))
                .with_row_selection(
                    vec![RowSelector::skip(rows.start), RowSelector::select(rows.len())].into(),
                )
                .with_row_selection_policy(
                    parquet::arrow::arrow_reader::RowSelectionPolicy::Selectors,
                )
                .with_batch_size(rows.len())
                .build()?;
        let batch = reader
            .next()
            .transpose()
            .with_context(|| format!("cannot decode {}", self.file.path))?;
        batch
            .filter(|batch| batch.num_rows() == rows.len())
            .with_context(|| format!("{} lacks rows", self.file.path))
    }
}

pub fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).with_context(|| format!("a file has no column {name}"))
}

/// Earlier files have -1 for a record without a timestamp.
fn to_millis(micros: i64) -> i64 {
    time::clamp_ms(micros.div_euclid(1000))
}
