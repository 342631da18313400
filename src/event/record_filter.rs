//! Decides which records belong to a stream, by its standing filter and its nesting limit.

use xxhash_rust::xxh3::xxh3_64;

use super::tagged::is_changed_by_tagging;
use super::{Condition, Event, Filter, FilterError, Path};

#[derive(Debug, PartialEq)]
pub struct RecordFilter {
    pub max_depth: usize,
    standing: Filter,
    /// A hash of the standing filter, or `None` without one. It is stored, so it must be the same
    /// in every release.
    pub fingerprint: Option<u64>,
}

impl RecordFilter {
    pub fn new(max_depth: usize, mut standing: Vec<Condition>) -> Result<Self, FilterError> {
        if let Some(tag) = standing.iter().find(|condition| is_changed_by_tagging(&condition.path))
        {
            return Err(FilterError::BadValue(
                tag.path.clone(),
                "names a member that weir adds, which a standing filter cannot see",
            ));
        }
        standing.sort();
        let lines: Vec<_> = standing
            .iter()
            .map(|Condition { path, op, values }| {
                format!("{path} {} {}", *op as u8, values.join(","))
            })
            .collect();
        let fingerprint =
            if lines.is_empty() { None } else { Some(xxh3_64(lines.join("\n").as_bytes())) };
        Ok(Self { max_depth, standing: Filter::new(standing)?, fingerprint })
    }

    #[inline]
    pub fn matches(&self, event: &Event) -> bool {
        self.standing.matches(event)
    }

    /// The paths that the standing filter reads.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.standing.paths()
    }
}
