//! The SSE `id`: all that is needed to resume on any replica.
//!
//! Format 1 is unpadded URL-safe base64 of these, with numbers little-endian:
//!
//! | bytes  | what |
//! |--------|------|
//! | 1      | the format |
//! | 4      | CRC-32 of the stream's name |
//! | 8      | the topic's id |
//! | 2      | a bit for each part; the top bit marks an `end` event's id |
//! | varint | the first partition count |
//! | varint | the partition count |
//! | varint | for each partition in the parts, its offset less the one before, zigzag-encoded |
//! | 4      | CRC-32 of all that |

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::Parts;
use super::parts::Assignment;
use crate::log::{Cut, Offset, Partition, TopicId};

const FORMAT: u8 = 1;
const END_BIT: u16 = 1 << 15;
const MAX_PARTITIONS: u64 = 100_000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CursorError {
    #[error("is damaged; send the id of an earlier SSE event, unchanged")]
    Damaged,
    #[error("has format {0}, which a newer weir made")]
    Newer(u8),
    #[error("belongs to another stream")]
    OtherStream,
    #[error("covers the parts {:?}, not {:?}; send the same parts as when it was made", .has.list(), .wanted.list())]
    OtherParts { has: Parts, wanted: Parts },
}

/// What the cursors of one connection have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CursorScope {
    stream: u32,
    pub topic: TopicId,
    pub assignment: Assignment,
    pub partitions: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub(super) scope: CursorScope,
    pub(super) cut: Cut,
    pub is_end: bool,
}

impl CursorScope {
    pub fn new(stream: &str, topic: TopicId, assignment: Assignment, partitions: u32) -> Self {
        Self { stream: crc32fast::hash(stream.as_bytes()), topic, assignment, partitions }
    }

    /// Appends a cursor to `out`. `offsets` are those of the share's partitions, in order.
    pub fn write(&self, offsets: impl Iterator<Item = Offset>, is_end: bool, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(FORMAT);
        out.extend_from_slice(&self.stream.to_le_bytes());
        out.extend_from_slice(&self.topic.0.to_le_bytes());
        out.extend_from_slice(
            &(self.assignment.parts.0 | if is_end { END_BIT } else { 0 }).to_le_bytes(),
        );
        write_varint(self.assignment.first_partitions.into(), out);
        write_varint(self.partitions.into(), out);
        let mut previous = 0;
        for Offset(offset) in offsets {
            let change = offset.wrapping_sub(previous) as i64;
            write_varint(((change << 1) ^ (change >> 63)) as u64, out);
            previous = offset;
        }
        let checksum = crc32fast::hash(&out[start..]);
        out.extend_from_slice(&checksum.to_le_bytes());

        // The text is made behind the bytes and then takes their place, which spares a buffer.
        let length = out.len() - start;
        out.resize(out.len() + (length * 4).div_ceil(3), 0);
        let (bytes, text) = out[start..].split_at_mut(length);
        let encoded = URL_SAFE_NO_PAD.encode_slice(bytes, text);
        debug_assert!(encoded.is_ok());
        out.drain(start..start + length);
    }
}

impl Cursor {
    /// Reads a cursor for use on these parts of this stream.
    pub fn parse(text: &str, stream: &str, wanted: Parts) -> Result<Self, CursorError> {
        let bytes = URL_SAFE_NO_PAD.decode(text.trim()).map_err(|_| CursorError::Damaged)?;
        let body = bytes
            .split_last_chunk()
            .filter(|(body, checksum)| crc32fast::hash(body).to_le_bytes() == **checksum);
        let cursor = match body.and_then(|(body, _)| body.split_first()) {
            Some((&FORMAT, body)) => Self::decode(body).ok_or(CursorError::Damaged)?,
            Some((&format, _)) if format > FORMAT => return Err(CursorError::Newer(format)),
            _ => return Err(CursorError::Damaged),
        };
        let has = cursor.scope.assignment.parts;
        if cursor.scope.stream != crc32fast::hash(stream.as_bytes()) {
            Err(CursorError::OtherStream)
        } else if !has.covers(wanted) {
            Err(CursorError::OtherParts { has, wanted })
        } else {
            Ok(cursor)
        }
    }

    fn decode(body: &[u8]) -> Option<Self> {
        let (stream, rest) = body.split_first_chunk()?;
        let (topic, rest) = rest.split_first_chunk()?;
        let (bits, mut rest) = rest.split_first_chunk()?;
        let bits = u16::from_le_bytes(*bits);
        let mut count = || {
            read_varint(&mut rest)
                .filter(|count| (1..=MAX_PARTITIONS).contains(count))
                .map(|count| count as u32)
        };
        let assignment =
            Assignment { parts: Parts(bits & Parts::ALL.0), first_partitions: count()? };
        let scope = CursorScope {
            stream: u32::from_le_bytes(*stream),
            topic: TopicId(u64::from_le_bytes(*topic)),
            assignment,
            partitions: count()?,
        };

        let mut offset = 0i64;
        let read_offset = |partition: Partition| {
            let zigzag = read_varint(&mut rest)?;
            offset = offset.wrapping_add((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            Some((partition, Offset(u64::try_from(offset).ok()?)))
        };
        let cut =
            assignment.partitions(scope.partitions).map(read_offset).collect::<Option<Cut>>()?;
        rest.is_empty().then_some(Self { scope, cut, is_end: bits & END_BIT != 0 })
    }
}

#[inline]
fn write_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_varint(input: &mut &[u8]) -> Option<u64> {
    let length = input.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    let bytes = input.split_off(..length)?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clients keep cursors across releases, so this text must stay readable for good.
    const FORMAT_1: &str = "AWgx3b9NAAAAAAAAACEABAbYBMkE8P__________AVwqyCo";

    fn sample() -> Cursor {
        let assignment = Assignment { parts: Parts::new([0, 5]), first_partitions: 4 };
        let cut = [(0, 300), (2, 7), (5, i64::MAX as u64)]
            .map(|(partition, offset)| (Partition(partition), Offset(offset)));
        Cursor {
            scope: CursorScope::new("articles", TopicId(77), assignment, 6),
            cut: cut.into(),
            is_end: false,
        }
    }

    #[test]
    fn format_1_is_written_and_read() {
        let (cursor, mut text) = (sample(), b"id: ".to_vec());
        cursor.scope.write(cursor.cut.values().copied(), false, &mut text);
        assert_eq!(String::from_utf8(text).unwrap(), format!("id: {FORMAT_1}"));
        assert_eq!(Cursor::parse(FORMAT_1, "articles", Parts::new([5])), Ok(cursor));
    }

    #[test]
    fn any_changed_or_missing_character_is_noticed() {
        for at in 0..FORMAT_1.len() {
            let other = if &FORMAT_1[at..=at] == "A" { "Q" } else { "A" };
            for text in
                [FORMAT_1[..at].to_owned(), [&FORMAT_1[..at], other, &FORMAT_1[at + 1..]].concat()]
            {
                assert_eq!(
                    Cursor::parse(&text, "articles", Parts::new([5])),
                    Err(CursorError::Damaged),
                    "{text}"
                );
            }
        }
    }
}
