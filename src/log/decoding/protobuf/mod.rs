//! Writes a Protobuf message as JSON: the standard mapping, with the schema's own field names.
//!
//! `protox` and `prost-reflect` compile the schemas. The latter's decoder is not used, because it
//! builds a tree of up to 200 times the input, follows `Any` to any depth, and writes maps in hash
//! order, which would differ between replicas.

mod declared;
mod json;
mod schema;
mod wire;

use std::sync::Arc;

use dashmap::DashMap;

use self::schema::Schema;
use super::input::take_index;
use super::output::{Bounds, Result};
use crate::event::schema::Declared;

pub struct Codec {
    schema: Schema,
    /// By the message's name.
    declared: DashMap<String, Arc<Declared>>,
}

impl Codec {
    /// Each import has the name under which it is imported, and its schema.
    pub fn new(schema: &str, imports: &[(&str, &str)]) -> anyhow::Result<Self> {
        Ok(Self { schema: Schema::compile(schema, imports)?, declared: DashMap::new() })
    }

    /// `input` starts with the message indexes, which say which of the file's messages follows.
    /// Returns that message's types.
    pub fn decode(
        &self,
        mut input: &[u8],
        bounds: Bounds,
        json: &mut Vec<u8>,
    ) -> Result<Arc<Declared>> {
        let count = take_index(&mut input)?;
        let mut indexes = Vec::new();
        for _ in 0..count.min(schema::MAX_NESTING + 1) {
            indexes.push(take_index(&mut input)?);
        }
        // The usual case, the first message, is written as an empty list.
        if indexes.is_empty() {
            indexes.push(0);
        }
        let message = self.schema.message(&indexes)?;
        json::write(message, input, bounds, json)?;
        if let Some(declared) = self.declared.get(message.full_name()) {
            return Ok(declared.clone());
        }
        let declared = Arc::new(declared::of(message));
        self.declared.insert(message.full_name().to_owned(), declared.clone());
        Ok(declared)
    }
}
