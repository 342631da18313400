//! Resolves a [`Predicate`] to offsets, using the indexes and the timestamps in the tallies.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Index, KeyRange, Predicate, Tag};
use crate::log::{Offset, OffsetRanges, OffsetSet, Partition};
use crate::sidecar::summary::Tallies;
use crate::sidecar::{Progress, Sidecar, StoreError, StoreSnapshot};

/// The offsets of one partition that may match.
#[derive(Clone, Debug)]
pub struct Candidates {
    /// Includes every offset that the indexes have not processed.
    pub spans: OffsetSet,
    /// The offset up to which an index was used.
    pub indexed_to: Option<Offset>,
}

/// A predicate whose index lookups are done.
enum Resolved {
    All,
    Partitions(Range<i128>),
    Offsets(Range<Offset>),
    Known(BTreeMap<Partition, Candidates>),
    And(Vec<Resolved>),
    Or(Vec<Resolved>),
}

struct Resolver<'a> {
    progress: &'a Progress,
    stored: StoreSnapshot,
    within: &'a OffsetRanges,
    /// A lookup that finds more offsets than this is abandoned, because a scan is as fast.
    max_offsets: u64,
    /// The remaining budget of all lookups together, in offsets.
    budget: u64,
    /// The job whose data was read last, and so the one that an error concerns.
    job: u64,
}

impl Sidecar {
    /// Finds the offsets in `within` that may match the predicate. Blocks.
    pub fn select(
        &self,
        progress: &Progress,
        predicate: &Predicate,
        within: &OffsetRanges,
        max_offsets: u64,
    ) -> BTreeMap<Partition, Candidates> {
        let mut resolver = Resolver {
            progress,
            stored: progress.read(),
            within,
            max_offsets,
            budget: 4 * max_offsets,
            job: 0,
        };
        let resolved = resolver.resolve(predicate).unwrap_or_else(|error| {
            self.report_store_error(&error, progress, &[resolver.job]);
            Resolved::All
        });
        let candidates = within.iter().map(|(&partition, range)| {
            let Candidates { spans, indexed_to } = resolved.candidates(partition);
            (
                partition,
                Candidates { spans: OffsetSet::from(range.clone()).intersect(&spans), indexed_to },
            )
        });
        candidates.collect()
    }
}

