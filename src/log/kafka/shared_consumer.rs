//! One consumer that follows all quiet topics, since each consumer costs threads and connections.
//!
//! It handles no fault. At any error, and if a topic gets busy, it closes that topic's inbox. The
//! topic's reader then goes on with a consumer of its own, and meets the error there.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset as KafkaOffset, TopicPartitionList};

use super::client::{Context, Settings};
use super::fetch_wait;
use super::ffi::{FetchQueue, Fetched};
use super::inbox::Inbox;
use super::reader::{new_topic_id, open_queue};
use crate::log::{Cut, Purpose, Step, TopicId, close_in_background};

/// How often it looks for topics that have joined or left.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// After a change, a topic uses its own consumer for at least `QUIET_AFTER`. That is longer than
/// this, so the shared consumer has seen the change when the topic returns.
pub const METADATA_REFRESH: Duration = Duration::from_secs(20);

pub struct SharedConsumer {
    settings: Settings,
    /// `None` while no thread runs.
    joining: Mutex<Option<Vec<Arc<Inbox>>>>,
    has_changes: AtomicBool,
}

/// The consumer's thread.
struct Dispatcher {
    settings: Settings,
    inboxes: HashMap<String, Arc<Inbox>>,
    /// The topics' ids, as the consumer last saw them.
    ids: HashMap<String, TopicId>,
    has_closed_any: bool,
    has_failed: bool,
}

impl SharedConsumer {
    pub fn new(settings: &Settings) -> Arc<Self> {
        let refresh = METADATA_REFRESH.as_millis().to_string();
        let settings = settings.with_default("topic.metadata.refresh.interval.ms", &refresh);
        Arc::new(Self { settings, joining: Mutex::default(), has_changes: AtomicBool::new(false) })
    }

    /// Takes the place of any earlier inbox of the topic.
    pub fn join(self: &Arc<Self>, topic: &str, id: TopicId, from: Cut) -> Arc<Inbox> {
        let inbox = Inbox::new(topic, id, from);
        let mut joining = self.joining.lock();
        if joining.is_none() {
            let (shared, settings) = (Arc::downgrade(self), self.settings.clone());
            let thread = std::thread::Builder::new().name("shared-consumer".to_owned());
            if thread.spawn(move || Dispatcher::run(&shared, settings)).is_err() {
                inbox.close();
                return inbox;
            }
        }
        joining.get_or_insert_default().push(inbox.clone());
        self.has_changes.store(true, Ordering::Release);
        inbox
    }

    pub fn leave(&self, inbox: &Inbox) {
        inbox.close();
        self.has_changes.store(true, Ordering::Release);
    }
}

impl Dispatcher {
    fn run(shared: &Weak<SharedConsumer>, settings: Settings) {
        let queue = open_queue(&settings, Purpose::Live, fetch_wait::LIVE);
        let mut dispatcher = Self {
            settings,
            inboxes: HashMap::new(),
            ids: HashMap::new(),
            has_closed_any: false,
            has_failed: false,
        };
        if let Ok(mut queue) = queue {
            dispatcher.follow(shared, &mut queue);
            close_in_background(queue);
        }
        let joining = shared.upgrade().and_then(|shared| shared.joining.lock().take());
        for inbox in dispatcher.inboxes.values().chain(joining.iter().flatten()) {
            inbox.close();
        }
    }

    fn follow(&mut self, shared: &Weak<SharedConsumer>, queue: &mut FetchQueue<Context>) {
        while !self.has_failed
            && let Some(shared) = shared.upgrade()
        {
            if shared.has_changes.swap(false, Ordering::Acquire) || self.has_closed_any {
                let joining = shared.joining.lock().replace(Vec::new()).unwrap_or_default();
                self.has_closed_any = false;
                if let Err(error) = self.reassign(queue, joining) {
                    return tracing::warn!(%error, "the shared consumer has failed");
                }
            }
            queue.consumer.context().update_token(queue.consumer.client());
            queue.poll_with_topic(POLL_INTERVAL, |topic, fetched| self.dispatch(topic, fetched));
        }
    }

    fn reassign(
        &mut self,
        queue: &FetchQueue<Context>,
        joining: Vec<Arc<Inbox>>,
    ) -> KafkaResult<()> {
        let mut added = HashMap::new();
        for inbox in joining {
            let is_known_as_other =
                self.ids.get(&inbox.topic).is_some_and(|id| !id.matches(inbox.id));
            if is_known_as_other {
                inbox.close();
            } else if let Some(earlier) = added.insert(inbox.topic.clone(), inbox) {
                earlier.close();
            }
        }
        let is_leaving =
            |topic: &String, inbox: &mut Arc<Inbox>| inbox.is_closed() || added.contains_key(topic);
        let leaving: Vec<_> = self.inboxes.extract_if(is_leaving).map(|(_, inbox)| inbox).collect();
        leaving.iter().for_each(|inbox| inbox.close());
        self.inboxes.extend(added.clone());
        if !leaving.is_empty() {
            queue.consumer.incremental_unassign(&partitions(leaving.iter())?)?;
        }
        if !added.is_empty() {
            queue.consumer.incremental_assign(&partitions(added.values())?)?;
        }
        Ok(())
    }

    fn dispatch(&mut self, topic: &str, fetched: Fetched) {
        let step = match fetched {
            Fetched::Record(partition, record) => {
                Step { partition, next: record.offset.next(), record: Some(record) }
            }
            Fetched::End(partition, next) => Step { partition, next, record: None },
            Fetched::Failed(_, failure) => {
                tracing::debug!(target: "librdkafka", topic, "{}", failure.text);
                self.has_failed |= failure.code == RDKafkaErrorCode::Fatal;
                return self.close(topic);
            }
            Fetched::Log { level, facility, message } => {
                if let Some((topic, id)) = new_topic_id(&message) {
                    self.ids.insert(topic.to_owned(), id);
                    if self.inboxes.get(topic).is_some_and(|inbox| !id.matches(inbox.id)) {
                        self.close(topic);
                    }
                }
                return self.settings.log_consumer_line(level, &facility, &message);
            }
            Fetched::Other => return,
        };
        let Some(inbox) = self.inboxes.get(topic) else { return };
        // This drops the end-of-partition event for the starting offset.
        if inbox.from.get(&step.partition).is_some_and(|start| *start < step.next) {
            self.has_closed_any |= !inbox.push(&step);
        }
    }

    fn close(&mut self, topic: &str) {
        if let Some(inbox) = self.inboxes.get(topic) {
            inbox.close();
            self.has_closed_any = true;
        }
    }
}

fn partitions<'a>(
    inboxes: impl Iterator<Item = &'a Arc<Inbox>>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for inbox in inboxes {
        for (partition, offset) in &inbox.from {
            let mut element = list.add_partition(&inbox.topic, partition.0 as i32);
            element.set_offset(KafkaOffset::Offset(offset.0 as i64))?;
        }
    }
    Ok(list)
}
