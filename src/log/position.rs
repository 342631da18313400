//! Partitions, offsets and cuts.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

/// The place just before these offsets.
pub type Cut = BTreeMap<Partition, Offset>;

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

impl PerPartition<Offset> {
    /// Lowers each offset that lies beyond the cut.
    pub fn go_back_to(&mut self, cut: &Cut) {
        for (partition, offset) in self.iter_mut() {
            *offset = cut.get(&partition).map_or(*offset, |bound| *bound.min(offset));
        }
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
