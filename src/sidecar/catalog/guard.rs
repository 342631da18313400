//! Reads and writes a catalog's files and its metadata topic, under the catalog's lock.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Catalog, Entries, FORMAT, SUMMARIES_PARTITION};
use crate::log::{self, Entry, LogError, Offset, Partition, TopicId};

const ENTRIES_PARTITION: Partition = Partition(0);
/// Written at each start, to find out whether weir may write.
const PROBE_KEY: &str = "about";

#[derive(Default)]
pub struct State {
    /// `None` until the files have been read.
    local: Option<Entries>,
    /// The entries in the metadata topic.
    shared: Entries,
    /// Entries of a deleted metadata topic whose keys have not appeared in its replacement.
    orphans: Entries,
    /// The metadata topic's id when it was last seen, and the next offset to read.
    read_position: Option<(TopicId, Offset)>,
    is_writable: bool,
    is_unreadable: bool,
}

/// While it is held, the catalog is refreshed and nothing else in this process can change it.
pub struct CatalogGuard<'a> {
    catalog: &'a Catalog,
    state: tokio::sync::MutexGuard<'a, State>,
}

impl<'a> CatalogGuard<'a> {
    pub(super) async fn acquire(catalog: &'a Catalog) -> Result<Self, LogError> {
        let mut guard = Self { catalog, state: catalog.state.lock().await };
        guard.read().await?;
        Ok(guard)
    }

    pub(super) fn drop_orphans(&mut self) {
        self.state.orphans.clear();
        self.publish_entries();
    }

