//! Quantiles with a guaranteed error of rank, by Munro and Paterson's method.
//!
//! Unlike a t-digest, it answers with values that occurred, and comes out the same however often
//! it is stored and loaded on the way.

use serde::{Deserialize, Serialize};

/// Thinning a chunk to this many points moves any rank by a 1,024th at most.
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
    /// In order, each with the number of values that it stands for.
    points: Vec<(f64, u64)>,
    /// The most by which a rank is off, in values.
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
    /// The least value that has this share of all at or below it.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let (wanted, mut rank) = ((self.count() as f64 * fraction).ceil() as u64, 0);
        let reaches = |(_, weight): &&(f64, u64)| {
            rank += weight;
            rank >= wanted
        };
        self.points.iter().find(reaches).map(|(value, _)| *value)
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
            last.1 += if is_equal { next.1 } else { 0 };
            is_equal
        });
        self
    }

    /// Lets the middle value of each of equal stretches stand for all of it.
    fn compacted(self) -> Self {
        if self.points.len() as u64 <= POINTS {
            return self;
        }
        let count = self.count();
        let (bucket_size, mut points, mut start, mut rank) =
            (count.div_ceil(POINTS).max(1), Vec::new(), 0, 0);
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
