//! The store of derived data: a fjall database in `derived/<format>-<generation>`, with a keyspace
//! for each sidecar. Data that is corrupt or has another format is discarded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fjall::config::PartitioningPolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable, Slice, Snapshot};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::{SummaryCache, summary_cache};
use super::error::StoreError;
use crate::log::{Offset, Partition, PerPartition};

/// The format version. Increase it with any change to what a job stores or how it reads events.
pub const FORMAT: u8 = 1;

/// How long requests may keep a closed database locked, before a new one replaces it.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(60);

const REMOVAL_STEP: usize = 50_000;

static NEXT_CACHE_NUMBER: AtomicU64 = AtomicU64::new(0);

pub struct Store {
    folder: PathBuf,
    state: Mutex<State>,
    cache: Arc<SummaryCache>,
}

#[derive(Default)]
struct State {
    directory: Option<Directory>,
    /// The open database, and the flag that tells its namespaces when it is closed.
    open: Option<(Database, Arc<AtomicBool>)>,
    generation: u64,
    /// When the database was closed after a failed write, until it is open again.
    poisoned_at: Option<Instant>,
}

/// Where the database lives: in the data directory if it can be locked, or else in a temporary one.
enum Directory {
    Locked { _lock: File },
    Temporary(TempDir),
}

/// One sidecar's part of the store.
#[derive(Clone)]
pub struct Namespace {
    database: Database,
    keyspace: Keyspace,
    is_closed: Arc<AtomicBool>,
    is_deleted: Arc<AtomicBool>,
    /// The jobs in whose data requests have found an invalid value.
    damaged_jobs: Arc<Mutex<BTreeSet<u64>>>,
    /// The shared cache, and this namespace's unique number in it.
    cache: (Arc<SummaryCache>, u64),
}

impl Store {
    pub fn new(data_dir: &Path) -> Self {
        Self {
            folder: data_dir.join("derived"),
            state: Mutex::default(),
            cache: Arc::new(summary_cache()),
        }
    }

    /// Opens a sidecar's namespace, and deletes those of the same topic and variant that have
    /// another identity. Blocks.
    pub fn open_namespace(
        &self,
        topic: &str,
        variant: &str,
        identity: &str,
    ) -> Result<Namespace, StoreError> {
        let mut state = self.state.lock();
        let (database, is_closed) = match state.open.clone() {
            Some(open) => open,
            None => {
                let database = self.open(&mut state)?;
                state.open.insert((database, Arc::default())).clone()
            }
        };
        let variant =
            if variant.is_empty() { String::new() } else { format!("_{}", hex_hash(variant)) };
        let prefix = format!("{}{variant}-", hex_hash(topic));
        let name = format!("{prefix}{identity}");
        let keyspace = drop_keyspaces(&database, &prefix, &name)
            .and_then(|()| database.keyspace(&name, keyspace_options));
        let keyspace = keyspace.map_err(StoreError::from).inspect_err(|error| state.fail(error))?;
        Ok(Namespace {
            database,
            keyspace,
            is_closed,
            is_deleted: Arc::default(),
            damaged_jobs: Arc::default(),
            cache: (self.cache.clone(), NEXT_CACHE_NUMBER.fetch_add(1, Ordering::Relaxed)),
        })
    }

    /// Deletes all the namespaces of a topic. Blocks.
    pub fn forget(&self, topic: &str) {
        let mut state = self.state.lock();
        if let Some((database, _)) = &state.open
            && let Err(error) = drop_keyspaces(database, &hex_hash(topic), "")
        {
            state.fail(&error.into());
        }
    }

    /// Deletes one namespace. Blocks.
    pub fn delete(&self, namespace: &Namespace) {
        let mut state = self.state.lock();
        if !namespace.is_current() {
            return;
        }
        namespace.is_deleted.store(true, Ordering::Relaxed);
        if let Err(error) = namespace.database.delete_keyspace(namespace.keyspace.clone()) {
            state.fail(&error.into());
        }
    }

