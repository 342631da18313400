//! What subscriptions must have in common to share a view.

use std::sync::Arc;

use super::cursor::{CursorScope, CursorWriter};
use super::parts::Assignment;
use crate::event::{Event, Filter, Projection};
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
        self.key.assignment.contains(partition) && self.key.filter.matches(event)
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
