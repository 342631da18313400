//! Questions that the tallies answer exactly, for any range. Every call blocks.

use std::collections::BTreeMap;
use std::ops::Range;

use super::tally::Stored;
use super::tree::open_node;
use super::{Entry, Next, Share, Sources, Tally, Totals, Tree};
use crate::log::{Offset, Partition};
use crate::sidecar::{Cover, Damage, Job, Reading};

pub struct Tallies(Tree);

enum Seen<'a> {
    /// With its offsets, if all of them are in the range.
    Block(&'a Stored<'a>, Option<Range<Offset>>),
    /// Of the block that was last descended into.
    Record(Entry),
}

impl Tallies {
    pub fn open(job: &Job, stored: &Reading) -> Result<Self, Damage> {
        Tree::open::<Tally>(job, stored).map(Self)
    }

    pub fn cover(&self) -> &Cover {
        &self.0.cover
    }

    /// The part of the range that is covered.
    pub fn clamp(&self, partition: Partition, range: &Range<Offset>) -> Range<Offset> {
        self.0.clamp(partition, range)
    }

    pub fn totals(&self, partition: Partition, range: &Range<Offset>) -> Result<Totals, Damage> {
        let mut totals = Totals::default();
        self.visit(partition, range, |seen| {
            match seen {
                Seen::Block(_, None) => return Ok(Next::Descend),
                Seen::Block(block, Some(_)) => totals.add(block.totals),
                Seen::Record(entry) => totals.add(entry.totals()),
            }
            Ok(Next::Skip)
        })?;
        Ok(totals)
    }

    /// Adds each record to the interval that its timestamp is in, and stops at too many of them.
    pub fn add_to_timeline(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        interval_ms: i64,
        timeline: &mut BTreeMap<i64, Totals>,
        max_intervals: usize,
    ) -> Result<(), Damage> {
        self.visit(partition, range, |seen| {
            let totals = match seen {
                Seen::Block(_, None) => return Ok(Next::Descend),
                Seen::Block(block, Some(_)) => block.totals,
                Seen::Record(entry) => entry.totals(),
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
    ) -> Result<(), Damage> {
        let mut add = |source: &str, share| match sources.get_mut(source) {
            Some(known) => Share::add(known, share),
            None => drop(sources.insert(source.to_owned(), share)),
        };
        let mut names: Vec<String> = Vec::new();
        self.visit(partition, range, |seen| {
            match seen {
                Seen::Block(block, None) => {
                    names =
                        block.sources()?.into_iter().map(|(source, _)| source.to_owned()).collect();
                    return Ok(Next::Descend);
                }
                Seen::Block(block, Some(_)) => {
                    block.sources()?.into_iter().for_each(|(source, share)| add(source, share))
                }
                Seen::Record(entry) => {
                    let source = entry.source.and_then(|index| names.get(usize::from(index)));
                    source.into_iter().for_each(|source| add(source, entry.share()));
                }
            }
            Ok(Next::Skip)
        })
    }

    /// The first record stamped at or after the time.
    pub fn first_at(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        time_ms: i64,
    ) -> Result<Option<Entry>, Damage> {
        let mut found = None;
        self.visit(partition, range, |seen| {
            Ok(match seen {
                Seen::Block(block, _)
                    if block.totals.times.is_some_and(|(_, last)| last >= time_ms) =>
                {
                    Next::Descend
                }
                Seen::Record(entry) if entry.timestamp_ms >= time_ms => {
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
    ) -> Result<Option<Entry>, Damage> {
        let mut found = None;
        self.visit(partition, range, |seen| {
            Ok(match seen {
                Seen::Block(block, _) if block.totals.records > block.totals.opaque => {
                    Next::Descend
                }
                Seen::Record(entry) if entry.is_event => {
                    found = Some(entry);
                    Next::Stop
                }
                _ => Next::Skip,
            })
        })?;
        Ok(found)
    }

    /// The offsets of the records stamped within `times`, unless that takes more than the budget.
    pub fn stamped(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        times: &Range<i128>,
        budget: &mut u64,
    ) -> Result<Option<Vec<Range<Offset>>>, Damage> {
        let mut found = Vec::new();
        self.visit(partition, range, |seen| {
            let (totals, offsets) = match seen {
                Seen::Block(block, offsets) => (block.totals, offsets),
                Seen::Record(entry) => (entry.totals(), Some(entry.offset..entry.offset.next())),
            };
            *budget = budget.saturating_sub(1);
            Ok(
                match (
                    totals.times.map(|(first, last)| (i128::from(first), i128::from(last))),
                    offsets,
                ) {
                    _ if *budget == 0 => Next::Stop,
                    (Some((first, last)), Some(offsets))
                        if times.start <= first && last < times.end =>
                    {
                        found.push(offsets);
                        Next::Skip
                    }
                    (Some((first, last)), _) if times.start <= last && first < times.end => {
                        Next::Descend
                    }
                    _ => Next::Skip,
                },
            )
        })?;
        Ok((*budget > 0).then_some(found))
    }

    fn visit(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        mut visit: impl FnMut(Seen) -> Result<Next, Damage>,
    ) -> Result<(), Damage> {
        let range = self.clamp(partition, range);
        self.0.visit(partition, &range, &mut |node| {
            let block: Stored = postcard::from_bytes(node.body)?;
            let next = visit(Seen::Block(&block, node.is_whole.then(|| node.offsets.clone())))?;
            if next != Next::Descend || !node.is_lowest {
                return Ok(next);
            }
            let whole = self.0.whole_block(partition, &node)?;
            for entry in postcard::from_bytes::<Stored>(open_node(&whole)?.1)?.entries() {
                match entry? {
                    entry if entry.offset < range.start => {}
                    entry if entry.offset >= range.end => break,
                    entry if visit(Seen::Record(entry))? == Next::Stop => return Ok(Next::Stop),
                    _ => {}
                }
            }
            Ok(next)
        })
    }
}
