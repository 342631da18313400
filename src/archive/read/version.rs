//! One version of a table: its data files, and the offsets that they account for.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt};
use iceberg::spec::ManifestFile;
use iceberg::table::Table;

use super::bytes::Fetcher;
use super::data_file::{DataFile, Outline};
use crate::archive::error::Result;
use crate::archive::ledger::{self, Fields, Ledger};
use crate::articles;
use crate::event::Gate;
use crate::history::Holdings;
use crate::log::{Offset, Partition, PerPartition, Spans, TopicId};

const MANIFESTS_AT_ONCE: usize = 16;

type Files = Vec<Arc<DataFile>>;

pub struct Version {
    pub topic: TopicId,
    pub holdings: Arc<Holdings>,
    pub committed_ms: i64,
    /// Whether the typed columns agree with the events, so that queries may read them instead.
    pub(super) may_use_columns: bool,
    pub(super) files: Files,
    has_delete_files: bool,
    location: Option<String>,
    /// Manifests never change, so the next version reads only new ones.
    manifests: HashMap<String, Files>,
    by_partition: PerPartition<OnceLock<Vec<Listed>>>,
}

/// A file that may have rows of a partition.
struct Listed {
    offsets: Range<Offset>,
    /// The greatest end offset of this file and those before it, for binary search.
    reach: Offset,
    file: usize,
}

impl Version {
    /// Loads the current version. Reuses `earlier`, or its manifests, as far as they are unchanged.
    pub async fn load(
        fetcher: &Fetcher,
        stream: &str,
        gate: &Gate,
        topic: TopicId,
        earlier: Option<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let catalog = &fetcher.shared.catalog;
        let table = catalog.find(stream, topic).await?;
        let location = table.as_ref().and_then(Table::metadata_location).map(str::to_owned);
        if let Some(earlier) = &earlier
            && earlier.location == location
            && earlier.topic == topic
        {
            return Ok(earlier.clone());
        }
        let mut ledger = Ledger::default();
        let mut fields = Fields::default();
        let mut manifests = HashMap::new();
        let mut name = catalog.name_of(stream);
        if let Some(table) = &table {
            ledger = ledger::property(table, ledger::OFFSETS)?;
            fields = Fields::of(table, gate)?;
            manifests = read_manifests(table, earlier.as_deref()).await?;
            name = table.identifier().clone();
        }
        let files: Files = manifests.values().flatten().cloned().collect();
        let mut spans = ledger.partitions.map(|_, trail| trail.spans());
        let has_delete_files = files.iter().any(|file| file.is_deletes);
        if !has_delete_files && files.iter().map(|file| file.rows).sum::<u64>() != ledger.rows {
            let fetcher = fetcher.clone();
            let files = files.clone();
            let ledger = ledger.clone();
            spans = tokio::task::spawn_blocking(move || audit(&fetcher, &files, &ledger)).await??;
        }
        let bytes = files.iter().map(|file| file.bytes).sum();
        let schema = fields.into_shown();
        // weir once archived articles under their Avro names. Such rows are renamed as they are read.
        let mut public_schema = None;
        if fetcher.shared.config.uses_schema_registry()
            && table.as_ref().is_some_and(ledger::predates_public_names)
        {
            public_schema = articles::public_schema(&schema);
        }
        let has_avro_names = public_schema.is_some();
        let may_use_columns = !has_avro_names && table.as_ref().is_none_or(has_own_columns);
        Ok(Arc::new(Self {
            topic,
            by_partition: spans.map(|_, _| OnceLock::new()),
            holdings: Arc::new(Holdings {
                table: name.to_string(),
                spans,
                schema: public_schema.unwrap_or(schema),
                has_avro_names,
                files: files.len(),
                bytes,
            }),
            committed_ms: ledger.committed_ms,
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

    /// The files that may hold the partition's records from `start` on, sorted by their minimum
    /// offset.
    pub(super) fn files_from(
        &self,
        partition: Partition,
        start: Offset,
    ) -> impl Iterator<Item = (&Range<Offset>, &Arc<DataFile>)> {
        let listed = self
            .by_partition
            .get(partition)
            .map_or(&[][..], |listed| listed.get_or_init(|| self.list(partition)));
        let listed = listed[listed.partition_point(|listed| listed.reach <= start)..].iter();
        listed
            .filter(move |listed| listed.offsets.end > start)
            .map(|listed| (&listed.offsets, &self.files[listed.file]))
    }

    fn list(&self, partition: Partition) -> Vec<Listed> {
        let listed = self.files.iter().enumerate().filter_map(|(file, data)| {
            Some(Listed { offsets: data.offsets_in(partition)?, reach: Offset(0), file })
        });
        let mut listed: Vec<_> = listed.collect();
        listed.sort_by_key(|listed| listed.offsets.start);
        let mut reach = Offset(0);
        for listed in &mut listed {
            reach = reach.max(listed.offsets.end);
            listed.reach = reach;
        }
        listed
    }
}

async fn read_manifests(
    table: &Table,
    earlier: Option<&Version>,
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
    earlier: Option<&Version>,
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
fn audit(fetcher: &Fetcher, files: &Files, ledger: &Ledger) -> Result<PerPartition<Spans>> {
    let mut outlines = Vec::new();
    for file in files {
        if file.outline.get().is_none() {
            let open = fetcher.open(file)?;
            let mut outline = Outline::new();
            for group in 0..open.groups.len() {
                for row in &open.rows(fetcher, group)?.0 {
                    add_span(outline.entry(row.partition).or_default(), row.covers());
                }
            }
            file.outline.get_or_init(|| outline);
        }
        outlines.extend(file.outline.get());
    }
    Ok(ledger.partitions.map(|partition, trail| {
        let covered =
            outlines.iter().filter_map(|outline| outline.get(&partition)).flatten().cloned();
        covered.chain([trail.empty_end()]).collect::<Spans>().intersect(&trail.spans())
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
fn has_own_columns(table: &Table) -> bool {
    let current = table.metadata().current_schema();
    let mut ever = table.metadata().schemas_iter().flat_map(|schema| schema.field_id_to_name_map());
    ever.all(|(id, name)| current.name_by_field_id(*id) == Some(name))
}
