//! Copies one commit's worth of records from the log into files, and commits them to the table.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::anyhow;
use iceberg::spec::DataFile;
use iceberg::table::Table;

use super::commit::GuardedCatalog;
use super::evolution;
use super::files::{FileSet, FinishedFile};
use super::row::Row;
use super::topic::describe_again;
use crate::archive::error::Result;
use crate::archive::properties::{self, DiscoveredFields, TableProgress};
use crate::archive::stream::StreamArchive;
use crate::event::time::now_ms;
use crate::log::{LogError, Offset, OffsetRanges, Partition, Step, TopicSnapshot};
use crate::topic::{CacheUse, Pool, ReadFor, ReadOptions, Sink, TopicReader};

const GROUP_BYTES: usize = 32 << 20;
const GROUP_ROWS: usize = 32_768;
/// A backlog is committed in pieces of this size, so that a failure costs little.
const COMMIT_BYTES: usize = 1 << 30;
const ROW_OVERHEAD: usize = 96;

pub struct Batch {
    archive: Arc<StreamArchive>,
    table: Table,
    topic: TopicSnapshot,
    /// The table's progress when the batch started.
    base: TableProgress,
    fields: DiscoveredFields,
    buffer: RowBuffer,
    files: Option<FileSet>,
    /// The files written to storage so far.
    stored: Vec<DataFile>,
    copied_bytes: usize,
    /// How many offsets expired before they were copied.
    lost: u64,
}

/// The rows of the next row group, and the table's progress including them.
#[derive(Default)]
struct RowBuffer {
    progress: TableProgress,
    rows: Vec<Row>,
    bytes: usize,
}

impl Batch {
    pub fn new(archive: Arc<StreamArchive>, table: Table, topic: TopicSnapshot) -> Result<Self> {
        let base: TableProgress = properties::parse(&table, properties::OFFSETS)?;
        Ok(Self {
            fields: DiscoveredFields::load(&table, &archive.scanner.filter)?,
            buffer: RowBuffer { progress: base.clone(), ..RowBuffer::default() },
            archive,
            table,
            topic,
            base,
            files: None,
            stored: Vec::new(),
            copied_bytes: 0,
            lost: 0,
        })
    }

    /// Copies up to the end offsets of `ranges`. Returns whether more remains for another batch.
    pub async fn copy(mut self, pool: &Arc<Pool>, ranges: &OffsetRanges) -> Result<bool> {
        let catalog = GuardedCatalog::new(self.archive.shared.clone(), &self.table);
        let outcome = self.copy_and_commit(pool, ranges, &catalog).await;
        // If the commit's outcome is unknown, the files may be part of the table and must stay.
        if outcome.is_err() && !catalog.may_have_appended() {
            for file in &self.stored {
                let _ = self.archive.shared.storage.remove(file.file_path()).await;
            }
        }
        outcome
    }

    async fn copy_and_commit(
        &mut self,
        pool: &Arc<Pool>,
        ranges: &OffsetRanges,
        catalog: &GuardedCatalog,
    ) -> Result<bool> {
        // An error in one partition must not stop the others from being copied.
        let mut last_error = None;
        for (&partition, range) in ranges {
            while self.copied_bytes < COMMIT_BYTES {
                match self.read_slice(pool, partition, range.end).await {
                    Ok(true) if self.buffer.is_full() => self.write_group(catalog).await?,
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(error) => {
                        last_error = Some(error);
                        break;
                    }
                }
            }
        }
        let has_more = self.copied_bytes >= COMMIT_BYTES;
        self.write_group(catalog).await?;
        self.close_files().await?;
        self.commit(catalog).await?;
        match last_error {
            Some(error) if !has_more => Err(error),
            _ => Ok(has_more),
        }
    }

