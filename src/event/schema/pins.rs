//! Types that the operator has set for paths, whatever their values are.

use super::types::{Conversion, MAX_PRECISION, Primitive, Type};
use crate::event::Path;

#[derive(Clone, Debug)]
pub struct PinnedType {
    path: Path,
    kind: Type,
}

impl PinnedType {
    pub fn parse(path: &str, kind: &str) -> Result<Self, String> {
        let path = Path::parse(path).map_err(|error| error.to_string())?;
        let name: String = kind.split_whitespace().collect::<String>().to_ascii_lowercase();
        let parsed = match name.strip_suffix("ornull") {
            Some(name) => parse_type(name, true),
            None => parse_type(&name, false),
        };
        let wrong = || {
            format!(
                "\"{kind}\" is not a type; use string, bigint, double, boolean, decimal(P,S) with P up to {MAX_PRECISION}, date, timestamp, timestamp_ntz, array<TYPE> or map<string,TYPE>, and add \"or null\" to drop values that do not fit"
            )
        };
        Ok(Self { path, kind: parsed.ok_or_else(wrong)? })
    }

    pub fn apply(&self, columns: &mut Vec<(String, Type)>) {
        self.apply_to_members(columns, 0);
    }

    /// `from` is the index of the path's next segment. A field that no event has yet is added.
    fn apply_to_members(&self, members: &mut Vec<(String, Type)>, from: usize) {
        let mut is_found = false;
        for (name, kind) in members.iter_mut() {
            if let Some(next) = self.path.after_name(from, name.as_bytes()) {
                self.apply_to(kind, next);
                is_found = true;
            }
        }
        if !is_found && let Some(name) = self.path.segments().get(from) {
            let mut kind = Type::unknown();
            self.apply_to(&mut kind, from + 1);
            members.push((name.clone(), kind));
        }
    }

    fn apply_to(&self, kind: &mut Type, next: usize) {
        let is_last = next == self.path.segments().len();
        match kind {
            // As everywhere, a path leads through arrays.
            Type::Array(element) if !is_last || self.is_converted() => self.apply_to(element, next),
            _ if is_last && self.kind == Type::unknown() && kind.is_strings() => *kind = Type::Text,
            _ if is_last => kind.clone_from(&self.kind),
            Type::Struct(members) => self.apply_to_members(members, next),
            Type::Mixed(mixture) => self.apply_to_members(&mut mixture.members, next),
            _ => {}
        }
    }

    fn is_converted(&self) -> bool {
        matches!(self.kind, Type::Converted(_))
    }
}

fn parse_type(name: &str, nulls_misfits: bool) -> Option<Type> {
    let inner = |prefix, suffix| name.strip_prefix(prefix)?.strip_suffix(suffix);
    if let Some(element) = inner("array<", '>') {
        return Some(Type::Array(Box::new(parse_type(element, nulls_misfits)?)));
    }
    if let Some(value) = inner("map<string,", '>') {
        let value = Box::new(parse_type(value, nulls_misfits)?);
        return Some(Type::Map { value, keys: Vec::new() });
    }
    let to = match name {
        "string" | "text" | "varchar" => return Some(Type::unknown()),
        "bigint" | "long" | "int" | "integer" => Primitive::BigInt,
        "double" | "float" => Primitive::Double,
        "boolean" | "bool" => Primitive::Boolean,
        "date" => Primitive::Date,
        "timestamp" | "timestamptz" => Primitive::Timestamp,
        "timestamp_ntz" => Primitive::LocalTimestamp,
        _ => {
            let places = inner("decimal(", ')')?;
            let (precision, scale) = places.split_once(',').unwrap_or((places, "0"));
            let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
            if !(1..=MAX_PRECISION).contains(&precision) || scale > precision {
                return None;
            }
            Primitive::Decimal { precision, scale }
        }
    };
    Some(Type::Converted(Conversion { to, nulls_misfits, default: None }))
}
