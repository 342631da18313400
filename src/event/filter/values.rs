//! Finds and decodes an event's values at a path.

use std::cell::OnceCell;

use super::search::fold_case;
use crate::event::{Event, Path, Scalar, walk};

/// An event that many filters are tried on. Each path is found and decoded once for all of them.
pub struct DecodedPaths<'a> {
    event: &'a Event<'a>,
    found: foldhash::HashMap<&'a Path, PathValues<'a>>,
}

/// The values at one path in one event.
#[derive(Default)]
pub struct PathValues<'a> {
    pub scalars: Vec<Scalar<'a>>,
    folded: OnceCell<Vec<Scalar<'a>>>,
    pub is_present: bool,
    /// An object that could have the field lacks it, or has null there.
    pub is_missing: bool,
}

impl<'a> DecodedPaths<'a> {
    pub fn new(event: &'a Event<'a>) -> Self {
        Self { event, found: foldhash::HashMap::default() }
    }

    /// The strings, numbers and booleans at a path, with the strings' case folded or not.
    pub fn values(&mut self, path: &'a Path, is_folded: bool) -> &[Scalar<'a>] {
        self.at(path).values(is_folded)
    }

    pub(super) fn at(&mut self, path: &'a Path) -> &PathValues<'a> {
        self.found.entry(path).or_insert_with(|| PathValues::at(path, self.event))
    }
}

impl<'a> PathValues<'a> {
    pub fn at(path: &Path, event: &'a Event) -> Self {
        let mut found = Self::default();
        found.add_members(path, 0, event.first_steps(path));
        found
    }

    pub fn values(&self, is_folded: bool) -> &[Scalar<'a>] {
        if !is_folded {
            return &self.scalars;
        }
        let fold = |value: &Scalar<'a>| {
            if value.is_string { Scalar::string(fold_case(&value.text)) } else { value.clone() }
        };
        self.folded.get_or_init(|| self.scalars.iter().map(fold).collect())
    }

    /// Takes the members of one object that stand for the segments from `from` on.
    fn add_members(
        &mut self,
        path: &Path,
        from: usize,
        members: impl Iterator<Item = (usize, &'a [u8])>,
    ) {
        let end = path.segments().len();
        let was_present = std::mem::take(&mut self.is_present);
        let was_missing = std::mem::take(&mut self.is_missing);
        let mut count = 0;
        for (next, value) in members {
            count += 1;
            if value == b"null" {
                self.is_missing |= next == end;
            } else {
                self.is_present |= next == end;
                self.add_value(path, next, value);
            }
        }
        if count == 0 && from + 1 == end {
            self.is_missing = true;
        } else if count > 1 && self.is_present {
            // What is there under a name with dots is not missing for the nested object's lack of it.
            self.is_missing = false;
        }
        self.is_present |= was_present;
        self.is_missing |= was_missing;
    }

    fn add_value(&mut self, path: &Path, next: usize, value: &'a [u8]) {
        match value.first() {
            Some(b'[') => {
                walk::elements(value).for_each(|element| self.add_value(path, next, element))
            }
            _ if next == path.segments().len() => self.scalars.extend(Scalar::read(value)),
            Some(b'{') => self.add_members(path, next, path.find_among(next, walk::members(value))),
            _ => {}
        }
    }
}
