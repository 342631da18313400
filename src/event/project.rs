//! Reduces an event to the paths in a request's `fields`, by copying their bytes.

use std::ops::Range;

use bytes::Bytes;

use super::line::{Line, Spliced};
use super::tagged::{EVENT, TAG_NAMES};
use super::{Event, Path, walk};

/// A shorter value of a large event is copied all the same.
const MIN_SPLICE_BYTES: usize = 16 << 10;

/// The selected paths as a tree. The same selection gives an equal tree, however it was written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Projection {
    Whole,
    /// Sorted by name.
    Members(Vec<(String, Projection)>),
}

struct Output<'a> {
    text: &'a mut Vec<u8>,
    /// Long values that lie in here become splices, and are not copied.
    source: &'a [u8],
    splices: Vec<(usize, Range<usize>)>,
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

    /// As [`Self::line`], but without a copy of a large event's long values.
    pub fn spliced_line(&self, event: &Event) -> Line {
        let (Self::Members(wanted), Some(source)) = (self, event.shared_line()) else {
            return Line::Whole(self.line(event));
        };
        if source.len() < Line::LARGE_BYTES {
            return Line::Whole(self.line(event));
        }
        let mut text = Vec::new();
        let splices = Output::write_line(wanted, event, source, &mut text);
        let text = text.into_boxed_slice().into();
        if splices.is_empty() {
            return Line::Whole(text);
        }
        Line::Spliced(Box::new(Spliced { text, source: source.clone(), splices }))
    }

    /// Appends the projected event and a newline.
    pub fn write_line(&self, event: &Event, out: &mut Vec<u8>) {
        match self {
            Self::Whole => event.write_line(out),
            Self::Members(wanted) => drop(Output::write_line(wanted, event, &[], out)),
        }
    }

    /// The top-level fields that it keeps any part of. `None` for all.
    pub fn top_level_names(&self) -> Option<impl Iterator<Item = &String>> {
        match self {
            Self::Whole => None,
            Self::Members(wanted) => Some(wanted.iter().map(|(name, _)| name)),
        }
    }
}

impl Output<'_> {
    /// Returns the splices.
    fn write_line(
        wanted: &[(String, Projection)],
        event: &Event,
        source: &[u8],
        text: &mut Vec<u8>,
    ) -> Vec<(usize, Range<usize>)> {
        let mut output = Output { text, source, splices: Vec::new() };
        output.write_object(wanted, event.members());
        output.text.push(b'\n');
        output.splices
    }

    fn write_whole(&mut self, value: &[u8]) {
        if value.len() >= MIN_SPLICE_BYTES && self.source.as_ptr_range().contains(&value.as_ptr()) {
            let start = value.as_ptr().addr() - self.source.as_ptr().addr();
            self.splices.push((self.text.len(), start..start + value.len()));
        } else {
            self.text.extend_from_slice(value);
        }
    }

    /// Appends the selected parts of `value`. If it has none, appends a placeholder that keeps its
    /// position in an array, and returns false.
    fn write_value(&mut self, projection: &Projection, value: &[u8]) -> bool {
        match (projection, value.first()) {
            (Projection::Whole, _) => {
                self.write_whole(value);
                true
            }
            (Projection::Members(wanted), Some(b'{')) => {
                self.write_object(wanted, walk::members(value))
            }
            (Projection::Members(_), Some(b'[')) => {
                let mut found = false;
                self.text.push(b'[');
                for (index, element) in walk::elements(value).enumerate() {
                    if index > 0 {
                        self.text.push(b',');
                    }
                    found |= self.write_value(projection, element);
                }
                self.text.push(b']');
                found
            }
            (Projection::Members(_), _) => {
                self.text.extend_from_slice(b"null");
                false
            }
        }
    }

    fn write_object<'a>(
        &mut self,
        wanted: &[(String, Projection)],
        members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> bool {
        let mut chosen: Vec<(usize, &[u8], &[u8])> = Vec::with_capacity(wanted.len());
        for (quoted, value) in members {
            let name = walk::unquote(quoted);
            let Ok(index) = wanted.binary_search_by(|(other, _)| other.as_bytes().cmp(&name))
            else {
                continue;
            };
            // If a name is repeated, the last value wins, as in clients' JSON parsers.
            match chosen.iter_mut().find(|(earlier, ..)| *earlier == index) {
                Some(earlier) => earlier.2 = value,
                None => chosen.push((index, quoted, value)),
            }
        }

        let mut found = false;
        self.text.push(b'{');
        for (index, quoted, value) in chosen {
            let before = self.text.len();
            if found {
                self.text.push(b',');
            }
            self.text.extend_from_slice(quoted);
            self.text.push(b':');
            if self.write_value(&wanted[index].1, value) {
                found = true;
            } else {
                self.text.truncate(before);
            }
        }
        self.text.push(b'}');
        found
    }
}
