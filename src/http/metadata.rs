//! The routes under `/api/streams/{stream}` that say what a stream holds.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Uri;
use serde_json::{Value, json};

use super::body::{self, PathParams, StreamName};
use super::json::{Json, RawJson};
use super::options::value::{self, Params};
use super::options::{self, query};
use super::{ApiError, App};
use crate::config::Span;
use crate::event::time::now_ms;
use crate::event::{Filter, Projection, request_json};
use crate::log::{Offset, Partition};
use crate::metadata::{self, Page, PageOrder, PageRequest, PageStep, RangeRequest};
use crate::streams::Stream;

const RANGE: [&str; 4] = ["since", "until", "from", "to"];
const MAX_RANGES: usize = 1000;
const MAX_PAGE: u64 = 10_000;
const MAX_SIMILAR: u64 = 1000;
const MAX_TOP: u64 = 256;

pub async fn stats(
    State(app): State<Arc<App>>,
    StreamName(name): StreamName,
    request: Request,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    let names = [&RANGE[..], &["interval", "ranges"]].concat();
    let params = body::read_params(request, &app.config, &names).await?;
    let interval_ms = params.get("interval", |value| match step(value) {
        Ok(PageStep::Millis(span)) => Ok(span),
        _ => Err(format!("{value} is not a duration such as \"15m\" or \"1h\"")),
    })?;
    let ranges = match params.get("ranges", ranges)? {
        Some(_) if RANGE.iter().any(|name| params.has(name)) => {
            return Err(ApiError::invalid(
                "ranges: give it alone, with since, until, from or to inside each range",
            ));
        }
        Some(ranges) => ranges,
        None => vec![range(&params)?],
    };
    Ok(Json(metadata::stats(&stream, &ranges, interval_ms).await?))
}

pub async fn fields(
    State(app): State<Arc<App>>,
    StreamName(name): StreamName,
    uri: Uri,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    let params = query_params(&uri, &[&RANGE[..], &["top"]].concat())?;
    let top = params.get("top", |value| value::count_within(value, 0..=MAX_TOP))?.unwrap_or(20);
    Ok(Json(metadata::fields(&stream, &range(&params)?, top as usize).await?))
}

pub async fn sources(
    State(app): State<Arc<App>>,
    StreamName(name): StreamName,
    uri: Uri,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    let params = query_params(&uri, &RANGE)?;
    Ok(Json(metadata::sources(&stream, &range(&params)?).await?))
}

pub async fn cut(
    State(app): State<Arc<App>>,
    StreamName(name): StreamName,
    uri: Uri,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    let time = query_params(&uri, &["time"])?.get("time", |value| value::time(value, now_ms()))?;
    let time = time.ok_or_else(|| {
        ApiError::invalid("time: give one, such as ?time=-15m or ?time=2026-01-02T03:04:05Z")
    })?;
    Ok(Json(metadata::cut(&stream, time).await?))
}

pub async fn events(
    State(app): State<Arc<App>>,
    StreamName(name): StreamName,
    uri: Uri,
) -> Result<RawJson, ApiError> {
    let stream = app.stream(&name)?;
    let params =
        query_params(&uri, &[&RANGE[..], &["order", "step", "limit", "page", "fields"]].concat())?;
    let page = params.get("page", |value| {
        Page::parse(value::text(value)?)
            .ok_or_else(|| "it is damaged; send the last answer's next as it came".to_owned())
    })?;
    let is_by_time = params.get("order", options::is_time_order)?.unwrap_or(false);
    let first = PageRequest::First(
        range(&params)?,
        if is_by_time { PageOrder::Time } else { PageOrder::Offset },
        params.get("step", step)?.unwrap_or(PageStep::Offsets(1)),
    );
    let limit =
        params.get("limit", |value| value::count_within(value, 1..=MAX_PAGE))?.unwrap_or(100);
    let projection = projection(&app, &stream, &params).await?;
    Ok(RawJson(
        metadata::events(
            &stream,
            page.map_or(first, PageRequest::Next),
            limit as usize,
            projection,
        )
        .await?
        .into(),
    ))
}

pub async fn event(
    State(app): State<Arc<App>>,
    PathParams([name, partition, offset]): PathParams<3>,
    uri: Uri,
) -> Result<RawJson, ApiError> {
    let stream = app.stream(&name)?;
    let (partition, offset) = parse_position(partition, offset)?;
    let projection = projection(&app, &stream, &query_params(&uri, &["fields"])?).await?;
    Ok(RawJson(metadata::event(&stream, partition, offset, projection).await?.into()))
}

pub async fn record(
    State(app): State<Arc<App>>,
    PathParams([name, partition, offset]): PathParams<3>,
    uri: Uri,
) -> Result<RawJson, ApiError> {
    let stream = app.stream(&name)?;
    let (partition, offset) = parse_position(partition, offset)?;
    query_params(&uri, &[])?;
    Ok(RawJson(metadata::raw_record(&stream, partition, offset).await?.into()))
}

