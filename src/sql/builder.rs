//! Builds an Arrow array of one type from JSON values.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Float64Builder, Int64Builder, ListArray, MapArray, NullBufferBuilder,
    StringBuilder, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::arrow::error::ArrowError;

use super::convert::{ConvertingBuilder, plain_zero};
use super::protocol::excerpt;
use super::types::{arrow_fields, map_entries, map_entry_fields};
use crate::event::schema::Type;
use crate::event::{Number, walk};

/// Limits the decoded size, because an array of empty objects takes far more memory as columns than
/// as JSON.
const MAX_DECODED_BYTES: usize = 256 << 20;
pub const CELL_BYTES: usize = 8;
/// Stands for a field that an object lacks. It is null, unless the field has a default.
const ABSENT: &[u8] = b"";

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(
        "\"{path}\" has the value {json}, which its column's type cannot hold; if the value is new, run the query again, and otherwise pin another type under the stream's columns, such as \"string\" or \"bigint or null\""
    )]
    Type { path: String, json: String },
    #[error("the event takes over {} MiB as columns; select fewer", MAX_DECODED_BYTES >> 20)]
    Size,
}

/// The column builders for the fields of one JSON object.
pub struct FieldBuilders {
    names: Vec<String>,
    /// Finds a field by name. It is empty if there are few enough for a linear search. No key
    /// stands for a lone surrogate.
    by_name: foldhash::HashMap<Vec<u8>, usize>,
    pub builders: Vec<Builder>,
}

pub enum Builder {
    Text(StringBuilder),
    BigInt(Int64Builder),
    Double(Float64Builder),
    Boolean(BooleanBuilder),
    Struct(FieldBuilders, Fields, NullBufferBuilder),
    Array(Box<Builder>, Vec<usize>, NullBufferBuilder),
    Map(StringBuilder, Box<Builder>, Vec<usize>, NullBufferBuilder),
    Converted(ConvertingBuilder),
}

impl FieldBuilders {
    const MAX_LINEAR_SEARCH: usize = 8;

    pub fn new<'a>(fields: impl Iterator<Item = (&'a String, &'a Type)>) -> Self {
        let (names, builders): (Vec<_>, _) =
            fields.map(|(name, kind)| (name.clone(), Builder::new(kind))).unzip();
        let by_name = if names.len() > Self::MAX_LINEAR_SEARCH {
            names.iter().map(|name| name.clone().into()).zip(0..).collect()
        } else {
            foldhash::HashMap::default()
        };
        Self { names, by_name, builders }
    }

    /// Takes an object's members, or `None` if there is no object.
    pub fn add<'a>(
        &mut self,
        fields: Option<impl Iterator<Item = (&'a [u8], &'a [u8])>>,
        decoded_bytes: &mut usize,
    ) -> Result<(), DecodeError> {
        if self.names.is_empty() {
            return Ok(());
        }
        let missing = if fields.is_some() { ABSENT } else { b"null" };
        let mut on_stack = [missing; Self::MAX_LINEAR_SEARCH];
        let mut on_heap = Vec::new();
        let values = on_stack.get_mut(..self.names.len()).unwrap_or_else(|| {
            on_heap.resize(self.names.len(), missing);
            &mut on_heap
        });
        // If a name occurs twice, the last value wins.
        fields.into_iter().flatten().for_each(|(quoted, value)| {
            if let Some(index) = self.position(quoted) {
                values[index] = value;
            }
        });
        for ((builder, value), name) in self.builders.iter_mut().zip(values).zip(&self.names) {
            builder.add(value, decoded_bytes).map_err(|error| match error {
                DecodeError::Type { path, json } => {
                    let path =
                        if path.is_empty() { name.clone() } else { format!("{name}.{path}") };
                    DecodeError::Type { path, json }
                }
                DecodeError::Size => DecodeError::Size,
            })?;
        }
        Ok(())
    }

    #[inline]
    fn position(&self, quoted: &[u8]) -> Option<usize> {
        if self.by_name.is_empty() {
            self.names.iter().position(|name| walk::is_named(quoted, name))
        } else {
            self.by_name.get(text_of(quoted).as_bytes()).copied()
        }
    }
}

impl Builder {
    pub fn new(kind: &Type) -> Self {
        match kind {
            Type::Text | Type::Time | Type::Mixed(_) => {
                Self::Text(StringBuilder::with_capacity(0, 0))
            }
            Type::BigInt => Self::BigInt(Int64Builder::with_capacity(0)),
            Type::Double => Self::Double(Float64Builder::with_capacity(0)),
            Type::Boolean => Self::Boolean(BooleanBuilder::with_capacity(0)),
            Type::Struct(fields) => {
                let builders = FieldBuilders::new(fields.iter().map(|(name, kind)| (name, kind)));
                Self::Struct(builders, arrow_fields(fields), NullBufferBuilder::new(0))
            }
            Type::Array(element) => {
                Self::Array(Box::new(Self::new(element)), Vec::new(), NullBufferBuilder::new(0))
            }
            Type::Map { value, .. } => {
                let keys = StringBuilder::with_capacity(0, 0);
                Self::Map(keys, Box::new(Self::new(value)), Vec::new(), NullBufferBuilder::new(0))
            }
            Type::Converted(conversion) => {
                Self::Converted(ConvertingBuilder::new(conversion.clone()))
            }
        }
    }