    /// Deals with an error in a namespace that cannot be put down to one job. Blocks.
    pub fn recover(&self, namespace: &Namespace, error: &StoreError) {
        if error.is_temporary() {
            let mut state = self.state.lock();
            if namespace.is_current() {
                state.fail(error);
            }
        } else if namespace.is_current() {
            tracing::warn!(damage = %error, "a topic's indexes and summaries are damaged, and are built anew");
            self.delete(namespace);
        }
    }

    fn open(&self, state: &mut State) -> Result<Database, StoreError> {
        if state.directory.is_none() {
            state.directory = Some(self.lock_directory().or_else(|error| {
                tracing::warn!(
                    path = %self.folder.display(), %error,
                    "indexes and summaries go to a temporary directory, and will not outlast a restart"
                );
                TempDir::with_prefix("weir-derived-").map(Directory::Temporary)
            })?);
        }
        let folder = match &state.directory {
            Some(Directory::Temporary(folder)) => folder.path().to_owned(),
            _ => self.folder.clone(),
        };
        fs::create_dir_all(&folder)?;
        let names: Vec<_> =
            fs::read_dir(&folder)?.flatten().map(|entry| entry.file_name()).collect();
        let found = names.iter().filter_map(|name| {
            name.to_str()?.strip_prefix(&format!("{FORMAT}-"))?.parse::<u32>().ok()
        });
        state.generation = state.generation.max(found.max().unwrap_or(0).into());
        let current = format!("{FORMAT}-{}", state.generation);
        for name in names.iter().filter(|name| **name != *current && *name != "lock") {
            let _ = fs::remove_dir_all(folder.join(name));
        }
        let open = || {
            Database::builder(folder.join(&current))
                .cache_size(16 << 20)
                .max_cached_files(Some(crate::files::max_cached_files()))
                .max_journaling_size(64 << 20)
                .worker_threads(1)
                .open()
        };
        // fjall may panic on corrupt files.
        let opened = std::panic::catch_unwind(open).unwrap_or(Err(fjall::Error::Unrecoverable));
        let error = match opened {
            Ok(database) => {
                if state.poisoned_at.take().is_some() {
                    drop_corrupt_keyspaces(&database);
                }
                return Ok(database);
            }
            Err(fjall::Error::Locked)
                if state.poisoned_at.is_some_and(|when| when.elapsed() < MAX_LOCK_WAIT) =>
            {
                return Err(StoreError::Poisoned);
            }
            // Waiting does not mend files that belong to another user.
            Err(fjall::Error::Io(error)) if error.kind() == ErrorKind::PermissionDenied => {
                StoreError::Corrupt(error.into())
            }
            Err(error) => error.into(),
        };
        state.fail(&error);
        Err(error)
    }

    /// With Kafka as the log, only this lock stops two processes from sharing a data directory.
    fn lock_directory(&self) -> io::Result<Directory> {
        fs::create_dir_all(&self.folder)?;
        let lock = File::create(self.folder.join("lock"))?;
        lock.try_lock().map_err(|_| io::Error::other("another weir is using it"))?;
        Ok(Directory::Locked { _lock: lock })
    }
}

impl State {
    /// Deals with an error of the database as a whole.
    fn fail(&mut self, error: &StoreError) {
        match error {
            StoreError::Io(_) => return,
            StoreError::Poisoned => self.poisoned_at = Some(Instant::now()),
            _ => {
                tracing::warn!(damage = %error, "all indexes and summaries are built anew");
                // A new directory, because handles to this one may still be open.
                self.generation += 1;
                self.poisoned_at = None;
            }
        }
        if let Some((_, is_closed)) = self.open.take() {
            is_closed.store(true, Ordering::Relaxed);
        }
    }
}

