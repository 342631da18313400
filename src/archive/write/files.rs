//! Encodes rows as Parquet, with one file for each day. Everything here blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Int64Array, LargeBinaryArray, RecordBatch, StringArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, Literal};
use iceberg::table::Table;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::columns::ObjectBuilder;
use super::row::Row;
use crate::archive::checksums::Checksums;
use crate::archive::error::Result;
use crate::archive::headers;
use crate::archive::layout::{self, ANY_PATH, DAY, OFFSET_ID, PARTITION_ID, TIMESTAMP_ID};
use crate::event::Headers;
use crate::event::time::{DAY_MS, format_millis, now_ms};

/// Open files are held in memory. All of them are finished once their total size reaches this.
const MAX_OPEN_BYTES: usize = 64 << 20;
const MAX_OPEN_FILES: usize = 64;
/// Larger pages compress better, but reading one record decompresses its whole page.
const PAGE_BYTES: usize = 4 << 20;
/// A page can end only at a multiple of this many rows.
const PAGE_STEP_ROWS: usize = 16;
const ZSTD_LEVEL: i32 = 5;

pub struct FileSet {
    location: String,
    partition_spec_id: i32,
    schema: SchemaRef,
    typed: ObjectBuilder,
    open: BTreeMap<i64, FileWriter>,
}

struct FileWriter {
    writer: ArrowWriter<Vec<u8>>,
    rows: u64,
    /// The minimum and maximum of [`Row::indexed_values`].
    min: [i64; 3],
    max: [i64; 3],
}

pub struct FinishedFile {
    pub entry: DataFile,
    pub bytes: Bytes,
}

impl FileSet {
    pub fn new(table: &Table) -> Result<Self> {
        let metadata = table.metadata();
        let schema = Arc::new(iceberg::arrow::schema_to_arrow_schema(metadata.current_schema())?);
        let typed =
            schema.fields().iter().filter(|field| !layout::is_reserved(field.name())).cloned();
        Ok(Self {
            location: metadata.location().to_owned(),
            partition_spec_id: metadata.default_partition_spec_id(),
            typed: ObjectBuilder::new(typed.collect()),
            schema,
            open: BTreeMap::new(),
        })
    }

    /// Adds one row group to the file of each day that occurs in `rows`. Returns the files that
    /// were finished to stay within the limits.
    pub fn add(&mut self, mut rows: Vec<Row>, max_depth: usize) -> Result<Vec<FinishedFile>> {
        let day = |row: &Row| row.timestamp_ms.div_euclid(DAY_MS);
        let mut finished = Vec::new();
        rows.sort_by_key(day);
        for rows in rows.chunk_by(|left, right| day(left) == day(right)) {
            let batch = self.batch(rows, max_depth)?;
            let mut open = self
                .open
                .remove(&day(&rows[0]))
                .map_or_else(|| FileWriter::new(&self.schema), Ok)?;
            open.add(rows, &batch)?;
            self.open.insert(day(&rows[0]), open);
            let bytes: usize = self.open.values().map(|open| open.writer.bytes_written()).sum();
            if bytes >= MAX_OPEN_BYTES || self.open.len() > MAX_OPEN_FILES {
                finished.extend(self.finish()?);
            }
        }
        Ok(finished)
    }

    pub fn finish(&mut self) -> Result<Vec<FinishedFile>> {
        std::mem::take(&mut self.open)
            .into_iter()
            .map(|(day, open)| self.close(day, open))
            .collect()
    }

