//! The contract's rules, written the obvious way on a JSON tree.

use std::cmp::Ordering;

use regex_automata::meta::Regex;
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value, json};
use weir::event::{Clause, Condition, Op, Path};

const TAGS: [&str; 3] = ["partition", "offset", "date_published"];

pub fn is_event(record: &[u8]) -> bool {
    let raw = std::str::from_utf8(record)
        .ok()
        .and_then(|text| serde_json::from_str::<&RawValue>(text).ok());
    raw.is_some_and(|raw| raw.get().starts_with('{'))
}

pub fn tag(mut record: Value) -> Value {
    let mut event = match record["event"].take() {
        Value::Object(members) => members,
        Value::Null => Map::new(),
        other => Map::from_iter([("value".to_owned(), other)]),
    };
    for (name, value) in
        TAGS.into_iter().zip([json!(3), json!(41), json!("2026-01-02T03:04:05.678Z")])
    {
        event.shift_remove(name);
        event.insert(name.to_owned(), value);
    }
    record["event"] = event.into();
    record
}

pub fn project(event: &Value, paths: &[Path]) -> Value {
    if paths.is_empty() {
        return event.clone();
    }
    let tags = TAGS.map(|tag| Path::parse(&format!("event.{tag}")).unwrap());
    keep(event, &paths.iter().chain(&tags).map(Path::segments).collect::<Vec<_>>()).0
}

/// The rest of a path, if the name stands for one or more of its first segments.
fn after_name<'a>(path: &'a [String], name: &str) -> Option<&'a [String]> {
    (1..=path.len()).find(|count| path[..*count].join(".") == name).map(|count| &path[count..])
}

/// What is kept of a value, and whether any path was found in it.
fn keep(value: &Value, paths: &[&[String]]) -> (Value, bool) {
    match value {
        _ if paths.iter().any(|path| path.is_empty()) => (value.clone(), true),
        Value::Object(members) => {
            let kept = members.iter().filter_map(|(name, value)| {
                let below: Vec<_> =
                    paths.iter().filter_map(|path| after_name(path, name)).collect();
                let (kept, found) = keep(value, &below);
                found.then(|| (name.clone(), kept))
            });
            let kept: Map<_, _> = kept.collect();
            (kept.clone().into(), !kept.is_empty())
        }
        Value::Array(elements) => {
            let (kept, found): (Vec<_>, Vec<_>) =
                elements.iter().map(|element| keep(element, paths)).unzip();
            (kept.into(), found.contains(&true))
        }
        _ => (Value::Null, false),
    }
}

pub fn matches(event: &Value, clauses: &[Clause]) -> bool {
    fn equality(clause: &Clause) -> Option<&Path> {
        match clause {
            Clause::Condition(condition) if condition.op == Op::Eq => Some(&condition.path),
            _ => None,
        }
    }
    clauses.iter().all(|clause| match equality(clause) {
        Some(path) => {
            clauses.iter().any(|other| equality(other) == Some(path) && is_met(event, other))
        }
        None => is_met(event, clause),
    })
}

fn is_met(event: &Value, clause: &Clause) -> bool {
    match clause {
        Clause::Condition(condition) => holds(event, condition),
        Clause::Any(clauses) => clauses.iter().any(|clause| is_met(event, clause)),
        Clause::All(clauses) => clauses.iter().all(|clause| is_met(event, clause)),
    }
}

