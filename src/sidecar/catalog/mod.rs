//! The catalog holds what users have stored about a topic, as small values under text keys.
//!
//! Entries live in the first partition of the metadata topic, or else in local files. Local entries
//! move to the metadata topic once it is writable.

mod guard;
mod local;
mod reader;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use self::guard::{CatalogGuard, State};
use self::local::LocalStore;
pub use self::local::erase as erase_local;
use self::reader::MetadataTopicReader;
use super::SidecarContext;
use crate::log::{self, Entry, LogError, MetadataTopics, Partition, TopicId};

pub const SUMMARIES_PARTITION: Partition = Partition(1);
/// The format version, which starts every stored value.
const FORMAT: &[u8] = b"1\n";

pub type Entries = BTreeMap<String, Bytes>;

pub struct Catalog {
    metadata_topic: MetadataTopic,
    folder: LocalStore,
    /// Locked for the whole of each read or write of the metadata topic.
    state: tokio::sync::Mutex<State>,
    merged_entries: Mutex<Arc<Entries>>,
    is_loaded: AtomicBool,
    first_load: tokio::sync::OnceCell<()>,
    is_denied: AtomicBool,
}

#[derive(Clone)]
struct MetadataTopic {
    context: Arc<SidecarContext>,
    name: Arc<str>,
}

impl MetadataTopic {
    /// `None` if the log has no metadata topics, or config keeps metadata local.
    fn client(&self) -> Option<&dyn MetadataTopics> {
        if self.context.config.kafka.local_metadata {
            None
        } else {
            self.context.log.metadata_topics()
        }
    }

    async fn call(
        &self,
        call: impl FnOnce(&dyn MetadataTopics, &str) -> Result<(), LogError> + Send + 'static,
    ) -> Result<(), LogError> {
        let metadata_topic = self.clone();
        log::blocking(move || {
            metadata_topic.client().map_or(Ok(()), |log| call(log, &metadata_topic.name))
        })
        .await
    }
}

impl Catalog {
    pub fn new(context: Arc<SidecarContext>, topic: &str) -> Self {
        let name = format!("{}{topic}", context.config.kafka.metadata_prefix).into();
        Self {
            folder: LocalStore::new(&context.config.data_dir, topic),
            metadata_topic: MetadataTopic { context, name },
            state: Default::default(),
            merged_entries: Mutex::default(),
            is_loaded: AtomicBool::new(false),
            first_load: Default::default(),
            is_denied: AtomicBool::new(false),
        }
    }

    /// The entries as of the last refresh.
    pub fn entries(&self) -> Arc<Entries> {
        self.merged_entries.lock().clone()
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded.load(Ordering::Acquire)
    }

    /// Tries once to load the catalog; callers wait only for that attempt. It never fails, because
    /// a stream must work without its metadata topic.
    pub async fn try_first_load(&self) {
        let load = async || {
            if let Err(error) = self.refresh().await {
                tracing::warn!(topic = &*self.metadata_topic.name, %error, "starting without the metadata topic");
            }
        };
        self.first_load.get_or_init(load).await;
    }

    /// Locks the catalog and reads everything that any replica has written so far.
    pub async fn refresh(&self) -> Result<CatalogGuard<'_>, LogError> {
        CatalogGuard::acquire(self).await
    }

    /// Creates the metadata topic if it is missing, and returns its id if weir may write to it.
    pub async fn ensure_topic(&self) -> Result<Option<TopicId>, LogError> {
        self.refresh().await?.ensure_topic().await
    }

    /// `None` if there is no metadata topic.
    pub async fn reader(
        &self,
        partition: Partition,
    ) -> Result<Option<MetadataTopicReader>, LogError> {
        MetadataTopicReader::open(&self.metadata_topic, partition).await
    }

    /// Whether the metadata topic accepts a record of this size. Blocks.
    pub fn accepts_record_size(&self, bytes: usize) -> bool {
        self.metadata_topic
            .context
            .log
            .record_limit_below(&self.metadata_topic.name, bytes)
            .is_none()
    }

    /// Writes directly to the metadata topic, without taking the lock. Blocks.
    pub fn send(&self, entries: &[Entry]) -> Result<(), LogError> {
        if let Some(client) = self.metadata_topic.client()
            && !entries.is_empty()
            && !self.is_denied()
        {
            return client.write(&self.metadata_topic.name, entries);
        }
        Ok(())
    }

    /// Called while the topic is missing. If its metadata topic disappears too, another replica has
    /// deleted it on purpose, so its entries are dropped.
    pub async fn notice_deletion(&self) -> Result<(), LogError> {
        self.refresh().await?.drop_orphans();
        Ok(())
    }

    /// Drops every entry and deletes the metadata topic. Returns whether there were entries.
    pub async fn erase(&self) -> Result<bool, LogError> {
        self.refresh().await?.erase().await
    }

    fn is_denied(&self) -> bool {
        self.is_denied.load(Ordering::Relaxed)
    }

    fn mark_denied(&self, cause: &str) {
        if !self.is_denied.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                topic = &*self.metadata_topic.name,
                cause,
                "weir cannot write to the metadata topic, so metadata is kept locally, for this replica alone"
            );
        }
    }
}
