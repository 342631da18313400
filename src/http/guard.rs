//! Middleware that authenticates a request and checks that the caller may use its route.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde_json::json;
use tokio::sync::watch;

use super::json::Json;
use super::telemetry::count_refusal;
use super::{ApiError, App, ErrorCode, cors, realtime};
use crate::access::{Access, AccessError, Caller, Credentials, Scope};

const TOKEN_PARAMETER: &str = "access_token";

/// What a route requires of its callers.
#[derive(Clone, Copy)]
pub enum Requirement {
    /// Credentials are ignored.
    Public,
    /// Credentials are optional, but must be valid if given.
    OptionalCredentials,
    /// The caller needs one of these scopes, and access to the stream in the path, if any.
    AnyOf(&'static [Scope]),
}

/// The connection that a request came over.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// Whether it came while weir was at its limit of sockets, or of HTTP/2 requests.
    pub is_overflow: bool,
}

/// The caller of a request, and the scope and stream that the request needs.
struct Admission {
    caller: Caller,
    scopes: &'static [Scope],
    stream: Option<String>,
}

pub async fn authorize(
    State((app, requirement)): State<(Arc<App>, Requirement)>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let is_subscription = matches!(requirement, Requirement::AnyOf([Scope::Stream]));
    // Strip the token on every route, so that no error can quote it.
    let token = take_token(&mut parts.uri);
    let token = if is_subscription && parts.method != Method::POST { token } else { None };
    let reloads = app.access.subscribe();
    match check(&app, requirement, &mut parts, token).await {
        Ok(None) => next.run(Request::from_parts(parts, body)).await,
        Ok(Some(admission)) => tokio::select! {
            biased;
            error = admission.until_lost(reloads) => error.into_response(),
            response = next.run(Request::from_parts(parts, body)) => response,
        },
        Err(error)
            if is_subscription
                && error.is_retryable()
                && parts.method == Method::GET
                && realtime::is_event_source(&parts.headers) =>
        {
            realtime::retry_response(&error)
        }
        Err(error) => error.into_response(),
    }
}

/// `GET /api/access`.
pub async fn describe(State(app): State<Arc<App>>, Extension(caller): Extension<Caller>) -> Json {
    Json(json!({
        "identity": caller.name(),
        "scopes": caller.scopes(),
        "asks_for_key": app.access().has_auth(),
    }))
}

/// `None` for a route that needs no scope.
async fn check(
    app: &App,
    requirement: Requirement,
    parts: &mut Parts,
    token: Option<String>,
) -> Result<Option<Admission>, ApiError> {
    let is_overflow = parts.extensions.get().is_some_and(|peer: &Peer| peer.is_overflow);
    // Health checks, metrics and static files are answered from memory.
    let is_quick = (matches!(requirement, Requirement::Public) && parts.method != Method::POST)
        || parts.uri.path() == "/metrics";
    if is_overflow && !is_quick {
        let message = format!(
            "all {} sockets are taken (limits.connections, or the limit on open files)",
            app.capacity.sockets.regular
        );
        return Err(ApiError::with_code(ErrorCode::ConnectionLimit, message));
    }
    if matches!(requirement, Requirement::Public) {
        return Ok(None);
    }
    let is_write = matches!(requirement, Requirement::AnyOf([Scope::Publish | Scope::Admin]));
    if let Err(error) = cors::check(app, &parts.headers, is_write) {
        count_refusal("origin");
        return Err(error);
    }
    let credentials = match credentials(&parts.headers, token) {
        Err(_) if !app.access().has_auth() => Credentials::None,
        outcome => outcome?,
    };
    let caller = app.access().identify(credentials, address(app, parts)).await?;
    parts.extensions.insert(caller.clone());
    let Requirement::AnyOf(scopes) = requirement else { return Ok(None) };
    let parameters = RawPathParams::from_request_parts(parts, &()).await;
    let stream = parameters.iter().flatten().find(|(name, _)| *name == "stream");
    let admission = Admission { caller, scopes, stream: stream.map(|(_, name)| name.to_owned()) };
    admission.check(&app.access(), &admission.caller)?;
    Ok(Some(admission))
}

impl Admission {
    fn check(&self, access: &Access, caller: &Caller) -> Result<(), ApiError> {
        if !self.scopes.iter().any(|scope| caller.scopes().contains(scope)) {
            return Err(missing_scope(access, caller, self.scopes).into());
        }
        if let Some(stream) = &self.stream
            && !caller.can_access(stream)
        {
            count_refusal("scope");
            return Err(ApiError::no_stream(stream));
        }
        Ok(())
    }

