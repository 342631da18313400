//! Records that the live reader read together, scanned and tagged once for everyone.

use std::sync::Arc;
use std::time::Instant;

use super::{Meters, Positions};
use crate::event::{Event, Fault, Gate, Skip, Tags};
use crate::log::{Offset, Partition, Step};

pub struct Batch {
    /// Its number in the ring.
    pub seq: u64,
    pub before: Arc<Positions>,
    pub after: Arc<Positions>,
    pub arrived: Instant,
    /// Each step's partition and next offset, in order of arrival.
    pub moves: Vec<(Partition, Offset)>,
    /// The events among those steps, each with its index in `moves`.
    pub events: Vec<(usize, Event<'static>)>,
    pub weight: usize,
}

/// The event in a step. Any other record is counted, and must never end a stream.
pub fn scan_step<'a>(step: Step<'a>, gate: &Gate, meters: &Meters) -> Option<Event<'a>> {
    let record = step.record?;
    let tags = Tags {
        partition: step.partition.0,
        offset: record.offset.0,
        timestamp_ms: record.timestamp_ms,
    };
    let reason = match record.value.map(|value| gate.scan(value, Some(tags))) {
        Some(Ok(event)) => return Some(event),
        Some(Err(Skip::Hidden)) => "hidden",
        Some(Err(Skip::Opaque(error))) if matches!(error.fault, Fault::TooDeep(_)) => "too_deep",
        Some(Err(_)) => "malformed",
        None => "tombstone",
    };
    tracing::debug!(
        partition = tags.partition,
        offset = tags.offset,
        reason,
        "skipped a record that is no event"
    );
    meters.skipped(reason);
    None
}
