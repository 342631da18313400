//! Turns events into Arrow columns. Fields that the query does not need are never copied.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Float64Builder, Int64Array, Int64Builder, ListArray, MapBuilder,
    NullBufferBuilder, RecordBatch, RecordBatchOptions, StringBuilder, StructArray,
    TimestampMillisecondArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{Field, Fields, SchemaRef};
use datafusion::arrow::error::ArrowError;

use super::table::{Column, Origin, UTC, arrow_fields, arrow_schema, headers_builder};
use crate::event::schema::Type;
use crate::event::{Event, Number, walk};
use crate::log::{Partition, Record};

/// Limits the decoded size, because an array of empty objects takes far more memory as columns than
/// as JSON.
const MAX_DECODED_BYTES: usize = 256 << 20;
const CELL_BYTES: usize = 8;

pub struct Decoder {
    origins: Vec<Origin>,
    schema: SchemaRef,
    fields: FieldBuilders,
    /// Builds the `weir_others` column. The set names the fields that have their own columns.
    others: Option<(StringBuilder, foldhash::HashSet<Vec<u8>>)>,
    keys: Option<StringBuilder>,
    headers: Option<MapBuilder<StringBuilder, StringBuilder>>,
    tombstones: Option<BooleanBuilder>,
    pub partitions: Vec<Partition>,
    offsets: Vec<i64>,
    timestamps: Vec<i64>,
    /// The approximate size of the rows added so far.
    pub decoded_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("\"{0}\" has a value that its column's type cannot hold; run the query again")]
    Type(String),
    #[error("the event takes over {} MiB as columns; select fewer", MAX_DECODED_BYTES >> 20)]
    Size,
}

/// The column builders for the fields of one JSON object.
struct FieldBuilders {
    names: Vec<String>,
    /// Finds a field by name. It is empty if there are few enough for a linear search. No key
    /// stands for a lone surrogate.
    by_name: foldhash::HashMap<Vec<u8>, usize>,
    builders: Vec<Builder>,
}

enum Builder {
    Text(StringBuilder),
    BigInt(Int64Builder),
    Double(Float64Builder),
    Boolean(BooleanBuilder),
    Struct(FieldBuilders, Fields, NullBufferBuilder),
    Array(Box<Builder>, Vec<usize>, NullBufferBuilder),
}

impl Decoder {
    pub fn new(wanted: &[Column], all: &[Column]) -> Self {
        fn event_fields(columns: &[Column]) -> impl Iterator<Item = (&String, &Type)> {
            columns.iter().filter_map(|column| match &column.origin {
                Origin::Field(name, kind) => Some((name, kind)),
                _ => None,
            })
        }
        let origins: Vec<_> = wanted.iter().map(|column| column.origin.clone()).collect();
        let builder_for =
            |origin| origins.contains(&origin).then(|| StringBuilder::with_capacity(0, 0));
        Self {
            schema: arrow_schema(wanted),
            fields: FieldBuilders::new(event_fields(wanted)),
            others: builder_for(Origin::Others).map(|builder| {
                (builder, event_fields(all).map(|(name, _)| name.clone().into()).collect())
            }),
            keys: builder_for(Origin::Key),
            headers: origins.contains(&Origin::Headers).then(headers_builder),
            tombstones: origins.contains(&Origin::Tombstone).then(BooleanBuilder::new),
            origins,
            partitions: Vec::new(),
            offsets: Vec::new(),
            timestamps: Vec::new(),
            decoded_bytes: 0,
        }
    }

    /// A tombstone has no event.
    pub fn add(
        &mut self,
        partition: Partition,
        record: &Record,
        event: Option<&Event>,
    ) -> Result<(), DecodeError> {
        let members = || event.into_iter().flat_map(Event::stored_members);
        self.partitions.push(partition);
        self.offsets.push(record.offset.0 as i64);
        self.timestamps.push(record.timestamp_ms);
        self.decoded_bytes += 3 * CELL_BYTES;
        if let Some(keys) = &mut self.keys {
            self.decoded_bytes += record.key.map_or(0, <[u8]>::len);
            keys.append_option(record.envelope().key_text());
        }
        if let Some(headers) = &mut self.headers {
            self.decoded_bytes += record.headers.0.len();
            for (name, value) in record.headers.texts() {
                headers.keys().append_value(name);
                headers.values().append_option(value);
            }
            // It fails only if the counts of names and values differ.
            let _ = headers.append(true);
        }
        if let Some(tombstones) = &mut self.tombstones {
            tombstones.append_value(event.is_none());
        }
        if let Some((others, known)) = &mut self.others {
            let unknown = members().filter(|(name, _)| !known.contains(text_of(name).as_bytes()));
            let pairs: Vec<_> = unknown.map(|(name, value)| [name, b":", value].concat()).collect();
            let object = format!("{{{}}}", String::from_utf8_lossy(&pairs.join(&b',')));
            self.decoded_bytes += object.len();
            if pairs.is_empty() {
                others.append_null();
            } else {
                others.append_value(object);
            }
        }
        self.fields.add(members(), &mut self.decoded_bytes)
    }

