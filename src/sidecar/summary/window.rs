//! Finds a stream's latest records, across its partitions.

use super::{Tallies, Totals};
use crate::history::{Ranges, count};
use crate::log::Offset;
use crate::sidecar::StoreError;

/// The search stops at a stretch of time with this share of the wanted offsets.
const PRECISION: u64 = 100;

impl Tallies {
    /// The last `size` covered offsets of the ranges, in the order of their running greatest
    /// timestamps. More records in the ranges can only move a start forward.
    pub fn latest(&self, ranges: &Ranges, size: u64) -> Result<Ranges, StoreError> {
        let mut window: Ranges = ranges
            .iter()
            .map(|(&partition, range)| (partition, self.clamp(partition, range)))
            .collect();
        // What is still in doubt, and how much of it belongs to the window.
        let (mut undecided, mut wanted, mut totals) = (window.clone(), size, Totals::default());
        if count(&window) <= size {
            return Ok(window);
        }
        for (&partition, range) in &window {
            totals.add(self.totals(partition, range)?);
        }
        let (mut earliest, mut latest) = totals.times.unwrap_or_default();
        while earliest < latest && count(&undecided) > size / PRECISION {
            let (middle, mut later) =
                (earliest.midpoint(latest).max(earliest + 1), undecided.clone());
            for (&partition, range) in &mut later {
                range.start = self
                    .first_at(partition, range, middle)?
                    .map_or(range.end, |entry| entry.offset);
            }
            if count(&later) >= wanted {
                (undecided, earliest) = (later, middle);
            } else {
                (wanted, latest) = (wanted - count(&later), middle - 1);
                undecided
                    .values_mut()
                    .zip(later.values())
                    .for_each(|(range, later)| range.end = later.start);
            }
        }
        // Records of one moment are taken from each partition in proportion.
        let mut left = count(&undecided);
        for (range, undecided) in window.values_mut().zip(undecided.values()) {
            let own = undecided.start.distance_to(undecided.end);
            let share = (u128::from(own) * u128::from(wanted)).div_ceil(left.max(1).into()) as u64;
            (left, wanted) = (left - own, wanted - share);
            range.start = Offset(undecided.end.0 - share);
        }
        Ok(window)
    }
}
