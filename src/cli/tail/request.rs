//! The options of `/v2`, as flags. The server checks their values.

use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Request {
    /// Only these tenths of the stream, such as 0,1,2 [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = |text: &str| text.trim().parse().ok().filter(|part: &u8| *part < 10).ok_or("use whole numbers from 0 to 9"))]
    parts: Vec<u8>,
    /// Start at these offsets, such as '{"3": 120}'
    #[arg(long, value_name = "JSON", value_parser = object)]
    offsets: Option<Value>,
    /// Start at a time, such as -1h or 2026-01-02T03:04:05Z, or at a map of times [default: live]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time_or_map)]
    since: Option<Value>,
    /// Start each partition at a time, such as '{"3": "-1h"}'
    #[arg(long, value_name = "JSON", value_parser = object)]
    since_per_partition: Option<Value>,
    /// Start after the event with this SSE id
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
    /// End at a time, or at "now"
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// End after this many events
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Keep only these paths, such as name,version.editor.name
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    fields: Vec<String>,
    /// PATH=VALUE (or !=, <, <=, >, >=), or a filter as JSON; may be repeated
    #[arg(long, visible_alias = "filters", value_name = "FILTER", value_parser = filters)]
    filter: Vec<Value>,
    /// Fail at a gap, rather than report it and go on
    #[arg(long)]
    strict: bool,
    /// Ask for gzip
    #[arg(long)]
    compress: bool,
}

impl Request {
    pub fn parts(&self) -> Vec<u8> {
        (0..10).filter(|part| self.parts.is_empty() || self.parts.contains(part)).collect()
    }

    pub fn selection(&self) -> Value {
        json!({"fields": self.fields, "filters": self.filter})
    }

    /// A request that returns only a cursor: for the start options if `has_start`, or else for now.
    pub fn initial_body(&self, parts: &[u8], has_start: bool) -> Value {
        let start = json!({"offsets": self.offsets, "since": self.since, "since_per_partition": self.since_per_partition, "cursor": self.cursor, "limit": 0});
        self.with_options(parts, if has_start { start } else { json!({"limit": 0}) })
    }

    pub fn resume_body(&self, parts: &[u8], cursor: &str) -> Value {
        self.with_options(parts, json!({"cursor": cursor}))
    }

    fn with_options(&self, parts: &[u8], mut body: Value) -> Value {
        let filters: Vec<_> = self.filter.iter().filter_map(Value::as_array).flatten().collect();
        let options = [
            ("parts", json!(parts)),
            ("until", json!(self.until)),
            ("fields", json!(self.fields)),
            ("filters", json!(filters)),
            // Without the flag, the stream's default holds.
            ("strict", json!(self.strict.then_some(true))),
            ("compress", json!(self.compress)),
            ("control", json!(true)),
        ];
        for (name, value) in options {
            body[name] = value;
        }
        body
    }
}

fn object(text: &str) -> Result<Value, String> {
    serde_json::from_str(text)
        .map(Value::Object)
        .map_err(|error| format!("not a JSON object such as '{{\"3\": 120}}': {error}"))
}

fn time_or_map(text: &str) -> Result<Value, String> {
    if text.trim_start().starts_with('{') { object(text) } else { Ok(text.into()) }
}

/// Parses one `--filter` into a JSON array of filters.
fn filters(text: &str) -> Result<Value, serde_json::Error> {
    match text.trim_start().chars().next() {
        Some('[') => serde_json::from_str(text),
        Some('{') => Ok(json!([serde_json::from_str::<Value>(text)?])),
        _ => Ok(json!([text])),
    }
}
