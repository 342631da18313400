//! Lets a subscription that is caught up leave its events to a [`SharedReader`] for a while.

use tokio::time::Instant;

use super::{Phase, Subscription};
use crate::feed::shared_reader::{SharedPosition, SharedReader};

/// With fewer subscribers, a task for each costs less than one more for all.
const MIN_SUBSCRIBERS: usize = 16;

impl Subscription {
    /// A reader at its position, if all that it has to send next is its view's shared frames.
    pub fn shared_reader(&self) -> Option<SharedReader> {
        let Phase::SharingFrames { seq } = self.phase else { return None };
        let view = &self.view.0;
        let is_suitable = view.subscribers() >= MIN_SUBSCRIBERS
            && !self.is_catching_up
            && !view.spec.key.is_compact
            && self.framer.limit == u64::MAX
            && seq == self.ring.next_seq();
        is_suitable.then(|| SharedReader { ring: self.ring.clone(), view: view.clone(), seq })
    }

    /// Completes when it would send a heartbeat, had nothing been sent for it meanwhile.
    pub async fn until_heartbeat(&mut self) {
        let due = self.last_output + self.heartbeat();
        self.timer.as_mut().reset(due);
        self.timer.as_mut().await;
    }

    /// Moves past the events that were sent for it, the last of them at `sent_at`.
    pub fn skip_to(&mut self, position: &SharedPosition, events: u64, sent_at: Instant) {
        self.framer.advance_to(&position.offsets, &[]);
        self.framer.has_moved = position.is_after_last_id;
        self.framer.events += events;
        self.phase = Phase::SharingFrames { seq: position.seq };
        self.last_output = sent_at;
    }
}
