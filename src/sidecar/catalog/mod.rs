//! What users have stored about a topic: small values under text keys.
//!
//! They live in the first partition of the companion topic, or else in local files. Local entries
//! move to the companion once it can be written.

mod local;
mod reader;
mod turn;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use self::local::Folder;
pub use self::local::erase as erase_local;
use self::reader::CompanionReader;
use self::turn::{State, Turn};
use super::Workshop;
use crate::log::{self, Companions, Entry, LogError, Partition, TopicId};

pub const SUMMARIES: Partition = Partition(1);
/// Starts every stored value.
const FORMAT: &[u8] = b"1\n";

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
        let name = format!("{}{topic}", workshop.config.kafka.metadata_prefix).into();
        Self {
            folder: Folder::new(&workshop.config.data_dir, topic),
            link: Link { workshop, name },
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
        Turn::begin(self).await
    }

    /// Makes the companion if there is none, and returns its identity if weir may write to it.
    pub async fn establish(&self) -> Result<Option<TopicId>, LogError> {
        self.refresh().await?.establish().await
    }

    /// `None` if there is no companion.
    pub async fn reader(&self, partition: Partition) -> Result<Option<CompanionReader>, LogError> {
        CompanionReader::open(&self.link, partition).await
    }

    /// Whether the companion takes a record of this size. Blocks.
    pub fn takes(&self, bytes: usize) -> bool {
        self.link.workshop.log.record_limit_below(&self.link.name, bytes).is_none()
    }

    /// Writes straight to the companion. Blocks.
    pub fn send(&self, entries: &[Entry]) -> Result<(), LogError> {
        let companions =
            self.link.companions().filter(|_| !entries.is_empty() && !self.is_denied());
        companions.map_or(Ok(()), |log| log.write(&self.link.name, entries))
    }

    /// For while the topic is gone: if the companion goes too, another replica has erased it.
    pub async fn follow_erasure(&self) -> Result<(), LogError> {
        self.refresh().await.map(|mut turn| turn.drop_orphans())
    }

    /// Forgets every entry and deletes the companion. Returns whether there was anything.
    pub async fn erase(&self) -> Result<bool, LogError> {
        self.refresh().await?.erase().await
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
