//! Everything that a subscription sends besides events: heartbeats, comments and control events.

use super::{Ending, Output, Subscription};
use crate::feed::framer::comment;
use crate::feed::{Chunk, Format, Gap};

/// How soon an SSE client is asked to come back.
const RETRY: &[u8] = b"retry: 2000\n";

impl Chunk {
    /// What ends an SSE response that a browser should try again.
    pub fn come_back_later(&mut self, cause: &str) {
        comment(cause, self);
        self.text().extend_from_slice(RETRY);
    }
}

impl Subscription {
    /// Whether an ending may close the body in good order. Without control events, that would
    /// pass for `until` or `limit`.
    pub fn ends_cleanly(&self, ending: &Ending) -> bool {
        match ending {
            Ending::Complete => true,
            Ending::Gap(_) => false,
            Ending::Failed(_) | Ending::Shutdown => self.has_control,
        }
    }

    pub(super) fn is_sse(&self) -> bool {
        self.framer.spec.key.format == Format::Sse
    }

    pub(super) fn records_behind(&self) -> u64 {
        let (topic, head) = (
            self.feed.last_seen().filter(|topic| topic.id == self.ring.source.id),
            self.ring.head(),
        );
        let behind = self.framer.unfinished().map(|partition| {
            let seen = topic
                .as_ref()
                .and_then(|topic| topic.partitions.get(partition)?.last_known())
                .map(|kept| kept.end);
            let end = seen
                .max(Some(head[partition]).filter(|head| *head != crate::log::Offset::MAX))
                .unwrap_or_default();
            self.framer.position[partition].distance_to(end.min(self.framer.stop(partition)))
        });
        behind.sum()
    }

    /// Tells a client with control events, once, that the stream has records that are skipped.
    pub(super) fn write_warning(&mut self, chunk: &mut Chunk) {
        if self.has_control
            && !self.has_warned
            && let Some(record) = self.feed.sidecar.scanner.last_undecodable()
        {
            self.has_warned = true;
            comment(&format!("warning: {record}"), chunk);
        }
    }

    pub(super) fn write_position(&mut self, chunk: &mut Chunk) {
        self.framer.control(
            "position",
            &format!("{{\"behind\":{}}}", self.records_behind()),
            chunk,
        );
    }

    pub fn write_heartbeat(&mut self, chunk: &mut Chunk) {
        self.write_warning(chunk);
        if self.has_control && self.framer.has_moved {
            self.write_position(chunk);
        } else {
            // An empty line would end Wikimedia's Go client.
            chunk.text().extend_from_slice(if self.is_sse() { b":\n" } else { b" " });
        }
    }

    pub(super) fn write_gap_comment(&self, gaps: &[Gap], chunk: &mut Chunk) {
        if self.is_sse() {
            comment(&format!("gap {}", Gap::to_json(gaps)), chunk);
        }
    }

    pub(super) fn finish(&mut self, mut chunk: Chunk, ending: Ending) -> Output {
        self.replay = None;
        let cause = match &ending {
            Ending::Complete if self.has_control => {
                self.framer.control(
                    "end",
                    &format!("{{\"events\":{}}}", self.framer.events),
                    &mut chunk,
                );
                None
            }
            Ending::Complete => None,
            Ending::Gap(gaps) => {
                self.write_gap_comment(gaps, &mut chunk);
                None
            }
            Ending::Failed(error) => Some(error.to_string()),
            Ending::Shutdown => Some("weir is shutting down".to_owned()),
        };
        if let Some(cause) = cause.filter(|_| self.is_sse()) {
            if self.has_control && self.framer.has_moved {
                self.write_position(&mut chunk);
            }
            chunk.come_back_later(&cause);
        }
        Output { chunk, ending: Some(ending) }
    }
}
