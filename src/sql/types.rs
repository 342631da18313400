//! The Arrow type of a column, and the name that users see for an Arrow type.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};

use crate::event::schema::{Primitive, Type};

pub const UTC: &str = "+00:00";

pub fn arrow_type(kind: &Type) -> DataType {
    match kind {
        Type::Struct(fields) => DataType::Struct(arrow_fields(fields)),
        Type::Array(element) => DataType::new_list(arrow_type(element), true),
        Type::Map { value, .. } => DataType::Map(map_entries(arrow_type(value)), false),
        other => other.primitive().map_or(DataType::Utf8, primitive_type),
    }
}

pub fn primitive_type(primitive: Primitive) -> DataType {
    match primitive {
        Primitive::String => DataType::Utf8,
        Primitive::BigInt => DataType::Int64,
        Primitive::Double => DataType::Float64,
        Primitive::Boolean => DataType::Boolean,
        Primitive::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        Primitive::Date => DataType::Date32,
        Primitive::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        Primitive::NanoTimestamp => DataType::Timestamp(TimeUnit::Nanosecond, Some(UTC.into())),
        Primitive::LocalTimestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
    }
}

pub fn arrow_fields(fields: &[(String, Type)]) -> Fields {
    fields.iter().map(|(name, kind)| Field::new(name, arrow_type(kind), true)).collect()
}

pub fn map_entry_fields(value: DataType) -> Fields {
    vec![Field::new("key", DataType::Utf8, false), Field::new("value", value, true)].into()
}

pub fn map_entries(value: DataType) -> FieldRef {
    Arc::new(Field::new("entries", DataType::Struct(map_entry_fields(value)), false))
}

/// Uses Spark's names.
pub fn type_name(kind: &DataType) -> String {
    match kind {
        _ if kind.is_string() => "string".to_owned(),
        _ if kind.is_integer() => "bigint".to_owned(),
        _ if kind.is_floating() => "double".to_owned(),
        DataType::Null => "void".to_owned(),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            format!("decimal({precision},{scale})")
        }
        DataType::Date32 | DataType::Date64 => "date".to_owned(),
        DataType::Time32(_) | DataType::Time64(_) => "time".to_owned(),
        DataType::Timestamp(TimeUnit::Microsecond, None) => "timestamp_ntz".to_owned(),
        DataType::Timestamp(..) => "timestamp".to_owned(),
        DataType::Duration(_) | DataType::Interval(_) => "interval".to_owned(),
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _) => {
            format!("array<{}>", type_name(element.data_type()))
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(pair) = entries.data_type() else { return "map".to_owned() };
            let names: Vec<_> = pair.iter().map(|field| type_name(field.data_type())).collect();
            format!("map<{}>", names.join(","))
        }
        DataType::Struct(fields) => {
            let members: Vec<_> = fields.iter().map(|field| member_name(field)).collect();
            format!("struct<{}>", members.join(","))
        }
        DataType::Dictionary(_, values) => type_name(values),
        other => other.to_string().to_lowercase(),
    }
}

fn member_name(field: &Field) -> String {
    let name = field.name();
    let kind = type_name(field.data_type());
    if name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
        format!("{name}:{kind}")
    } else {
        format!("`{}`:{kind}", name.replace('`', "``"))
    }
}
