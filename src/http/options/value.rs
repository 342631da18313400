//! Reads single values. A string may stand for a number or a boolean, as in a query string.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::event::{Path, request_json, time};
use crate::feed::Until;
use crate::http::ApiError;
use crate::log::{Cut, Offset, Partition};
use crate::spelling::hint;

/// A request's named parameters. Unknown names are rejected, and null counts as absent.
pub struct Params(Map<String, Value>);

impl Params {
    pub fn new(
        mut object: Map<String, Value>,
        names: &[&str],
        kind: &str,
    ) -> Result<Self, ApiError> {
        if let Some(unknown) = object.keys().find(|name| !names.contains(&name.as_str())) {
            if names.is_empty() {
                return Err(ApiError::invalid(format!(
                    "unknown {kind} \"{unknown}\"; this takes none"
                )));
            }
            let hint = hint(unknown, names.iter().copied());
            let all = names.join(", ");
            return Err(ApiError::invalid(format!(
                "unknown {kind} \"{unknown}\"{hint} (known: {all})"
            )));
        }
        object.retain(|_, value| !value.is_null());
        Ok(Self(object))
    }

    /// Drops times in the year 1, which Go clients send for an unset time, also per partition.
    pub fn without_unset_times(mut self, names: &[&str]) -> Self {
        let is_unset = |value: &Value| value.as_str().is_some_and(time::is_unset);
        for name in names {
            match self.0.get_mut(*name) {
                Some(Value::Object(times)) => times.retain(|_, time| !is_unset(time)),
                Some(time) if is_unset(time) => {
                    self.0.remove(*name);
                }
                _ => {}
            }
        }
        self
    }

    /// Adds `other`, whose values take precedence.
    pub fn overlay(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Those of the parameters that are given.
    pub fn subset(&self, names: &[&str]) -> Map<String, Value> {
        let given = names.iter().filter_map(|name| self.0.get_key_value(*name));
        given.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Like `get`, for a required parameter. `wanted` describes it in the error.
    pub fn require<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a Value) -> Result<T, String>,
        wanted: &str,
    ) -> Result<T, ApiError> {
        self.get(name, read)?
            .ok_or_else(|| ApiError::invalid(format!("{name}: it is missing; give {wanted}")))
    }

    /// Parses a parameter with `read`, and prefixes any error with its name.
    pub fn get<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a Value) -> Result<T, String>,
    ) -> Result<Option<T>, ApiError> {
        self.0
            .get(name)
            .map(read)
            .transpose()
            .map_err(|problem| ApiError::invalid(format!("{name}: {problem}")))
    }
}

pub fn text(value: &Value) -> Result<&str, String> {
    value.as_str().ok_or_else(|| format!("{value} is not a string"))
}

/// One of a fixed set of words, which may be in any case.
pub fn word(value: &Value) -> Result<String, String> {
    Ok(text(value)?.trim().to_ascii_lowercase())
}

pub fn path(value: &Value) -> Result<Path, String> {
    Path::parse(text(value)?).map_err(|error| error.to_string())
}

pub fn flag(value: &Value) -> Result<bool, String> {
    match to_text(value).to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(format!("{value} is not true or false")),
    }
}

/// A whole number that fits a Kafka offset.
pub fn count(value: &Value) -> Result<u64, String> {
    let text = to_text(value);
    let number = text.strip_suffix(".0").unwrap_or(&text).parse::<i64>().ok();
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| format!("{value} is not a whole number from 0 to {}", i64::MAX))
}

pub fn count_within(value: &Value, allowed: RangeInclusive<u64>) -> Result<u64, String> {
    let out_of_range =
        || format!("{value} is not a whole number from {} to {}", allowed.start(), allowed.end());
    count(value).ok().filter(|count| allowed.contains(count)).ok_or_else(out_of_range)
}

pub fn until(value: &Value, now_ms: i64) -> Result<Until, String> {
    match value.as_str() {
        Some(text) if text.trim().eq_ignore_ascii_case("now") => Ok(Until::Now),
        _ => time(value, now_ms).map(Until::Time),
    }
}

pub fn time(value: &Value, now_ms: i64) -> Result<i64, String> {
    time::parse_bound(&to_text(value), now_ms).map_err(|error| error.to_string())
}

/// Refuses a range that ends before it starts, which would pass for one without events.
pub fn check_time_order(since_ms: Option<i64>, until: Option<Until>) -> Result<(), ApiError> {
    // `now` is exempt, since the client's clock may be ahead of the server's.
    if let (Some(since_ms), Some(Until::Time(until_ms))) = (since_ms, until)
        && since_ms > until_ms
    {
        let span = humantime::format_duration(Duration::from_millis(since_ms.abs_diff(until_ms)));
        return Err(ApiError::invalid(format!(
            "since: it is after until, by {span}; give the earlier time as since"
        )));
    }
    Ok(())
}

/// The items of an array or a comma-separated string. Any other value is a list of one.
pub fn list(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items.clone(),
        Value::String(text) => text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(Value::from)
            .collect(),
        other => vec![other.clone()],
    }
}

pub fn cut(value: &Value) -> Result<Cut, String> {
    Ok(per_partition(value, |offset| count(offset).map(Offset))?.into_iter().collect())
}

pub fn per_partition<T>(
    value: &Value,
    read: impl Fn(&Value) -> Result<T, String>,
) -> Result<BTreeMap<Partition, T>, String> {
    let entries = request_json::as_object(value).ok_or_else(|| {
        format!("{value} is not a JSON object with partitions as names, such as {{\"3\": 10}}")
    })?;
    let entry = |(name, value): (&String, &Value)| {
        let number: u64 = name
            .trim()
            .parse()
            .map_err(|_| format!("\"{name}\" is not a partition; use whole numbers from 0"))?;
        let partition = Partition(number.try_into().unwrap_or(u32::MAX));
        Ok((partition, read(value).map_err(|problem| format!("partition {number}: {problem}"))?))
    };
    entries.iter().filter(|(_, value)| !value.is_null()).map(entry).collect()
}

/// A string's text, or any other value's JSON.
pub fn to_text(value: &Value) -> String {
    value.as_str().map_or_else(|| request_json::json_text(value), |text| text.trim().to_owned())
}
