//! The positions at which the indexer's reads have failed. Each is retried alone and with backoff,
//! so that it holds up no other partition.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::log::{Cut, Offset, OffsetRanges, Partition};

/// Partitions are added to a slice until it has this many offsets. With few partitions at a time,
/// each commit has few open blocks to rewrite.
const SLICE_OFFSETS: u64 = 2048;
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
/// A failed read is retried only after this many times its duration, as the others waited for it.
const SLOW_READ_FACTOR: u32 = 2;
/// A position that nobody has retried for this long is no longer needed.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Stalls(HashMap<(Partition, Offset), Stall>);

struct Stall {
    retry_at: Instant,
    backoff: ExponentialBackoff,
}

impl Stalls {
    /// Notes that a read from these positions brought nothing.
    pub fn add(&mut self, from: &Cut, took: Duration) {
        let now = Instant::now();
        self.0.retain(|_, stall| stall.retry_at.elapsed() < FORGET_AFTER);
        for (&partition, &offset) in from {
            let new = || Stall { retry_at: now, backoff: BACKOFF.build() };
            let stall = self.0.entry((partition, offset)).or_insert_with(new);
            // Among several, it is not known yet which one is at fault.
            if from.len() == 1 {
                stall.retry_at =
                    now + stall.backoff.next().unwrap_or_default().max(took * SLOW_READ_FACTOR);
            }
        }
    }

    pub fn remove(&mut self, from: &Cut) {
        for (&partition, &offset) in from {
            self.0.remove(&(partition, offset));
        }
    }

    /// The positions that must not be read yet, each with the time of its retry.
    pub fn waiting(&self) -> HashMap<(Partition, Offset), Instant> {
        let now = Instant::now();
        let waiting = self.0.iter().filter(|(_, stall)| stall.retry_at > now);
        waiting.map(|(position, stall)| (*position, stall.retry_at)).collect()
    }

    /// The first ranges, until they have `SLICE_OFFSETS` offsets. One that has failed goes alone.
    pub fn take_slice(&self, ranges: OffsetRanges) -> OffsetRanges {
        let mut slice = OffsetRanges::new();
        let mut offsets = 0;
        for (partition, range) in ranges {
            let has_failed = self.0.contains_key(&(partition, range.start));
            if has_failed && slice.is_empty() {
                return [(partition, range)].into();
            }
            if has_failed || offsets >= SLICE_OFFSETS {
                break;
            }
            offsets += range.start.distance_to(range.end);
            slice.insert(partition, range);
        }
        slice
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(partitions: &[u32]) -> OffsetRanges {
        partitions.iter().map(|&partition| (Partition(partition), Offset(5)..Offset(9))).collect()
    }

    #[test]
    fn only_the_partition_that_fails_alone_has_to_wait() {
        let mut stalls = Stalls::default();
        assert_eq!(stalls.take_slice(ranges(&[0, 1, 2])), ranges(&[0, 1, 2]));
        stalls.add(&ranges(&[0, 1]).starts(), Duration::from_secs(5));
        assert!(stalls.waiting().is_empty());
        assert_eq!(stalls.take_slice(ranges(&[0, 1, 2])), ranges(&[0]));

        stalls.add(&ranges(&[0]).starts(), Duration::from_secs(5));
        assert_eq!(Vec::from_iter(stalls.waiting().into_keys()), [(Partition(0), Offset(5))]);
        assert_eq!(stalls.take_slice(ranges(&[1, 2])), ranges(&[1]));
        stalls.remove(&ranges(&[1]).starts());
        assert_eq!(stalls.take_slice(ranges(&[1, 2])), ranges(&[1, 2]));
    }
}
