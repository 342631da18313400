//! A subscription's position, and the SSE or NDJSON frames that move it.

use std::sync::Arc;

use super::Positions;
use super::chunk::Chunk;
use super::cursor::{CursorScope, CursorWriter};
use super::view_spec::{Format, ViewSpec};
use crate::log::{Cut, Epochs, Offset, Partition};

/// Owns the position. A record is framed only if it moves the position, so none is sent twice.
pub struct Framer {
    pub spec: Arc<ViewSpec>,
    /// The next offset wanted. Only the spec's partitions count.
    pub position: Positions,
    pub until: Option<Positions>,
    pub limit: u64,
    pub events: u64,
    /// The count of events at which the chunk that is being made must end.
    pub pause_at: u64,
    /// Whether the position is past the last `id` sent.
    pub has_moved: bool,
    /// Set while the position is not in the view's own epochs, which is rare.
    own_epochs: Option<Box<(Epochs, CursorWriter)>>,
}

impl Framer {
    pub fn new(spec: Arc<ViewSpec>, position: Positions) -> Self {
        Self {
            spec,
            position,
            until: None,
            limit: u64::MAX,
            events: 0,
            pause_at: u64::MAX,
            has_moved: false,
            own_epochs: None,
        }
    }

    pub fn cut(&self) -> Cut {
        self.spec
            .partitions
            .iter()
            .map(|&partition| (partition, self.position[partition]))
            .collect()
    }

    /// The leader epochs against which the position was last checked.
    pub fn epochs(&self) -> &Epochs {
        self.own_epochs.as_ref().map_or(&self.spec.snapshot.epochs, |own| &own.0)
    }

    pub fn set_epochs(&mut self, epochs: Epochs) {
        let of_view = &self.spec.snapshot.epochs;
        let is_same = |partition: &Partition| epochs.get(*partition) == of_view.get(*partition);
        if self.spec.partitions.iter().all(is_same) {
            self.own_epochs = None;
        } else {
            self.write_ids_for(self.spec.scope, epochs);
        }
    }

    /// Makes the ids name this topic and these epochs, in place of the view's.
    pub fn write_ids_for(&mut self, scope: CursorScope, epochs: Epochs) {
        let writer = self.spec.cursor_writer_for(scope, &epochs);
        self.own_epochs = Some(Box::new((epochs, writer)));
    }

    /// Whether the position could not be checked for a truncation, because the partition is
    /// offline. It must not be read until the subscription joins another ring.
    pub fn is_unchecked(&self, partition: Partition) -> bool {
        let own = self.epochs().get(partition);
        own.is_some() && own != self.spec.snapshot.epochs.get(partition)
    }

    pub fn has_own_epochs(&self) -> bool {
        self.own_epochs.is_some()
    }

    /// A position beyond the log's end has no epoch. It gets the view's once the ring reaches it.
    pub fn adopt_epochs(&mut self, ring_head: &Positions) {
        let of_view = &self.spec.snapshot.epochs;
        let reached: Vec<_> = self
            .spec
            .partitions
            .iter()
            .copied()
            .filter(|&partition| {
                self.epochs().get(partition).is_none()
                    && of_view.get(partition).is_some()
                    && self.position[partition] <= ring_head[partition]
            })
            .collect();
        if !reached.is_empty() {
            let mut epochs = self.epochs().clone();
            for partition in reached {
                epochs.set(partition, of_view.get(partition));
            }
            self.set_epochs(epochs);
        }
    }

    /// Where the response ends in this partition.
    pub fn stop(&self, partition: Partition) -> Offset {
        self.until
            .as_ref()
            .map_or(Offset::MAX, |until| until.get(partition).copied().unwrap_or_default())
    }

    pub fn unfinished(&self) -> impl Iterator<Item = Partition> {
        self.spec
            .partitions
            .iter()
            .copied()
            .filter(|&partition| self.position[partition] < self.stop(partition))
    }

    /// How many more events the chunk may take.
    pub fn room(&self) -> u64 {
        self.limit.min(self.pause_at).saturating_sub(self.events)
    }

    pub fn is_full(&self) -> bool {
        self.room() == 0
    }

    pub fn is_finished(&self) -> bool {
        self.events >= self.limit || (self.until.is_some() && self.unfinished().next().is_none())
    }

    /// Moves forward to `next`, but not past the stop. Returns whether the record just before
    /// `next` is one that the client still needs.
    #[inline]
    pub fn advance(&mut self, partition: Partition, next: Offset) -> bool {
        let stop = self.stop(partition);
        let position = &mut self.position[partition];
        let is_needed = *position < next && next <= stop;
        if *position < next.min(stop) {
            *position = next.min(stop);
            self.has_moved = true;
        }
        is_needed
    }

    /// Moves up to a cut of the ring, except in the partitions that are `behind` it.
    pub fn advance_to(&mut self, cut: &Positions, behind: &[Partition]) {
        for index in 0..self.spec.partitions.len() {
            let partition = self.spec.partitions[index];
            if behind.binary_search(&partition).is_err() {
                self.advance(partition, cut[partition]);
            }
        }
    }

    /// Whether the view's shared frames suit this subscription, ids included, from `cut` on.
    pub fn can_share_frames_from(&self, cut: &Positions) -> bool {
        self.until.is_none()
            && self.own_epochs.is_none()
            && self
                .spec
                .partitions
                .iter()
                .all(|&partition| self.position[partition] <= cut[partition])
    }

    /// Frames the event just before the position. `push_line` adds it and a newline.
    #[inline]
    pub fn event(&mut self, chunk: &mut Chunk, push_line: impl FnOnce(&mut Chunk)) {
        self.events += 1;
        chunk.events += 1;
        if self.spec.key.format == Format::Ndjson {
            return push_line(chunk);
        }
        chunk.text().extend_from_slice(b"event: message\ndata: ");
        push_line(chunk);
        if self.spec.key.is_compact {
            chunk.text().push(b'\n');
        } else {
            self.close_frame(false, chunk);
        }
    }

    /// Frames an SSE control event.
    pub fn control(&mut self, name: &str, data: &str, chunk: &mut Chunk) {
        chunk.text().extend_from_slice(format!("event: {name}\ndata: {data}\n").as_bytes());
        self.close_frame(name == "end", chunk);
    }

    /// The `id` comes last: one client otherwise skips an event that was cut short.
    fn close_frame(&mut self, is_end: bool, chunk: &mut Chunk) {
        self.has_moved = false;
        let text = chunk.text();
        text.extend_from_slice(b"id: ");
        self.write_cursor(is_end, text);
        text.extend_from_slice(b"\n\n");
    }

    pub fn write_cursor(&self, is_end: bool, out: &mut Vec<u8>) {
        let writer = self.own_epochs.as_ref().map_or(&self.spec.cursor_writer, |own| &own.1);
        let offsets = self.spec.partitions.iter().map(|&partition| self.position[partition]);
        writer.write(offsets, is_end, out);
    }
}

/// An SSE comment. No blank line follows, since some clients would report an empty event.
pub fn comment(text: &str, chunk: &mut Chunk) {
    let one_line = text.replace(
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}'),
        " ",
    );
    chunk.text().extend_from_slice(format!(": {one_line}\n").as_bytes());
}
