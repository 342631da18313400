//! The options of `/v2`, as flags. The server checks their values.

use serde_json::{Value, json};

use crate::event::request_json::{self, json_text};
use crate::event::{Condition, Op};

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
    /// PATH=VALUE (or !=, <, <=, >, >=, *=, ^=, ~=), or a filter as JSON; may be repeated.
    /// PATH=@FILE takes a value from each line of the file
    #[arg(long, visible_alias = "filters", value_name = "FILTER", value_parser = filters)]
    filter: Vec<Value>,
    /// Also send these: key, headers, tombstones, removals
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    include: Vec<String>,
    /// Of the events that are there already, leave out those that later ones have replaced
    #[arg(long)]
    latest: bool,
    /// "time" merges the partitions' backlog by timestamp
    #[arg(long, value_name = "ORDER")]
    order: Option<String>,
    /// Start with the newest N matching events, in order of time
    #[arg(long, value_name = "N")]
    last: Option<u64>,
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

    /// Whether events must come in an order that holds only within one connection.
    pub fn is_ordered(&self) -> bool {
        self.last.is_some()
            || self.order.as_ref().is_some_and(|order| order.trim().eq_ignore_ascii_case("time"))
    }

    /// Whether the run ends by itself.
    pub fn is_bounded(&self) -> bool {
        self.until.is_some() || self.limit.is_some()
    }

    /// The flags that say where to start, with their values. Empty for a live start.
    pub fn start_flags(&self) -> String {
        let text = |value: &Value| value.as_str().map_or_else(|| json_text(value), str::to_owned);
        let flags = [
            ("--cursor", self.cursor.clone()),
            ("--offsets", self.offsets.as_ref().map(text)),
            ("--last", self.last.map(|count| count.to_string())),
            ("--since-per-partition", self.since_per_partition.as_ref().map(text)),
            ("--since", self.since.as_ref().map(text)),
        ];
        let given =
            flags.into_iter().filter_map(|(flag, value)| Some(format!("{flag} {}", value?)));
        given.collect::<Vec<_>>().join(" ")
    }

    /// For the checkpoint. It matters only for its paths, so long numbers may be rounded.
    pub fn selection(&self) -> serde_json::Result<Value> {
        serde_json::from_str(&json_text(&json!({"fields": self.fields, "filters": self.filter})))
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
        // An earlier weir refuses these, so they are sent only if they are given.
        let newer = [
            ("include", (!self.include.is_empty()).then(|| json!(self.include))),
            ("latest", self.latest.then_some(json!(true))),
            ("order", self.order.as_ref().map(|order| json!(order))),
            ("last", self.last.map(Value::from)),
        ];
        for (name, value) in newer {
            if let Some(value) = value {
                body[name] = value;
            }
        }
        body
    }
}

fn object(text: &str) -> Result<Value, String> {
    let problem = "not a JSON object such as '{\"3\": 120}'";
    match request_json::parse(text.as_bytes()) {
        Ok(value) if request_json::as_object(&value).is_some() => Ok(value),
        Ok(_) => Err(problem.to_owned()),
        Err(error) => Err(format!("{problem}: {error}")),
    }
}

fn time_or_map(text: &str) -> Result<Value, String> {
    if text.trim_start().starts_with('{') { object(text) } else { Ok(text.into()) }
}

/// Parses one `--filter` into a JSON array of filters.
fn filters(text: &str) -> Result<Value, String> {
    let parse = || request_json::parse(text.as_bytes()).map_err(|error| error.to_string());
    match text.trim_start().chars().next() {
        Some('[') => parse(),
        Some('{') => Ok(json!([parse()?])),
        _ => Ok(json!([from_file(text)?.unwrap_or(text.into())])),
    }
}

/// The filter `PATH=@FILE`. `None` for any other, such as `user=@bob` where there is no such file.
fn from_file(text: &str) -> Result<Option<Value>, String> {
    let Some((field, (operator, op), value)) = Condition::split_short_form(text) else {
        return Ok(None);
    };
    let takes_list = matches!(op, Op::Eq | Op::Ne | Op::Prefix | Op::Contains | Op::Matches);
    let file = match value.strip_prefix('@') {
        Some(file) if takes_list && operator != "==" => file,
        _ => return Ok(None),
    };
    let bytes = match std::fs::read(file) {
        Ok(bytes) => bytes,
        Err(_) if !file.contains(['.', '/']) => return Ok(None),
        Err(error) => {
            return Err(format!(
                "cannot read {file}: {error}; for a value that starts with @, write {field}=={value}"
            ));
        }
    };
    let (lines, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    if has_errors {
        return Err(format!("{file} is not UTF-8"));
    }
    let values: Vec<&str> =
        lines.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect();
    if values.is_empty() {
        return Err(format!("{file} has no values; write one on each line"));
    }
    Ok(Some(json!({"field": field, "op": format!("{op:?}").to_lowercase(), "value": values})))
}
