//! Maps a stream's schema to SQL columns and Arrow types.

use std::sync::Arc;

use datafusion::arrow::array::{Array, MapBuilder, StringBuilder};
use datafusion::arrow::datatypes::{
    DataType, Field, Fields, Schema as ArrowSchema, SchemaRef, TimeUnit,
};
use serde::{Deserialize, Serialize};

use super::types::{UTC, arrow_type, type_name};
use crate::event::schema::{PinnedType, Primitive, Schema, Type};
use crate::event::{Path, RecordFilter};
use crate::sidecar::index::Definition;
use crate::topic::{FieldNeed, Wanted};

pub const PARTITION: &str = "kafka_partition";
pub const OFFSET: &str = "kafka_offset";
pub const TIMESTAMP: &str = "kafka_timestamp";
const KEY: &str = "kafka_key";
const HEADERS: &str = "kafka_headers";
const TOMBSTONE: &str = "kafka_tombstone";
const OTHERS: &str = "weir_others";

/// ksqlDB's names for the built-in columns.
pub const PSEUDO_COLUMNS: [(&str, &str); 3] =
    [("ROWPARTITION", PARTITION), ("ROWOFFSET", OFFSET), ("ROWTIME", TIMESTAMP)];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub indexes: Vec<Definition>,
    pub records: u64,
    pub mean_record_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub origin: Origin,
    /// Whether `SELECT *` leaves it out.
    pub is_hidden: bool,
}

/// Where a column's values come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// A top-level field of the event.
    Field(String, Type),
    /// The top-level fields that did not get their own columns, as a JSON object.
    Others,
    Partition,
    Offset,
    Timestamp,
    Key,
    Headers,
    Tombstone,
}

impl Table {
    pub fn has_dotted_names(&self) -> bool {
        let has_dot = |name: &String| name.contains('.');
        let has_dotted_member = |kind: &Type| match kind {
            Type::Map { .. } => true,
            _ => kind.members().iter().any(|(name, _)| has_dot(name)),
        };
        self.columns.iter().any(|column| has_dot(&column.name)) || self.has_type(&has_dotted_member)
    }

    /// Whether the test holds for a type in any column.
    pub fn has_type(&self, test: &impl Fn(&Type) -> bool) -> bool {
        self.columns.iter().filter_map(Column::field_type).any(|kind| kind.any(test))
    }
}

pub fn columns(schema: &Schema, pinned: &[PinnedType]) -> Vec<Column> {
    let built_in = [
        (PARTITION, Origin::Partition),
        (OFFSET, Origin::Offset),
        (TIMESTAMP, Origin::Timestamp),
        (KEY, Origin::Key),
    ];
    let others = if schema.is_open() { Some((OTHERS, Origin::Others)) } else { None };
    let built_in = others.into_iter().chain(built_in);
    let built_in: Vec<_> = built_in
        .map(|(name, origin)| Column { name: name.to_owned(), origin, is_hidden: false })
        .collect();
    let fields = schema.sql_columns(pinned);
    let columns = fields.iter().map(|(field, kind)| {
        let mut name = field.clone();
        // Add underscores to a field that has the name of a built-in column, so both are visible.
        let is_taken =
            |name: &String| name != field && fields.iter().any(|(other, _)| other == name);
        while is_taken(&name) || built_in.iter().any(|column| column.name == name) {
            name.push('_');
        }
        Column { name, origin: Origin::Field(field.clone(), kind.clone()), is_hidden: false }
    });
    columns.chain(built_in.iter().cloned()).collect()
}

/// Adds the columns that are there only for a query that asks for them. An event's field of the same
/// name keeps that name, as it had before these existed.
pub fn add_optional_columns(columns: &mut Vec<Column>, has_tombstones: bool) {
    for (name, origin) in [(HEADERS, Origin::Headers), (TOMBSTONE, Origin::Tombstone)] {
        let mut name = name.to_owned();
        while columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name)) {
            name.push('_');
        }
        let is_hidden = !(has_tombstones && origin == Origin::Tombstone);
        columns.push(Column { name, origin, is_hidden });
    }
}

/// Returns the parts of each record that the record filter and these columns need.
pub fn wanted(columns: &[Column], filter: &RecordFilter) -> Wanted {
    fn add(path: Vec<String>, kind: &Type, needs: &mut Vec<FieldNeed>) {
        match kind {
            Type::Struct(fields) => {
                for (name, kind) in fields {
                    add([&*path, std::slice::from_ref(name)].concat(), kind, needs);
                }
            }
            Type::Array(element) => add(path, element, needs),
            kind => needs.push(FieldNeed { path, is_verbatim: needs_original(kind) }),
        }
    }
    let mut needs: Vec<_> = filter
        .paths()
        .filter(|path| !path.is_in_envelope())
        .map(|path| FieldNeed { path: path.segments().to_vec(), is_verbatim: false })
        .collect();
    for column in columns {
        if let Origin::Field(name, kind) = &column.origin {
            add(vec![name.clone()], kind, &mut needs);
        }
    }
    let has = |origin| columns.iter().any(|column| column.origin == origin);
    let needs_envelope =
        has(Origin::Key) || has(Origin::Headers) || filter.paths().any(Path::is_in_envelope);
    Wanted { skips_envelope: !needs_envelope, members: (!has(Origin::Others)).then_some(needs) }
}

/// Whether the archive's typed columns may have lost something that the type keeps.
fn needs_original(kind: &Type) -> bool {
    match kind {
        Type::Mixed(_) => !kind.is_strings(),
        Type::Map { .. } => true,
        // A double would round the digits of a decimal or an epoch time.
        Type::Converted(conversion) => conversion.to != Primitive::Double,
        _ => false,
    }
}

impl Column {
    /// Returns the name that Spark uses for the column's type.
    pub fn type_name(&self) -> String {
        type_name(self.field().data_type())
    }

    pub fn field_type(&self) -> Option<&Type> {
        if let Origin::Field(_, kind) = &self.origin { Some(kind) } else { None }
    }

    fn field(&self) -> Field {
        let (kind, is_nullable) = match &self.origin {
            Origin::Field(_, kind) => (arrow_type(kind), true),
            Origin::Others | Origin::Key => (DataType::Utf8, true),
            Origin::Partition | Origin::Offset => (DataType::Int64, false),
            Origin::Headers => (headers_builder().finish().data_type().clone(), false),
            Origin::Tombstone => (DataType::Boolean, false),
            Origin::Timestamp => {
                (DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into())), false)
            }
        };
        Field::new(&self.name, kind, is_nullable)
    }
}

pub fn headers_builder() -> MapBuilder<StringBuilder, StringBuilder> {
    MapBuilder::with_capacity(
        None,
        StringBuilder::with_capacity(0, 0),
        StringBuilder::with_capacity(0, 0),
        0,
    )
}

pub fn arrow_schema(columns: &[Column]) -> SchemaRef {
    Arc::new(ArrowSchema::new(columns.iter().map(Column::field).collect::<Fields>()))
}
