//! Reduces an event to the paths in a request's `fields`, by copying their bytes.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::envelope::{KAFKA_HEADERS, KAFKA_KEY};
use super::line::{Line, Spliced};
use super::tagged::{EVENT, TAG_NAMES};
use super::{Event, Path, walk};

/// A shorter value of a large event is copied all the same.
const MIN_SPLICE_BYTES: usize = 16 << 10;

/// The same paths give an equal projection, in whatever order they were written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Projection {
    root: Node,
    /// The members of the envelope that are added to `event`.
    shown: Vec<&'static str>,
}

/// What is kept of one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Node {
    Whole,
    Members(Members),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Members {
    /// The names without a dot, sorted.
    by_name: Vec<(String, Node)>,
    /// The paths that a name with a dot could continue. There are too many such names to list.
    dotted: Vec<PathRest>,
}

/// A path, and the index of its next segment.
type PathRest = (Arc<Path>, usize);

struct Output<'a> {
    text: &'a mut Vec<u8>,
    /// Long values that lie in here become splices, and are not copied.
    source: &'a [u8],
    splices: Vec<(usize, Range<usize>)>,
}

impl Projection {
    /// An empty list selects the whole event. The tags are always kept.
    pub fn new(paths: &[Path]) -> Self {
        Self::including(paths, &[])
    }

    /// Also keeps these members of `event`, which may be those of the envelope.
    pub fn including(paths: &[Path], in_event: &[&str]) -> Self {
        let is_whole = paths.is_empty();
        let always = TAG_NAMES.iter().chain(in_event).map(|name| Path::exact(&[EVENT, name]));
        let mut paths: Vec<Path> = paths.iter().cloned().chain(always).collect();
        paths.sort();
        paths.dedup();
        let mut shown = vec![KAFKA_KEY, KAFKA_HEADERS];
        shown.retain(|name| paths.iter().any(|path| path.envelope_member() == Some(name)));
        if is_whole {
            return Self { root: Node::Whole, shown };
        }
        Self { root: Node::new(paths.into_iter().map(|path| (Arc::new(path), 0)).collect()), shown }
    }

    /// The projected event and a newline, in a buffer of just that size.
    pub fn line(&self, event: &Event) -> Bytes {
        let mut line = Vec::new();
        match (&self.root, event.shared_line()) {
            (Node::Whole, Some(shared)) if self.adds_nothing_to(event) => return shared.clone(),
            (Node::Whole, _) => line.reserve_exact(event.line_length()),
            (Node::Members(_), _) => line.reserve(256),
        }
        self.write_line(event, &mut line);
        line.into_boxed_slice().into()
    }

    /// As [`Self::line`], but without a copy of a large event's long values.
    pub fn spliced_line(&self, event: &Event) -> Line {
        let source = event.shared_line().filter(|source| source.len() >= Line::LARGE_BYTES);
        let Some(source) = source else { return Line::Whole(self.line(event)) };
        if self.root == Node::Whole && self.adds_nothing_to(event) {
            return Line::Whole(source.clone());
        }
        let mut text = Vec::new();
        let splices = self.write(event, source, &mut text);
        let text = text.into_boxed_slice().into();
        if splices.is_empty() {
            return Line::Whole(text);
        }
        Line::Spliced(Box::new(Spliced { text, source: source.clone(), splices }))
    }

    /// Appends the projected event and a newline.
    pub fn write_line(&self, event: &Event, out: &mut Vec<u8>) {
        self.write(event, &[], out);
    }

