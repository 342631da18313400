//! Serves the web console, whose files are in `console/` and are built into the binary.

mod files;

use axum::http::header;
use axum::response::{IntoResponse, Response};

use super::ApiError;
use super::body::PathParams;

/// Trusted Types leave scripts no way to turn an event's text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub async fn page() -> Result<Response, ApiError> {
    file(PathParams(["index.html".to_owned()])).await
}

pub async fn file(PathParams([name]): PathParams<1>) -> Result<Response, ApiError> {
    let found = files::FILES.iter().find(|(file_name, _)| *file_name == name);
    let (_, text) =
        found.ok_or_else(|| ApiError::not_found(format!("the console has no file \"{name}\"")))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}
