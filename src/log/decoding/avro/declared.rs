//! The types of the JSON that a plan writes.

use super::plan::{Node, Plan};
use crate::event::schema::{Declared, DeclaredWalk, Primitive};

pub fn of(plan: &Plan) -> Declared {
    declare(plan, &plan.root, &mut DeclaredWalk::default())
}

fn declare(plan: &Plan, node: &Node, walk: &mut DeclaredWalk) -> Declared {
    match node {
        Node::Null => Declared::Null,
        Node::Boolean => Declared::primitive(Primitive::Boolean),
        Node::Long => Declared::primitive(Primitive::BigInt),
        Node::Float | Node::Double => Declared::primitive(Primitive::Double),
        Node::String | Node::Enum(_) | Node::Bytes(_) => Declared::primitive(Primitive::String),
        Node::Decimal { precision, scale, .. } => Declared::decimal(*precision, *scale),
        Node::Temporal(temporal) => Declared::primitive(temporal.column_type()),
        Node::Array(items) => Declared::Array(Box::new(declare(plan, items, walk))),
        Node::Map(values) => Declared::Map(Box::new(declare(plan, values, walk))),
        Node::Union(variants) => variants
            .iter()
            .fold(Declared::Null, |all, variant| all.merged(declare(plan, variant, walk))),
        Node::Record { index, .. } => walk.record(&index.to_string(), |walk| {
            let public = plan.records[*index].iter().filter(|field| !field.is_private);
            public.map(|field| (field.name.clone(), declare(plan, &field.node, walk))).collect()
        }),
        // An article's times keep the spelling of its public JSON.
        Node::Respelled(..) => Declared::Any,
    }
}
