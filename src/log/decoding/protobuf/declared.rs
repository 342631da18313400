//! The types of the JSON that a message is written as.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value;

use super::json::WellKnown;
use crate::event::schema::{Declared, DeclaredWalk, Primitive};

const UNSIGNED_64: Primitive = Primitive::Decimal { precision: 20, scale: 0 };

pub fn of(message: &MessageDescriptor) -> Declared {
    of_message(message, &mut DeclaredWalk::default())
}

fn of_message(message: &MessageDescriptor, walk: &mut DeclaredWalk) -> Declared {
    match (WellKnown::of(message), message.get_field(1)) {
        (None, _) => walk.record(message.full_name(), |walk| {
            message
                .fields()
                .map(|field| (field.name().to_owned(), of_field(&field, walk)))
                .collect()
        }),
        (Some(WellKnown::Timestamp), _) => Declared::primitive(Primitive::Timestamp),
        (Some(WellKnown::Wrapper), Some(field)) if field.kind().as_message().is_none() => {
            of_kind(&field.kind(), walk)
        }
        _ => Declared::Any,
    }
}

fn of_field(field: &FieldDescriptor, walk: &mut DeclaredWalk) -> Declared {
    let kind = field.kind();
    if field.is_map()
        && let Some(entry) = kind.as_message()
    {
        return Declared::Map(Box::new(of_kind(&entry.map_entry_value_field().kind(), walk)));
    }
    match of_kind(&kind, walk) {
        element if field.is_list() => Declared::Array(Box::new(element)),
        Declared::Primitive(primitive, _) if !field.supports_presence() => {
            Declared::Primitive(primitive, Some(default_json(&kind)))
        }
        other => other,
    }
}

fn of_kind(kind: &Kind, walk: &mut DeclaredWalk) -> Declared {
    Declared::primitive(match kind {
        Kind::Message(message) => return of_message(message, walk),
        Kind::Enum(choice) if choice.full_name() == "google.protobuf.NullValue" => {
            return Declared::Null;
        }
        Kind::String | Kind::Bytes | Kind::Enum(_) => Primitive::String,
        Kind::Bool => Primitive::Boolean,
        Kind::Float | Kind::Double => Primitive::Double,
        Kind::Uint64 | Kind::Fixed64 => UNSIGNED_64,
        _ => Primitive::BigInt,
    })
}

/// The value that the mapping leaves out.
fn default_json(kind: &Kind) -> String {
    let value = match kind {
        Kind::Enum(choice) => Value::from(choice.default_value().name()),
        Kind::String | Kind::Bytes => Value::from(""),
        Kind::Bool => Value::from(false),
        _ => Value::from(0),
    };
    value.to_string()
}