    pub(super) async fn erase(&mut self) -> Result<bool, LogError> {
        if self.state.read_position.is_some() {
            match self.catalog.metadata_topic.call(|log, name| log.delete(name)).await {
                Ok(()) | Err(LogError::Denied(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let had_entries = !self.catalog.entries().is_empty();
        *self.state = State { local: Some(Entries::new()), ..State::default() };
        self.publish_entries();
        Ok(had_entries)
    }

    /// Stores a value durably, or removes its key.
    pub async fn set(&mut self, key: &str, value: Option<Bytes>) -> Result<(), LogError> {
        if self.ensure_topic().await?.is_some() {
            return self.write(vec![(key.to_owned(), value)]).await;
        }
        if value.is_none() && self.state.shared.contains_key(key) {
            let name = &self.catalog.metadata_topic.name;
            return Err(LogError::Refused(format!(
                "that is stored in the topic \"{name}\", which this replica may not write; use one that may"
            )));
        }
        self.set_local(key, value).await
    }

    async fn set_local(&mut self, key: &str, value: Option<Bytes>) -> Result<(), LogError> {
        let folder = self.catalog.folder.clone();
        let name = key.to_owned();
        let stored = value.clone();
        log::blocking(move || folder.set(&name, stored.as_deref())).await?;
        self.state.orphans.remove(key);
        apply(self.state.local.get_or_insert_default(), key.to_owned(), value);
        self.publish_entries();
        Ok(())
    }

    async fn read(&mut self) -> Result<(), LogError> {
        if self.state.local.is_none() {
            let folder = self.catalog.folder.clone();
            self.state.local = Some(log::blocking(move || folder.read()).await?);
            self.publish_entries();
            if self.catalog.metadata_topic.context.log.metadata_topics().is_some()
                && self.catalog.metadata_topic.client().is_none()
            {
                tracing::info!(
                    topic = &*self.catalog.metadata_topic.name,
                    "metadata is kept locally (kafka.local_metadata)"
                );
            }
        }
        if !self.state.is_unreadable {
            match self.read_metadata_topic().await {
                Err(LogError::Denied(cause)) => {
                    self.state.is_unreadable = true;
                    self.catalog.mark_denied(&cause);
                }
                outcome => outcome?,
            }
        }
        self.catalog.is_loaded.store(true, Ordering::Release);
        Ok(())
    }

    async fn read_metadata_topic(&mut self) -> Result<(), LogError> {
        let reader = self.catalog.reader(ENTRIES_PARTITION).await?;
        let state = &mut *self.state;
        let seen = reader.as_ref().map(|reader| reader.metadata_topic_id);
        if state.read_position.map(|(id, _)| id) != seen {
            // The metadata topic is new or was deleted. Keep its old entries for the next one.
            state.orphans.append(&mut state.shared);
            state.read_position = seen.map(|id| (id, Offset(0)));
            state.is_writable = false;
        }
        let (Some(mut reader), Some((id, position))) = (reader, state.read_position) else {
            return Ok(());
        };
        reader.skip_to(position);
        let mut has_changed = false;
        while let Some(entries) = reader.next().await? {
            for Entry { key, value, .. } in entries {
                // Ignore values in a newer format.
                let value = value.filter(|value| value.starts_with(FORMAT));
                state.orphans.remove(&key);
                apply(&mut state.shared, key, value.map(|value| value.slice(FORMAT.len()..)));
                has_changed = true;
            }
        }
        state.read_position = Some((id, reader.position()));
        if has_changed {
            self.publish_entries();
        }
        Ok(())
    }

    pub(super) async fn ensure_topic(&mut self) -> Result<Option<TopicId>, LogError> {
        if self.catalog.metadata_topic.client().is_none() || self.catalog.is_denied() {
            return Ok(None);
        }
        if !self.state.is_writable {
            match self.prepare_topic().await {
                Err(LogError::Denied(cause)) => self.catalog.mark_denied(&cause),
                outcome => outcome?,
            }
        }
        if !self.state.is_writable {
            return Ok(None);
        }
        Ok(self.state.read_position.map(|(id, _)| id))
    }

    /// Creates or checks the metadata topic, and moves local and orphaned entries into it.
    async fn prepare_topic(&mut self) -> Result<(), LogError> {
        let metadata_topic = &self.catalog.metadata_topic;
        if self.state.read_position.is_none() {
            metadata_topic.call(|log, name| log.create(name, SUMMARIES_PARTITION.0 + 1)).await?;
            let deadline = Instant::now() + metadata_topic.context.config.timeouts.lookup.0;
            while (self.read_metadata_topic().await.is_err() || self.state.read_position.is_none())
                && Instant::now() < deadline
            {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            self.read_metadata_topic().await?;
        } else {
            metadata_topic.call(|log, name| log.check(name)).await?;
        }
        let local = self.state.local.clone().unwrap_or_default();
        let absent = self
            .state
            .orphans
            .iter()
            .chain(&local)
            .filter(|(key, _)| !self.state.shared.contains_key(*key));
        let mut changes: Vec<_> =
            absent.map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        changes.push((
            PROBE_KEY.to_owned(),
            Some(Bytes::from_static(b"\"weir keeps a stream's metadata here\"")),
        ));
        self.write(changes).await?;
        for key in local.keys() {
            self.set_local(key, None).await?;
        }
        self.state.is_writable = true;
        Ok(())
    }

    async fn write(&mut self, changes: Vec<(String, Option<Bytes>)>) -> Result<(), LogError> {
        let entries = changes.into_iter().map(|(key, value)| Entry {
            partition: ENTRIES_PARTITION,
            key,
            value: value.map(|value| [FORMAT, &value].concat().into()),
        });
        let entries: Vec<Entry> = entries.collect();
        self.catalog.metadata_topic.call(move |log, name| log.write(name, &entries)).await?;
        self.read_metadata_topic().await
    }

    /// Updates what `Catalog::entries` returns. Local entries override shared ones.
    fn publish_entries(&self) {
        let all = self
            .state
            .orphans
            .iter()
            .chain(&self.state.shared)
            .chain(self.state.local.iter().flatten());
        *self.catalog.merged_entries.lock() =
            Arc::new(all.map(|(key, value)| (key.clone(), value.clone())).collect());
    }
}

fn apply(entries: &mut Entries, key: String, value: Option<Bytes>) {
    match value {
        Some(value) => entries.insert(key, value),
        None => entries.remove(&key),
    };
}
