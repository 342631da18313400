//! The registry: each served stream, and the lifetime of its tasks.

mod known_paths;
mod publish;
mod standing;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

use self::known_paths::KnownPaths;
pub use self::known_paths::PathProblem;
pub use self::publish::{EventProblem, PublishError, Routing};
use crate::articles;
use crate::config::{Config, ConfigError, DEFAULT_PARTITIONS, StreamConfig};
use crate::event::schema::{PinnedType, Schema};
use crate::event::{Filter, Path};
use crate::feed::{Feed, FeedContext};
use crate::log::{Admin, Cut, Log, LogError, TopicSpec};
use crate::sidecar::index::Transformer;
use crate::sidecar::{DeclaredSettings, Sidecar, SidecarContext, SidecarSpec, declared_state_key};
use crate::topic::{Archives, BlockCache, RecordScanner, Topic, TopicReader};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Streams {
    config: Arc<Config>,
    log: Arc<dyn Log>,
    cache: Arc<BlockCache>,
    feed_context: Arc<FeedContext>,
    sidecar_context: Arc<SidecarContext>,
    archives: Option<Box<dyn Archives>>,
    served: RwLock<BTreeMap<String, Arc<Stream>>>,
    /// Held while a stream is created or deleted, so that the log and the registry agree.
    changing: Mutex<()>,
}

