//! Reads request bodies and path parameters, within their limits.

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use bytes::Bytes;
use encoding_rs::Encoding;
use http_body_util::BodyExt;
use serde_json::{Map, Value};

use super::ApiError;
use super::options::query;
use super::options::value::Params;
use crate::config::{Config, Size};
use crate::event::{Event, ScanErrorKind, request_json};

/// The `{stream}` of a route.
pub struct StreamName(pub String);

impl<S: Send + Sync> FromRequestParts<S> for StreamName {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        PathParams::from_request_parts(parts, state).await.map(|PathParams([name])| Self(name))
    }
}

/// The parameters in a route's path, in order.
pub struct PathParams<const N: usize>(pub [String; N]);

impl<S: Send + Sync, const N: usize> FromRequestParts<S> for PathParams<N> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let segments = Path::<Vec<String>>::from_request_parts(parts, state).await.ok();
        let segments = segments.and_then(|Path(segments)| segments.try_into().ok());
        segments.map(Self).ok_or_else(|| ApiError::not_found("a name in the path is not UTF-8"))
    }
}

/// The maximum size of a body, and the config key that sets it.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    pub size: Size,
    pub key: &'static str,
}

impl BodyLimit {
    /// Rejects a body that is compressed or declared too large. Returns its length, or 0 if
    /// unknown.
    pub fn check_headers(self, request: &Request) -> Result<usize, ApiError> {
        if request
            .headers()
            .get(header::CONTENT_ENCODING)
            .is_some_and(|encoding| encoding != "identity")
        {
            return Err(ApiError::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Content-Encoding: send the body uncompressed",
            ));
        }
        match request.body().size_hint().exact() {
            Some(length) if length > self.size.0 as u64 => Err(self.exceeded()),
            Some(length) => Ok(length as usize),
            None => Ok(0),
        }
    }

    fn exceeded(self) -> ApiError {
        ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {} ({})", self.size, self.key),
        )
    }
}

/// Reads the body, and converts UTF-16 to UTF-8. `on_progress` is called with the size read so far,
/// and can reject the request.
pub async fn read(
    request: Request,
    limit: BodyLimit,
    config: &Config,
    on_progress: impl FnMut(usize) -> Result<(), ApiError>,
) -> Result<Bytes, ApiError> {
    limit.check_headers(&request)?;
    let deadline = config.timeouts.body;
    let timed_out = |_| {
        ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body did not arrive within {deadline} (timeouts.body)"),
        )
    };
    let bytes = tokio::time::timeout(deadline.0, collect(request.into_body(), limit, on_progress))
        .await
        .map_err(timed_out)??;
    let malformed = |problem| ApiError::new(StatusCode::BAD_REQUEST, problem);
    match Encoding::for_bom(&bytes) {
        Some((encoding, bom_length)) if encoding == encoding_rs::UTF_8 => {
            Ok(bytes.slice(bom_length..))
        }
        // Windows PowerShell writes UTF-16.
        Some((encoding, bom_length)) => {
            match encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom_length..])
            {
                Some(text) => Ok(text.into_owned().into()),
                None => Err(malformed("the body is marked as UTF-16, but is not; send UTF-8")),
            }
        }
        None if bytes.starts_with(b"\x1F\x8B") => {
            Err(malformed("the body is gzip; unpack it, or send it with weir publish"))
        }
        None => Ok(bytes),
    }
}

/// Like [`read`], with `limits.request` as the limit. Every route except publishing uses it.
pub async fn read_small(request: Request, config: &Config) -> Result<Bytes, ApiError> {
    let limit = BodyLimit { size: config.limits.request, key: "limits.request" };
    read(request, limit, config, |_| Ok(())).await
}

async fn collect(
    mut body: Body,
    limit: BodyLimit,
    mut on_progress: impl FnMut(usize) -> Result<(), ApiError>,
) -> Result<Bytes, ApiError> {
    let mut bytes = Vec::with_capacity(body.size_hint().lower() as usize);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            ApiError::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}"))
        })?;
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if bytes.len() > limit.size.0 {
            return Err(limit.exceeded());
        }
        on_progress(bytes.len())?;
    }
    Ok(bytes.into())
}

/// Reads a body that is a JSON object. Returns `None` if the body is empty.
pub async fn read_object(
    request: Request,
    config: &Config,
) -> Result<Option<Map<String, Value>>, ApiError> {
    let bytes = read_small(request, config).await?;
    if bytes.trim_ascii().is_empty() {
        return Ok(None);
    }
    check_nesting(&bytes, config.limits.nesting)?;
    match request_json::parse(&bytes) {
        // A long number is parsed as an object too.
        Ok(Value::Object(object)) if bytes.trim_ascii().starts_with(b"{") => Ok(Some(object)),
        Ok(Value::Null) => Ok(Some(Map::new())),
        Ok(_) => Err(ApiError::invalid("the body must be a JSON object")),
        Err(error) if error.to_string().starts_with("recursion limit") => {
            Err(ApiError::invalid("the body is nested too deeply"))
        }
        Err(error) => Err(ApiError::malformed_json(error)),
    }
}

/// Reads parameters from the query string and the body. The body takes precedence.
pub async fn read_params(
    request: Request,
    config: &Config,
    names: &[&str],
) -> Result<Params, ApiError> {
    let mut params = query::params(request.uri().query().unwrap_or_default(), names)?;
    params.overlay(Params::new(
        read_object(request, config).await?.unwrap_or_default(),
        names,
        "member",
    )?);
    Ok(params)
}

/// Rejects JSON that is nested too deeply. Other errors are left for the parser to report.
pub fn check_nesting(json: &[u8], limit: usize) -> Result<(), ApiError> {
    match Event::scan(json, None, limit) {
        Err(error) if matches!(error.kind, ScanErrorKind::TooDeep(_)) => {
            Err(ApiError::invalid(error))
        }
        _ => Ok(()),
    }
}
