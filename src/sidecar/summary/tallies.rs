//! Exact queries on the tallies, for any range of offsets. Every call blocks.

use std::collections::BTreeMap;
use std::ops::Range;

use super::tally::StoredTally;
use super::tree::decode_node;
use super::{Entry, Next, SourceTotals, Sources, Tally, Totals, Tree};
use crate::log::{Offset, Partition};
use crate::sidecar::{Job, ProcessedRanges, StoreError, StoreSnapshot};

pub struct Tallies(Tree);

enum Visited<'a> {
    /// A block, with its offsets if all of them are in the range.
    Block(&'a StoredTally<'a>, Option<Range<Offset>>),
    /// A record of the leaf block that was last descended into.
    Record(Entry),
}

impl Tallies {
    pub fn open(job: &Job, stored: &StoreSnapshot) -> Result<Self, StoreError> {
        Tree::open::<Tally>(job, stored).map(Self)
    }

    pub fn processed(&self) -> &ProcessedRanges {
        &self.0.processed
    }

    /// The part of the range that has been processed.
    pub fn clamp(&self, partition: Partition, range: &Range<Offset>) -> Range<Offset> {
        self.0.clamp(partition, range)
    }

    pub fn totals(
        &self,
        partition: Partition,
        range: &Range<Offset>,
    ) -> Result<Totals, StoreError> {
        let mut totals = Totals::default();
        self.visit(partition, range, |visited| {
            match visited {
                Visited::Block(_, None) => return Ok(Next::Descend),
                Visited::Block(block, Some(_)) => totals.add(block.totals),
                Visited::Record(entry) => totals.add(entry.totals()),
            }
            Ok(Next::Skip)
        })?;
        Ok(totals)
    }

    /// Adds each record to the interval of its timestamp. Stops once there are more than
    /// `max_intervals`.
    pub fn add_to_timeline(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        interval_ms: i64,
        timeline: &mut BTreeMap<i64, Totals>,
        max_intervals: usize,
    ) -> Result<(), StoreError> {
        self.visit(partition, range, |visited| {
            let totals = match visited {
                Visited::Block(_, None) => return Ok(Next::Descend),
                Visited::Block(block, Some(_)) => block.totals,
                Visited::Record(entry) => entry.totals(),
            };
            let Some((first, last)) = totals.times else { return Ok(Next::Skip) };
            if first.div_euclid(interval_ms) != last.div_euclid(interval_ms) {
                return Ok(Next::Descend);
            }
            timeline.entry(first.div_euclid(interval_ms)).or_default().add(totals);
            Ok(if timeline.len() > max_intervals { Next::Stop } else { Next::Skip })
        })
    }

    pub fn add_sources(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        sources: &mut Sources,
    ) -> Result<(), StoreError> {
        let mut add = |source: &str, source_totals| match sources.get_mut(source) {
            Some(known) => SourceTotals::add(known, source_totals),
            None => drop(sources.insert(source.to_owned(), source_totals)),
        };
        let mut names: Vec<String> = Vec::new();
        self.visit(partition, range, |visited| {
            match visited {
                Visited::Block(block, None) => {
                    names =
                        block.sources()?.into_iter().map(|(source, _)| source.to_owned()).collect();
                    return Ok(Next::Descend);
                }
                Visited::Block(block, Some(_)) => block
                    .sources()?
                    .into_iter()
                    .for_each(|(source, source_totals)| add(source, source_totals)),
                Visited::Record(entry) => {
                    let source = entry.source.and_then(|index| names.get(usize::from(index)));
                    if let Some(source) = source {
                        add(source, entry.source_totals());
                    }
                }
            }
            Ok(Next::Skip)
        })
    }

    /// The first record whose timestamp is at or after the time.
    pub fn first_at(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        time_ms: i64,
    ) -> Result<Option<Entry>, StoreError> {
        let mut found = None;
        self.visit(partition, range, |visited| {
            Ok(match visited {
                Visited::Block(block, _)
                    if block.totals.times.is_some_and(|(_, last)| last >= time_ms) =>
                {
                    Next::Descend
                }
                Visited::Record(entry) if entry.timestamp_ms >= time_ms => {
                    found = Some(entry);
                    Next::Stop
                }
                _ => Next::Skip,
            })
        })?;
        Ok(found)
    }

    /// The first record that is an event.
    pub fn first_event(
        &self,
        partition: Partition,
        range: &Range<Offset>,
    ) -> Result<Option<Entry>, StoreError> {
        let mut found = None;
        self.visit(partition, range, |visited| {
            Ok(match visited {
                Visited::Block(block, _) if block.totals.records > block.totals.opaque => {
                    Next::Descend
                }
                Visited::Record(entry) if entry.is_event => {
                    found = Some(entry);
                    Next::Stop
                }
                _ => Next::Skip,
            })
        })?;
        Ok(found)
    }

    /// The offsets of the records with a timestamp in `times`. `None` if the budget runs out.
    pub fn offsets_in_time_range(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        times: &Range<i128>,
        budget: &mut u64,
    ) -> Result<Option<Vec<Range<Offset>>>, StoreError> {
        let mut found = Vec::new();
        self.visit(partition, range, |visited| {
            let (totals, offsets) = match visited {
                Visited::Block(block, offsets) => (block.totals, offsets),
                Visited::Record(entry) => (entry.totals(), Some(entry.offset..entry.offset.next())),
            };
            *budget = budget.saturating_sub(1);
            if *budget == 0 {
                return Ok(Next::Stop);
            }
            let Some((first, last)) = totals.times else { return Ok(Next::Skip) };
            let first = i128::from(first);
            let last = i128::from(last);
            if let Some(offsets) = offsets
                && times.start <= first
                && last < times.end
            {
                found.push(offsets);
                return Ok(Next::Skip);
            }
            let overlaps = times.start <= last && first < times.end;
            Ok(if overlaps { Next::Descend } else { Next::Skip })
        })?;
        Ok((*budget > 0).then_some(found))
    }

    fn visit(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        mut visit: impl FnMut(Visited) -> Result<Next, StoreError>,
    ) -> Result<(), StoreError> {
        let range = self.clamp(partition, range);
        self.0.visit(partition, &range, &mut |node| {
            let block: StoredTally = postcard::from_bytes(node.body)?;
            let next =
                visit(Visited::Block(&block, node.is_within_range.then(|| node.offsets.clone())))?;
            if next != Next::Descend || !node.is_leaf {
                return Ok(next);
            }
            let whole = self.0.block_with_details(partition, &node)?;
            for entry in postcard::from_bytes::<StoredTally>(decode_node(&whole)?.1)?.entries() {
                let entry = entry?;
                if entry.offset < range.start {
                    continue;
                }
                if entry.offset >= range.end {
                    break;
                }
                if visit(Visited::Record(entry))? == Next::Stop {
                    return Ok(Next::Stop);
                }
            }
            Ok(next)
        })
    }
}
