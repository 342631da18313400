//! Infers the types of a stream's fields. A schema only grows, and its types only widen.

use serde::{Deserialize, Serialize};

use super::{Event, Number, time, walk};

/// An object with more fields than this is treated as a map, and its fields are not listed.
pub const MAX_MEMBERS: usize = 200;
const MAX_TOP_LEVEL_MEMBERS: usize = 1000;
const MAX_NODES: usize = 5000;
pub const MAX_NAME_BYTES: usize = 256;
/// Objects and arrays nested deeper than this are not inspected.
pub const MAX_LEVELS: usize = 12;

const TEXT: u16 = 1;
const INSTANT: u16 = 1 << 1;
const BOOLEAN: u16 = 1 << 2;
const INTEGER: u16 = 1 << 3;
/// Fits 64 bits, but a double would round it.
const WIDE_INTEGER: u16 = 1 << 4;
const FRACTION: u16 = 1 << 5;
/// Fits neither a 64-bit integer nor a double.
const HUGE: u16 = 1 << 6;
const OBJECT: u16 = 1 << 7;
const ARRAY: u16 = 1 << 8;
/// Has fields or elements that are not listed.
const OPEN: u16 = 1 << 9;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Type {
    /// Nothing but strings.
    Text,
    /// Nothing but RFC 3339 strings.
    Time,
    /// Strings as their text, and any other value as its JSON.
    Mixed,
    BigInt,
    Double,
    Boolean,
    Struct(Vec<(String, Type)>),
    Array(Box<Type>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    root: Node,
}

/// Everything that was seen at one path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Node {
    /// A bit set of `TEXT`, `INSTANT` and the other kinds above.
    kinds: u16,
    /// In the order of their discovery.
    members: Vec<(String, Node)>,
    element: Option<Box<Node>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occurrence {
    Occurs,
    Never,
    /// The path leads into an object whose fields are not listed.
    Unlisted,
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
        self.trim();
    }

    /// A copy with renamed fields. `rename` takes the parent's name and the field's name, and
    /// returns the new name, or `None` to drop the field.
    pub fn renamed(&self, rename: &impl Fn(&str, &str) -> Option<String>) -> Self {
        Self { root: self.root.renamed("", rename, 0) }
    }

    /// The top-level fields and their types.
    pub fn columns(&self) -> Vec<(String, Type)> {
        self.root.member_types()
    }

    /// Whether events have top-level fields that are not among the columns.
    pub fn is_open(&self) -> bool {
        self.root.kinds & OPEN != 0
    }

    /// Looks for a dotted path, which may lead through arrays.
    pub fn find(&self, path: &str) -> Occurrence {
        self.root.find(path)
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

impl Node {
    fn observe(&mut self, value: &[u8], level: usize, has_grown: &mut bool) {
        let is_listed = self.kinds & OPEN == 0 && level < MAX_LEVELS;
        self.kinds |= match value.first() {
            None | Some(b'n') => 0,
            Some(b'"') if self.kinds & TEXT == 0 && is_instant(value) => INSTANT,
            Some(b'"') => TEXT,
            Some(b't' | b'f') => BOOLEAN,
            Some(b'{') if is_listed => {
                self.observe_members(walk::members(value), level, has_grown);
                OBJECT
            }
            Some(b'[') if is_listed => {
                *has_grown |= self.element.is_none();
                let node = self.element.get_or_insert_default();
                walk::elements(value).for_each(|item| node.observe(item, level + 1, has_grown));
                ARRAY
            }
            Some(b'{') => OBJECT | OPEN,
            Some(b'[') => ARRAY | OPEN,
            Some(_) => kind_of(Number::read(value)),
        };
    }

    fn observe_members<'a>(
        &mut self,
        members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        level: usize,
        has_grown: &mut bool,
    ) {
        // Fields usually keep their order between events, so search from the last match.
        let mut next = 0;
        for (quoted, value) in members {
            let name = walk::unquote(quoted);
            let count = self.members.len();
            let mut candidates = (next..count).chain(0..next.min(count));
            let known = candidates.find(|index| self.members[*index].0.as_bytes() == &*name);
            let Some(index) =
                known.or_else(|| self.find_or_add(&String::from_utf8_lossy(&name), level))
            else {
                continue;
            };
            *has_grown |= index == count;
            self.members[index].1.observe(value, level + 1, has_grown);
            next = index + 1;
        }
    }

    /// Returns the field's index, and adds the field first if it is new and there is room.
    fn find_or_add(&mut self, name: &str, level: usize) -> Option<usize> {
        if let Some(index) = self.members.iter().position(|(known, _)| known == name) {
            return Some(index);
        }
        let fits = |limit| self.members.len() < limit && name.len() <= MAX_NAME_BYTES;
        match level {
            0 if fits(MAX_TOP_LEVEL_MEMBERS) => {}
            1.. if fits(MAX_MEMBERS) && self.kinds & OPEN == 0 => {}
            _ => {
                if level == 0 {
                    self.kinds |= OPEN
                } else {
                    self.collapse()
                }
                return None;
            }
        }
        self.members.push((name.to_owned(), Self::default()));
        Some(self.members.len() - 1)
    }

    /// Drops the node's children, and marks them as not listed.
    fn collapse(&mut self) {
        *self = Self { kinds: self.kinds | OPEN, ..Self::default() };
    }

    fn merge(&mut self, other: Self, level: usize) {
        self.kinds |= other.kinds;
        if let Some(element) = other.element {
            self.element.get_or_insert_default().merge(*element, level + 1);
        }
        for (name, node) in other.members {
            if let Some(index) = self.find_or_add(&name, level) {
                self.members[index].1.merge(node, level + 1);
            }
        }
        if level > 0 && self.kinds & OPEN != 0 {
            self.collapse();
        }
    }

    fn renamed(
        &self,
        own_name: &str,
        rename: &impl Fn(&str, &str) -> Option<String>,
        level: usize,
    ) -> Self {
        let mut renamed = Self { kinds: self.kinds, ..Self::default() };
        if let Some(element) = &self.element {
            renamed.element = Some(Box::new(element.renamed(own_name, rename, level + 1)));
        }
        for (name, node) in &self.members {
            // Another field may have the new name already.
            if let Some(new_name) = rename(own_name, name)
                && let Some(index) = renamed.find_or_add(&new_name, level)
            {
                renamed.members[index].1.merge(node.renamed(name, rename, level + 1), level + 1);
            }
        }
        renamed
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        self.members.iter().map(|(_, node)| node).chain(self.element.as_deref())
    }

    fn child(&mut self, index: usize) -> &mut Self {
        match self.members.get_mut(index) {
            Some((_, node)) => node,
            None => self.element.get_or_insert_default(),
        }
    }

    fn size(&self) -> usize {
        1 + self.children().map(Self::size).sum::<usize>()
    }

    fn member_types(&self) -> Vec<(String, Type)> {
        self.members.iter().map(|(name, node)| (name.clone(), node.to_type())).collect()
    }

    fn to_type(&self) -> Type {
        let is_within = |allowed: u16| self.kinds != 0 && self.kinds & !allowed == 0;
        match &self.element {
            _ if is_within(INSTANT) => Type::Time,
            _ if is_within(TEXT | INSTANT) => Type::Text,
            _ if is_within(BOOLEAN) => Type::Boolean,
            _ if is_within(INTEGER | WIDE_INTEGER) => Type::BigInt,
            _ if is_within(INTEGER | FRACTION) => Type::Double,
            _ if is_within(OBJECT) && !self.members.is_empty() => Type::Struct(self.member_types()),
            Some(element) if is_within(ARRAY) => Type::Array(Box::new(element.to_type())),
            _ => Type::Mixed,
        }
    }

    fn find(&self, path: &str) -> Occurrence {
        let in_members = self.members.iter().map(|(name, node)| match path.strip_prefix(name) {
            Some("") => Occurrence::Occurs,
            rest => rest
                .and_then(|rest| rest.strip_prefix('.'))
                .map_or(Occurrence::Never, |rest| node.find(rest)),
        });
        let mut found = in_members.chain(self.element.iter().map(|element| element.find(path)));
        let otherwise =
            if self.kinds & OPEN == 0 { Occurrence::Never } else { Occurrence::Unlisted };
        found.find(|found| *found != Occurrence::Never).unwrap_or(otherwise)
    }

    fn list(&self, prefix: &str, paths: &mut Vec<String>) {
        for (name, node) in &self.members {
            paths.push(format!("{prefix}{name}"));
            node.list(&format!("{prefix}{name}."), paths);
        }
        if let Some(element) = &self.element {
            element.list(prefix, paths);
        }
    }
}

fn kind_of(number: Number) -> u16 {
    match (number, number.to_i64()) {
        (_, Some(integer)) if integer.unsigned_abs() <= 1 << 53 => INTEGER,
        (_, Some(_)) => WIDE_INTEGER,
        (Number::Float(float), _) if float.is_finite() => FRACTION,
        _ => HUGE,
    }
}

/// Libraries disagree on what a leap second means, so it counts as plain text.
fn is_instant(quoted: &[u8]) -> bool {
    quoted.len() <= 64 && {
        let text = walk::unquote(quoted);
        text.get(17) != Some(&b'6') && time::rfc3339_nanos_from_bytes(&text).is_some()
    }
}

impl std::fmt::Display for Type {
    /// Uses Spark's type names.
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Text | Self::Time | Self::Mixed => formatter.write_str("string"),
            Self::BigInt => formatter.write_str("bigint"),
            Self::Double => formatter.write_str("double"),
            Self::Boolean => formatter.write_str("boolean"),
            Self::Array(element) => write!(formatter, "array<{element}>"),
            Self::Struct(members) => {
                let is_plain = |letter: char| letter.is_alphanumeric() || letter == '_';
                let members = members.iter().map(|(name, kind)| match name {
                    _ if name.chars().all(is_plain) => format!("{name}:{kind}"),
                    _ => format!("`{}`:{kind}", name.replace('`', "``")),
                });
                write!(formatter, "struct<{}>", members.collect::<Vec<_>>().join(","))
            }
        }
    }
}
