//! Protobuf's JSON mapping.

use std::collections::BTreeMap;

use prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor};

use super::wire::{self, Entry, FIXED_32, FIXED_64, Fields, VARINT, Value};
use crate::log::decode_error::PayloadError::{Mismatch, TooLarge};
use crate::log::decoding::input::unzigzag;
use crate::log::decoding::output::{
    Bounds, NANOS_PER_SECOND, Output, Result, descend, format_time, fraction,
};

struct Writer<'a> {
    output: Output<'a>,
    max_entries: usize,
}

/// The well-known types that have a JSON form of their own.
#[derive(Clone, Copy)]
pub enum WellKnown {
    Any,
    Timestamp,
    Duration,
    FieldMask,
    Value,
    /// Written as its one field: `Struct`, `ListValue`, and wrappers such as `StringValue`.
    Wrapper,
}

pub fn write(
    message: &MessageDescriptor,
    input: &[u8],
    bounds: Bounds,
    json: &mut Vec<u8>,
) -> Result {
    let output = Output::new(json, bounds.bytes);
    let mut writer = Writer { output, max_entries: bounds.bytes / size_of::<Entry>() };
    writer.message(message, &wire::only(Value::Bytes(input)), bounds.depth)
}

impl Writer<'_> {
    fn parse<'a>(&self, occurrences: &[Entry<'a>]) -> Result<Fields<'a>> {
        Fields::parse(occurrences, self.max_entries)?.ok_or(TooLarge)
    }

    fn message(&mut self, message: &MessageDescriptor, entries: &[Entry], depth: usize) -> Result {
        let depth = descend(depth)?;
        let fields = self.parse(entries)?;
        match WellKnown::of(message) {
            None => self.object(message, &fields, depth),
            Some(WellKnown::Any) => self.any(message, &fields, depth),
            Some(WellKnown::Timestamp) => match format_time(nanos(&fields)?, "%FT%T#Z") {
                Some(time) => self.output.put(&time),
                None => self.object(message, &fields, depth),
            },
            Some(WellKnown::Duration) => {
                let nanos = nanos(&fields)?;
                let sign = if nanos < 0 { "-" } else { "" };
                let seconds = nanos.abs() / NANOS_PER_SECOND;
                self.output.put(&format!("{sign}{seconds}{}s", fraction(nanos.abs())))
            }
            Some(WellKnown::FieldMask) => {
                let paths = fields.all(1).iter().map(|path| path.value.bytes().map(camel_case));
                self.output.text(&paths.collect::<Result<Vec<_>>>()?.join(&b','))
            }
            Some(WellKnown::Value) => {
                let set = message.fields().find(|field| is_set(field, &fields));
                match set {
                    Some(field) => self.field(&field, fields.all(field.number()), depth),
                    None => self.output.put(&()),
                }
            }
            Some(WellKnown::Wrapper) => {
                self.field(&message.get_field(1).ok_or(Mismatch)?, fields.all(1), depth)
            }
        }
    }

    fn object(&mut self, message: &MessageDescriptor, fields: &Fields, depth: usize) -> Result {
        self.output.raw(b"{");
        self.members(message, fields, depth)?;
        self.output.close(b'}')
    }

    /// Fields that the schema does not know are left out, as the mapping says.
    fn members(&mut self, message: &MessageDescriptor, fields: &Fields, depth: usize) -> Result {
        for entries in fields.each() {
            let number = entries[0].number;
            if let Some(field) = message.get_field(number) {
                if !is_set(&field, fields) {
                    continue;
                }
                self.output.name(field.name())?;
                self.field(&field, entries, depth)?;
            } else if let Some(extension) = message.get_extension(number) {
                self.output.name(extension.json_name())?;
                if extension.is_list() {
                    self.list(&extension.kind(), entries, depth)?;
                } else {
                    self.single(&extension.kind(), entries, depth)?;
                }
            } else {
                continue;
            }
            self.output.raw(b",");
        }
        Ok(())
    }

    fn field(&mut self, field: &FieldDescriptor, entries: &[Entry], depth: usize) -> Result {
        match field.kind() {
            Kind::Message(entry) if field.is_map() => self.map(&entry, entries, depth),
            kind if field.is_list() => self.list(&kind, entries, depth),
            kind => self.single(&kind, entries, depth),
        }
    }

    fn list(&mut self, kind: &Kind, entries: &[Entry], depth: usize) -> Result {
        self.output.raw(b"[");
        for entry in entries {
            if let (Value::Bytes(mut packed), Some(wire_type)) = (entry.value, wire_type(kind)) {
                while !packed.is_empty() {
                    self.scalar(kind, wire::take_value(&mut packed, wire_type)?)?;
                    self.output.raw(b",");
                }
            } else {
                self.single(kind, &[*entry], depth)?;
                self.output.raw(b",");
            }
        }
        self.output.close(b']')
    }

    /// The keys are sorted, and of a repeated key the last value counts.
    fn map(&mut self, entry_type: &MessageDescriptor, entries: &[Entry], depth: usize) -> Result {
        let key_kind = entry_type.get_field(1).ok_or(Mismatch)?.kind();
        let value_kind = entry_type.get_field(2).ok_or(Mismatch)?.kind();
        let mut by_key = BTreeMap::new();
        for entry in entries {
            let key = self.parse(&[*entry])?.last(1);
            by_key.insert(key_text(&key_kind, key)?, *entry);
        }
        self.output.raw(b"{");
        for (key, entry) in by_key {
            self.output.name(&key)?;
            let fields = self.parse(&[entry])?;
            self.single(&value_kind, fields.all(2), depth)?;
            self.output.raw(b",");
        }
        self.output.close(b'}')
    }

    fn single(&mut self, kind: &Kind, entries: &[Entry], depth: usize) -> Result {
        match kind {
            Kind::Message(message) => self.message(message, entries, depth),
            scalar => self.scalar(scalar, wire::last(entries)),
        }
    }

    fn scalar(&mut self, kind: &Kind, value: Value) -> Result {
        let Some(wire_type) = wire_type(kind) else {
            return match kind {
                Kind::String => self.output.text(value.bytes()?),
                _ => self.output.base64(value.bytes()?),
            };
        };
        let bits = value.bits(wire_type)?;
        match kind {
            Kind::Bool => self.output.put(&(bits != 0)),
            Kind::Float => self.output.float(f32::from_bits(bits as u32)),
            Kind::Double => self.output.float(f64::from_bits(bits)),
            Kind::Enum(choice) if choice.full_name() == "google.protobuf.NullValue" => {
                self.output.put(&())
            }
            Kind::Enum(choice) => match choice.get_value(bits as i32) {
                Some(value) => self.output.put(value.name()),
                None => self.output.put(&(bits as i32)),
            },
            // The mapping quotes these, because JavaScript would round them.
            Kind::Int64 | Kind::Uint64 | Kind::Sint64 | Kind::Fixed64 | Kind::Sfixed64 => {
                self.output.put(&integer(kind, bits).to_string())
            }
            _ => self.output.put(&integer(kind, bits)),
        }
    }

    /// A message whose type the schema does not import stays in base64, so that nothing is lost.
    fn any(&mut self, any: &MessageDescriptor, fields: &Fields, depth: usize) -> Result {
        let url = String::from_utf8_lossy(fields.last(1).bytes()?);
        let content = wire::only(fields.last(2));
        self.output.raw(b"{");
        if url.is_empty() && fields.last(2).is_default() {
            return self.output.close(b'}');
        }
        self.output.name("@type")?;
        self.output.put(&url)?;
        self.output.raw(b",");
        let name = url.rsplit('/').next().unwrap_or_default();
        let imported = any.parent_pool().get_message_by_name(name);
        match imported.or_else(|| DescriptorPool::global().get_message_by_name(name)) {
            Some(message) if WellKnown::of(&message).is_none() => {
                let fields = self.parse(&content)?;
                self.members(&message, &fields, depth)?;
            }
            Some(message) => {
                self.output.name("value")?;
                self.message(&message, &content, depth)?;
            }
            None => {
                self.output.name("value")?;
                self.output.base64(fields.last(2).bytes()?)?;
            }
        }
        self.output.close(b'}')
    }
}

