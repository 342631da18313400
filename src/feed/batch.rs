//! Records that arrived together, scanned and tagged once for everyone.

use std::sync::Arc;
use std::time::Instant;

use super::Positions;
use super::metrics::FeedMetrics;
use crate::event::Event;
use crate::log::{DecodeErrorKind, Offset, Partition, Step};
use crate::topic::{ReadFor, RecordScanner, Skip};

pub struct Batch {
    /// Its number in the ring.
    pub seq: u64,
    pub before: Arc<Positions>,
    pub after: Arc<Positions>,
    pub arrived: Instant,
    /// Each step's partition and next offset, in order of arrival.
    pub moves: Vec<(Partition, Offset)>,
    /// The events and tombstones among those steps, each with its index in `moves`.
    pub events: Vec<(usize, Event<'static>)>,
    /// Its size in memory, in bytes.
    pub weight: usize,
}

/// The event or the tombstone in a step. Any record that is no event is counted, and must never end
/// a stream.
pub fn scan_step<'a>(
    step: Step<'a>,
    purpose: ReadFor,
    scanner: &RecordScanner,
    metrics: &FeedMetrics,
) -> Option<Event<'a>> {
    let record = step.record?;
    let mut tombstone = None;
    let reason = match scanner.scan(purpose, step.partition, &record) {
        Ok(event) => return Some(event),
        Err(Skip::Hidden) => "hidden",
        Err(Skip::Tombstone) => {
            tombstone = scanner.tombstone(purpose, step.partition, &record);
            "tombstone"
        }
        Err(Skip::Undecodable(error)) if error.kind == DecodeErrorKind::TooDeep => "too_deep",
        Err(Skip::Undecodable(_)) => "malformed",
    };
    tracing::debug!(
        partition = step.partition.0,
        offset = record.offset.0,
        reason,
        "skipped a record that is no event"
    );
    metrics.skipped(reason);
    tombstone
}
