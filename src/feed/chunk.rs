//! Whole frames on their way to a socket.

use std::time::Instant;

use bytes::Bytes;

use super::budget::Charge;

/// Below this size a copy is cheaper than one more piece in a vectored write.
const COPY_BELOW: usize = 4096;

#[derive(Default)]
pub struct Chunk {
    pieces: Vec<Bytes>,
    /// The last piece, while it can still grow.
    open: Vec<u8>,
    pub events: u64,
    /// When the live reader read the oldest event in here.
    pub arrived: Option<Instant>,
    pub(super) charge: Option<Charge>,
}

impl Chunk {
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces
            .iter()
            .map(|piece| &**piece)
            .chain([&*self.open])
            .filter(|piece| !piece.is_empty())
    }

    pub fn len(&self) -> usize {
        self.pieces().map(<[u8]>::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.open.is_empty()
    }

    /// Puts other bytes in place of the frames, as compression does.
    pub fn replace(&mut self, bytes: Vec<u8>) {
        self.pieces.clear();
        self.open = bytes;
    }

    pub(super) fn text(&mut self) -> &mut Vec<u8> {
        &mut self.open
    }

    pub(super) fn push_line(&mut self, line: &Bytes) {
        if line.len() < COPY_BELOW {
            self.open.extend_from_slice(line);
        } else {
            self.close_piece();
            self.pieces.push(line.clone());
        }
    }

    /// Adds frames that other subscriptions send too.
    pub(super) fn push_shared(&mut self, pieces: &[Bytes]) {
        self.close_piece();
        self.pieces.extend_from_slice(pieces);
    }

    pub(super) fn into_pieces(mut self) -> Vec<Bytes> {
        self.open.shrink_to_fit();
        self.close_piece();
        self.pieces
    }

    fn close_piece(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push(std::mem::take(&mut self.open).into());
        }
    }
}
