//! Converts a query string into the equivalent JSON body.

use axum::http::StatusCode;
use serde_json::{Map, Value};

use super::value::{self, Params};
use crate::event::request_json;
use crate::http::ApiError;

/// These may stand alone, for true.
const FLAGS: [&str; 8] =
    ["strict", "compress", "control", "compact", "latest", "tombstone", "tombstones", "types"];

/// Parses the query string, and rejects any option that is not in `names`.
pub fn params(query: &str, names: &[&str]) -> Result<Params, ApiError> {
    Params::new(parse(query)?, names, "option")
}

fn parse(query: &str) -> Result<Map<String, Value>, ApiError> {
    let mut object = Map::new();
    for pair in query.split('&') {
        let Some((name, text)) = form_urlencoded::parse(pair.as_bytes()).next() else { continue };
        if text.contains(char::REPLACEMENT_CHARACTER)
            && !pair.to_ascii_uppercase().contains("%EF%BF%BD")
        {
            return Err(ApiError::new(
                StatusCode::BAD_REQUEST,
                format!("{name}: the value is not percent-encoded UTF-8"),
            ));
        }
        // Some libraries write a list as `fields[]=a&fields[]=b`.
        let name = name.strip_suffix("[]").unwrap_or(&name);
        let value = match text.trim() {
            "" if !pair.contains('=') && FLAGS.contains(&name) => Value::Bool(true),
            // A record's key may be any text, such as the JSON that Debezium writes.
            _ if name == "key" && !text.is_empty() => Value::from(&*text),
            "" | "null" => Value::Null,
            json if json.starts_with(['{', '[']) => {
                request_json::parse(json.as_bytes()).map_err(|error| {
                    ApiError::new(
                        StatusCode::BAD_REQUEST,
                        format!("{name}: malformed JSON: {error}"),
                    )
                })?
            }
            _ => Value::from(&*text),
        };
        add(&mut object, name, value)?;
    }
    Ok(object)
}

fn add(object: &mut Map<String, Value>, name: &str, value: Value) -> Result<(), ApiError> {
    let entry = object.entry(name).or_insert(Value::Null);
    let items = match (name, value) {
        (_, Value::Null) => return Ok(()),
        // A filter's value may hold commas.
        ("filters", value @ Value::String(_)) => vec![value],
        ("filters" | "fields" | "parts" | "include", value) => value::list(&value),
        (_, value) if entry.is_null() || *entry == value => {
            *entry = value;
            return Ok(());
        }
        (_, value) => {
            return Err(ApiError::invalid(format!(
                "{name}: given twice, as {entry} and as {value}; give it once"
            )));
        }
    };
    match entry {
        Value::Array(existing) => existing.extend(items),
        _ => *entry = Value::Array(items),
    }
    Ok(())
}
