//! Decides a field's type: the declared one if that holds all values seen, or else theirs.

use super::declared::Declared;
use super::kinds::{
    ARRAY, BOOLEAN, DATE, FRACTION, INSTANT, INTEGER, LOOSE_TIME, NON_FINITE, NUMBERS, OBJECT,
    OPEN, QUOTED_HUGE, QUOTED_INTEGER, QUOTED_NUMBERS, STRINGS, TEXT, TIMES, WIDE_INTEGER,
};
use super::node::Node;
use super::types::{Conversion, Mixture, Primitive, Type};

#[derive(Clone, Copy)]
pub struct Typing {
    /// Whether an absent field has its declared default. It may instead be absent because the event
    /// is of another type.
    pub has_defaults: bool,
    /// Off inside a mixture's element, which would otherwise double the work at every level.
    pub has_mixed_elements: bool,
}

impl Typing {
    /// The fields that were seen, in that order, and then those that are only declared.
    pub fn members(mut self, node: &Node, declared: &Declared) -> Vec<(String, Type)> {
        let mut fields: &[(String, Declared)] = &[];
        if let Declared::Struct { name, fields: declared } = declared {
            fields = declared;
            self.has_defaults &= !name.is_empty();
        }
        let mut members = Vec::new();
        for (name, member) in &node.members {
            let declared = fields.iter().find(|(field, _)| field == name);
            let declared = declared.map_or(&Declared::Any, |(_, declared)| declared);
            members.push((name.clone(), self.of(member, declared)));
        }
        for (name, declared) in fields {
            if node.members.iter().all(|(seen, _)| seen != name) {
                members.push((name.clone(), self.of(&Node::default(), declared)));
            }
        }
        members
    }

    fn of(self, node: &Node, declared: &Declared) -> Type {
        let is_within = |allowed: u16| node.kinds & !allowed == 0;
        match declared {
            Declared::Primitive(primitive, default) if is_within(kinds_of(*primitive)) => {
                let default = if self.has_defaults { default.clone() } else { None };
                self.primitive(node, *primitive, default)
            }
            Declared::Struct { fields, .. } if is_within(OBJECT) && !fields.is_empty() => {
                Type::Struct(self.members(node, declared))
            }
            Declared::Array(declared) if is_within(ARRAY) => {
                let unseen = Node::default();
                Type::Array(Box::new(self.of(node.element.as_deref().unwrap_or(&unseen), declared)))
            }
            Declared::Map(declared) if is_within(OBJECT | OPEN) => {
                let mut values = Node::default();
                for (_, value) in &node.members {
                    values.merge(value.clone(), 1);
                }
                let keys = node.members.iter().map(|(key, _)| key.clone()).collect();
                Type::Map { value: Box::new(self.of(&values, declared)), keys }
            }
            _ => self.inferred(node),
        }
    }

    /// An inferred type is preferred where it is the same, since indexes can do more with it.
    fn primitive(self, node: &Node, to: Primitive, default: Option<String>) -> Type {
        let plain = match to {
            _ if node.kinds != 0 => self.inferred(node),
            Primitive::BigInt => Type::BigInt,
            Primitive::Double => Type::Double,
            Primitive::Boolean => Type::Boolean,
            _ => Type::Text,
        };
        if plain.primitive() == Some(to) && (default.is_none() || plain == Type::Time) {
            return plain;
        }
        Type::Converted(Conversion { to, nulls_misfits: false, default })
    }

    fn inferred(self, node: &Node) -> Type {
        let is_within = |allowed: u16| node.kinds != 0 && node.kinds & !allowed == 0;
        match &node.element {
            _ if is_within(TIMES) => Type::Time,
            _ if is_within(TEXT | DATE | NON_FINITE) => Type::Text,
            _ if is_within(BOOLEAN) => Type::Boolean,
            _ if is_within(INTEGER | WIDE_INTEGER) => Type::BigInt,
            _ if is_within(INTEGER | FRACTION) => Type::Double,
            _ if is_within(OBJECT) && !node.members.is_empty() => {
                Type::Struct(self.members(node, &Declared::Any))
            }
            Some(element) if is_within(ARRAY) => Type::Array(Box::new(self.inferred(element))),
            _ => Type::Mixed(Box::new(self.mixture(node))),
        }
    }

    fn mixture(self, node: &Node) -> Mixture {
        let members = self.members(node, &Declared::Any);
        let mut mixture = Mixture { kinds: node.kinds, members, element: None };
        if let Some(element) = &node.element
            && self.has_mixed_elements
        {
            let mut both =
                Node { kinds: node.kinds & !ARRAY, members: node.members.clone(), element: None };
            both.merge((**element).clone(), 1);
            mixture.element = Some(Self { has_mixed_elements: false, ..self }.inferred(&both));
        }
        mixture
    }
}

/// The kinds of value that the decoders write for a type.
fn kinds_of(primitive: Primitive) -> u16 {
    match primitive {
        Primitive::String => STRINGS,
        Primitive::BigInt => INTEGER | WIDE_INTEGER | QUOTED_INTEGER,
        Primitive::Double => INTEGER | FRACTION | NON_FINITE,
        Primitive::Boolean => BOOLEAN,
        Primitive::Decimal { scale: 0, .. } => NUMBERS & !FRACTION | QUOTED_INTEGER | QUOTED_HUGE,
        Primitive::Decimal { .. } => NUMBERS | QUOTED_NUMBERS,
        Primitive::Date => DATE,
        Primitive::Timestamp | Primitive::NanoTimestamp => INSTANT | LOOSE_TIME,
        Primitive::LocalTimestamp => LOOSE_TIME,
    }
}