/// A file's filter and index are read in small pieces, and only those of the first level stay in
/// memory. Whole ones would outgrow the cache once there are millions of keys.
fn keyspace_options() -> KeyspaceCreateOptions {
    let below_first_level = || PartitioningPolicy::new([false, true]);
    KeyspaceCreateOptions::default()
        .max_memtable_size(8 << 20)
        .filter_block_partitioning_policy(below_first_level())
        .index_block_partitioning_policy(below_first_level())
}

/// A compaction that meets a corrupt file poisons the database too, and would do so again.
fn drop_corrupt_keyspaces(database: &Database) {
    for name in database.list_keyspace_names() {
        let Ok(keyspace) = database.keyspace(&name, KeyspaceCreateOptions::default) else {
            continue;
        };
        let error = keyspace.iter().find_map(|entry| entry.into_inner().err());
        if let Some(error @ StoreError::Corrupt(_)) = error.map(StoreError::from) {
            tracing::warn!(damage = %error, "a topic's indexes and summaries are damaged, and are built anew");
            let _ = database.delete_keyspace(keyspace);
        }
    }
}

fn hex_hash(name: &str) -> String {
    format!("{:016x}", xxh3_64(name.as_bytes()))
}

fn drop_keyspaces(database: &Database, prefix: &str, kept: &str) -> fjall::Result<()> {
    let names = database.list_keyspace_names();
    names.iter().filter(|name| name.starts_with(prefix) && ***name != *kept).try_for_each(|name| {
        database.delete_keyspace(database.keyspace(name, KeyspaceCreateOptions::default)?)
    })
}

