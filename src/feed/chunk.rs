//! Whole frames on their way to a socket.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::OnceCell;

use super::budget::Charge;
use crate::event::Line;

/// Below this size a copy is cheaper than one more piece in a vectored write.
pub const COPY_BELOW: usize = 4096;

#[derive(Default)]
pub struct Chunk {
    parts: Vec<Part>,
    /// The last piece, while it can still grow.
    open: Vec<u8>,
    pub events: u64,
    /// When the live reader read the oldest event in here.
    pub arrived: Option<Instant>,
    pub(super) charge: Option<Charge>,
}

pub enum Part {
    Own(Bytes),
    Shared(Arc<SharedFrames>),
}

/// Frames that several subscriptions send.
pub struct SharedFrames {
    pub pieces: Vec<Bytes>,
    /// Made by the first response that needs it.
    pub deflated: OnceCell<Deflated>,
}

/// Deflate blocks that can stand anywhere in a gzip stream, with the checksum of their text.
pub struct Deflated {
    pub bytes: Bytes,
    pub checksum: crc32fast::Hasher,
    pub text_bytes: usize,
}

impl Chunk {
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let closed = self.parts.iter().flat_map(Part::pieces).map(|piece| &**piece);
        closed.chain([&*self.open]).filter(|piece| !piece.is_empty())
    }

    pub fn len(&self) -> usize {
        self.pieces().map(<[u8]>::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.open.is_empty()
    }

    /// Puts other bytes in place of the frames, as compression does.
    pub fn replace(&mut self, pieces: impl IntoIterator<Item = Bytes>) {
        self.parts = pieces.into_iter().map(Part::Own).collect();
        self.open = Vec::new();
    }

    pub fn take_parts(&mut self) -> Vec<Part> {
        self.close_piece();
        std::mem::take(&mut self.parts)
    }

    pub(super) fn text(&mut self) -> &mut Vec<u8> {
        &mut self.open
    }

    pub(super) fn push_line(&mut self, line: &Line) {
        match line {
            Line::Whole(text) => self.push_piece(text),
            Line::Spliced(spliced) => {
                spliced.pieces().iter().for_each(|piece| self.push_piece(piece))
            }
        }
    }

    pub(super) fn push_shared(&mut self, frames: &Arc<SharedFrames>) {
        self.close_piece();
        self.parts.push(Part::Shared(frames.clone()));
    }

    pub(super) fn add_charge(&mut self, charge: Charge) {
        match &mut self.charge {
            Some(earlier) => earlier.merge(charge),
            None => self.charge = Some(charge),
        }
    }

    pub(super) fn into_shared(mut self) -> SharedFrames {
        self.open.shrink_to_fit();
        let parts = self.take_parts();
        let pieces = parts.iter().flat_map(Part::pieces).cloned().collect();
        SharedFrames { pieces, deflated: OnceCell::new() }
    }

    fn push_piece(&mut self, piece: &Bytes) {
        if piece.len() < COPY_BELOW {
            self.open.extend_from_slice(piece);
        } else {
            self.close_piece();
            self.parts.push(Part::Own(piece.clone()));
        }
    }

    fn close_piece(&mut self) {
        if !self.open.is_empty() {
            self.parts.push(Part::Own(std::mem::take(&mut self.open).into()));
        }
    }
}

impl Part {
    pub fn pieces(&self) -> &[Bytes] {
        match self {
            Self::Own(piece) => std::slice::from_ref(piece),
            Self::Shared(frames) => &frames.pieces,
        }
    }
}
