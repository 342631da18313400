//! What identifies a stream's events, and what each event does to its key's current state.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::envelope::KAFKA_KEY;
use super::request_json::json_text;
use super::tagged::{EVENT, is_changed_by_tagging};
use super::{Clause, DecodedPaths, Event, Filter, Number, Path, Projection, Scalar, walk};

/// The names under which config and requests give a [`StateKey`].
pub const STATE_SETTINGS: [&str; 3] = ["key", "version", "deleted"];
const MAX_KEY_PATHS: usize = 16;
/// Versions that are texts compare by this many bytes.
const MAX_VERSION_BYTES: usize = 256;

/// Equal when its settings are.
#[derive(Debug)]
pub struct StateKey {
    paths: Vec<Path>,
    version: Option<Path>,
    /// Empty if no event is a delete.
    deleted: Filter,
    /// Then `_` and a space are the same in the key's last member.
    pub is_of_articles: bool,
    event_type: Path,
    removal: Projection,
    removal_with_kafka_key: Projection,
    /// As users give them, in one spelling.
    pub settings: Value,
}

/// What an event or a tombstone does to its key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// It becomes the current event, unless its version is lower than that one's.
    Update(Option<Version>),
    Delete,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Version {
    Number(Number),
    /// Nanoseconds since the epoch.
    Instant(i128),
    Text(Vec<u8>),
}

impl StateKey {
    /// `None` if the settings have no key.
    pub fn new(
        settings: &Map<String, Value>,
        is_of_articles: bool,
    ) -> Result<Option<Self>, String> {
        let get = |name| settings.get(name).filter(|value| !is_unset(value));
        let Some(key) = get("key") else {
            if settings.contains_key("key")
                || (get("version").is_none() && get("deleted").is_none())
            {
                return Ok(None);
            }
            return Err("key: version and deleted mean nothing without it".to_owned());
        };
        let paths = key_paths(key).map_err(|problem| format!("key: {problem}"))?;
        if paths.is_empty() {
            return Ok(None);
        }
        let version = get("version").map(path).transpose();
        let version = version.map_err(|problem| format!("version: {problem}"))?;
        let deleted = get("deleted").map(deleted_filter).transpose();
        let deleted = deleted.map_err(|problem| format!("deleted: {problem}"))?;
        let kept: Vec<Path> = paths.iter().chain(&version).cloned().collect();
        Ok(Some(Self {
            settings: json!({
                "key": paths.iter().map(Path::to_string).collect::<Value>(),
                "version": version.as_ref().map(Path::to_string),
                "deleted": get("deleted"),
            }),
            removal: Projection::including(&kept, &["type", "is_delete"]),
            removal_with_kafka_key: Projection::including(&kept, &["type", "is_delete", KAFKA_KEY]),
            event_type: Path::exact(&[EVENT, "type"]),
            paths,
            version,
            deleted: deleted.unwrap_or_default(),
            is_of_articles,
        }))
    }

    /// A text that is equal for equal keys.
    pub fn identity(&self) -> String {
        format!("{} {}", json_text(&self.settings), self.is_of_articles)
    }

