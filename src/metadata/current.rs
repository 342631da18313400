//! Finds the current events with a name, which is the last member of their key.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use super::MetadataError;
use crate::event::{Filter, Projection};
use crate::log::Record;
use crate::sidecar::state::StateReader;
use crate::streams::Stream;
use crate::topic::{CacheUse, ReadFor, ReadOptions, Selection};

/// How many keys with one name are looked at.
const MAX_KEYS: usize = 10_000;
/// How many of their events are read at a time, which bounds the memory of those that match.
const MAX_STEP: usize = 16;

pub struct LookUp {
    pub name: String,
    pub filter: Filter,
    pub projection: Projection,
    pub limit: usize,
}

/// The lines of the matching events, newest first.
pub async fn look_up(stream: &Stream, request: LookUp) -> Result<Vec<Bytes>, MetadataError> {
    let sidecar = &stream.sidecar;
    let key = sidecar.require_state_key(&stream.name, "look-up by name").await?;
    let name = key.normal_name(request.name.as_bytes().into()).into_owned();
    let topic = stream.topic.refresh().await?;
    let state =
        StateReader::open(sidecar, &stream.reader, key, &topic, &topic.ranges().ends()).await?;
    let (positions, has_more_keys) = state.named(name.clone(), MAX_KEYS).await?;

    let request = Arc::new(request);
    let options = ReadOptions::new(&sidecar.context.lookup_pool, CacheUse::Bypass);
    let mut lines = Vec::new();
    let (first, rest) = positions.split_at(request.limit.min(positions.len()));
    for step in [first].into_iter().chain(rest.chunks(MAX_STEP)) {
        let request = request.clone();
        let scanner = sidecar.scanner.clone();
        let key = state.key.clone();
        let name = name.clone();
        let limit = request.limit;
        let render = move |found: &mut HashMap<_, _>, partition, record: Record| {
            // The state knows only a hash of the name.
            if let Ok(event) = scanner.scan(ReadFor::Replay, partition, &record)
                && key
                    .members(&event)
                    .and_then(|mut members| members.pop())
                    .is_some_and(|own| *own == *name)
                && request.filter.matches(&event)
            {
                found.insert((partition, record.offset), request.projection.line(&event));
            }
        };
        let selection = Selection::of_records(step.iter().copied(), 0);
        let found =
            stream.reader.read_selected(&topic, selection, &options, HashMap::new(), render);
        let mut found = found.await?;
        lines.extend(step.iter().filter_map(|position| found.remove(position)));
        if lines.len() >= limit {
            lines.truncate(limit);
            return Ok(lines);
        }
    }
    if has_more_keys {
        return Err(MetadataError::Invalid(format!(
            "over {MAX_KEYS} keys end with \"{}\", which is the limit for a look-up; use latest() in SQL",
            request.name
        )));
    }
    if lines.is_empty() {
        let which = if request.filter.is_empty() { "" } else { " that matches the filters" };
        return Err(MetadataError::NoEvent(format!(
            "\"{}\" has no current event named \"{}\"{which}",
            stream.name, request.name
        )));
    }
    Ok(lines)
}
