//! Reduces an event to the paths in a request's `fields`, by copying their bytes.

use bytes::Bytes;

use super::tagged::{EVENT, TAG_NAMES};
use super::{Event, Path, walk};

/// The selected paths as a tree. The same selection gives an equal tree, however it was written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Projection {
    Whole,
    /// Sorted by name.
    Members(Vec<(String, Projection)>),
}

impl Projection {
    /// An empty list selects the whole event. The tags are always kept.
    pub fn new(paths: &[Path]) -> Self {
        if paths.is_empty() {
            return Self::Whole;
        }
        let mut root = Self::Members(Vec::new());
        for path in paths {
            root.add(path.segments());
        }
        for tag in TAG_NAMES {
            root.add(&[EVENT.to_owned(), tag.to_owned()]);
        }
        root
    }

    fn add(&mut self, segments: &[String]) {
        let Some((name, rest)) = segments.split_first() else {
            *self = Self::Whole;
            return;
        };
        if let Self::Members(wanted) = self {
            let index =
                wanted.binary_search_by(|(other, _)| other.cmp(name)).unwrap_or_else(|index| {
                    wanted.insert(index, (name.clone(), Self::Members(Vec::new())));
                    index
                });
            wanted[index].1.add(rest);
        }
    }

    /// The projected event and a newline, in a buffer of just that size.
    pub fn line(&self, event: &Event) -> Bytes {
        let mut line = Vec::new();
        match (self, event.shared_line()) {
            (Self::Whole, Some(shared)) => return shared.clone(),
            (Self::Whole, None) => line.reserve_exact(event.line_length()),
            (Self::Members(_), _) => line.reserve(256),
        }
        self.write_line(event, &mut line);
        line.into_boxed_slice().into()
    }

    /// Appends the projected event and a newline.
    pub fn write_line(&self, event: &Event, out: &mut Vec<u8>) {
        match self {
            Self::Whole => event.write_line(out),
            Self::Members(wanted) => {
                write_object(wanted, event.members(), out);
                out.push(b'\n');
            }
        }
    }

    /// Appends the selected parts of `value`. If it has none, appends a placeholder that keeps its
    /// position in an array, and returns false.
    fn write_value(&self, value: &[u8], out: &mut Vec<u8>) -> bool {
        match (self, value.first()) {
            (Self::Whole, _) => {
                out.extend_from_slice(value);
                true
            }
            (Self::Members(wanted), Some(b'{')) => write_object(wanted, walk::members(value), out),
            (Self::Members(_), Some(b'[')) => {
                let mut found = false;
                out.push(b'[');
                for (index, element) in walk::elements(value).enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    found |= self.write_value(element, out);
                }
                out.push(b']');
                found
            }
            (Self::Members(_), _) => {
                out.extend_from_slice(b"null");
                false
            }
        }
    }
}

fn write_object<'a>(
    wanted: &[(String, Projection)],
    members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    out: &mut Vec<u8>,
) -> bool {
    let mut chosen: Vec<(usize, &[u8], &[u8])> = Vec::with_capacity(wanted.len());
    for (quoted, value) in members {
        let name = walk::unquote(quoted);
        let Ok(index) = wanted.binary_search_by(|(other, _)| other.as_bytes().cmp(&name)) else {
            continue;
        };
        // If a name is repeated, the last value wins, as in clients' JSON parsers.
        match chosen.iter_mut().find(|(earlier, ..)| *earlier == index) {
            Some(earlier) => earlier.2 = value,
            None => chosen.push((index, quoted, value)),
        }
    }

    let mut found = false;
    out.push(b'{');
    for (index, quoted, value) in chosen {
        let before = out.len();
        if found {
            out.push(b',');
        }
        out.extend_from_slice(quoted);
        out.push(b':');
        if wanted[index].1.write_value(value, out) {
            found = true;
        } else {
            out.truncate(before);
        }
    }
    out.push(b'}');
    found
}
