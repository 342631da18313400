//! Events by their place: one, or a page of them. They are rendered as `/v2` renders them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::{AskedRange, MetadataError, Order, Page, Step, Survey, record_lag, records};
use crate::event::{Event, Projection, Tags};
use crate::feed::Feed;
use crate::history::{Ranges, Selection};
use crate::log::{DecodeError, Offset, Partition, Record, Spans, TopicId};

pub enum Paging {
    First(AskedRange, Order, Step),
    Next(Page),
}

pub async fn event(
    feed: &Feed,
    partition: Partition,
    offset: Offset,
    projection: &Projection,
) -> Result<Vec<u8>, MetadataError> {
    let copied = records::read_one(feed, &*feed.describe().await?, partition, offset).await?;
    let record = Record::new(offset, copied.timestamp_ms, None, Some(&copied.value));
    let line = render(partition, record, projection, usize::MAX).unwrap_or_default();
    let rest = json!({"head": {partition.to_string(): offset}, "tail": {partition.to_string(): offset.next()}, "record_lag": 0});
    Ok(object_with("event", line.trim_ascii_end(), &rest))
}

pub async fn events(
    feed: &Arc<Feed>,
    paging: Paging,
    limit: usize,
    projection: Projection,
) -> Result<Vec<u8>, MetadataError> {
    let survey = Survey::begin(feed, None).await?;
    let mut page = match paging {
        Paging::First(wanted, order, step) => {
            Page::first(survey.topic.id.0, survey.resolve(&wanted).await?, order, step)
        }
        Paging::Next(page) if survey.topic.continues(TopicId(page.topic)) => page,
        Paging::Next(_) => {
            return Err(MetadataError::Invalid(
                "page: it is of another stream, or of an earlier topic of this name".to_owned(),
            ));
        }
    };
    let mut gaps = Vec::new();
    for lane in &mut page.lanes {
        let (from, to) =
            (lane.unread.start, survey.topic.kept(lane.partition)?.start.min(lane.unread.end));
        if from < to {
            gaps.push(
                json!({"partition": lane.partition, "reason": "expired", "from": from, "to": to}),
            );
            lane.unread.start = to;
        }
    }
    let turn = survey.work(move |_, tallies| {
        let picked = page.turn(tallies, limit)?;
        page.lanes.retain(|lane| !lane.unread.is_empty());
        let unread: Ranges =
            page.lanes.iter().map(|lane| (lane.partition, lane.unread.clone())).collect();
        Ok((picked, page.token(), record_lag(&unread, tallies.cover())))
    });
    let (picked, next, lag) = turn.await?;

    let mut wanted = BTreeMap::<Partition, Vec<_>>::new();
    picked.iter().for_each(|&(partition, offset)| {
        wanted.entry(partition).or_default().push(offset..offset.next())
    });
    let wanted =
        wanted.into_iter().map(|(partition, offsets)| (partition, Spans::from_iter(offsets)));
    let workshop = &feed.sidecar.workshop;
    let (selection, max_depth) = (
        Selection::new(wanted, survey.progress.stride(&*workshop.log)),
        workshop.config.limits.nesting,
    );
    let keep = move |lines: &mut BTreeMap<_, _>, partition, record: Result<Record, DecodeError>| {
        let Ok(record) = record else { return };
        lines.extend(
            render(partition, record, &projection, max_depth)
                .map(|line| ((partition, record.offset), line)),
        );
    };
    let lines = records::read(feed, &survey.topic, selection, BTreeMap::new(), keep).await?;

    // Compaction may have removed what the sidecar saw.
    let lines: Vec<_> =
        picked.iter().filter_map(|place| Some(lines.get(place)?.trim_ascii_end())).collect();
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
    let tags =
        Tags { partition: partition.0, offset: record.offset.0, timestamp_ms: record.timestamp_ms };
    Some(projection.line(&Event::scan(record.value?, Some(tags), max_depth).ok()?))
}

/// Puts JSON in as it is, since parsing it would change how numbers are spelled.
fn object_with(name: &str, json: &[u8], rest: &serde_json::Value) -> Vec<u8> {
    [format!("{{\"{name}\":").as_bytes(), json, b",", &rest.to_string().as_bytes()[1..], b"\n"]
        .concat()
}
