//! Fills a table's typed columns from events.
//!
//! weir reads a path back from the column of the same name. Wherever that would not give the event's
//! value, the row lists the path as untyped. So old rows stay correct when columns are added.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Float64Builder, Int64Builder, ListArray, NullBufferBuilder,
    StringBuilder, StructArray, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::arrow::error::ArrowError;

use super::names;
use crate::archive::layout::{ANY_PATH, SMALL_BYTES};
use crate::event::{Event, Number, walk};

const NULL: &[u8] = b"null";
/// A row with more untyped paths than this lists only the wildcard.
const MAX_UNTYPED: usize = 128;
const MAX_PATH_BYTES: usize = 512;
/// Any double can be written with this many significant digits.
const DOUBLE_DIGITS: usize = 17;

/// Builds the columns for the fields of one JSON object.
pub struct ObjectBuilder {
    fields: Fields,
    by_field: foldhash::HashMap<Vec<u8>, FieldColumns>,
    columns: Vec<Column>,
    /// How many cells an object takes when all its fields are absent.
    min_cells: usize,
}

/// The columns that hold one field.
#[derive(Default)]
struct FieldColumns {
    indexes: Vec<usize>,
    has_own_name: bool,
}

struct Column {
    name: String,
    /// Whether its name is not that of the field that it holds.
    is_substitute: bool,
    builder: ColumnBuilder,
}

/// How well a column holds a value, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// The column stays null.
    No,
    /// Good enough for other engines, such as a number as text, but weir cannot read it back.
    Converted,
    Exact,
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
        let mut by_field = foldhash::HashMap::<Vec<u8>, FieldColumns>::default();
        let mut columns = Vec::new();
        for (index, column) in fields.iter().enumerate() {
            let field = names::field_of_arrow(column);
            let is_substitute = field != *column.name();
            let holders = by_field.entry(field.into_bytes()).or_default();
            holders.indexes.push(index);
            holders.has_own_name |= !is_substitute;
            let builder = ColumnBuilder::new(column.data_type());
            columns.push(Column { name: column.name().clone(), is_substitute, builder });
        }
        let min_cells = columns.iter().map(|column| column.builder.cells(NULL)).sum();
        Self { fields, by_field, columns, min_cells }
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
        self.columns.iter_mut().map(|column| column.builder.finish()).collect()
    }

    fn add<'a>(
        &mut self,
        members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        untyped: &mut UntypedPaths,
    ) {
        let mut values = vec![NULL; self.columns.len()];
        for (quoted, value) in members {
            let name = walk::unquote(quoted);
            let holders = self.by_field.get(&*name);
            // If a name is repeated, the last value wins.
            for index in holders.iter().flat_map(|holders| &holders.indexes) {
                values[*index] = value;
            }
            if value != NULL && !holders.is_some_and(|holders| holders.has_own_name) {
                untyped.push(&name);
            }
        }
        for (column, value) in self.columns.iter_mut().zip(values) {
            column.add(value, untyped);
        }
    }

    /// How many cells the object takes.
    fn cells(&self, json: &[u8]) -> usize {
        let mut cells = self.min_cells;
        for (quoted, value) in walk::members(json) {
            let Some(holders) = self.by_field.get(&*walk::unquote(quoted)) else { continue };
            for index in &holders.indexes {
                cells += self.columns[*index].builder.cells(value) - 1;
            }
        }
        cells
    }
}

impl Column {
    fn add(&mut self, json: &[u8], untyped: &mut UntypedPaths) {
        let fit = self.builder.fit(json);
        let stored = if fit == Fit::No { NULL } else { json };
        if self.is_substitute {
            // Otherwise weir would take the value for that of a field with the column's name.
            if stored != NULL {
                untyped.push(self.name.as_bytes());
            }
            self.builder.add(stored, &mut UntypedPaths::default());
            return;
        }
        if fit != Fit::Exact {
            untyped.push(self.name.as_bytes());
        }
        let outer = untyped.prefix.len();
        if matches!(stored.first(), Some(b'{' | b'[')) {
            untyped.prefix.extend(self.name.bytes().chain([b'.']));
        }
        self.builder.add(stored, untyped);
        untyped.prefix.truncate(outer);
    }
}

