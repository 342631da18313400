//! Records, as they are read and as they are appended.

use bytes::Bytes;

use super::decode_error::DecodeError;
use super::position::{Epoch, Offset, Partition};
use crate::event::{Event, Member, ScanError, Tags, time};

/// A reader's move to the offset `next`: over one record, or over offsets that hold none, such as
/// transaction markers.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    pub partition: Partition,
    pub next: Offset,
    pub record: Option<Record<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    /// Within the years 1970 to 9999.
    pub timestamp_ms: i64,
    /// The leader epoch in which it was written, if the log has epochs.
    pub epoch: Option<Epoch>,
    pub key: Option<&'a [u8]>,
    /// `None` in a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// Why the value was not turned into JSON, though it has a schema.
    pub undecoded: Option<&'a Undecoded>,
    /// The value's top-level members, if a decoder has listed them. It then needs no scan.
    pub members: &'a [Member],
}

#[derive(Clone, Debug)]
pub enum Undecoded {
    /// It is one of Wikimedia's internal messages.
    Hidden,
    Failed(DecodeError),
}

/// A record's headers in one buffer, so that they are copied in one go. Each name and each value
/// follows its length in four bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a>(pub &'a [u8]);

/// In place of a length, for a header whose value is null.
const NULL: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub struct NewRecord {
    pub partition: Partition,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Bytes,
}

impl Step<'_> {
    pub fn value_bytes(&self) -> usize {
        self.record.map_or(0, |record| record.value_bytes())
    }
}

impl<'a> Record<'a> {
    /// A record without a timestamp, which Kafka stamps -1, gets the start of 1970.
    pub fn new(
        offset: Offset,
        timestamp_ms: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    ) -> Self {
        let timestamp_ms = time::clamp_ms(timestamp_ms);
        let headers = Headers::default();
        Self {
            offset,
            timestamp_ms,
            epoch: None,
            key,
            value,
            headers,
            undecoded: None,
            members: &[],
        }
    }

    /// The value as an event. With a `partition`, it is tagged for clients.
    #[inline]
    pub fn scan(
        &self,
        partition: Option<Partition>,
        max_depth: usize,
    ) -> Result<Event<'a>, ScanError> {
        let tags = partition.map(|partition| Tags {
            partition: partition.0,
            offset: self.offset.0,
            timestamp_ms: self.timestamp_ms,
        });
        let value = self.value.unwrap_or_default();
        if self.members.is_empty() {
            Event::scan(value, tags, max_depth)
        } else {
            Ok(Event::from_decoded(value, self.members, tags))
        }
    }

    pub fn value_bytes(&self) -> usize {
        self.value.map_or(0, <[u8]>::len)
    }
}

impl<'a> Headers<'a> {
    pub fn append(buffer: &mut Vec<u8>, name: &[u8], value: Option<&[u8]>) {
        for field in [Some(name), value] {
            let length = field.map_or(NULL, |bytes| bytes.len() as u32);
            buffer.extend_from_slice(&length.to_le_bytes());
            buffer.extend_from_slice(field.unwrap_or_default());
        }
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        let mut rest = self.0;
        let mut next_field = move || {
            let (length, after) = rest.split_first_chunk()?;
            rest = after;
            match u32::from_le_bytes(*length) {
                NULL => Some(None),
                length => rest.split_off(..length as usize).map(Some),
            }
        };
        std::iter::from_fn(move || Some((next_field()??, next_field()?)))
    }

    /// The value of the last header with this name.
    pub fn last(self, name: &str) -> Option<&'a [u8]> {
        self.iter().filter(|(other, _)| *other == name.as_bytes()).last()?.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_keep_their_order_repeats_and_nulls() {
        let given: [(&[u8], Option<&[u8]>); 4] =
            [(b"a", Some(b"1")), (b"", Some(b"")), (b"null", None), (b"a", Some(b"2"))];
        let mut buffer = Vec::new();
        for (name, value) in given {
            Headers::append(&mut buffer, name, value);
        }
        let headers = Headers(&buffer);
        assert_eq!(headers.iter().collect::<Vec<_>>(), given);
        assert_eq!([headers.last("a"), headers.last("null")], [Some(&b"2"[..]), None]);
    }
}