    /// Completes if a reload takes that access away. A response that has begun is ended by its lease.
    async fn until_lost(&self, mut reloads: watch::Receiver<Arc<Access>>) -> ApiError {
        while reloads.changed().await.is_ok() {
            let access = reloads.borrow_and_update().clone();
            let Some(caller) = access.identify_again(&self.caller) else {
                return AccessError::Credentials("the key has been withdrawn".to_owned()).into();
            };
            if let Err(error) = self.check(&access, &caller) {
                return error;
            }
        }
        std::future::pending().await
    }
}

fn missing_scope(access: &Access, caller: &Caller, scopes: &[Scope]) -> AccessError {
    let scopes = scopes.iter().map(Scope::to_string).collect::<Vec<_>>().join(" or ");
    match caller.name() {
        Some(name) => AccessError::Scope(format!("\"{name}\" lacks the scope {scopes}")),
        None if access.has_auth() => AccessError::Credentials(format!(
            "this needs a key with the scope {scopes}: send Authorization: Bearer KEY, or Basic NAME:SECRET"
        )),
        None => AccessError::Scope(format!(
            "with --allow-anonymous only reading is open; configure a key with the scope {scopes} under [auth.keys]"
        )),
    }
}

fn credentials(headers: &HeaderMap, token: Option<String>) -> Result<Credentials, AccessError> {
    let header_value = headers
        .get(header::AUTHORIZATION)
        .map(|value| String::from_utf8_lossy(value.as_bytes()))
        .unwrap_or_default();
    let (scheme, rest) = header_value.trim().split_once(' ').unwrap_or((header_value.trim(), ""));
    let malformed = || {
        AccessError::Credentials(
            "Authorization: use Bearer KEY, or Basic with NAME:SECRET in base64".to_owned(),
        )
    };
    match (&*scheme.to_ascii_lowercase(), rest.trim()) {
        ("" | "bearer", "") => Ok(token.map_or(Credentials::None, Credentials::Bearer)),
        ("bearer", token) => Ok(Credentials::Bearer(token.to_owned())),
        ("basic", encoded) => {
            let pair = STANDARD_PAD_INDIFFERENT
                .decode(encoded)
                .ok()
                .and_then(|pair| String::from_utf8(pair).ok())
                .ok_or_else(malformed)?;
            // `echo key:secret | base64` encodes a trailing newline.
            let (name, secret) = pair.trim_end().split_once(':').ok_or_else(malformed)?;
            Ok(Credentials::Basic { name: name.to_owned(), secret: secret.to_owned() })
        }
        _ => Err(malformed()),
    }
}

/// Removes `access_token` from the query string, and returns its value.
fn take_token(uri: &mut Uri) -> Option<String> {
    let is_token = |pair: &&str| {
        form_urlencoded::parse(pair.as_bytes())
            .next()
            .is_some_and(|(name, _)| name == TOKEN_PARAMETER)
    };
    let (tokens, others): (Vec<_>, Vec<_>) = uri.query()?.split('&').partition(is_token);
    // A base64 key is often pasted without escaping its plus signs.
    let pair = tokens.last()?.replace('+', "%2B");
    let token = form_urlencoded::parse(pair.as_bytes()).next()?.1.into_owned();
    *uri = format!("{}?{}", uri.path(), others.join("&")).parse().unwrap_or_default();
    if token.is_empty() { None } else { Some(token) }
}

/// The client's address, from `client_address_header` or else from the socket. If the header is a
/// list, the last entry is used, because the operator's own proxy added it.
pub fn address(app: &App, parts: &Parts) -> IpAddr {
    let name = Some(&app.config.client_address_header).filter(|name| !name.is_empty());
    let forwarded = name.and_then(|name| {
        parts.headers.get_all(name).iter().next_back()?.to_str().ok()?.rsplit(',').next()
    });
    let forwarded = forwarded.map(str::trim).and_then(|text| {
        text.parse().ok().or_else(|| text.parse().ok().map(|socket: SocketAddr| socket.ip()))
    });
    forwarded
        .or_else(|| parts.extensions.get().map(|peer: &Peer| peer.address))
        .unwrap_or(IpAddr::from([0; 4]))
}

impl From<AccessError> for ApiError {
    fn from(error: AccessError) -> Self {
        let (status, reason) = match error {
            AccessError::Credentials(_) => (StatusCode::UNAUTHORIZED, "credentials"),
            AccessError::Scope(_) => (StatusCode::FORBIDDEN, "scope"),
            AccessError::TooMany(_) => (StatusCode::TOO_MANY_REQUESTS, "connections"),
            AccessError::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        count_refusal(reason);
        Self::new(status, error)
    }
}
