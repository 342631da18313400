//! The registry: each served stream, and the lifetime of its tasks.

mod known_paths;
mod publish;
mod standing;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

use self::known_paths::KnownPaths;
pub use self::known_paths::UnknownPath;
pub use self::publish::{EventProblem, PublishError, Routing};
use crate::articles;
use crate::config::{ARTICLES, Config, ConfigError, DEFAULT_PARTITIONS, StreamConfig};
use crate::event::Path;
use crate::event::schema::Schema;
use crate::feed::{Feed, FeedContext};
use crate::log::{Admin, Cut, Log, LogError, TopicSpec};
use crate::sidecar::index::Transformer;
use crate::sidecar::{DeclaredSettings, Sidecar, SidecarContext, SidecarSpec};
use crate::topic::{Archive, Archives, Pool, RecordScanner};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Streams {
    context: Arc<FeedContext>,
    sidecar_context: Arc<SidecarContext>,
    archives: Option<Box<dyn Archives>>,
    served: RwLock<BTreeMap<String, Arc<Stream>>>,
    /// Held while a stream is created or deleted, so that the log and the registry agree.
    changing: Mutex<()>,
}

pub struct Stream {
    pub feed: Arc<Feed>,
    context: Arc<FeedContext>,
    /// Only `articles` has a schema to check paths against.
    known_paths: Option<KnownPaths>,
    round_robin: AtomicU32,
}

impl Streams {
    /// Blocks, and needs a Tokio runtime for the streams' tasks.
    pub fn open(
        config: Arc<Config>,
        log: Arc<dyn Log>,
        background: Handle,
        transformer: Option<Arc<dyn Transformer>>,
        archives: Option<Box<dyn Archives>>,
    ) -> Result<Arc<Self>, LogError> {
        let context = FeedContext::new(config.clone(), log.clone());
        let streams = Self {
            sidecar_context: SidecarContext::new(
                config.clone(),
                log.clone(),
                background,
                context.pool.clone(),
                transformer,
            ),
            context,
            archives,
            served: RwLock::default(),
            changing: Mutex::new(()),
        };
        let mut wanted = config.streams.clone();
        if wanted.is_empty() || log.admin().is_some() {
            wanted.entry(ARTICLES.to_owned()).or_default();
        }
        let existing = log.admin().map(Admin::topics).unwrap_or_default();
        for (name, stream) in &wanted {
            let topic = config.topic_of(name);
            if streams.are_managed() {
                // The count may have been raised over HTTP since it was configured.
                let now = log.describe(topic).map_or(0, |state| state.partitions.count());
                let partitions = stream.partitions.map(|count| count.max(now));
                streams.put_topic(
                    topic,
                    TopicSpec { partitions, retention: stream.retention.map(|span| Some(span.0)) },
                )?;
            }
            streams.serve(name, topic)?;
        }
        for topic in existing {
            if streams.get(&topic).is_none()
                && streams.all().iter().all(|stream| *stream.feed.topic != topic)
            {
                streams.serve(&topic, &topic)?;
            }
        }
        for pool in streams.sidecar_context.pools() {
            tokio::spawn(tidy(Arc::downgrade(pool)));
        }
        Ok(Arc::new(streams))
    }

