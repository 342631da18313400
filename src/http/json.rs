//! Responses whose body is JSON.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::Value;

use crate::event::request_json::json_text;

/// A JSON response that ends with a newline, for the sake of terminals.
pub struct Json(pub Value);

impl IntoResponse for Json {
    fn into_response(self) -> Response {
        RawJson(format!("{}\n", json_text(&self.0)).into()).into_response()
    }
}

/// JSON that is sent as it is.
pub struct RawJson(pub Bytes);

impl IntoResponse for RawJson {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}
