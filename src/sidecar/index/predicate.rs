//! The part of a condition that indexes and summaries can evaluate without reading records.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::KeyRange;
use crate::log::Partition;

/// A property that every record has, whatever its value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tag {
    Partition,
    Offset,
    /// In milliseconds.
    Timestamp,
}

/// Is true for every record that matches the condition, and possibly for others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Predicate {
    All,
    /// `i128::MIN` and `i128::MAX` stand for no bound.
    Tag(Tag, Range<i128>),
    /// One comparison on an index, with a key range for each type of value that can satisfy it.
    Keys {
        index: u64,
        ranges: Vec<KeyRange>,
    },
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
}

impl Predicate {
    pub fn and(terms: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for term in terms {
            match term {
                Self::All => {}
                Self::And(terms) => flat.extend(terms),
                term => flat.push(term),
            }
        }
        if flat.len() > 1 { Self::And(flat) } else { flat.pop().unwrap_or(Self::All) }
    }

    pub fn or(terms: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for term in terms {
            match term {
                Self::All => return Self::All,
                Self::Or(terms) => flat.extend(terms),
                term => flat.push(term),
            }
        }
        if flat.len() == 1 { flat.swap_remove(0) } else { Self::Or(flat) }
    }

    /// Keeps only the terms that use an index.
    pub fn without_tags(self) -> Self {
        match self {
            Self::Tag(..) => Self::All,
            Self::And(terms) => Self::and(terms.into_iter().map(Self::without_tags)),
            Self::Or(terms) => Self::or(terms.into_iter().map(Self::without_tags)),
            other => other,
        }
    }

    /// The range of timestamps, in milliseconds, outside which nothing matches.
    pub fn times(&self) -> Range<i128> {
        let all = i128::MIN..i128::MAX;
        match self {
            Self::Tag(Tag::Timestamp, range) => range.clone(),
            Self::And(terms) => terms
                .iter()
                .map(Self::times)
                .fold(all, |both, own| both.start.max(own.start)..both.end.min(own.end)),
            Self::Or(terms) => terms
                .iter()
                .map(Self::times)
                .reduce(|any, own| any.start.min(own.start)..any.end.max(own.end))
                .unwrap_or(all),
            _ => all,
        }
    }

    /// Whether the matches in this partition have a lower bound on their offset or time.
    pub fn has_floor(&self, partition: Partition) -> bool {
        match self {
            Self::All | Self::Keys { .. } => false,
            Self::Tag(Tag::Partition, range) => !range.contains(&partition.0.into()),
            Self::Tag(_, range) => range.start > i128::MIN,
            Self::And(terms) => terms.iter().any(|term| term.has_floor(partition)),
            Self::Or(terms) => terms.iter().all(|term| term.has_floor(partition)),
        }
    }
}
