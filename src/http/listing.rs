//! Requests for a short list of objects, in Wikimedia's manner: a look-up, or a list of files.

use axum::extract::Request;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::json::RawJson;
use super::options::value::{self, Params};
use super::options::{self, filters};
use super::{ApiError, App, body, negotiate};
use crate::event::{Filter, Path};
use crate::feed::Format;

/// This much of an answer goes into the socket's buffer at once.
const FREE_BYTES: usize = 64 << 10;
const NAMES: [&str; 4] = ["fields", "filters", "limit", "format"];

pub struct ListRequest {
    pub fields: Vec<Path>,
    pub filter: Filter,
    pub is_ndjson: bool,
    pub params: Params,
}

impl ListRequest {
    /// `other_names` are the route's own options.
    pub async fn read(app: &App, request: Request, other_names: &[&str]) -> Result<Self, ApiError> {
        let accepts_ndjson = negotiate::format(request.headers()) == Format::Ndjson;
        let params =
            body::read_params(request, &app.config, &[&NAMES[..], other_names].concat()).await?;
        let limits = &app.config.limits;
        let is_ndjson = params.get("format", |format| match &*value::word(format)? {
            "ndjson" => Ok(true),
            "json" => Ok(false),
            _ => Err(format!("{format} is not a format here; use json or ndjson")),
        })?;
        Ok(Self {
            fields: params
                .get("fields", |value| options::fields(value, limits))?
                .unwrap_or_default(),
            filter: params
                .get("filters", |value| filters::parse(value, limits))?
                .unwrap_or_default(),
            is_ndjson: is_ndjson.unwrap_or(accepts_ndjson),
            params,
        })
    }
}

/// Each of the lines ends with a newline.
pub fn response(app: &App, lines: &[Bytes], is_ndjson: bool) -> Result<Response, ApiError> {
    let bytes: usize = lines.iter().map(Bytes::len).sum();
    // One that is larger than the whole budget is sent alone.
    let kib = bytes.min(app.config.memory.component_budget()).saturating_sub(FREE_BYTES) / 1024;
    let _permit = app.listing_budget.clone().try_acquire_many_owned(kib as u32).map_err(|_| {
        ApiError::unavailable(
            "answers that others have not read yet fill the memory budget; try again",
        )
    })?;
    let mut text = Vec::with_capacity(bytes + lines.len() + 3);
    if is_ndjson {
        lines.iter().for_each(|line| text.extend_from_slice(line));
        let content_type = [(header::CONTENT_TYPE, "application/x-ndjson; charset=utf-8")];
        return Ok((content_type, Bytes::from_owner(Answer { text, _permit })).into_response());
    }
    text.push(b'[');
    for (index, line) in lines.iter().enumerate() {
        if index > 0 {
            text.extend_from_slice(b",\n");
        }
        text.extend_from_slice(line.trim_ascii_end());
    }
    text.extend_from_slice(b"]\n");
    Ok(RawJson(Bytes::from_owner(Answer { text, _permit })).into_response())
}

/// Counts against the budget until the socket has taken all of it.
struct Answer {
    text: Vec<u8>,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}
