//! Fetches one event by its position, or a page of events. They are rendered as in `/v2`.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::{
    MetadataError, Page, PageOrder, PageStep, RangeRequest, StreamSummaries, record_lag, records,
};
use crate::event::Projection;
use crate::log::{DecodeError, Offset, OffsetRanges, Partition, Record, TopicId};
use crate::streams::Stream;
use crate::topic::Selection;

pub enum PageRequest {
    First(RangeRequest, PageOrder, PageStep),
    Next(Page),
}

pub async fn event(
    stream: &Stream,
    partition: Partition,
    offset: Offset,
    projection: Projection,
) -> Result<Vec<u8>, MetadataError> {
    let topic = stream.topic.refresh().await?;
    let copy = move |record: Record| render(partition, record, &projection, usize::MAX);
    let line =
        records::read_one(stream, &topic, partition, offset, copy).await?.unwrap_or_default();
    let rest = json!({"head": {partition.to_string(): offset}, "tail": {partition.to_string(): offset.next()}, "record_lag": 0});
    Ok(object_with("event", line.trim_ascii_end(), &rest))
}

pub async fn events(
    stream: &Arc<Stream>,
    request: PageRequest,
    limit: usize,
    projection: Projection,
) -> Result<Vec<u8>, MetadataError> {
    let summaries = StreamSummaries::open(stream, None).await?;
    let mut page = match request {
        PageRequest::First(wanted, order, step) => {
            Page::first(summaries.topic.id.0, summaries.resolve(&wanted).await?, order, step)
        }
        PageRequest::Next(page) if summaries.topic.continues(TopicId(page.topic)) => page,
        PageRequest::Next(_) => {
            return Err(MetadataError::Invalid(
                "page: it is of another stream, or of an earlier topic of this name".to_owned(),
            ));
        }
    };
    let mut gaps = Vec::new();
    for cursor in &mut page.cursors {
        let from = cursor.unread.start;
        let to = summaries.topic.offsets(cursor.partition)?.start.min(cursor.unread.end);
        if from < to {
            gaps.push(
                json!({"partition": cursor.partition, "reason": "expired", "from": from, "to": to}),
            );
            cursor.unread.start = to;
        }
    }
    let pick = summaries.run_blocking(move |_, tallies| {
        let picked = page.advance(tallies, limit)?;
        page.cursors.retain(|cursor| !cursor.unread.is_empty());
        let unread: OffsetRanges =
            page.cursors.iter().map(|cursor| (cursor.partition, cursor.unread.clone())).collect();
        Ok((picked, page.token(), record_lag(&unread, tallies.processed())))
    });
    let (picked, next, lag) = pick.await?;

    let context = &stream.sidecar.context;
    let selection =
        Selection::of_records(picked.iter().copied(), summaries.progress.stride(&*context.log));
    let max_depth = context.config.limits.nesting;
    let keep = move |lines: &mut BTreeMap<_, _>, partition, record: Result<Record, DecodeError>| {
        let Ok(record) = record else { return };
        lines.extend(
            render(partition, record, &projection, max_depth)
                .map(|line| ((partition, record.offset), line)),
        );
    };
    let lines = records::read(stream, &summaries.topic, selection, BTreeMap::new(), keep).await?;

    // Compaction may have removed records since the sidecar read them.
    let lines: Vec<_> =
        picked.iter().filter_map(|position| Some(lines.get(position)?.trim_ascii_end())).collect();
    let mut rest = json!({"next": next, "record_lag": lag});
    if !gaps.is_empty() {
        rest["gaps"] = gaps.into();
    }
    Ok(object_with("events", &[b"[", &*lines.join(&b",\n"[..]), b"]"].concat(), &rest))
}

fn render(
    partition: Partition,
    record: Record,
    projection: &Projection,
    max_depth: usize,
) -> Option<Bytes> {
    Some(projection.line(&record.scan(Some(partition), max_depth).ok()?))
}

/// Adds `json` to the object `rest` under `name`. It is copied unparsed, so that numbers keep their
/// spelling.
pub(super) fn object_with(name: &str, json: &[u8], rest: &serde_json::Value) -> Vec<u8> {
    [format!("{{\"{name}\":").as_bytes(), json, b",", &rest.to_string().as_bytes()[1..], b"\n"]
        .concat()
}
