//! `POST` and `GET /v2/{stream}`.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::body::{self, StreamName};
use super::compress::AcceptedEncodings;
use super::delivery::Delivery;
use super::leases::Needs;
use super::options::{self, RequestContext};
use super::{ApiError, App, handover, negotiate};
use crate::access::{Caller, Scope};
use crate::feed::{Chunk, Format, Opened, Options, Subscription};
use crate::streams::Stream;
use crate::topic::Gap;

pub async fn subscribe(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    StreamName(name): StreamName,
    request: Request,
) -> Result<Response, ApiError> {
    let stream = app.stream(&name)?;
    let headers = request.headers();
    let query = request.uri().query().unwrap_or_default().to_owned();
    let format = negotiate::format(headers);
    let encodings = negotiate::encodings(headers);
    let is_get = request.method() != Method::POST;
    let is_proxied = ["forwarded", "via", "x-forwarded-for", "x-real-ip"]
        .iter()
        .any(|name| headers.contains_key(*name));
    let last_event_id =
        headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
    let last_event_id = last_event_id.as_deref().filter(|id| !id.is_empty());
    let body = body::read_object(request, &app.config).await?;

    let context = RequestContext {
        stream: &name,
        last_event_id,
        format,
        control_by_default: is_get && body.is_none(),
        strict_by_default: app
            .config
            .streams
            .current()
            .get(&name)
            .is_some_and(|stream| stream.strict),
        limits: &app.config.limits,
    };
    let options = options::parse(&query, body.unwrap_or_default(), &context)?;
    if last_event_id.is_some() && options.cursor.as_ref().is_some_and(|cursor| cursor.is_end) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }

    let may_be_a_browser = options.format == Format::Sse && options.control;
    match open(&app, &caller, &stream, options, encodings, is_proxied).await {
        Err(error) if error.is_retryable() && may_be_a_browser => Ok(retry_response(&error)),
        outcome => outcome,
    }
}

/// Whether the request looks like a browser's `EventSource`. Used for errors that occur before the
/// options are parsed.
pub fn is_event_source(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).is_some_and(|accept| accept == "text/event-stream")
        && !headers.contains_key(header::CONTENT_LENGTH)
}

/// Reports a temporary error as a 200 SSE response, because browsers stop reconnecting on any other
/// status.
pub fn retry_response(error: &ApiError) -> Response {
    let mut chunk = Chunk::default();
    chunk.come_back_later(&error.message);
    (
        stream_headers(Format::Sse),
        [(header::CONNECTION, "close")],
        chunk.pieces().collect::<Vec<_>>().concat(),
    )
        .into_response()
}

async fn open(
    app: &App,
    caller: &Caller,
    stream: &Arc<Stream>,
    options: Options,
    encodings: AcceptedEncodings,
    is_proxied: bool,
) -> Result<Response, ApiError> {
    if app.shutdown.is_cancelled() {
        return Err(ApiError::unavailable("weir is shutting down"));
    }
    let caller_permit = app.access().connection_permit(caller)?;
    let _server_permit = app.subscription_permit()?;
    let needs =
        Needs { caller: caller.clone(), scope: Scope::Stream, streams: vec![stream.clone()] };
    // A child token, so that connections do not contend for the shared token's lock.
    let lease = app.lease(needs, app.shutdown.child_token())?;
    // Skip the check on a resume, which must work even if a path has since left the stream.
    if options.cursor.is_none() {
        stream.check_paths(&options.fields, &options.filter).await?;
    }

    let mut compressor = None;
    if options.compress && app.config.limits.compressors > 0 {
        let is_endless = options.until.is_none() && options.limit.is_none();
        compressor =
            encodings.compressor(is_endless, app.compressors.clone().try_acquire_owned().ok());
    }
    let is_compact = options.compact;
    let mut headers = stream_headers(options.format);
    let Opened { mut subscription, start, identity, gaps, looked_back_to, mut preamble } =
        Subscription::open(stream.feed.clone(), options).await?;
    // Over HTTP/2, nginx holds the headers back until the body's first byte.
    if is_proxied && preamble.is_empty() {
        subscription.write_heartbeat(&mut preamble);
    }
    let mut add = |name, text: &str| {
        headers
            .extend(HeaderValue::from_str(text).map(|value| (HeaderName::from_static(name), value)))
    };
    if !is_compact {
        add("weir-start-offsets", &serde_json::to_string(&start).unwrap_or_default());
    }
    if let Some(identity) = &identity {
        add("weir-identity", identity);
    }
    if let Some(time) = &looked_back_to {
        add("weir-looked-back-to", time);
    }
    if !gaps.is_empty() {
        add("weir-gap-count", &gaps.len().to_string());
        add("weir-gaps", &Gap::to_json(Gap::first_ten(&gaps)));
    }
    if let Some(compressor) = &compressor {
        add("content-encoding", compressor.name());
    }

    let delivery = Delivery {
        broadcasts: app.broadcasts.clone(),
        subscription,
        preamble,
        compressor,
        _server_permit,
        caller_permit,
        lease,
    };
    Ok(handover::response(headers, delivery))
}

fn stream_headers(format: Format) -> HeaderMap {
    let content_type = match format {
        Format::Sse => "text/event-stream; charset=utf-8",
        Format::Ndjson => "application/x-ndjson; charset=utf-8",
    };
    let headers = [
        ("content-type", content_type),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    headers
        .into_iter()
        .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
        .collect()
}
