//! Quantiles with a guaranteed error of rank, by Munro and Paterson's method.
//!
//! Unlike a t-digest, it answers with values that occurred, and comes out the same however often
//! it is stored and loaded on the way.

use serde::{Deserialize, Serialize};

/// Compacting a chunk to this many points changes any rank by at most 1/1,024.
const POINTS: u64 = 512;
const BUFFER_SIZE: usize = 4096;
/// This many chunks of one tier become one of the next.
const FAN_IN: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Quantiles {
    buffer: Vec<f64>,
    chunks: Vec<(u8, Chunk)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Chunk {
    /// Sorted values, each with the number of original values that it represents.
    points: Vec<(f64, u64)>,
    /// The maximum error of a rank, in values.
    error: u64,
}

impl Quantiles {
    pub fn add(&mut self, value: f64) {
        self.buffer.push(value);
        if self.buffer.len() == BUFFER_SIZE {
            let buffer = Self { buffer: std::mem::take(&mut self.buffer), chunks: Vec::new() };
            self.push(buffer.sorted().compacted());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.push(other.sorted());
    }

    pub fn close(&mut self) {
        *self = Self { chunks: vec![(0, self.sorted().compacted())], buffer: Vec::new() };
    }

    pub fn sorted(&self) -> Chunk {
        Chunk::of(self.chunks.iter().map(|(_, chunk)| chunk), &self.buffer)
    }

    fn push(&mut self, chunk: Chunk) {
        self.chunks.push((0, chunk));
        while let Some(first) = self.chunks.len().checked_sub(FAN_IN) {
            let tier = self.chunks[first].0;
            if self.chunks[first..].iter().any(|(other, _)| *other != tier) {
                break;
            }
            let merged =
                Chunk::of(self.chunks[first..].iter().map(|(_, chunk)| chunk), &[]).compacted();
            self.chunks.splice(first.., [(tier.saturating_add(1), merged)]);
        }
    }
}

impl Chunk {
    /// The smallest value that has this fraction of all values at or below it.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let wanted = (self.count() as f64 * fraction).ceil() as u64;
        let mut rank = 0;
        for (value, weight) in &self.points {
            rank += weight;
            if rank >= wanted {
                return Some(*value);
            }
        }
        None
    }

    pub fn rank_error(&self) -> f64 {
        self.error as f64 / self.count().max(1) as f64
    }

    fn of<'a>(chunks: impl Iterator<Item = &'a Self>, buffer: &[f64]) -> Self {
        let mut all = Self { points: buffer.iter().map(|value| (*value, 1)).collect(), error: 0 };
        for chunk in chunks {
            all.points.extend(&chunk.points);
            all.error += chunk.error;
        }
        all.points.sort_unstable_by(|left, right| left.0.total_cmp(&right.0));
        all.join_equals()
    }

    fn count(&self) -> u64 {
        self.points.iter().map(|(_, weight)| weight).sum()
    }

    fn join_equals(mut self) -> Self {
        self.points.dedup_by(|next, last| {
            let is_equal = next.0 == last.0;
            if is_equal {
                last.1 += next.1;
            }
            is_equal
        });
        self
    }

    /// Splits the values into buckets of equal size, and keeps the median of each.
    fn compacted(self) -> Self {
        if self.points.len() as u64 <= POINTS {
            return self;
        }
        let count = self.count();
        let bucket_size = count.div_ceil(POINTS).max(1);
        let mut points = Vec::new();
        let mut start = 0;
        let mut rank = 0;
        for (value, weight) in self.points {
            rank += weight;
            while start < count && start + bucket_size.min(count - start) / 2 < rank {
                points.push((value, bucket_size.min(count - start)));
                start += bucket_size;
            }
        }
        Self { points, error: self.error + bucket_size / 2 }.join_equals()
    }
}
