//! `/api/index`.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Request, State};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::json::Json;
use super::options::value::{self, Params};
use super::{ApiError, App, body};
use crate::access::Caller;
use crate::event::schema::Occurrence;
use crate::log::{self, TopicSnapshot};
use crate::sidecar::index::Definition;
use crate::sidecar::{Job, Progress, Sidecar};
use crate::spelling::hint;
use crate::streams::Stream;

const NAMES: [&str; 4] = ["topic", "field", "transformerFunction", "wait"];
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const MAX_WAIT_SECONDS: f64 = 3600.0;
/// How long a new index waits for field discovery, to get the case of its field right.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn put(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json, ApiError> {
    let (stream, index, params) = read_request(&app, &caller, request).await?;
    let wait = params.get("wait", seconds)?.unwrap_or(DEFAULT_WAIT);
    let sidecar = &stream.sidecar;
    if let Some(expression) = index.transformer.clone() {
        let transformer = sidecar.context.transformer.clone().ok_or_else(ApiError::no_sql)?;
        log::blocking(move || transformer.check(&expression)).await?;
    }
    let topic = stream.topic.refresh().await?;
    let started = std::time::Instant::now();
    let (index, warning) = match find_index(sidecar, &index).await? {
        Some(same) if same == index => (same, None),
        _ => resolve_field_case(sidecar, &topic, index).await?,
    };
    sidecar.add_index(&index).await?;
    let job = Job::Index(index.clone());
    app.shutdown
        .run_until_cancelled(sidecar.wait_for_job(
            &job,
            &topic,
            wait.saturating_sub(started.elapsed()),
        ))
        .await;
    let mut response = json!({"record_lag": record_lag(sidecar, &index, &topic)});
    if let Some(warning) = warning {
        response["warning"] = warning.into();
    }
    Ok(Json(response))
}

