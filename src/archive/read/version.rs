//! One version of a table: its data files, and the offsets that they account for.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt};
use iceberg::spec::ManifestFile;
use iceberg::table::Table;

use super::data_file::{CoveredOffsets, DataFile};
use super::fetch::Fetcher;
use super::file::Row;
use crate::archive::error::Result;
use crate::archive::layout::FENCE;
use crate::archive::properties::{self, DiscoveredFields, TableProgress};
use crate::articles;
use crate::event::RecordFilter;
use crate::log::{Offset, OffsetSet, Partition, PerPartition, TopicId};
use crate::topic::ArchivedOffsets;

const MANIFESTS_AT_ONCE: usize = 16;

type Files = Vec<Arc<DataFile>>;

pub struct TableVersion {
    pub topic: TopicId,
    pub archived: Arc<ArchivedOffsets>,
    pub progress: TableProgress,
    /// Whether the typed columns agree with the events, so that queries may read them instead.
    pub(super) may_use_columns: bool,
    pub(super) files: Files,
    has_delete_files: bool,
    location: Option<String>,
    /// Manifests never change, so the next version reads only new ones.
    manifests: HashMap<String, Files>,
    by_partition: PerPartition<OnceLock<Vec<PartitionFile>>>,
}

/// A file that may have rows of a partition.
struct PartitionFile {
    offsets: Range<Offset>,
    /// The greatest end offset of this file and those before it, for binary search.
    max_end: Offset,
    file: usize,
}

impl TableVersion {
    /// Loads the current version. Reuses `earlier`, or its manifests, as far as they are unchanged.
    pub async fn load(
        fetcher: &Fetcher,
        stream: &str,
        filter: &RecordFilter,
        topic: TopicId,
        earlier: Option<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let catalog = &fetcher.shared.catalog;
        let table = catalog.find(stream, topic).await?;
        // A version with an unknown id would match every later topic of this name.
        let topic = match &table {
            Some(table) if topic == TopicId::UNKNOWN => properties::topic_of(table)?,
            _ => topic,
        };
        let location = table.as_ref().and_then(Table::metadata_location).map(str::to_owned);
        if let Some(earlier) = &earlier
            && earlier.location == location
            && earlier.topic == topic
        {
            return Ok(earlier.clone());
        }
        let mut progress = TableProgress::default();
        let mut fields = DiscoveredFields::default();
        let mut manifests = HashMap::new();
        let mut name = catalog.name_of(stream);
        if let Some(table) = &table {
            progress = properties::parse(table, properties::OFFSETS)?;
            fields = DiscoveredFields::load(table, filter)?;
            manifests = read_manifests(table, earlier.as_deref()).await?;
            name = table.identifier().clone();
        }
        let files: Files = manifests.values().flatten().cloned().collect();
        let mut spans = progress.partitions.map(|_, copied| copied.spans());
        let has_delete_files = files.iter().any(|file| file.is_delete_file);
        if !has_delete_files && files.iter().map(|file| file.rows).sum::<u64>() != progress.rows {
            let fetcher = fetcher.clone();
            let files = files.clone();
            let progress = progress.clone();
            spans =
                tokio::task::spawn_blocking(move || remaining_offsets(&fetcher, &files, &progress))
                    .await??;
        }
        let bytes = files.iter().map(|file| file.bytes).sum();
        let schema = fields.into_visible_schema();
        // weir once archived articles under their Avro names. Such rows are renamed as they are read.
        let mut public_schema = None;
        if fetcher.shared.config.uses_schema_registry()
            && table.as_ref().is_some_and(properties::predates_public_names)
        {
            public_schema = articles::public_schema(&schema);
        }
        let has_avro_names = public_schema.is_some();
        let may_use_columns = !has_avro_names && table.as_ref().is_none_or(has_original_columns);
        Ok(Arc::new(Self {
            topic,
            by_partition: spans.map(|_, _| OnceLock::new()),
            archived: Arc::new(ArchivedOffsets {
                table: name.to_string(),
                topic: Some(topic),
                spans,
                epochs: progress.epochs(),
                past_epochs: progress.partitions.map(|_, copied| copied.past_epochs.clone()),
                schema: public_schema.unwrap_or(schema),
                has_avro_names,
                files: files.len(),
                bytes,
            }),
            progress,
            may_use_columns,
            has_delete_files,
            files,
            location,
            manifests,
        }))
    }

    /// Fails if the table has delete files. That only stops reads; weir can still append to it.
    pub fn ensure_readable(&self) -> Result<()> {
        ensure!(
            !self.has_delete_files,
            "the table has delete files, which weir does not apply; rewrite its data files and position deletes"
        );
        Ok(())
    }

