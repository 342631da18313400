//! The routes under `/v2/batches` and `/v2/snapshots`.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::body::StreamName;
use super::download::{self, Download};
use super::json::RawJson;
use super::leases::Needs;
use super::listing::{self, ListRequest};
use super::options::value;
use super::{ApiError, App, realtime};
use crate::access::{Caller, Scope};
use crate::config::ARTICLES;
use crate::event::{Event, Projection};
use crate::export::{Edition, FileName, Period};

const SNAPSHOTS: &str = "snapshots";

/// What a route's path names.
#[derive(Default, Deserialize)]
pub struct Target {
    date: Option<String>,
    hour: Option<String>,
    id: Option<String>,
    chunk: Option<String>,
}

/// A stream that is itself named `snapshots` keeps its route.
pub async fn snapshots_or_stream(
    app: State<Arc<App>>,
    caller: Extension<Caller>,
    request: Request,
) -> Result<Response, ApiError> {
    if caller.can_access(SNAPSHOTS) && app.streams.get(SNAPSHOTS).is_some() {
        return realtime::subscribe(app, caller, StreamName(SNAPSHOTS.to_owned()), request).await;
    }
    list(app, caller, Target::default(), request).await
}

pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    target: Target,
    request: Request,
) -> Result<Response, ApiError> {
    let request = ListRequest::read(&app, request, &[]).await?;
    let limit =
        request.params.get("limit", value::count)?.map_or(usize::MAX, |limit| limit as usize);
    let edition = target.edition(&app, &caller).await?;
    let files = match target.id {
        Some(_) => app.exports.list_chunks(&edition, &target.file()?).await?,
        None => app.exports.list(&edition).await?,
    };
    let lines: Vec<_> =
        files.iter().filter_map(|file| render(file, &request)).take(limit).collect();
    listing::response(&app, &lines, request.is_ndjson)
}

pub async fn describe(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    target: Target,
    request: Request,
) -> Result<Response, ApiError> {
    let request = ListRequest::read(&app, request, &[]).await?;
    let file = target.file()?;
    let metadata = app.exports.describe(&target.edition(&app, &caller).await?, &file).await?;
    let line = render(&metadata, &request).ok_or_else(|| {
        ApiError::not_found(format!("\"{}\" does not match the filters", file.identifier()))
    })?;
    Ok(RawJson(line).into_response())
}

pub async fn download(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    target: Target,
    request: Request,
) -> Result<Response, ApiError> {
    let name = target.file()?;
    let permits = (app.access().download_permit(&caller)?, app.subscription_permit()?);
    let edition = target.edition(&app, &caller).await?;
    let (file, digest) = app.exports.open(&edition, &name).await?;
    let needs = Needs { caller, scope: Scope::Stream, streams: vec![edition.stream.clone()] };
    let lease = app.lease(needs, CancellationToken::new())?;
    let name = format!("{}.tar.gz", name.identifier());
    let download = Download { file, digest, name, modified_ms: edition.end_ms, permits, lease };
    download::respond(download, request.headers())
}

/// `None` if it does not match the filters.
fn render(metadata: &Value, request: &ListRequest) -> Option<Bytes> {
    let line = format!("{metadata}\n");
    let event = Event::scan(line.as_bytes(), None, usize::MAX).ok()?;
    if !request.filter.matches(&event) {
        return None;
    }
    let projection = Projection::new(&request.fields);
    // A whole line would gain an `event`.
    if projection.top_level_names().is_none() {
        return Some(line.into());
    }
    Some(projection.line(&event))
}

impl Target {
    async fn edition(&self, app: &App, caller: &Caller) -> Result<Arc<Edition>, ApiError> {
        if !caller.can_access(ARTICLES) {
            return Err(ApiError::no_stream(ARTICLES));
        }
        let stream = app.stream(ARTICLES)?;
        let Some((date, hour)) = self.date.as_ref().zip(self.hour.as_ref()) else {
            return Ok(Edition::open(stream, Period::Snapshot).await?);
        };
        let start = format!("{date}T{hour:0>2}:00:00Z").parse::<jiff::Timestamp>().map_err(|_| {
            ApiError::invalid(format!(
                "\"{date}/{hour}\" is not an hour; write the date and the hour in UTC, such as 2026-01-02/05"
            ))
        })?;
        Ok(Edition::open(stream, Period::Hour(start.as_millisecond())).await?)
    }

    /// A chunk is given by its number or its name.
    fn file(&self) -> Result<FileName, ApiError> {
        let collection = self.id.clone().unwrap_or_default();
        let Some(chunk) = &self.chunk else { return Ok(FileName { collection, chunk: None }) };
        let number = chunk.strip_prefix(&format!("{collection}_chunk_")).unwrap_or(chunk);
        let number = number.parse().map_err(|_| {
            ApiError::not_found(format!(
                "\"{chunk}\" is no chunk of \"{collection}\"; give its number or its name"
            ))
        })?;
        Ok(FileName { collection, chunk: Some(number) })
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let target = Path::from_request_parts(parts, state).await.map(|Path(target)| target);
        target.map_err(|_| ApiError::not_found("a name in the path is not UTF-8"))
    }
}
