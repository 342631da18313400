//! Records, as they are read and as they are appended.

use std::sync::Arc;

use bytes::Bytes;

use super::decode_error::DecodeError;
use super::position::{Epoch, Offset, Partition};
use crate::event::schema::Declared;
use crate::event::{Envelope, Event, Headers, Member, ScanError, Tags, time};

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
    /// The key as JSON, if a schema or `key_format` gives it another spelling than its text.
    pub key_json: Option<&'a [u8]>,
    /// `None` in a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// Why the value was not turned into JSON, though it has a schema.
    pub undecoded: Option<&'a Undecoded>,
    /// The value's top-level members, if a decoder has listed them. It then needs no scan.
    pub members: &'a [Member],
    /// The types that the value's schema declares.
    pub declared: Option<&'a Arc<Declared>>,
}

#[derive(Clone, Debug)]
pub enum Undecoded {
    /// It is one of Wikimedia's internal messages.
    Hidden,
    Failed(DecodeError),
}

#[derive(Clone, Debug)]
pub struct NewRecord {
    pub partition: Partition,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    /// In the form of [`Headers`].
    pub headers: Bytes,
    /// `None` for a tombstone.
    pub value: Option<Bytes>,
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
            key_json: None,
            value,
            headers,
            undecoded: None,
            members: &[],
            declared: None,
        }
    }

    /// The value as an event, or what stands for a tombstone. With a `partition`, it is tagged for
    /// clients.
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
        let mut event = match self.value {
            None => Event::tombstone(tags),
            Some(value) if self.members.is_empty() => Event::scan(value, tags, max_depth)?,
            Some(value) => Event::from_decoded(value, self.members, tags),
        };
        event.envelope = self.envelope();
        Ok(event)
    }

    #[inline]
    pub fn envelope(&self) -> Envelope<'a> {
        Envelope::new(self.key, self.key_json, self.headers)
    }

    pub fn value_bytes(&self) -> usize {
        self.value.map_or(0, <[u8]>::len)
    }
}

impl NewRecord {
    /// With no key and no headers.
    pub fn new(partition: Partition, timestamp_ms: i64, value: Bytes) -> Self {
        Self { partition, timestamp_ms, key: None, headers: Bytes::new(), value: Some(value) }
    }

    pub fn size_bytes(&self) -> usize {
        let key_and_value = self.key.as_deref().into_iter().chain(self.value.as_deref());
        key_and_value.map(<[u8]>::len).sum::<usize>() + self.headers.len()
    }
}