    /// Appends what stands for an event that has left a client's filters. The projection has the
    /// key's members and the version.
    pub(super) fn write_removal(&self, event: &Event, is_delete: bool, out: &mut Vec<u8>) {
        let mut added = vec![(&br#""type""#[..], &br#""filtered-out""#[..])];
        if is_delete {
            added.push((br#""is_delete""#, b"true"));
        }
        added.extend(self.envelope_members(event));
        self.root.write_line(&event.with_in_event(&added), &[], out);
    }

    /// The top-level fields that it keeps any part of. `None` for all.
    pub fn top_level_names(&self) -> Option<Vec<String>> {
        let Node::Members(members) = &self.root else { return None };
        let plain = members.by_name.iter().map(|(name, _)| name.clone());
        let dotted = members.dotted.iter().flat_map(|(path, _)| path.top_level_names());
        Some(plain.chain(dotted.filter(|name| name.contains('.'))).collect())
    }

    pub(super) fn shows_kafka_key(&self) -> bool {
        self.shown.contains(&KAFKA_KEY)
    }

    fn adds_nothing_to(&self, event: &Event) -> bool {
        self.shown.is_empty() && !event.is_tombstone()
    }

    /// Returns the splices.
    #[inline]
    fn write(
        &self,
        event: &Event,
        source: &[u8],
        text: &mut Vec<u8>,
    ) -> Vec<(usize, Range<usize>)> {
        if self.adds_nothing_to(event) {
            return self.root.write_line(event, source, text);
        }
        // Whatever the fields, a tombstone must say that it is one.
        let root = if event.is_tombstone() { &Node::Whole } else { &self.root };
        root.write_line(&event.with_in_event(&self.envelope_members(event)), source, text)
    }

    fn envelope_members<'a>(&self, event: &'a Event) -> Vec<(&'a [u8], &'a [u8])> {
        let is_shown = |quoted: &[u8]| {
            self.shown.iter().any(|name| walk::is_named(quoted, name))
                || (event.is_tombstone() && walk::is_named(quoted, KAFKA_KEY))
        };
        walk::members(event.envelope.json()).filter(|(quoted, _)| is_shown(quoted)).collect()
    }
}

impl Node {
    fn new(mut rests: Vec<PathRest>) -> Self {
        if rests.iter().any(|(path, next)| *next == path.segments().len()) {
            return Self::Whole;
        }
        fn name((path, next): &PathRest) -> &String {
            &path.segments()[*next]
        }
        rests.sort_by(|left, right| name(left).cmp(name(right)));
        let mut by_name = Vec::new();
        for group in rests.chunk_by(|left, right| name(left) == name(right)) {
            if !name(&group[0]).contains('.') {
                let below = group.iter().map(|(path, next)| (path.clone(), next + 1));
                by_name.push((name(&group[0]).clone(), Self::new(below.collect())));
            }
        }
        rests.retain(|rest| rest.0.joins_next(rest.1) || name(rest).contains('.'));
        Self::Members(Members { by_name, dotted: rests })
    }

    /// Returns the splices.
    fn write_line(
        &self,
        event: &Event,
        source: &[u8],
        text: &mut Vec<u8>,
    ) -> Vec<(usize, Range<usize>)> {
        let mut output = Output { text, source, splices: Vec::new() };
        match self {
            Self::Whole if source.is_empty() => {
                event.write_line(output.text);
                return Vec::new();
            }
            Self::Whole => output.write_all(event.members()),
            Self::Members(wanted) => drop(output.write_object(wanted, event.members())),
        }
        output.text.push(b'\n');
        output.splices
    }
}

impl Members {
    /// What is kept of the member with this name, if anything.
    #[inline]
    fn node_of(&self, name: &[u8]) -> Option<Cow<'_, Node>> {
        if let Ok(index) = self.by_name.binary_search_by(|(other, _)| other.as_bytes().cmp(name)) {
            return Some(Cow::Borrowed(&self.by_name[index].1));
        }
        if self.dotted.is_empty() || !name.contains(&b'.') {
            return None;
        }
        let go_on = |(path, next): &PathRest| {
            let after = path.after_name(*next, name)?;
            Some((path.clone(), after))
        };
        let rests: Vec<_> = self.dotted.iter().filter_map(go_on).collect();
        if rests.is_empty() { None } else { Some(Cow::Owned(Node::new(rests))) }
    }
}

impl Output<'_> {
    fn write_whole(&mut self, value: &[u8]) {
        if value.len() >= MIN_SPLICE_BYTES && self.source.as_ptr_range().contains(&value.as_ptr()) {
            let start = value.as_ptr().addr() - self.source.as_ptr().addr();
            self.splices.push((self.text.len(), start..start + value.len()));
        } else {
            self.text.extend_from_slice(value);
        }
    }

    fn write_all<'a>(&mut self, members: impl Iterator<Item = (&'a [u8], &'a [u8])>) {
        for (index, (quoted, value)) in members.enumerate() {
            self.text.push(if index == 0 { b'{' } else { b',' });
            self.text.extend_from_slice(quoted);
            self.text.push(b':');
            self.write_whole(value);
        }
        self.text.push(b'}');
    }

    /// Appends the selected parts of `value`. If it has none, appends a placeholder that keeps its
    /// position in an array, and returns false.
    fn write_value(&mut self, node: &Node, value: &[u8]) -> bool {
        match (node, value.first()) {
            (Node::Whole, _) => {
                self.write_whole(value);
                true
            }
            (Node::Members(wanted), Some(b'{')) => self.write_object(wanted, walk::members(value)),
            (Node::Members(_), Some(b'[')) => {
                let mut found = false;
                self.text.push(b'[');
                for (index, element) in walk::elements(value).enumerate() {
                    if index > 0 {
                        self.text.push(b',');
                    }
                    found |= self.write_value(node, element);
                }
                self.text.push(b']');
                found
            }
            (Node::Members(_), _) => {
                self.text.extend_from_slice(b"null");
                false
            }
        }
    }

    fn write_object<'a>(
        &mut self,
        wanted: &Members,
        members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> bool {
        struct Chosen<'a, 'n> {
            name: Cow<'a, [u8]>,
            quoted: &'a [u8],
            value: &'a [u8],
            node: Cow<'n, Node>,
        }
        let mut chosen: Vec<Chosen> = Vec::with_capacity(wanted.by_name.len());
        for (quoted, value) in members {
            let name = walk::unquote(quoted);
            let Some(node) = wanted.node_of(&name) else { continue };
            // If a name is repeated, the last value wins, as in clients' JSON parsers.
            match chosen.iter_mut().find(|earlier| earlier.name == name) {
                Some(earlier) => earlier.value = value,
                None => chosen.push(Chosen { name, quoted, value, node }),
            }
        }

        let mut found = false;
        self.text.push(b'{');
        for Chosen { quoted, value, node, .. } in chosen {
            let before = self.text.len();
            if found {
                self.text.push(b',');
            }
            self.text.extend_from_slice(quoted);
            self.text.push(b':');
            if self.write_value(&node, value) {
                found = true;
            } else {
                self.text.truncate(before);
            }
        }
        self.text.push(b'}');
        found
    }
}
