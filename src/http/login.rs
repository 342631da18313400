//! `/v1/login`, `/v1/token-refresh` and `/v1/token-revoke`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};

use super::json::Json;
use super::{ApiError, App, body, guard};
use crate::access::{ACCESS_SECONDS, IssuedTokens};

/// Values are bounded because these routes are public, and each token repeats the username.
const MAX_VALUE_BYTES: usize = 8 << 10;

pub async fn log_in(State(app): State<Arc<App>>, request: Request) -> Result<Response, ApiError> {
    let (parts, body) = request.into_parts();
    let address = guard::address(&app, &parts);
    let params = Fields::read(&app, Request::from_parts(parts, body)).await?;
    let tokens =
        app.access().log_in(params.text("username")?, params.text("password")?, address).await?;
    Ok(token_response(tokens))
}

pub async fn refresh(State(app): State<Arc<App>>, request: Request) -> Result<Response, ApiError> {
    let params = Fields::read(&app, request).await?;
    Ok(token_response(
        app.access().refresh(params.text("username")?, params.text("refresh_token")?)?,
    ))
}

pub async fn revoke(State(app): State<Arc<App>>, request: Request) -> Result<StatusCode, ApiError> {
    let token = Fields::read(&app, request).await?.text("refresh_token")?.to_owned();
    let outcome = tokio::task::spawn_blocking(move || app.access().revoke(&token)).await;
    if let Err(error) = outcome.unwrap_or_else(|error| Err(error.into())) {
        tracing::warn!(%error, "cannot store a revocation in data_dir");
        return Err(ApiError::unavailable(
            "the revocation cannot be stored; the token is still valid",
        ));
    }
    Ok(StatusCode::NO_CONTENT)
}

fn token_response(tokens: IssuedTokens) -> Response {
    let mut body = json!({"id_token": tokens.id, "access_token": tokens.access});
    if let Some(token) = tokens.refresh {
        body["refresh_token"] = token.into();
    }
    body["expires_in"] = ACCESS_SECONDS.into();
    ([(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
}

/// A body's fields. No error quotes their values.
struct Fields(Map<String, Value>);

impl Fields {
    /// Reads JSON or a form. `Content-Type` is ignored, since `curl -d` labels JSON as a form.
    async fn read(app: &App, request: Request) -> Result<Self, ApiError> {
        let bytes = body::read_small(request, &app.config).await?;
        let bytes = bytes.trim_ascii();
        if bytes.starts_with(b"{") {
            return serde_json::from_slice(bytes).map(Self).map_err(ApiError::malformed_json);
        }
        let pairs = form_urlencoded::parse(bytes);
        Ok(Self(pairs.map(|(name, value)| (name.into_owned(), value.into())).collect()))
    }

    fn text(&self, name: &str) -> Result<&str, ApiError> {
        let problem = match self.0.get(name) {
            Some(Value::String(text)) if text.len() <= MAX_VALUE_BYTES => return Ok(text),
            Some(Value::String(_)) => format!("it is over the limit of {MAX_VALUE_BYTES} bytes"),
            Some(_) => "it is not a string".to_owned(),
            None => "it is missing; send it in the body, as JSON or as a form".to_owned(),
        };
        Err(ApiError::invalid(format!("{name}: {problem}")))
    }
}
