//! The sidecar follows a topic and derives its schema, indexes, summaries and current state.
//!
//! Derived data may lag or be lost. Data that users wrote is kept in the [`Catalog`].

mod cache;
mod catalog;
mod coverage;
mod definitions;
mod discovered;
mod discovery;
mod epochs;
mod error;
mod exchange;
pub mod index;
mod indexer;
mod job;
mod job_set;
mod metadata_sync;
mod metrics;
mod payload;
mod pins;
mod processor;
mod progress;
mod revision;
mod stalls;
pub mod state;
mod state_keys;
mod store;
pub mod summary;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedMutexGuard, watch};
use tokio_stream::StreamExt;
use tokio_util::sync::CancellationToken;

use self::catalog::Catalog;
use self::coverage::ArchiveState;
pub use self::definitions::DeclaredSettings;
pub use self::error::StoreError;
use self::index::Transformer;
pub use self::job::{Job, ProcessedRanges};
use self::progress::job_lag;
pub use self::progress::{Progress, record_lag};
pub use self::state_keys::{check_state_settings, declared_state_key};
use self::store::Store;
pub use self::store::StoreSnapshot;
use crate::config::Config;
use crate::log::{Log, LogError, Purpose, TopicSnapshot};
use crate::topic::{Pool, RecordScanner, TopicReader};

const INDEXER_READERS: usize = 2;
const QUERY_READERS: usize = 4;
const PROBE_READERS: usize = 4;
const LOOKUP_READERS: usize = 4;

/// The settings, reader pools and store that all sidecars share.
pub struct SidecarContext {
    pub config: Arc<Config>,
    pub log: Arc<dyn Log>,
    /// Runs background work, so that it cannot delay delivery.
    pub runtime: Handle,
    /// Readers for SQL, metadata and catalogs.
    pub query_pool: Arc<Pool>,
    /// Readers for indexed replay, which fetches single records.
    pub probe_pool: Arc<Pool>,
    /// Readers for look-ups by name.
    pub lookup_pool: Arc<Pool>,
    pub transformer: Option<Arc<dyn Transformer>>,
    indexer_pool: Arc<Pool>,
    /// Indexers slow down while clients use this pool.
    replay_pool: Arc<Pool>,
    store: Store,
    /// By topic and variant. After a reload, a sidecar waits for the last commit of the one before.
    writer_locks: DashMap<(Arc<str>, String), Arc<tokio::sync::Mutex<()>>>,
    /// The size of the uncommitted results of all sidecars.
    pending_bytes: AtomicUsize,
}

/// Maintains the derived data of one topic under one standing filter.
pub struct Sidecar {
    pub topic: Arc<str>,
    pub context: Arc<SidecarContext>,
    pub scanner: Arc<RecordScanner>,
    /// Separates its derived data from that of the topic's other sidecars. Empty for the first.
    variant: String,
    /// The stream that it was started for. Others may share it.
    pub stream: String,
    declared: RwLock<Arc<DeclaredSettings>>,
    /// Indexes also cover the records in its archive.
    reader: TopicReader,
    catalog: Arc<Catalog>,
    progress: watch::Sender<Option<Arc<Progress>>>,
    wake: Notify,
    /// How many requests wait for progress.
    waiters: AtomicUsize,
    is_profile_wanted: AtomicBool,
    stop: CancellationToken,
}

/// Describes the stream that a new sidecar follows.
pub struct SidecarSpec<'a> {
    pub stream: &'a str,
    pub reader: TopicReader,
    pub scanner: Arc<RecordScanner>,
    pub declared: DeclaredSettings,
}

impl SidecarContext {
    pub fn new(
        config: Arc<Config>,
        log: Arc<dyn Log>,
        runtime: Handle,
        replay_pool: Arc<Pool>,
        transformer: Option<Arc<dyn Transformer>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            query_pool: Pool::new("query", log.clone(), Purpose::Replay, QUERY_READERS),
            indexer_pool: Pool::new("sidecar", log.clone(), Purpose::Replay, INDEXER_READERS),
            probe_pool: Pool::new("replay", log.clone(), Purpose::Probe, PROBE_READERS),
            lookup_pool: Pool::new("query", log.clone(), Purpose::Lookup, LOOKUP_READERS),
            store: Store::new(&config.data_dir),
            writer_locks: DashMap::new(),
            pending_bytes: AtomicUsize::new(0),
            config,
            log,
            runtime,
            replay_pool,
            transformer,
        })
    }

    pub fn pools(&self) -> [&Arc<Pool>; 5] {
        [
            &self.replay_pool,
            &self.probe_pool,
            &self.lookup_pool,
            &self.query_pool,
            &self.indexer_pool,
        ]
    }

    /// Deletes what can be built again, of a topic that has no sidecar. Blocks.
    pub fn erase_derived(&self, topic: &str) {
        self.store.forget(topic);
    }

    /// Deletes all local data of such a topic. Blocks.
    pub fn erase(&self, topic: &str) -> Result<(), LogError> {
        self.erase_derived(topic);
        catalog::erase_local(&self.config.data_dir, topic)
    }
}

