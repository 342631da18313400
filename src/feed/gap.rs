//! What a client asked for and cannot have.

use std::ops::Range;

use serde::Serialize;

use crate::log::{Offset, Partition};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gap {
    pub partition: Partition,
    pub reason: Reason,
    pub from: Option<Offset>,
    /// Exclusive.
    pub to: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum Reason {
    Expired,
    Ahead,
    Recreated,
}

impl From<Reason> for &'static str {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Expired => "expired",
            Reason::Ahead => "ahead",
            Reason::Recreated => "recreated",
        }
    }
}

impl Gap {
    /// Where reading starts for a client that wants `offset`, and the gap if that is not kept.
    pub fn check(
        partition: Partition,
        offset: Offset,
        kept: &Range<Offset>,
    ) -> (Offset, Option<Self>) {
        let gap = |reason, from, to| Some(Self { partition, reason, from: Some(from), to });
        if offset < kept.start {
            (kept.start, gap(Reason::Expired, offset, kept.start))
        } else if offset > kept.end {
            (offset, gap(Reason::Ahead, kept.end, offset))
        } else {
            (offset, None)
        }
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
