//! The ten parts over which clients split a stream, and the partitions that each part has.

use crate::log::Partition;

/// A set of parts, one bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Parts(pub(super) u16);

impl Parts {
    pub const COUNT: u32 = 10;
    pub const ALL: Self = Self((1 << Self::COUNT) - 1);

    /// No parts mean all of them. Each must be below [`Parts::COUNT`].
    pub fn new(parts: impl IntoIterator<Item = u32>) -> Self {
        match parts.into_iter().fold(0, |bits, part| bits | 1 << part) {
            0 => Self::ALL,
            bits => Self(bits),
        }
    }

    pub fn contains(self, part: u32) -> bool {
        self.0 >> part & 1 == 1
    }

    pub fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn list(self) -> Vec<u32> {
        (0..Self::COUNT).filter(|part| self.contains(*part)).collect()
    }
}

impl Default for Parts {
    fn default() -> Self {
        Self::ALL
    }
}

/// The partitions that one connection carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Assignment {
    pub parts: Parts,
    /// The count that is divided. Partitions added later go to the parts in turn, so that none moves.
    pub first_partitions: u32,
}

impl Assignment {
    pub fn part_of(self, partition: Partition) -> u32 {
        if partition.0 < self.first_partitions {
            (u64::from(Parts::COUNT) * u64::from(partition.0) / u64::from(self.first_partitions))
                as u32
        } else {
            partition.0 % Parts::COUNT
        }
    }

    pub fn contains(self, partition: Partition) -> bool {
        self.parts == Parts::ALL || self.parts.contains(self.part_of(partition))
    }

    pub fn partitions(self, count: u32) -> impl Iterator<Item = Partition> {
        (0..count).map(Partition).filter(move |partition| self.contains(*partition))
    }
}
