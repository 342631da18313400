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
    let mut streams = Map::new();
    let mut errors = Vec::from_iter(app.streams.listing_error());
    let mut has_faults = !errors.is_empty();
    let mut has_healthy_stream = false;
    for stream in app.streams.all() {
        let health = stream.topic.health();
        has_healthy_stream |= health.is_ok();
        // An unreadable batch is the same on every replica, and the rest of its stream flows.
        let text = match (health, stream.topic.faults.unreadable().first()) {
            (Err(error), _) => {
                errors.push(error.clone());
                error.to_string()
            }
            (Ok(()), Some(unreadable)) => unreadable.to_string(),
            (Ok(()), None) => "ok".to_owned(),
        };
        has_faults |= text != "ok";
        streams.insert(stream.name.clone(), Value::from(text));
    }
    // This route is public, so with auth enabled it must not reveal stream or broker names.
    let is_private = app.access().has_auth();
    if let Some(first) = errors.first()
        && !has_healthy_stream
    {
        if is_private {
            return Err(ApiError::unavailable("the log does not answer; weir's own log says why"));
        }
        return Err(ApiError::unavailable(first).with("streams", streams.into()));
    }
    if is_private {
        streams.clear();
    }
    let mut answer = json!({"status": 200, "message": "ready", "streams": streams});
    if has_faults {
        answer["degraded"] = true.into();
    }
    Ok(Json(answer))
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
