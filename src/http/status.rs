//! The routes that describe weir itself.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::{Map, Value, json};

use super::json::Json;
use super::{ApiError, App};
use crate::access::{AccessError, Caller};

pub async fn alive() -> Json {
    Json(json!({"status": 200, "message": "alive"}))
}

/// The replica is ready unless all of its streams are failing, so one missing topic does not take
/// it out of service.
pub async fn ready(State(app): State<Arc<App>>) -> Result<Json, ApiError> {
    if app.shutdown.is_cancelled() {
        return Err(ApiError::unavailable("weir is shutting down"));
    }
    let health: Vec<_> = app
        .streams
        .all()
        .iter()
        .map(|stream| (stream.feed.stream.clone(), stream.feed.health()))
        .collect();
    let to_entry = |(name, health): &(String, Result<(), _>)| {
        (
            name.clone(),
            Value::from(health.as_ref().map_or_else(ToString::to_string, |()| "ok".to_owned())),
        )
    };
    let streams: Map<_, _> = health.iter().map(to_entry).collect();
    // This route is public, so with auth enabled it must not reveal stream or broker names.
    let is_private = app.access.has_auth();
    match health.first() {
        Some(_) if is_private && health.iter().all(|(_, health)| health.is_err()) => {
            Err(ApiError::unavailable("the log does not answer; weir's own log says why"))
        }
        _ if is_private => Ok(Json(json!({"status": 200, "message": "ready", "streams": {}}))),
        Some((_, Err(error))) if health.iter().all(|(_, health)| health.is_err()) => {
            Err(ApiError::unavailable(error).with("streams", streams.into()))
        }
        _ => Ok(Json(json!({"status": 200, "message": "ready", "streams": streams}))),
    }
}

/// The metrics name every stream, so the caller needs access to all streams.
pub async fn metrics(
    app: State<Arc<App>>,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse, ApiError> {
    if !caller.can_access_all_streams() {
        return Err(AccessError::Scope(
            "/metrics needs a key for all streams, or its own address (metrics_listen)".to_owned(),
        )
        .into());
    }
    Ok(render_metrics(app).await)
}

pub async fn render_metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], app.metrics.render())
}

pub async fn openapi() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/yaml")], include_str!("../../openapi.yaml"))
}