    /// The key's members. `None` if the event lacks one.
    pub fn members<'a>(&self, event: &'a Event) -> Option<Vec<Cow<'a, [u8]>>> {
        if event.is_tombstone() && !self.is_in_envelope() {
            return None;
        }
        let members = self.paths.iter().map(|path| event.value_at(path).map(member_text));
        let mut members: Vec<_> = members.collect::<Option<_>>()?;
        let name = members.pop()?;
        members.push(self.normal_name(name));
        Some(members)
    }

    /// The key's last member in the spelling in which it is compared.
    pub fn normal_name<'a>(&self, mut name: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        if self.is_of_articles && name.contains(&b'_') {
            name.to_mut().iter_mut().filter(|byte| **byte == b'_').for_each(|byte| *byte = b' ');
        }
        name
    }

    /// Whether a tombstone has the key too.
    pub fn is_in_envelope(&self) -> bool {
        self.paths.iter().all(Path::is_in_envelope)
    }

    /// `None` for an event that changes nothing, whether or not it has the key.
    pub fn change(&self, event: &Event) -> Option<Change> {
        if event.is_tombstone() || (!self.deleted.is_empty() && self.deleted.matches(event)) {
            return Some(Change::Delete);
        }
        if event.scalar_text(&self.event_type).is_some_and(|kind| *kind == *b"visibility-change") {
            return None;
        }
        let version = self.version.as_ref().and_then(|path| Scalar::read(event.value_at(path)?));
        Some(Change::Update(version.map(Version::of)))
    }

    pub fn is_member(&self, path: &Path) -> bool {
        self.paths.iter().any(|member| path.segments().starts_with(member.segments()))
    }

    /// The paths that it reads.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().chain(&self.version).chain(self.deleted.paths()).chain([&self.event_type])
    }

    /// Whether an event that fails the filter may be of a key that has passed it before.
    pub fn is_removal(&self, filter: &Filter, event: &Event) -> bool {
        filter.matches_where(&mut DecodedPaths::new(event), &|path| self.is_member(path))
            && self.members(event).is_some()
            && self.change(event).is_some()
    }

    /// Appends the line that tells a client to drop the event's key.
    pub fn write_removal(&self, event: &Event, asked_for: &Projection, out: &mut Vec<u8>) {
        let removal =
            if asked_for.shows_kafka_key() { &self.removal_with_kafka_key } else { &self.removal };
        removal.write_removal(event, matches!(self.change(event), Some(Change::Delete)), out);
    }
}

impl Version {
    fn of(value: Scalar) -> Self {
        match (value.exact_number(), value.instant()) {
            (Some(number), _) => Self::Number(number),
            (_, Some(nanos)) => Self::Instant(nanos),
            _ => Self::Text(value.text[..value.text.len().min(MAX_VERSION_BYTES)].to_vec()),
        }
    }

    /// Numbers are lower than times, and times lower than other texts.
    pub fn is_lower_than(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Number(own), Self::Number(other)) => own.order(*other) == Ordering::Less,
            (Self::Instant(own), Self::Instant(other)) => own < other,
            (Self::Text(own), Self::Text(other)) => own < other,
            (Self::Number(_), _) | (Self::Instant(_), Self::Text(_)) => true,
            _ => false,
        }
    }
}

/// A key can be looked up by a name in a URL, so `7`, `7.0` and `"7"` are one key.
fn member_text(json: &[u8]) -> Cow<'_, [u8]> {
    match json.first() {
        Some(b'"') => walk::unquote(json),
        Some(b'-' | b'0'..=b'9') => match Number::read(json).canonical() {
            Number::Integer(integer) => integer.to_string().into_bytes().into(),
            Number::Float(_) => json.into(),
        },
        _ => json.into(),
    }
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn key_paths(value: &Value) -> Result<Vec<Path>, String> {
    match value {
        Value::String(text) if text.trim() == "kafka" => {
            Ok(vec![path(&format!("{EVENT}.{KAFKA_KEY}").into())?])
        }
        // As a query string gives a list.
        Value::String(text) if text.starts_with('[') => key_paths(
            &serde_json::from_str(text).map_err(|error| format!("malformed JSON: {error}"))?,
        ),
        Value::String(text) => key_paths(&text.split(',').collect()),
        Value::Array(items) if items.len() > MAX_KEY_PATHS => {
            Err(format!("{} paths are over the limit of {MAX_KEY_PATHS}", items.len()))
        }
        Value::Array(items) => items.iter().map(path).collect(),
        _ => Err(format!("{value} is neither a list of paths nor \"kafka\"")),
    }
}

fn path(value: &Value) -> Result<Path, String> {
    let text = value.as_str().ok_or_else(|| format!("{value} is not a path"))?;
    let path = Path::parse(text).map_err(|error| error.to_string())?;
    check_stored(&path)?;
    Ok(path)
}

fn deleted_filter(value: &Value) -> Result<Filter, String> {
    let filter = Filter::new(Clause::parse_list(value)?).map_err(|error| error.to_string())?;
    filter.paths().try_for_each(check_stored)?;
    Ok(filter)
}

fn check_stored(path: &Path) -> Result<(), String> {
    if is_changed_by_tagging(path) {
        return Err(format!("weir adds \"{path}\" for clients, and records do not have it"));
    }
    Ok(())
}

impl PartialEq for StateKey {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings && self.is_of_articles == other.is_of_articles
    }
}

impl Eq for StateKey {}

impl Hash for StateKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.paths.hash(state);
    }
}
