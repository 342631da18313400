//! Values as people write them in a config file: "64 MiB", "15s", lists and dotted keys.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "Value")]
pub struct Size(pub usize);

impl Size {
    pub const fn mib(count: usize) -> Self {
        Self(count << 20)
    }
}

impl TryFrom<Value> for Size {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let bytes = match &value {
            Value::Integer(count) => u64::try_from(*count).ok(),
            Value::String(text) => text.parse::<ByteSize>().ok().map(|size| size.as_u64()),
            _ => None,
        };
        match bytes {
            Some(bytes) => Ok(Self(usize::try_from(bytes).unwrap_or(usize::MAX))),
            None => Err(format!(
                "{value} is not a size, such as \"512 MiB\", \"2 GiB\" or a whole number of bytes"
            )),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&ByteSize(self.0 as u64).to_string().replace(".0 ", " "))
    }
}

/// A length of time, above zero and at most a century.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let allowed = Duration::from_millis(1)..=Duration::from_hours(100 * 366 * 24);
        match humantime::parse_duration(&text) {
            Ok(span) if allowed.contains(&span) => Ok(Self(span)),
            _ => Err(format!(
                "\"{text}\" is not a duration from 1ms to 100 years, such as \"15s\" or \"48h\""
            )),
        }
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}

/// Takes `"a,b"` or `["a", "b"]`.
pub fn comma_list<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let list = match Value::deserialize(input)? {
        Value::String(text) => Some(text),
        Value::Array(items) => {
            items.iter().map(Value::as_str).collect::<Option<Vec<_>>>().map(|items| items.join(","))
        }
        _ => None,
    };
    list.ok_or_else(|| D::Error::custom("expected a list of strings, or one string with commas"))
}

/// TOML reads an unquoted `sasl.username` as nested tables; this joins such keys again.
pub fn properties<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let mut flat = BTreeMap::new();
    let mut pending: Vec<(String, Value)> = toml::Table::deserialize(input)?.into_iter().collect();
    while let Some((key, value)) = pending.pop() {
        match value {
            Value::Table(table) => pending
                .extend(table.into_iter().map(|(name, value)| (format!("{key}.{name}"), value))),
            Value::String(text) => {
                flat.insert(key, text);
            }
            Value::Array(_) => {
                return Err(D::Error::custom(format!("{key} must be a string, not a list")));
            }
            other => {
                flat.insert(key, other.to_string());
            }
        }
    }
    Ok(flat)
}
