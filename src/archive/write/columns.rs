//! Fills a table's typed columns from events.
//!
//! If a value has no column, or its column cannot hold it exactly, the column stays null and the
//! row lists the value's path as untyped. So old rows stay correct when columns are added.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Float64Builder, Int64Builder, ListArray, NullBufferBuilder,
    StringBuilder, StructArray, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::arrow::error::ArrowError;

use crate::archive::layout::{ANY_PATH, SMALL_BYTES};
use crate::event::{Event, Number, walk};

const NULL: &[u8] = b"null";
/// A row with more untyped paths than this lists only the wildcard.
const MAX_UNTYPED: usize = 64;
const MAX_PATH_BYTES: usize = 512;

/// Builds the columns for the fields of one JSON object.
pub struct ObjectBuilder {
    fields: Fields,
    by_name: foldhash::HashMap<Vec<u8>, usize>,
    columns: Vec<ColumnBuilder>,
    /// How many cells an object takes when all its fields are absent.
    min_cells: usize,
}

enum ColumnBuilder {
    Text(StringBuilder),
    Long(Int64Builder),
    Double(Float64Builder),
    Boolean(BooleanBuilder),
    Struct(ObjectBuilder, NullBufferBuilder),
    List(FieldRef, Box<ColumnBuilder>, Vec<usize>, NullBufferBuilder),
    /// A column of a type that weir never writes, and its row count. It is filled with nulls.
    Unsupported(DataType, usize),
}

/// Collects the untyped paths of one row.
#[derive(Default)]
struct UntypedPaths {
    prefix: Vec<u8>,
    paths: Vec<String>,
}

impl ObjectBuilder {
    pub fn new(fields: Fields) -> Self {
        let by_name =
            fields.iter().map(|field| field.name().clone().into_bytes()).zip(0..).collect();
        let columns: Vec<_> =
            fields.iter().map(|field| ColumnBuilder::new(field.data_type())).collect();
        Self {
            min_cells: columns.iter().map(|column| column.cells(NULL)).sum(),
            columns,
            by_name,
            fields,
        }
    }

    /// Adds a row, and returns its untyped paths as JSON.
    pub fn add_row(&mut self, event: Option<&Event>) -> Option<String> {
        let mut untyped = UntypedPaths::default();
        self.add(event.into_iter().flat_map(Event::stored_members), &mut untyped);
        if untyped.paths.len() > MAX_UNTYPED
            || untyped.paths.iter().any(|path| path.len() > MAX_PATH_BYTES)
        {
            untyped.paths = vec![ANY_PATH.to_owned()];
        }
        if untyped.paths.is_empty() {
            return None;
        }
        Some(serde_json::Value::from(untyped.paths).to_string())
    }

    pub fn finish(&mut self) -> Result<Vec<ArrayRef>, ArrowError> {
        self.columns.iter_mut().map(ColumnBuilder::finish).collect()
    }

    fn add<'a>(
        &mut self,
        members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        untyped: &mut UntypedPaths,
    ) {
        let mut values = vec![NULL; self.columns.len()];
        for (quoted, value) in members {
            let name = walk::unquote(quoted);
            match self.by_name.get(&*name) {
                // If a name is repeated, the last value wins.
                Some(&index) => values[index] = value,
                None if value != NULL => untyped.push(&name),
                None => {}
            }
        }
        for ((column, field), mut value) in self.columns.iter_mut().zip(&self.fields).zip(values) {
            let is_nested = matches!(column, ColumnBuilder::Struct(..)) && value.starts_with(b"{");
            if !is_nested
                && (value.len() > SMALL_BYTES
                    || !column.can_hold(value)
                    || column.is_too_sparse(value))
            {
                untyped.push(field.name().as_bytes());
                value = NULL;
            }
            let outer = untyped.prefix.len();
            if is_nested {
                untyped.prefix.extend(field.name().bytes().chain([b'.']));
            }
            column.add(value, untyped);
            untyped.prefix.truncate(outer);
        }
    }
}

impl UntypedPaths {
    fn push(&mut self, name: &[u8]) {
        if self.paths.len() <= MAX_UNTYPED {
            self.paths.push(String::from_utf8_lossy(&[&self.prefix, name].concat()).into_owned());
        }
    }
}

