//! What users have stored about a topic: small values under text keys.
//!
//! They live in the first partition of the companion topic, or else in local files. Local entries
//! move to the companion once it can be written.

mod local;
mod reader;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

use self::local::Folder;
pub use self::local::erase as erase_local;
use self::reader::CompanionReader;
use super::Workshop;
use crate::log::{self, COMPANION_PREFIX, Companions, Entry, LogError, Offset, Partition, TopicId};

const ENTRIES: Partition = Partition(0);
pub const SUMMARIES: Partition = Partition(1);
/// Starts every stored value.
const FORMAT: &[u8] = b"1\n";
/// Written at each start, which shows whether weir may write.
const PROBE: &str = "about";

pub type Entries = BTreeMap<String, Bytes>;

pub struct Catalog {
    link: Link,
    folder: Folder,
    /// Held across each exchange with the log.
    state: tokio::sync::Mutex<State>,
    view: Mutex<Arc<Entries>>,
    is_loaded: AtomicBool,
    was_tried: tokio::sync::OnceCell<()>,
    is_denied: AtomicBool,
}

#[derive(Clone)]
struct Link {
    workshop: Arc<Workshop>,
    name: Arc<str>,
}

#[derive(Default)]
struct State {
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

impl Link {
    fn companions(&self) -> Option<&dyn Companions> {
        self.workshop.log.companions().filter(|_| !self.workshop.config.kafka.local_metadata)
    }

    async fn call(
        &self,
        call: impl FnOnce(&dyn Companions, &str) -> Result<(), LogError> + Send + 'static,
    ) -> Result<(), LogError> {
        let link = self.clone();
        log::blocking(move || link.companions().map_or(Ok(()), |log| call(log, &link.name))).await
    }
}

impl Catalog {
    pub fn new(workshop: Arc<Workshop>, topic: &str) -> Self {
        Self {
            folder: Folder::new(&workshop.config.data_dir, topic),
            link: Link { workshop, name: format!("{COMPANION_PREFIX}{topic}").into() },
            state: Default::default(),
            view: Mutex::default(),
            is_loaded: AtomicBool::new(false),
            was_tried: Default::default(),
            is_denied: AtomicBool::new(false),
        }
    }

    /// As last read.
    pub fn entries(&self) -> Arc<Entries> {
        self.view.lock().clone()
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded.load(Ordering::Acquire)
    }

    /// Only the first callers wait, and none fails: a stream must flow without its companion.
    pub async fn try_first_load(&self) {
        let load = async || {
            if let Err(error) = self.refresh().await {
                tracing::warn!(topic = &*self.link.name, %error, "starting without the metadata topic");
            }
        };
        self.was_tried.get_or_init(load).await;
    }

    /// Reads all that any replica has written so far.
    pub async fn refresh(&self) -> Result<Turn<'_>, LogError> {
        let mut turn = Turn { catalog: self, state: self.state.lock().await };
        turn.read().await?;
        Ok(turn)
    }

    /// Makes the companion if there is none, and returns its identity if weir may write to it.
    pub async fn establish(&self) -> Result<Option<TopicId>, LogError> {
        self.refresh().await?.establish().await
    }

    /// `None` if there is no companion.
    pub async fn reader(&self, partition: Partition) -> Result<Option<CompanionReader>, LogError> {
        CompanionReader::open(&self.link, partition).await
    }

    /// Writes straight to the companion. Blocks.
    pub fn send(&self, entries: &[Entry]) -> Result<(), LogError> {
        let companions =
            self.link.companions().filter(|_| !entries.is_empty() && !self.is_denied());
        companions.map_or(Ok(()), |log| log.write(&self.link.name, entries))
    }

    /// For while the topic is gone: if the companion goes too, another replica has erased it.
    pub async fn follow_erasure(&self) -> Result<(), LogError> {
        let mut turn = self.refresh().await?;
        turn.state.orphans.clear();
        turn.show();
        Ok(())
    }

    /// Forgets every entry and deletes the companion. Returns whether there was anything.
    pub async fn erase(&self) -> Result<bool, LogError> {
        let mut turn = self.refresh().await?;
        if turn.state.companion.is_some() {
            match self.link.call(|log, name| log.delete(name)).await {
                Ok(()) | Err(LogError::Denied(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let had_entries = !self.entries().is_empty();
        *turn.state = State { local: Some(Entries::new()), ..State::default() };
        turn.show();
        Ok(had_entries)
    }

    fn is_denied(&self) -> bool {
        self.is_denied.load(Ordering::Relaxed)
    }

    fn deny(&self, cause: &str) {
        if !self.is_denied.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                topic = &*self.link.name,
                cause,
                "weir cannot write to the metadata topic, so metadata is kept locally, for this replica alone"
            );
        }
    }
}

impl Turn<'_> {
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

    async fn establish(&mut self) -> Result<Option<TopicId>, LogError> {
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
