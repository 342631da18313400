//! Decides which records are a stream's events. Every route reads through it.

use xxhash_rust::xxh3::xxh3_64;

use super::tagged::is_changed_by_tagging;
use super::{Condition, Event, Filter, FilterError, Path, ScanError, Tags};

#[derive(Debug, PartialEq)]
pub struct Gate {
    pub max_depth: usize,
    standing: Filter,
    /// Of the standing filter, and the same in every release. `None` if there is none.
    pub fingerprint: Option<u64>,
}

pub enum Skip {
    Opaque(ScanError),
    /// The standing filter hides it, and it counts as no record at all.
    Hidden,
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
    pub fn scan<'a>(&self, record: &'a [u8], tags: Option<Tags>) -> Result<Event<'a>, Skip> {
        let event = Event::scan(record, tags, self.max_depth).map_err(Skip::Opaque)?;
        if self.shows(&event) { Ok(event) } else { Err(Skip::Hidden) }
    }

    pub fn shows(&self, event: &Event) -> bool {
        self.standing.matches(event)
    }

    pub fn hides(&self, record: &[u8]) -> bool {
        self.fingerprint.is_some() && matches!(self.scan(record, None), Err(Skip::Hidden))
    }

    /// The members that the standing filter looks at.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.standing.paths()
    }
}