pub async fn similar(
    State(app): State<Arc<App>>,
    PathParams([name, partition, offset]): PathParams<3>,
    uri: Uri,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    let (partition, offset) = parse_position(partition, offset)?;
    let params = query_params(&uri, &["limit", "window"])?;
    let max_window = app.config.sidecar.similar_window;
    if max_window == 0 {
        return Err(ApiError::invalid("similar events are off, since sidecar.similar_window is 0"));
    }
    let limit =
        params.get("limit", |value| value::count_within(value, 1..=MAX_SIMILAR))?.unwrap_or(10);
    let window = params.get("window", |value| {
        value::count_within(value, 1..=max_window)
            .map_err(|problem| format!("{problem} (sidecar.similar_window)"))
    })?;
    let window = window.unwrap_or(max_window);
    Ok(Json(metadata::similar(&stream, partition, offset, limit as usize, window).await?))
}

pub async fn get_value(
    State(app): State<Arc<App>>,
    PathParams([name, key]): PathParams<2>,
) -> Result<RawJson, ApiError> {
    let value = app.stream(&name)?.sidecar.application_value(&key).await?;
    value
        .map(RawJson)
        .ok_or_else(|| ApiError::not_found(format!("\"{name}\" has no metadata under \"{key}\"")))
}

pub async fn put_value(
    State(app): State<Arc<App>>,
    PathParams([name, key]): PathParams<2>,
    request: Request,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    let value = body::read_small(request, &app.config).await?;
    body::check_nesting(&value, app.config.limits.nesting)?;
    serde_json::from_slice::<&serde_json::value::RawValue>(&value)
        .map_err(ApiError::malformed_json)?;
    // Check that the topic exists, so that no metadata topic is created for a missing one.
    stream.topic.refresh().await?;
    stream.sidecar.set_application_value(&key, Some(value)).await?;
    Ok(Json(json!({"stored": key})))
}

pub async fn delete_value(
    state: State<Arc<App>>,
    PathParams([name, key]): PathParams<2>,
) -> Result<Json, ApiError> {
    let stream = state.stream(&name)?;
    get_value(state, PathParams([name, key.clone()])).await?;
    stream.sidecar.set_application_value(&key, None).await?;
    Ok(Json(json!({"deleted": key})))
}

fn query_params(uri: &Uri, names: &[&str]) -> Result<Params, ApiError> {
    query::params(uri.query().unwrap_or_default(), names)
}

fn range(params: &Params) -> Result<RangeRequest, ApiError> {
    let now_ms = now_ms();
    let range = RangeRequest {
        since: params.get("since", |value| value::time(value, now_ms))?,
        until: params.get("until", |value| value::until(value, now_ms))?,
        from: params.get("from", value::cut)?,
        to: params.get("to", value::cut)?,
    };
    // A later page repeats the first one's times, and a relative `since` has moved on by then.
    if !params.has("page") {
        value::check_time_order(range.since, range.until)?;
    }
    Ok(range)
}

fn ranges(value: &Value) -> Result<Vec<RangeRequest>, String> {
    let items = value.as_array().ok_or_else(|| {
        format!("{value} is not a list such as [{{\"from\": {{\"0\": 5}}, \"to\": {{\"0\": 9}}}}]")
    })?;
    if items.len() > MAX_RANGES {
        return Err(format!("{} are over the limit of {MAX_RANGES}", items.len()));
    }
    let read = |item: &Value| {
        let object = request_json::as_object(item)
            .ok_or_else(|| format!("{item} is not an object with from and to"))?;
        Params::new(object.clone(), &RANGE, "member")
            .and_then(|params| range(&params))
            .map_err(|error| error.message)
    };
    items.iter().map(read).collect()
}

fn step(value: &Value) -> Result<PageStep, String> {
    // Lower-cased, because the parser would read a capital M as months.
    let span = || Span::try_from(value.as_str()?.trim().to_ascii_lowercase()).ok();
    let step = value::count(value).ok().filter(|count| *count > 0).map(PageStep::Offsets);
    step.or_else(|| span().map(|span| PageStep::Millis(span.0.as_millis() as i64))).ok_or_else(
        || format!("{value} is neither a number of offsets from 1 nor a duration such as \"15m\""),
    )
}

fn parse_position(partition: String, offset: String) -> Result<(Partition, Offset), ApiError> {
    let number = |name, text: String| {
        value::count(&text.into())
            .map_err(|problem| ApiError::invalid(format!("{name}: {problem}")))
    };
    Ok((
        Partition(number("partition", partition)?.try_into().unwrap_or(u32::MAX)),
        Offset(number("offset", offset)?),
    ))
}

async fn projection(app: &App, stream: &Stream, params: &Params) -> Result<Projection, ApiError> {
    let paths = params
        .get("fields", |value| options::fields(value, &app.config.limits))?
        .unwrap_or_default();
    stream.check_paths(&paths, &Filter::default()).await?;
    Ok(Projection::new(&paths))
}
