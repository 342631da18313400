//! `POST /api/streams/{stream}/events`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::body::{self, BodyLimit, StreamName};
use super::json::Json;
use super::options::{query, value};
use super::{ApiError, App};
use crate::log::{self, Headers, Partition};
use crate::streams::Routing;

/// A request header that starts with this becomes a header of each record.
pub const RECORD_HEADER_PREFIX: &str = "weir-header-";

pub async fn publish(
    State(app): State<Arc<App>>,
    StreamName(name): StreamName,
    request: Request,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    if app.config.uses_kafka() && !app.config.kafka.allow_publish {
        let advice = "publishing to Kafka is off; set kafka.allow_publish = true, or WEIR_KAFKA_ALLOW_PUBLISH=true";
        return Err(ApiError::new(StatusCode::FORBIDDEN, advice));
    }
    let routing = routing(request.uri().query().unwrap_or_default(), request.headers())?;

    let limit = BodyLimit { size: app.config.limits.publish, key: "limits.publish" };
    let busy = || {
        ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "other publish requests have filled the memory budget; try again",
        )
    };
    let declared_kib = limit.check_headers(&request)?.div_ceil(1024) as u32;
    let reservation = app.publish_budget.clone().acquire_many_owned(declared_kib);
    let mut reservation = tokio::time::timeout(app.config.timeouts.body.0, reservation)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(busy)?;
    // A body of unknown length reserves memory as it grows. It must not wait for more while it
    // holds some, or requests could block each other.
    let grow_reservation = |bytes: usize| {
        let missing_kib = bytes.div_ceil(1024).saturating_sub(reservation.num_permits()) as u32;
        reservation.merge(
            app.publish_budget.clone().try_acquire_many_owned(missing_kib).map_err(|_| busy())?,
        );
        Ok(())
    };
    let body = body::read(request, limit, &app.config, grow_reservation).await?;

    let partitions = stream.topic.refresh().await?.partitions.count();
    let accepted = log::blocking(move || {
        let _reservation = reservation;
        stream.publish(&body, &routing, partitions)
    });
    Ok(Json(json!({"accepted": accepted.await?})))
}

fn routing(query: &str, request_headers: &HeaderMap) -> Result<Routing, ApiError> {
    let params =
        query::params(query, &["partition", "key", "key_field", "time_field", "tombstone"])?;
    let is_tombstone = params.get("tombstone", value::flag)?.unwrap_or(false);
    match (params.has("key"), params.has("key_field")) {
        (true, true) => return Err(ApiError::invalid("key: give it or key_field, not both")),
        (false, false) if is_tombstone => {
            return Err(ApiError::invalid("tombstone: it needs a key; give key or key_field"));
        }
        _ => {}
    }
    let mut headers = Vec::new();
    for (name, value) in request_headers {
        if let Some(name) = name.as_str().strip_prefix(RECORD_HEADER_PREFIX) {
            Headers::append(&mut headers, name.as_bytes(), Some(value.as_bytes()));
        }
    }
    let partition = |value: &Value| {
        u32::try_from(value::count(value)?)
            .map(Partition)
            .map_err(|_| format!("{value} does not exist"))
    };
    Ok(Routing {
        partition: params.get("partition", partition)?,
        key: params.get("key", value::text)?.map(str::to_owned),
        key_field: params.get("key_field", value::path)?,
        time_field: params.get("time_field", value::path)?,
        headers: headers.into(),
        is_tombstone,
    })
}
