//! A tally holds exact counts, sizes and times. A leaf block also lists its records, in a few bytes
//! each, so that a range can start or end inside it without a read of the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Block;
use crate::event::{Filter, Number, Path, Scalar};
use crate::log::Offset;
use crate::sidecar::StoreError;
use crate::sidecar::processor::ScannedRecord;

/// An upper block keeps only this many of the largest sources. A leaf block never has as many.
const MAX_SOURCES: usize = 4096;
const MAX_SOURCE_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub records: u64,
    pub bytes: u64,
    pub opaque: u64,
    /// The least and the greatest timestamp.
    pub times: Option<(i64, i64)>,
}

/// One record in a leaf block.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub offset: Offset,
    pub timestamp_ms: i64,
    pub bytes: u32,
    pub is_event: bool,
    /// An index into its block's sources.
    pub source: Option<u16>,
}

/// The totals for one value of the source field.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SourceTotals {
    pub records: u64,
    pub bytes: u64,
    pub last_ms: i64,
}

/// Totals by the source's JSON value.
pub type Sources = BTreeMap<String, SourceTotals>;

#[derive(Default)]
pub struct Tally {
    totals: Totals,
    /// In a leaf block, ordered by their first records.
    sources: Vec<(String, SourceTotals)>,
    entries: Vec<Entry>,
}

/// A tally as stored. The parts that a reader may not need stay encoded.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredTally<'a> {
    pub totals: Totals,
    sources: &'a [u8],
    /// Each offset and timestamp is the difference from the one before.
    entries: &'a [u8],
}

impl Totals {
    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.opaque += other.opaque;
        self.times = match (self.times, other.times) {
            (Some(own), Some(other)) => Some((own.0.min(other.0), own.1.max(other.1))),
            (own, other) => own.or(other),
        };
    }
}

impl SourceTotals {
    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.last_ms = self.last_ms.max(other.last_ms);
    }

    pub const EMPTY: Self = Self { records: 0, bytes: 0, last_ms: i64::MIN };
}

impl Entry {
    pub fn totals(&self) -> Totals {
        let times = Some((self.timestamp_ms, self.timestamp_ms));
        Totals { records: 1, bytes: self.bytes.into(), opaque: (!self.is_event).into(), times }
    }

    pub fn source_totals(&self) -> SourceTotals {
        SourceTotals { records: 1, bytes: self.bytes.into(), last_ms: self.timestamp_ms }
    }
}

impl<'a> StoredTally<'a> {
    pub fn sources(&self) -> Result<Vec<(&'a str, SourceTotals)>, StoreError> {
        Ok(postcard::from_bytes(self.sources)?)
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<Entry, StoreError>> + use<'a> {
        let mut rest = self.entries;
        let mut offset = 0u64;
        let mut timestamp_ms = 0i64;
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            // Taking the bytes ends the iteration after an error.
            let (entry, after) = match postcard::take_from_bytes::<Entry>(std::mem::take(&mut rest))
            {
                Ok(decoded) => decoded,
                Err(error) => return Some(Err(StoreError::from(error))),
            };
            rest = after;
            offset = offset.wrapping_add(entry.offset.0);
            timestamp_ms = timestamp_ms.wrapping_add(entry.timestamp_ms);
            Some(Ok(Entry { offset: Offset(offset), timestamp_ms, ..entry }))
        })
    }
}

impl Block for Tally {
    const BITS: u32 = 10;
    const HAS_DETAILS: bool = true;
    /// The source field.
    type Config = Option<Path>;
    type Pending = Vec<(Entry, Option<String>)>;

    fn buffer(pending: &mut Self::Pending, item: &ScannedRecord, field: &Option<Path>) -> usize {
        let values =
            item.event.zip(field.as_ref()).map(|(event, field)| Filter::values(event, field));
        let source = values.and_then(|values| values.first().map(source_json));
        let entry = Entry {
            offset: item.record.offset,
            timestamp_ms: item.record.timestamp_ms,
            bytes: item.record.value_bytes() as u32,
            is_event: item.event.is_some(),
            source: None,
        };
        let bytes = size_of::<(Entry, String)>() + source.as_ref().map_or(0, String::len);
        pending.push((entry, source));
        bytes
    }

    fn extend(&mut self, pending: Self::Pending) {
        let mut known: foldhash::HashMap<String, usize> = self
            .sources
            .iter()
            .enumerate()
            .map(|(index, (source, _))| (source.clone(), index))
            .collect();
        for (entry, source) in pending {
            let mut source_index = None;
            if let Some(source) = source {
                let index = *known.entry(source).or_insert_with_key(|source| {
                    self.sources.push((source.clone(), SourceTotals::EMPTY));
                    self.sources.len() - 1
                });
                self.sources[index].1.add(entry.source_totals());
                source_index = Some(index as u16);
            }
            self.totals.add(entry.totals());
            self.entries.push(Entry { source: source_index, ..entry });
        }
    }

    fn merge(&mut self, other: Self) {
        self.totals.add(other.totals);
        self.sources.extend(other.sources);
    }

    fn close(&mut self) {
        if self.entries.is_empty() {
            let mut merged = Sources::new();
            for (source, source_totals) in self.sources.drain(..) {
                merged.entry(source).or_insert(SourceTotals::EMPTY).add(source_totals);
            }
            self.sources.extend(merged);
            self.sources.sort_by_key(|(_, source_totals)| std::cmp::Reverse(source_totals.records));
            self.sources.truncate(MAX_SOURCES);
        }
    }

    fn encode(&self) -> Result<Vec<u8>, StoreError> {
        let mut entries = Vec::with_capacity(8 * self.entries.len());
        let mut previous_offset = 0;
        let mut previous_ms = 0;
        for entry in &self.entries {
            let offset = Offset(entry.offset.0.wrapping_sub(previous_offset));
            let timestamp_ms = entry.timestamp_ms.wrapping_sub(previous_ms);
            entries = postcard::to_extend(&Entry { offset, timestamp_ms, ..*entry }, entries)?;
            previous_offset = entry.offset.0;
            previous_ms = entry.timestamp_ms;
        }
        let sources = postcard::to_stdvec(&self.sources)?;
        Ok(postcard::to_stdvec(&StoredTally {
            totals: self.totals,
            sources: &sources,
            entries: &entries,
        })?)
    }

    fn decode(body: &[u8]) -> Result<Self, StoreError> {
        let stored: StoredTally = postcard::from_bytes(body)?;
        let sources = postcard::from_bytes(stored.sources)?;
        let entries = stored.entries().collect::<Result<_, _>>()?;
        Ok(Self { totals: stored.totals, sources, entries })
    }
}

/// The value as canonical JSON, so that equal values count as one source.
fn source_json(value: &Scalar) -> String {
    let text = String::from_utf8_lossy(&value.text);
    match value.boolean() {
        _ if value.is_string => {
            serde_json::Value::from(&text[..text.floor_char_boundary(MAX_SOURCE_BYTES)]).to_string()
        }
        Some(flag) => flag.to_string(),
        None => serde_json::Value::from(Number::read(&value.text).canonical()).to_string(),
    }
}