    /// Returns the rows added so far as a batch, and resets the decoder.
    pub fn finish(&mut self) -> Result<RecordBatch, ArrowError> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.partitions.len()));
        let mut builders = self.fields.builders.iter_mut();
        let mut arrays = Vec::<ArrayRef>::new();
        for origin in &self.origins {
            let text = |builder: &mut StringBuilder| Arc::new(builder.finish()) as ArrayRef;
            arrays.extend(match origin {
                Origin::Field(..) => builders.next().map(Builder::finish).transpose()?,
                Origin::Others => self.others.as_mut().map(|(others, _)| text(others)),
                Origin::Key => self.keys.as_mut().map(text),
                Origin::Headers => {
                    self.headers.as_mut().map(|headers| Arc::new(headers.finish()) as _)
                }
                Origin::Tombstone => {
                    self.tombstones.as_mut().map(|flags| Arc::new(flags.finish()) as _)
                }
                Origin::Partition => Some(Arc::new(Int64Array::from_iter_values(
                    self.partitions.iter().map(|partition| partition.0.into()),
                )) as _),
                Origin::Offset => Some(Arc::new(Int64Array::from(self.offsets.clone())) as _),
                Origin::Timestamp => Some(Arc::new(
                    TimestampMillisecondArray::from(self.timestamps.clone()).with_timezone(UTC),
                ) as _),
            });
        }
        self.partitions.clear();
        self.offsets.clear();
        self.timestamps.clear();
        self.decoded_bytes = 0;
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)
    }
}

impl FieldBuilders {
    const MAX_LINEAR_SEARCH: usize = 8;

    fn new<'a>(fields: impl Iterator<Item = (&'a String, &'a Type)>) -> Self {
        let (names, builders): (Vec<_>, _) =
            fields.map(|(name, kind)| (name.clone(), Builder::new(kind))).unzip();
        let by_name = if names.len() > Self::MAX_LINEAR_SEARCH {
            names.iter().map(|name| name.clone().into()).zip(0..).collect()
        } else {
            foldhash::HashMap::default()
        };
        Self { names, by_name, builders }
    }

    fn add<'a>(
        &mut self,
        fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        decoded_bytes: &mut usize,
    ) -> Result<(), DecodeError> {
        if self.names.is_empty() {
            return Ok(());
        }
        let mut on_stack = [&b"null"[..]; Self::MAX_LINEAR_SEARCH];
        let mut on_heap = Vec::new();
        let values = on_stack.get_mut(..self.names.len()).unwrap_or_else(|| {
            on_heap.resize(self.names.len(), &b"null"[..]);
            &mut on_heap
        });
        // If a name occurs twice, the last value wins.
        fields.for_each(|(quoted, value)| {
            if let Some(index) = self.position(quoted) {
                values[index] = value;
            }
        });
        for ((builder, value), name) in self.builders.iter_mut().zip(values).zip(&self.names) {
            builder.add(value, decoded_bytes).map_err(|error| match error {
                DecodeError::Type(inner) if inner.is_empty() => DecodeError::Type(name.clone()),
                DecodeError::Type(inner) => DecodeError::Type(format!("{name}.{inner}")),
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
    fn new(kind: &Type) -> Self {
        match kind {
            Type::Text | Type::Time | Type::Mixed => Self::Text(StringBuilder::with_capacity(0, 0)),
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
        }
    }

    fn add(&mut self, json: &[u8], decoded_bytes: &mut usize) -> Result<(), DecodeError> {
        *decoded_bytes += CELL_BYTES;
        if *decoded_bytes > MAX_DECODED_BYTES {
            return Err(DecodeError::Size);
        }
        // The enclosing structs fill in the path.
        let type_error = || DecodeError::Type(String::new());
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
                number => builder.append_value(number.to_f64()),
            },
            (Self::Boolean(builder), b'n') => builder.append_null(),
            (Self::Boolean(builder), first @ (b't' | b'f')) => builder.append_value(first == b't'),
            // DataFusion reads a field without checking whether its struct is null, so the fields
            // of a null struct must be null too.
            (Self::Struct(fields, _, nulls), first @ (b'{' | b'n')) => {
                nulls.append(first == b'{');
                fields
                    .add(walk::members(if first == b'{' { json } else { b"{}" }), decoded_bytes)?;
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
            _ => return Err(type_error()),
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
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
        })
    }
}

/// Unquotes a JSON string. A lone surrogate becomes U+FFFD.
fn text_of(quoted: &[u8]) -> Cow<'_, str> {
    match walk::unquote(quoted) {
        Cow::Borrowed(text) => simdutf8::basic::from_utf8(text)
            .map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed),
        Cow::Owned(text) => String::from_utf8(text)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
            .into(),
    }
}
