//! The distribution of each field over a range.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{MetadataError, RangeRequest, StreamSummaries, cuts, record_lag, records};
use crate::event::{Event, Leaves, Number, walk};
use crate::log::{LogError, Offset, OffsetRanges, OffsetSet, Partition, Record};
use crate::sidecar::summary::{Block, FieldProfile, Next, PendingProfile, Profile, Tallies, Tree};
use crate::sidecar::{Job, StoreError};
use crate::streams::Stream;
use crate::topic::Selection;

/// If a range starts or ends inside blocks, up to this many bytes are read from the log. Beyond
/// that, the range is widened to whole blocks.
const MAX_EDGE_BYTES: u64 = 32 << 20;
/// The cost of reading a record, in addition to its bytes.
const RECORD_OVERHEAD: u64 = 128;

/// The part of the answer that comes from stored blocks.
#[derive(Default)]
struct Merged {
    profile: Profile,
    covered: OffsetRanges,
    /// The parts of blocks that must be read from the log.
    edges: BTreeMap<Partition, Vec<Range<Offset>>>,
    lag: u64,
}

pub async fn fields(
    stream: &Arc<Stream>,
    request: &RangeRequest,
    top: usize,
) -> Result<Value, MetadataError> {
    let summaries = StreamSummaries::open(stream, Some(Job::Profile)).await?;
    let ranges = summaries.resolve(request).await?;
    let merge = |edge_bytes| {
        let ranges = ranges.clone();
        summaries.run_blocking(move |summaries, tallies| {
            merge_blocks(summaries, tallies, &ranges, edge_bytes)
        })
    };
    let mut merged = merge(MAX_EDGE_BYTES).await?;
    let edges = match read_edges(&summaries, std::mem::take(&mut merged.edges)).await {
        // The records have expired in the meantime, so use whole blocks.
        Err(LogError::OutOfRange { .. }) => {
            merged = merge(0).await?;
            BTreeMap::new()
        }
        edges => edges?,
    };
    let describe = summaries.run_blocking(move |_, _| {
        let Merged { mut profile, covered, lag, .. } = merged;
        edges.into_values().for_each(|pending| profile.extend(pending));
        let listed: Vec<_> = profile.fields.iter().map(|(path, field)| describe(path, field, top)).collect();
        let is_truncated = profile.is_truncated;
        let (from, to) = cuts(&covered);
        Ok(json!({"fields": listed, "events": profile.events, "truncated": is_truncated, "from": from, "to": to, "record_lag": lag}))
    });
    Ok(describe.await?)
}

fn merge_blocks(
    summaries: &StreamSummaries,
    tallies: &Tallies,
    ranges: &OffsetRanges,
    mut edge_bytes: u64,
) -> Result<Merged, StoreError> {
    let tree = Tree::open::<Profile>(&Job::Profile, &summaries.stored)?;
    let mut merged = Merged { lag: record_lag(ranges, &tree.processed), ..Merged::default() };
    for (&partition, range) in ranges {
        let range = tree.clamp(partition, range);
        let mut covered = range.clone();
        tree.visit(partition, &range, &mut |node| {
            let edge = node.offsets.start.max(range.start)..node.offsets.end.min(range.end);
            if !node.is_within_range && tallies.clamp(partition, &edge) == edge {
                let totals = tallies.totals(partition, &edge)?;
                if let Some(left) =
                    edge_bytes.checked_sub(totals.bytes + RECORD_OVERHEAD * totals.records)
                {
                    edge_bytes = left;
                    let edges = merged.edges.entry(partition).or_default();
                    if totals.records > 0 {
                        edges.push(edge);
                    }
                    return Ok(Next::Skip);
                }
            }
            covered = covered.start.min(node.offsets.start)..covered.end.max(node.offsets.end);
            merged.profile.merge(Profile::decode(node.body)?);
            Ok(Next::Skip)
        })?;
        merged.covered.insert(partition, covered);
    }
    Ok(merged)
}

/// Keeps partitions apart, so that the result does not depend on the order in which they arrive.
async fn read_edges(
    summaries: &StreamSummaries,
    edges: BTreeMap<Partition, Vec<Range<Offset>>>,
) -> Result<BTreeMap<Partition, PendingProfile>, LogError> {
    let selection = Selection::new(
        edges.into_iter().map(|(partition, edges)| (partition, OffsetSet::from_iter(edges))),
        0,
    );
    let max_depth = summaries.stream.sidecar.context.config.limits.nesting;
    let gather =
        move |all: &mut BTreeMap<_, PendingProfile>, partition, record: Result<Record, _>| {
            let value = record.ok().and_then(|record| record.value);
            if let Some(event) = value.and_then(|value| Event::scan(value, None, max_depth).ok()) {
                all.entry(partition).or_default().add(&Leaves::of(&event));
            }
        };
    records::read(&summaries.stream, &summaries.topic, selection, BTreeMap::new(), gather).await
}

fn describe(path: &str, field: &FieldProfile, top: usize) -> Value {
    let kind = match (field.lengths, field.numbers, field.booleans) {
        (None, None, _) => "boolean",
        (None, Some(_), 0) if field.has_fractions => "double",
        (None, Some(_), 0) => "bigint",
        _ => "string",
    };
    let mut answer = json!({
        "path": path, "type": kind, "count": field.events,
        "distinct": null, "min": null, "max": null, "top": [], "quantiles": null,
    });
    if let Some(lengths) = field.lengths {
        answer["length"] = json!({"min": lengths.min, "max": lengths.max, "mean": lengths.sum as f64 / lengths.count as f64});
    }
    if field.is_long_text() {
        return answer;
    }

    let (distinct, is_exact) = field.distinct();
    let frequent = field.frequent.top();
    answer["distinct"] = distinct.into();
    answer["top"] = frequent
        .iter()
        .take(top)
        .map(|(json, count)| json!({"value": value_of(json), "count": count}))
        .collect();
    (answer["min"], answer["max"]) = match (&field.texts, field.numbers) {
        (Some((min, max)), _) => {
            (String::from_utf8_lossy(min).into(), String::from_utf8_lossy(max).into())
        }
        (None, Some((min, max))) => (min.canonical().into(), max.canonical().into()),
        (None, None) => {
            let flags = || frequent.iter().filter_map(|(json, _)| value_of(json).as_bool());
            (flags().min().into(), flags().max().into())
        }
    };
    let sorted = field.quantiles.sorted();
    if let Some((min, max)) = field.numbers {
        // Quantiles are kept as doubles, which may round a large integer out of the range.
        let exact = |value| {
            [min, max]
                .into_iter()
                .find(|bound| bound.to_f64() == value)
                .unwrap_or(Number::Float(value))
        };
        let at =
            |fraction| sorted.quantile(fraction).map(|value| Value::from(exact(value).canonical()));
        answer["quantiles"] = json!({"p50": at(0.5), "p90": at(0.9), "p99": at(0.99)});
    }
    answer["error"] = json!({
        "distinct": if is_exact { 0.0 } else { FieldProfile::DISTINCT_ERROR },
        "top": field.frequent.error,
        "quantiles": sorted.rank_error(),
    });
    answer
}

/// Converts the JSON of a stored string, number or boolean.
pub(super) fn value_of(json: &[u8]) -> Value {
    match json.first() {
        Some(b'"') => String::from_utf8_lossy(&walk::unquote(json)).into(),
        Some(first @ (b't' | b'f')) => (*first == b't').into(),
        _ => Number::read(json).canonical().into(),
    }
}
