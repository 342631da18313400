//! The registry of served streams. They come from the config, from topics that match its patterns,
//! and on the embedded log from requests.

mod known_paths;
mod launcher;
mod plan;
mod publish;
mod selection;
mod standing;
mod stream;
#[cfg(test)]
pub mod tests;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;

pub use self::known_paths::PathProblem;
use self::launcher::{Launcher, Plans, Served};
use self::plan::StreamPlan;
pub use self::plan::check_sections;
pub use self::publish::{EventProblem, PublishError, Routing};
pub use self::selection::Selection;
pub use self::stream::Stream;
use crate::config::{
    Config, DEFAULT_PARTITIONS, Sections, StreamConfig, section_for, serving_patterns,
};
use crate::feed::FeedContext;
use crate::log::{self, Admin, Cut, Log, LogError, TopicSpec};
use crate::sidecar::SidecarContext;
use crate::sidecar::index::Transformer;
use crate::topic::{Archives, BlockCache};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// How often Kafka is asked for its topics, if there are patterns.
const LISTING_INTERVAL: Duration = Duration::from_secs(5);

pub struct Streams {
    config: Arc<Config>,
    log: Arc<dyn Log>,
    launcher: Launcher,
    served: RwLock<Served>,
    /// Locked while streams change, so that the log and the registry agree.
    declared: Mutex<Declared>,
    /// Set until the present patterns have been matched against Kafka's topics.
    listing_error: Mutex<Option<LogError>>,
}

