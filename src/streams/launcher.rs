//! Starts and stops the tasks of streams, and shares them between the streams of one topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::plan::StreamPlan;
use super::stream::Stream;
use crate::config::Config;
use crate::feed::{Feed, FeedContext};
use crate::log::Log;
use crate::sidecar::{Sidecar, SidecarContext, SidecarSpec};
use crate::topic::{Archives, BlockCache, RecordScanner, Topic, TopicReader};

pub type Served = BTreeMap<String, Arc<Stream>>;
pub type Plans = BTreeMap<String, StreamPlan>;

/// What all streams share.
pub struct Launcher {
    pub config: Arc<Config>,
    pub log: Arc<dyn Log>,
    pub cache: Arc<BlockCache>,
    pub feed_context: Arc<FeedContext>,
    pub sidecar_context: Arc<SidecarContext>,
    pub archives: Option<Box<dyn Archives>>,
}

impl Launcher {
    /// Makes these the only streams. `switch_config` runs once those that do not fit have stopped.
    pub fn serve_only(&self, served: &mut Served, plans: Plans, switch_config: impl FnOnce()) {
        let mut stopped =
            stop(served, |stream| plans.get(&stream.name).is_none_or(|plan| !fits(stream, plan)));
        // A topic goes on if it can, so that requests under way can finish.
        let unwanted = stopped.extract_if(.., |stream| {
            plans.values().all(|plan| plan.definition.topic != stream.definition.topic)
        });
        unwanted.for_each(|stream| stream.topic.shut_down());
        switch_config();
        for plan in plans.into_values() {
            self.serve(served, plan, &stopped);
        }
    }

    /// Starts the stream, or gives the plan's settings to the one that runs. The topics of `stopped`
    /// are still running.
    pub fn serve(&self, served: &mut Served, plan: StreamPlan, stopped: &[Arc<Stream>]) {
        let StreamPlan { name, definition, filter, declared, .. } = plan;
        let (reader, sidecar, feed) = if let Some(running) = served.get(&name) {
            running.sidecar.declare(declared);
            (running.reader.clone(), running.sidecar.clone(), running.feed.clone())
        } else {
            let is_of_topic = |other: &&Arc<Stream>| *other.topic.name == definition.topic.name;
            let topic = match served.values().chain(stopped).find(is_of_topic) {
                Some(other) => other.topic.clone(),
                None => self.start_topic(&definition.topic.name),
            };
            let siblings: Vec<_> = served.values().filter(is_of_topic).collect();
            // Streams that serve one topic with one standing filter share a sidecar. But a stream's
            // state must cover its own archive, and a sidecar reads only its first stream's.
            let twin = siblings
                .iter()
                .find(|other| !plan.has_state_key && other.sidecar.scanner.filter == filter);
            let scanner = match twin {
                Some(twin) => twin.sidecar.scanner.clone(),
                None => Arc::new(RecordScanner::new(&name, filter)),
            };
            let archive = match &self.archives {
                Some(archives) if definition.is_archived => {
                    Some(archives.start(&name, topic.clone(), scanner.clone()))
                }
                _ => None,
            };
            let reader = TopicReader { topic, archive };
            let sidecar = match twin {
                Some(twin) => twin.sidecar.clone(),
                None => {
                    let spec =
                        SidecarSpec { stream: &name, reader: reader.clone(), scanner, declared };
                    let others: Vec<_> = siblings.iter().map(|other| &*other.sidecar).collect();
                    Sidecar::start(self.sidecar_context.clone(), spec, &others)
                }
            };
            let feed =
                Feed::start(self.feed_context.clone(), &name, reader.clone(), sidecar.clone());
            (reader, sidecar, feed)
        };
        let stream = Stream {
            name: name.clone(),
            topic: reader.topic.clone(),
            reader,
            feed,
            sidecar,
            definition,
            pinned_types: plan.pinned_types,
            has_configured_filter: plan.has_configured_filter,
            known_paths: plan.known_paths,
            config: self.config.clone(),
            log: self.log.clone(),
            round_robin: AtomicU32::new(0),
        };
        served.insert(name, Arc::new(stream));
    }

    fn start_topic(&self, name: &str) -> Arc<Topic> {
        Topic::start(name, self.config.clone(), self.log.clone(), self.cache.clone())
    }
}

/// Whether the running stream can take the plan's settings.
fn fits(stream: &Stream, plan: &StreamPlan) -> bool {
    stream.definition == plan.definition && (stream.owns_sidecar() || !plan.has_state_key)
}

/// Removes these streams, and those that share their sidecars. Their topics go on.
pub fn stop(served: &mut Served, is_outdated: impl Fn(&Stream) -> bool) -> Vec<Arc<Stream>> {
    let outdated = served.values().filter(|stream| is_outdated(stream));
    let names: BTreeSet<_> = outdated.map(|stream| stream.name.clone()).collect();
    let stopped = served.extract_if(.., |name, stream| {
        names.contains(name) || names.contains(&stream.sidecar.stream)
    });
    let stopped: Vec<_> = stopped.map(|(_, stream)| stream).collect();
    stopped.iter().for_each(|stream| stream.shut_down());
    stopped
}
