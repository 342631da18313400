//! Percent-encodes what `h2` would refuse in `:path`. curl sends `filters=size>5` as it was typed,
//! and speaks HTTP/2 to any `https` URL.
//!
//! Only a path that stays out of HPACK's table can be changed without the two sides' tables
//! drifting apart. nghttp2, and so curl, sends every path in that way.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use httlib_huffman::DecoderSpeed;
use tokio::io::{AsyncRead, ReadBuf};

use crate::http::request_reader::must_encode;

const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
/// The protocol's default, which weir keeps.
const MAX_FRAME_BYTES: usize = 16 << 10;
const HEADERS_FRAME: u8 = 1;
const PADDED_FLAG: u8 = 0x08;
const PRIORITY_FLAG: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;
/// The entries of HPACK's static table that have the name `:path`.
const PATH_INDEXES: [usize; 2] = [4, 5];
const HUFFMAN_FLAG: u8 = 0x80;

pub struct PathEncoder<R> {
    input: R,
    buffer: BytesMut,
    /// How many of the next bytes are passed on as they are.
    unchanged: usize,
}

impl<R: AsyncRead + Unpin> PathEncoder<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: BytesMut::new(), unchanged: PREFACE_BYTES }
    }

    /// Looks at the frame that the buffer starts with. Returns whether enough of it has arrived.
    fn take_frame(&mut self) -> bool {
        let Some(&[high, middle, low, kind, ..]) = self.buffer.get(..FRAME_HEADER_BYTES) else {
            return false;
        };
        let payload_bytes = u32::from_be_bytes([0, high, middle, low]) as usize;
        let mut frame_bytes = FRAME_HEADER_BYTES + payload_bytes;
        if kind == HEADERS_FRAME && payload_bytes <= MAX_FRAME_BYTES {
            let Some(frame) = self.buffer.get(..frame_bytes) else { return false };
            if let Some(encoded) = encode_path(frame) {
                self.buffer = [&encoded, &self.buffer[frame_bytes..]].concat()[..].into();
                frame_bytes = encoded.len();
            }
        }
        self.unchanged = frame_bytes;
        true
    }

    /// Returns false at the end of the input.
    fn poll_fill(&mut self, context: &mut Context) -> Poll<io::Result<bool>> {
        let mut space = [0; 4096];
        let mut read = ReadBuf::new(&mut space);
        ready!(Pin::new(&mut self.input).poll_read(context, &mut read))?;
        self.buffer.extend_from_slice(read.filled());
        Poll::Ready(Ok(!read.filled().is_empty()))
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for PathEncoder<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        output: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        while self.buffer.is_empty() || (self.unchanged == 0 && !self.take_frame()) {
            if !ready!(self.poll_fill(context))? {
                return Poll::Ready(Ok(()));
            }
        }
        let count = self.unchanged.min(self.buffer.len()).min(output.remaining());
        output.put_slice(&self.buffer[..count]);
        self.buffer.advance(count);
        self.unchanged -= count;
        Poll::Ready(Ok(()))
    }
}

/// The HEADERS frame with its path encoded. `None` if it need not, or cannot, be changed.
fn encode_path(frame: &[u8]) -> Option<Vec<u8>> {
    let flags = *frame.get(4)?;
    if flags & PADDED_FLAG != 0 {
        return None;
    }
    let priority_bytes = if flags & PRIORITY_FLAG == 0 { 0 } else { PRIORITY_BYTES };
    let (place, path) = find_path(frame, FRAME_HEADER_BYTES + priority_bytes)?;
    if !path.iter().copied().any(must_encode) {
        return None;
    }
    let mut encoded = Vec::new();
    for byte in path {
        if must_encode(byte) {
            encoded.extend(format!("%{byte:02X}").bytes());
        } else {
            encoded.push(byte);
        }
    }
    let length = string_length(encoded.len());
    let mut frame = [&frame[..place.start], &length, &encoded, &frame[place.end..]].concat();
    let payload_bytes = frame.len() - FRAME_HEADER_BYTES;
    if payload_bytes > MAX_FRAME_BYTES {
        return None;
    }
    frame[..3].copy_from_slice(&(payload_bytes as u32).to_be_bytes()[1..]);
    Some(frame)
}