#[derive(Default)]
struct Declared {
    /// As the config has them, with patterns.
    sections: Arc<Sections>,
    /// The count that was last logged.
    left_out: usize,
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
        let launcher = Launcher {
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
        };
        let streams = Arc::new(Self {
            config: config.clone(),
            log,
            launcher,
            served: RwLock::default(),
            declared: Mutex::default(),
            listing_error: Mutex::default(),
        });
        streams.load(&config)?;
        tokio::spawn(tidy(Arc::downgrade(&streams)));
        if !streams.are_managed() {
            tokio::spawn(follow_patterns(Arc::downgrade(&streams)));
        }
        Ok(streams)
    }

    pub fn get(&self, name: &str) -> Option<Arc<Stream>> {
        self.served.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Stream>> {
        self.served.read().values().cloned().collect()
    }

    /// Why topics that match a pattern may not be served yet.
    pub fn listing_error(&self) -> Option<LogError> {
        self.listing_error.lock().clone()
    }

    /// Whether weir owns the topics, and may create and delete them.
    pub fn are_managed(&self) -> bool {
        self.log.admin().is_some()
    }

    /// Serves this config's streams, and no others. A bad section changes nothing. Blocks.
    pub fn load(&self, config: &Config) -> Result<(), LogError> {
        check_sections(config, self.launcher.sidecar_context.transformer.as_deref())?;
        let sections = config.streams.current();
        let mut declared = self.declared.lock();
        let has_new_pattern =
            serving_patterns(&sections).any(|pattern| !declared.sections.contains_key(pattern));
        let listed = self.list_topics(&sections);
        let selection = self.select(&sections, listed.as_deref().unwrap_or_default());
        self.check_nothing_is_unhidden(&sections, &selection)?;
        declared.note_left_out(&selection);
        self.serve_only(selection)?;
        declared.sections = sections;
        if has_new_pattern || listed.is_ok() {
            *self.listing_error.lock() = listed.err();
        }
        Ok(())
    }

    /// Serves the topics that have come to match a pattern, and drops those that are gone. Blocks.
    fn match_patterns(&self) -> Result<(), LogError> {
        let sections = self.declared.lock().sections.clone();
        // Without the lock, so that a reload does not wait for a broker that is away.
        let listed = self.list_topics(&sections)?;
        let mut declared = self.declared.lock();
        if !Arc::ptr_eq(&sections, &declared.sections) {
            return Ok(());
        }
        let selection = self.select(&sections, &listed);
        declared.note_left_out(&selection);
        let before = self.served.read().clone();
        if !selection.names.iter().eq(before.keys()) {
            self.serve_only(selection)?;
            for gone in before.values().filter(|stream| stream.topic.is_shut_down()) {
                self.launcher.sidecar_context.erase_derived(&gone.topic.name);
            }
        }
        *self.listing_error.lock() = None;
        Ok(())
    }

    fn list_topics(&self, sections: &Sections) -> Result<Vec<String>, LogError> {
        if !self.are_managed() && serving_patterns(sections).next().is_none() {
            return Ok(Vec::new());
        }
        let mut topics = self.log.topics()?;
        topics.sort();
        Ok(topics)
    }

    fn select(&self, sections: &Sections, listed: &[String]) -> Selection {
        // Served topics come first, and stay even if one broker's list lacks them.
        let outage = self.config.timeouts.outage.0;
        let mut topics = Vec::new();
        for stream in self.all() {
            let is_gone = matches!(
                stream.topic.status().error,
                Some((LogError::Missing(_), since)) if since.elapsed() > outage
            );
            if !is_gone {
                topics.push(stream.topic.name.to_string());
            }
        }
        topics.extend_from_slice(listed);
        Selection::new(&self.config, sections, &topics, self.are_managed())
    }

    /// Removing a section must not leave its topic served in full, by a pattern or by the embedded log.
    fn check_nothing_is_unhidden(
        &self,
        declared: &Sections,
        selection: &Selection,
    ) -> Result<(), LogError> {
        let running = self.all();
        for name in selection.names.iter().filter(|name| !declared.contains_key(*name)) {
            let mut of_topic =
                running.iter().filter(|stream| *stream.topic.name == **name).peekable();
            let was_filtered =
                of_topic.peek().is_some() && of_topic.all(|stream| stream.has_configured_filter);
            let sets_filters =
                selection.sections.get(name).is_some_and(|own| own.filters.is_some());
            if was_filtered && !sets_filters {
                return Err(LogError::Refused(format!(
                    "the topic \"{name}\" would be served without its standing filter; if that is meant, give it a section with filters = []"
                )));
            }
        }
        Ok(())
    }

    fn serve_only(&self, selection: Selection) -> Result<(), LogError> {
        let Selection { names, sections, .. } = selection;
        let planned = Config { streams: sections.clone().into(), ..(*self.config).clone() };
        let mut plans = Plans::new();
        for name in names {
            plans.insert(name.clone(), StreamPlan::new(&planned, &name)?);
        }
        if self.are_managed() {
            for (name, plan) in &plans {
                self.put_configured_topic(plan, &planned.streams.of(name))?;
            }
        }
        // One lock for all, so that no request finds a stream missing that is only started anew.
        let switch_config = || self.config.streams.replace(sections);
        self.launcher.serve_only(&mut self.served.write(), plans, switch_config);
        Ok(())
    }

    /// Leaves alone what has been set over HTTP, unless the section has changed.
    fn put_configured_topic(
        &self,
        plan: &StreamPlan,
        section: &StreamConfig,
    ) -> Result<(), LogError> {
        let topic = &plan.definition.topic.name;
        let before = self.config.streams.of(&plan.name);
        let is_unchanged = self.get(&plan.name).is_some_and(|stream| *stream.topic.name == **topic)
            && (before.partitions, before.retention) == (section.partitions, section.retention);
        let count = self.log.describe(topic).ok().map(|state| state.partitions.count());
        let sets_nothing = section.partitions.is_none() && section.retention.is_none();
        if is_unchanged || (count.is_some() && sets_nothing) {
            return Ok(());
        }
        // The count may have been raised over HTTP since it was configured.
        let partitions = section.partitions.map(|configured| configured.max(count.unwrap_or(0)));
        let retention = section.retention.map(|span| Some(span.0));
        self.put_topic(topic, TopicSpec { partitions, retention })
    }

    /// Creates or changes a stream. Blocks.
    pub fn put(&self, name: &str, spec: TopicSpec) -> Result<(), LogError> {
        StreamConfig::check_stream_name(name).map_err(LogError::Refused)?;
        let declared = self.declared.lock();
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
        self.put_topic(&topic, spec)?;
        if let Some(section) = section_for(&declared.sections, name) {
            let mut sections = Arc::unwrap_or_clone(self.config.streams.current());
            sections.insert(name.to_owned(), section);
            self.config.streams.replace(sections);
        }
        let plan = StreamPlan::new(&self.config, name)?;
        self.launcher.serve(&mut self.served.write(), plan, &[]);
        Ok(())
    }

    fn put_topic(&self, topic: &str, mut spec: TopicSpec) -> Result<(), LogError> {
        if self.log.describe(topic).is_err() {
            // A crash may have cut the deletion of an earlier topic short.
            self.launcher.sidecar_context.erase(topic)?;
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
        let _changing = self.declared.lock();
        authorize()?;
        // A reload may have started the topic anew.
        let current = self.get(&stream.name);
        let stream = current.as_deref().unwrap_or(stream);
        self.admin()?.delete(&stream.topic.name)?;
        launcher::stop(&mut self.served.write(), |other| other.topic.name == stream.topic.name);
        stream.topic.shut_down();
        Ok(self.launcher.sidecar_context.erase(&stream.topic.name)?)
    }

    fn admin(&self) -> Result<&dyn Admin, LogError> {
        self.log
            .admin()
            .ok_or_else(|| LogError::Refused("weir does not manage Kafka's topics".to_owned()))
    }
}

impl Declared {
    fn note_left_out(&mut self, selection: &Selection) {
        if selection.left_out > self.left_out {
            tracing::warn!(
                topics = selection.left_out,
                "topics match a pattern, but are not served; raise limits.streams"
            );
        }
        self.left_out = selection.left_out;
    }
}

async fn follow_patterns(streams: Weak<Streams>) {
    let mut is_failing = false;
    loop {
        tokio::time::sleep(LISTING_INTERVAL).await;
        let Some(streams) = streams.upgrade() else { return };
        let outcome = log::blocking(move || streams.match_patterns()).await;
        if let Err(error) = &outcome
            && !is_failing
        {
            tracing::warn!(%error, "cannot look for new topics; weir keeps trying");
        }
        is_failing = outcome.is_err();
    }
}

async fn tidy(streams: Weak<Streams>) {
    while let Some(streams) = streams.upgrade() {
        streams.launcher.cache.drop_expired();
        for pool in streams.launcher.sidecar_context.pools() {
            pool.clone().tidy().await;
        }
        drop(streams);
        tokio::time::sleep(TIDY_INTERVAL).await;
    }
}