    /// Whether the row has not been truncated from the log. Every reader of rows must ask.
    pub(super) fn is_valid(&self, row: &Row) -> bool {
        let copied = self.progress.partitions.get(row.partition);
        copied.is_none_or(|copied| row.offset < copied.valid_until(row.generation))
    }

    /// The files that may hold the partition's records from `start` on, sorted by their minimum
    /// offset.
    pub(super) fn files_from(
        &self,
        partition: Partition,
        start: Offset,
    ) -> impl Iterator<Item = (&Range<Offset>, &Arc<DataFile>)> {
        let entries = self
            .by_partition
            .get(partition)
            .map_or(&[][..], |entries| entries.get_or_init(|| self.index_files(partition)));
        let entries = entries[entries.partition_point(|entry| entry.max_end <= start)..].iter();
        entries
            .filter(move |entry| entry.offsets.end > start)
            .map(|entry| (&entry.offsets, &self.files[entry.file]))
    }

    fn index_files(&self, partition: Partition) -> Vec<PartitionFile> {
        let entries = self.files.iter().enumerate().filter_map(|(file, data)| {
            Some(PartitionFile { offsets: data.offsets_in(partition)?, max_end: Offset(0), file })
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|entry| entry.offsets.start);
        let mut max_end = Offset(0);
        for entry in &mut entries {
            max_end = max_end.max(entry.offsets.end);
            entry.max_end = max_end;
        }
        entries
    }
}

async fn read_manifests(
    table: &Table,
    earlier: Option<&TableVersion>,
) -> Result<HashMap<String, Files>> {
    let Some(snapshot) = table.metadata().current_snapshot() else { return Ok(HashMap::new()) };
    let list = table.manifest_list_reader(snapshot).load().await?;
    let reading: Vec<_> =
        list.entries().iter().map(|manifest| read_manifest(table, manifest, earlier)).collect();
    futures_util::stream::iter(reading).buffer_unordered(MANIFESTS_AT_ONCE).try_collect().await
}

async fn read_manifest(
    table: &Table,
    manifest: &ManifestFile,
    earlier: Option<&TableVersion>,
) -> Result<(String, Files)> {
    let path = manifest.manifest_path.clone();
    if let Some(files) = earlier.and_then(|earlier| earlier.manifests.get(&path)) {
        return Ok((path, files.clone()));
    }
    let manifest = table.manifest_reader().read(manifest).await?;
    let alive = manifest.entries().iter().filter(|entry| entry.is_alive());
    Ok((path, alive.map(|entry| Arc::new(DataFile::new(table, entry))).collect()))
}

/// Finds the offsets that remain after another engine has deleted rows. Blocks.
fn remaining_offsets(
    fetcher: &Fetcher,
    files: &Files,
    progress: &TableProgress,
) -> Result<PerPartition<OffsetSet>> {
    let mut per_file = Vec::new();
    for file in files {
        if file.covered_offsets.get().is_none() {
            let open = fetcher.open(file)?;
            let mut covered_offsets = CoveredOffsets::new();
            for group in 0..open.groups.len() {
                for row in &open.rows(fetcher, group)?.0 {
                    add_span(
                        covered_offsets.entry((row.partition, row.generation)).or_default(),
                        row.covered_offsets(),
                    );
                }
            }
            file.covered_offsets.get_or_init(|| covered_offsets);
        }
        per_file.extend(file.covered_offsets.get());
    }
    Ok(progress.partitions.map(|partition, copied| {
        let covered = per_file
            .iter()
            .flat_map(|covered_offsets| {
                covered_offsets.range((partition, 0)..=(partition, u32::MAX))
            })
            .flat_map(|(&(_, generation), ranges)| {
                let end = copied.valid_until(generation);
                ranges.iter().map(move |range| range.start..range.end.min(end))
            });
        covered.chain([copied.empty_tail()]).collect::<OffsetSet>().intersect(&copied.spans())
    }))
}

/// Appends a range, and merges it with the last one if they are adjacent.
pub(super) fn add_span(ranges: &mut Vec<Range<Offset>>, range: Range<Offset>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

/// Whether every column that the table ever had still exists under the same name.
fn has_original_columns(table: &Table) -> bool {
    let current = table.metadata().current_schema();
    let mut ever = table.metadata().schemas_iter().flat_map(|schema| schema.field_id_to_name_map());
    ever.all(|(id, name)| name == FENCE || current.name_by_field_id(*id) == Some(name))
}