pub struct Stream {
    pub name: String,
    /// Streams that serve the same topic share it.
    pub topic: Arc<Topic>,
    pub reader: TopicReader,
    pub feed: Arc<Feed>,
    pub sidecar: Arc<Sidecar>,
    pub pinned_types: Vec<PinnedType>,
    config: Arc<Config>,
    log: Arc<dyn Log>,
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
        let feed_context = FeedContext::new(config.clone(), log.clone());
        let streams = Self {
            sidecar_context: SidecarContext::new(
                config.clone(),
                log.clone(),
                background,
                feed_context.replay_pool.clone(),
                transformer,
            ),
            feed_context,
            cache: BlockCache::new(config.memory.block_cache()),
            config: config.clone(),
            log: log.clone(),
            archives,
            served: RwLock::default(),
            changing: Mutex::new(()),
        };
        let mut wanted = config.streams.clone();
        if wanted.is_empty() || log.admin().is_some() {
            wanted.entry(articles::PROFILE.stream.to_owned()).or_default();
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
                && streams.all().iter().all(|stream| *stream.topic.name != topic)
            {
                streams.serve(&topic, &topic)?;
            }
        }
        let streams = Arc::new(streams);
        tokio::spawn(tidy(Arc::downgrade(&streams)));
        Ok(streams)
    }

    pub fn get(&self, name: &str) -> Option<Arc<Stream>> {
        self.served.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Stream>> {
        self.served.read().values().cloned().collect()
    }

    /// Whether weir owns the topics, and may create and delete them.
    pub fn are_managed(&self) -> bool {
        self.log.admin().is_some()
    }

    /// Creates or changes a stream. Blocks.
    pub fn put(&self, name: &str, spec: TopicSpec) -> Result<(), LogError> {
        StreamConfig::check_stream_name(name).map_err(LogError::Refused)?;
        let _changing = self.changing.lock();
        if let Some(stream) = self.get(name) {
            return self.put_topic(&stream.topic.name, spec);
        }
        let limit = self.config.limits.streams;
        if self.served.read().len() >= limit {
            return Err(LogError::Refused(format!(
                "there are {limit} streams already, which is the limit (limits.streams)"
            )));
        }
        let topic = self.config.topic_of(name);
        let is_filtered = |other: &Arc<Stream>| {
            *other.topic.name == *topic && other.sidecar.scanner.filter.fingerprint.is_some()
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
        if self.log.describe(topic).is_err() {
            // A crash may have cut the deletion of an earlier topic short.
            self.sidecar_context.erase(topic)?;
            spec.partitions.get_or_insert(DEFAULT_PARTITIONS.min(self.config.limits.partitions));
        }
        self.admin()?.put(topic, &spec)
    }

    /// Blocks.
    pub fn delete_before(&self, stream: &Stream, cut: &Cut) -> Result<(), LogError> {
        self.admin()?.delete_before(&stream.topic.name, cut)
    }

    /// Drops the stream's topic, and with it every stream that serves that topic. `authorize` can
    /// refuse; no stream is created between its call and the deletion. Blocks.
    pub fn delete<E: From<LogError>>(
        &self,
        stream: &Stream,
        authorize: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let _changing = self.changing.lock();
        authorize()?;
        self.admin()?.delete(&stream.topic.name)?;
        self.served
            .write()
            .extract_if(.., |_, other| other.topic.name == stream.topic.name)
            .for_each(|(_, gone)| gone.shut_down());
        Ok(self.sidecar_context.erase(&stream.topic.name)?)
    }

    fn admin(&self) -> Result<&dyn Admin, LogError> {
        self.log
            .admin()
            .ok_or_else(|| LogError::Refused("weir does not manage Kafka's topics".to_owned()))
    }

    /// `sibling` follows the same topic for another stream.
    fn start_sidecar(
        &self,
        name: &str,
        reader: TopicReader,
        scanner: Arc<RecordScanner>,
        sibling: Option<&Sidecar>,
    ) -> Result<Arc<Sidecar>, LogError> {
        let declared = DeclaredSettings::of(&self.config, &reader.topic.name).map_err(refused)?;
        let expressions = declared.indexes.iter().filter_map(|index| index.transformer.as_ref());
        for (expression, transformer) in expressions
            .filter_map(|expression| Some((expression, self.sidecar_context.transformer.as_ref()?)))
        {
            let wrong = |error| {
                LogError::Refused(format!("streams.{name}.indexes: \"{expression}\": {error}"))
            };
            transformer.check(expression).map_err(wrong)?;
        }
        let spec = SidecarSpec { stream: name, reader, scanner, declared };
        Ok(Sidecar::start(self.sidecar_context.clone(), spec, sibling))
    }

    fn serve(&self, name: &str, topic_name: &str) -> Result<(), LogError> {
        let filter = standing::filter(&self.config, name).map_err(refused)?;
        let pinned_types = pinned_types(&self.config, name).map_err(refused)?;
        let mut siblings = self.all();
        siblings.retain(|other| *other.topic.name == *topic_name);
        let topic = match siblings.first() {
            Some(sibling) => sibling.topic.clone(),
            None => {
                Topic::start(topic_name, self.config.clone(), self.log.clone(), self.cache.clone())
            }
        };
        let state_key = declared_state_key(&self.config, name)
            .map_err(|problem| LogError::Refused(format!("streams.{name}.{problem}")))?;
        // Streams that serve one topic with one standing filter share a sidecar. But a stream's
        // state must cover its own archive, and a sidecar reads only its first stream's.
        let mut twin = siblings.iter().find(|other| other.sidecar.scanner.filter == filter);
        if state_key.is_some() {
            twin = None;
        }
        let scanner = match twin {
            Some(twin) => twin.sidecar.scanner.clone(),
            None => Arc::new(RecordScanner::new(name, filter)),
        };
        let archive = match &self.archives {
            Some(archives) if self.config.is_archived(name) => {
                Some(archives.start(name, topic.clone(), scanner.clone()))
            }
            _ => None,
        };
        let reader = TopicReader { topic: topic.clone(), archive };
        let sidecar = match twin {
            Some(twin) => twin.sidecar.clone(),
            None => {
                let sibling = siblings.first().map(|sibling| &*sibling.sidecar);
                self.start_sidecar(name, reader.clone(), scanner, sibling)?
            }
        };
        let stream = Stream {
            name: name.to_owned(),
            feed: Feed::start(self.feed_context.clone(), name, reader.clone(), sidecar.clone()),
            known_paths: KnownPaths::of(&self.config, name),
            topic,
            reader,
            sidecar,
            pinned_types,
            config: self.config.clone(),
            log: self.log.clone(),
            round_robin: AtomicU32::new(0),
        };
        self.served.write().insert(name.to_owned(), Arc::new(stream));
        Ok(())
    }
}

impl Stream {
    fn shut_down(&self) {
        self.topic.shut_down();
        self.sidecar.shut_down();
        if let Some(archive) = &self.reader.archive {
            archive.shut_down();
        }
    }

    /// Whether its operator hides records from it.
    pub fn has_configured_filter(&self) -> bool {
        let filters =
            self.config.streams.get(&self.name).and_then(|stream| stream.filters.as_ref());
        filters.is_some_and(|filters| !filters.is_empty())
    }

    /// Until `articles` has an event, its columns are those of the article schema.
    pub fn expected_schema<'a>(&self, found: &'a Schema) -> &'a Schema {
        match &self.known_paths {
            Some(known) if *found == Schema::default() => known.schema,
            _ => found,
        }
    }

    /// Catches a mistyped path or a compared object, which would silently select nothing.
    pub async fn check_paths(&self, fields: &[Path], filter: &Filter) -> Result<(), PathProblem> {
        match &self.known_paths {
            Some(known) => known.check(&self.topic, &self.sidecar, fields, filter).await,
            None => Ok(()),
        }
    }
}

fn pinned_types(config: &Config, stream: &str) -> Result<Vec<PinnedType>, ConfigError> {
    let columns = config.streams.get(stream).into_iter().flat_map(|stream| &stream.columns);
    let parse = |(path, kind): (&String, &String)| {
        PinnedType::parse(path, kind).map_err(|problem| {
            ConfigError::new(format!("streams.{stream}.columns.{path}"), problem)
        })
    };
    columns.map(parse).collect()
}

fn refused(error: ConfigError) -> LogError {
    LogError::Refused(error.to_string())
}

async fn tidy(streams: Weak<Streams>) {
    while let Some(streams) = streams.upgrade() {
        streams.cache.drop_expired();
        for pool in streams.sidecar_context.pools() {
            pool.clone().tidy().await;
        }
        drop(streams);
        tokio::time::sleep(TIDY_INTERVAL).await;
    }
}
