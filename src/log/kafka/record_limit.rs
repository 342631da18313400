//! Finds out each topic's `max.message.bytes`, which limits a batch as well as a record. Left to
//! the broker, what is too large would fail alone, and leave the rest of its request stored.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::client::Settings;

/// A batch's header, and a record's own fields.
const OVERHEAD: usize = 128;
const REMEMBER_FOR: Duration = Duration::from_secs(60);
/// librdkafka's default.
pub const DEFAULT_BATCH_BYTES: usize = 1_000_000;
/// For a topic whose limit cannot be read. It is the default of Kafka's Java producer.
const CAUTIOUS_BATCH_BYTES: usize = 16 << 10;

pub struct RecordLimits {
    settings: Settings,
    timeout: Duration,
    /// Each topic's limit, if it could be read, and when that was.
    known: Mutex<HashMap<String, (Option<usize>, Instant)>>,
}

impl RecordLimits {
    pub fn new(settings: Settings, timeout: Duration) -> Self {
        Self { settings, timeout, known: Mutex::default() }
    }

    pub fn below(&self, topic: &str, wanted: usize) -> Option<usize> {
        // The limit applies after compression, which cannot be foreseen.
        if self.settings.compresses() || self.limit(topic).is_none_or(|limit| wanted <= limit) {
            return None;
        }
        // A refusal is never made from memory, since the operator may just have raised the limit.
        self.forget(topic);
        self.limit(topic).filter(|limit| *limit < wanted)
    }

    /// Rounded down to a power of two, so that topics with like limits share a producer.
    pub fn batch_bytes(&self, topic: &str) -> usize {
        match self.limit(topic) {
            Some(DEFAULT_BATCH_BYTES..) => DEFAULT_BATCH_BYTES,
            Some(limit) => 1 << limit.max(1).ilog2(),
            None => CAUTIOUS_BATCH_BYTES,
        }
    }

    pub fn forget(&self, topic: &str) {
        self.known.lock().remove(topic);
    }

    fn limit(&self, topic: &str) -> Option<usize> {
        if let Some((limit, when)) = self.known.lock().get(topic)
            && when.elapsed() < REMEMBER_FOR
        {
            return *limit;
        }
        let setting = self.settings.topic_setting(topic, "max.message.bytes", self.timeout);
        let bytes = setting.and_then(|bytes| bytes.parse::<usize>().ok());
        let limit = bytes.map(|bytes| bytes.saturating_sub(OVERHEAD));
        self.known.lock().insert(topic.to_owned(), (limit, Instant::now()));
        limit
    }
}
