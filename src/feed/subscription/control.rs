//! Everything that a subscription sends besides events: heartbeats, comments and control events.

use super::{Ending, Output, Subscription};
use crate::feed::chunk::Chunk;
use crate::feed::framer::comment;
use crate::feed::view_spec::Format;
use crate::log::LogError;
use crate::topic::Gap;

/// How soon an SSE client is asked to come back.
const RETRY: &[u8] = b"retry: 2000\n";
/// In compact SSE, the events between two ids are about this many times as large as an id.
const EVENT_BYTES_PER_ID_BYTE: usize = 8;

impl Chunk {
    /// What ends an SSE response that a browser should try again.
    pub fn come_back_later(&mut self, cause: &str) {
        comment(cause, self);
        self.text().extend_from_slice(RETRY);
    }
}

impl Subscription {
    /// Whether an ending may close the body normally. A client without control events would
    /// mistake that for `until` or `limit`.
    pub fn ends_cleanly(&self, ending: &Ending) -> bool {
        match ending {
            Ending::Complete => true,
            Ending::Gap(_) => false,
            Ending::Failed(_) | Ending::Shutdown | Ending::Reload => self.has_control,
        }
    }

    pub(super) fn is_sse(&self) -> bool {
        self.framer.spec.key.format == Format::Sse
    }

    pub(super) fn records_behind(&self) -> u64 {
        let snapshot = self.feed.reader.topic.last_snapshot();
        let snapshot = snapshot.filter(|snapshot| snapshot.id == self.ring.snapshot.id);
        let head = self.ring.head();
        let behind = self.framer.unfinished().map(|partition| {
            let in_log = snapshot.as_ref().and_then(|snapshot| snapshot.last_known(partition));
            let end = in_log.map_or(head[partition], |offsets| offsets.end.max(head[partition]));
            self.framer.position[partition].distance_to(end.min(self.framer.stop(partition)))
        });
        behind.sum()
    }

    /// Tells an SSE client, once, why one of its partitions does not move.
    pub(super) fn warn_of_unreadable(&mut self, error: &LogError, chunk: &mut Chunk) {
        if self.is_sse() && !self.has_warned_of_unreadable {
            self.has_warned_of_unreadable = true;
            comment(&format!("warning: {error}"), chunk);
        }
    }

    /// Tells a client with control events, once, that the stream has records that are skipped.
    pub(super) fn warn_of_undecodable(&mut self, chunk: &mut Chunk) {
        if self.has_control
            && !self.has_warned_of_undecodable
            && let Some(record) = self.feed.sidecar.scanner.last_undecodable()
        {
            self.has_warned_of_undecodable = true;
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

    pub(super) fn write_position_if_compact(&mut self, chunk: &mut Chunk) {
        let spec = &self.framer.spec;
        if !spec.key.is_compact {
            return;
        }
        self.bytes_since_id += chunk.len();
        if self.framer.has_moved && self.bytes_since_id >= EVENT_BYTES_PER_ID_BYTE * spec.id_bytes()
        {
            self.bytes_since_id = 0;
            self.write_position(chunk);
        }
    }

    pub fn write_heartbeat(&mut self, chunk: &mut Chunk) {
        self.warn_of_undecodable(chunk);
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
            Ending::Reload => Some("the key, its grant or the stream has changed".to_owned()),
        };
        if let Some(cause) = cause
            && self.is_sse()
        {
            if self.has_control && self.framer.has_moved {
                self.write_position(&mut chunk);
            }
            chunk.come_back_later(&cause);
        }
        Output { chunk, ending: Some(ending) }
    }
}