    /// Reads one slice. Returns whether there was anything to read.
    async fn read_slice(
        &mut self,
        pool: &Arc<Pool>,
        partition: Partition,
        end: Offset,
    ) -> Result<bool> {
        let log_range = self.topic.offsets(partition)?.clone();
        let copied = self.buffer.progress.partitions.entry(partition);
        self.lost += copied.skip_to(log_range.start);
        let from = copied.end().unwrap_or_default();
        if from > log_range.end {
            return Err(anyhow!(
                "partition {partition} ends at {}, but the archive has it up to {from}: the log has lost records, and those that take their offsets are not archived",
                log_range.end
            ));
        }
        if from >= end {
            return Ok(false);
        }
        // A failed read drops its sink, so each slice gets an empty buffer of its own.
        let slice = RowBuffer { progress: self.buffer.progress.clone(), ..RowBuffer::default() };
        let reader = TopicReader { topic: self.archive.topic.clone(), archive: None };
        let options = ReadOptions::new(pool, CacheUse::Read);
        let (slice, outcome) =
            reader.read(&self.topic, [(partition, from..end)].into(), &options, slice).await;
        match outcome.map(|()| slice) {
            Ok(slice) if slice.progress == self.buffer.progress => Err(anyhow!(
                "partition {partition} gives no records; its broker or the schema registry is away"
            )),
            Ok(slice) => {
                self.buffer.progress = slice.progress;
                self.buffer.rows.extend(slice.rows);
                self.buffer.bytes += slice.bytes;
                Ok(true)
            }
            Err(error @ LogError::OutOfRange { .. }) => {
                self.topic = describe_again(&self.archive, &self.topic).await?;
                if self.topic.offsets(partition)?.start > from {
                    Ok(true)
                } else {
                    Err(error.into())
                }
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn write_group(&mut self, catalog: &GuardedCatalog) -> Result<()> {
        let rows = std::mem::take(&mut self.buffer.rows);
        let max_depth = self.archive.scanner.filter.max_depth;
        if rows.is_empty() {
            return Ok(());
        }
        self.copied_bytes += std::mem::take(&mut self.buffer.bytes);
        let mut fields = std::mem::take(&mut self.fields);
        let scanner = self.archive.scanner.clone();
        let observe = move || {
            let events = rows.iter().filter_map(|row| {
                scanner.scan_unfiltered(ReadFor::Archive, row.partition, &row.record()).ok()
            });
            evolution::observe(&mut fields, &scanner.filter, events);
            (rows, fields)
        };
        let (rows, fields) = tokio::task::spawn_blocking(observe).await?;
        self.fields = fields;

        let additions = evolution::additions(self.table.metadata().current_schema(), &self.fields);
        if !additions.is_empty() {
            self.close_files().await?;
            self.table = catalog.add_columns(&self.table, additions).await?;
        }
        let mut files = self.files.take().map_or_else(|| FileSet::new(&self.table), Ok)?;
        let encode = move || files.add(rows, max_depth).map(|finished| (files, finished));
        let (files, finished) = tokio::task::spawn_blocking(encode).await??;
        self.files = Some(files);
        self.store(finished).await
    }

    async fn close_files(&mut self) -> Result<()> {
        let Some(mut files) = self.files.take() else { return Ok(()) };
        let finished = tokio::task::spawn_blocking(move || files.finish()).await??;
        self.store(finished).await
    }

    async fn store(&mut self, finished: Vec<FinishedFile>) -> Result<()> {
        for FinishedFile { entry, bytes } in finished {
            let path = entry.file_path().to_owned();
            // Recorded before the write, because a failed write may still leave a file to clean up.
            self.stored.push(entry);
            self.archive.shared.storage.put(&path, bytes).await?;
        }
        Ok(())
    }

    async fn commit(&mut self, catalog: &GuardedCatalog) -> Result<()> {
        let mut progress = std::mem::take(&mut self.buffer.progress);
        let added = progress.partitions.iter().filter_map(|(partition, copied)| {
            let from =
                self.base.partitions.get(partition).and_then(|base| base.end()).unwrap_or_default();
            Some((partition, copied.spans().intersect(&(from..Offset::MAX).into()).extent()?))
        });
        let added: OffsetRanges = added.collect();
        if added.is_empty() && self.lost == 0 {
            return Ok(());
        }
        // The topic may have been recreated while it was read.
        self.topic = describe_again(&self.archive, &self.topic).await?;
        progress.committed_ms = now_ms();
        catalog.append(&self.table, self.stored.clone(), &progress, &self.fields, &added).await?;

        let metrics = &self.archive.metrics;
        metrics.committed.increment(1);
        metrics.records.increment(progress.rows - self.base.rows);
        metrics.lost_records.increment(self.lost);
        if self.lost > 0 {
            tracing::warn!(
                stream = self.archive.stream,
                offsets = self.lost,
                "records expired before they were archived; clients are told of the gap"
            );
        }
        Ok(())
    }
}

impl RowBuffer {
    fn is_full(&self) -> bool {
        self.bytes >= GROUP_BYTES || self.rows.len() >= GROUP_ROWS
    }
}

impl Sink for RowBuffer {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        let copied = self.progress.partitions.entry(step.partition);
        let skipped = copied.advance(step.next, step.record.map(|record| record.offset));
        if let Some(record) = step.record {
            self.progress.rows += 1;
            self.bytes += ROW_OVERHEAD + step.value_bytes() + record.key.map_or(0, <[u8]>::len);
            self.rows.push(Row {
                partition: step.partition,
                offset: record.offset,
                skipped,
                timestamp_ms: record.timestamp_ms,
                key: record.key.map(<[u8]>::to_vec),
                value: record.value.map(<[u8]>::to_vec),
                undecoded: record.undecoded.cloned(),
            });
        }
        ControlFlow::Continue(())
    }
}
