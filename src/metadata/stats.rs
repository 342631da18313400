//! Exact totals of ranges: all together, by partition, over time and by source.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{MetadataError, RangeRequest, StreamSummaries, cuts, record_lag};
use crate::event::time::format_millis;
use crate::log::Partition;
use crate::sidecar::Job;
use crate::sidecar::summary::{SourceTotals, Sources, Totals};
use crate::streams::Stream;

const MAX_INTERVALS: usize = 10_000;
const MAX_LISTED_SOURCES: usize = 10_000;

/// Totals over the ranges. A record counts once for each range that it is in.
pub async fn stats(
    stream: &Arc<Stream>,
    request: &[RangeRequest],
    interval_ms: Option<i64>,
) -> Result<Value, MetadataError> {
    let summaries = StreamSummaries::open(stream, None).await?;
    let mut all = Vec::new();
    for request in request {
        all.push(summaries.resolve(request).await?);
    }
    let single_range_cuts = match all.as_slice() {
        [ranges] => Some(cuts(ranges)),
        _ => None,
    };
    let count = summaries.run_blocking(move |_, tallies| {
        let mut partitions = BTreeMap::<Partition, Totals>::new();
        let mut timeline = BTreeMap::new();
        for (&partition, range) in all.iter().flatten() {
            partitions.entry(partition).or_default().add(tallies.totals(partition, range)?);
            if let Some(interval_ms) = interval_ms {
                tallies.add_to_timeline(
                    partition,
                    range,
                    interval_ms,
                    &mut timeline,
                    MAX_INTERVALS,
                )?;
            }
        }
        let lag: u64 = all.iter().map(|ranges| record_lag(ranges, tallies.processed())).sum();
        Ok((partitions, timeline, lag))
    });
    let (partitions, timeline, lag) = count.await?;

    let mut sum = Totals::default();
    partitions.values().for_each(|totals| sum.add(*totals));
    let mut answer = describe(sum);
    answer["partitions"] = partitions
        .into_iter()
        .map(|(partition, totals)| (partition.to_string(), describe(totals)))
        .collect();
    if let Some(interval_ms) = interval_ms {
        if timeline.len() > MAX_INTERVALS {
            let advice = "take a longer one, or a shorter range";
            return Err(MetadataError::Invalid(format!(
                "interval: the timeline is over the limit of {MAX_INTERVALS} entries; {advice}"
            )));
        }
        let entries = timeline.into_iter().map(|(number, Totals { records, bytes, opaque, .. })| {
            json!({"time": format_millis(number.saturating_mul(interval_ms)), "records": records, "bytes": bytes, "opaque": opaque})
        });
        answer["timeline"] = entries.collect();
    }
    if let Some((from, to)) = single_range_cuts {
        answer["from"] = json!(from);
        answer["to"] = json!(to);
    }
    answer["record_lag"] = lag.into();
    Ok(answer)
}

fn describe(Totals { records, bytes, opaque, times }: Totals) -> Value {
    let (first, last) =
        times.map(|(first, last)| (format_millis(first), format_millis(last))).unzip();
    json!({"records": records, "bytes": bytes, "opaque": opaque, "first_time": first, "last_time": last})
}

pub async fn sources(stream: &Arc<Stream>, request: &RangeRequest) -> Result<Value, MetadataError> {
    // The field may have just been set through another replica.
    if stream.sidecar.source_field().is_none() {
        stream.sidecar.refresh().await?;
    }
    let summaries = StreamSummaries::open(stream, None).await?;
    let Job::Tally(Some(field)) = summaries.progress.tally_job() else {
        let name = &stream.name;
        return Err(MetadataError::Invalid(format!(
            "\"{name}\" has no source_field; set streams.{name}.source_field in config or, on the embedded log, send it with PUT /api/streams/{name}"
        )));
    };
    let ranges = summaries.resolve(request).await?;
    let count = summaries.run_blocking(move |_, tallies| {
        let mut sources = Sources::new();
        let mut totals = Totals::default();
        for (&partition, range) in &ranges {
            totals.add(tallies.totals(partition, range)?);
            tallies.add_sources(partition, range, &mut sources)?;
            if sources.len() > 10 * MAX_LISTED_SOURCES {
                sources = largest(sources, 5 * MAX_LISTED_SOURCES).into_iter().collect();
            }
        }
        Ok((largest(sources, MAX_LISTED_SOURCES), totals, record_lag(&ranges, tallies.processed())))
    });
    let (sources, totals, lag) = count.await?;
    let (records, bytes) = sources.iter().fold((0, 0), |sum, (_, source_totals)| {
        (sum.0 + source_totals.records, sum.1 + source_totals.bytes)
    });
    let listed = sources.into_iter().map(|(source, source_totals)| {
        json!({
            "source": serde_json::from_str::<Value>(&source).unwrap_or_default(),
            "records": source_totals.records,
            "bytes": source_totals.bytes,
            "share": source_totals.records as f64 / totals.records as f64,
            "last_time": format_millis(source_totals.last_ms),
        })
    });
    Ok(json!({
        "field": field.to_string(),
        "sources": listed.collect::<Value>(),
        "unattributed": {"records": totals.records.saturating_sub(records), "bytes": totals.bytes.saturating_sub(bytes)},
        "record_lag": lag,
    }))
}

fn largest(sources: Sources, count: usize) -> Vec<(String, SourceTotals)> {
    let mut sources: Vec<_> = sources.into_iter().collect();
    sources.sort_by_key(|(_, source_totals)| std::cmp::Reverse(source_totals.records));
    sources.truncate(count);
    sources
}
