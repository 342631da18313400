//! Copies one commit's worth of records from the log into files, and commits them to the table.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::ensure;
use iceberg::spec::{DataFile, PrimitiveType, Type};
use iceberg::table::Table;
use iceberg::transaction::AddColumn;

use super::commit::{CommitConflict, GuardedCatalog};
use super::files::{FileSet, FinishedFile};
use super::log_checks::{epoch_ends, refresh_same_topic, truncations};
use super::row::Row;
use super::{evolution, planner};
use crate::archive::error::Result;
use crate::archive::headers;
use crate::archive::layout::{FENCE, GENERATION, HEADERS};
use crate::archive::properties::{self, DiscoveredFields, TableProgress};
use crate::archive::stream::StreamArchive;
use crate::event::time::now_ms;
use crate::log::{Cut, LogError, Offset, OffsetRanges, Partition, Step, TopicId, TopicSnapshot};
use crate::topic::{CacheUse, Pool, ReadFor, ReadOptions, Sink, TopicReader};

const GROUP_BYTES: usize = 32 << 20;
const GROUP_ROWS: usize = 32_768;
/// A backlog is committed in pieces of this size, so that a failure costs little.
const COMMIT_BYTES: usize = 1 << 30;
const ROW_OVERHEAD: usize = 96;

pub struct Batch {
    archive: Arc<StreamArchive>,
    table: Table,
    /// Nothing beyond its end offsets is copied, so its leader epochs hold for all that is.
    topic: Arc<TopicSnapshot>,
    /// The progress from which the batch copies: the table's, less what was truncated from the log.
    base: TableProgress,
    /// Where the batch went back to.
    truncations: Cut,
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
    pub fn new(
        archive: Arc<StreamArchive>,
        table: Table,
        topic: Arc<TopicSnapshot>,
    ) -> Result<Self> {
        let base: TableProgress = properties::parse(&table, properties::OFFSETS)?;
        Ok(Self {
            fields: DiscoveredFields::load(&table, &archive.scanner.filter)?,
            buffer: RowBuffer { progress: base.clone(), ..RowBuffer::default() },
            archive,
            table,
            topic,
            base,
            truncations: Cut::new(),
            files: None,
            stored: Vec::new(),
            copied_bytes: 0,
            lost: 0,
        })
    }

