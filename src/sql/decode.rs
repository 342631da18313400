//! Turns events into Arrow columns. Fields that the query does not need are never copied.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Int64Array, MapBuilder, RecordBatch, RecordBatchOptions,
    StringBuilder, TimestampMillisecondArray,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;

use super::builder::{Builder, CELL_BYTES, DecodeError, FieldBuilders, text_of};
use super::table::{Column, Origin, arrow_schema, headers_builder};
use super::types::UTC;
use crate::event::Event;
use crate::event::schema::Type;
use crate::log::{Partition, Record};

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
        self.fields.add(event.map(Event::stored_members), &mut self.decoded_bytes)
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
