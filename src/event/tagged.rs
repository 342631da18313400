//! A scanned record, tagged with its partition, offset and timestamp in its `event` field.

use std::borrow::Cow;

use bytes::Bytes;

use super::envelope::Envelope;
use super::scan::{Member, ScanError, scan};
use super::walk::{self, is_named};
use super::{Path, time};

/// A record's position in the log, and its timestamp.
#[derive(Clone, Copy, Debug)]
pub struct Tags {
    pub partition: u32,
    pub offset: u64,
    pub timestamp_ms: i64,
}

pub(super) const EVENT: &str = "event";
pub(super) const TAG_NAMES: [&str; 3] = ["partition", "offset", "date_published"];

/// Room for the three tags.
const TAGS_BYTES: usize = 96;
/// With the largest partition and offset, and a stored `event` that moves to `event.value`.
const MAX_TAGS_BYTES: usize = 112;

#[derive(Debug)]
enum Text<'a> {
    Record(Cow<'a, [u8]>),
    /// The finished line, tags and newline included.
    Line(Bytes),
}

#[derive(Debug)]
pub struct Event<'a> {
    text: Text<'a>,
    /// The top-level members other than `event`.
    members: Vec<Member>,
    /// How many of them come before `event`.
    event_index: usize,
    /// The value of `event`, tags included.
    event: Cow<'static, [u8]>,
    pub envelope: Envelope<'a>,
    is_tombstone: bool,
}

impl<'a> Event<'a> {
    /// Scans a record, and tags it if `tags` is given.
    pub fn scan(record: &'a [u8], tags: Option<Tags>, max_depth: usize) -> Result<Self, ScanError> {
        let scanned = scan(record, max_depth)?;
        Ok(Self::new(scanned.json, scanned.members, tags))
    }

    /// For JSON that a decoder has written just as the scan would leave it.
    pub fn from_decoded(json: &'a [u8], members: &[Member], tags: Option<Tags>) -> Self {
        Self::new(Cow::Borrowed(json), members.to_vec(), tags)
    }

    /// What stands for a record without a value.
    pub fn tombstone(tags: Option<Tags>) -> Self {
        let stored = &br#"{"type":"delete"}"#[..];
        let event = tags.map_or(Cow::Borrowed(stored), |tags| tag(stored, tags).into());
        Self { event, is_tombstone: true, ..Self::from_decoded(b"{}", &[], None) }
    }

    pub fn is_tombstone(&self) -> bool {
        self.is_tombstone
    }

    #[inline]
    fn new(json: Cow<'a, [u8]>, mut members: Vec<Member>, tags: Option<Tags>) -> Self {
        let is_event = |member: &Member| is_named(member.name(&json), EVENT);
        let event_index = members.iter().position(is_event).unwrap_or(members.len());
        let stored = members[event_index..].iter().rfind(|member| is_event(member));
        let stored = stored.map_or(&b"null"[..], |member| member.value(&json));
        let event = match tags {
            Some(tags) => tag(stored, tags).into(),
            None if stored == b"null" => Cow::Borrowed(&b"null"[..]),
            None => stored.to_vec().into(),
        };
        if event_index < members.len() {
            members.retain(|member| !is_event(member));
        }
        Self {
            text: Text::Record(json),
            members,
            event_index,
            event,
            envelope: Envelope::default(),
            is_tombstone: false,
        }
    }

