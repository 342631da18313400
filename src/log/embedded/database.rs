//! The open fjall database and its keyspaces.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::path::Path;

use fjall::{Keyspace, KeyspaceCreateOptions, KvSeparationOptions, OwnedWriteBatch, PersistMode};
use parking_lot::RwLock;

use super::checkpoint::TopicCheckpoint;
use super::format::{self, Bounds, Definition};
use crate::log::{LogError, Offset, Partition, PerPartition};

pub struct Database {
    pub fjall: fjall::Database,
    pub catalog: Keyspace,
    /// By topic id.
    keyspaces: RwLock<HashMap<u64, Keyspace>>,
}

pub fn disk_error(error: io::Error) -> LogError {
    LogError::Unavailable(format!("the embedded log's disk failed: {error}"))
}

impl From<fjall::Error> for LogError {
    fn from(error: fjall::Error) -> Self {
        Self::Unavailable(match error {
            fjall::Error::Locked => {
                "another weir is using it; stop that one, or give another --data-dir".to_owned()
            }
            fjall::Error::Poisoned => {
                "the embedded log's disk failed during a flush or compaction".to_owned()
            }
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => {
                return disk_error(error);
            }
            error => format!("the embedded log failed: {error}"),
        })
    }
}

impl Database {
    /// This truncates a damaged journal, so inspect the folder first.
    pub fn open(folder: &Path) -> Result<Self, LogError> {
        let fjall = fjall::Database::builder(folder)
            .cache_size(16 << 20)
            .max_cached_files(Some(crate::files::max_cached_files()))
            .max_journaling_size(128 << 20)
            .open()?;
        format::check_version(&fjall)?;
        let catalog = fjall.keyspace(format::CATALOG, KeyspaceCreateOptions::default)?;
        Ok(Self { fjall, catalog, keyspaces: RwLock::default() })
    }

    pub fn batch(&self) -> OwnedWriteBatch {
        self.fjall.batch().durability(Some(PersistMode::SyncData))
    }

    /// After an I/O error, also in the background, fjall takes no writes until it is reopened.
    pub fn check_writable(&self) -> Result<(), LogError> {
        Ok(self.fjall.persist(PersistMode::Buffer)?)
    }

    pub fn definitions(&self) -> Result<BTreeMap<String, Definition>, LogError> {
        let mut definitions = BTreeMap::new();
        for entry in self.catalog.iter() {
            let (name, definition) = entry.into_inner()?;
            definitions
                .insert(String::from_utf8_lossy(&name).into(), Definition::decode(&definition)?);
        }
        Ok(definitions)
    }

    /// Opens every topic's keyspace.
    pub fn topics(&self) -> Result<BTreeMap<String, TopicCheckpoint>, LogError> {
        let mut topics = BTreeMap::new();
        for (name, definition) in self.definitions()? {
            let partitions = self.bounds(definition)?.map(|_, bounds| bounds.into());
            topics.insert(name, TopicCheckpoint { definition, partitions });
        }
        Ok(topics)
    }

    pub fn keyspace(&self, id: u64) -> Option<Keyspace> {
        self.keyspaces.read().get(&id).cloned()
    }

    /// Creates it if need be.
    pub fn open_keyspace(&self, id: u64) -> Result<Keyspace, LogError> {
        let keyspace = self.fjall.keyspace(&format::keyspace_name(id), || {
            // Compaction then moves keys, and leaves article bodies where they are.
            let blobs = KvSeparationOptions::default().separation_threshold(4096);
            KeyspaceCreateOptions::default()
                .max_memtable_size(16 << 20)
                .with_kv_separation(Some(blobs))
        })?;
        self.keyspaces.write().insert(id, keyspace.clone());
        Ok(keyspace)
    }

    /// The ids of the topics that have a keyspace.
    pub fn keyspace_ids(&self) -> Vec<u64> {
        self.fjall.list_keyspace_names().iter().filter_map(|name| format::topic_id(name)).collect()
    }

    pub fn delete_keyspace(&self, id: u64) -> Result<(), LogError> {
        let keyspace = self.open_keyspace(id)?;
        self.keyspaces.write().remove(&id);
        Ok(self.fjall.delete_keyspace(keyspace)?)
    }

    pub fn bounds(&self, definition: Definition) -> Result<PerPartition<Bounds>, LogError> {
        let keyspace = self.open_keyspace(definition.id)?;
        let bounds = (0..definition.partitions).map(|partition| {
            match keyspace.get(format::bounds_key(Partition(partition)))? {
                Some(stored) => Bounds::decode(&stored),
                None => Ok(Bounds::default()),
            }
        });
        bounds.collect()
    }

    /// The offsets that a repair found to be lost.
    pub fn lost(&self, id: u64) -> Result<Vec<(Partition, Range<Offset>)>, LogError> {
        let mut lost = Vec::new();
        for entry in self.open_keyspace(id)?.prefix(format::LOST_PREFIX) {
            let (key, to) = entry.into_inner()?;
            let offsets = format::decode_offset(&key)?..format::decode_offset(&to)?;
            lost.push((format::decode_partition(&key)?, offsets));
        }
        Ok(lost)
    }
}
