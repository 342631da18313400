//! Owns the database: opens it safely, records each write in the checkpoint, and reopens it after
//! a disk error.
//!
//! Lock order: `database`, `writer`, `health`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fjall::OwnedWriteBatch;
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};

use super::checkpoint::{Checkpoint, LastWrite, TopicCheckpoint, Watermarks};
use super::database::{Database, disk_error};
use super::format::{Bounds, Definition};
use super::inspection::Inspection;
use super::{disk, journal};
use crate::log::{LogError, Partition, PerPartition};

/// Reopening pauses reads, so a disk that keeps failing is not tried more often.
const REOPEN_INTERVAL: Duration = Duration::from_secs(5);

pub struct Store {
    folder: PathBuf,
    /// `None` after a reopening has failed. fjall closes only when its last handle is dropped, so
    /// no handle may outlive the read guard that it came from.
    database: RwLock<Option<Database>>,
    /// Held across a commit, so that the checkpoint follows the journal's order.
    writer: Mutex<Writer>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Writer {
    checkpoint: Checkpoint,
    file: Option<Arc<File>>,
    needs_sync: bool,
    /// A lower bound on the sequence number of a batch whose commit failed.
    failed_seqno: Option<u64>,
}

#[derive(Default)]
struct Health {
    /// While this is set, writes are refused.
    write_error: Option<LogError>,
    full_disk: Option<LogError>,
    reopened_at: Option<Instant>,
}

impl Store {
    pub fn open(folder: PathBuf) -> Result<Self, LogError> {
        let (database, checkpoint) = open_checked(&folder, None)?;
        let store = Self {
            folder,
            database: RwLock::new(Some(database)),
            writer: Mutex::new(Writer { checkpoint, ..Writer::default() }),
            health: Mutex::default(),
        };
        // On a full disk, weir still starts and serves reads.
        store.save_checkpoint(&mut store.writer.lock());
        Ok(store)
    }

    pub fn database(&self) -> Result<MappedRwLockReadGuard<'_, Database>, LogError> {
        RwLockReadGuard::try_map(self.database.read(), Option::as_ref).map_err(|_| {
            self.stall().unwrap_or(LogError::Unavailable("the embedded log is closed".to_owned()))
        })
    }

    /// Why writes fail, or are about to.
    pub fn stall(&self) -> Option<LogError> {
        let health = self.health.lock();
        health.write_error.clone().or(health.full_disk.clone())
    }

    pub fn check_writable(&self) -> Result<(), LogError> {
        self.health.lock().write_error.clone().map_or(Ok(()), Err)
    }

    /// Commits a batch that changes these bounds of a topic.
    pub fn commit(
        &self,
        database: &Database,
        batch: OwnedWriteBatch,
        name: &str,
        moved: &BTreeMap<Partition, Bounds>,
    ) -> Result<(), LogError> {
        let (Some(&first), Some(&last)) = (moved.keys().next(), moved.keys().next_back()) else {
            return Ok(());
        };
        let writer = &mut *self.writer.lock();
        self.commit_batch(writer, database, batch)?;
        if let Some(topic) = writer.checkpoint.topics.get_mut(name) {
            for (&partition, bounds) in moved {
                topic.partitions[partition] = bounds.into();
            }
        }
        writer.needs_sync = true;
        if let Some(file) = &writer.file
            && let Err(error) = writer.checkpoint.save_in_place(file, name, first, last)
        {
            // The batch is durable, so only later writes fail.
            self.fail(disk_error(error));
        }
        Ok(())
    }

    /// Creates a topic, or changes its definition.
    pub fn define(&self, name: &str, definition: Definition) -> Result<(), LogError> {
        self.check_writable()?;
        let database = self.database()?;
        database.open_keyspace(definition.id)?;
        let mut batch = database.batch();
        batch.insert(&database.catalog, name, definition.encode());
        let writer = &mut *self.writer.lock();
        self.commit_batch(writer, &database, batch)?;
        let new = TopicCheckpoint { definition, partitions: PerPartition::default() };
        let topic = writer.checkpoint.topics.entry(name.to_owned()).or_insert(new);
        topic.definition = definition;
        topic.partitions.grow(definition.partitions, Watermarks::default);
        self.save_checkpoint(writer);
        Ok(())
    }

    pub fn delete(&self, name: &str, id: u64) -> Result<(), LogError> {
        let database = self.database()?;
        let mut batch = database.batch();
        batch.remove(&database.catalog, name);
        let writer = &mut *self.writer.lock();
        self.check_writable()?;
        // The checkpoint goes first: after a crash, a topic that only it lists counts as lost.
        let mut without = writer.checkpoint.clone();
        without.topics.remove(name);
        without.save(&self.folder).map_err(|error| self.fail(disk_error(error)))?;
        self.commit_batch(writer, &database, batch)?;
        writer.checkpoint.topics.remove(name);
        self.save_checkpoint(writer);
        if let Err(error) = database.delete_keyspace(id) {
            tracing::warn!(topic = name, %error, "a deleted topic's files stay until the next start");
        }
        Ok(())
    }

    fn commit_batch(
        &self,
        writer: &mut Writer,
        database: &Database,
        batch: OwnedWriteBatch,
    ) -> Result<(), LogError> {
        self.check_writable()?;
        let mut journal = writer.checkpoint.last_write.journal;
        while journal::path(&self.folder, journal + 1).exists() {
            journal += 1;
        }
        let seqno = database.fjall.seqno();
        if let Err(error) = batch.commit() {
            writer.failed_seqno = Some(seqno);
            return Err(self.fail(error.into()));
        }
        writer.checkpoint.last_write = LastWrite { journal, next_seqno: seqno + 1 };
        Ok(())
    }

