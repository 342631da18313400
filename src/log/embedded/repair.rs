//! Makes a damaged log usable again. Every intact batch is kept, every end offset is restored, and
//! the offsets that have no record any more are stored as lost.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use fjall::{Keyspace, OwnedWriteBatch};

use super::checkpoint::{self, Checkpoint, Watermarks};
use super::database::{Database, disk_error};
use super::format::{self, Bounds, Definition, Version};
use super::inspection::{Inspection, REPAIR_MARKER};
use super::journal;
use crate::event::time::now_ms;
use crate::files::write_atomically;
use crate::log::{LogError, Offset, Partition};

/// The least that a record takes in the journal: an item's header, its key and an empty record.
const MIN_RECORD_BYTES: u64 = 21 + 13 + 12;
/// The marker is this, which is its format, and the margin in decimal.
const MARKER_PREFIX: &str = "1\n";

#[derive(Debug, Default)]
pub struct RepairReport {
    /// What kept weir from starting.
    pub damage: Option<String>,
    /// Where the files are as they were found.
    pub backup: Option<PathBuf>,
    /// How far every end offset was moved on, because the true ones are unknown.
    pub margin: u64,
    pub lost: Vec<(String, Partition, Range<Offset>)>,
}

/// May be run again after an interruption.
pub fn repair(data_dir: &Path) -> Result<RepairReport, LogError> {
    let folder = data_dir.join(format::FOLDER);
    let inspect = || -> Result<Inspection, LogError> {
        Inspection::of(&folder)?.ok_or(LogError::Refused("there is no embedded log".to_owned()))
    };
    let mut inspection = inspect()?;
    let mut report = RepairReport { damage: inspection.damage(), ..RepairReport::default() };
    if report.damage.is_some() {
        let backup = data_dir.join(format!("log-damaged-{}", now_ms()));
        save_copies(&inspection, &folder, &backup).map_err(disk_error)?;
        report.backup = Some(backup);
        report.margin = repair_journals(&inspection, &folder).map_err(disk_error)?;
    }
    let acknowledged = inspection.checkpoint.take();
    drop(inspection);

    let database = Database::open(&folder)?;
    for (name, definition) in restore_catalog(&database, acknowledged.as_ref())? {
        let expected = acknowledged.as_ref().and_then(|checkpoint| checkpoint.topics.get(&name));
        let expected = expected.filter(|topic| topic.definition.id == definition.id);
        let keyspace = database.open_keyspace(definition.id)?;
        let known = database.lost(definition.id)?;
        for (partition, &bounds) in database.bounds(definition)?.iter() {
            let expected = expected.and_then(|topic| topic.partitions.get(partition).copied());
            let bounds = restore_bounds(bounds, expected.unwrap_or_default(), report.margin);
            let mut batch = database.batch();
            batch.insert(&keyspace, format::bounds_key(partition), bounds.encode());
            let mut holes = find_holes(&keyspace, partition, bounds)?;
            holes.retain(|hole| {
                !known.iter().any(|(other, lost)| {
                    *other == partition && lost.start <= hole.start && hole.end <= lost.end
                })
            });
            if !holes.is_empty() {
                format::require_version(&database.fjall, Version::Repaired, &mut batch)?;
                store_holes(&mut batch, &keyspace, partition, bounds, &holes)?;
            }
            batch.commit()?;
            report.lost.extend(holes.into_iter().map(|hole| (name.clone(), partition, hole)));
        }
    }
    let topics = database.topics()?;
    drop(database);

    let inspection = inspect()?;
    Checkpoint { last_write: inspection.last_write(), topics }.save(&folder).map_err(disk_error)?;
    if report.damage.is_some() {
        fs::remove_file(folder.join(REPAIR_MARKER)).map_err(disk_error)?;
        sync(&folder).map_err(disk_error)?;
    }
    Ok(report)
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn save_copies(inspection: &Inspection, folder: &Path, backup: &Path) -> io::Result<()> {
    fs::create_dir(backup)?;
    let journals = inspection.journals.iter().map(|journal| journal.path.clone());
    for path in journals.chain([folder.join(checkpoint::FILE_NAME)]) {
        if let Some(name) = path.file_name()
            && path.try_exists()?
        {
            fs::copy(&path, backup.join(name))?;
            sync(&backup.join(name))?;
        }
    }
    sync(backup)?;
    sync(&backup.join(".."))
}

/// Returns how many records the dropped bytes may have held beyond the checkpoint.
fn repair_journals(inspection: &Inspection, folder: &Path) -> io::Result<u64> {
    // The marker keeps weir from starting, and keeps the margin, once the evidence is gone.
    let marker = folder.join(REPAIR_MARKER);
    let mut margin = inspection.uncovered_bytes() / MIN_RECORD_BYTES;
    if marker.try_exists()? {
        let earlier = decode_marker(&fs::read_to_string(&marker)?);
        let unknown = || io::Error::other(format!("log/{REPAIR_MARKER} has an unknown format"));
        margin = margin.max(earlier.ok_or_else(unknown)?);
    }
    write_atomically(&marker, format!("{MARKER_PREFIX}{margin}").as_bytes())?;

    for journal in &inspection.journals {
        if !journal.unreadable().is_empty() {
            journal.drop_unreadable()?;
        }
    }
    // Without a journal, fjall would restart its sequence numbers below those in its tables.
    if inspection.journals.is_empty() {
        write_atomically(&journal::path(folder, 0), &[])?;
    }
    Ok(margin)
}

fn decode_marker(text: &str) -> Option<u64> {
    text.strip_prefix(MARKER_PREFIX)?.parse().ok()
}

/// Redoes the creations, changes and deletions of topics that were lost.
fn restore_catalog(
    database: &Database,
    acknowledged: Option<&Checkpoint>,
) -> Result<BTreeMap<String, Definition>, LogError> {
    let stored = database.definitions()?;
    let keyspace_ids = database.keyspace_ids();
    let mut restored = stored.clone();
    // A deletion removes the keyspace, which does not go through the journal.
    restored.retain(|_, definition| keyspace_ids.contains(&definition.id));
    if let Some(checkpoint) = acknowledged {
        for (name, topic) in &checkpoint.topics {
            let id = topic.definition.id;
            if keyspace_ids.contains(&id) || stored.get(name).is_some_and(|stored| stored.id == id)
            {
                restored.insert(name.clone(), topic.definition);
            }
        }
    } else {
        // The name is lost. Without a definition, the next start would delete the records.
        for id in keyspace_ids {
            if !restored.values().any(|definition| definition.id == id) {
                restored.insert(
                    format!("recovered-{id:016x}"),
                    Definition { id, ..Definition::new(1) },
                );
            }
        }
    }

    let mut batch = database.batch();
    for (name, definition) in &mut restored {
        if let Some(stored) = stored.get(name).filter(|stored| stored.id == definition.id) {
            definition.partitions = definition.partitions.max(stored.partitions);
        }
        let keyspace = database.open_keyspace(definition.id)?;
        if let Some(last) = keyspace.prefix(format::BOUNDS_PREFIX).next_back() {
            let written = format::decode_partition(&last.key()?)?;
            definition.partitions = definition.partitions.max(written.0 + 1);
        }
        batch.insert(&database.catalog, name.as_str(), definition.encode());
    }
    for name in stored.keys().filter(|name| !restored.contains_key(*name)) {
        batch.remove(&database.catalog, name.as_str());
    }
    batch.commit()?;
    Ok(restored)
}

fn restore_bounds(found: Bounds, expected: Watermarks, margin: u64) -> Bounds {
    let mut greatest_stamp = found.greatest_stamp.max(expected.greatest_stamp);
    if margin > 0 {
        // The lost stamps are unknown too. A client that starts at any past time must get the gap.
        greatest_stamp = greatest_stamp.max(now_ms() as u64);
    }
    Bounds {
        purged: found.purged,
        start: found.start.max(expected.start),
        end: Offset(found.end.max(expected.end).0 + margin),
        greatest_stamp,
    }
}

fn find_holes(
    keyspace: &Keyspace,
    partition: Partition,
    bounds: Bounds,
) -> Result<Vec<Range<Offset>>, LogError> {
    let mut holes = Vec::new();
    let mut next = bounds.start;
    for entry in keyspace.range(
        format::record_key(partition, bounds.start)..format::record_key(partition, bounds.end),
    ) {
        let offset = format::decode_offset(&entry.key()?)?;
        if next < offset {
            holes.push(next..offset);
        }
        next = offset.next();
    }
    if next < bounds.end {
        holes.push(next..bounds.end);
    }
    Ok(holes)
}

/// Also makes a lookup by time stop at a hole, if the record that it wants may have been there.
fn store_holes(
    batch: &mut OwnedWriteBatch,
    keyspace: &Keyspace,
    partition: Partition,
    bounds: Bounds,
    holes: &[Range<Offset>],
) -> Result<(), LogError> {
    for hole in holes {
        batch.insert(keyspace, format::lost_key(partition, hole.start), hole.end.0.to_be_bytes());
    }
    let mut starts = holes.iter().map(|hole| hole.start).peekable();
    for entry in
        keyspace.range(format::time_key(partition, 0)..=format::time_key(partition, u64::MAX))
    {
        let (key, offset) = entry.into_inner()?;
        let offset = format::decode_offset(&offset)?;
        if let Some(start) = starts.next_if(|start| *start <= offset) {
            batch.insert(keyspace, key, start.0.to_be_bytes());
            while starts.next_if(|start| *start <= offset).is_some() {}
        }
    }
    let greatest = format::time_key(partition, bounds.greatest_stamp);
    if let Some(start) = starts.next()
        && !keyspace.contains_key(greatest)?
    {
        batch.insert(keyspace, greatest, start.0.to_be_bytes());
    }
    Ok(())
}