    /// The same event, with these quoted names and values in `event`, before the tags. They replace
    /// members of the same names.
    pub(super) fn with_in_event(&self, added: &[(&[u8], &[u8])]) -> Event<'_> {
        let is_replaced = |name: &[u8]| {
            added.iter().any(|(other, _)| walk::unquote(other) == walk::unquote(name))
        };
        let (tags, kept): (Vec<_>, Vec<_>) = walk::members(&self.event)
            .filter(|(name, _)| !is_replaced(name))
            .partition(|(name, _)| is_tag(name));
        let members = kept.iter().chain(added).chain(&tags);
        let members: Vec<_> =
            members.map(|(name, value)| [name, &b":"[..], value].concat()).collect();
        Event {
            text: Text::Record(Cow::Borrowed(self.json())),
            members: self.members.clone(),
            event_index: self.event_index,
            event: [b"{", &*members.join(&b','), b"}"].concat().into(),
            envelope: Envelope::default(),
            is_tombstone: self.is_tombstone,
        }
    }

    /// Copies the event out of the log's buffer as a finished line, which most clients can share.
    pub fn into_shared(mut self) -> Event<'static> {
        let mut line = Vec::with_capacity(self.line_length());
        self.write_line(&mut line);
        let mut at = 1;
        for (index, member) in self.members.iter_mut().enumerate() {
            if index == self.event_index {
                at += (r#""event":,"#.len() + self.event.len()) as u32;
            }
            let end = at + member.end - member.start;
            *member = Member { start: at, value: at + member.value - member.start, end };
            at = end + 1;
        }
        self.members.shrink_to_fit();
        let Self { members, event_index, event, envelope, is_tombstone, .. } = self;
        let envelope = envelope.into_owned();
        Event { text: Text::Line(line.into()), members, event_index, event, envelope, is_tombstone }
    }

    /// The whole event as a line, if that needs no copy.
    pub(super) fn shared_line(&self) -> Option<&Bytes> {
        match &self.text {
            Text::Line(line) => Some(line),
            Text::Record(_) => None,
        }
    }

    /// The bytes that the event holds on the heap.
    pub fn weight(&self) -> usize {
        self.json().len()
            + 2 * self.event.len().max(TAGS_BYTES)
            + self.envelope.weight()
            + self.members.capacity() * size_of::<Member>()
    }

    /// The most that its line takes once it is tagged.
    pub fn max_tagged_length(&self) -> usize {
        self.line_length() + MAX_TAGS_BYTES
    }

    pub(super) fn line_length(&self) -> usize {
        let members: usize = self.members.iter().map(|member| member.span().len() + 1).sum();
        members + "{\"event\":}\n".len() + self.event.len()
    }

    /// Appends the whole event and a newline.
    pub fn write_line(&self, out: &mut Vec<u8>) {
        let json = self.json();
        let (before, after) = self.members.split_at(self.event_index);
        out.push(b'{');
        // Nothing has been taken out from among these.
        if let (Some(first), Some(last)) = (before.first(), before.last()) {
            out.extend_from_slice(&json[first.start as usize..last.end as usize]);
            out.push(b',');
        }
        out.extend_from_slice(b"\"event\":");
        out.extend_from_slice(&self.event);
        for member in after {
            out.push(b',');
            out.extend_from_slice(&json[member.span()]);
        }
        out.extend_from_slice(b"}\n");
    }

    /// The JSON at a path that leads through no array. Null counts as absent.
    pub fn value_at(&self, path: &Path) -> Option<&[u8]> {
        fn descend<'a>(path: &Path, (next, value): (usize, &'a [u8])) -> Option<&'a [u8]> {
            if next == path.segments().len() {
                return (value != b"null").then_some(value);
            }
            if !value.starts_with(b"{") {
                return None;
            }
            path.find_among(next, walk::members(value)).find_map(|found| descend(path, found))
        }
        self.first_steps(path).find_map(|found| descend(path, found))
    }

    /// The text of the string, or the JSON of the number or boolean, at a path.
    pub fn scalar_text(&self, path: &Path) -> Option<Cow<'_, [u8]>> {
        let value = self.value_at(path)?;
        match value.first()? {
            b'"' => Some(walk::unquote(value)),
            b'{' | b'[' => None,
            _ => Some(Cow::Borrowed(value)),
        }
    }

    /// The top-level values into which a path leads, each with the index at which it goes on.
    pub(super) fn first_steps(&self, path: &Path) -> impl Iterator<Item = (usize, &[u8])> {
        let is_in_envelope = path.is_in_envelope();
        let envelope = is_in_envelope.then(|| (1, self.envelope.json()));
        let members = (!is_in_envelope).then(|| path.find_among(0, self.members()));
        envelope.into_iter().chain(members.into_iter().flatten())
    }

    /// The quoted names and the values of an event that was scanned without tags.
    pub fn stored_members(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.members_with((*self.event != *b"null").then_some(&self.event))
    }

    /// Quoted names and values, in order.
    pub(super) fn members(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.members_with(Some(&self.event))
    }

    fn members_with<'b>(
        &'b self,
        event: Option<&'b [u8]>,
    ) -> impl Iterator<Item = (&'b [u8], &'b [u8])> {
        let json = self.json();
        let resolve = move |member: &Member| (member.name(json), member.value(json));
        let (before, after) = self.members.split_at(self.event_index);
        let event = event.map(|value| (&b"\"event\""[..], value));
        before.iter().map(resolve).chain(event).chain(after.iter().map(resolve))
    }

    fn json(&self) -> &[u8] {
        match &self.text {
            Text::Record(json) => json,
            Text::Line(line) => line,
        }
    }
}

fn is_tag(quoted: &[u8]) -> bool {
    TAG_NAMES.iter().any(|tag| is_named(quoted, tag))
}

/// Whether the path leads to something that a tombstone has too: a tag, the key or a header.
pub(super) fn is_about_record(path: &Path) -> bool {
    is_tag_path(path) || path.is_in_envelope()
}

pub(super) fn is_tag_path(path: &Path) -> bool {
    matches!(path.segments(), [first, second] if first == EVENT && TAG_NAMES.contains(&&**second))
}

/// Whether tagging can change the value at this path.
pub(super) fn is_changed_by_tagging(path: &Path) -> bool {
    match path.segments() {
        [first, second, ..] => {
            first == EVENT && (second == "value" || TAG_NAMES.contains(&&**second))
        }
        _ => false,
    }
}

/// Builds the value of `event` from its stored value and the tags.
fn tag(stored: &[u8], tags: Tags) -> Vec<u8> {
    let mut out = Vec::with_capacity(stored.len() + TAGS_BYTES);
    out.push(b'{');
    let mut keep = |name: &[u8], value: &[u8]| {
        out.extend_from_slice(name);
        out.push(b':');
        out.extend_from_slice(value);
        out.push(b',');
    };
    match stored.first() {
        Some(b'{') => walk::members(stored)
            .filter(|(name, _)| !is_tag(name))
            .for_each(|(name, value)| keep(name, value)),
        Some(b'n') => {}
        // The tags need an object, so any other value that the producer wrote moves to
        // `event.value`.
        _ => keep(b"\"value\"", stored),
    }
    let mut digits = itoa::Buffer::new();
    out.extend_from_slice(b"\"partition\":");
    out.extend_from_slice(digits.format(tags.partition).as_bytes());
    out.extend_from_slice(b",\"offset\":");
    out.extend_from_slice(digits.format(tags.offset).as_bytes());
    out.extend_from_slice(b",\"date_published\":");
    out.extend_from_slice(&time::quoted_millis(tags.timestamp_ms));
    out.push(b'}');
    out
}
