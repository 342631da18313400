//! Splits a Protobuf message into its fields, without a schema.

use crate::log::decode_error::PayloadError::Mismatch;
use crate::log::decoding::input::{take, take_array, take_varint};
use crate::log::decoding::output::Result;

pub const VARINT: u64 = 0;
pub const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const START_GROUP: u64 = 3;
const END_GROUP: u64 = 4;
pub const FIXED_32: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Value<'a> {
    /// Of a field that is not there, and so has its type's default.
    Absent,
    /// With its wire type.
    Number(u64, u64),
    /// A string, a message, a group or a packed list.
    Bytes(&'a [u8]),
}

/// One occurrence of a field.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub number: u32,
    /// Its place in the message, since the last field of a `oneof` wins.
    pub position: usize,
    pub value: Value<'a>,
}

/// A message's entries, sorted by number and then by position.
pub struct Fields<'a>(Vec<Entry<'a>>);

impl<'a> Value<'a> {
    pub fn bytes(self) -> Result<&'a [u8]> {
        match self {
            Self::Absent => Ok(&[]),
            Self::Bytes(bytes) => Ok(bytes),
            Self::Number(..) => Err(Mismatch),
        }
    }

    pub fn bits(self, wire_type: u64) -> Result<u64> {
        match self {
            Self::Absent => Ok(0),
            Self::Number(found, bits) if found == wire_type => Ok(bits),
            _ => Err(Mismatch),
        }
    }

    pub fn is_default(self) -> bool {
        matches!(self, Self::Absent | Self::Number(_, 0) | Self::Bytes([]))
    }
}

impl<'a> Fields<'a> {
    /// A message that occurs several times is read as one. `None` beyond `max_entries`.
    pub fn parse(occurrences: &[Entry<'a>], max_entries: usize) -> Result<Option<Self>> {
        let mut entries = Vec::new();
        for occurrence in occurrences {
            let mut input = occurrence.value.bytes()?;
            while !input.is_empty() {
                if entries.len() == max_entries {
                    return Ok(None);
                }
                let tag = take_varint(&mut input)?;
                let number = u32::try_from(tag >> 3).map_err(|_| Mismatch)?;
                if number == 0 {
                    return Err(Mismatch);
                }
                let value = take_value(&mut input, tag & 7)?;
                entries.push(Entry { number, position: entries.len(), value });
            }
        }
        entries.sort_by_key(|entry| entry.number);
        Ok(Some(Self(entries)))
    }

    /// The entries of each field that is there.
    pub fn each(&self) -> impl Iterator<Item = &[Entry<'a>]> {
        self.0.chunk_by(|left, right| left.number == right.number)
    }

    pub fn all(&self, number: u32) -> &[Entry<'a>] {
        let start = self.0.partition_point(|entry| entry.number < number);
        let end = self.0.partition_point(|entry| entry.number <= number);
        &self.0[start..end]
    }

    pub fn last(&self, number: u32) -> Value<'a> {
        last(self.all(number))
    }
}

/// Of a field that is not repeated, the last value counts.
pub fn last<'a>(entries: &[Entry<'a>]) -> Value<'a> {
    entries.last().map_or(Value::Absent, |entry| entry.value)
}

/// A value as the only occurrence of its field.
pub fn only(value: Value) -> [Entry; 1] {
    [Entry { number: 1, position: 0, value }]
}

pub fn take_value<'a>(input: &mut &'a [u8], wire_type: u64) -> Result<Value<'a>> {
    Ok(match wire_type {
        VARINT => Value::Number(VARINT, take_varint(input)?),
        FIXED_64 => Value::Number(FIXED_64, u64::from_le_bytes(take_array(input)?)),
        FIXED_32 => Value::Number(FIXED_32, u32::from_le_bytes(take_array(input)?).into()),
        LENGTH_DELIMITED => {
            let length = take_varint(input)?.try_into().map_err(|_| Mismatch)?;
            Value::Bytes(take(input, length)?)
        }
        START_GROUP => Value::Bytes(take_group(input)?),
        _ => return Err(Mismatch),
    })
}

/// A group has no length, so its end has to be searched for.
fn take_group<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let content = *input;
    let mut open = 1;
    loop {
        let length = content.len() - input.len();
        match take_varint(input)? & 7 {
            START_GROUP => open += 1,
            END_GROUP if open == 1 => return Ok(&content[..length]),
            END_GROUP => open -= 1,
            wire_type => drop(take_value(input, wire_type)?),
        }
    }
}
