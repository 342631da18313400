//! Lists, creates, trims and deletes streams.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::body::{self, StreamName};
use super::json::Json;
use super::options::value;
use super::{ApiError, App};
use crate::access::{AccessError, Caller};
use crate::config::Span;
use crate::event::STATE_SETTINGS;
use crate::log::{self, LogError, TopicSpec};
use crate::sidecar::{Job, check_state_settings};
use crate::streams::Stream;

/// How long a listing waits for an archive that has just been opened.
const ARCHIVE_LOAD_TIMEOUT: Duration = Duration::from_secs(2);

const DISCOVERY_WAIT: Duration = Duration::from_secs(10);

const TOPIC_SETTINGS: [&str; 3] = ["partitions", "retention", "source_field"];

pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
) -> Result<Json, ApiError> {
    let streams = app.visible_streams(&caller)?;
    let entries = streams.iter().map(|stream| async move {
        match describe(stream).await {
            // One missing topic must not hide the other streams.
            Err(error @ LogError::Missing(_)) => Ok(json!({
                "name": stream.name, "topic": &*stream.topic.name,
                "partitions": 0, "start": {}, "end": {}, "error": error.to_string(),
            })),
            described => described,
        }
    });
    Ok(Json(join_all(entries).await.into_iter().collect::<Result<_, _>>()?))
}

pub async fn put(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    StreamName(name): StreamName,
    request: Request,
) -> Result<Json, ApiError> {
    let names = [&TOPIC_SETTINGS[..], &STATE_SETTINGS].concat();
    let params = body::read_params(request, &app.config, &names).await?;
    let state_settings = params.subset(&STATE_SETTINGS);
    // A key is weir's own business, so it can be put for one of Kafka's topics too.
    if state_settings.is_empty() || TOPIC_SETTINGS.iter().any(|name| params.has(name)) {
        ensure_managed(&app)?;
    }
    let limit = app.config.limits.partitions;
    let partitions = params.get("partitions", |value| {
        let count = value::count(value).ok().filter(|count| (1..=limit.into()).contains(count));
        count
            .map(|count| count as u32)
            .ok_or_else(|| format!("{value} is not a count from 1 to {limit} (limits.partitions)"))
    })?;
    let retention = params.get("retention", |value| match value.as_str() {
        Some("none") => Ok(None),
        text => Span::try_from(text.map_or_else(|| value.to_string(), str::to_owned))
            .map(|span| Some(span.0)),
    })?;
    let source_field = params.get("source_field", value::path)?;

    ensure_topic_granted(&app, &caller, &name)?;
    // Checked first and stored last, so that a request that is refused changes nothing.
    if app.streams.are_managed() && !state_settings.is_empty() {
        let stored =
            app.streams.get(&name).map(|stream| stream.sidecar.stored_state_settings(&name));
        check_state_settings(
            &app.config,
            &name,
            stored.unwrap_or_default(),
            state_settings.clone(),
        )?;
    }
    if app.streams.are_managed() {
        let streams = app.streams.clone();
        let created = name.clone();
        log::blocking(move || streams.put(&created, TopicSpec { partitions, retention })).await?;
    }
    let stream = app.stream(&name)?;
    if !state_settings.is_empty() {
        // No metadata topic must be created for a missing topic.
        stream.topic.refresh().await?;
        stream.sidecar.put_state_settings(&name, state_settings).await?;
    }
    if let Some(field) = source_field {
        stream.sidecar.set_source_field(&field).await?;
    }
    Ok(Json(describe(&stream).await?))
}

pub async fn delete_events(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    StreamName(name): StreamName,
    request: Request,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    ensure_managed(&app)?;
    let before =
        body::read_params(request, &app.config, &["before"]).await?.get("before", value::cut)?;
    let before = before.ok_or_else(|| {
        ApiError::invalid("before: give the cut to keep from, such as {\"before\": {\"0\": 12}}")
    })?;
    ensure_topic_granted(&app, &caller, &name)?;
    let streams = app.streams.clone();
    let trimmed = stream.clone();
    log::blocking(move || streams.delete_before(&trimmed, &before)).await?;
    Ok(Json(describe(&stream).await?))
}

