//! A stream's standing filter, and how deep its events may be.

use xxhash_rust::xxh3::xxh3_64;

use super::tagged::is_changed_by_tagging;
use super::{Condition, Event, Filter, FilterError, Path};

#[derive(Debug, PartialEq)]
pub struct Gate {
    pub max_depth: usize,
    standing: Filter,
    /// Of the standing filter, and the same in every release. `None` if there is none.
    pub fingerprint: Option<u64>,
}

impl Gate {
    pub fn new(max_depth: usize, mut standing: Vec<Condition>) -> Result<Self, FilterError> {
        if let Some(tag) = standing.iter().find(|condition| is_changed_by_tagging(&condition.path))
        {
            return Err(FilterError::BadValue(
                tag.path.clone(),
                "names a member that weir adds, which a standing filter cannot see",
            ));
        }
        standing.sort();
        let spelled: Vec<_> = standing
            .iter()
            .map(|Condition { path, op, values }| {
                format!("{path} {} {}", *op as u8, values.join(","))
            })
            .collect();
        let fingerprint = (!spelled.is_empty()).then(|| xxh3_64(spelled.join("\n").as_bytes()));
        Ok(Self { max_depth, standing: Filter::new(standing)?, fingerprint })
    }

    #[inline]
    pub fn shows(&self, event: &Event) -> bool {
        self.standing.matches(event)
    }

    /// The members that the standing filter looks at.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.standing.paths()
    }
}