/// Walks the fields from `at` on (RFC 7541, section 6). Returns the path, and where its string is.
fn find_path(frame: &[u8], mut at: usize) -> Option<(Range<usize>, Vec<u8>)> {
    loop {
        let (prefix_bits, has_value, enters_table) = match *frame.get(at)? {
            0x80.. => (7, false, false),
            0x40.. => (6, true, true),
            // A change of the table's size.
            0x20.. => (5, false, false),
            _ => (4, true, false),
        };
        let name_index = read_integer(frame, &mut at, prefix_bits)?;
        if !has_value {
            continue;
        }
        if name_index == 0 {
            read_string(frame, &mut at)?;
        }
        let start = at;
        let value = read_string(frame, &mut at)?;
        if enters_table || !PATH_INDEXES.contains(&name_index) {
            continue;
        }
        let mut path = Vec::new();
        if frame[start] & HUFFMAN_FLAG == 0 {
            path.extend_from_slice(value);
        } else {
            httlib_huffman::decode(value, &mut path, DecoderSpeed::OneBit).ok()?;
        }
        return Some((start..at, path));
    }
}

fn read_string<'a>(frame: &'a [u8], at: &mut usize) -> Option<&'a [u8]> {
    let length = read_integer(frame, at, 7)?;
    let string = frame.get(*at..*at + length)?;
    *at += length;
    Some(string)
}

/// `None` also for an integer that is larger than any frame.
fn read_integer(frame: &[u8], at: &mut usize, prefix_bits: u32) -> Option<usize> {
    let mut next = || {
        *at += 1;
        frame.get(*at - 1).map(|&byte| usize::from(byte))
    };
    let mask = (1 << prefix_bits) - 1;
    let mut value = next()? & mask;
    if value < mask {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = next()?;
        value += (byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// What precedes a string that has no Huffman coding.
fn string_length(length: usize) -> Vec<u8> {
    let Some(mut rest) = length.checked_sub(0x7F) else { return vec![length as u8] };
    let mut bytes = vec![0x7F];
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, 0x05, 0, 0, 0, 1], payload].concat()
    }

    fn plain(text: &str) -> Vec<u8> {
        [string_length(text.len()), text.into()].concat()
    }

    fn huffman(text: &str) -> Vec<u8> {
        let mut coded = Vec::new();
        httlib_huffman::encode(text.as_bytes(), &mut coded).unwrap();
        let mut length = string_length(coded.len());
        length[0] |= HUFFMAN_FLAG;
        [length, coded].concat()
    }

    /// A GET with an `:authority` before the path, and a scheme after it.
    fn request(path_field: u8, path: &[u8]) -> Vec<u8> {
        frame(
            HEADERS_FRAME,
            &[&[0x82, 0x41], &*huffman("weir"), &[path_field], path, &[0x87]].concat(),
        )
    }

    async fn pass(frames: &[u8], read_size: usize) -> Vec<u8> {
        let (mut client, server) = tokio::io::duplex(read_size);
        let input = [PREFACE, frames].concat();
        tokio::spawn(async move { client.write_all(&input).await.unwrap() });
        let mut output = Vec::new();
        PathEncoder::new(server).read_to_end(&mut output).await.unwrap();
        output.strip_prefix(PREFACE).unwrap().to_vec()
    }

    #[tokio::test]
    async fn paths_outside_the_table_are_encoded_and_all_else_passes_unchanged() {
        let padding = "x".repeat(300);
        let (raw, encoded) = (format!("/?a>\"1\"{padding}"), format!("/?a%3E%221%22{padding}"));
        let unchanged = [
            frame(0, &request(0x04, &plain(&raw))),
            request(0x04, &huffman("/?a=1")),
            request(0x44, &plain(&raw)),
            request(0x04, &plain(&">".repeat(6000))),
        ]
        .concat();
        let input = [request(0x04, &huffman(&raw)), unchanged.clone(), request(0x15, &plain("/<"))];
        let wanted = [request(0x04, &plain(&encoded)), unchanged, request(0x15, &plain("/%3C"))];
        for read_size in [1, 7, 1 << 16] {
            assert_eq!(pass(&input.concat(), read_size).await, wanted.concat(), "{read_size}");
        }
    }

    #[test]
    fn a_damaged_frame_is_left_alone_or_keeps_a_true_length() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut frame = request(0x04, &huffman("/v2/events?filters=size>5"));
            for _ in 0..random.usize(1..4) {
                let at = random.usize(4..frame.len());
                frame[at] = random.u8(..);
            }
            if let Some(changed) = encode_path(&frame) {
                assert_eq!(usize::from(changed[2]), changed.len() - FRAME_HEADER_BYTES);
            }
        }
    }
}
