//! Decides which records belong to a stream, by its standing filter and its nesting limit.

use xxhash_rust::xxh3::xxh3_64;

use super::tagged::is_changed_by_tagging;
use super::{Clause, DecodedPaths, Event, Filter, FilterError, Path};

#[derive(Debug, PartialEq)]
pub struct RecordFilter {
    pub max_depth: usize,
    standing: Filter,
    /// A hash of the standing filter, or `None` without one. It is stored, so it must be the same
    /// in every release.
    pub fingerprint: Option<u64>,
}

impl RecordFilter {
    pub fn new(max_depth: usize, mut standing: Vec<Clause>) -> Result<Self, FilterError> {
        let conditions = Clause::conditions(&standing);
        if let Some(tag) =
            conditions.iter().find(|condition| is_changed_by_tagging(&condition.path))
        {
            return Err(FilterError::BadValue(
                tag.path.clone(),
                "names a member that weir adds, which a standing filter cannot see".to_owned(),
            ));
        }
        standing.sort();
        let lines: Vec<_> = standing.iter().map(Clause::canonical).collect();
        let fingerprint =
            if lines.is_empty() { None } else { Some(xxh3_64(lines.join("\n").as_bytes())) };
        Ok(Self { max_depth, standing: Filter::new(standing)?, fingerprint })
    }

    /// A tombstone is tested like any event, so that a filter which picks one tenant's events does
    /// not give away the keys of the others.
    #[inline]
    pub fn matches(&self, event: &Event) -> bool {
        self.standing.matches(event)
    }

    /// Whether no tombstone can match, whatever its key and headers.
    pub fn hides_all_tombstones(&self) -> bool {
        let tombstone = Event::tombstone(None);
        let is_in_value = |path: &Path| !path.is_in_envelope();
        !self.standing.matches_where(&mut DecodedPaths::new(&tombstone), &is_in_value)
    }

    /// The paths that the standing filter reads.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.standing.paths()
    }
}
