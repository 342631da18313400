//! Dotted paths, as `fields` and `filters` name them.
//!
//! `log.level` finds both `{"log": {"level": 1}}` and `{"log.level": 1}`. A segment in backticks
//! is exactly one name.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::tagged::is_tag_path;
use super::walk;

const MAX_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Path {
    segments: Vec<String>,
    /// For each segment, whether it was in backticks.
    is_quoted: Vec<bool>,
}

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error(
        "\"{0}\" is not a path; write member names joined by dots, such as version.editor.name"
    )]
    Malformed(String),
    #[error(
        "\"{0}\" has a * where none can stand; it may only end a path in fields, as in version.*"
    )]
    Wildcard(String),
    #[error("a path of {0} bytes is over the limit of {MAX_BYTES}")]
    TooLong(usize),
}

impl Path {
    /// Parses a dotted path without wildcards.
    pub fn parse(text: &str) -> Result<Self, PathError> {
        if text.len() > MAX_BYTES {
            return Err(PathError::TooLong(text.len()));
        }
        let mut path = Self::exact(&[]);
        let mut rest = text.trim();
        loop {
            let quoted =
                split_quoted(rest).filter(|(_, after)| after.is_empty() || after.starts_with('.'));
            path.is_quoted.push(quoted.is_some());
            let (name, after) = match quoted {
                Some(quoted) => quoted,
                None => match rest.split_at(rest.find('.').unwrap_or(rest.len())) {
                    ("", _) => return Err(PathError::Malformed(text.to_owned())),
                    ("*", _) => return Err(PathError::Wildcard(text.to_owned())),
                    (name, after) => (name.to_owned(), after),
                },
            };
            path.segments.push(name);
            match after.strip_prefix('.') {
                Some(next) => rest = next,
                None => return Ok(path),
            }
        }
    }

    /// A path in `fields`, where `version.*` means `version`, and `*` the whole event.
    pub fn parse_field(text: &str) -> Result<Self, PathError> {
        match text.trim() {
            "*" => Ok(Self::exact(&[])),
            text => Self::parse(text.strip_suffix(".*").unwrap_or(text)),
        }
    }

    /// The path through just these names.
    pub fn exact(names: &[&str]) -> Self {
        let segments = names.iter().map(|name| (*name).to_owned()).collect();
        Self { segments, is_quoted: vec![true; names.len()] }
    }

    pub fn segments(&self) -> &[String] {
        &self.segments
    }

    /// Without backticks, as schemas and summaries list paths.
    pub fn dotted(&self) -> String {
        self.segments.join(".")
    }

    /// Whether one name may stand for this segment and the next.
    pub fn joins_next(&self, index: usize) -> bool {
        // A producer's field with the name of a tag must not pass for it.
        self.is_quoted.get(index..index + 2) == Some(&[false, false]) && !is_tag_path(self)
    }

    /// Whether it finds anything that it did not before weir knew of names with dots.
    pub fn may_find_dotted_names(&self) -> bool {
        self.segments.len() > 1 || self.is_quoted.contains(&true)
    }

    /// If `name` stands for the segments from `from` on, returns the index after the last of them.
    pub fn after_name(&self, from: usize, mut name: &[u8]) -> Option<usize> {
        for index in from..self.segments.len() {
            name = name.strip_prefix(self.segments[index].as_bytes())?;
            if name.is_empty() {
                return Some(index + 1);
            }
            if !self.joins_next(index) {
                return None;
            }
            name = name.strip_prefix(b".")?;
        }
        None
    }

    /// Whether it finds what lies under these nested names.
    pub fn finds(&self, names: &[&str]) -> bool {
        let end = names.iter().try_fold(0, |from, name| self.after_name(from, name.as_bytes()));
        end == Some(self.segments.len())
    }

    /// The top-level names under which it may find something.
    pub fn top_level_names(&self) -> impl Iterator<Item = String> {
        let joined = (0..).take_while(|index| self.joins_next(*index)).count();
        (0..self.segments.len().min(joined + 1)).map(|last| self.segments[..=last].join("."))
    }

    /// The members that stand for the segments from `from` on, each with the index at which the
    /// path goes on. If a name is repeated, the last value wins, as in clients' JSON parsers.
    pub(super) fn find_among<'a>(
        &self,
        from: usize,
        members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> impl Iterator<Item = (usize, &'a [u8])> {
        let first_byte = self.segments.get(from).and_then(|name| name.bytes().next());
        let mut plain = None;
        let mut dotted: Vec<(usize, &[u8])> = Vec::new();
        for (quoted, value) in members {
            // Rejects most names without unquoting them.
            if first_byte.is_some_and(|first| quoted[1] != first && quoted[1] != b'\\') {
                continue;
            }
            match self.after_name(from, &walk::unquote(quoted)) {
                Some(next) if next == from + 1 => plain = Some((next, value)),
                Some(next) => {
                    dotted.retain(|(earlier, _)| *earlier != next);
                    dotted.push((next, value));
                }
                None => {}
            }
        }
        plain.into_iter().chain(dotted)
    }
}

/// Splits off a name in backticks, in which a backtick is doubled.
pub(super) fn split_quoted(text: &str) -> Option<(String, &str)> {
    let mut rest = text.strip_prefix('`')?;
    let mut name = String::new();
    loop {
        let (piece, after) = rest.split_once('`')?;
        name += piece;
        match after.strip_prefix('`') {
            Some(next) => rest = next,
            None => return Some((name, after)),
        }
        name.push('`');
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let spell = |(name, is_quoted): (&String, &bool)| {
            if *is_quoted { format!("`{}`", name.replace('`', "``")) } else { name.clone() }
        };
        let segments: Vec<_> = self.segments.iter().zip(&self.is_quoted).map(spell).collect();
        formatter.write_str(&segments.join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_may_be_in_names_unless_backticks_say_otherwise() {
        let spellings: [&[&str]; 4] = [&["a", "b", "c"], &["a.b", "c"], &["a", "b.c"], &["a.b.c"]];
        for (text, expected) in [
            ("a.b.c", [true, true, true, true]),
            ("`a`.b.c", [true, false, true, false]),
            ("`a.b`.c", [false, true, false, false]),
            ("`a.b.c`", [false, false, false, true]),
            ("a.b", [false; 4]),
        ] {
            let path = Path::parse(text).unwrap();
            assert_eq!(spellings.map(|names| path.finds(names)), expected, "{text}");
            assert_eq!(path.to_string(), text);
        }
        let names: Vec<_> = Path::parse("a.b.`c`.d").unwrap().top_level_names().collect();
        assert_eq!(names, ["a", "a.b"]);
    }

    #[test]
    fn backticks_can_name_anything() {
        assert_eq!(Path::parse("`*`.``.`x``y`").unwrap().segments(), ["*", "", "x`y"]);
        // Only a whole segment is quoted.
        assert_eq!(Path::parse("`a.b`c").unwrap().segments(), ["`a", "b`c"]);
    }
}
