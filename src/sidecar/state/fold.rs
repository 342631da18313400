//! Settles which events are current at a cut, from one snapshot of the store. Every call blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::entry::{
    Entry, Head, KeyId, Link, collection_key, entry_key, head_key, name_prefix, offset_in,
    tombstones_key,
};
use crate::articles::Collection;
use crate::log::{Offset, OffsetRanges, Partition};
use crate::sidecar::{StoreError, StoreSnapshot};

/// One listing reads at most this many entries.
pub const LISTING_ENTRIES: usize = 1 << 15;

pub type Position = (Partition, Offset);

pub struct Fold<'a> {
    job: u64,
    stored: &'a StoreSnapshot,
    /// The offsets that count: those that are kept, up to the cut.
    within: &'a OffsetRanges,
    /// For the events that have been looked for in the log, whether it still has them.
    is_in_log: &'a HashMap<Position, bool>,
    has_tombstones: bool,
    current: HashMap<KeyId, Option<Position>>,
    /// Events that win over a later, stale one with their Kafka key. Compaction keeps the later one,
    /// so the results hold only if these are still in the log.
    pub unverified: BTreeSet<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Current,
    /// It is an update, but not the current one.
    Superseded,
    /// A delete, a tombstone, or an event that changes nothing.
    Other,
}

#[derive(Clone, Copy)]
pub struct Listed {
    pub offset: Offset,
    pub standing: Standing,
    pub collection: u64,
    pub line_bytes: u32,
}

/// For each partition, in offset order.
type History = BTreeMap<Partition, Vec<(Offset, Link)>>;

