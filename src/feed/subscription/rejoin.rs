//! Moves a subscription to the topic's current ring after its own has closed, or after replay has
//! met a gap. This is a reconnect with the current cursor, without closing the connection.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::{Ending, Phase, Subscription};
use crate::feed::chunk::Chunk;
use crate::feed::cursor::Cursor;
use crate::feed::start::Start;
use crate::feed::stream_feed::Feed;
use crate::feed::view_spec::ViewKey;
use crate::log::{Cut, LogError};
use crate::topic::{Gap, GapReason};

/// Keeps a log that contradicts itself from causing a tight loop.
const PAUSE_BEFORE_REJOIN: Duration = Duration::from_millis(20);

pub struct Rejoin {
    start: Start,
    /// Where each of the subscription's epochs ended, if there has been an election since.
    epoch_ends: Cut,
}

impl Subscription {
    pub(super) fn begin_rejoin(&mut self) {
        self.replay = None;
        self.framer.adopt_epochs(&self.ring.head());
        let cut = self.framer.cut();
        let epochs =
            self.framer.epochs().iter().filter(|(partition, _)| cut.contains_key(partition));
        let cursor =
            Cursor { scope: self.framer.spec.scope, epochs: epochs.collect(), cut, is_end: false };
        let feed = self.feed.clone();
        // A task of its own, so that it holds no lock while the client's socket is stalled.
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(PAUSE_BEFORE_REJOIN).await;
            check_position(&feed, cursor).await
        }));
        let failed = |error| LogError::Unavailable(format!("cannot resume: {error}"));
        self.phase = Phase::Rejoining(Box::pin(async move { task.await.map_err(failed)? }));
    }

    pub(super) fn finish_rejoin(
        &mut self,
        rejoin: Rejoin,
        chunk: &mut Chunk,
    ) -> Result<(), Ending> {
        self.phase = Phase::Seeking;
        let Rejoin { start, mut epoch_ends } = rejoin;
        let topic = self.feed.reader.topic.name.to_string();
        let is_recreated = !start.live.snapshot.continues(self.ring.snapshot.id);
        if is_recreated {
            self.announced.clear();
            self.backlog = None;
        }
        if let Some(backlog) = &mut self.backlog {
            backlog.follow_election(&start.live.snapshot, &epoch_ends);
        }
        let gaps: Vec<_> = start.gaps.iter().filter(|gap| self.is_news(gap)).cloned().collect();
        self.feed.metrics.gaps(&gaps);
        if !gaps.iter().all(|gap| self.can_continue_after(gap)) {
            return Err(Ending::Gap(gaps));
        }
        if self.framer.until.is_some() {
            epoch_ends.retain(|partition, end| *end < self.framer.stop(*partition));
            if !epoch_ends.is_empty() {
                return Err(Ending::Failed(LogError::Truncated { topic, to: epoch_ends }));
            }
        }
        // The client's identity would no longer describe the offsets that it counts.
        let has_new_epoch = start.position.offsets.keys().any(|&partition| {
            start.position.epochs.get(partition) != self.framer.epochs().get(partition)
        });
        if self.wants_identity && has_new_epoch {
            return Err(Ending::Failed(LogError::Changed(topic)));
        }

        self.join_ring(start);
        if gaps.is_empty() {
            // The client adds later offsets to its last id, so that must have their epochs.
            if self.framer.spec.key.is_compact {
                self.write_position(chunk);
            }
            return Ok(());
        }
        if self.has_control {
            self.framer.control("gap", &Gap::to_json(&gaps), chunk);
        } else {
            self.write_gap_comment(&gaps, chunk);
        }
        Ok(())
    }

    fn join_ring(&mut self, start: Start) {
        let key = ViewKey { assignment: start.assignment, ..self.framer.spec.key.clone() };
        self.ring = self.feed.ring_of(&start.live);
        self.view =
            self.ring.subscribe(&self.feed.stream, key, self.feed.context.config.cursor_format);
        self.ring_floor = start.ring_floor();

        let mut position = start.positions(&start.position.offsets);
        if self.framer.until.is_some() {
            // Whatever has expired beyond the end of this response is for the next one to report.
            for (partition, offset) in position.iter_mut() {
                let earlier = self.framer.position.get(partition).copied().unwrap_or_default();
                *offset = self.framer.stop(partition).max(earlier).min(*offset);
            }
        }
        self.framer.position = position;
        self.framer.spec = self.view.0.spec.clone();
        self.framer.set_epochs(start.position.epochs);
    }

    /// Whether the gap concerns this response, and the client has not been told of it.
    fn is_news(&self, gap: &Gap) -> bool {
        match gap.reason {
            GapReason::Expired | GapReason::Skipped => {
                gap.from < Some(self.framer.stop(gap.partition))
                    && !self.announced.iter().any(|announced| announced.contains(gap))
            }
            // Only if the ring had the records, and the log has lost them without a new epoch.
            GapReason::Ahead => self.ring.head().get(gap.partition).copied() > gap.from,
            GapReason::Recreated | GapReason::Truncated => true,
        }
    }

    /// If not, the response is aborted, and the client's reconnect reports the gap.
    fn can_continue_after(&self, gap: &Gap) -> bool {
        match gap.reason {
            // The offsets at which the response ends mean nothing in another log.
            GapReason::Recreated | GapReason::Truncated if self.framer.until.is_some() => false,
            GapReason::Truncated if self.wants_identity => false,
            // A reconnect by offsets alone could not find the truncation, and would lose records.
            GapReason::Truncated => {
                !self.is_sse() || !self.is_strict || self.feed.context.config.cursor_format == 1
            }
            _ => self.has_control && !self.is_strict && !self.wants_identity,
        }
    }
}

async fn check_position(feed: &Feed, cursor: Cursor) -> Result<Rejoin, LogError> {
    let (live, epoch_ends) =
        feed.reader.topic.wait_until_available(cursor.scope.topic, &cursor.epochs).await?;
    let start = Start::from_cursor(feed, live, cursor.scope.assignment.parts, &cursor).await?;
    Ok(Rejoin { start, epoch_ends })
}