    pub fn get(&self, name: &str) -> Option<Arc<Stream>> {
        self.served.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Stream>> {
        self.served.read().values().cloned().collect()
    }

    /// Whether weir owns the topics, and may create and delete them.
    pub fn are_managed(&self) -> bool {
        self.context.log.admin().is_some()
    }

    /// Creates or changes a stream. Blocks.
    pub fn put(&self, name: &str, spec: TopicSpec) -> Result<(), LogError> {
        StreamConfig::check_stream_name(name).map_err(LogError::Refused)?;
        let _changing = self.changing.lock();
        if let Some(stream) = self.get(name) {
            return self.put_topic(&stream.feed.topic, spec);
        }
        let limit = self.context.config.limits.streams;
        if self.served.read().len() >= limit {
            return Err(LogError::Refused(format!(
                "there are {limit} streams already, which is the limit (limits.streams)"
            )));
        }
        let topic = self.context.config.topic_of(name);
        let is_filtered = |other: &Arc<Stream>| {
            *other.feed.topic == *topic && other.feed.sidecar.scanner.filter.fingerprint.is_some()
        };
        if self.all().iter().any(is_filtered) {
            return Err(LogError::Refused(format!(
                "\"{name}\" is the topic of a stream with a standing filter; only config can serve it again"
            )));
        }
        self.put_topic(topic, spec)?;
        self.serve(name, topic)
    }

    fn put_topic(&self, topic: &str, mut spec: TopicSpec) -> Result<(), LogError> {
        if self.context.log.describe(topic).is_err() {
            // A crash may have cut the deletion of an earlier topic short.
            self.sidecar_context.erase(topic)?;
            spec.partitions
                .get_or_insert(DEFAULT_PARTITIONS.min(self.context.config.limits.partitions));
        }
        self.admin()?.put(topic, &spec)
    }

    /// Blocks.
    pub fn delete_before(&self, stream: &Stream, cut: &Cut) -> Result<(), LogError> {
        self.admin()?.delete_before(&stream.feed.topic, cut)
    }

    /// Drops the stream's topic, and with it every stream that serves that topic. Blocks.
    pub fn delete(&self, stream: &Stream) -> Result<(), LogError> {
        let _changing = self.changing.lock();
        self.admin()?.delete(&stream.feed.topic)?;
        self.served
            .write()
            .extract_if(.., |_, other| other.feed.topic == stream.feed.topic)
            .for_each(|(_, gone)| gone.feed.shut_down());
        self.sidecar_context.erase(&stream.feed.topic)
    }

    fn admin(&self) -> Result<&dyn Admin, LogError> {
        self.context
            .log
            .admin()
            .ok_or_else(|| LogError::Refused("weir does not manage Kafka's topics".to_owned()))
    }

    /// `sibling` follows the same topic behind another standing filter.
    fn start_sidecar(
        &self,
        name: &str,
        topic: &str,
        scanner: Arc<RecordScanner>,
        archive: Option<Arc<dyn Archive>>,
        sibling: Option<&Sidecar>,
    ) -> Result<Arc<Sidecar>, LogError> {
        let declared = DeclaredSettings::of(&self.context.config, topic).map_err(refused)?;
        let expressions = declared.indexes.iter().filter_map(|index| index.transformer.as_ref());
        for (expression, transformer) in expressions
            .filter_map(|expression| Some((expression, self.sidecar_context.transformer.as_ref()?)))
        {
            let wrong = |error| {
                LogError::Refused(format!("streams.{name}.indexes: \"{expression}\": {error}"))
            };
            transformer.check(expression).map_err(wrong)?;
        }
        let spec = SidecarSpec { stream: name, topic, scanner, declared, archive };
        Ok(Sidecar::start(self.sidecar_context.clone(), spec, sibling))
    }

    fn serve(&self, name: &str, topic: &str) -> Result<(), LogError> {
        let filter = standing::filter(&self.context.config, name).map_err(refused)?;
        let others = self.all().into_iter().filter(|other| *other.feed.topic == *topic);
        let others: Vec<_> = others.map(|other| other.feed.sidecar.clone()).collect();
        // Streams that serve one topic with one standing filter share a sidecar.
        let shared_sidecar = others.iter().find(|other| other.scanner.filter == filter);
        let scanner = match shared_sidecar {
            Some(sidecar) => sidecar.scanner.clone(),
            None => Arc::new(RecordScanner::new(name, filter)),
        };
        let is_archived =
            self.context.config.streams.get(name).and_then(|stream| stream.archive) != Some(false);
        let archive = self
            .archives
            .as_ref()
            .filter(|_| is_archived)
            .map(|archives| archives.start(name, topic, scanner.clone()));
        let sidecar = match shared_sidecar {
            Some(sidecar) => sidecar.clone(),
            None => {
                let sibling = others.first().map(Arc::as_ref);
                self.start_sidecar(name, topic, scanner, archive.clone(), sibling)?
            }
        };
        let feed = Feed::new(self.context.clone(), name, sidecar, archive);
        tokio::spawn(feed.clone().watch());
        let known_paths = (name == ARTICLES).then(|| KnownPaths::new(&self.context, &feed));
        let stream = Stream {
            feed,
            context: self.context.clone(),
            known_paths,
            round_robin: AtomicU32::new(0),
        };
        self.served.write().insert(name.to_owned(), Arc::new(stream));
        Ok(())
    }
}

impl Stream {
    /// Until `articles` has an event, its columns are those of the article schema.
    pub fn expected_schema<'a>(&self, found: &'a Schema) -> &'a Schema {
        if self.known_paths.is_some() && *found == Schema::default() {
            &articles::schema::EXPECTED
        } else {
            found
        }
    }

    /// Catches a mistyped path, which would otherwise silently select nothing.
    pub async fn check_paths(&self, paths: impl Iterator<Item = &Path>) -> Result<(), UnknownPath> {
        match &self.known_paths {
            Some(known) => known.check(&self.feed, paths).await,
            None => Ok(()),
        }
    }
}

fn refused(error: ConfigError) -> LogError {
    LogError::Refused(error.to_string())
}

async fn tidy(pool: Weak<Pool>) {
    while let Some(pool) = pool.upgrade() {
        pool.tidy().await;
        tokio::time::sleep(TIDY_INTERVAL).await;
    }
}
