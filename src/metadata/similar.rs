//! Finds the events most similar to a given one, by looking up each of its values in an index.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::fields::value_of;
use super::{MetadataError, StreamSummaries, cuts, record_lag, records};
use crate::event::{Event, Leaf, Leaves};
use crate::log::{Offset, OffsetRanges, Partition, Record};
use crate::sidecar::index::{Index, KeyRange, Postings};
use crate::sidecar::summary::features;
use crate::sidecar::{Job, StoreError};
use crate::streams::Stream;

/// Longer shared values are truncated in the answer.
const MAX_SHOWN_BYTES: usize = 256;

/// One of the event's values, and the other events in the window that have it.
struct SharedValue<'a> {
    leaf: Leaf<'a>,
    others: Postings,
    weight: f64,
}

pub async fn similar(
    stream: &Arc<Stream>,
    partition: Partition,
    offset: Offset,
    limit: usize,
    size: u64,
) -> Result<Value, MetadataError> {
    let summaries = StreamSummaries::open(stream, Some(Job::Similar)).await?;
    let copy = |record: Record| record.value.unwrap_or_default().to_vec();
    let value = records::read_one(stream, &summaries.topic, partition, offset, copy).await?;
    let rank = summaries.run_blocking(move |summaries, tallies| {
        let index = Index::open(Job::Similar.id(), &summaries.stored)?;
        let in_log = summaries.topic.ranges();
        let mut wanted = tallies.latest(&in_log, size)?;
        wanted.values_mut().zip(in_log.values()).for_each(|(range, in_log)| range.end = in_log.end);
        let covered = wanted.iter().filter_map(|(&partition, range)| {
            let covered = index.processed.get(partition)?;
            let start = range.start.max(covered.start);
            Some((partition, start..range.end.min(covered.end).max(start)))
        });
        let covered: OffsetRanges = covered.collect();
        let count = covered.count();

        let event = Event::scan(&value, None, usize::MAX).ok();
        let leaves = event.as_ref().map(Leaves::of);
        let mut values = Vec::new();
        for (hash, leaf) in leaves.iter().flat_map(features) {
            let others = others_with(&index, hash, &covered, (partition, offset))?;
            let holders: u64 = 1 + others.values().map(|offsets| offsets.len()).sum::<u64>();
            // Inverse document frequency, kept above zero even for a value that every event has.
            values.push(SharedValue {
                leaf,
                others,
                weight: ((count + 2) as f64 / holders as f64).ln(),
            });
        }
        values.sort_by(|left, right| {
            right.weight.total_cmp(&left.weight).then(left.leaf.path.cmp(right.leaf.path))
        });

        let (from, to) = cuts(&covered);
        let similar: Value = top_matches(&values, &covered, limit)
            .into_iter()
            .map(|position| describe(&values, position))
            .collect();
        Ok(json!({
            "similar": similar,
            "window": {"from": from, "to": to, "records": count},
            "record_lag": record_lag(&wanted, &index.processed),
        }))
    });
    Ok(rank.await?)
}

fn others_with(
    index: &Index,
    hash: u64,
    window: &OffsetRanges,
    own: (Partition, Offset),
) -> Result<Postings, StoreError> {
    let keys = [KeyRange::of(&hash.to_be_bytes())];
    let mut budget = u64::MAX;
    let mut found = index.find(&keys, window, &mut budget)?.unwrap_or_default();
    for (partition, offsets) in &mut found {
        offsets.remove_range(..window[partition].start.0);
        offsets.remove_range(window[partition].end.0..);
        if *partition == own.0 {
            offsets.remove(own.1.0);
        }
    }
    Ok(found)
}

/// The positions with the highest scores, best first. In a tie, the later offset wins.
fn top_matches(
    values: &[SharedValue],
    window: &OffsetRanges,
    limit: usize,
) -> Vec<(Partition, u64)> {
    let mut top_matches = BTreeSet::new();
    for (&partition, range) in window {
        let mut scores = vec![0f32; range.start.distance_to(range.end) as usize];
        for value in values {
            let offsets = value.others.get(&partition).into_iter().flatten();
            offsets.for_each(|offset| {
                scores[(offset - range.start.0) as usize] += value.weight as f32
            });
        }
        for (index, score) in scores.into_iter().enumerate().rev().filter(|(_, score)| *score > 0.0)
        {
            // The bits of positive floats sort as the floats do.
            let key = (score.to_bits(), range.start.0 + index as u64, partition);
            if top_matches.len() < limit || top_matches.first().is_some_and(|worst| *worst < key) {
                top_matches.insert(key);
            }
            if top_matches.len() > limit {
                top_matches.pop_first();
            }
        }
    }
    top_matches.into_iter().rev().map(|(_, offset, partition)| (partition, offset)).collect()
}

fn describe(values: &[SharedValue], (partition, offset): (Partition, u64)) -> Value {
    let shared = || {
        values.iter().filter(|value| {
            value.others.get(&partition).is_some_and(|offsets| offsets.contains(offset))
        })
    };
    let score = shared().map(|value| value.weight).sum::<f64>()
        / values.iter().map(|value| value.weight).sum::<f64>();
    let shown = shared().map(|SharedValue { leaf, .. }| {
        let mut shown =
            json!({"field": String::from_utf8_lossy(leaf.path), "value": value_of(leaf.json)});
        if let Value::String(text) = &mut shown["value"]
            && text.len() > MAX_SHOWN_BYTES
        {
            text.truncate(text.floor_char_boundary(MAX_SHOWN_BYTES));
            shown["truncated"] = true.into();
        }
        shown
    });
    json!({"partition": partition, "offset": offset, "score": score, "shared": shown.collect::<Value>()})
}
