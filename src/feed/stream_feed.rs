//! A stream's live side. It keeps a ring for the topic's current tail.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use tokio_stream::StreamExt;
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::large_filters::LargeFilters;
use super::metrics::FeedMetrics;
use super::replay_count::ReplayCounts;
use super::ring::{Ring, RingBudget};
use super::ring_writer::RingWriter;
use crate::config::Config;
use crate::log::{Log, TopicSnapshot};
use crate::sidecar::Sidecar;
use crate::topic::{LiveTopic, Pool, Tail, TopicReader};

/// What all feeds share.
pub struct FeedContext {
    pub config: Arc<Config>,
    pub replay_pool: Arc<Pool>,
    pub(super) budget: Arc<Budget>,
    pub(super) large_filters: LargeFilters,
    rings: RingBudget,
    replays: Arc<AtomicUsize>,
}

pub struct Feed {
    pub metrics: Arc<FeedMetrics>,
    pub stream: String,
    pub(super) reader: TopicReader,
    /// For the stream's standing filter, its indexes and its first partition count.
    pub(super) sidecar: Arc<Sidecar>,
    pub(super) context: Arc<FeedContext>,
    pub(super) replays: Arc<ReplayCounts>,
    current: Mutex<Option<(Arc<Tail>, Arc<RingWriter>)>>,
    stop: CancellationToken,
}

impl FeedContext {
    pub fn new(config: Arc<Config>, log: Arc<dyn Log>) -> Arc<Self> {
        Arc::new(Self {
            replay_pool: Pool::for_replay(log, config.limits.replay_readers),
            budget: Budget::new(config.memory.component_budget()),
            large_filters: LargeFilters::new(config.memory.component_budget()),
            rings: RingBudget::new(&config.memory),
            replays: Arc::default(),
            config,
        })
    }
}

impl Feed {
    /// Runs until it is shut down. Needs a Tokio runtime.
    pub fn start(
        context: Arc<FeedContext>,
        stream: &str,
        reader: TopicReader,
        sidecar: Arc<Sidecar>,
    ) -> Arc<Self> {
        let feed = Arc::new(Self {
            metrics: Arc::new(FeedMetrics::new(stream)),
            stream: stream.to_owned(),
            reader,
            sidecar,
            replays: ReplayCounts::new(context.replays.clone()),
            context,
            current: Mutex::default(),
            stop: CancellationToken::new(),
        });
        tokio::spawn(feed.stop.clone().run_until_cancelled_owned(feed.clone().follow_topic()));
        feed
    }

    /// Closes its ring. The topic may go on for other streams.
    pub fn shut_down(&self) {
        self.stop.cancel();
        if let Some((tail, writer)) = self.current.lock().take() {
            tail.stop_listening(writer);
        }
        self.metrics.reset_gauges();
    }

    pub fn is_shut_down(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// The ring that this tail fills. It is closed if the tail is.
    pub(super) fn ring_of(&self, live: &LiveTopic) -> Arc<Ring> {
        let mut current = self.current.lock();
        if let Some((tail, writer)) = &*current
            && Arc::ptr_eq(tail, &live.tail)
        {
            return writer.ring.clone();
        }
        let writer = live.tail.listen(|head| {
            // A partition that the tail does not follow stays at 0, so nobody is behind in it.
            let head = live
                .snapshot
                .partitions
                .map(|partition, _| head.get(&partition).copied().unwrap_or_default());
            let ring = Ring::new(
                live.snapshot.clone(),
                head,
                self.context.rings.clone(),
                self.metrics.clone(),
            );
            RingWriter::new(ring, self.sidecar.scanner.clone())
        });
        if self.is_shut_down() {
            live.tail.stop_listening(writer.clone());
        } else if live.tail.closed().is_none() {
            *current = Some((live.tail.clone(), writer.clone()));
        }
        writer.ring.clone()
    }

    /// The partition count that `parts` divides.
    pub(super) async fn first_partitions(&self, snapshot: &TopicSnapshot) -> u32 {
        let sections = self.context.config.streams.current();
        match sections.get(&self.stream).and_then(|section| section.first_partitions) {
            Some(configured) => configured,
            None => self.sidecar.first_partitions(snapshot).await,
        }
    }

    async fn follow_topic(self: Arc<Self>) {
        let topic = &self.reader.topic;
        let mut statuses = topic.watch();
        while let Some(status) = statuses.next().await {
            if let Some(live) = status.live.filter(|live| live.tail.closed().is_none()) {
                let head = self.ring_of(&live).head();
                let lag = live.snapshot.ranges().lag(|partition| head.get(partition).copied());
                self.metrics.lag.set(lag as f64);
            }
            self.metrics.up.set(u8::from(topic.health().is_ok()));
            let mut unreadable: Vec<_> =
                topic.faults.unreadable().iter().map(|range| range.partition).collect();
            unreadable.sort();
            unreadable.dedup();
            self.metrics.unreadable_partitions.set(unreadable.len() as f64);
        }
    }
}