impl UntypedPaths {
    fn push(&mut self, name: &[u8]) {
        if self.paths.len() > MAX_UNTYPED {
            return;
        }
        let path = String::from_utf8_lossy(&[&self.prefix, name].concat()).into_owned();
        // Each object in a list may bring the same path.
        if !self.paths.contains(&path) {
            self.paths.push(path);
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

    /// A struct takes any object, and its children then list what they do not hold.
    fn fit(&self, json: &[u8]) -> Fit {
        match (self, json.first().copied().unwrap_or(b'n')) {
            (_, b'n') | (Self::Struct(..), b'{') | (Self::Boolean(_), b't' | b'f') => Fit::Exact,
            _ if json.len() > SMALL_BYTES => Fit::No,
            // An escape may stand for a lone surrogate.
            (Self::Text(_), b'"') if simdutf8::basic::from_utf8(&walk::unquote(json)).is_ok() => {
                Fit::Exact
            }
            (Self::Text(_), _) => Fit::Converted,
            (Self::Long(_), b'-') if json == b"-0" => Fit::Converted,
            (Self::Long(_), b'-' | b'0'..=b'9') if Number::read(json).to_i64().is_some() => {
                Fit::Exact
            }
            (Self::Double(_), b'-' | b'0'..=b'9') => fit_as_double(json),
            (Self::List(_, element, ..), b'[') if !self.is_too_sparse(json) => {
                walk::elements(json).map(|item| element.fit(item)).min().unwrap_or(Fit::Exact)
            }
            _ => Fit::No,
        }
    }

    /// Whether a list would take too much memory for its size. Each element takes a cell in every
    /// column of the list, so `[{},{},{}]` can take far more memory than its JSON.
    fn is_too_sparse(&self, json: &[u8]) -> bool {
        matches!(self, Self::List(_, element, ..) if self.cells(json) > 1 + element.cells(NULL) + json.len() / 2)
    }

    /// How many cells the value takes at most.
    fn cells(&self, json: &[u8]) -> usize {
        1 + match self {
            Self::Struct(object, _) if json.starts_with(b"{") => object.cells(json),
            Self::Struct(object, _) => object.min_cells,
            Self::List(_, element, ..) if json.starts_with(b"[") => {
                walk::elements(json).map(|item| element.cells(item)).sum()
            }
            _ => 0,
        }
    }

    /// The value must fit.
    fn add(&mut self, json: &[u8], untyped: &mut UntypedPaths) {
        let value = (json != NULL).then_some(json);
        match self {
            Self::Text(builder) if json.starts_with(b"\"") => {
                builder.append_value(String::from_utf8_lossy(&walk::unquote(json)))
            }
            Self::Text(builder) => builder.append_option(value.map(String::from_utf8_lossy)),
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

fn fit_as_double(json: &[u8]) -> Fit {
    match Number::read(json) {
        Number::Integer(integer) if integer.unsigned_abs() <= 1 << 53 => Fit::Exact,
        // Such an integer is likely an id, and a rounded id is another one.
        Number::Integer(_) => Fit::No,
        Number::Float(float) if !float.is_finite() => Fit::No,
        Number::Float(float) => match significant_digits(json) {
            0 => Fit::Exact,
            // The smallest doubles have fewer digits, and below them is zero.
            1..=DOUBLE_DIGITS if float.is_normal() => Fit::Exact,
            _ => Fit::Converted,
        },
    }
}

/// Counts the digits of a JSON number from the first to the last that is not zero.
fn significant_digits(json: &[u8]) -> usize {
    let mantissa = json.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let digits = mantissa.filter(|byte| byte.is_ascii_digit()).skip_while(|digit| **digit == b'0');
    let last = digits.enumerate().filter(|(_, digit)| **digit != b'0').last();
    last.map_or(0, |(index, _)| index + 1)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::Field;
    use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

    use super::*;

    fn column(name: &str, kind: DataType) -> Field {
        Field::new(name, kind, true)
    }

    fn substitute(name: &str, kind: DataType, field: &str) -> Field {
        column(name, kind).with_metadata([("doc".to_owned(), names::doc_for(field))].into())
    }

    /// The row's cells, and then its untyped paths.
    fn fill(columns: &[Field], json: &str) -> String {
        let mut builder = ObjectBuilder::new(columns.to_vec().into());
        let untyped = builder.add_row(Some(&Event::scan(json.as_bytes(), None, 64).unwrap()));
        let options = FormatOptions::new().with_null("null");
        let mut cells = Vec::new();
        for array in builder.finish().unwrap() {
            cells.push(ArrayFormatter::try_new(&array, &options).unwrap().value(0).to_string());
        }
        cells.extend(untyped);
        cells.join(" | ")
    }

    #[test]
    fn siblings_take_every_value_that_they_can_hold() {
        let columns = [
            column("p", DataType::Int64),
            substitute("d", DataType::Float64, "p"),
            substitute("s", DataType::Utf8, "p"),
        ];
        for (event, row) in [
            (r#"{"p":10}"#, r#"10 | 10.0 | 10 | ["d","s"]"#),
            (r#"{"p":10.50}"#, r#"null | 10.5 | 10.50 | ["p","d","s"]"#),
            (r#"{"p":"a\u00e9"}"#, r#"null | null | aé | ["p","s"]"#),
            (r#"{"p":{"a":[1]}}"#, r#"null | null | {"a":[1]} | ["p","s"]"#),
            (r#"{"p":9007199254740993}"#, r#"9007199254740993 | null | 9007199254740993 | ["s"]"#),
            (r#"{"p":null}"#, "null | null | null"),
            (r#"{"d":1.5}"#, r#"null | null | null | ["d"]"#),
        ] {
            assert_eq!(fill(&columns, event), row);
        }
    }

    #[test]
    fn a_list_of_objects_keeps_what_fits() {
        let item = DataType::Struct(vec![column("p", DataType::Int64)].into());
        let columns = [column("items", DataType::new_list(item, true))];
        assert_eq!(
            fill(&columns, r#"{"items":[{"p":1,"q":1},{"p":"]","q":2}]}"#),
            r#"[{p: 1}, {p: null}] | ["items.q","items.p"]"#
        );
        assert_eq!(fill(&columns, r#"{"items":[{"p":1},"}"]}"#), r#"null | ["items"]"#);
    }

    #[test]
    fn a_number_that_a_double_rounds_is_not_exact() {
        for exact in ["0.0", "-0.30000000000000004", "1.500000000000000000000", "0.000012e300"] {
            assert!(fit_as_double(exact.as_bytes()) == Fit::Exact, "{exact}");
        }
        for rounded in ["1234567890.123456789", "0.100000000000000001", "1e-400"] {
            assert!(fit_as_double(rounded.as_bytes()) == Fit::Converted, "{rounded}");
        }
    }
}
