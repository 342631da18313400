//! A subscription's position, and the SSE or NDJSON frames that move it.

use std::sync::Arc;

use bytes::Bytes;

use super::view::ViewSpec;
use super::{Chunk, Format, Positions};
use crate::log::{Cut, Offset, Partition};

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
        }
    }

    pub fn cut(&self) -> Cut {
        self.spec
            .partitions
            .iter()
            .map(|&partition| (partition, self.position[partition]))
            .collect()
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
    /// `next` is one that the client is still owed.
    #[inline]
    pub fn pass(&mut self, partition: Partition, next: Offset) -> bool {
        let (stop, position) = (self.stop(partition), &mut self.position[partition]);
        let is_owed = *position < next && next <= stop;
        if *position < next.min(stop) {
            *position = next.min(stop);
            self.has_moved = true;
        }
        is_owed
    }

    /// Moves up to a cut of the ring, but for the partitions that are `behind` it.
    pub fn pass_to(&mut self, cut: &Positions, behind: &[Partition]) {
        for index in 0..self.spec.partitions.len() {
            let partition = self.spec.partitions[index];
            if behind.binary_search(&partition).is_err() {
                self.pass(partition, cut[partition]);
            }
        }
    }

    /// Whether nothing sets this subscription apart from the ring once it has passed to `cut`.
    pub fn can_keep_step_from(&self, cut: &Positions) -> bool {
        self.until.is_none()
            && self
                .spec
                .partitions
                .iter()
                .all(|&partition| self.position[partition] <= cut[partition])
    }

    /// Frames the event that was just passed. Its line ends with a newline.
    pub fn event(&mut self, line: &Bytes, chunk: &mut Chunk) {
        self.events += 1;
        chunk.events += 1;
        if self.spec.key.format == Format::Ndjson {
            return chunk.push_line(line);
        }
        chunk.text().extend_from_slice(b"event: message\ndata: ");
        chunk.push_line(line);
        self.close_frame(false, chunk);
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
        self.spec.scope.write(
            self.spec.partitions.iter().map(|&partition| self.position[partition]),
            is_end,
            text,
        );
        text.extend_from_slice(b"\n\n");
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