    pub fn add(&mut self, json: &[u8], decoded_bytes: &mut usize) -> Result<(), DecodeError> {
        *decoded_bytes += CELL_BYTES;
        if *decoded_bytes > MAX_DECODED_BYTES {
            return Err(DecodeError::Size);
        }
        // The enclosing structs fill in the path.
        let type_error = || DecodeError::Type {
            path: String::new(),
            json: excerpt(&String::from_utf8_lossy(json)),
        };
        match (self, json.first().copied().unwrap_or(b'n')) {
            (Self::Text(builder), b'n') => builder.append_null(),
            (Self::Text(builder), first) => {
                *decoded_bytes += json.len();
                builder.append_value(if first == b'"' {
                    text_of(json)
                } else {
                    String::from_utf8_lossy(json)
                });
            }
            (Self::BigInt(builder), b'n') => builder.append_null(),
            (Self::BigInt(builder), b'-' | b'0'..=b'9') => {
                builder.append_value(Number::read(json).to_i64().ok_or_else(type_error)?)
            }
            (Self::Double(builder), b'n') => builder.append_null(),
            (Self::Double(builder), b'-' | b'0'..=b'9') => match Number::read(json) {
                Number::Integer(integer) if integer.unsigned_abs() > 1 << 53 => {
                    return Err(type_error());
                }
                number => builder.append_value(plain_zero(number.to_f64())),
            },
            (Self::Boolean(builder), b'n') => builder.append_null(),
            (Self::Boolean(builder), first @ (b't' | b'f')) => builder.append_value(first == b't'),
            // DataFusion reads a field without checking whether its struct is null, so the fields
            // of a null struct must be null too.
            (Self::Struct(fields, _, nulls), first @ (b'{' | b'n')) => {
                nulls.append(first == b'{');
                fields.add((first == b'{').then(|| walk::members(json)), decoded_bytes)?;
            }
            (Self::Array(element, lengths, nulls), first @ (b'[' | b'n')) => {
                nulls.append(first == b'[');
                let mut count = 0;
                for item in walk::elements(if first == b'[' { json } else { b"[]" }) {
                    element.add(item, decoded_bytes)?;
                    count += 1;
                }
                lengths.push(count);
            }
            (Self::Map(keys, values, lengths, nulls), first @ (b'{' | b'n')) => {
                nulls.append(first == b'{');
                let members = walk::members(if first == b'{' { json } else { b"{}" });
                let members: Vec<_> = members.map(|(key, value)| (text_of(key), value)).collect();
                // Of a repeated name, the last counts.
                let last_at: foldhash::HashMap<_, _> =
                    members.iter().enumerate().map(|(at, (key, _))| (key, at)).collect();
                for (at, (key, value)) in members.iter().enumerate() {
                    if last_at.get(key) == Some(&at) {
                        *decoded_bytes += key.len();
                        keys.append_value(key);
                        values.add(value, decoded_bytes)?;
                    }
                }
                lengths.push(last_at.len());
            }
            (Self::Converted(builder), _) => {
                *decoded_bytes += json.len();
                builder
                    .add(if json == ABSENT { None } else { Some(json) })
                    .ok_or_else(type_error)?;
            }
            _ => return Err(type_error()),
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Text(builder) => Arc::new(builder.finish()),
            Self::BigInt(builder) => Arc::new(builder.finish()),
            Self::Double(builder) => Arc::new(builder.finish()),
            Self::Boolean(builder) => Arc::new(builder.finish()),
            Self::Struct(fields, arrow_fields, nulls) => {
                let arrays =
                    fields.builders.iter_mut().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(arrow_fields.clone(), arrays, nulls.finish())?)
            }
            Self::Array(element, lengths, nulls) => {
                let values = element.finish()?;
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                Arc::new(ListArray::try_new(field, offsets, values, nulls.finish())?)
            }
            Self::Map(keys, values, lengths, nulls) => {
                let values = values.finish()?;
                let kind = values.data_type().clone();
                let pairs = vec![Arc::new(keys.finish()) as ArrayRef, values];
                let entries = StructArray::try_new(map_entry_fields(kind.clone()), pairs, None)?;
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                Arc::new(MapArray::try_new(
                    map_entries(kind),
                    offsets,
                    entries,
                    nulls.finish(),
                    false,
                )?)
            }
            Self::Converted(builder) => builder.finish()?,
        })
    }
}

/// Unquotes a JSON string. A lone surrogate becomes U+FFFD.
pub fn text_of(quoted: &[u8]) -> Cow<'_, str> {
    match walk::unquote(quoted) {
        Cow::Borrowed(text) => simdutf8::basic::from_utf8(text)
            .map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed),
        Cow::Owned(text) => String::from_utf8(text)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
            .into(),
    }
}
