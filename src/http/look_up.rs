//! `GET` and `POST /v2/{stream}/{name}`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;

use super::body::PathParams;
use super::listing::{self, ListRequest};
use super::options::{self, value};
use super::{ApiError, App};
use crate::metadata::{self, LookUp};

const DEFAULT_LIMIT: u64 = 3;
const MAX_LIMIT: u64 = 10;

pub async fn by_name(
    State(app): State<Arc<App>>,
    PathParams([stream, name]): PathParams<2>,
    request: Request,
) -> Result<Response, ApiError> {
    let stream = app.stream(&stream)?;
    let ListRequest { fields, filter, is_ndjson, params } =
        ListRequest::read(&app, request, &["include"]).await?;
    let limit = params.get("limit", |limit| value::count_within(limit, 1..=MAX_LIMIT))?;
    let include = params.get("include", options::include_envelope)?.unwrap_or_default();
    stream.check_paths(&fields, &filter).await?;
    let limit = limit.unwrap_or(DEFAULT_LIMIT) as usize;
    let look_up = LookUp { name, filter, projection: include.projection(&fields), limit };
    listing::response(&app, &metadata::look_up(&stream, look_up).await?, is_ndjson)
}
