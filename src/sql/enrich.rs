//! Rewrites SQL for other engines, which can filter by partition and offset but have no indexes.
//! Each table becomes a subquery over the offset ranges that weir's indexes select.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::SqlError;
use super::open_table::OpenTable;
use super::protocol::EnrichTarget;
use crate::log::{Offset, OffsetSet, Partition};
use crate::sidecar::index::Candidates;

/// Ranges are rounded outwards to multiples of this.
const BUCKET_OFFSETS: u64 = 1000;
/// If a table has more ranges than this, the closest ones are merged.
const MAX_RANGES: usize = 1000;
/// Parsers recurse on a chain of `OR`s, so a longer chain is split into groups.
const MAX_CHAIN: usize = 128;

pub async fn rewrite(
    mut sql: String,
    mut targets: Vec<EnrichTarget>,
    tables: &[Arc<OpenTable>],
) -> Result<String, SqlError> {
    // Replace from the end, so that the earlier byte ranges stay valid.
    targets.sort_by_key(|target| std::cmp::Reverse(target.bytes.start));
    for EnrichTarget { table, bytes, alias, predicate } in targets {
        // Other engines do not have `latest()`.
        if tables[table].state.is_some() {
            continue;
        }
        // Include offsets before the log start offset and after the end offset.
        let within = tables[table]
            .topic
            .partitions
            .iter()
            .map(|(partition, _)| (partition, Offset(0)..Offset::MAX));
        let candidates =
            tables[table].candidates(predicate.without_tags(), within.collect()).await?;
        if let (Some(condition), Some(name)) = (condition(&candidates), sql.get(bytes.clone())) {
            let subquery =
                format!("(SELECT *  FROM {name} WHERE {condition}) {}", alias.unwrap_or_default());
            sql.replace_range(bytes, &subquery);
        }
    }
    Ok(sql)
}

/// Returns `None` if no index applies. The odd spacing matches Hyperstream's output.
fn condition(candidates: &BTreeMap<Partition, Candidates>) -> Option<String> {
    if candidates.values().all(|found| found.indexed_to.is_none()) {
        return None;
    }
    // Any record that is not indexed yet may match.
    let tails = candidates.iter().map(|(partition, found)| {
        let last = found.indexed_to.map_or(0, |end| end.0.saturating_sub(1));
        format!("( kafka_partition = {partition} AND kafka_offset >= {last} )")
    });
    let ranges = buckets(candidates).into_iter().map(|(partition, Range { start, end })| {
        format!(
            "( kafka_partition = {partition} AND kafka_offset >= {start} AND kafka_offset < {end})"
        )
    });
    let groups =
        [ranges.collect::<Vec<_>>(), tails.collect()].into_iter().filter(|terms| !terms.is_empty());
    Some(groups.map(any_of).collect::<Vec<_>>().join(" OR  "))
}

/// Returns the indexed candidates as rounded ranges, merged down to `MAX_RANGES` if possible.
fn buckets(candidates: &BTreeMap<Partition, Candidates>) -> Vec<(Partition, Range<Offset>)> {
    let mut ranges = Vec::new();
    for (&partition, found) in candidates {
        let indexed =
            found.spans.intersect(&(Offset(0)..found.indexed_to.unwrap_or_default()).into());
        let rounded = indexed.ranges().iter().map(|range| {
            Offset(range.start.0 / BUCKET_OFFSETS * BUCKET_OFFSETS)
                ..Offset(range.end.0.next_multiple_of(BUCKET_OFFSETS))
        });
        ranges.extend(
            rounded.collect::<OffsetSet>().ranges().iter().map(|range| (partition, range.clone())),
        );
    }
    let gap = |(left, before): &(Partition, Range<Offset>),
               (right, after): &(Partition, Range<Offset>)| {
        (left == right).then(|| before.end.distance_to(after.start))
    };
    let mut gaps: Vec<u64> = ranges.windows(2).filter_map(|pair| gap(&pair[0], &pair[1])).collect();
    gaps.sort_unstable();
    // Close every gap narrower than `widest`, and `excess` gaps of exactly that width.
    let mut excess = ranges.len().saturating_sub(MAX_RANGES).min(gaps.len());
    let widest = gaps[..excess].last().copied().unwrap_or(0);
    excess -= gaps.partition_point(|gap| *gap < widest).min(excess);
    ranges.dedup_by(|next, last| {
        let joins =
            gap(last, next).is_some_and(|gap| gap < widest || (gap == widest && excess > 0));
        if joins {
            excess -= usize::from(gap(last, next) == Some(widest));
            last.1.end = next.1.end;
        }
        joins
    });
    ranges
}

fn any_of(terms: Vec<String>) -> String {
    if terms.len() <= MAX_CHAIN {
        return format!("({})", terms.join(" OR "));
    }
    any_of(terms.chunks(MAX_CHAIN / 4).map(|chunk| any_of(chunk.to_vec())).collect())
}
