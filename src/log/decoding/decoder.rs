//! Turns one record's value into JSON.

use std::sync::Arc;

use super::framing::{SchemaId, unframe};
use super::output::Bounds;
use super::registry::{Format, Registry};
use crate::articles::{self, Visibility};
use crate::log::decode_error::{DecodeError, DecodeErrorKind, PayloadError};
use crate::log::{LogError, Record, Undecoded};

/// Decodes the records of one topic, with buffers that serve one record at a time.
pub struct RecordDecoder {
    pub(super) topic: String,
    pub(super) registry: Option<Arc<Registry>>,
    bounds: Bounds,
    framed: Vec<u8>,
    buffers: Buffers,
    undecoded: Option<Undecoded>,
}

#[derive(Default)]
struct Buffers {
    decoded: Vec<u8>,
    public: Vec<u8>,
}

/// The record's schema cannot be fetched for now.
pub struct SchemaUnavailable {
    pub id: SchemaId,
    pub error: LogError,
}

impl RecordDecoder {
    pub(super) fn new(topic: &str, registry: Option<Arc<Registry>>, bounds: Bounds) -> Self {
        Self {
            topic: topic.to_owned(),
            registry,
            bounds,
            framed: Vec::new(),
            buffers: Buffers::default(),
            undecoded: None,
        }
    }

    /// The record with its value as JSON, or else with the reason in `undecoded`.
    pub fn decode<'a>(&'a mut self, record: Record<'a>) -> Result<Record<'a>, SchemaUnavailable> {
        let Some(mut value) = record.value else { return Ok(record) };
        let header = record.schema_id_header.filter(|header| unframe(header).is_some());
        if let Some(header) = header {
            // JSON Schema values need no registry.
            if self.registry.is_none() && value.starts_with(b"{") {
                return Ok(record);
            }
            // The header holds what would else stand before the payload. Joined, they can also be
            // decoded later from the archive, which keeps no headers.
            self.framed.clear();
            self.framed.extend_from_slice(header);
            self.framed.extend_from_slice(value);
            value = &self.framed;
        }
        let Some((id, payload)) = unframe(value) else { return Ok(record) };
        let outcome = match &self.registry {
            Some(registry) => {
                let format = registry.format(&self.topic, id);
                let format = format.map_err(|error| SchemaUnavailable { id, error })?;
                self.buffers.decode(&format, id, payload, self.bounds)
            }
            None => Err(Undecoded::Failed(DecodeError::new(
                DecodeErrorKind::NoRegistry,
                format!(
                    "the value starts with a schema id ({id}), as Avro and Protobuf do; set schema_registry.url to decode it"
                ),
            ))),
        };
        Ok(with_outcome(record, value, outcome, &mut self.undecoded))
    }

    /// Like `decode`. The archive also has articles that weir once stored under their Avro names.
    pub fn decode_archived<'a>(&'a mut self, record: Record<'a>) -> Result<Record<'a>, LogError> {
        match record.value {
            Some(value) if self.registry.is_some() && articles::has_avro_names(value) => {
                let outcome = public_json(value, &mut self.buffers.public);
                Ok(with_outcome(record, value, outcome, &mut self.undecoded))
            }
            _ => self.decode(record).map_err(|unavailable| unavailable.error),
        }
    }

    /// Frees the buffers, which are as large as the largest record so far.
    pub(super) fn release_buffers(&mut self) {
        self.framed = Vec::new();
        self.buffers = Buffers::default();
    }
}

impl Buffers {
    fn decode<'a>(
        &'a mut self,
        format: &Format,
        id: SchemaId,
        payload: &'a [u8],
        bounds: Bounds,
    ) -> Result<&'a [u8], Undecoded> {
        let failed = |error: PayloadError| {
            Undecoded::Failed(DecodeError::new(error.kind(), format!("schema {id}: {error}")))
        };
        match format {
            Format::Json => return Ok(payload),
            Format::Unusable(error) => return Err(Undecoded::Failed(error.clone())),
            Format::Protobuf(codec) => codec.decode(payload, bounds, &mut self.decoded),
            Format::Avro(codec) | Format::Article(codec) => {
                codec.decode(payload, bounds, &mut self.decoded)
            }
        }
        .map_err(failed)?;
        match format {
            Format::Article(_) => public_json(&self.decoded, &mut self.public),
            _ => Ok(&self.decoded),
        }
    }
}

fn public_json<'a>(article: &[u8], public: &'a mut Vec<u8>) -> Result<&'a [u8], Undecoded> {
    match articles::write_public_json(article, public) {
        Visibility::Public => Ok(public),
        Visibility::Internal => Err(Undecoded::Hidden),
    }
}

fn with_outcome<'a>(
    record: Record<'a>,
    original: &'a [u8],
    outcome: Result<&'a [u8], Undecoded>,
    slot: &'a mut Option<Undecoded>,
) -> Record<'a> {
    match outcome {
        Ok(json) => Record { value: Some(json), ..record },
        Err(reason) => {
            Record { value: Some(original), undecoded: Some(slot.insert(reason)), ..record }
        }
    }
}
