//! Turns one record's key and value into JSON.

use std::sync::Arc;

use super::framing::{SchemaId, unframe};
use super::key::KeyDecoder;
use super::output::Bounds;
use super::registry::{Format, Registry, SchemaUnavailable};
use crate::articles::{self, Visibility};
use crate::config::KeyFormat;
use crate::event::schema::Declared;
use crate::event::{Event, Member};
use crate::log::{DecodeError, DecodeErrorKind, PayloadError, Record, Undecoded};

/// Decodes the records of one topic, with buffers that serve one record at a time.
pub struct RecordDecoder {
    pub(super) topic: String,
    pub(super) registry: Option<Arc<Registry>>,
    bounds: Bounds,
    /// The value that is passed on, where that is not the record's own.
    value: Vec<u8>,
    /// Its top-level members, if the decoder has listed them.
    members: Vec<Member>,
    declared: Option<Arc<Declared>>,
    /// The top-level fields that the reader needs. Others may be left out.
    pub(super) wanted: Option<Arc<[String]>>,
    last_format: Option<(SchemaId, Arc<Format>)>,
    undecoded: Option<Undecoded>,
    key: KeyDecoder,
}

/// After `Ok`, the JSON is in [`RecordDecoder::value`].
type Outcome = Result<(), Undecoded>;

#[derive(Clone, Copy, PartialEq)]
enum IdSource {
    Prefix,
    Header,
}

impl RecordDecoder {
    pub(super) fn new(
        topic: &str,
        registry: Option<Arc<Registry>>,
        bounds: Bounds,
        key_format: KeyFormat,
    ) -> Self {
        Self {
            topic: topic.to_owned(),
            registry,
            bounds,
            value: Vec::new(),
            members: Vec::new(),
            declared: None,
            wanted: None,
            last_format: None,
            undecoded: None,
            key: KeyDecoder::new(key_format, bounds),
        }
    }

    pub(super) fn set_key_format(&mut self, format: KeyFormat) {
        self.key.format = format;
    }

    /// The record with its value as JSON, or else with the reason in `undecoded`.
    pub fn decode<'a>(&'a mut self, record: Record<'a>) -> Result<Record<'a>, SchemaUnavailable> {
        self.key.decode(&record, self.registry.as_deref(), &self.topic)?;
        let Some(value) = record.value else { return Ok(self.with_key(record)) };
        // Kafka Streams and Connect copy headers to the records that they write. So a header counts
        // only if the value is not JSON already, and fits its schema.
        let mut mismatch = None;
        if let Some(header) = record.headers.last("__value_schema_id")
            && let Some((id, indexes)) = unframe(header)
            && Event::scan(value, None, self.bounds.depth).is_err()
        {
            // For Protobuf, the message indexes follow the id in the header.
            match self.decode_with(id, &[indexes, value].concat(), IdSource::Header)? {
                Err(Undecoded::Failed(error)) if error.kind == DecodeErrorKind::BadPayload => {
                    mismatch = Some(Undecoded::Failed(error));
                }
                outcome => return Ok(self.apply(outcome, record)),
            }
        }
        let outcome = match (unframe(value), mismatch) {
            (Some((id, payload)), _) => self.decode_with(id, payload, IdSource::Prefix)?,
            (None, Some(reason)) => Err(reason),
            (None, None) => return Ok(self.with_key(record)),
        };
        Ok(self.apply(outcome, record))
    }

    /// For an article that an earlier weir archived as JSON, under its Avro names.
    pub fn rename_article<'a>(
        &'a mut self,
        record: Record<'a>,
    ) -> Result<Record<'a>, SchemaUnavailable> {
        self.key.decode(&record, self.registry.as_deref(), &self.topic)?;
        self.members.clear();
        self.declared = None;
        let article = record.value.unwrap_or_default();
        let outcome = match articles::write_public_json(article, &mut self.value) {
            Visibility::Public => Ok(()),
            Visibility::Internal => Err(Undecoded::Hidden),
        };
        Ok(self.apply(outcome, record))
    }

    /// Frees the buffer, which is as large as the largest record so far.
    pub(super) fn release_buffer(&mut self) {
        self.value = Vec::new();
    }

    fn with_key<'a>(&'a self, record: Record<'a>) -> Record<'a> {
        Record { key_json: self.key.json(), ..record }
    }

    fn apply<'a>(&'a mut self, outcome: Outcome, record: Record<'a>) -> Record<'a> {
        let record = Record { key_json: self.key.json(), ..record };
        match outcome {
            Ok(()) => {
                let declared = self.declared.as_ref();
                Record { value: Some(&self.value), members: &self.members, declared, ..record }
            }
            Err(reason) => Record { undecoded: Some(self.undecoded.insert(reason)), ..record },
        }
    }

    fn decode_with(
        &mut self,
        id: SchemaId,
        payload: &[u8],
        source: IdSource,
    ) -> Result<Outcome, SchemaUnavailable> {
        let Some(registry) = &self.registry else {
            let cause = format!(
                "the record has a schema id ({id}), as Avro and Protobuf do; set schema_registry.url to decode it"
            );
            return Ok(Err(failed(DecodeErrorKind::NoRegistry, cause)));
        };
        let format = registry.format_after(&mut self.last_format, &self.topic, id)?;
        Ok(self.decode_payload(&format, id, payload, source))
    }

    fn decode_payload(
        &mut self,
        format: &Format,
        id: SchemaId,
        payload: &[u8],
        source: IdSource,
    ) -> Outcome {
        let bad_payload =
            |error: PayloadError| failed(error.kind(), format!("schema {id}: {error}"));
        self.members.clear();
        match format {
            Format::Unusable(error) => Err(Undecoded::Failed(error.clone())),
            // With the id in a header, a value that is JSON does not get here.
            Format::Json if source == IdSource::Header => Err(bad_payload(PayloadError::Mismatch)),
            Format::Json => {
                payload.clone_into(&mut self.value);
                self.declared = None;
                Ok(())
            }
            Format::Protobuf(codec) => {
                let declared =
                    codec.decode(payload, self.bounds, &mut self.value).map_err(bad_payload)?;
                self.declared = Some(declared);
                Ok(())
            }
            Format::Avro(codec) => {
                // Counting references for each record would make readers contend.
                if self.declared.as_ref().is_none_or(|last| !Arc::ptr_eq(last, &codec.declared)) {
                    self.declared = Some(codec.declared.clone());
                }
                let Self { bounds, wanted, value, members, .. } = self;
                let decoded = codec
                    .decode_fields(payload, *bounds, wanted.as_deref(), value, members)
                    .map_err(bad_payload)?;
                // Almost any bytes start a valid Avro value. After a prefix, other clients allow more.
                if decoded.unread_bytes > 0 && source == IdSource::Header {
                    return Err(bad_payload(PayloadError::Mismatch));
                }
                if decoded.is_internal { Err(Undecoded::Hidden) } else { Ok(()) }
            }
        }
    }
}

fn failed(kind: DecodeErrorKind, cause: String) -> Undecoded {
    Undecoded::Failed(DecodeError::new(kind, cause))
}
