//! Writes an Avro value as JSON.
//!
//! `apache-avro` parses the schemas. Its decoder is not used, because it bounds neither the depth
//! nor the size of what a few crafted bytes expand to, and builds a tree on the way.

mod logical;
mod schema;

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::schema::{Name, RecordSchema, UnionSchema};

pub use self::schema::allow_any_name;
use super::input::{take, take_array, take_index, take_varint, unzigzag};
use super::output::{Bounds, Output, Result, descend};
use crate::log::decode_error::PayloadError::{Mismatch, TooLarge};

/// The field that names a record's type, where a union has several kinds of object.
const TYPE_FIELD: &str = "_type";

pub struct Codec {
    root: Schema,
    named: HashMap<Name, Schema>,
}

struct Decoder<'a> {
    codec: &'a Codec,
    input: &'a [u8],
    output: Output<'a>,
}

/// The schema of the next value, after any union has been resolved.
#[derive(Clone, Copy)]
struct Branch<'a> {
    schema: &'a Schema,
    needs_type_field: bool,
}

impl Codec {
    /// Each of the `referenced` schemas comes after those that it refers to.
    pub fn new(schema: &str, referenced: &[&str]) -> anyhow::Result<Self> {
        schema::parse(schema, referenced).map(|(root, named)| Self { root, named })
    }

    /// The full name of the top-level type, if it has one.
    pub fn name(&self) -> Option<String> {
        self.root.name().map(|name| name.fullname(None))
    }

    /// Returns how many bytes of the input are left over.
    pub fn decode(&self, input: &[u8], bounds: Bounds, json: &mut Vec<u8>) -> Result<usize> {
        let mut decoder = Decoder { codec: self, input, output: Output::new(json, bounds.bytes) };
        let root = decoder.branch(&self.root)?;
        decoder.value(root, bounds.depth)?;
        Ok(decoder.input.len())
    }

    fn resolve<'a>(&'a self, schema: &'a Schema) -> Result<&'a Schema> {
        match schema {
            Schema::Ref { name } => self.named.get(name).ok_or(Mismatch),
            other => Ok(other),
        }
    }

    fn has_several_objects(&self, union: &UnionSchema) -> bool {
        let variants = union.variants();
        // The usual union, of null and one type, needs no lookup.
        if variants.len() == 2 && union.is_nullable() {
            return false;
        }
        let is_object =
            |variant| matches!(self.resolve(variant), Ok(Schema::Record(_) | Schema::Map(_)));
        variants.iter().filter(|variant| is_object(variant)).count() > 1
    }
}

impl<'a> Decoder<'a> {
    fn branch(&mut self, schema: &'a Schema) -> Result<Branch<'a>> {
        let Schema::Union(union) = schema else {
            return Ok(Branch { schema: self.codec.resolve(schema)?, needs_type_field: false });
        };
        let variant = union.variants().get(take_index(&mut self.input)?).ok_or(Mismatch)?;
        Ok(Branch {
            schema: self.codec.resolve(variant)?,
            needs_type_field: self.codec.has_several_objects(union),
        })
    }

    fn value(&mut self, branch: Branch<'a>, depth: usize) -> Result {
        match branch.schema {
            Schema::Null => self.output.put(&()),
            Schema::Boolean => self.output.put(&(take_array(&mut self.input)? != [0])),
            Schema::Int | Schema::Long => {
                let number = self.long()?;
                self.output.put(&number)
            }
            Schema::Float => self.output.float(f32::from_le_bytes(take_array(&mut self.input)?)),
            Schema::Double => self.output.float(f64::from_le_bytes(take_array(&mut self.input)?)),
            Schema::String => self.text(),
            Schema::Enum(choice) => {
                self.output.put(choice.symbols.get(take_index(&mut self.input)?).ok_or(Mismatch)?)
            }
            binary @ (Schema::Bytes | Schema::Fixed(_)) => {
                let bytes = self.bytes(binary)?;
                self.output.base64(bytes)
            }
            Schema::Decimal(decimal) => {
                let unscaled = self.bytes(self.codec.resolve(&decimal.inner)?)?;
                let digits = logical::decimal(unscaled, decimal.scale).ok_or(TooLarge)?;
                self.output.raw(digits.as_bytes());
                Ok(())
            }
            Schema::Record(record) => self.record(record, branch.needs_type_field, descend(depth)?),
            Schema::Map(map) => {
                let depth = descend(depth)?;
                self.output.raw(b"{");
                self.blocks(|decoder| {
                    decoder.text()?;
                    decoder.output.raw(b":");
                    decoder.item(&map.types, depth)
                })?;
                self.output.close(b'}')
            }
            Schema::Array(array) => {
                let depth = descend(depth)?;
                self.output.raw(b"[");
                self.blocks(|decoder| decoder.item(&array.items, depth))?;
                self.output.close(b']')
            }
            temporal => {
                let time = logical::temporal(temporal, self.long()?).ok_or(Mismatch)?;
                self.output.put(&time)
            }
        }
    }

    fn record(&mut self, record: &'a RecordSchema, needs_type_field: bool, depth: usize) -> Result {
        self.output.raw(b"{");
        if needs_type_field {
            let mut name = TYPE_FIELD.to_owned();
            while record.lookup.contains_key(&name) {
                name.insert(0, '_');
            }
            self.output.name(&name)?;
            self.output.put(&record.name.fullname(None))?;
            self.output.raw(b",");
        }
        for field in &record.fields {
            let branch = self.branch(&field.schema)?;
            if matches!(branch.schema, Schema::Null) {
                self.output.charge(field.name.len() + 2)?;
                continue;
            }
            self.output.name(&field.name)?;
            self.value(branch, depth)?;
            self.output.raw(b",");
        }
        self.output.close(b'}')
    }

    /// One value of a map or an array, and its comma.
    fn item(&mut self, schema: &'a Schema, depth: usize) -> Result {
        let branch = self.branch(schema)?;
        self.value(branch, depth)?;
        self.output.raw(b",");
        Ok(())
    }

    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result) -> Result {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            // A negative count has the block's size after it.
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
            }
        }
    }

    fn text(&mut self) -> Result {
        let bytes = self.bytes(&Schema::String)?;
        self.output.text(bytes)
    }

    fn bytes(&mut self, schema: &Schema) -> Result<&'a [u8]> {
        let length = match schema {
            Schema::Fixed(fixed) => fixed.size,
            _ => take_index(&mut self.input)?,
        };
        take(&mut self.input, length)
    }

    fn long(&mut self) -> Result<i64> {
        take_varint(&mut self.input).map(unzigzag)
    }
}