    /// Copies up to `ends`. Returns whether more remains for another batch.
    pub async fn copy(mut self, pool: &Arc<Pool>, ends: &Cut) -> Result<bool> {
        let catalog = GuardedCatalog::new(self.archive.shared.clone(), &self.table);
        let outcome = self.copy_and_commit(pool, ends, &catalog).await;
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
        ends: &Cut,
        catalog: &GuardedCatalog,
    ) -> Result<bool> {
        self.follow_truncations(catalog).await?;
        // An error in one partition must not stop the others from being copied.
        let mut last_error = None;
        for (&partition, &end) in ends {
            let end = match self.begin_partition(partition) {
                Ok(log_end) => end.min(log_end),
                Err(error) => {
                    last_error = Some(error);
                    continue;
                }
            };
            while self.copied_bytes < COMMIT_BYTES {
                match self.read_slice(pool, partition, end).await {
                    Ok(true) if self.buffer.is_full() => self.write_group(catalog).await?,
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(error) => {
                        if last_error.is_none() || !error.is::<CommitConflict>() {
                            last_error = Some(error);
                        }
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

    /// Goes back in each partition whose log was truncated below what the table has.
    async fn follow_truncations(&mut self, catalog: &GuardedCatalog) -> Result<()> {
        self.truncations = truncations(&self.archive.topic, &self.topic, &self.base).await?;
        for (partition, end) in epoch_ends(&self.archive.topic, &self.topic, &self.base).await? {
            self.base.partitions.entry(partition).end_epoch(end);
        }
        self.buffer.progress = self.base.clone();
        if self.truncations.is_empty() {
            return Ok(());
        }
        // If this version has other offsets than `self.table`, the commit will fail.
        let version = self.archive.clone().load(self.topic.id).await?;
        for (partition, end) in self.truncations.clone() {
            let version = version.clone();
            let fetcher = self.archive.fetcher();
            let find = move || version.empty_before(&fetcher, partition, end);
            let empty_from = tokio::task::spawn_blocking(find).await??;
            self.base.partitions.entry(partition).truncate(end, empty_from);
        }
        self.buffer.progress = self.base.clone();

        self.require_column(catalog, GENERATION, PrimitiveType::Long.into()).await
    }

    /// Adds one of weir's own columns, unless the table has it.
    async fn require_column(
        &mut self,
        catalog: &GuardedCatalog,
        name: &str,
        kind: Type,
    ) -> Result<()> {
        let has_column =
            |table: &Table| table.metadata().current_schema().field_by_name(name).is_some();
        if !has_column(&self.table) {
            self.close_files().await?;
            let column = AddColumn::builder().name(name.to_owned()).field_type(kind).build();
            self.table = catalog.add_columns(&self.table, vec![column]).await?;
        }
        ensure!(has_column(&self.table), "cannot add the column {name}");
        Ok(())
    }

    /// Moves the partition to the current leader epoch and into the log. Returns the log's end.
    fn begin_partition(&mut self, partition: Partition) -> Result<Offset> {
        let log = self.topic.offsets(partition)?;
        let epoch = self.topic.epochs.get(partition);
        let copied = self.buffer.progress.partitions.entry(partition);
        let from = copied.end().unwrap_or_default();
        ensure!(
            from <= log.end,
            "partition {partition} ends at {}, but the archive has it up to {from}: the log has lost records, and those that take their offsets are not archived",
            log.end
        );
        // Without topic ids, a recreated topic starts its epochs again.
        ensure!(
            epoch.is_none() || epoch >= copied.epoch || self.topic.id == TopicId::UNKNOWN,
            "partition {partition} was archived in a later leader epoch than its broker reports"
        );
        copied.epoch = epoch;
        self.lost += copied.skip_to(log.start);
        Ok(log.end)
    }

    /// Reads one slice. Returns whether there may be more to read.
    async fn read_slice(
        &mut self,
        pool: &Arc<Pool>,
        partition: Partition,
        mut end: Offset,
    ) -> Result<bool> {
        let topic = self.archive.topic.clone();
        let from = self.buffer.progress.position(partition);
        if from >= end {
            return Ok(false);
        }
        // The reader would step over skipped offsets as if they had never held a record.
        if let Some(skipped) = topic.faults.first_skipped(partition, &(from..end)) {
            if skipped.start == from {
                self.buffer.progress.partitions.entry(partition).skip_to(skipped.end);
                return Ok(true);
            }
            end = skipped.start;
        }
        let reader = TopicReader { topic, archive: None };
        let options = ReadOptions::new(pool, CacheUse::Read);
        let buffer = std::mem::take(&mut self.buffer);
        let (buffer, outcome) =
            reader.read(&self.topic, [(partition, from..end)].into(), &options, buffer).await;
        self.buffer = buffer;
        let reached = self.buffer.progress.position(partition);
        match outcome {
            Ok(()) => {
                ensure!(
                    reached > from,
                    "partition {partition} gives no records; its broker or the schema registry is away"
                );
                Ok(true)
            }
            Err(error @ LogError::OutOfRange { .. }) => {
                let current = refresh_same_topic(&reader.topic, self.topic.id).await?;
                let log_start = current.offsets(partition)?.start;
                if log_start <= reached {
                    return Err(error.into());
                }
                let copied = self.buffer.progress.partitions.entry(partition);
                self.lost += copied.skip_to(log_start.min(end));
                Ok(true)
            }
            // The stream reports it. Retries would make the other partitions commit too often.
            Err(LogError::Unreadable(_)) => Ok(false),
            Err(LogError::Truncated { .. } | LogError::Changed(_)) => Err(CommitConflict.into()),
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
                let event = scanner.scan_unfiltered(ReadFor::Archive, row.partition, &row.record());
                Some((event.ok()?, row.declared.as_ref()))
            });
            evolution::observe(&mut fields, &scanner.filter, events);
            (rows, fields)
        };
        let (rows, fields) = tokio::task::spawn_blocking(observe).await?;
        self.fields = fields;

        if rows.iter().any(|row| !row.headers.is_empty()) {
            self.require_column(catalog, HEADERS, headers::column_type()).await?;
        }
        let plan = planner::plan(self.table.metadata().current_schema(), &self.fields);
        if plan.has_unusual_names {
            self.require_column(catalog, FENCE, PrimitiveType::Boolean.into()).await?;
        }
        if !plan.additions.is_empty() {
            self.close_files().await?;
            self.table = catalog.add_columns(&self.table, plan.additions).await?;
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
            let from = self.base.position(partition);
            Some((partition, copied.spans().intersect(&(from..Offset::MAX).into()).extent()?))
        });
        let added: OffsetRanges = added.collect();
        if added.is_empty() && self.lost == 0 && self.truncations.is_empty() {
            return Ok(());
        }
        // The topic may have been recreated or truncated while it was read.
        let current = refresh_same_topic(&self.archive.topic, self.topic.id).await?;
        if !truncations(&self.archive.topic, &current, &progress).await?.is_empty() {
            return Err(CommitConflict.into());
        }
        progress.committed_ms = now_ms();
        catalog.append(&self.table, self.stored.clone(), &progress, &self.fields, &added).await?;

        let metrics = &self.archive.metrics;
        metrics.committed.increment(1);
        metrics.records.increment(progress.rows - self.base.rows);
        metrics.lost_records.increment(self.lost);
        for (partition, offset) in &self.truncations {
            tracing::warn!(
                stream = self.archive.stream,
                partition = partition.0,
                offset = offset.0,
                "the log has lost archived records; other engines must leave out the rows that the table property weir.truncated matches"
            );
        }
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
            self.bytes += ROW_OVERHEAD
                + step.value_bytes()
                + record.headers.0.len()
                + record.key.map_or(0, <[u8]>::len);
            self.rows.push(Row {
                partition: step.partition,
                offset: record.offset,
                skipped,
                generation: copied.generation(),
                timestamp_ms: record.timestamp_ms,
                key: record.key.map(<[u8]>::to_vec),
                key_json: record.key_json.map(<[u8]>::to_vec),
                headers: record.headers.0.to_vec(),
                value: record.value.map(<[u8]>::to_vec),
                undecoded: record.undecoded.cloned(),
                declared: record.declared.cloned(),
            });
        }
        ControlFlow::Continue(())
    }
}
