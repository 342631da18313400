//! Finds a stream's latest records, across its partitions.

use super::{Tallies, Totals};
use crate::log::{Offset, OffsetRanges};
use crate::sidecar::StoreError;

/// The binary search over time stops when at most `1 / PRECISION` of the window is undecided.
const PRECISION: u64 = 100;

impl Tallies {
    /// The last `size` processed offsets of the ranges, ordered by each partition's running maximum
    /// timestamp. Adding records to the ranges can only move a start forward.
    pub fn latest(&self, ranges: &OffsetRanges, size: u64) -> Result<OffsetRanges, StoreError> {
        let mut window: OffsetRanges = ranges
            .iter()
            .map(|(&partition, range)| (partition, self.clamp(partition, range)))
            .collect();
        // `undecided` may or may not be in the window, and `wanted` of its offsets must be.
        let mut undecided = window.clone();
        let mut wanted = size;
        let mut totals = Totals::default();
        if window.count() <= size {
            return Ok(window);
        }
        for (&partition, range) in &window {
            totals.add(self.totals(partition, range)?);
        }
        let (mut earliest, mut latest) = totals.times.unwrap_or_default();
        while earliest < latest && undecided.count() > size / PRECISION {
            let middle = earliest.midpoint(latest).max(earliest + 1);
            let mut later = undecided.clone();
            for (&partition, range) in later.iter_mut() {
                range.start = self
                    .first_at(partition, range, middle)?
                    .map_or(range.end, |entry| entry.offset);
            }
            if later.count() >= wanted {
                undecided = later;
                earliest = middle;
            } else {
                wanted -= later.count();
                latest = middle - 1;
                undecided
                    .values_mut()
                    .zip(later.values())
                    .for_each(|(range, later)| range.end = later.start);
            }
        }
        // Take the rest from each partition in proportion to its undecided offsets.
        let mut left = undecided.count();
        for (range, undecided) in window.values_mut().zip(undecided.values()) {
            let own = undecided.start.distance_to(undecided.end);
            let share = (u128::from(own) * u128::from(wanted)).div_ceil(left.max(1).into()) as u64;
            left -= own;
            wanted -= share;
            range.start = Offset(undecided.end.0 - share);
        }
        Ok(window)
    }
}
