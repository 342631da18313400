//! Finds out how large a record a topic takes. Left to the broker, one that is too large would
//! fail alone, and leave the rest of its request stored.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::client::Settings;

/// A batch's header, and a record's own fields.
const OVERHEAD: usize = 128;
const REMEMBER_FOR: Duration = Duration::from_secs(60);
/// No topic in real use takes less, so such records are spared the look-up.
const ALWAYS_FITS: usize = 64 << 10;

/// Each topic's limit, or `usize::MAX` if it could not be read, and when that was.
#[derive(Default)]
pub struct RecordLimits(Mutex<HashMap<String, (usize, Instant)>>);

impl RecordLimits {
    pub fn below(
        &self,
        settings: &Settings,
        topic: &str,
        wanted: usize,
        timeout: Duration,
    ) -> Option<usize> {
        // The limit applies after compression, which cannot be foreseen.
        if wanted <= ALWAYS_FITS || settings.compresses() {
            return None;
        }
        // A refusal is never made from memory, since the operator may just have raised the limit.
        if self
            .0
            .lock()
            .get(topic)
            .is_some_and(|(limit, when)| wanted <= *limit && when.elapsed() < REMEMBER_FOR)
        {
            return None;
        }
        let limit = look_up(settings, topic, timeout).unwrap_or(usize::MAX);
        self.0.lock().insert(topic.to_owned(), (limit, Instant::now()));
        (wanted > limit).then_some(limit)
    }
}

fn look_up(settings: &Settings, topic: &str, timeout: Duration) -> Option<usize> {
    settings
        .topic_setting(topic, "max.message.bytes", timeout)?
        .parse::<usize>()
        .ok()?
        .checked_sub(OVERHEAD)
}
