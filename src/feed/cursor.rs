//! The SSE `id`: all that is needed to resume on any replica.
//!
//! It is unpadded URL-safe base64 of these, with numbers little-endian:
//!
//! | bytes  | what |
//! |--------|------|
//! | 1      | the format |
//! | 4      | CRC-32 of the stream's name |
//! | 8      | the topic's id |
//! | 2      | a bit for each part; the top bit marks an `end` event's id |
//! | varint | the first partition count |
//! | varint | the partition count |
//! | varint | in format 2 only: the leader epochs of the partitions in the parts, as runs |
//! | varint | for each partition in the parts, its offset less the one before, zigzag-encoded |
//! | 4      | CRC-32 of all that |
//!
//! A run is twice the epoch plus two, or 0 for no epoch. If it covers several partitions, one is
//! added, and their count follows. A cursor without any epoch has format 1.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::parts::{Assignment, Parts};
use crate::log::{Cut, Epoch, Epochs, Offset, Partition, TopicId};

const NEWEST_FORMAT: u8 = 2;
/// Where the upper byte of the parts is.
const END_BYTE: usize = 14;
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
    pub(super) epochs: Epochs,
    pub is_end: bool,
}

impl CursorScope {
    pub fn new(stream: &str, topic: TopicId, assignment: Assignment, partitions: u32) -> Self {
        Self { stream: crc32fast::hash(stream.as_bytes()), topic, assignment, partitions }
    }
}

/// Writes the cursors of one scope in one set of epochs.
pub struct CursorWriter {
    /// All that comes before the offsets.
    prefix: Vec<u8>,
}

impl CursorWriter {
    pub fn new(scope: CursorScope, epochs: &Epochs, newest_format: u8) -> Self {
        let partitions = scope.assignment.partitions(scope.partitions);
        let epochs: Vec<_> = partitions.map(|partition| epochs.get(partition)).collect();
        let has_epochs = newest_format > 1 && epochs.iter().any(Option::is_some);
        let mut prefix = vec![if has_epochs { 2 } else { 1 }];
        prefix.extend_from_slice(&scope.stream.to_le_bytes());
        prefix.extend_from_slice(&scope.topic.0.to_le_bytes());
        prefix.extend_from_slice(&scope.assignment.parts.0.to_le_bytes());
        write_varint(scope.assignment.first_partitions.into(), &mut prefix);
        write_varint(scope.partitions.into(), &mut prefix);
        if has_epochs {
            for run in epochs.chunk_by(|left, right| left == right) {
                let number = run[0].map_or(0, |epoch| u64::from(epoch.0) + 1);
                write_varint(number << 1 | u64::from(run.len() > 1), &mut prefix);
                if run.len() > 1 {
                    write_varint(run.len() as u64, &mut prefix);
                }
            }
        }
        Self { prefix }
    }

    /// Appends a cursor to `out`. `offsets` are those of the scope's partitions, in order.
    pub fn write(&self, offsets: impl Iterator<Item = Offset>, is_end: bool, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.prefix);
        if is_end {
            out[start + END_BYTE] |= END_BIT.to_le_bytes()[1];
        }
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
            Some((&format, body)) if (1..=NEWEST_FORMAT).contains(&format) => {
                Self::decode(format, body).ok_or(CursorError::Damaged)?
            }
            Some((&format, _)) if format > NEWEST_FORMAT => return Err(CursorError::Newer(format)),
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

    /// For a client that resumes by offsets, beside an earlier cursor (`identity`, `compact`).
    pub fn with_offsets(mut self, offsets: &Cut) -> Self {
        self.cut.extend(offsets);
        self
    }

    /// The text that [`Self::parse`] reads.
    pub fn encode(&self) -> String {
        let mut text = Vec::new();
        let writer = CursorWriter::new(self.scope, &self.epochs, NEWEST_FORMAT);
        writer.write(self.cut.values().copied(), self.is_end, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }

    fn decode(format: u8, body: &[u8]) -> Option<Self> {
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

        let partitions = assignment.partitions(scope.partitions);
        let epochs =
            if format == 1 { Epochs::default() } else { read_epochs(&mut rest, partitions)? };
        let mut offset = 0i64;
        let read_offset = |partition: Partition| {
            let zigzag = read_varint(&mut rest)?;
            offset = offset.wrapping_add((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            Some((partition, Offset(u64::try_from(offset).ok()?)))
        };
        let cut =
            assignment.partitions(scope.partitions).map(read_offset).collect::<Option<Cut>>()?;
        rest.is_empty().then_some(Self { scope, cut, epochs, is_end: bits & END_BIT != 0 })
    }
}

fn read_epochs(input: &mut &[u8], partitions: impl Iterator<Item = Partition>) -> Option<Epochs> {
    let mut epochs = Epochs::default();
    let mut epoch = None;
    let mut left_in_run = 0;
    for partition in partitions {
        if left_in_run == 0 {
            let number = read_varint(input)?;
            left_in_run = if number & 1 == 1 { read_varint(input)? } else { 1 };
            epoch = match number >> 1 {
                0 => None,
                number => Some(Epoch(u32::try_from(i32::try_from(number - 1).ok()?).ok()?)),
            };
        }
        left_in_run = left_in_run.checked_sub(1)?;
        epochs.set(partition, epoch);
    }
    (left_in_run == 0).then_some(epochs)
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

    /// Clients keep cursors across releases, so these texts must stay readable for good.
    const FORMAT_1: &str = "AWgx3b9NAAAAAAAAACEABAbYBMkE8P__________AVwqyCo";

    const FORMAT_2: &str = "Amgx3b9NAAAAAAAAACEABAaPAQIA2ATJBPD__________wGiIKk1";

    fn sample() -> Cursor {
        let assignment = Assignment { parts: Parts::new([0, 5]), first_partitions: 4 };
        let cut = [(0, 300), (2, 7), (5, i64::MAX as u64)]
            .map(|(partition, offset)| (Partition(partition), Offset(offset)));
        Cursor {
            scope: CursorScope::new("articles", TopicId(77), assignment, 6),
            cut: cut.into(),
            epochs: Epochs::default(),
            is_end: false,
        }
    }

    #[test]
    fn format_1_is_written_and_read() {
        assert_eq!(sample().encode(), FORMAT_1);
        assert_eq!(Cursor::parse(FORMAT_1, "articles", Parts::new([5])), Ok(sample()));
    }

    #[test]
    fn format_2_is_written_and_read_unless_the_operator_asks_for_format_1() {
        let epochs =
            [(0, 70), (2, 70)].map(|(partition, epoch)| (Partition(partition), Epoch(epoch)));
        let cursor = Cursor { epochs: epochs.into_iter().collect(), ..sample() };
        assert_eq!(cursor.encode(), FORMAT_2);
        assert_eq!(Cursor::parse(FORMAT_2, "articles", Parts::new([5])).as_ref(), Ok(&cursor));

        let mut text = Vec::new();
        CursorWriter::new(cursor.scope, &cursor.epochs, 1).write(
            cursor.cut.values().copied(),
            false,
            &mut text,
        );
        assert_eq!(text, FORMAT_1.as_bytes());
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
