//! Generates the fields that change with each edit, and writes an event as JSON.

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::body::{Body, Length};
use super::language::{Vocabulary, pick};

/// Top-level fields, in the same order as in the real feed.
const ORDER: [&str; 24] = [
    "name",
    "identifier",
    "abstract",
    "date_created",
    "date_modified",
    "date_previously_modified",
    "protection",
    "version",
    "previous_version",
    "url",
    "watchers_count",
    "namespace",
    "in_language",
    "main_entity",
    "additional_entities",
    "categories",
    "templates",
    "redirects",
    "is_part_of",
    "article_body",
    "license",
    "visibility",
    "event",
    "image",
];

/// Whole seconds with `Z`, the only form that the official Python client accepts.
pub fn date(time_ms: i64) -> String {
    let second = time_ms.div_euclid(1000).clamp(0, Timestamp::MAX.as_second());
    Timestamp::from_second(second).unwrap_or(Timestamp::UNIX_EPOCH).to_string()
}

/// A date from 2002 to 2019, but no later than `time_ms`.
pub fn old_date(rng: &mut Rng, time_ms: i64) -> String {
    date(rng.i64(1_010_000_000_000..1_570_000_000_000).min(time_ms))
}

pub fn event(rng: &mut Rng, kind: &str, time_ms: i64) -> Value {
    let identifier = format!(
        "{:08x}-{:04x}-4{:03x}-{:04x}-{:012x}",
        rng.u32(..),
        rng.u16(..),
        rng.u16(..0x1000),
        rng.u16(0x8000..0xc000),
        rng.u64(..1 << 48),
    );
    json!({"identifier": identifier, "type": kind, "date_created": date(time_ms)})
}

pub fn version(
    rng: &mut Rng,
    words: &Vocabulary,
    identifier: u64,
    length: Length,
    time_ms: i64,
) -> Value {
    let risk = rng.u32(..1000).pow(3) / 100_000;
    json!({
        "identifier": identifier,
        "comment": (rng.u32(..5) > 0).then(|| words.phrase(rng, 8)),
        "tags": (rng.u32(..3) == 0).then(|| [pick(rng, &["mobile edit", "visualeditor", "mw-undo"])]),
        "is_minor_edit": rng.u32(..4) == 0,
        "is_flagged_stable": rng.u32(..10) == 0,
        "is_breaking_news": rng.u32(..200) == 0,
        "has_tag_needs_citation": rng.u32(..8) == 0,
        "noindex": rng.u32(..100) == 0,
        "scores": rng.bool().then(|| json!({"damaging": score(risk), "goodfaith": score(10_000 - risk)})),
        "editor": editor(rng, time_ms),
        "number_of_characters": length.characters,
        "size": {"value": length.bytes, "unit_text": "B"},
        "maintenance_tags": (rng.u32(..10) == 0).then(|| json!({"citation_needed_count": rng.u32(1..9)})),
    })
}

fn score(ten_thousandths: u32) -> Value {
    let share = |n: u32| f64::from(n) / 10_000.0;
    json!({
        "prediction": ten_thousandths > 5000,
        "probability": {"false": share(10_000 - ten_thousandths), "true": share(ten_thousandths)},
    })
}

fn editor(rng: &mut Rng, time_ms: i64) -> Value {
    if rng.u32(..8) == 0 {
        return json!({"name": "SyntheticAnonymous", "is_anonymous": true});
    }
    let number = 1 + rng.u64(..1000).pow(2) / 100;
    // Seeded by the number, so that an editor looks the same in every edit.
    let rng = &mut Rng::with_seed(number);
    let group = match rng.u32(..20) {
        0..=2 => "bot",
        3 => "sysop",
        4..=5 => "patroller",
        _ => "autoconfirmed",
    };
    json!({
        "identifier": number,
        "name": format!("Synthetic{}{number}", if group == "bot" { "Bot" } else { "Editor" }),
        "edit_count": 10 + rng.u32(..500).pow(2),
        "groups": [group, "user"],
        "is_bot": group == "bot",
        "is_admin": group == "sysop",
        "is_patroller": group == "patroller",
        "has_advanced_rights": group == "sysop",
        "date_started": old_date(rng, time_ms),
    })
}

/// Says which parts of a revision stay visible. At least one does and one does not.
pub fn visibility(rng: &mut Rng) -> Value {
    let bits = rng.u8(1..7);
    json!({"text": bits & 1 != 0, "editor": bits & 2 != 0, "comment": bits & 4 != 0})
}

/// One line of JSON. The body is spliced in as it is, which saves escaping it again.
pub fn write(mut object: Value, body: Option<&Body>, capacity: usize) -> Vec<u8> {
    prune(&mut object);
    let mut json = String::with_capacity(capacity);
    for name in ORDER {
        let separator = if json.is_empty() { "{" } else { "," };
        if let Some(value) = object.get(name) {
            json.extend([separator, "\"", name, "\":", &value.to_string()]);
        } else if let ("article_body", Some(body)) = (name, body) {
            json.extend([separator, "\"", name, "\":"]);
            body.write(&mut json);
        }
    }
    json.push('}');
    json.into_bytes()
}

/// Drops nulls, false flags and empty arrays, as the real feed does. Says whether to keep `value`.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        Value::Object(object) => {
            object.retain(|_, field| prune(field));
            true
        }
        _ => true,
    }
}