impl WellKnown {
    pub fn of(message: &MessageDescriptor) -> Option<Self> {
        Some(match message.full_name().strip_prefix("google.protobuf.")? {
            "Any" => Self::Any,
            "Timestamp" => Self::Timestamp,
            "Duration" => Self::Duration,
            "FieldMask" => Self::FieldMask,
            "Value" => Self::Value,
            "Struct" | "ListValue" | "BoolValue" | "BytesValue" | "StringValue" | "DoubleValue"
            | "FloatValue" | "Int32Value" | "Int64Value" | "UInt32Value" | "UInt64Value" => {
                Self::Wrapper
            }
            _ => return None,
        })
    }
}

/// Whether the mapping writes the field.
fn is_set(field: &FieldDescriptor, fields: &Fields) -> bool {
    let entries = fields.all(field.number());
    let Some(last) = entries.last() else { return false };
    if let Some(oneof) = field.containing_oneof() {
        let mut rivals = oneof.fields().filter_map(|rival| fields.all(rival.number()).last());
        return rivals.all(|rival| rival.position <= last.position);
    }
    if field.is_list() && wire_type(&field.kind()).is_some() {
        return entries.iter().any(|entry| entry.value != Value::Bytes(&[]));
    }
    field.is_list() || field.is_map() || field.supports_presence() || !last.value.is_default()
}

/// `None` for the kinds that have a length, and so are never packed.
fn wire_type(kind: &Kind) -> Option<u64> {
    match kind {
        Kind::String | Kind::Bytes | Kind::Message(_) => None,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => Some(FIXED_32),
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => Some(FIXED_64),
        _ => Some(VARINT),
    }
}

fn integer(kind: &Kind, bits: u64) -> i128 {
    match kind {
        Kind::Int32 | Kind::Sfixed32 => (bits as i32).into(),
        Kind::Uint32 | Kind::Fixed32 => (bits as u32).into(),
        Kind::Sint32 => unzigzag((bits as u32).into()).into(),
        Kind::Sint64 => unzigzag(bits).into(),
        Kind::Int64 | Kind::Sfixed64 => (bits as i64).into(),
        _ => bits.into(),
    }
}

fn key_text(kind: &Kind, key: Value) -> Result<String> {
    Ok(match wire_type(kind) {
        None => String::from_utf8_lossy(key.bytes()?).into_owned(),
        Some(wire_type) if *kind == Kind::Bool => (key.bits(wire_type)? != 0).to_string(),
        Some(wire_type) => integer(kind, key.bits(wire_type)?).to_string(),
    })
}

/// Of a `Timestamp` or a `Duration`.
fn nanos(fields: &Fields) -> Result<i128> {
    let seconds = integer(&Kind::Int64, fields.last(1).bits(VARINT)?);
    Ok(seconds * NANOS_PER_SECOND + integer(&Kind::Int32, fields.last(2).bits(VARINT)?))
}

fn camel_case(path: &[u8]) -> Vec<u8> {
    let mut words = path.split(|byte| *byte == b'_');
    let mut joined = words.next().unwrap_or_default().to_vec();
    for (first, rest) in words.filter_map(<[u8]>::split_first) {
        joined.push(first.to_ascii_uppercase());
        joined.extend_from_slice(rest);
    }
    joined
}
