//! Gives each topic's live reader a consumer: one of its own, or a place in the shared one.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::client::Settings;
use super::inbox::{Inbox, Received};
use super::reader::KafkaReader;
use super::shared_consumer::{METADATA_REFRESH, SharedConsumer};
use crate::log::{Cut, LogError, Purpose, Reader, Step, TopicId, close_in_background};

/// Up to this many streams, each topic keeps a consumer of its own.
const MAX_UNSHARED_STREAMS: usize = 4;
/// A topic without a record for this long goes back to the shared consumer.
const QUIET_AFTER: Duration = METADATA_REFRESH.saturating_mul(2);

pub struct LiveReaders {
    settings: Settings,
    shared: Arc<SharedConsumer>,
    streams_at_start: usize,
    /// Only a topic's first reader starts on the shared consumer. A later one follows a change or a
    /// fault, which the shared consumer may not know of yet.
    topics_read: Mutex<HashSet<String>>,
}

struct LiveReader {
    settings: Settings,
    shared: Arc<SharedConsumer>,
    topic: String,
    id: TopicId,
    position: Cut,
    source: Source,
}

enum Source {
    Unassigned { starts_shared: bool },
    Shared(Arc<Inbox>),
    Own { reader: Box<KafkaReader>, last_step: Instant },
}

impl LiveReaders {
    pub fn new(settings: Settings, streams: usize) -> Self {
        let shared = SharedConsumer::new(&settings);
        Self { settings, shared, streams_at_start: streams, topics_read: Mutex::default() }
    }

    pub fn open(&self, topic: &str) -> Result<Box<dyn Reader>, LogError> {
        let settings = self.settings.clone();
        let starts_shared = self.topics_read.lock().insert(topic.to_owned());
        // Patterns and reloads add streams.
        let streams = self.streams_at_start.max(self.topics_read.lock().len());
        if streams <= MAX_UNSHARED_STREAMS {
            return Ok(Box::new(KafkaReader::new(settings, topic, Purpose::Live)?));
        }
        Ok(Box::new(LiveReader {
            settings,
            shared: self.shared.clone(),
            topic: topic.to_owned(),
            id: TopicId::UNKNOWN,
            position: Cut::new(),
            source: Source::Unassigned { starts_shared },
        }))
    }
}

impl LiveReader {
    fn use_shared_consumer(&mut self) {
        let inbox = self.shared.join(&self.topic, self.id, self.position.clone());
        self.replace_source(Source::Shared(inbox));
    }

    fn use_own_consumer(&mut self) -> Result<(), LogError> {
        let mut reader = KafkaReader::new(self.settings.clone(), &self.topic, Purpose::Live)?;
        reader.expect_topic(self.id);
        reader.assign(&self.position)?;
        self.replace_source(Source::Own { reader: Box::new(reader), last_step: Instant::now() });
        Ok(())
    }

    fn replace_source(&mut self, source: Source) {
        match std::mem::replace(&mut self.source, source) {
            Source::Unassigned { .. } => {}
            Source::Shared(inbox) => self.shared.leave(&inbox),
            Source::Own { reader, .. } => close_in_background(reader),
        }
    }

    fn poll_inbox(
        &mut self,
        inbox: &Inbox,
        mut wait: Duration,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<(), LogError> {
        loop {
            let owned = match inbox.receive(wait) {
                Received::Step(owned) => owned,
                Received::Nothing => return Ok(()),
                Received::Closed => return self.use_own_consumer(),
            };
            wait = Duration::ZERO;
            let step = owned.step();
            if let Some(offset) = self.position.get_mut(&step.partition)
                && *offset < step.next
            {
                *offset = step.next;
                if sink(step).is_break() {
                    return Ok(());
                }
            }
        }
    }
}

impl Reader for LiveReader {
    fn expect_topic(&mut self, id: TopicId) {
        self.id = id;
    }

    fn assign(&mut self, from: &Cut) -> Result<(), LogError> {
        if from == self.position() {
            return Ok(());
        }
        self.position.clone_from(from);
        match &mut self.source {
            Source::Own { reader, .. } => reader.assign(from),
            Source::Unassigned { starts_shared: true } => {
                self.use_shared_consumer();
                Ok(())
            }
            _ => self.use_own_consumer(),
        }
    }

    fn position(&self) -> &Cut {
        match &self.source {
            Source::Own { reader, .. } => reader.position(),
            _ => &self.position,
        }
    }

    fn arrival(&self) -> Option<Arc<Notify>> {
        match &self.source {
            Source::Shared(inbox) => Some(inbox.arrival.clone()),
            _ => None,
        }
    }

    fn poll(
        &mut self,
        wait: Duration,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<(), LogError> {
        match &mut self.source {
            Source::Unassigned { .. } => self.use_own_consumer(),
            Source::Shared(inbox) => {
                let inbox = inbox.clone();
                self.poll_inbox(&inbox, wait, sink)
            }
            Source::Own { reader, last_step } => {
                let mut has_steps = false;
                reader.poll(wait, &mut |step| {
                    has_steps = true;
                    sink(step)
                })?;
                if has_steps {
                    *last_step = Instant::now();
                } else if last_step.elapsed() > QUIET_AFTER && !reader.position().is_empty() {
                    self.position = reader.position().clone();
                    self.use_shared_consumer();
                }
                Ok(())
            }
        }
    }
}

impl Drop for LiveReader {
    fn drop(&mut self) {
        self.replace_source(Source::Unassigned { starts_shared: false });
    }
}
