//! Stores an index as sorted runs, each of which covers a range of the log.
//!
//! A run is a sequence of pages, each stored under its last key. So a field with a new value in
//! every event costs one store write for hundreds of events, and an expired run is deleted whole.

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::UNKNOWN;
use crate::log::{Offset, OffsetRanges, Partition};
use crate::sidecar::store::{StoreSnapshot, WriteBatch, key};
use crate::sidecar::{ProcessedRanges, StoreError};

const PAGE_BYTES: usize = 4096;
/// Runs are merged in memory, up to this size.
const MAX_RUN_ENTRIES: u64 = 1 << 19;
/// Fewer offsets take less room one by one than as a bitmap.
const MIN_BITMAP_OFFSETS: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct Runs {
    /// Oldest first.
    pub runs: Vec<Run>,
    next_number: u64,
    /// Whether any event has had several values.
    pub is_multi_valued: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub number: u64,
    entries: u64,
    bytes: u64,
    pub has_unknown: bool,
    pub offsets: OffsetRanges,
}

#[derive(Serialize, Deserialize)]
pub struct Posting<'a> {
    /// Stored empty if it equals the previous posting's key.
    pub key: &'a [u8],
    pub partition: Partition,
    pub offsets: Offsets<'a>,
}

#[derive(Serialize, Deserialize)]
pub enum Offsets<'a> {
    One(u64),
    Bitmap(&'a [u8]),
}

/// Keys with their partitions and offsets, not yet sorted.
#[derive(Default)]
pub struct Entries {
    keys: Vec<u8>,
    list: Vec<Entry>,
}

#[derive(Clone, Copy)]
struct Entry {
    /// The key's first 16 bytes, which decide most comparisons.
    prefix: u128,
    key_start: u32,
    length: u16,
    partition: u16,
    offset: u64,
}

impl Entries {
    pub fn add(&mut self, key: &[u8], partition: Partition, offset: Offset) {
        self.add_all(key, partition, [offset.0]);
    }

    pub fn memory_bytes(&self) -> usize {
        self.keys.len() + size_of_val(&*self.list)
    }

    fn add_all(
        &mut self,
        key: &[u8],
        partition: Partition,
        offsets: impl IntoIterator<Item = u64>,
    ) {
        let mut prefix = [0; 16];
        let shared = key.len().min(16);
        prefix[..shared].copy_from_slice(&key[..shared]);
        let prefix = u128::from_be_bytes(prefix);
        let key_start = self.keys.len() as u32;
        let length = key.len() as u16;
        self.keys.extend_from_slice(key);
        // The cast is safe, because limits.partitions is at most 10,000.
        let partition = partition.0 as u16;
        self.list.extend(offsets.into_iter().map(|offset| Entry {
            prefix,
            key_start,
            length,
            partition,
            offset,
        }));
    }
}

fn state_key(id: u64) -> Vec<u8> {
    key(id, b's', &[])
}

pub fn page_key(id: u64, run: u64, last: &[u8]) -> Vec<u8> {
    key(id, b'p', &[&run.to_be_bytes(), last])
}

impl Runs {
    pub fn load(id: u64, stored: &StoreSnapshot) -> Result<Self, StoreError> {
        stored.load(&state_key(id))
    }

    pub fn bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    /// Adds the entries as a run, and rewrites or drops each run of which half has expired.
    pub fn commit(
        &mut self,
        id: u64,
        mut entries: Entries,
        processed: &ProcessedRanges,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        // Merge runs of similar size, as in a binary counter, so that few small runs remain.
        while let Some(run) = self.runs.pop_if(|run| {
            let count = entries.list.len() as u64;
            run.entries <= 2 * count && run.entries + count <= MAX_RUN_ENTRIES
        }) {
            run.drain_into(id, processed, &mut entries, writes)?;
        }
        let mut runs = Vec::new();
        for run in std::mem::take(&mut self.runs) {
            if 2 * run.offsets_within(processed) > run.offsets_within(&ProcessedRanges::default()) {
                runs.push(run);
            } else {
                let mut rest = Entries::default();
                run.drain_into(id, processed, &mut rest, writes)?;
                runs.extend(self.write(id, rest, writes)?);
            }
        }
        runs.extend(self.write(id, entries, writes)?);
        self.runs = runs;
        writes.save(state_key(id), self)
    }

