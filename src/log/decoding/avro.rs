//! Writes an Avro value as JSON.
//!
//! `apache-avro` parses the schemas. Its decoder is not used, because it bounds neither the depth
//! nor the size of what a few crafted bytes expand to, and builds a tree on the way.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::Name;
use serde::Serialize;

use super::{logical, schema};

pub struct Codec {
    root: Schema,
    named: HashMap<Name, Schema>,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub depth: usize,
    /// Of the JSON, counting the null members that it leaves out.
    pub bytes: usize,
}

struct Decoder<'a> {
    codec: &'a Codec,
    input: &'a [u8],
    json: &'a mut Vec<u8>,
    room: usize,
}

impl Codec {
    pub fn new(schema: &str, referenced: &[&str]) -> anyhow::Result<Self> {
        schema::parse(schema, referenced).map(|(root, named)| Self { root, named })
    }

    /// `None` if the bytes do not fit the schema, or the result would not fit the bounds.
    pub fn decode(&self, input: &[u8], bounds: Bounds, json: &mut Vec<u8>) -> Option<()> {
        json.clear();
        Decoder { codec: self, input, json, room: bounds.bytes }.value(&self.root, bounds.depth)
    }
}

impl<'a> Decoder<'a> {
    fn value(&mut self, schema: &'a Schema, depth: usize) -> Option<()> {
        (self.json.len() <= self.room).then_some(())?;
        match self.resolve(schema)? {
            Schema::Null => self.put(&()),
            Schema::Boolean => self.take(1).and_then(|byte| self.put(&(byte != [0]))),
            Schema::Int | Schema::Long => self.long().and_then(|number| self.put(&number)),
            Schema::Float => {
                let number = f32::from_le_bytes(self.take(4)?.try_into().ok()?);
                if number.is_finite() {
                    self.put(&number)
                } else {
                    self.put(logical::not_finite(number.into()))
                }
            }
            Schema::Double => {
                let number = f64::from_le_bytes(self.take(8)?.try_into().ok()?);
                if number.is_finite() {
                    self.put(&number)
                } else {
                    self.put(logical::not_finite(number))
                }
            }
            Schema::String => self.text(),
            Schema::Enum(choice) => {
                self.index().and_then(|index| self.put(choice.symbols.get(index)?))
            }
            binary @ (Schema::Bytes | Schema::Fixed(_)) => {
                self.binary(binary).and_then(|bytes| self.put(&logical::base64(bytes)))
            }
            Schema::Decimal(decimal) => {
                let unscaled = self.binary(self.resolve_name(&decimal.inner)?)?;
                self.json.extend(logical::decimal(unscaled, decimal.scale)?.bytes());
                Some(())
            }
            Schema::Record(record) => self.enclosed(*b"{}", depth, |decoder, depth| {
                record.fields.iter().try_for_each(|field| {
                    decoder.member(|decoder| decoder.put(&field.name), &field.schema, depth)
                })
            }),
            Schema::Map(map) => self.enclosed(*b"{}", depth, |decoder, depth| {
                decoder.blocks(|decoder| decoder.member(Self::text, &map.types, depth))
            }),
            Schema::Array(array) => self.enclosed(*b"[]", depth, |decoder, depth| {
                decoder.blocks(|decoder| {
                    decoder.value(&array.items, depth).map(|()| decoder.json.push(b','))
                })
            }),
            temporal => {
                self.long().and_then(|number| self.put(&logical::temporal(temporal, number)?))
            }
        }
    }

    /// Reads a union's branch, and follows a name.
    fn resolve(&mut self, schema: &'a Schema) -> Option<&'a Schema> {
        match schema {
            Schema::Union(union) => {
                self.index().and_then(|index| self.resolve_name(union.variants().get(index)?))
            }
            other => self.resolve_name(other),
        }
    }

    fn resolve_name(&self, schema: &'a Schema) -> Option<&'a Schema> {
        if let Schema::Ref { name } = schema { self.codec.named.get(name) } else { Some(schema) }
    }

    /// `fill` ends each item with a comma.
    fn enclosed(
        &mut self,
        [open, close]: [u8; 2],
        depth: usize,
        fill: impl FnOnce(&mut Self, usize) -> Option<()>,
    ) -> Option<()> {
        self.json.push(open);
        fill(self, depth.checked_sub(1)?)?;
        self.json.pop_if(|last| *last == b',');
        self.json.push(close);
        Some(())
    }

    fn member(
        &mut self,
        name: impl FnOnce(&mut Self) -> Option<()>,
        schema: &'a Schema,
        depth: usize,
    ) -> Option<()> {
        let start = self.json.len();
        name(self)?;
        match self.resolve(schema)? {
            Schema::Null => {
                self.room = self.room.checked_sub(self.json.len() - start)?;
                self.json.truncate(start);
            }
            schema => {
                self.json.push(b':');
                self.value(schema, depth)?;
                self.json.push(b',');
            }
        }
        Some(())
    }

    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            let count = match self.long()? {
                0 => return Some(()),
                // A negative count has the block's size after it.
                count @ ..0 => self.long().map(|_| count.unsigned_abs())?,
                count => count.unsigned_abs(),
            };
            (0..count).try_for_each(|_| item(self))?;
        }
    }

    fn text(&mut self) -> Option<()> {
        let bytes = self.index().and_then(|length| self.take(length))?;
        match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => self.put(text),
            Err(_) => self.put(&String::from_utf8_lossy(bytes)),
        }
    }

    fn binary(&mut self, schema: &Schema) -> Option<&'a [u8]> {
        let length = if let Schema::Fixed(fixed) = schema { fixed.size } else { self.index()? };
        self.take(length)
    }

    fn index(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    fn long(&mut self) -> Option<i64> {
        let length = self.input.iter().take(10).position(|byte| *byte < 0x80)? + 1;
        let zigzag = self
            .take(length)?
            .iter()
            .rev()
            .fold(0u64, |bits, byte| bits << 7 | u64::from(byte & 0x7F));
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.input.split_off(..length)
    }

    fn put(&mut self, value: &(impl Serialize + ?Sized)) -> Option<()> {
        serde_json::to_writer(&mut *self.json, value).ok()
    }
}
