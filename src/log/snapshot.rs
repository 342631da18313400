//! A topic as one lookup found it.

use std::ops::Range;

use super::error::LogError;
use super::position::{Epochs, Offset, OffsetRanges, Partition, PerPartition};

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TopicId(pub u64);

#[derive(Clone, Debug)]
pub struct TopicSnapshot {
    pub id: TopicId,
    /// How many partitions the topic had when this replica first saw it.
    pub first_partitions: u32,
    /// Whether this replica has seen an earlier topic of this name that had an id.
    pub has_predecessor: bool,
    pub partitions: PerPartition<PartitionState>,
    /// The leader epochs in which the offsets hold. The embedded log has none.
    pub epochs: Epochs,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PartitionState {
    /// From the log start offset to the end offset.
    Online(Range<Offset>),
    /// It has no leader, or the leader does not answer.
    Offline { last_known: Option<Range<Offset>> },
}

impl TopicId {
    /// Brokers before Kafka 2.8 give topics no id.
    pub const UNKNOWN: Self = Self(0);

    /// Whether the topic has not been recreated, as far as can be told. A topic that gains an id
    /// when its brokers are upgraded is still the same.
    pub fn matches(self, other: Self) -> bool {
        self == other || self == Self::UNKNOWN || other == Self::UNKNOWN
    }
}

impl TopicSnapshot {
    /// Whether a position that was taken in the topic with this id holds in this one.
    pub fn continues(&self, earlier: TopicId) -> bool {
        self.id == earlier || (self.id.matches(earlier) && !self.has_predecessor)
    }

    /// The offsets that a partition has. Fails if it is offline.
    pub fn offsets(&self, partition: Partition) -> Result<&Range<Offset>, LogError> {
        self.partitions
            .get(partition)
            .and_then(PartitionState::offsets)
            .ok_or_else(|| LogError::no_leader(partition))
    }

    /// Fails if any partition is offline.
    pub fn all_offsets(&self) -> Result<PerPartition<Range<Offset>>, LogError> {
        self.partitions.iter().map(|(partition, _)| self.offsets(partition).cloned()).collect()
    }

    /// The offsets that a partition has, or had when it was last online.
    pub fn last_known(&self, partition: Partition) -> Option<&Range<Offset>> {
        self.partitions.get(partition)?.last_known()
    }

    /// The epochs of the partitions that are online, and so can be checked for truncation.
    pub fn online_only(&self, epochs: &Epochs) -> Epochs {
        epochs.iter().filter(|(partition, _)| self.offsets(*partition).is_ok()).collect()
    }

    /// [`Self::last_known`] for all partitions.
    pub fn ranges(&self) -> OffsetRanges {
        self.partitions
            .iter()
            .filter_map(|(partition, state)| Some((partition, state.last_known()?.clone())))
            .collect()
    }
}

impl PartitionState {
    pub fn offsets(&self) -> Option<&Range<Offset>> {
        match self {
            Self::Online(offsets) => Some(offsets),
            Self::Offline { .. } => None,
        }
    }

    pub fn last_known(&self) -> Option<&Range<Offset>> {
        match self {
            Self::Online(offsets) => Some(offsets),
            Self::Offline { last_known } => last_known.as_ref(),
        }
    }
}