    fn batch(&mut self, rows: &[Row], max_depth: usize) -> Result<RecordBatch> {
        let mut is_event = Vec::with_capacity(rows.len());
        let mut untyped = Vec::with_capacity(rows.len());
        for row in rows {
            let event = row.event(max_depth);
            let paths = self.typed.add_row(event.as_ref());
            // A value in the schema registry's wire format may be decodable later.
            let is_framed = row.value.as_ref().is_some_and(|value| value.starts_with(&[0]));
            is_event.push(event.is_some());
            untyped.push(if is_framed { Some(format!("[\"{ANY_PATH}\"]")) } else { paths });
        }
        let numbers = |number: fn(&Row) -> i64| {
            Arc::new(Int64Array::from_iter_values(rows.iter().map(number))) as ArrayRef
        };
        let binary = |bytes: fn(&Row) -> Option<&[u8]>| {
            Arc::new(LargeBinaryArray::from_opt_vec(rows.iter().map(bytes).collect())) as ArrayRef
        };
        let mut typed = self.typed.finish()?.into_iter();
        let columns = self.schema.fields().iter().map(|field| {
            let own: ArrayRef = match field.name().as_str() {
                layout::PARTITION => numbers(|row| row.indexed_values()[0]),
                layout::OFFSET => numbers(|row| row.indexed_values()[1]),
                layout::TIMESTAMP => numbers(|row| row.indexed_values()[2]),
                layout::SKIPPED => numbers(|row| row.skipped as i64),
                layout::GENERATION => numbers(|row| row.generation.into()),
                layout::KEY => binary(|row| row.key.as_deref()),
                layout::HEADERS => {
                    let rows: Vec<_> = rows.iter().map(|row| Headers(&row.headers)).collect();
                    return headers::to_column(&rows, field.data_type());
                }
                layout::VALUE => binary(|row| row.value.as_deref()),
                layout::IS_EVENT => Arc::new(BooleanArray::from(is_event.clone())),
                layout::UNTYPED => {
                    Arc::new(untyped.iter().map(Option::as_deref).collect::<StringArray>())
                }
                // Left by a replica that stopped between two changes of the schema.
                layout::FENCE => new_null_array(field.data_type(), rows.len()),
                name => {
                    let column = if layout::is_reserved(name) { None } else { typed.next() };
                    return column
                        .with_context(|| format!("the column {name} is not weir's; drop it"));
                }
            };
            Ok(cast(&own, field.data_type())?)
        });
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?)
    }

    fn close(&self, day: i64, open: FileWriter) -> Result<FinishedFile> {
        let mut bytes = open.writer.into_inner()?;
        let checksums = Checksums::insert(&mut bytes)?;
        let date = &format_millis(day * DAY_MS)[..10];
        let bounds = |[partition, offset, micros]: [i64; 3]| {
            [
                (PARTITION_ID, Datum::long(partition)),
                (OFFSET_ID, Datum::long(offset)),
                (TIMESTAMP_ID, Datum::timestamptz_micros(micros)),
            ]
            .into()
        };
        // The random part keeps replicas that write to the same folder from colliding.
        let name = checksums.file_name(&format!("{}-{:016x}", now_ms(), fastrand::u64(..)));
        let entry = DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_format(DataFileFormat::Parquet)
            .file_path(format!("{}/data/{DAY}={date}/{name}", self.location))
            .file_size_in_bytes(bytes.len() as u64)
            .partition_spec_id(self.partition_spec_id)
            .partition([Some(Literal::date(day as i32))].into_iter().collect())
            .record_count(open.rows)
            .lower_bounds(bounds(open.min))
            .upper_bounds(bounds(open.max))
            .build()?;
        Ok(FinishedFile { entry, bytes: bytes.into() })
    }
}

impl FileWriter {
    fn new(schema: &SchemaRef) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_data_page_size_limit(PAGE_BYTES)
            .set_write_batch_size(PAGE_STEP_ROWS);
        for name in [layout::KEY, layout::VALUE] {
            properties = properties
                .set_column_dictionary_enabled(name.into(), false)
                .set_column_statistics_enabled(name.into(), EnabledStatistics::None);
        }
        for name in [layout::OFFSET, layout::TIMESTAMP] {
            properties = properties
                .set_column_dictionary_enabled(name.into(), false)
                .set_column_encoding(name.into(), Encoding::PLAIN);
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
        Ok(Self { writer, rows: 0, min: [i64::MAX; 3], max: [i64::MIN; 3] })
    }

    fn add(&mut self, rows: &[Row], batch: &RecordBatch) -> Result<()> {
        for (index, value) in
            rows.iter().flat_map(|row| row.indexed_values().into_iter().enumerate())
        {
            self.min[index] = self.min[index].min(value);
            self.max[index] = self.max[index].max(value);
        }
        self.rows += rows.len() as u64;
        self.writer.write(batch)?;
        Ok(self.writer.flush()?)
    }
}