fn holds(event: &Value, condition: &Condition) -> bool {
    let members = members_at(event, condition.path.segments());
    let wanted: Vec<Value> =
        condition.values.iter().map(|json| serde_json::from_str(json).unwrap()).collect();
    let fold = |value: &Value| match value {
        Value::String(text) if condition.ignores_case && condition.op != Op::Matches => {
            text.to_lowercase().into()
        }
        other => other.clone(),
    };
    let any = |test: &dyn Fn(&Value, &Value) -> bool| {
        members
            .iter()
            .flat_map(|member| flatten(member))
            .any(|value| wanted.iter().any(|wanted| test(&fold(value), &fold(wanted))))
    };
    let ordered = |accept: fn(Ordering) -> bool| {
        any(&|value, wanted| compare(value, wanted).is_some_and(accept))
    };
    let texts = |test: &dyn Fn(&str, &str) -> bool| {
        any(&|value, wanted| {
            value.as_str().is_some_and(|text| test(text, wanted.as_str().unwrap()))
        })
    };
    let is_equal = ordered(Ordering::is_eq)
        || (members.contains(&&Value::Null)
            && wanted.iter().any(|wanted| as_bool(wanted) == Some(false)));
    match condition.op {
        Op::Eq => is_equal,
        Op::Ne => !is_equal,
        Op::Lt => ordered(Ordering::is_lt),
        Op::Lte => ordered(Ordering::is_le),
        Op::Gt => ordered(Ordering::is_gt),
        Op::Gte => ordered(Ordering::is_ge),
        Op::Prefix => texts(&|text, wanted| text.starts_with(wanted)),
        Op::Contains => texts(&|text, wanted| text.contains(wanted)),
        Op::Matches => texts(&|text, pattern| {
            let flags = if condition.ignores_case { "(?i)" } else { "" };
            Regex::new(&format!("{flags}{pattern}")).unwrap().is_match(text)
        }),
        Op::Exists => members.iter().any(|member| !member.is_null()) == (wanted != [json!(false)]),
    }
}

/// The last member of the path in each object that the rest of it leads to; null where absent.
fn members_at<'a>(value: &'a Value, path: &[String]) -> Vec<&'a Value> {
    let mut all = Vec::new();
    for object in flatten(value).into_iter().filter_map(Value::as_object) {
        let spellings: Vec<_> = object
            .iter()
            .filter_map(|(name, value)| Some((after_name(path, name)?, value)))
            .collect();
        let mut found = Vec::new();
        for &(rest, value) in &spellings {
            found.extend(if rest.is_empty() { vec![value] } else { members_at(value, rest) });
        }
        if spellings.is_empty() && path.len() == 1 {
            found.push(&Value::Null);
        }
        // What one spelling has is not absent for the lack of another.
        if spellings.len() > 1 && found.iter().any(|member| !member.is_null()) {
            found.retain(|member| !member.is_null());
        }
        all.extend(found);
    }
    all
}

fn flatten(value: &Value) -> Vec<&Value> {
    value.as_array().map_or(vec![value], |elements| elements.iter().flat_map(flatten).collect())
}

fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    if let (Some(left), Some(right)) = (left.as_str(), right.as_str()) {
        let instant =
            |text: &str| text.parse::<jiff::Timestamp>().ok().filter(|_| is_rfc3339_shaped(text));
        return Some(
            instant(left)
                .zip(instant(right))
                .map_or(left.cmp(right), |(left, right)| left.cmp(&right)),
        );
    }
    if let (Some(left), Some(right)) = (as_bool(left), as_bool(right)) {
        return Some(left.cmp(&right));
    }
    let (left, right) = (as_number(left)?, as_number(right)?);
    let exact = |number: &Number| {
        number.as_i128().or(number
            .as_f64()
            .filter(|float| float.fract() == 0.0 && float.abs() < 1e30)
            .map(|float| float as i128))
    };
    exact(&left)
        .zip(exact(&right))
        .map(|(left, right)| left.cmp(&right))
        .or(left.as_f64().partial_cmp(&right.as_f64()))
}

/// jiff reads more of ISO 8601 than RFC 3339 has.
fn is_rfc3339_shaped(text: &str) -> bool {
    text.len() >= 20
        && [(4, b'-'), (7, b'-'), (13, b':'), (16, b':')]
            .iter()
            .all(|(at, byte)| text.as_bytes()[*at] == *byte)
}

fn as_bool(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

fn as_number(value: &Value) -> Option<Number> {
    value.as_number().cloned().or_else(|| value.as_str()?.parse().ok())
}
