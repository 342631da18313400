//! The routes that describe weir itself.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::{Html, IntoResponse};
use serde_json::{Map, Value, json};

use super::error::Json;
use super::{ApiError, App};

pub async fn alive() -> Json {
    Json(json!({"status": 200, "message": "alive"}))
}

/// One missing topic does not take a replica with other streams out of service.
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
    let said = |(name, health): &(String, Result<(), _>)| {
        (
            name.clone(),
            Value::from(health.as_ref().map_or_else(ToString::to_string, |()| "ok".to_owned())),
        )
    };
    let streams: Map<_, _> = health.iter().map(said).collect();
    match health.first() {
        Some((_, Err(error))) if health.iter().all(|(_, health)| health.is_err()) => {
            Err(ApiError::unavailable(error).with("streams", streams.into()))
        }
        _ => Ok(Json(json!({"status": 200, "message": "ready", "streams": streams}))),
    }
}

pub async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], app.metrics.render())
}

pub async fn openapi() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/yaml")], include_str!("../../openapi.yaml"))
}

pub async fn home() -> impl IntoResponse {
    ([(header::CONTENT_SECURITY_POLICY, "default-src 'none'")], Html(include_str!("home.html")))
}