impl Resolver<'_> {
    fn resolve(&mut self, predicate: &Predicate) -> Result<Resolved, StoreError> {
        let offset = |bound: i128| Offset(bound.clamp(0, u64::MAX.into()) as u64);
        Ok(match predicate {
            Predicate::All => Resolved::All,
            Predicate::Tag(Tag::Partition, range) => Resolved::Partitions(range.clone()),
            Predicate::Tag(Tag::Offset, range) => {
                Resolved::Offsets(offset(range.start)..offset(range.end))
            }
            Predicate::Tag(Tag::Timestamp, range) => self.offsets_in_time_range(range)?,
            Predicate::Keys { index, ranges } => self.look_up(*index, ranges)?,
            Predicate::And(terms) => Resolved::And(self.resolve_joined(terms, Self::intersect)?),
            Predicate::Or(terms) => {
                Resolved::Or(self.resolve_joined(terms, |_, _, ranges, others| {
                    ranges.extend_from_slice(others);
                    Ok(true)
                })?)
            }
        })
    }

    /// Resolves the terms. Those on the same index share one lookup if `join` can combine their key
    /// ranges.
    fn resolve_joined(
        &mut self,
        terms: &[Predicate],
        join: impl Fn(&Self, u64, &mut Vec<KeyRange>, &[KeyRange]) -> Result<bool, StoreError>,
    ) -> Result<Vec<Resolved>, StoreError> {
        let mut resolved = Vec::new();
        let mut look_ups = Vec::<(u64, Vec<KeyRange>)>::new();
        for term in terms {
            let Predicate::Keys { index, ranges } = term else {
                resolved.push(self.resolve(term)?);
                continue;
            };
            self.job = *index;
            let is_joined = match look_ups.iter_mut().rfind(|(other, _)| other == index) {
                Some((_, earlier)) => join(self, *index, earlier, ranges)?,
                None => false,
            };
            if !is_joined {
                look_ups.push((*index, ranges.clone()));
            }
        }
        for (index, ranges) in look_ups {
            resolved.push(self.look_up(index, &ranges)?);
        }
        Ok(resolved)
    }

    /// Intersects `ranges` with `others`, and returns whether it could. It cannot for a
    /// multi-valued field, where different array elements may satisfy the two bounds.
    fn intersect(
        &self,
        index: u64,
        ranges: &mut Vec<KeyRange>,
        others: &[KeyRange],
    ) -> Result<bool, StoreError> {
        if ranges.len() != others.len() || Index::open(index, &self.stored)?.is_multi_valued() {
            return Ok(false);
        }
        let both: Option<Vec<_>> =
            ranges.iter().zip(others).map(|(own, other)| own.intersect(other)).collect();
        let Some(both) = both else { return Ok(false) };
        *ranges = both;
        Ok(true)
    }

    fn look_up(&mut self, index: u64, keys: &[KeyRange]) -> Result<Resolved, StoreError> {
        self.job = index;
        let index = Index::open(index, &self.stored)?;
        let allowed = self.max_offsets.min(self.budget);
        let mut left = allowed;
        let found = index.find(keys, self.within, &mut left)?;
        self.budget -= if found.is_some() { allowed - left } else { allowed };
        let Some(found) = found else { return Ok(Resolved::All) };
        let candidates = self.within.keys().filter_map(|&partition| {
            let covered = index.processed.get(partition)?;
            let hits = found.get(&partition).into_iter().flatten();
            let hits = hits.map(|offset| Offset(offset)..Offset(offset).next());
            let spans = with_uncovered(hits, covered);
            Some((
                partition,
                Candidates { spans, indexed_to: (!covered.is_empty()).then_some(covered.end) },
            ))
        });
        Ok(Resolved::Known(candidates.collect()))
    }

    fn offsets_in_time_range(&mut self, times: &Range<i128>) -> Result<Resolved, StoreError> {
        let job = self.progress.tally_job();
        self.job = job.id();
        let tallies = Tallies::open(&job, &self.stored)?;
        let mut known = BTreeMap::new();
        for (&partition, range) in self.within {
            let Some(covered) = tallies.processed().get(partition) else { continue };
            let Some(hits) =
                tallies.offsets_in_time_range(partition, range, times, &mut self.budget)?
            else {
                return Ok(Resolved::All);
            };
            known.insert(
                partition,
                Candidates { spans: with_uncovered(hits.into_iter(), covered), indexed_to: None },
            );
        }
        Ok(Resolved::Known(known))
    }
}

fn with_uncovered(hits: impl Iterator<Item = Range<Offset>>, covered: &Range<Offset>) -> OffsetSet {
    let before = Offset(0)..covered.start;
    let after = covered.end..Offset::MAX;
    std::iter::once(before).chain(hits).chain([after]).collect()
}

impl Resolved {
    fn candidates(&self, partition: Partition) -> Candidates {
        let plain = |spans| Candidates { spans, indexed_to: None };
        match self {
            Self::Partitions(range) if !range.contains(&partition.0.into()) => {
                plain(OffsetSet::default())
            }
            Self::All | Self::Partitions(_) => plain(OffsetSet::all()),
            Self::Offsets(range) => plain(range.clone().into()),
            Self::Known(known) => {
                known.get(&partition).cloned().unwrap_or_else(|| plain(OffsetSet::all()))
            }
            Self::And(terms) => terms.iter().fold(plain(OffsetSet::all()), |both, term| {
                if both.spans.is_empty() {
                    return both;
                }
                let own = term.candidates(partition);
                Candidates {
                    spans: both.spans.intersect(&own.spans),
                    indexed_to: both.indexed_to.max(own.indexed_to),
                }
            }),
            Self::Or(terms) => {
                let each: Vec<_> = terms.iter().map(|term| term.candidates(partition)).collect();
                Candidates {
                    spans: each.iter().flat_map(|own| own.spans.ranges()).cloned().collect(),
                    indexed_to: each.iter().map(|own| own.indexed_to).min().flatten(),
                }
            }
        }
    }
}
