//! Offsets that a reader asked for and cannot have as it expects.

use std::ops::Range;

use serde::Serialize;

use crate::log::{Offset, Partition};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gap {
    pub partition: Partition,
    pub reason: GapReason,
    /// `None` if the reader gave a time, or an offset of an earlier topic.
    pub from: Option<Offset>,
    /// Exclusive.
    pub to: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum GapReason {
    /// Neither the log nor the archive has them any more. Reading goes on at `to`.
    Expired,
    /// The log has yet to reach them. Reading goes on at `to`, once it has.
    Ahead,
    /// The topic was deleted and created again. Reading goes on at `to`, in the new one.
    Recreated,
    /// An unclean election removed them after they were read. Reading goes back to `from`.
    Truncated,
    /// The operator has chosen to skip them. Reading goes on at `to`.
    Skipped,
}

impl GapReason {
    pub const ALL: [Self; 5] =
        [Self::Expired, Self::Ahead, Self::Recreated, Self::Truncated, Self::Skipped];
}

impl From<GapReason> for &'static str {
    fn from(reason: GapReason) -> Self {
        match reason {
            GapReason::Expired => "expired",
            GapReason::Ahead => "ahead",
            GapReason::Recreated => "recreated",
            GapReason::Truncated => "truncated",
            GapReason::Skipped => "skipped",
        }
    }
}

impl Gap {
    pub fn new(partition: Partition, reason: GapReason, offsets: Range<Offset>) -> Self {
        Self { partition, reason, from: Some(offsets.start), to: offsets.end }
    }

    /// A gap whose start is not known.
    pub fn before(partition: Partition, reason: GapReason, to: Offset) -> Self {
        Self { partition, reason, from: None, to }
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.partition == other.partition && self.from <= other.from && other.to <= self.to
    }

    /// As many as a header or a message has room for.
    pub fn first_ten(gaps: &[Self]) -> &[Self] {
        &gaps[..gaps.len().min(10)]
    }

    pub fn to_json(gaps: &[Self]) -> String {
        serde_json::to_string(gaps).unwrap_or_default()
    }
}