/// Builds a key from its owner's id, a letter for its kind, and big-endian parts.
pub fn key(owner: u64, kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut key = Vec::with_capacity(32);
    key.extend(owner.to_be_bytes().into_iter().chain([kind]));
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

pub fn processed_key(job: u64) -> Vec<u8> {
    key(job, b'c', &[])
}

impl Namespace {
    /// False once the namespace has been deleted or the database closed.
    pub fn is_current(&self) -> bool {
        !self.is_closed.load(Ordering::Relaxed)
            && !self.is_deleted.load(Ordering::Relaxed)
            && self.database.keyspace_exists(self.keyspace.name())
    }

    /// Asks the indexer to rebuild these jobs.
    pub fn report_damaged(&self, jobs: &[u64]) {
        self.damaged_jobs.lock().extend(jobs);
    }

    pub fn take_damaged(&self) -> BTreeSet<u64> {
        std::mem::take(&mut self.damaged_jobs.lock())
    }

    /// Stops using cached values. Call it when a job's keys may get other values.
    pub fn forget_cached(&mut self) {
        self.cache.1 = NEXT_CACHE_NUMBER.fetch_add(1, Ordering::Relaxed);
    }

    /// Deletes a job's data in steps, since it may not fit in memory. Its processed ranges go first,
    /// so what a crash leaves behind counts for nothing.
    pub fn remove_job(&self, job: u64) -> Result<(), StoreError> {
        let mut writes = self.write();
        writes.remove(&processed_key(job));
        for pair in writes.before.prefix(&job.to_be_bytes()) {
            writes.remove(&pair?.0);
            if writes.changes.len() == REMOVAL_STEP {
                std::mem::replace(&mut writes, self.write()).commit()?;
            }
        }
        writes.commit()
    }

    pub fn read(&self) -> StoreSnapshot {
        StoreSnapshot {
            snapshot: self.database.snapshot(),
            keyspace: self.keyspace.clone(),
            cache: self.cache.clone(),
            hidden: Vec::new(),
        }
    }

    pub fn write(&self) -> WriteBatch {
        WriteBatch { namespace: self.clone(), before: self.read(), changes: BTreeMap::new() }
    }
}

/// A consistent view of a namespace. Every call may block.
#[derive(Clone)]
pub struct StoreSnapshot {
    snapshot: Snapshot,
    cache: (Arc<SummaryCache>, u64),
    keyspace: Keyspace,
    hidden: Vec<Partition>,
}

type KeyValue = Result<(Slice, Slice), StoreError>;

impl StoreSnapshot {
    /// A view in which no job has processed these partitions.
    pub fn without(self, hidden: Vec<Partition>) -> Self {
        Self { hidden, ..self }
    }

    /// The offsets that a job's stored results reflect.
    pub fn processed(&self, job: u64) -> Result<PerPartition<Range<Offset>>, StoreError> {
        let mut processed: PerPartition<Range<Offset>> = self.load(&processed_key(job))?;
        for &partition in &self.hidden {
            *processed.entry(partition) = Range::default();
        }
        Ok(processed)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Slice>, StoreError> {
        Ok(self.snapshot.get(&self.keyspace, key)?)
    }

    /// Like `get`, for a small value that will never change.
    pub fn get_cached(&self, key: Vec<u8>) -> Result<Option<Slice>, StoreError> {
        let (cache, namespace_number) = &self.cache;
        let cache_key = (*namespace_number, key);
        if let Some(value) = cache.get(&cache_key) {
            return Ok(Some(value));
        }
        let value = self.get(&cache_key.1)?;
        if let Some(value) = &value {
            // A copy, because the store's slice keeps a whole block of its file in memory.
            cache.insert(cache_key, Slice::new(value));
        }
        Ok(value)
    }

    pub fn load<T: DeserializeOwned + Default>(&self, key: &[u8]) -> Result<T, StoreError> {
        Ok(self
            .get(key)?
            .map(|bytes| postcard::from_bytes(&bytes))
            .transpose()?
            .unwrap_or_default())
    }

    pub fn range(&self, keys: Range<Vec<u8>>) -> impl Iterator<Item = KeyValue> + use<> {
        self.snapshot.range(&self.keyspace, keys).map(|entry| Ok(entry.into_inner()?))
    }

    pub fn prefix(&self, prefix: &[u8]) -> impl Iterator<Item = KeyValue> + use<> {
        self.snapshot.prefix(&self.keyspace, prefix).map(|entry| Ok(entry.into_inner()?))
    }
}

/// Changes that are committed atomically.
pub struct WriteBatch {
    namespace: Namespace,
    pub before: StoreSnapshot,
    changes: BTreeMap<Vec<u8>, Option<Slice>>,
}

impl WriteBatch {
    /// Reads a key, including this batch's uncommitted changes.
    pub fn get(&self, key: &[u8]) -> Result<Option<Slice>, StoreError> {
        self.changes.get(key).map_or_else(|| self.before.get(key), |change| Ok(change.clone()))
    }

    pub fn load<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        Ok(self.get(key)?.map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
    }

    pub fn put(&mut self, key: Vec<u8>, value: &[u8]) {
        self.changes.insert(key, Some(value.into()));
    }

    pub fn save(&mut self, key: Vec<u8>, value: &impl Serialize) -> Result<(), StoreError> {
        self.put(key, &postcard::to_stdvec(value)?);
        Ok(())
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.changes.insert(key.to_vec(), None);
    }

    pub fn remove_range(&mut self, keys: Range<Vec<u8>>) -> Result<(), StoreError> {
        self.changes.range_mut(keys.clone()).for_each(|(_, change)| *change = None);
        for pair in self.before.range(keys) {
            let (key, _) = pair?;
            self.remove(&key);
        }
        Ok(())
    }

    /// Does not sync to disk. A power cut loses the latest commits whole, and they are computed
    /// again.
    pub fn commit(self) -> Result<(), StoreError> {
        let Namespace { database, keyspace, .. } = &self.namespace;
        let mut batch = database.batch().durability(Some(PersistMode::Buffer));
        for (key, change) in self.changes {
            match change {
                Some(value) => batch.insert(keyspace, key, value),
                None => batch.remove(keyspace, key),
            }
        }
        Ok(batch.commit()?)
    }
}

#[cfg(test)]
mod tests;
