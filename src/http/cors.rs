//! Blocks web pages from other origins, unless they are listed in `cors_origins`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::publish::RECORD_HEADER_PREFIX;
use super::{ApiError, App};

const EXPOSED: &str = "Weir-Start-Offsets, Weir-Identity, Weir-Gaps, Weir-Gap-Count, Weir-Looked-Back-To, Weir-Records-Planned, Weir-Records-Undecodable, Weir-Emit-Changes, Retry-After, Accept-Ranges, Content-Range, ETag";
const ALLOWED: &str = "Authorization, Cache-Control, Content-Type, Last-Event-ID, If-Range, Range";
const PREFLIGHT: [(&str, &str); 2] = [
    ("access-control-allow-methods", "GET, POST, PUT, DELETE"),
    ("access-control-max-age", "7200"),
];

/// Middleware that answers preflight requests and adds the CORS headers.
pub async fn middleware(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let origin = request.headers().get(header::ORIGIN).cloned();
    let allowed = origin.filter(|origin| is_allowed(&app, text(origin)) || is_allowed(&app, "*"));
    let is_preflight = request.method() == Method::OPTIONS
        && request.headers().contains_key(header::ACCESS_CONTROL_REQUEST_METHOD);
    let mut response = match (is_preflight, &allowed) {
        (true, Some(_)) => {
            let allowed_headers =
                [("access-control-allow-headers", allowed_headers(request.headers()))];
            (StatusCode::NO_CONTENT, PREFLIGHT, allowed_headers).into_response()
        }
        (true, None) => cross_origin_error().into_response(),
        (false, _) => next.run(request).await,
    };
    let headers = response.headers_mut();
    if !app.config.cors_origins.is_empty() {
        headers.append(header::VARY, HeaderValue::from_static("Origin"));
    }
    if let Some(origin) = allowed {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
    }
    response
}

/// Rejects cross-origin writes, since browsers send some of them without a preflight request.
pub fn check(app: &App, headers: &HeaderMap, is_write: bool) -> Result<(), ApiError> {
    let get = |name: &str| headers.get(name).map(text);
    let host = get("host").unwrap_or_default();
    let matches_host = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
    };
    // DNS rebinding: a page can resolve its own name to 127.0.0.1, and then looks same-origin.
    let is_browser = get("user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"));
    if is_browser
        && app.access().allows_anonymous_admin()
        && !is_local(host)
        && !allowed_origins(app).any(matches_host)
    {
        let advice = format!(
            "without auth, browsers must reach weir as localhost or by its address; to use \"{host}\", name its origin in cors_origins, or pass --allow-anonymous"
        );
        return Err(ApiError::new(StatusCode::FORBIDDEN, advice));
    }
    // Prefer `Sec-Fetch-Site`, because a proxy may have rewritten `Host`.
    let is_same_origin =
        |origin| get("sec-fetch-site").map_or(matches_host(origin), |site| site == "same-origin");
    match get("origin") {
        Some(origin) if is_write && !is_same_origin(origin) && !is_allowed(app, origin) => {
            Err(cross_origin_error())
        }
        _ => Ok(()),
    }
}

/// With the record headers that a page wants to publish.
fn allowed_headers(headers: &HeaderMap) -> String {
    let requested = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).map_or("", text);
    let of_records =
        requested.split(',').map(str::trim).filter(|name| name.starts_with(RECORD_HEADER_PREFIX));
    std::iter::once(ALLOWED).chain(of_records).collect::<Vec<_>>().join(", ")
}

fn allowed_origins(app: &App) -> impl Iterator<Item = &str> {
    app.config.cors_origins.split(',').map(|origin| origin.trim().trim_end_matches('/'))
}

fn is_allowed(app: &App, origin: &str) -> bool {
    !origin.is_empty() && allowed_origins(app).any(|allowed| allowed.eq_ignore_ascii_case(origin))
}

fn is_local(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .map_or(host, |(name, _)| name)
        .to_ascii_lowercase();
    name == "localhost"
        || name.ends_with(".localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

fn cross_origin_error() -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, "the page is on another origin; name that in cors_origins")
}

fn text(value: &HeaderValue) -> &str {
    value.to_str().unwrap_or_default()
}
