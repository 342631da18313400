//! Spells a record's key as JSON, by its schema or by the stream's `key_format`.

use std::sync::Arc;

use super::framing::{SchemaId, unframe};
use super::output::Bounds;
use super::registry::{Format, Registry, SchemaUnavailable};
use crate::config::KeyFormat;
use crate::event::compact;
use crate::log::Record;

pub struct KeyDecoder {
    pub format: KeyFormat,
    bounds: Bounds,
    json: Vec<u8>,
    has_json: bool,
    /// Spares the registry's lock.
    last_schema: Option<(SchemaId, Arc<Format>)>,
}

impl KeyDecoder {
    pub fn new(format: KeyFormat, bounds: Bounds) -> Self {
        Self { format, bounds, json: Vec::new(), has_json: false, last_schema: None }
    }

    /// The last record's key, unless it is spelled as its text.
    pub fn json(&self) -> Option<&[u8]> {
        self.has_json.then_some(&self.json)
    }

    #[inline]
    pub fn decode(
        &mut self,
        record: &Record,
        registry: Option<&Registry>,
        topic: &str,
    ) -> Result<(), SchemaUnavailable> {
        self.has_json = false;
        let Some(key) = record.key else { return Ok(()) };
        if let Some(text) = self.format.spell(key) {
            self.json = format!("\"{text}\"").into_bytes();
            self.has_json = true;
        } else if let (KeyFormat::Auto, Some(registry)) = (self.format, registry) {
            if let Some((id, indexes)) = record.headers.last("__key_schema_id").and_then(unframe) {
                self.has_json = self.decode_with(registry, topic, id, &[indexes, key].concat())?;
            }
            // Small numbers start with five zeros, and no schema has that id.
            if !self.has_json
                && let Some((id, payload)) = unframe(key)
                && id != SchemaId::Number(0)
            {
                self.has_json = self.decode_with(registry, topic, id, payload)?;
            }
        }
        Ok(())
    }

    /// Returns whether the bytes are just one value of the schema. Binary keys may only look framed.
    fn decode_with(
        &mut self,
        registry: &Registry,
        topic: &str,
        id: SchemaId,
        payload: &[u8],
    ) -> Result<bool, SchemaUnavailable> {
        let Some(schema) = registry.key_format_after(&mut self.last_schema, topic, id)? else {
            return Ok(false);
        };
        Ok(match &*schema {
            Format::Avro(codec) => codec.decode(payload, self.bounds, &mut self.json) == Ok(0),
            Format::Protobuf(codec) => codec.decode(payload, self.bounds, &mut self.json).is_ok(),
            Format::Json => {
                let text = str::from_utf8(payload).unwrap_or_default();
                self.json = compact(text, self.bounds.depth).unwrap_or_default();
                !self.json.is_empty()
            }
            Format::Unusable(_) => false,
        })
    }
}
