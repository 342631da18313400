//! The types that a schema registry declares, merged over the schemas that a stream's events have.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::node::{MAX_LEVELS, MAX_NODES};
use super::types::{MAX_PRECISION, Primitive};

/// How many schemas are remembered as merged already.
const MAX_RECENT: usize = 64;
const BIGINT_DIGITS: u8 = 19;

/// Stored, so new variants go last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Declared {
    #[default]
    Null,
    /// Has no one type, so the values decide.
    Any,
    /// With the JSON that an absent field stands for.
    Primitive(Primitive, Option<String>),
    Struct {
        /// Of the record or message. Empty if several were merged.
        name: String,
        fields: Vec<(String, Declared)>,
    },
    Array(Box<Declared>),
    Map(Box<Declared>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeclaredTypes {
    pub(super) root: Declared,
    /// Whether some event had no schema.
    pub(super) has_plain_events: bool,
    #[serde(skip)]
    recent: Vec<Arc<Declared>>,
}

/// Bounds the walk over a schema, whose types may contain themselves or each other many times.
#[derive(Default)]
pub struct DeclaredWalk {
    /// The records that the walk is inside of.
    path: Vec<String>,
    fields: usize,
}

impl DeclaredWalk {
    /// Declares a record. `fields` is called only if that is within the limits.
    pub fn record(
        &mut self,
        name: &str,
        fields: impl FnOnce(&mut Self) -> Vec<(String, Declared)>,
    ) -> Declared {
        let is_recursive = self.path.iter().any(|outer| outer == name);
        if is_recursive || self.path.len() >= MAX_LEVELS || self.fields >= MAX_NODES {
            return Declared::Any;
        }
        self.path.push(name.to_owned());
        let fields = fields(self);
        self.path.pop();
        self.fields += fields.len() + 1;
        Declared::Struct { name: name.to_owned(), fields }
    }
}

impl DeclaredTypes {
    /// Takes the schema of one event.
    pub fn observe(&mut self, declared: Option<&Arc<Declared>>) {
        let Some(declared) = declared else {
            self.has_plain_events = true;
            return;
        };
        if self.recent.iter().any(|recent| Arc::ptr_eq(recent, declared)) {
            return;
        }
        if self.recent.len() >= MAX_RECENT {
            self.recent.remove(0);
        }
        self.recent.push(declared.clone());
        self.add(declared);
    }

    pub fn merge(&mut self, other: &Self) {
        self.has_plain_events |= other.has_plain_events;
        self.add(&other.root);
    }

    fn add(&mut self, declared: &Declared) {
        let merged = self.root.clone().merged(declared.clone());
        self.root = if merged.size() > 2 * MAX_NODES { Declared::Any } else { merged };
    }
}

impl PartialEq for DeclaredTypes {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root && self.has_plain_events == other.has_plain_events
    }
}

impl Declared {
    pub fn primitive(primitive: Primitive) -> Self {
        Self::Primitive(primitive, None)
    }

    /// Kafka Connect declares 64 digits if it does not know how many there are.
    pub fn decimal(precision: usize, scale: usize) -> Self {
        let is_too_precise = precision > MAX_PRECISION.into();
        if scale > precision || (is_too_precise && !(1..=18).contains(&scale)) {
            return Self::Any;
        }
        let precision = precision.min(MAX_PRECISION.into()) as u8;
        Self::primitive(Primitive::Decimal { precision, scale: scale as u8 })
    }

    /// A type that holds the values of both.
    pub fn merged(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, either) | (either, Self::Null) => either,
            (Self::Primitive(own, own_default), Self::Primitive(other, other_default)) => {
                let default = if own_default == other_default { own_default } else { None };
                wider(own, other).map_or(Self::Any, |both| Self::Primitive(both, default))
            }
            (Self::Array(own), Self::Array(other)) => Self::Array(Box::new(own.merged(*other))),
            (Self::Map(own), Self::Map(other)) => Self::Map(Box::new(own.merged(*other))),
            (
                Self::Struct { name, mut fields },
                Self::Struct { name: other_name, fields: others },
            ) => {
                for (field, other) in others {
                    match fields.iter_mut().find(|(own, _)| *own == field) {
                        Some((_, own)) => *own = std::mem::take(own).merged(other),
                        None => fields.push((field, other)),
                    }
                }
                Self::Struct { name: if name == other_name { name } else { String::new() }, fields }
            }
            _ => Self::Any,
        }
    }

    fn size(&self) -> usize {
        1 + match self {
            Self::Struct { fields, .. } => fields.iter().map(|(_, field)| field.size()).sum(),
            Self::Array(inner) | Self::Map(inner) => inner.size(),
            _ => 0,
        }
    }
}

fn wider(left: Primitive, right: Primitive) -> Option<Primitive> {
    use Primitive::{BigInt, Decimal, Double, NanoTimestamp, Timestamp};
    let places = |primitive| match primitive {
        BigInt => Some((BIGINT_DIGITS, 0)),
        Decimal { precision, scale } => Some((precision.saturating_sub(scale), scale)),
        _ => None,
    };
    match (left, right) {
        _ if left == right => Some(left),
        (Double, other) | (other, Double) if other.is_number() => Some(Double),
        (Timestamp, NanoTimestamp) | (NanoTimestamp, Timestamp) => Some(NanoTimestamp),
        _ => {
            let (left, right) = (places(left)?, places(right)?);
            let scale = left.1.max(right.1);
            let precision = left.0.max(right.0).saturating_add(scale).min(MAX_PRECISION);
            Some(Decimal { precision, scale })
        }
    }
}
