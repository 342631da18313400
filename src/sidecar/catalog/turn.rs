//! One exchange with a catalog's files and its companion.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Catalog, Entries, FORMAT, SUMMARIES};
use crate::log::{self, Entry, LogError, Offset, Partition, TopicId};

const ENTRIES: Partition = Partition(0);
/// Written at each start, which shows whether weir may write.
const PROBE: &str = "about";

#[derive(Default)]
pub struct State {
    /// `None` until the files have been read.
    local: Option<Entries>,
    shared: Entries,
    /// What a deleted companion held, and the next one has not had a word on.
    orphans: Entries,
    /// The companion as last seen, and how far it has been read.
    companion: Option<(TopicId, Offset)>,
    is_writable: bool,
    is_unreadable: bool,
}

/// Proof that the catalog is fresh, and that nobody in this process changes it meanwhile.
pub struct Turn<'a> {
    catalog: &'a Catalog,
    state: tokio::sync::MutexGuard<'a, State>,
}

impl<'a> Turn<'a> {
    pub(super) async fn begin(catalog: &'a Catalog) -> Result<Self, LogError> {
        let mut turn = Self { catalog, state: catalog.state.lock().await };
        turn.read().await.map(|()| turn)
    }

    pub(super) fn drop_orphans(&mut self) {
        self.state.orphans.clear();
        self.show();
    }

    pub(super) async fn erase(&mut self) -> Result<bool, LogError> {
        if self.state.companion.is_some() {
            match self.catalog.link.call(|log, name| log.delete(name)).await {
                Ok(()) | Err(LogError::Denied(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let had_entries = !self.catalog.entries().is_empty();
        *self.state = State { local: Some(Entries::new()), ..State::default() };
        self.show();
        Ok(had_entries)
    }

    /// Stores a value durably, or removes its key.
    pub async fn set(&mut self, key: &str, value: Option<Bytes>) -> Result<(), LogError> {
        if self.establish().await?.is_some() {
            return self.write(vec![(key.to_owned(), value)]).await;
        }
        if value.is_none() && self.state.shared.contains_key(key) {
            let name = &self.catalog.link.name;
            return Err(LogError::Refused(format!(
                "that is stored in the topic \"{name}\", which this replica may not write; use one that may"
            )));
        }
        self.set_local(key, value).await
    }

    async fn set_local(&mut self, key: &str, value: Option<Bytes>) -> Result<(), LogError> {
        let (folder, name, stored) = (self.catalog.folder.clone(), key.to_owned(), value.clone());
        log::blocking(move || folder.set(&name, stored.as_deref())).await?;
        self.state.orphans.remove(key);
        apply(self.state.local.get_or_insert_default(), key.to_owned(), value);
        self.show();
        Ok(())
    }

    async fn read(&mut self) -> Result<(), LogError> {
        if self.state.local.is_none() {
            let folder = self.catalog.folder.clone();
            self.state.local = Some(log::blocking(move || folder.read()).await?);
            self.show();
            if self.catalog.link.workshop.log.companions().is_some()
                && self.catalog.link.companions().is_none()
            {
                tracing::info!(
                    topic = &*self.catalog.link.name,
                    "metadata is kept locally (kafka.local_metadata)"
                );
            }
        }
        if !self.state.is_unreadable {
            match self.read_companion().await {
                Err(LogError::Denied(cause)) => {
                    self.state.is_unreadable = true;
                    self.catalog.deny(&cause);
                }
                outcome => outcome?,
            }
        }
        self.catalog.is_loaded.store(true, Ordering::Release);
        Ok(())
    }

    async fn read_companion(&mut self) -> Result<(), LogError> {
        let reader = self.catalog.reader(ENTRIES).await?;
        let (state, seen) = (&mut *self.state, reader.as_ref().map(|reader| reader.companion));
        if state.companion.map(|(id, _)| id) != seen {
            // Someone has deleted the companion. What it held goes into the next one.
            state.orphans.append(&mut state.shared);
            (state.companion, state.is_writable) = (seen.map(|id| (id, Offset(0))), false);
        }
        let (Some(mut reader), Some((id, position))) = (reader, state.companion) else {
            return Ok(());
        };
        reader.skip_to(position);
        let mut has_changed = false;
        while let Some(entries) = reader.next().await? {
            for Entry { key, value, .. } in entries {
                // A value in a later format is not this weir's to read.
                let value = value.filter(|value| value.starts_with(FORMAT));
                state.orphans.remove(&key);
                apply(&mut state.shared, key, value.map(|value| value.slice(FORMAT.len()..)));
                has_changed = true;
            }
        }
        state.companion = Some((id, reader.position()));
        if has_changed {
            self.show();
        }
        Ok(())
    }

    pub(super) async fn establish(&mut self) -> Result<Option<TopicId>, LogError> {
        if self.catalog.link.companions().is_none() || self.catalog.is_denied() {
            return Ok(None);
        }
        if !self.state.is_writable {
            match self.move_in().await {
                Err(LogError::Denied(cause)) => self.catalog.deny(&cause),
                outcome => outcome?,
            }
        }
        Ok(self.state.companion.filter(|_| self.state.is_writable).map(|(id, _)| id))
    }

    async fn move_in(&mut self) -> Result<(), LogError> {
        let link = &self.catalog.link;
        if self.state.companion.is_none() {
            link.call(|log, name| log.create(name, SUMMARIES.0 + 1)).await?;
            let deadline = Instant::now() + link.workshop.config.timeouts.lookup.0;
            while (self.read_companion().await.is_err() || self.state.companion.is_none())
                && Instant::now() < deadline
            {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            self.read_companion().await?;
        } else {
            link.call(|log, name| log.check(name)).await?;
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
            PROBE.to_owned(),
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
            partition: ENTRIES,
            key,
            value: value.map(|value| [FORMAT, &value].concat().into()),
        });
        let entries: Vec<Entry> = entries.collect();
        self.catalog.link.call(move |log, name| log.write(name, &entries)).await?;
        self.read_companion().await
    }

    fn show(&self) {
        let all = self
            .state
            .orphans
            .iter()
            .chain(&self.state.shared)
            .chain(self.state.local.iter().flatten());
        *self.catalog.view.lock() =
            Arc::new(all.map(|(key, value)| (key.clone(), value.clone())).collect());
    }
}

fn apply(entries: &mut Entries, key: String, value: Option<Bytes>) {
    match value {
        Some(value) => entries.insert(key, value),
        None => entries.remove(&key),
    };
}