    fn save_checkpoint(&self, writer: &mut Writer) {
        writer.file = match writer.checkpoint.save(&self.folder) {
            Ok(file) => Some(Arc::new(file)),
            Err(error) => {
                self.fail(disk_error(error));
                None
            }
        };
    }

    /// Refuses writes until the database is reopened.
    pub fn fail(&self, error: LogError) -> LogError {
        let mut health = self.health.lock();
        if health.write_error.is_none() {
            tracing::error!(%error, "the embedded log takes no writes until its disk works again");
        }
        health.write_error = Some(error.clone());
        error
    }

    /// Syncs the checkpoint, notices disk errors, and recovers from them. Call about once a second.
    pub fn maintain(&self) {
        let full_disk = disk::check_space(&self.folder, disk::FULL_BELOW_BYTES).err();
        self.health.lock().full_disk = full_disk;
        let mut outcome = Ok(());
        if self.check_writable().is_ok() {
            outcome = self.database().and_then(|database| database.check_writable());
            outcome = outcome.and_then(|()| self.sync_checkpoint().map_err(disk_error));
        } else if self.health.lock().reopened_at.is_none_or(|at| at.elapsed() >= REOPEN_INTERVAL) {
            // Reads go on for as long as the probe fails.
            outcome = disk::probe(&self.folder).and_then(|()| self.reopen());
        }
        if let Err(error) = outcome {
            self.fail(error);
        }
    }

    fn sync_checkpoint(&self) -> io::Result<()> {
        let mut writer = self.writer.lock();
        let needs_sync = std::mem::take(&mut writer.needs_sync);
        let file = writer.file.clone();
        drop(writer);
        match file {
            Some(file) if needs_sync => file.sync_data(),
            _ => Ok(()),
        }
    }

    fn reopen(&self) -> Result<(), LogError> {
        // New readers queue behind this, so give up if an old one is slow.
        let Some(mut open) = self.database.try_write_for(Duration::from_secs(1)) else {
            return Ok(());
        };
        let writer = &mut *self.writer.lock();
        self.health.lock().reopened_at = Some(Instant::now());
        *open = None;
        let (database, checkpoint) = open_checked(&self.folder, Some(writer))?;
        // Topics keep their state in memory throughout.
        if checkpoint.topics != writer.checkpoint.topics {
            let problem = "the embedded log's files changed while it was closed; restart weir";
            return Err(LogError::Unavailable(problem.to_owned()));
        }
        *open = Some(database);
        let file = Some(Arc::new(checkpoint.save(&self.folder).map_err(disk_error)?));
        *writer = Writer { checkpoint, file, ..Writer::default() };
        self.health.lock().write_error = None;
        tracing::info!("the embedded log takes writes again");
        Ok(())
    }
}

/// Opens the database unless it has lost acknowledged writes, and describes what it holds.
/// `before` is this process's state, if it has had the database open.
fn open_checked(
    folder: &Path,
    before: Option<&Writer>,
) -> Result<(Database, Checkpoint), LogError> {
    let mut acknowledged = Checkpoint::default();
    let mut last_write = LastWrite::default();
    if let Some(mut inspection) = Inspection::of(folder)? {
        if let Some(damage) = inspection.damage() {
            return Err(needs_repair(folder, &damage));
        }
        // As it closes, fjall writes out the batch that failed. The publisher was told 503, and
        // would store it twice by retrying. If the checkpoint is newer, another weir has run.
        if let Some(Writer { failed_seqno: Some(failed), checkpoint: ours, .. }) = before
            && let Some(stored) = &inspection.checkpoint
            && stored.last_write.next_seqno <= ours.last_write.next_seqno
            && inspection.last_write().next_seqno > *failed
            && let Some(journal) =
                inspection.journals.iter_mut().rfind(|journal| !journal.batches.is_empty())
        {
            journal.drop_last_batch().map_err(disk_error)?;
        }
        last_write = inspection.last_write();
        acknowledged = inspection.checkpoint.take().unwrap_or_default();
    } else if before.is_some() {
        return Err(LogError::Unavailable("the embedded log's files are gone".to_owned()));
    }

    let database = Database::open(folder)?;
    let topics = database.topics()?;
    let keyspace_ids = database.keyspace_ids();
    for (name, expected) in &acknowledged.topics {
        let id = expected.definition.id;
        let is_intact = match topics.get(name).filter(|topic| topic.definition.id == id) {
            Some(found) => expected.partitions.iter().all(|(partition, expected)| {
                found.partitions.get(partition).is_some_and(|found| found.end >= expected.end)
            }),
            // A weir that keeps no checkpoint may have deleted it.
            None => !keyspace_ids.contains(&id),
        };
        if !is_intact {
            return Err(needs_repair(folder, &format!("\"{name}\" lacks acknowledged writes")));
        }
    }
    // A crash in the middle of a creation or a deletion leaves a keyspace with no definition.
    for id in keyspace_ids {
        if !topics.values().any(|topic| topic.definition.id == id) {
            database.delete_keyspace(id)?;
        }
    }
    Ok((database, Checkpoint { last_write, topics }))
}

fn needs_repair(folder: &Path, damage: &str) -> LogError {
    let data_dir = folder.parent().unwrap_or(folder).display();
    LogError::Unavailable(format!(
        "the embedded log is damaged: {damage}; restore it from a backup, or run `weir repair --data-dir {data_dir}` to keep what is readable"
    ))
}