impl ColumnBuilder {
    fn new(kind: &DataType) -> Self {
        match kind {
            DataType::Utf8 => Self::Text(StringBuilder::with_capacity(0, 0)),
            DataType::Int64 => Self::Long(Int64Builder::with_capacity(0)),
            DataType::Float64 => Self::Double(Float64Builder::with_capacity(0)),
            DataType::Boolean => Self::Boolean(BooleanBuilder::with_capacity(0)),
            DataType::Struct(fields) => {
                Self::Struct(ObjectBuilder::new(fields.clone()), NullBufferBuilder::new(0))
            }
            DataType::List(element) => Self::List(
                element.clone(),
                Box::new(Self::new(element.data_type())),
                Vec::new(),
                NullBufferBuilder::new(0),
            ),
            other => Self::Unsupported(other.clone(), 0),
        }
    }

    /// Whether the column can hold the whole value exactly.
    fn can_hold(&self, json: &[u8]) -> bool {
        match (self, json.first().copied().unwrap_or(b'n')) {
            (_, b'n') | (Self::Boolean(_), b't' | b'f') => true,
            // An escape may stand for a lone surrogate.
            (Self::Text(_), b'"') => simdutf8::basic::from_utf8(&walk::unquote(json)).is_ok(),
            (Self::Long(_), b'-' | b'0'..=b'9') => {
                json != b"-0" && Number::read(json).to_i64().is_some()
            }
            (Self::Double(_), b'-' | b'0'..=b'9') => match Number::read(json) {
                Number::Integer(integer) => integer.unsigned_abs() <= 1 << 53,
                Number::Float(float) => float.is_finite(),
            },
            (Self::Struct(object, _), b'{') => walk::members(json).all(|(quoted, value)| {
                object
                    .by_name
                    .get(&*walk::unquote(quoted))
                    .map_or(value == NULL, |index| object.columns[*index].can_hold(value))
            }),
            (Self::List(_, element, ..), b'[') => {
                walk::elements(json).all(|item| element.can_hold(item))
            }
            _ => false,
        }
    }

    /// Whether a list would take too much memory for its size. Each element takes a cell in every
    /// column of the list, so `[{},{},{}]` can take far more memory than its JSON.
    fn is_too_sparse(&self, json: &[u8]) -> bool {
        matches!(self, Self::List(_, element, ..) if self.cells(json) > 1 + element.cells(NULL) + json.len() / 2)
    }

    /// How many cells the value takes. The column must be able to hold it.
    fn cells(&self, json: &[u8]) -> usize {
        let inner = if json == NULL { &[] } else { json };
        1 + match self {
            Self::Struct(object, _) => {
                let given = walk::members(inner).filter_map(|(quoted, value)| {
                    Some(
                        object.columns[*object.by_name.get(&*walk::unquote(quoted))?].cells(value)
                            - 1,
                    )
                });
                object.min_cells + given.sum::<usize>()
            }
            Self::List(_, element, ..) => {
                walk::elements(inner).map(|item| element.cells(item)).sum()
            }
            _ => 0,
        }
    }

    fn add(&mut self, json: &[u8], untyped: &mut UntypedPaths) {
        let value = (json != NULL).then_some(json);
        match self {
            Self::Text(builder) => {
                let text = value.map(walk::unquote);
                builder.append_option(text.as_deref().map(String::from_utf8_lossy));
            }
            Self::Long(builder) => {
                builder.append_option(value.and_then(|json| Number::read(json).to_i64()))
            }
            Self::Double(builder) => {
                builder.append_option(value.map(|json| Number::read(json).to_f64()))
            }
            Self::Boolean(builder) => builder.append_option(value.map(|json| json == b"true")),
            Self::Struct(object, nulls) => {
                nulls.append(value.is_some());
                object.add(walk::members(value.unwrap_or_default()), untyped);
            }
            Self::List(_, element, lengths, nulls) => {
                nulls.append(value.is_some());
                let mut length = 0;
                for item in walk::elements(value.unwrap_or_default()) {
                    element.add(item, untyped);
                    length += 1;
                }
                lengths.push(length);
            }
            Self::Unsupported(_, length) => *length += 1,
        }
    }

    fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        Ok(match self {
            Self::Text(builder) => Arc::new(builder.finish()),
            Self::Long(builder) => Arc::new(builder.finish()),
            Self::Double(builder) => Arc::new(builder.finish()),
            Self::Boolean(builder) => Arc::new(builder.finish()),
            Self::Struct(object, nulls) => Arc::new(StructArray::try_new(
                object.fields.clone(),
                object.finish()?,
                nulls.finish(),
            )?),
            Self::List(field, element, lengths, nulls) => {
                let offsets = OffsetBuffer::from_lengths(lengths.drain(..));
                Arc::new(ListArray::try_new(
                    field.clone(),
                    offsets,
                    element.finish()?,
                    nulls.finish(),
                )?)
            }
            Self::Unsupported(kind, length) => new_null_array(kind, std::mem::take(length)),
        })
    }
}
