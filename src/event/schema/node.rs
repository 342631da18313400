//! The tree of what was seen at each path.

use serde::{Deserialize, Serialize};

use super::kinds::{self, ARRAY, BOOLEAN, OBJECT, OPEN};
use crate::event::{Number, walk};

/// An object with more fields than this is treated as a map, and its fields are not listed.
pub const MAX_MEMBERS: usize = 200;
const MAX_TOP_LEVEL_MEMBERS: usize = 1000;
pub const MAX_NODES: usize = 5000;
pub const MAX_NAME_BYTES: usize = 256;
/// Objects and arrays nested deeper than this are not inspected.
pub const MAX_LEVELS: usize = 12;

/// Everything that was seen at one path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub kinds: u16,
    /// In the order of their discovery.
    pub members: Vec<(String, Node)>,
    pub element: Option<Box<Node>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occurrence {
    Occurs,
    Never,
    /// The path leads into an object whose fields are not listed.
    Unlisted,
}

impl Node {
    fn observe(&mut self, value: &[u8], level: usize, has_grown: &mut bool) {
        let is_listed = self.kinds & OPEN == 0 && level < MAX_LEVELS;
        self.kinds |= match value.first() {
            None | Some(b'n') => 0,
            Some(b'"') => kinds::of_string(value),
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
            Some(_) => kinds::of_number(Number::read(value)),
        };
    }

    pub fn observe_members<'a>(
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
    pub fn collapse(&mut self) {
        *self = Self { kinds: self.kinds | OPEN, ..Self::default() };
    }

    pub fn merge(&mut self, other: Self, level: usize) {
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

    pub fn renamed(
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

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.members.iter().map(|(_, node)| node).chain(self.element.as_deref())
    }

    pub fn child(&mut self, index: usize) -> &mut Self {
        match self.members.get_mut(index) {
            Some((_, node)) => node,
            None => self.element.get_or_insert_default(),
        }
    }

    pub fn size(&self) -> usize {
        1 + self.children().map(Self::size).sum::<usize>()
    }

    pub fn find(&self, path: &str) -> Occurrence {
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

    /// The kinds of value at a dotted path, which may lead through arrays.
    pub fn kinds_at(&self, path: &str) -> u16 {
        let in_members = self.members.iter().map(|(name, node)| match path.strip_prefix(name) {
            Some("") => node.kinds_with_elements(),
            rest => {
                rest.and_then(|rest| rest.strip_prefix('.')).map_or(0, |rest| node.kinds_at(rest))
            }
        });
        let in_elements = self.element.as_ref().map_or(0, |element| element.kinds_at(path));
        in_members.fold(in_elements, |all, kinds| all | kinds)
    }

    fn kinds_with_elements(&self) -> u16 {
        self.kinds | self.element.as_ref().map_or(0, |element| element.kinds_with_elements())
    }

    pub fn list(&self, prefix: &str, paths: &mut Vec<String>) {
        for (name, node) in &self.members {
            paths.push(format!("{prefix}{name}"));
            node.list(&format!("{prefix}{name}."), paths);
        }
        if let Some(element) = &self.element {
            element.list(prefix, paths);
        }
    }
}
