//! What subscriptions must have in common to share a view.

use std::sync::Arc;

use super::cursor::{CursorScope, CursorWriter};
use super::parts::Assignment;
use crate::event::{Event, Filter, Line, Path, Projection, StateKey};
use crate::log::{Epochs, Partition, TopicSnapshot};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    #[default]
    Sse,
    Ndjson,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ViewKey {
    pub assignment: Assignment,
    pub filter: Arc<Filter>,
    pub has_tombstones: bool,
    /// Set if events that fail the filter are sent as removals of this key.
    pub removals: Option<Arc<StateKey>>,
    pub projection: Arc<Projection>,
    pub format: Format,
    /// SSE events have no id of their own.
    pub is_compact: bool,
    /// Its shared frames are also kept compressed.
    pub is_compressed: bool,
}

/// A view's key, applied to one ring's topic.
pub struct ViewSpec {
    pub key: ViewKey,
    /// Sorted.
    pub partitions: Vec<Partition>,
    pub snapshot: Arc<TopicSnapshot>,
    pub scope: CursorScope,
    /// Writes cursors with the snapshot's epochs.
    pub cursor_writer: CursorWriter,
    newest_cursor_format: u8,
}

impl ViewKey {
    /// `matches` tells whether the event matches the filter.
    #[inline]
    pub fn wants(&self, event: &Event, matches: impl FnOnce() -> bool) -> bool {
        if event.is_tombstone() {
            return self.has_tombstones && self.filter.matches_tombstone(event);
        }
        matches() || self.removals.as_ref().is_some_and(|key| key.is_removal(&self.filter, event))
    }

    /// Whether every event that it wants passes the filter's tests on this path.
    pub fn requires(&self, path: &Path) -> bool {
        self.removals.as_ref().is_none_or(|key| key.is_member(path))
    }

    /// Whether it wants nothing but events that match the filter, which an index can find.
    pub fn wants_only_matches(&self) -> bool {
        !self.has_tombstones && self.removals.is_none()
    }

    /// The line for an event that it wants.
    pub fn line(&self, event: &Event) -> Line {
        let Some(key) = self.removal_of(event) else { return self.projection.spliced_line(event) };
        let mut line = Vec::new();
        key.write_removal(event, &self.projection, &mut line);
        Line::Whole(line.into())
    }

    /// As [`Self::line`], appended to `out`.
    #[inline]
    pub fn write_line(&self, event: &Event, out: &mut Vec<u8>) {
        match self.removal_of(event) {
            Some(key) => key.write_removal(event, &self.projection, out),
            None => self.projection.write_line(event, out),
        }
    }

    fn removal_of(&self, event: &Event) -> Option<&StateKey> {
        let key = self.removals.as_ref()?;
        if event.is_tombstone() || self.filter.matches(event) { None } else { Some(key) }
    }
}

impl ViewSpec {
    pub fn new(
        stream: &str,
        key: ViewKey,
        snapshot: Arc<TopicSnapshot>,
        newest_cursor_format: u8,
    ) -> Self {
        let count = snapshot.partitions.count();
        let scope = CursorScope::new(stream, snapshot.id, key.assignment, count);
        Self {
            partitions: key.assignment.partitions(count).collect(),
            cursor_writer: CursorWriter::new(scope, &snapshot.epochs, newest_cursor_format),
            key,
            snapshot,
            scope,
            newest_cursor_format,
        }
    }

    /// For a position that is not in this view's topic or epochs.
    pub fn cursor_writer_for(&self, scope: CursorScope, epochs: &Epochs) -> CursorWriter {
        CursorWriter::new(scope, epochs, self.newest_cursor_format)
    }

    pub fn wants(&self, partition: Partition, event: &Event) -> bool {
        self.key.assignment.contains(partition)
            && self.key.wants(event, || self.key.filter.matches(event))
    }

    /// About how long a cursor is.
    pub fn id_bytes(&self) -> usize {
        40 + 4 * self.partitions.len()
    }

    /// About what framing adds to an event.
    pub fn frame_overhead(&self) -> usize {
        match self.key.format {
            Format::Sse if self.key.is_compact => 24,
            Format::Sse => 24 + self.id_bytes(),
            Format::Ndjson => 0,
        }
    }
}
