//! Lists an event's strings, numbers and booleans, each with its dotted path.

use std::ops::Range;

use super::schema::{MAX_LEVELS, MAX_NAME_BYTES};
use super::{Event, walk};

/// The most values that are listed for one event. The rest are left out.
const MAX_LEAVES: usize = 100_000;

pub struct Leaves<'a> {
    /// All the paths, concatenated.
    paths: Vec<u8>,
    found: Vec<Entry<'a>>,
}

struct Entry<'a> {
    /// A range of [`Leaves::paths`].
    path: Range<usize>,
    json: &'a [u8],
    is_in_array: bool,
}

#[derive(Clone, Copy)]
pub struct Leaf<'a> {
    pub path: &'a [u8],
    pub json: &'a [u8],
    pub is_in_array: bool,
}

impl<'a> Leaves<'a> {
    pub fn of(event: &'a Event) -> Self {
        let mut leaves = Self { paths: Vec::with_capacity(512), found: Vec::with_capacity(32) };
        leaves.add_members(event.stored_members(), 0..0, 0, false);
        leaves
    }

    pub fn iter(&self) -> impl Iterator<Item = Leaf<'_>> {
        self.found.iter().map(|entry| Leaf {
            path: &self.paths[entry.path.clone()],
            json: entry.json,
            is_in_array: entry.is_in_array,
        })
    }

    fn add_members(
        &mut self,
        members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        parent: Range<usize>,
        level: usize,
        is_in_array: bool,
    ) {
        for (quoted, value) in members.filter(|(quoted, _)| quoted.len() <= MAX_NAME_BYTES + 2) {
            let start = self.paths.len();
            let count = self.found.len();
            self.paths.extend_from_within(parent.clone());
            if level > 0 {
                self.paths.push(b'.');
            }
            self.paths.extend_from_slice(&walk::unquote(quoted));
            self.add(value, start..self.paths.len(), level + 1, is_in_array);
            if self.found.len() == count {
                self.paths.truncate(start);
            }
        }
    }

    fn add(&mut self, value: &'a [u8], path: Range<usize>, level: usize, is_in_array: bool) {
        match value.first() {
            _ if self.found.len() == MAX_LEAVES || self.paths.len() > 64 * MAX_LEAVES => {}
            Some(b'{' | b'[') if level >= MAX_LEVELS => {}
            Some(b'{') => self.add_members(walk::members(value), path, level, is_in_array),
            Some(b'[') => {
                walk::elements(value).for_each(|item| self.add(item, path.clone(), level + 1, true))
            }
            None | Some(b'n') => {}
            Some(_) => self.found.push(Entry { path, json: value, is_in_array }),
        }
    }
}
