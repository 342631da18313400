//! `/api/schema`, `/api/query` and `/api/enrich`.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::json::Json;
use super::leases::Needs;
use super::negotiate::{self, NDJSON_TYPES, quality};
use super::options::value::{self, Params};
use super::row_delivery::RowDelivery;
use super::{ApiError, App, ErrorCode, body, handover};
use crate::access::{Caller, Scope};
use crate::event::request_json;
use crate::sql::{self, OutputOptions, Param, RowFormat, Set, SqlError};

const QUERY_MEMBERS: [&str; 7] =
    ["set", "sql", "index", "tombstones", "params", "types", "escape_formulas"];
const ARROW_TYPE: &str = "application/vnd.apache.arrow.stream";

pub async fn schema(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json, ApiError> {
    let set = body::read_params(request, &app.config, &["set"]).await?.get("set", set)?;
    let tables = app.engine.tables(app.visible_streams(&caller)?, set.unwrap_or_default()).await?;
    let tables = tables
        .into_iter()
        .map(|(name, columns)| (name, columns.iter().map(describe).collect::<Value>()));
    Ok(Json(tables.collect()))
}

pub async fn query(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response, ApiError> {
    let format = format(request.headers());
    let encodings = negotiate::encodings(request.headers());
    let params = body::read_params(request, &app.config, &QUERY_MEMBERS).await?;
    let request = sql::Request {
        streams: app.visible_streams(&caller)?,
        identity: identity(&caller),
        sql: text(&params)?,
        params: params.get("params", placeholder_values)?.unwrap_or_default(),
        set: params.get("set", set)?.unwrap_or_default(),
        uses_indexes: params.get("index", value::flag)?.unwrap_or(true),
        has_tombstones: params.get("tombstones", value::flag)?.unwrap_or(false),
        output: Some(output_options(format, &params)?),
    };
    let caller_permit = app.access().connection_permit(&caller)?;
    let answer = app.engine.query(request).await?;
    let needs = Needs { caller, scope: Scope::Query, streams: answer.head.streams.clone() };
    let lease = app.lease(needs, CancellationToken::new())?;
    let mut headers = HeaderMap::new();
    let content_type = match answer.head.format {
        RowFormat::Json => "application/json",
        RowFormat::Ndjson => "application/x-ndjson; charset=utf-8",
        RowFormat::Csv => "text/csv; charset=utf-8",
        RowFormat::Arrow => ARROW_TYPE,
    };
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    let compressor = encodings.compressor(false, app.compressors.clone().try_acquire_owned().ok());
    if let Some(compressor) = &compressor {
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static(compressor.name()));
    }
    headers.insert("weir-records-planned", answer.head.records_planned.into());
    if answer.head.records_undecodable > 0 {
        headers.insert("weir-records-undecodable", answer.head.records_undecodable.into());
    }
    if answer.head.is_following {
        let streaming_headers = [
            ("cache-control", "no-cache"),
            ("x-accel-buffering", "no"),
            ("weir-emit-changes", "true"),
        ];
        for (name, value) in streaming_headers {
            headers.insert(name, HeaderValue::from_static(value));
        }
    }
    let is_following = answer.head.is_following;
    let has_heartbeat = is_following && answer.head.format == RowFormat::Ndjson;
    let heartbeat = has_heartbeat.then_some(app.config.heartbeat.0);
    let slot_wanted = app.engine.slot_wanted.clone();
    let delivery = RowDelivery {
        rows: Box::pin(answer),
        is_following,
        heartbeat,
        compressor,
        caller_permit,
        lease,
        slot_wanted,
    };
    Ok(handover::response(headers, delivery))
}

pub async fn enrich(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json, ApiError> {
    let params = body::read_params(request, &app.config, &["sql", "set"]).await?;
    let set = params.get("set", set)?;
    let sql = text(&params)?;
    // The result is valid for every set, so default to `MERGED`, which also knows the archive's
    // columns, unless an archive is unavailable.
    let streams = app.visible_streams(&caller)?;
    let is_archive_down = streams.iter().any(|stream| {
        stream.reader.archive.as_ref().is_some_and(|archive| archive.last_error().is_some())
    });
    let request = sql::Request {
        streams,
        identity: identity(&caller),
        sql: sql.clone(),
        params: sql::Params::new(),
        set: set.unwrap_or(if is_archive_down { Set::Hot } else { Set::Merged }),
        uses_indexes: true,
        has_tombstones: false,
        output: None,
    };
    let _permit = app.access().connection_permit(&caller)?;
    Ok(Json(json!({"originalSql": sql, "enrichedSql": app.engine.enrich(request).await?})))
}

fn describe(column: &sql::Column) -> Value {
    json!({"col_name": column.name, "data_type": column.type_name(), "comment": ""})
}

fn identity(caller: &Caller) -> String {
    caller.name().unwrap_or("anonymous").to_owned()
}

fn output_options(format: RowFormat, params: &Params) -> Result<OutputOptions, ApiError> {
    let has_types = params.get("types", value::flag)?.unwrap_or(false);
    if has_types && format == RowFormat::Csv {
        return Err(ApiError::invalid(
            "types: CSV has no place for them; ask for JSON, NDJSON or Arrow",
        ));
    }
    let escapes_formulas = params.get("escape_formulas", value::flag)?.unwrap_or(true);
    Ok(OutputOptions { format, has_types, escapes_formulas })
}

fn placeholder_values(value: &Value) -> Result<sql::Params, String> {
    match value {
        Value::Array(items) => (1..)
            .zip(items)
            .map(|(number, item): (u64, _)| Ok((number.to_string(), param(item)?)))
            .collect(),
        Value::Object(members) if request_json::long_number(value).is_none() => {
            members.iter().map(|(name, item)| Ok((name.clone(), param(item)?))).collect()
        }
        _ => Err("give a list for ? and $1, or an object for $name".to_owned()),
    }
}

fn param(value: &Value) -> Result<Param, String> {
    if let Some(digits) = request_json::long_number(value) {
        return Ok(Param::Number(digits.to_owned()));
    }
    Ok(match value {
        Value::Null => Param::Null,
        Value::Bool(flag) => Param::Boolean(*flag),
        Value::Number(number) => Param::Number(number.to_string()),
        Value::String(text) => Param::Text(text.clone()),
        Value::Array(items) => Param::List(items.iter().map(param).collect::<Result<_, _>>()?),
        Value::Object(_) => {
            return Err("a value cannot be an object; send its JSON as a string".to_owned());
        }
    })
}

fn text(params: &Params) -> Result<String, ApiError> {
    params
        .require("sql", value::text, "a query, such as \"SELECT * FROM articles LIMIT 10\"")
        .map(str::to_owned)
}

fn set(value: &Value) -> Result<Set, String> {
    match &*value::text(value)?.trim().to_ascii_uppercase() {
        "HOT" => Ok(Set::Hot),
        "MERGED" | "UNIFIED" => Ok(Set::Merged),
        "COLD" => Ok(Set::Cold),
        _ => Err(format!("{value} is not a set; use HOT, COLD or MERGED")),
    }
}

fn format(headers: &HeaderMap) -> RowFormat {
    let offers = NDJSON_TYPES.map(|name| (name, RowFormat::Ndjson)).into_iter();
    let offers = offers.chain([
        ("text/csv", RowFormat::Csv),
        (ARROW_TYPE, RowFormat::Arrow),
        ("application/json", RowFormat::Json),
    ]);
    let accepted = offers.filter_map(|(name, format)| {
        Some((quality(headers, header::ACCEPT, name).filter(|quality| *quality > 0.0)?, format))
    });
    accepted
        .min_by(|left, right| right.0.total_cmp(&left.0))
        .map_or(RowFormat::Json, |(_, format)| format)
}

impl From<SqlError> for ApiError {
    fn from(error: SqlError) -> Self {
        match error {
            SqlError::Log(error) => error.into(),
            SqlError::Query(error) => {
                let invalid = Self::with_code(ErrorCode::InvalidQuery, &error);
                match error.position {
                    Some((line, column)) => {
                        invalid.with("line", line.into()).with("column", column.into())
                    }
                    None => invalid,
                }
            }
            SqlError::Deadline(_) => Self::new(StatusCode::GATEWAY_TIMEOUT, error),
            SqlError::Busy(_) => Self::new(StatusCode::TOO_MANY_REQUESTS, error),
            SqlError::Engine(_) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}
