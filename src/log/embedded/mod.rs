//! The embedded log: durable topics in one fjall database, with a keyspace for each.

mod checkpoint;
mod database;
mod disk;
mod format;
mod inspection;
mod journal;
mod reader;
mod repair;
mod store;
#[cfg(test)]
mod tests;
mod topic;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use self::format::Definition;
use self::reader::EmbeddedReader;
pub use self::repair::{RepairReport, repair};
use self::store::Store;
use self::topic::Topic;
use super::Offset;
use super::{
    Admin, Cut, Log, LogError, NewRecord, Partition, Purpose, Reader, TopicSnapshot, TopicSpec,
};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct EmbeddedLog {
    store: Arc<Store>,
    /// Locked while a definition changes.
    catalog: Mutex<()>,
    topics: RwLock<BTreeMap<String, Arc<Topic>>>,
}

impl EmbeddedLog {
    /// Fails if acknowledged writes are missing. [`repair()`] then makes the log usable again.
    pub fn open(data_dir: &Path) -> Result<Arc<Self>, LogError> {
        let log = Arc::new(Self::load(data_dir)?);
        let weak = Arc::downgrade(&log);
        let upkeep =
            std::thread::Builder::new().name("log-upkeep".to_owned()).spawn(move || keep_up(&weak));
        upkeep.map_err(database::disk_error)?;
        Ok(log)
    }

    fn load(data_dir: &Path) -> Result<Self, LogError> {
        let store = Arc::new(Store::open(data_dir.join(format::FOLDER))?);
        let definitions = store.database()?.definitions()?;
        let mut topics = BTreeMap::new();
        for (name, definition) in definitions {
            let topic = Topic::open(store.clone(), &name, definition)?;
            topics.insert(name, Arc::new(topic));
        }
        Ok(Self { store, catalog: Mutex::new(()), topics: RwLock::new(topics) })
    }

    fn drop_old_records(&self) {
        let topics = self.topics.read().clone();
        for (name, topic) in topics {
            match topic.apply_retention().and_then(|()| topic.reclaim()) {
                Ok(()) | Err(LogError::Missing(_)) => {}
                Err(error) => tracing::error!(topic = name, %error, "cannot drop old records"),
            }
        }
    }

    fn topic(&self, name: &str) -> Result<Arc<Topic>, LogError> {
        self.topics.read().get(name).cloned().ok_or_else(|| LogError::Missing(name.to_owned()))
    }
}

fn keep_up(log: &Weak<EmbeddedLog>) {
    while let Some(log) = log.upgrade() {
        log.store.maintain();
        if log.store.check_writable().is_ok() {
            log.drop_old_records();
        }
        drop(log);
        std::thread::sleep(UPKEEP_INTERVAL);
    }
}

impl Log for EmbeddedLog {
    fn topics(&self) -> Result<Vec<String>, LogError> {
        Ok(self.topics.read().keys().cloned().collect())
    }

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

    fn stall(&self, _topic: &str) -> Option<LogError> {
        self.store.stall()
    }

    fn lost_offsets(&self, topic: &str) -> Vec<(Partition, Range<Offset>)> {
        self.topic(topic).map(|topic| topic.lost.clone()).unwrap_or_default()
    }

    fn seek_bytes(&self) -> u64 {
        16 << 10
    }

    fn may_compact(&self) -> bool {
        false
    }

    fn admin(&self) -> Option<&dyn Admin> {
        Some(self)
    }
}

impl Admin for EmbeddedLog {
    fn put(&self, name: &str, spec: &TopicSpec) -> Result<(), LogError> {
        let _catalog = self.catalog.lock();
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

        // weir puts the declared streams at each start, which must work on a full disk.
        if existing.as_ref().is_some_and(|topic| topic.definition() == definition) {
            return Ok(());
        }
        self.store.check_writable()?;
        let topic = match &existing {
            Some(topic) => topic.clone(),
            None => Arc::new(Topic::open(self.store.clone(), name, definition)?),
        };
        self.store.define(name, definition)?;
        topic.redefine(definition);
        self.topics.write().insert(name.to_owned(), topic);
        Ok(())
    }

    fn delete_before(&self, topic: &str, cut: &Cut) -> Result<(), LogError> {
        self.topic(topic)?.delete_before(cut)
    }

    fn delete(&self, name: &str) -> Result<(), LogError> {
        let _catalog = self.catalog.lock();
        self.topic(name)?.delete()?;
        self.topics.write().remove(name);
        Ok(())
    }
}
