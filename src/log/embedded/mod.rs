//! The embedded log: durable topics in one fjall database, with a keyspace for each.

mod format;
mod reader;
mod topic;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use parking_lot::{Mutex, RwLock};

use self::format::Definition;
use self::reader::EmbeddedReader;
use self::topic::Topic;
use super::{
    Admin, Cut, Log, LogError, NewRecord, Partition, Purpose, Reader, TopicSnapshot, TopicSpec,
};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct EmbeddedLog {
    database: Database,
    /// Locked while a definition changes.
    catalog: Mutex<Keyspace>,
    topics: RwLock<BTreeMap<String, Arc<Topic>>>,
}

impl From<fjall::Error> for LogError {
    fn from(error: fjall::Error) -> Self {
        Self::Unavailable(match error {
            fjall::Error::Locked => {
                "another weir is using it; stop that one, or give another --data-dir".to_owned()
            }
            fjall::Error::Poisoned => {
                "the embedded log takes no writes after a disk error; mend that and restart weir"
                    .to_owned()
            }
            fjall::Error::Io(error) => format!("the embedded log's disk failed: {error}"),
            error => format!("the embedded log failed: {error}"),
        })
    }
}

impl EmbeddedLog {
    pub fn open(data_dir: &Path) -> Result<Arc<Self>, LogError> {
        let database = Database::builder(data_dir.join("log"))
            .cache_size(16 << 20)
            .max_journaling_size(128 << 20)
            .open()?;
        format::check_version(&database)?;
        let catalog = database.keyspace(format::CATALOG, KeyspaceCreateOptions::default)?;

        let (mut topics, mut keyspaces) = (BTreeMap::new(), Vec::new());
        for entry in catalog.iter() {
            let (name, definition) = entry.into_inner()?;
            let (name, definition) =
                (String::from_utf8_lossy(&name), Definition::decode(&definition)?);
            keyspaces.push(definition.keyspace());
            topics.insert(name.to_string(), Arc::new(Topic::open(&database, &name, definition)?));
        }
        // A crash in the middle of a creation or a deletion leaves a keyspace with no definition.
        for name in database.list_keyspace_names() {
            if name.starts_with(format::TOPIC_PREFIX)
                && !keyspaces.iter().any(|kept| **kept == *name)
            {
                database
                    .delete_keyspace(database.keyspace(&name, KeyspaceCreateOptions::default)?)?;
            }
        }

        let log =
            Arc::new(Self { database, catalog: Mutex::new(catalog), topics: RwLock::new(topics) });
        let weak = Arc::downgrade(&log);
        let upkeep =
            std::thread::Builder::new().name("log-upkeep".to_owned()).spawn(move || keep_up(&weak));
        upkeep.map_err(fjall::Error::Io)?;
        Ok(log)
    }

    fn topic(&self, name: &str) -> Result<Arc<Topic>, LogError> {
        self.topics.read().get(name).cloned().ok_or_else(|| LogError::Missing(name.to_owned()))
    }
}

fn keep_up(log: &Weak<EmbeddedLog>) {
    while let Some(topics) = log.upgrade().map(|log| log.topics.read().clone()) {
        for (name, topic) in topics {
            match topic.apply_retention().and_then(|()| topic.reclaim()) {
                Ok(()) | Err(LogError::Missing(_)) => {}
                Err(error) => tracing::error!(topic = name, %error, "cannot drop old records"),
            }
        }
        std::thread::sleep(UPKEEP_INTERVAL);
    }
}

impl Log for EmbeddedLog {
    fn describe(&self, topic: &str) -> Result<TopicSnapshot, LogError> {
        Ok(self.topic(topic)?.describe())
    }

    fn offsets_at(&self, topic: &str, times_ms: &[(Partition, i64)]) -> Result<Cut, LogError> {
        let topic = self.topic(topic)?;
        let mut found = Cut::new();
        for &(partition, time_ms) in times_ms {
            found.extend(topic.offset_at(partition, time_ms)?.map(|offset| (partition, offset)));
        }
        Ok(found)
    }

    fn append(&self, topic: &str, records: &[NewRecord]) -> Result<(), LogError> {
        self.topic(topic)?.append(records)
    }

    fn reader(&self, topic: &str, _: Purpose) -> Result<Box<dyn Reader>, LogError> {
        Ok(Box::new(EmbeddedReader::new(self.topic(topic)?)))
    }

    fn seek_bytes(&self) -> u64 {
        16 << 10
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }
}

impl Admin for EmbeddedLog {
    fn topics(&self) -> Vec<String> {
        self.topics.read().keys().cloned().collect()
    }

    fn put(&self, name: &str, spec: &TopicSpec) -> Result<(), LogError> {
        let catalog = self.catalog.lock();
        let existing = self.topic(name).ok();
        let mut definition = match &existing {
            Some(topic) => topic.definition(),
            None => Definition::new(spec.partitions.unwrap_or(1)),
        };
        let count = spec.partitions.unwrap_or(definition.partitions);
        if count < definition.partitions {
            let now = definition.partitions;
            return Err(LogError::Refused(format!(
                "partitions: {count} is fewer than the {now} that \"{name}\" has; the count can only grow"
            )));
        }
        definition.partitions = count;
        if let Some(retention) = spec.retention {
            definition.retention_ms = retention.map(|span| span.as_millis() as i64);
        }

        let topic = match &existing {
            Some(topic) => topic.clone(),
            None => Arc::new(Topic::open(&self.database, name, definition)?),
        };
        catalog.insert(name, definition.encode())?;
        self.database.persist(PersistMode::SyncAll)?;
        topic.redefine(definition);
        self.topics.write().insert(name.to_owned(), topic);
        Ok(())
    }

    fn delete_before(&self, topic: &str, cut: &Cut) -> Result<(), LogError> {
        self.topic(topic)?.delete_before(cut)
    }

    fn delete(&self, name: &str) -> Result<(), LogError> {
        let catalog = self.catalog.lock();
        let topic = self.topic(name)?;
        catalog.remove(name)?;
        self.database.persist(PersistMode::SyncAll)?;
        self.topics.write().remove(name);
        topic.delete()
    }
}