    fn write(
        &mut self,
        id: u64,
        entries: Entries,
        writes: &mut WriteBatch,
    ) -> Result<Option<Run>, StoreError> {
        let Entries { keys, mut list } = entries;
        let key_of = |entry: &Entry| &keys[entry.key_start as usize..][..entry.length.into()];
        let by_key = |left: &Entry, right: &Entry| {
            left.prefix.cmp(&right.prefix).then_with(|| match left.length.max(right.length) {
                ..=16 => left.length.cmp(&right.length),
                _ => key_of(left).cmp(key_of(right)),
            })
        };
        list.sort_unstable_by(|left, right| {
            by_key(left, right)
                .then((left.partition, left.offset).cmp(&(right.partition, right.offset)))
        });
        let number = self.next_number;
        self.next_number += 1;
        let mut run = Run {
            number,
            entries: list.len() as u64,
            bytes: 0,
            has_unknown: false,
            offsets: OffsetRanges::new(),
        };
        let mut page = Vec::new();
        let mut groups = list.chunk_by(|left, right| by_key(left, right).is_eq()).peekable();
        while let Some(group) = groups.next() {
            let key = key_of(&group[0]);
            run.has_unknown |= key == UNKNOWN;
            page = run.append(key, group, page)?;
            // A key never spans pages, so that no two pages end with the same one.
            if page.len() >= PAGE_BYTES || groups.peek().is_none() {
                run.bytes += page.len() as u64;
                writes.put(page_key(id, number, key), &page);
                page.clear();
            }
        }
        Ok((run.entries > 0).then_some(run))
    }
}

impl Run {
    fn append(
        &mut self,
        mut key: &[u8],
        entries: &[Entry],
        mut page: Vec<u8>,
    ) -> Result<Vec<u8>, StoreError> {
        for entries in entries.chunk_by(|left, right| left.partition == right.partition) {
            let partition = Partition(entries[0].partition.into());
            let span = Offset(entries[0].offset)..Offset(entries[entries.len() - 1].offset).next();
            let known = self.offsets.entry(partition).or_insert(span.clone());
            *known = known.start.min(span.start)..known.end.max(span.end);

            let mut add = |offsets, page| {
                postcard::to_extend(
                    &Posting { key: std::mem::take(&mut key), partition, offsets },
                    page,
                )
            };
            let mut bytes = Vec::new();
            if entries.len() < MIN_BITMAP_OFFSETS {
                page = entries
                    .iter()
                    .try_fold(page, |page, entry| add(Offsets::One(entry.offset), page))?;
            } else {
                let mut bitmap = RoaringTreemap::new();
                // An array may hold a value twice. The push of the repeated offset fails, which is
                // fine.
                for entry in entries {
                    let _ = bitmap.try_push(entry.offset);
                }
                bitmap.optimize();
                bitmap.serialize_into(&mut bytes)?;
                page = add(Offsets::Bitmap(&bytes), page)?;
            }
        }
        Ok(page)
    }

    /// How many of the run's offsets have not expired.
    fn offsets_within(&self, processed: &ProcessedRanges) -> u64 {
        let spans = self.offsets.iter();
        spans
            .map(|(partition, span)| {
                span.start.max(start_of(processed, *partition)).distance_to(span.end)
            })
            .sum()
    }

    /// Deletes the run, and adds its unexpired entries to `entries`.
    fn drain_into(
        self,
        id: u64,
        processed: &ProcessedRanges,
        entries: &mut Entries,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let is_needed = self.offsets_within(processed) > 0;
        for pair in writes.before.prefix(&page_key(id, self.number, b"")) {
            let (page_key, page) = pair?;
            writes.remove(&page_key);
            for posting in postings(if is_needed { &page } else { &[] }) {
                let Posting { key, partition, offsets } = posting?;
                let is_kept = |offset: &u64| *offset >= start_of(processed, partition).0;
                match offsets {
                    Offsets::One(offset) => {
                        entries.add_all(key, partition, Some(offset).filter(is_kept))
                    }
                    Offsets::Bitmap(bytes) => {
                        entries.add_all(
                            key,
                            partition,
                            RoaringTreemap::deserialize_from(bytes)?.into_iter().filter(is_kept),
                        );
                    }
                }
            }
        }
        Ok(())
    }
}

fn start_of(processed: &ProcessedRanges, partition: Partition) -> Offset {
    processed.get(partition).map_or(Offset(0), |covered| covered.start)
}

/// Decodes a page's postings, filling in the keys that were stored empty.
pub fn postings(mut page: &[u8]) -> impl Iterator<Item = Result<Posting<'_>, StoreError>> {
    let mut key: &[u8] = &[];
    std::iter::from_fn(move || {
        if page.is_empty() {
            return None;
        }
        // Taking the page ends the iteration after an error.
        let (posting, rest) = match postcard::take_from_bytes::<Posting>(std::mem::take(&mut page))
        {
            Ok(decoded) => decoded,
            Err(error) => return Some(Err(StoreError::from(error))),
        };
        page = rest;
        if !posting.key.is_empty() {
            key = posting.key;
        }
        Some(Ok(Posting { key, ..posting }))
    })
}
