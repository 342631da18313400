//! What weir learns about a topic by following it: its fields, its indexes and its summaries.
//!
//! All of that is derived, and may lag or be lost. What users wrote is in the [`Catalog`].

mod catalog;
mod definitions;
mod discovery;
mod exchange;
pub mod index;
mod job;
mod keeper;
mod meters;
mod pass;
mod progress;
mod settled;
mod store;
pub mod summary;
mod tracks;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use self::catalog::Catalog;
pub use self::definitions::Declared;
use self::index::Transformer;
pub use self::job::{Cover, Job};
use self::progress::lag;
pub use self::progress::{Progress, record_lag};
use self::store::Store;
pub use self::store::{Damage, Reading};
use crate::config::Config;
use crate::history::{Archive, Pool, RecordScanner};
use crate::log::{Log, LogError, Purpose, TopicState};

const PASS_READERS: usize = 2;
const QUERY_READERS: usize = 4;
const PROBE_READERS: usize = 4;

/// What all sidecars share.
pub struct Workshop {
    pub config: Arc<Config>,
    pub log: Arc<dyn Log>,
    /// For work that delivery must not wait for.
    pub runtime: Handle,
    /// For SQL, look-ups and catalogs.
    pub query_pool: Arc<Pool>,
    /// For replays that an index sends to single records.
    pub probe_pool: Arc<Pool>,
    pub transformer: Option<Arc<dyn Transformer>>,
    pass_pool: Arc<Pool>,
    /// Sidecars hold back while clients use it.
    replay_pool: Arc<Pool>,
    store: Store,
    /// What all sidecars have gathered and not yet committed.
    pending_bytes: AtomicUsize,
}

pub struct Sidecar {
    pub topic: Arc<str>,
    pub workshop: Arc<Workshop>,
    pub scanner: Arc<RecordScanner>,
    /// Tells its derived data from that of the topic's other sidecars. Empty for the first.
    variant: String,
    /// The name of a stream that serves the topic, for logs and metrics.
    stream: String,
    declared: Declared,
    /// Indexes reach back into it.
    archive: Option<Arc<dyn Archive>>,
    catalog: Arc<Catalog>,
    presence: Mutex<Presence>,
    progress: watch::Sender<Option<Arc<Progress>>>,
    wake: Notify,
    /// How many requests wait for progress.
    waiters: AtomicUsize,
    is_profile_wanted: AtomicBool,
    stop: CancellationToken,
}

/// What a sidecar follows.
pub struct Subject<'a> {
    pub stream: &'a str,
    pub topic: &'a str,
    pub scanner: Arc<RecordScanner>,
    pub declared: Declared,
    pub archive: Option<Arc<dyn Archive>>,
}

#[derive(Clone)]
enum Presence {
    /// The log does not answer, which says nothing about the topic.
    Unknown,
    Present(Arc<TopicState>),
    MissingSince(Instant),
}

impl Workshop {
    pub fn new(
        config: Arc<Config>,
        log: Arc<dyn Log>,
        runtime: Handle,
        replay_pool: Arc<Pool>,
        transformer: Option<Arc<dyn Transformer>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            query_pool: Pool::new(log.clone(), Purpose::Replay, QUERY_READERS),
            pass_pool: Pool::new(log.clone(), Purpose::Replay, PASS_READERS),
            probe_pool: Pool::new(log.clone(), Purpose::Probe, PROBE_READERS),
            store: Store::new(&config.data_dir),
            pending_bytes: AtomicUsize::new(0),
            config,
            log,
            runtime,
            replay_pool,
            transformer,
        })
    }

    pub fn pools(&self) -> [&Arc<Pool>; 4] {
        [&self.replay_pool, &self.probe_pool, &self.query_pool, &self.pass_pool]
    }

    /// Removes all that is stored about a topic that has no sidecar. Blocks.
    pub fn erase(&self, topic: &str) -> Result<(), LogError> {
        self.store.forget(topic);
        catalog::erase_local(&self.config.data_dir, topic)
    }
}

