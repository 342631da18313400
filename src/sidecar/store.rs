//! The store of derived data: a fjall database in `derived/<format>-<generation>`, with a keyspace
//! for each sidecar. Data that is unreadable or has another format is discarded.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode, Readable, Slice, Snapshot};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::{SummaryCache, summary_cache};
use crate::log::LogError;

/// The format version. Increase it with any change to what a job stores or how it reads events.
pub const FORMAT: u8 = 1;

/// The store could not be read or written. The caller discards and rebuilds the derived data.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

macro_rules! store_error_from {
    ($($error:ty),+) => {$(
        impl From<$error> for StoreError {
            fn from(error: $error) -> Self {
                Self(error.to_string())
            }
        }
    )+};
}
store_error_from!(fjall::Error, postcard::Error, std::io::Error, tokio::task::JoinError);

impl From<StoreError> for LogError {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(format!("indexes and summaries are being built anew: {error}"))
    }
}

pub struct Store {
    folder: PathBuf,
    state: Mutex<State>,
    cache: Arc<SummaryCache>,
}

#[derive(Default)]
struct State {
    directory: Option<Directory>,
    /// The open database, and the flag that tells its namespaces when it is discarded.
    open: Option<(Database, Arc<AtomicBool>)>,
    generation: u64,
    namespaces_opened: u64,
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
    is_discarded: Arc<AtomicBool>,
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
        let (database, is_discarded) = match state.open.clone() {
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
        let options = || KeyspaceCreateOptions::default().max_memtable_size(8 << 20);
        let keyspace = drop_keyspaces(&database, &prefix, &name)
            .and_then(|()| database.keyspace(&name, options));
        if keyspace.is_err() {
            state.discard();
        }
        let keyspace = keyspace?;
        state.namespaces_opened += 1;
        Ok(Namespace {
            database,
            keyspace,
            is_discarded,
            cache: (self.cache.clone(), state.namespaces_opened),
        })
    }

    /// Deletes all the namespaces of a topic. Blocks.
    pub fn forget(&self, topic: &str) {
        let mut state = self.state.lock();
        if let Some((database, _)) = &state.open
            && drop_keyspaces(database, &hex_hash(topic), "").is_err()
        {
            state.discard();
        }
    }

    /// Discards the whole database, unless `damaged` is already out of date.
    pub fn discard(&self, damaged: &Namespace, error: &StoreError) {
        let mut state = self.state.lock();
        if damaged.is_current() {
            tracing::warn!(damage = %error, "indexes and summaries are damaged, and are built anew");
            state.discard();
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
                .max_journaling_size(64 << 20)
                .worker_threads(1)
                .open()
        };
        // fjall may panic on corrupt files.
        let opened = std::panic::catch_unwind(open).unwrap_or(Err(fjall::Error::Unrecoverable));
        if opened.is_err() {
            state.discard();
        }
        Ok(opened?)
    }

    /// With Kafka as the log, only this lock stops two processes from sharing a data directory.
    fn lock_directory(&self) -> std::io::Result<Directory> {
        fs::create_dir_all(&self.folder)?;
        let lock = File::create(self.folder.join("lock"))?;
        lock.try_lock().map_err(|_| std::io::Error::other("another weir is using it"))?;
        Ok(Directory::Locked { _lock: lock })
    }
}

impl State {
    /// The next generation gets a new directory, because handles to this one may still be open.
    fn discard(&mut self) {
        self.generation += 1;
        if let Some((_, is_discarded)) = self.open.take() {
            is_discarded.store(true, Ordering::Relaxed);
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

impl Namespace {
    /// False once the namespace has been deleted or the database discarded.
    pub fn is_current(&self) -> bool {
        !self.is_discarded.load(Ordering::Relaxed)
            && self.database.keyspace_exists(self.keyspace.name())
    }

    pub fn read(&self) -> StoreSnapshot {
        StoreSnapshot {
            snapshot: self.database.snapshot(),
            keyspace: self.keyspace.clone(),
            cache: self.cache.clone(),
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
}

type KeyValue = Result<(Slice, Slice), StoreError>;

impl StoreSnapshot {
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
