//! A stream as a table.

use std::sync::Arc;

use datafusion::arrow::datatypes::{
    DataType, Field, Fields, Schema as ArrowSchema, SchemaRef, TimeUnit,
};
use serde::{Deserialize, Serialize};

use crate::event::Gate;
use crate::event::schema::{Schema, Type};
use crate::history::{Need, Wanted};
use crate::sidecar::index::Definition;

pub const PARTITION: &str = "kafka_partition";
pub const OFFSET: &str = "kafka_offset";
pub const TIMESTAMP: &str = "kafka_timestamp";
pub const UTC: &str = "+00:00";
const KEY: &str = "kafka_key";
const OTHERS: &str = "weir_others";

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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    Field(String, Type),
    /// The top-level members that found no room as columns, as a JSON object.
    Others,
    Partition,
    Offset,
    Timestamp,
    Key,
}

pub fn columns(schema: &Schema) -> Vec<Column> {
    let built_in = [
        (PARTITION, Origin::Partition),
        (OFFSET, Origin::Offset),
        (TIMESTAMP, Origin::Timestamp),
        (KEY, Origin::Key),
    ];
    let built_in = schema.is_open().then_some((OTHERS, Origin::Others)).into_iter().chain(built_in);
    let built_in: Vec<_> =
        built_in.map(|(name, origin)| Column { name: name.to_owned(), origin }).collect();
    let members = schema.columns();
    let columns = members.iter().map(|(field, kind)| {
        let mut name = field.clone();
        // A member must not hide one of weir's columns, nor be hidden by it.
        let is_taken =
            |name: &String| name != field && members.iter().any(|(other, _)| other == name);
        while is_taken(&name) || built_in.iter().any(|column| column.name == name) {
            name.push('_');
        }
        Column { name, origin: Origin::Field(field.clone(), kind.clone()) }
    });
    columns.chain(built_in.iter().cloned()).collect()
}

/// What must be read of each record to pass the gate and fill these columns.
pub fn wanted(columns: &[Column], gate: &Gate) -> Wanted {
    fn add(path: Vec<String>, kind: &Type, needs: &mut Vec<Need>) {
        match kind {
            Type::Struct(members) => members.iter().for_each(|(name, kind)| {
                add([&*path, std::slice::from_ref(name)].concat(), kind, needs)
            }),
            Type::Array(element) => add(path, element, needs),
            kind => needs.push(Need { path, is_verbatim: *kind == Type::Mixed }),
        }
    }
    let mut needs: Vec<_> = gate
        .paths()
        .map(|path| Need { path: path.segments().to_vec(), is_verbatim: false })
        .collect();
    for column in columns {
        if let Origin::Field(name, kind) = &column.origin {
            add(vec![name.clone()], kind, &mut needs);
        }
    }
    let has = |origin| columns.iter().any(|column| column.origin == origin);
    Wanted { keys: has(Origin::Key), members: (!has(Origin::Others)).then_some(needs) }
}

impl Column {
    /// As Spark names types.
    pub fn type_name(&self) -> String {
        match &self.origin {
            Origin::Field(_, kind) => kind.to_string(),
            Origin::Others | Origin::Key => "string".to_owned(),
            Origin::Partition | Origin::Offset => "bigint".to_owned(),
            Origin::Timestamp => "timestamp".to_owned(),
        }
    }

    pub fn field_type(&self) -> Option<&Type> {
        if let Origin::Field(_, kind) = &self.origin { Some(kind) } else { None }
    }

    fn field(&self) -> Field {
        let (kind, is_nullable) = match &self.origin {
            Origin::Field(_, kind) => (arrow_type(kind), true),
            Origin::Others | Origin::Key => (DataType::Utf8, true),
            Origin::Partition | Origin::Offset => (DataType::Int64, false),
            Origin::Timestamp => {
                (DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into())), false)
            }
        };
        Field::new(&self.name, kind, is_nullable)
    }
}

pub fn arrow_schema(columns: &[Column]) -> SchemaRef {
    Arc::new(ArrowSchema::new(columns.iter().map(Column::field).collect::<Fields>()))
}

pub fn arrow_type(kind: &Type) -> DataType {
    match kind {
        Type::Text | Type::Time | Type::Mixed => DataType::Utf8,
        Type::BigInt => DataType::Int64,
        Type::Double => DataType::Float64,
        Type::Boolean => DataType::Boolean,
        Type::Struct(members) => DataType::Struct(arrow_fields(members)),
        Type::Array(element) => DataType::new_list(arrow_type(element), true),
    }
}

pub fn arrow_fields(members: &[(String, Type)]) -> Fields {
    members.iter().map(|(name, kind)| Field::new(name, arrow_type(kind), true)).collect()
}
