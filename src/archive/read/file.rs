//! Reads one Parquet file: finds the rows of given offsets, and decodes columns of chosen rows.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Context;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelector,
};
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::statistics::Statistics;

use super::data_file::{Bounds, DataFile, to_millis};
use super::fetch::{Fetcher, FileBytes};
use crate::archive::cache::Part;
use crate::archive::error::Result;
use crate::archive::layout::{GENERATION, HEADERS, OFFSET, PARTITION, SKIPPED, TIMESTAMP};
use crate::log::{Offset, Partition};

/// How much of a column is decoded at once if the file has no page index.
const PIECE_BYTES: usize = 1 << 20;

pub struct OpenFile {
    pub file: Arc<DataFile>,
    pub footer: ArrowReaderMetadata,
    pub groups: Vec<Bounds>,
    /// Empty if the file has no column of headers.
    pub header_leaves: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub partition: Partition,
    /// The row's position in its row group.
    pub index: u32,
    pub offset: Offset,
    skipped: u64,
    pub generation: u32,
    pub timestamp_ms: i64,
}

/// A row group's rows, sorted by partition and offset.
pub struct Rows(pub Vec<Row>);

impl Row {
    /// The row's offset and the empty offsets directly before it.
    pub fn covered_offsets(&self) -> Range<Offset> {
        Offset(self.offset.0.saturating_sub(self.skipped))..self.offset.next()
    }
}

impl Rows {
    pub fn in_range(&self, partition: Partition, range: &Range<Offset>) -> &[Row] {
        let at = |offset| {
            self.0.partition_point(|row| (row.partition, row.offset) < (partition, offset))
        };
        self.0.get(at(range.start)..at(range.end)).unwrap_or_default()
    }
}

impl Fetcher {
    pub fn open(&self, file: &Arc<DataFile>) -> Result<Arc<OpenFile>> {
        self.shared.cache.get_or_load((file.id, Part::Footer), || {
            let options = ArrowReaderOptions::new()
                .with_skip_arrow_metadata(true)
                .with_offset_index_policy(PageIndexPolicy::Optional);
            let footer = ArrowReaderMetadata::load(
                &FileBytes { fetcher: self.clone(), file: file.clone() },
                options,
            );
            let footer = footer.with_context(|| format!("cannot open {}", file.path))?;
            let columns = footer.parquet_schema().columns();
            let header_leaves = (0..columns.len())
                .filter(|leaf| columns[*leaf].path().parts()[0] == HEADERS)
                .collect();
            let mut open =
                OpenFile { file: file.clone(), footer, groups: Vec::new(), header_leaves };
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
    /// The row groups that may hold the partition's records from `start` on, each with its minimum
    /// offset, and sorted by it.
    pub fn groups_from(&self, partition: Partition, start: Offset) -> Vec<(usize, Offset)> {
        let groups = self
            .groups
            .iter()
            .enumerate()
            .filter(|(_, group)| group.may_contain(partition) && group.offsets.end > start);
        let mut groups: Vec<_> =
            groups.map(|(index, group)| (index, group.offsets.start)).collect();
        groups.sort_by_key(|(_, first)| *first);
        groups
    }

    pub fn rows(&self, fetcher: &Fetcher, group: usize) -> Result<Arc<Rows>> {
        fetcher.shared.cache.get_or_load((self.file.id, Part::Rows { group }), || {
            let names = [PARTITION, OFFSET, SKIPPED, TIMESTAMP];
            let mut leaves =
                names.iter().map(|name| self.leaf(name)).collect::<Result<Vec<_>>>()?;
            let generation_leaf = self.leaf(GENERATION).ok();
            leaves.extend(generation_leaf);
            let batch = self.decode(fetcher, group, 0..self.row_count(group), &leaves)?;
            let numbers = |name| {
                Ok::<_, anyhow::Error>(
                    cast(column(&batch, name)?, &DataType::Int64)?
                        .as_primitive::<Int64Type>()
                        .clone(),
                )
            };
            let partitions = numbers(PARTITION)?;
            let offsets = numbers(OFFSET)?;
            let skipped = numbers(SKIPPED)?;
            let micros = numbers(TIMESTAMP)?;
            let generations = generation_leaf.map(|_| numbers(GENERATION)).transpose()?;
            let row = |index| Row {
                partition: Partition(partitions.value(index) as u32),
                index: index as u32,
                offset: Offset(offsets.value(index) as u64),
                skipped: skipped.value(index) as u64,
                generation: match &generations {
                    Some(generations) if generations.is_valid(index) => {
                        generations.value(index) as u32
                    }
                    _ => 0,
                },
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
        let metadata = self.footer.metadata();
        let count = self.row_count(group);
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
