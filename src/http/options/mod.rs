//! Parses the options of a `/v2` request from its query string and body. The `query` and `value`
//! modules are shared by all routes.

pub mod filters;
pub mod query;
pub mod value;

use std::sync::Arc;

use serde_json::{Map, Value};

use self::value::Params;
use super::ApiError;
use crate::config::Limits;
use crate::event::time::now_ms;
use crate::event::{Path, request_json};
use crate::feed::{Cursor, CursorError, Format, Include, Options, Parts};

pub const NAMES: [&str; 19] = [
    "parts",
    "offsets",
    "since",
    "since_per_partition",
    "cursor",
    "identity",
    "until",
    "limit",
    "fields",
    "filters",
    "strict",
    "compress",
    "control",
    "compact",
    "include",
    "latest",
    "order",
    "last",
    "format",
];

const TIME_NAMES: [&str; 3] = ["since", "since_per_partition", "until"];

/// What parsing needs besides the options: values from the path, the headers and the config.
pub struct RequestContext<'a> {
    pub stream: &'a str,
    pub last_event_id: Option<&'a str>,
    /// What `Accept` asks for.
    pub format: Format,
    pub control_by_default: bool,
    pub strict_by_default: bool,
    pub limits: &'a Limits,
}

pub fn parse(
    query: &str,
    body: Map<String, Value>,
    context: &RequestContext,
) -> Result<Options, ApiError> {
    let mut params = query::params(query, &NAMES)?.without_unset_times(&TIME_NAMES);
    params.overlay(Params::new(body, &NAMES, "option")?.without_unset_times(&TIME_NAMES));
    let now_ms = now_ms();
    let limits = context.limits;
    let time = |value: &Value| value::time(value, now_ms);

    let parts = Parts::new(
        params
            .get("parts", |parts| {
                value::list(parts).iter().map(part).collect::<Result<Vec<_>, _>>()
            })?
            .unwrap_or_default(),
    );
    let cursor = |text: &str| {
        Cursor::parse(text, context.stream, parts).map_err(|error| format!("the cursor {error}"))
    };
    let mut options = Options {
        now_ms,
        parts,
        cursor: match context.last_event_id {
            Some(text) => Some(
                cursor(text)
                    .map_err(|problem| ApiError::invalid(format!("Last-Event-ID: {problem}")))?,
            ),
            None => params
                .get("cursor", |value| {
                    let text = value::text(value)?;
                    if text.is_empty() { Ok(None) } else { cursor(text).map(Some) }
                })?
                .flatten(),
        },
        offsets: params.get("offsets", value::cut)?.unwrap_or_default(),
        until: params.get("until", |value| value::until(value, now_ms))?,
        limit: params.get("limit", value::count)?,
        fields: params.get("fields", |value| fields(value, limits))?.unwrap_or_default(),
        filter: Arc::new(
            params.get("filters", |value| filters::parse(value, limits))?.unwrap_or_default(),
        ),
        strict: params.get("strict", value::flag)?.unwrap_or(context.strict_by_default),
        control: params.get("control", value::flag)?.unwrap_or(context.control_by_default),
        compact: params.get("compact", value::flag)?.unwrap_or(false),
        compress: params.get("compress", value::flag)?.unwrap_or(false),
        include: params.get("include", include)?.unwrap_or_default(),
        latest: params.get("latest", value::flag)?.unwrap_or(false),
        is_ordered: params.get("order", is_time_order)?.unwrap_or(false),
        last: params.get("last", value::count)?,
        format: params.get("format", format)?.unwrap_or(context.format),
        ..Options::default()
    };
    if options.compact {
        apply_compact(&mut options, &params, context)?;
    }
    params.get("identity", |value| {
        let text = value::text(value)?.trim();
        if text.is_empty() {
            return Ok(());
        }
        if options.cursor.is_some() {
            return Err("a cursor already names its topic; send one of the two".to_owned());
        }
        options.wants_identity = true;
        if text != "any" {
            let start = Cursor::parse(text, context.stream, parts).map_err(|error| match error {
                CursorError::Damaged => "send \"any\", or the header Weir-Identity of an earlier response, unchanged".to_owned(),
                error => format!("it {error}"),
            })?;
            options.cursor = Some(start.with_offsets(&options.offsets));
        }
        Ok(())
    })?;
    params.get("since", |value| {
        if request_json::as_object(value).is_some() {
            options.since_per_partition = value::per_partition(value, time)?;
        } else {
            options.since = Some(time(value)?);
        }
        Ok(())
    })?;
    options.since_per_partition.extend(
        params
            .get("since_per_partition", |value| value::per_partition(value, time))?
            .unwrap_or_default(),
    );
    // A resume repeats its first request's times, and a relative `since` has moved on by then.
    if options.cursor.is_none() && options.offsets.is_empty() {
        let earliest = options.since_per_partition.values().copied().chain(options.since).min();
        value::check_time_order(earliest, options.until)?;
    }
    Ok(options)
}

/// Compact SSE has its ids in control events. Its client resumes with the last one as `cursor`, and
/// with the `offsets` that it has reached since.
fn apply_compact(
    options: &mut Options,
    params: &Params,
    context: &RequestContext,
) -> Result<(), ApiError> {
    if options.format == Format::Sse {
        if params.get("control", value::flag)? == Some(false) {
            return Err(ApiError::invalid(
                "compact SSE has its ids in control events; leave control out",
            ));
        }
        options.control = true;
    }
    // A browser repeats its first request's offsets with each `Last-Event-ID`.
    if context.last_event_id.is_none() {
        options.cursor = options.cursor.take().map(|cursor| cursor.with_offsets(&options.offsets));
    }
    Ok(())
}

fn part(value: &Value) -> Result<u32, String> {
    let part = value::count(value).ok().filter(|part| *part < Parts::COUNT.into());
    part.map(|part| part as u32)
        .ok_or_else(|| format!("{value} is not a part; use whole numbers from 0 to 9"))
}

fn include(value: &Value) -> Result<Include, String> {
    let mut include = Include::default();
    for item in value::list(value) {
        match &*value::word(&item)? {
            "key" => include.key = true,
            "headers" => include.headers = true,
            "tombstones" => include.tombstones = true,
            "removals" => include.removals = true,
            _ => return Err(format!("{item} is not key, headers, tombstones or removals")),
        }
    }
    Ok(include)
}

/// For a look-up, which sends only current events.
pub fn include_envelope(value: &Value) -> Result<Include, String> {
    match include(value)? {
        Include { tombstones: true, .. } | Include { removals: true, .. } => {
            Err("a look-up can include only key and headers".to_owned())
        }
        include => Ok(include),
    }
}

pub fn is_time_order(value: &Value) -> Result<bool, String> {
    match &*value::word(value)? {
        "time" => Ok(true),
        "offset" => Ok(false),
        _ => Err(format!("{value} is not an order; use offset or time")),
    }
}

fn format(value: &Value) -> Result<Format, String> {
    match &*value::word(value)? {
        "sse" => Ok(Format::Sse),
        "ndjson" => Ok(Format::Ndjson),
        _ => Err(format!("{value} is not a format; use sse or ndjson")),
    }
}

pub fn fields(value: &Value, limits: &Limits) -> Result<Vec<Path>, String> {
    let paths = value::list(value);
    if paths.len() > limits.fields {
        return Err(format!(
            "{} are over the limit of {} (limits.fields)",
            paths.len(),
            limits.fields
        ));
    }
    paths
        .iter()
        .map(|path| Path::parse_field(value::text(path)?).map_err(|error| error.to_string()))
        .collect()
}