/// Makes field discovery start again from what the log keeps.
pub async fn delete_types(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    StreamName(name): StreamName,
    request: Request,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    body::read_params(request, &app.config, &[]).await?;
    ensure_topic_granted(&app, &caller, &name)?;
    let topic = stream.topic.refresh().await?;
    stream.sidecar.restart_discovery().await?;
    let job = stream.sidecar.schema_job();
    app.shutdown
        .run_until_cancelled(stream.sidecar.wait_for_job(&job, &topic, DISCOVERY_WAIT))
        .await;
    Ok(Json(json!({"record_lag": stream.sidecar.lag(&job, &topic)})))
}

pub async fn delete(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    StreamName(name): StreamName,
    request: Request,
) -> Result<Json, ApiError> {
    let stream = app.stream(&name)?;
    // A caller who sends options here probably meant to trim the stream, not to delete it.
    let has_query = request.uri().query().is_some_and(|query| !query.is_empty());
    if has_query
        || body::read_object(request, &app.config).await?.is_some_and(|object| !object.is_empty())
    {
        return Err(ApiError::invalid(format!(
            "deleting a stream takes no options; to drop old records, use DELETE /api/streams/{name}/events"
        )));
    }
    ensure_managed(&app)?;
    log::blocking(move || {
        app.streams.delete(&stream, || ensure_topic_granted(&app, &caller, &stream.name))
    })
    .await?;
    Ok(Json(json!({"deleted": name})))
}

/// Deleting, trimming or changing a stream acts on its topic, and so on every stream of that topic.
fn ensure_topic_granted(app: &App, caller: &Caller, name: &str) -> Result<(), ApiError> {
    let topic = app.config.topic_of(name);
    let is_withheld =
        |other: &Arc<Stream>| *other.topic.name == *topic && !caller.can_access(&other.name);
    if app.streams.all().iter().any(is_withheld) {
        // Do not name the other stream: a caller learns only of those that it is granted.
        let message = format!(
            "another stream serves the topic of \"{name}\", and would be changed too; this needs a key that is granted all streams of that topic"
        );
        return Err(AccessError::Scope(message).into());
    }
    Ok(())
}

fn ensure_managed(app: &App) -> Result<(), ApiError> {
    if app.streams.are_managed() {
        return Ok(());
    }
    Err(ApiError::new(
        StatusCode::FORBIDDEN,
        "this works on the embedded log only; manage Kafka's topics with Kafka's own tools",
    ))
}

async fn describe(stream: &Stream) -> Result<Value, LogError> {
    let topic = stream.topic.refresh().await?;
    let in_log = topic.ranges();
    let mut entry = json!({
        "name": stream.name,
        "topic": &*stream.topic.name,
        "partitions": topic.partitions.count(),
        "start": in_log.starts(),
        "end": in_log.ends(),
        "clients": stream.feed.metrics.clients(),
    });
    if let Some(key) = stream.sidecar.state_key(&stream.name) {
        entry["state"] = key.settings.clone();
        entry["state"]["record_lag"] = stream.sidecar.lag(&Job::State(key), &topic).into();
    }
    if let Some(record) = stream.sidecar.scanner.last_undecodable() {
        entry["undecodable"] = json!({
            "partition": record.partition,
            "offset": record.offset,
            "kind": record.error.kind.label(),
            "cause": record.error.to_string(),
        });
    }
    let unreadable = stream.topic.faults.unreadable();
    if !unreadable.is_empty() {
        let ranges = unreadable.iter().map(|range| {
            json!({"partition": range.partition, "from": range.offsets.start, "to": range.offsets.end, "cause": range.cause})
        });
        entry["unreadable"] = ranges.collect();
    }
    if let Some(archive) = &stream.reader.archive {
        if archive.known(topic.id).is_none() && archive.last_error().is_none() {
            let _ =
                tokio::time::timeout(ARCHIVE_LOAD_TIMEOUT, archive.clone().refresh(topic.id)).await;
        }
        entry["archive"] = archive.known(topic.id).map_or_else(
            || json!({"error": "the archive has not answered yet"}),
            |archived| {
                let extent = archived.extent();
                json!({
                    "table": archived.table,
                    "start": extent.starts(),
                    "end": extent.ends(),
                    "record_lag": archived.lag(&in_log),
                    "bytes": archived.bytes,
                    "files": archived.files,
                })
            },
        );
        if let Some(error) = archive.last_error() {
            entry["archive"]["error"] = error.into();
        }
    }
    Ok(entry)
}
