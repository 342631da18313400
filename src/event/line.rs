//! An event as a client gets it: projected, and ending with a newline.

use std::ops::Range;

use bytes::Bytes;

#[derive(Clone)]
pub enum Line {
    Whole(Bytes),
    Spliced(Box<Spliced>),
}

/// A projection of a large event. Its long values stay where they are, so that clients with
/// different `fields` share them.
#[derive(Clone)]
pub struct Spliced {
    pub(super) text: Bytes,
    pub(super) source: Bytes,
    /// Each range of `source`, after the index in `text` at which it belongs.
    pub(super) splices: Vec<(usize, Range<usize>)>,
}

impl Line {
    /// From this size on, an event is worth the bookkeeping of sharing it and waiting for memory.
    pub const LARGE_BYTES: usize = 1 << 20;

    /// The buffers that it keeps alive.
    pub fn buffers(&self) -> impl Iterator<Item = &Bytes> {
        let (text, source) = match self {
            Self::Whole(text) => (text, None),
            Self::Spliced(spliced) => (&spliced.text, Some(&spliced.source)),
        };
        std::iter::once(text).chain(source)
    }

    pub fn held_bytes(&self) -> usize {
        self.buffers().map(Bytes::len).sum()
    }

    pub fn is_large(&self) -> bool {
        self.held_bytes() >= Self::LARGE_BYTES
    }
}

impl Spliced {
    pub fn pieces(&self) -> Vec<Bytes> {
        let mut pieces = Vec::new();
        let mut start = 0;
        for (index, range) in &self.splices {
            pieces.push(self.text.slice(start..*index));
            pieces.push(self.source.slice(range.clone()));
            start = *index;
        }
        pieces.push(self.text.slice(start..));
        pieces
    }
}
