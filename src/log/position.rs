//! Partitions, offsets and leader epochs, and the collections that hold one for each partition.

use std::collections::{BTreeMap, btree_map};
use std::fmt;
use std::ops::{Deref, DerefMut, Index, IndexMut, Range};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition(pub u32);

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Offset(pub u64);

impl Offset {
    /// Beyond any offset that a log can hold.
    pub const MAX: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// How many offsets lie between here and `later`; none if that is earlier.
    pub fn distance_to(self, later: Self) -> u64 {
        later.0.saturating_sub(self.0)
    }
}

/// Kafka's leader epoch, which grows with each election in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch(pub u32);

/// A position in a topic: the next offset to read in each partition.
pub type Cut = ByPartition<Offset>;

/// The offsets between two cuts.
pub type OffsetRanges = ByPartition<Range<Offset>>;

/// The leader epoch of each partition for which it is known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Epochs(PerPartition<Option<Epoch>>);

/// Values for some of a topic's partitions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ByPartition<T>(BTreeMap<Partition, T>);

impl OffsetRanges {
    pub fn starts(&self) -> Cut {
        self.iter().map(|(partition, range)| (*partition, range.start)).collect()
    }

    pub fn ends(&self) -> Cut {
        self.iter().map(|(partition, range)| (*partition, range.end)).collect()
    }

    /// How many offsets the ranges have.
    pub fn count(&self) -> u64 {
        self.lag(|_| None)
    }

    /// How many of the offsets lie beyond what has been reached in each partition.
    pub fn lag(&self, reached: impl Fn(Partition) -> Option<Offset>) -> u64 {
        let lags = self.iter().map(|(partition, range)| {
            reached(*partition).unwrap_or_default().max(range.start).distance_to(range.end)
        });
        lags.sum()
    }
}

impl Epochs {
    pub fn get(&self, partition: Partition) -> Option<Epoch> {
        *self.0.get(partition)?
    }

    pub fn set(&mut self, partition: Partition, epoch: Option<Epoch>) {
        *self.0.entry(partition) = epoch;
    }

    pub fn iter(&self) -> impl Iterator<Item = (Partition, Epoch)> {
        self.0.iter().filter_map(|(partition, epoch)| Some((partition, (*epoch)?)))
    }

    /// The epochs that have ended by the time of `current`.
    pub fn older_than(&self, current: &Self) -> impl Iterator<Item = (Partition, Epoch)> {
        self.iter().filter(|(partition, epoch)| current.get(*partition) > Some(*epoch))
    }
}

impl PartialEq for Epochs {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl FromIterator<(Partition, Epoch)> for Epochs {
    fn from_iter<I: IntoIterator<Item = (Partition, Epoch)>>(known: I) -> Self {
        let mut epochs = Self::default();
        for (partition, epoch) in known {
            epochs.set(partition, Some(epoch));
        }
        epochs
    }
}

impl<T> ByPartition<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Deref for ByPartition<T> {
    type Target = BTreeMap<Partition, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for ByPartition<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T, const N: usize> From<[(Partition, T); N]> for ByPartition<T> {
    fn from(entries: [(Partition, T); N]) -> Self {
        Self(entries.into())
    }
}

impl<T> FromIterator<(Partition, T)> for ByPartition<T> {
    fn from_iter<I: IntoIterator<Item = (Partition, T)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<T> IntoIterator for ByPartition<T> {
    type Item = (Partition, T);
    type IntoIter = btree_map::IntoIter<Partition, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a ByPartition<T> {
    type Item = (&'a Partition, &'a T);
    type IntoIter = btree_map::Iter<'a, Partition, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

/// One value for each of a topic's partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PerPartition<T>(Vec<T>);

impl<T> Default for PerPartition<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerPartition<T> {
    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn get(&self, partition: Partition) -> Option<&T> {
        self.0.get(partition.0 as usize)
    }

    pub fn values(&self) -> &[T] {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = (Partition, &T)> + Clone {
        (0..).map(Partition).zip(&self.0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Partition, &mut T)> {
        (0..).map(Partition).zip(&mut self.0)
    }

    pub fn map<U>(&self, mut convert: impl FnMut(Partition, &T) -> U) -> PerPartition<U> {
        self.iter().map(|(partition, value)| convert(partition, value)).collect()
    }

    /// The partition's value, which is made first if the partition is new.
    pub fn entry(&mut self, partition: Partition) -> &mut T
    where
        T: Default,
    {
        if partition.0 >= self.count() {
            self.grow(partition.0 + 1, T::default);
        }
        &mut self[partition]
    }

    pub fn grow(&mut self, count: u32, make: impl FnMut() -> T) {
        self.0.resize_with(self.0.len().max(count as usize), make);
    }
}

impl<T> FromIterator<T> for PerPartition<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<T> Index<Partition> for PerPartition<T> {
    type Output = T;

    fn index(&self, partition: Partition) -> &T {
        &self.0[partition.0 as usize]
    }
}

impl<T> IndexMut<Partition> for PerPartition<T> {
    fn index_mut(&mut self, partition: Partition) -> &mut T {
        &mut self.0[partition.0 as usize]
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
