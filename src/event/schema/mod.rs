//! The types of a stream's fields. A schema only grows, and its types only widen.

mod columns;
mod declared;
mod kinds;
mod node;
mod pins;
mod types;

use serde::{Deserialize, Serialize};

use self::columns::Typing;
pub use self::declared::{Declared, DeclaredTypes, DeclaredWalk};
pub use self::kinds::NON_FINITE_TEXTS;
use self::kinds::{ARRAY, OBJECT, OPEN};
pub use self::node::{MAX_LEVELS, MAX_MEMBERS, MAX_NAME_BYTES, Occurrence};
use self::node::{MAX_NODES, Node};
pub use self::pins::PinnedType;
pub use self::types::{Conversion, MAX_PRECISION, Mixture, Primitive, Type};
use super::Event;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    root: Node,
    /// Format 1 has no room for it, so whoever stores a schema stores this beside it.
    #[serde(skip)]
    pub declared: DeclaredTypes,
}

impl Schema {
    pub fn observe(&mut self, event: &Event) {
        let mut has_grown = false;
        self.root.observe_members(event.stored_members(), 0, &mut has_grown);
        if has_grown {
            self.trim();
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.root.merge(other.root, 0);
        self.declared.merge(&other.declared);
        self.trim();
    }

    /// A copy with renamed fields. `rename` takes the parent's name and the field's name, and
    /// returns the new name, or `None` to drop the field.
    pub fn renamed(&self, rename: &impl Fn(&str, &str) -> Option<String>) -> Self {
        Self { root: self.root.renamed("", rename, 0), declared: self.declared.clone() }
    }

    /// The top-level fields, with the types of their values.
    pub fn columns(&self) -> Vec<(String, Type)> {
        Typing { has_defaults: false, has_mixed_elements: false }
            .members(&self.root, &Declared::Any)
    }

    /// The top-level fields as SQL has them, with declared and pinned types.
    pub fn sql_columns(&self, pinned: &[PinnedType]) -> Vec<(String, Type)> {
        let has_defaults = !self.declared.has_plain_events;
        let typing = Typing { has_defaults, has_mixed_elements: true };
        let mut columns = typing.members(&self.root, &self.declared.root);
        pinned.iter().for_each(|pinned| pinned.apply(&mut columns));
        columns
    }

    /// Whether events have top-level fields that are not among the columns.
    pub fn is_open(&self) -> bool {
        self.root.kinds & OPEN != 0
    }

    /// Looks for a dotted path, which may lead through arrays.
    pub fn find(&self, path: &str) -> Occurrence {
        self.root.find(path)
    }

    /// Whether the values at a dotted path are all objects, or arrays of them.
    pub fn holds_only_objects(&self, path: &str) -> bool {
        let kinds = self.root.kinds_at(path);
        kinds & OBJECT != 0 && kinds & !(OBJECT | ARRAY | OPEN) == 0
    }

    /// The dotted path of every field, at any depth.
    pub fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        self.root.list("", &mut paths);
        paths
    }

    /// Collapses the largest objects until the schema has at most `MAX_NODES` nodes.
    fn trim(&mut self) {
        while self.root.size() > MAX_NODES {
            let mut node = &mut self.root;
            // Descend while one child holds most of the nodes, to reach the object that has many
            // small children.
            for level in 0.. {
                let size = node.size();
                let largest = node.children().map(Node::size).enumerate().max_by_key(|(_, n)| *n);
                match largest.filter(|(_, largest)| level == 0 || 2 * largest > size) {
                    Some((index, 2..)) => node = node.child(index),
                    _ => break,
                }
            }
            node.collapse();
        }
    }
}