impl Sidecar {
    /// `siblings` are the topic's other sidecars. They all share a catalog.
    pub fn start(context: Arc<SidecarContext>, spec: SidecarSpec, siblings: &[&Self]) -> Arc<Self> {
        let SidecarSpec { stream, reader, scanner, declared } = spec;
        let topic = reader.topic.name.clone();
        let is_first = siblings.iter().all(|sibling| !sibling.variant.is_empty());
        let sidecar = Arc::new(Self {
            topic: topic.clone(),
            scanner,
            variant: if is_first { String::new() } else { stream.to_owned() },
            stream: stream.to_owned(),
            catalog: siblings.first().map_or_else(
                || Arc::new(Catalog::new(context.clone(), &topic)),
                |sibling| sibling.catalog.clone(),
            ),
            context,
            declared: RwLock::new(Arc::new(declared)),
            reader,
            progress: watch::Sender::new(None),
            wake: Notify::new(),
            waiters: AtomicUsize::new(0),
            is_profile_wanted: AtomicBool::new(false),
            stop: CancellationToken::new(),
        });
        let runtime = &sidecar.context.runtime;
        let stop = &sidecar.stop;
        runtime.spawn(stop.clone().run_until_cancelled_owned(indexer::run(sidecar.clone())));
        runtime.spawn(stop.clone().run_until_cancelled_owned(metadata_sync::run(sidecar.clone())));
        sidecar
    }

    pub fn shut_down(&self) {
        self.stop.cancel();
        self.progress.send_replace(None);
    }

    /// The committed progress, unless it is of another topic or has not been checked since an
    /// election that the snapshot knows of.
    pub fn progress(&self, topic: &TopicSnapshot) -> Option<Arc<Progress>> {
        self.progress.borrow().clone().filter(|progress| progress.applies_to(topic))
    }

    /// How many offsets the job has not processed yet. For an index, archived ones count too.
    pub fn lag(&self, job: &Job, topic: &TopicSnapshot) -> u64 {
        self.progress(topic).map_or_else(
            || job_lag(job, None, &topic.ranges(), &self.archive_state(topic)),
            |progress| progress.lag(job, topic),
        )
    }

    /// Waits until the job has reached the topic's end offsets, or until the timeout.
    pub async fn wait_for_job(
        &self,
        job: &Job,
        topic: &TopicSnapshot,
        timeout: Duration,
    ) -> Option<Arc<Progress>> {
        let mut progress = self.progress.subscribe();
        let has_reached = |progress: &Option<Arc<Progress>>| {
            progress.as_ref().is_some_and(|progress| progress.has_reached(job, topic))
        };
        if !has_reached(&progress.borrow()) {
            let _waiting = WaiterGuard::new(self);
            self.is_profile_wanted.fetch_or(*job == Job::Profile, Ordering::Relaxed);
            self.wake.notify_one();
            let reached = self.stop.run_until_cancelled(progress.wait_for(has_reached));
            drop(tokio::time::timeout(timeout, reached).await);
        }
        self.progress(topic)
    }

    /// Asks for a rebuild of the data that a request could not read. `jobs` are the ids of the jobs
    /// whose data it was reading. Blocks.
    pub fn report_store_error(&self, error: &StoreError, progress: &Progress, jobs: &[u64]) {
        if error.is_confined_to_job() {
            progress.namespace.report_damaged(jobs);
        } else {
            self.context.store.recover(&progress.namespace, error);
        }
        self.wake.notify_one();
    }

    /// Held for as long as anything may commit to its namespace.
    async fn lock_for_writing(&self) -> OwnedMutexGuard<()> {
        let key = (self.topic.clone(), self.variant.clone());
        let lock = self.context.writer_locks.entry(key).or_default().clone();
        lock.lock_owned().await
    }

    fn archive_state(&self, topic: &TopicSnapshot) -> ArchiveState {
        ArchiveState::of(self.reader.archive.as_deref(), topic.id)
    }

    /// `None` while lookups of the topic fail.
    fn current_topic(&self) -> Option<Arc<TopicSnapshot>> {
        let status = self.reader.topic.status();
        if status.error.is_some() { None } else { Some(status.live?.snapshot) }
    }

    async fn wait_for_topic(&self) -> Arc<TopicSnapshot> {
        let mut statuses = self.reader.topic.watch();
        loop {
            if let Some(snapshot) = self.current_topic() {
                return snapshot;
            }
            statuses.next().await;
        }
    }
}

/// Counts as one waiter until it is dropped.
struct WaiterGuard<'a>(&'a AtomicUsize);

impl<'a> WaiterGuard<'a> {
    fn new(sidecar: &'a Sidecar) -> Self {
        sidecar.waiters.fetch_add(1, Ordering::Relaxed);
        Self(&sidecar.waiters)
    }
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