impl Sidecar {
    /// `sibling` follows the same topic behind another standing filter.
    pub fn start(workshop: Arc<Workshop>, subject: Subject, sibling: Option<&Self>) -> Arc<Self> {
        let Subject { stream, topic, scanner, declared, archive } = subject;
        let sidecar = Arc::new(Self {
            topic: topic.into(),
            scanner,
            variant: sibling.map(|_| stream.to_owned()).unwrap_or_default(),
            stream: stream.to_owned(),
            catalog: sibling.map_or_else(
                || Arc::new(Catalog::new(workshop.clone(), topic)),
                |sibling| sibling.catalog.clone(),
            ),
            workshop,
            declared,
            archive,
            presence: Mutex::new(Presence::Unknown),
            progress: watch::Sender::new(None),
            wake: Notify::new(),
            waiters: AtomicUsize::new(0),
            is_profile_wanted: AtomicBool::new(false),
            stop: CancellationToken::new(),
        });
        let (runtime, stop) = (&sidecar.workshop.runtime, &sidecar.stop);
        runtime.spawn(stop.clone().run_until_cancelled_owned(pass::run(sidecar.clone())));
        runtime.spawn(stop.clone().run_until_cancelled_owned(keeper::run(sidecar.clone())));
        sidecar
    }

    pub fn retire(&self) {
        self.stop.cancel();
        self.progress.send_replace(None);
    }

    /// Takes the outcome of a look-up of the topic. The sidecar makes none of its own.
    pub fn notice(&self, outcome: Result<&TopicState, &LogError>) {
        let mut presence = self.presence.lock();
        *presence = match (outcome, &*presence) {
            (Ok(topic), earlier) => {
                if !matches!(earlier, Presence::Present(earlier) if earlier.id == topic.id) {
                    self.wake.notify_one();
                }
                Presence::Present(Arc::new(topic.clone()))
            }
            (Err(LogError::Missing(_)), Presence::MissingSince(_)) => return,
            (Err(LogError::Missing(_)), _) => Presence::MissingSince(Instant::now()),
            (Err(_), _) => Presence::Unknown,
        };
    }

    /// What is committed for this very topic, if anything is.
    pub fn progress(&self, topic: &TopicState) -> Option<Arc<Progress>> {
        self.progress.borrow().clone().filter(|progress| progress.topic == topic.id)
    }

    /// How many of the offsets that the topic keeps the job does not reflect yet.
    pub fn lag(&self, job: &Job, topic: &TopicState) -> u64 {
        self.progress(topic)
            .map_or_else(|| lag(&Cover::default(), topic), |progress| progress.lag(job, topic))
    }

    /// Waits until the job has reached the topic's end, or else for as long as `patience`.
    pub async fn reach(
        &self,
        job: &Job,
        topic: &TopicState,
        patience: Duration,
    ) -> Option<Arc<Progress>> {
        let mut progress = self.progress.subscribe();
        let has_reached = |progress: &Option<Arc<Progress>>| {
            progress.as_ref().is_some_and(|progress| progress.has_reached(job, topic))
        };
        if !has_reached(&progress.borrow()) {
            let _waiting = Waiting::on(self);
            self.is_profile_wanted.fetch_or(*job == Job::Profile, Ordering::Relaxed);
            self.wake.notify_one();
            let reached = self.stop.run_until_cancelled(progress.wait_for(has_reached));
            drop(tokio::time::timeout(patience, reached).await);
        }
        self.progress(topic)
    }

    /// Drops all derived data, which every sidecar then builds anew.
    pub fn report(&self, damage: &Damage, progress: &Progress) {
        self.workshop.store.discard(&progress.space, damage);
        self.wake.notify_one();
    }

    fn sighting(&self) -> Option<Arc<TopicState>> {
        match &*self.presence.lock() {
            Presence::Present(topic) => Some(topic.clone()),
            Presence::Unknown | Presence::MissingSince(_) => None,
        }
    }
}

/// Counts as one waiter until it is dropped.
struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn on(sidecar: &'a Sidecar) -> Self {
        sidecar.waiters.fetch_add(1, Ordering::Relaxed);
        Self(&sidecar.waiters)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