impl<'a> Fold<'a> {
    pub fn new(
        job: u64,
        stored: &'a StoreSnapshot,
        within: &'a OffsetRanges,
        is_in_log: &'a HashMap<Position, bool>,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            has_tombstones: stored.get(&tombstones_key(job))?.is_some(),
            job,
            stored,
            within,
            is_in_log,
            current: HashMap::new(),
            unverified: BTreeSet::new(),
        })
    }

    /// The first entries in the range, of one collection or of all, and the offset up to which they
    /// are complete.
    pub fn list(
        &mut self,
        partition: Partition,
        range: &Range<Offset>,
        collection: Option<u64>,
    ) -> Result<(Vec<Listed>, Offset), StoreError> {
        let within = self.within.get(&partition).cloned().unwrap_or_default();
        let (start, end) = (range.start.max(within.start), range.end.min(within.end));
        let keys =
            entry_key(self.job, partition, start)..entry_key(self.job, partition, end.max(start));
        let mut listed = Vec::new();
        for (count, pair) in self.stored.range(keys).enumerate() {
            let (key, value) = pair?;
            let offset = offset_in(&key)?;
            if count == LISTING_ENTRIES {
                return Ok((listed, offset));
            }
            let entry: Entry = postcard::from_bytes(&value)?;
            if collection.is_some_and(|wanted| wanted != entry.collection) {
                continue;
            }
            let standing = match &entry.link {
                Some(link) if link.is_update() => {
                    self.standing((partition, offset), link, within.end)?
                }
                _ => Standing::Other,
            };
            let Entry { collection, line_bytes, .. } = entry;
            listed.push(Listed { offset, standing, collection, line_bytes });
        }
        Ok((listed, range.end))
    }

    /// The current events of the first `max_keys` keys with this last member, newest first. Also
    /// returns whether there are more keys.
    pub fn named(
        &mut self,
        name: &[u8],
        max_keys: usize,
    ) -> Result<(Vec<Position>, bool), StoreError> {
        let mut found = Vec::new();
        let mut heads = self.stored.prefix(&name_prefix(self.job, name));
        for pair in heads.by_ref().take(max_keys) {
            let (_, head) = pair?;
            found.extend(self.current_of(postcard::from_bytes(&head)?)?);
        }
        found.sort_unstable_by(|left, right| right.cmp(left));
        Ok((found.into_iter().map(|(_, position)| position).collect(), heads.next().is_some()))
    }

    pub fn collection(&self, id: u64) -> Result<Collection, StoreError> {
        let stored = self.stored.get(&collection_key(self.job, id))?.unwrap_or_default();
        Ok(postcard::from_bytes(&stored)?)
    }

    fn standing(
        &mut self,
        position: Position,
        link: &Link,
        cut: Offset,
    ) -> Result<Standing, StoreError> {
        if link.superseded_at.is_some_and(|at| at < cut) {
            return Ok(Standing::Superseded);
        }
        // An event that is superseded after the cut was not marked if its key moved later still.
        if !link.is_contested
            && link.superseded_at.is_none()
            && self.tombstones_of(link)?.is_empty()
        {
            return Ok(Standing::Current);
        }
        if !self.current.contains_key(&link.key) {
            let head = self.stored.load(&head_key(self.job, link.key))?;
            let current = self.current_of(head)?.map(|(_, position)| position);
            self.current.insert(link.key, current);
        }
        let is_current = self.current[&link.key] == Some(position);
        Ok(if is_current { Standing::Current } else { Standing::Superseded })
    }

    /// Goes through the key's events that still count, in log order. Returns the current one with
    /// its place in that order.
    fn current_of(&mut self, head: Head) -> Result<Option<(i64, Position)>, StoreError> {
        let Some(key) = head.first().and_then(|(.., last)| Some(last.link.as_ref()?.key)) else {
            return Ok(None);
        };
        let mut history = History::new();
        for (partition, offset, last) in head {
            let mut events = Vec::new();
            let mut next = self.last_before_cut(partition, offset, last)?;
            while let Some((offset, link)) = next {
                next = self.load(partition, link.rival)?;
                if self.is_in_log.get(&(partition, offset)) != Some(&false) {
                    events.push((offset, link));
                }
            }
            events.reverse();
            history.insert(partition, events);
        }
        self.add_tombstones(&mut history)?;

        let mut current: Option<(i64, Position, &Link)> = None;
        for (order_ms, position, link) in in_log_order(&history) {
            let current_link = current.map(|(.., link)| link);
            if link.is_update() {
                if !current_link.is_some_and(|current| link.has_lower_version_than(current)) {
                    current = Some((order_ms, position, link));
                }
            } else if link.key == key
                || current_link.and_then(|link| link.kafka_key) == Some(link.key)
            {
                current = None;
            }
        }
        let Some((order_ms, (partition, offset), _)) = current else { return Ok(None) };
        self.note_compactable(partition, offset, &history[&partition]);
        Ok(Some((order_ms, (partition, offset))))
    }

    /// Notes the events from the current one on that compaction may have removed.
    fn note_compactable(
        &mut self,
        partition: Partition,
        current: Offset,
        events: &[(Offset, Link)],
    ) {
        let mut later_keys = BTreeSet::new();
        for (offset, link) in events.iter().rev().take_while(|(offset, _)| *offset >= current) {
            if let Some(kafka_key) = link.kafka_key
                && !later_keys.insert(kafka_key)
                && !self.is_in_log.contains_key(&(partition, *offset))
            {
                self.unverified.insert((partition, *offset));
            }
        }
    }

    /// Adds the tombstones of the events' Kafka keys, back to the first of the events.
    fn add_tombstones(&self, history: &mut History) -> Result<(), StoreError> {
        let links = || history.values().flatten().map(|(_, link)| link);
        let first_ms = links().map(|link| link.order_ms).min().unwrap_or_default();
        let by_kafka_key: BTreeMap<_, _> = links().map(|link| (link.kafka_key, link)).collect();
        let mut tombstones = Vec::new();
        for link in by_kafka_key.into_values() {
            for (partition, offset, last) in self.tombstones_of(link)? {
                let first_offset =
                    history.get(&partition).and_then(|events| Some(events.first()?.0));
                let mut next = self.last_before_cut(partition, offset, last)?;
                while let Some((offset, link)) = next.take()
                    && (link.order_ms >= first_ms
                        || first_offset.is_some_and(|first| first < offset))
                {
                    next = self.load(partition, link.previous)?;
                    tombstones.push((partition, offset, link));
                }
            }
        }
        for (partition, offset, link) in tombstones {
            let events = history.entry(partition).or_default();
            events.insert(events.partition_point(|(other, _)| *other < offset), (offset, link));
        }
        Ok(())
    }

    fn tombstones_of(&self, link: &Link) -> Result<Head, StoreError> {
        match link.kafka_key {
            Some(id) if self.has_tombstones => self.stored.load(&head_key(self.job, id)),
            _ => Ok(Head::new()),
        }
    }

    fn last_before_cut(
        &self,
        partition: Partition,
        offset: Offset,
        last: Entry,
    ) -> Result<Option<(Offset, Link)>, StoreError> {
        let Some(within) = self.within.get(&partition) else { return Ok(None) };
        let mut next = last.link.map(|link| (offset, link));
        while let Some((_, link)) = next.take_if(|(offset, _)| *offset >= within.end) {
            next = self.load(partition, link.previous)?;
        }
        Ok(next.filter(|(offset, _)| *offset >= within.start))
    }

    /// `None` if there is no offset, or it has expired.
    fn load(
        &self,
        partition: Partition,
        offset: Option<Offset>,
    ) -> Result<Option<(Offset, Link)>, StoreError> {
        let Some(offset) = offset.filter(|offset| *offset >= self.within[&partition].start) else {
            return Ok(None);
        };
        let Some(bytes) = self.stored.get(&entry_key(self.job, partition, offset))? else {
            return Ok(None);
        };
        Ok(postcard::from_bytes::<Entry>(&bytes)?.link.map(|link| (offset, link)))
    }
}

/// Merges the partitions by timestamp and then partition, each in offset order.
fn in_log_order(history: &History) -> Vec<(i64, Position, &Link)> {
    let mut merged = Vec::new();
    for (&partition, events) in history {
        let mut order_ms = i64::MIN;
        for (offset, link) in events {
            order_ms = order_ms.max(link.order_ms);
            merged.push((order_ms, (partition, *offset), link));
        }
    }
    merged.sort_unstable_by_key(|(order_ms, position, _)| (*order_ms, *position));
    merged
}