pub async fn lag_of(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json, ApiError> {
    let (stream, index) = read_existing(&app, &caller, request).await?;
    let topic = stream.topic.refresh().await?;
    Ok(Json(json!({"record_lag": record_lag(&stream.sidecar, &index, &topic)})))
}

pub async fn delete(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json, ApiError> {
    let (stream, index) = read_existing(&app, &caller, request).await?;
    stream.sidecar.remove_index(&index).await?;
    Ok(Json(json!({"deleted": index_json(&stream, &index)})))
}

pub async fn list(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
) -> Result<Json, ApiError> {
    let mut streams = app.visible_streams(&caller)?;
    streams.sort_by_key(|stream| stream.topic.name.clone());
    streams.dedup_by_key(|stream| stream.topic.name.clone());
    // An unavailable topic must not fail the whole list, so it shows its last known indexes.
    let listings = streams.iter().map(|stream| async move {
        let sidecar = &stream.sidecar;
        let topic = stream.topic.refresh().await.ok();
        if topic.is_some() {
            let _ = sidecar.refresh().await;
        }
        let progress = topic.as_ref().and_then(|topic| sidecar.progress(topic));
        let entries = sidecar.indexes().into_iter().map(|index| {
            let built = progress
                .iter()
                .flat_map(|progress| &progress.indexes)
                .find(|(built, _)| *built == index);
            let mut entry = index_json(stream, &index);
            entry["record_lag"] =
                topic.as_ref().map(|topic| record_lag(sidecar, &index, topic)).into();
            entry["bytes"] = built.map_or(0, |(_, bytes)| *bytes).into();
            entry["in_config"] = sidecar.is_declared(&index).into();
            entry
        });
        entries.collect::<Vec<_>>()
    });
    Ok(Json(join_all(listings).await.into_iter().flatten().collect()))
}

async fn read_request(
    app: &App,
    caller: &Caller,
    request: Request,
) -> Result<(Arc<Stream>, Definition, Params), ApiError> {
    let params = body::read_params(request, &app.config, &NAMES).await?;
    let name = params.require("topic", value::text, "a stream's name, or its topic's")?.trim();
    let field =
        params.require("field", value::text, "a dotted path, such as \"version.editor.name\"")?;
    let index = Definition::new(field, params.get("transformerFunction", value::text)?)
        .map_err(ApiError::invalid)?;
    let all = app.visible_streams(caller)?.into_iter();
    let by_name = all.clone().find(|stream| stream.name == name);
    let by_topic = all.clone().find(|stream| *stream.topic.name == *name);
    let similar: Vec<_> = all.filter(|stream| stream.name.eq_ignore_ascii_case(name)).collect();
    let only_similar = <[_; 1]>::try_from(similar).ok().map(|[stream]| stream);
    let stream = by_name.or(by_topic).or(only_similar).ok_or_else(|| ApiError::no_stream(name))?;
    Ok((stream, index, params))
}

async fn read_existing(
    app: &App,
    caller: &Caller,
    request: Request,
) -> Result<(Arc<Stream>, Definition), ApiError> {
    let (stream, index, _) = read_request(app, caller, request).await?;
    match find_index(&stream.sidecar, &index).await? {
        Some(index) => Ok((stream, index)),
        None => Err(ApiError::not_found(format!(
            "\"{}\" has no index on {index}; GET /api/index lists those that there are",
            stream.name
        ))),
    }
}

/// Finds the index on exactly this field, or else the only one whose field differs just in case.
async fn find_index(
    sidecar: &Sidecar,
    requested: &Definition,
) -> Result<Option<Definition>, ApiError> {
    sidecar.refresh().await?;
    let all = sidecar.indexes();
    let lower = requested.field.to_string().to_lowercase();
    let similar = all.iter().filter(|index| {
        index.field.to_string().to_lowercase() == lower
            && **index == Definition { field: index.field.clone(), ..requested.clone() }
    });
    let only = <[_; 1]>::try_from(similar.collect::<Vec<_>>()).ok().map(|[index]| index);
    Ok(all.iter().find(|index| *index == requested).or(only).cloned())
}

/// Corrects the case of the index's field to match the stream's schema. An unknown field may still
/// appear later, so it gives a warning instead of an error.
async fn resolve_field_case(
    sidecar: &Sidecar,
    topic: &TopicSnapshot,
    index: Definition,
) -> Result<(Definition, Option<String>), ApiError> {
    if index.is_on_key() || index.field.is_in_envelope() {
        return Ok((index, None));
    }
    let requested = index.field.dotted();
    let is_known = |progress: &Progress| progress.schema().find(&requested) != Occurrence::Never;
    let progress = match sidecar.progress(topic) {
        Some(progress) if is_known(&progress) => None,
        _ => sidecar.wait_for_job(&sidecar.schema_job(), topic, DISCOVERY_TIMEOUT).await,
    };
    let paths = progress
        .filter(|progress| !is_known(progress))
        .map(|progress| progress.schema().paths())
        .unwrap_or_default();
    let similar: Vec<_> =
        paths.iter().filter(|path| path.to_lowercase() == requested.to_lowercase()).collect();
    match similar.as_slice() {
        [] if paths.is_empty() => Ok((index, None)),
        [] => {
            let hint = hint(&requested, paths.iter().map(String::as_str));
            Ok((index, Some(format!("no event has \"{requested}\" so far{hint}"))))
        }
        [path] => Ok((
            Definition::new(path, index.transformer.as_deref()).map_err(ApiError::invalid)?,
            None,
        )),
        [first, second, ..] => Err(ApiError::invalid(format!(
            "field: \"{requested}\" could mean \"{first}\" or \"{second}\"; write it exactly"
        ))),
    }
}

fn record_lag(sidecar: &Sidecar, index: &Definition, topic: &TopicSnapshot) -> u64 {
    sidecar.lag(&Job::Index(index.clone()), topic)
}

fn index_json(stream: &Stream, index: &Definition) -> Value {
    json!({"topic": stream.name, "field": index.field.to_string(), "transformerFunction": index.transformer})
}

fn seconds(value: &Value) -> Result<Duration, String> {
    let seconds = value::to_text(value).parse::<f64>().ok();
    let seconds = seconds.filter(|seconds| (0.0..=MAX_WAIT_SECONDS).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("{value} is not a number of seconds from 0 to {MAX_WAIT_SECONDS}"))
}
