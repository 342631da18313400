//! Sketches of every field in a block.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::field::{FieldProfile, LONG_TEXT_BYTES};
use super::{Block, value_hash};
use crate::event::Leaves;
use crate::event::schema::MAX_MEMBERS;
use crate::sidecar::StoreError;
use crate::sidecar::processor::ScannedRecord;

const MAX_PATHS: usize = 1000;
const MAX_PATH_BYTES: usize = 1024;
const MAX_DECODED_BYTES: u64 = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Profile {
    pub events: u64,
    pub fields: BTreeMap<String, FieldProfile>,
    /// Whether some paths were dropped because of a limit.
    pub is_truncated: bool,
    /// The number of fields in each object. It is limited, so that an object with unbounded keys
    /// cannot crowd out the others.
    field_counts: BTreeMap<String, usize>,
}

/// Buffered values by path, in the order of their arrival.
#[derive(Default)]
pub struct PendingProfile {
    events: u64,
    columns: Vec<Column>,
    by_path: foldhash::HashMap<Box<[u8]>, usize>,
}

#[derive(Default)]
struct Column {
    path: Box<[u8]>,
    events: u64,
    last_event: u64,
    /// The concatenated JSON of the short values.
    json: Vec<u8>,
    lengths: Vec<u16>,
    /// The hash and the length of each long value.
    long: Vec<(u64, usize)>,
}

impl PendingProfile {
    /// Buffers an event's values. Returns roughly how many bytes that added.
    pub fn add(&mut self, leaves: &Leaves) -> usize {
        self.events += 1;
        let mut index = 0;
        let mut bytes = 0;
        for leaf in leaves.iter().filter(|leaf| leaf.path.len() <= MAX_PATH_BYTES) {
            // Paths usually come in the same order as in earlier events, so try the nearest columns
            // first.
            let mut guesses: Range<usize> = index..(index + 2).min(self.columns.len());
            let known = guesses.find(|guess| *self.columns[*guess].path == *leaf.path);
            index = known.or_else(|| self.by_path.get(leaf.path).copied()).unwrap_or_else(|| {
                bytes += 2 * (size_of::<Column>() + leaf.path.len());
                self.by_path.insert(leaf.path.into(), self.columns.len());
                self.columns.push(Column { path: leaf.path.into(), ..Column::default() });
                self.columns.len() - 1
            });
            let column = &mut self.columns[index];
            if column.last_event != self.events {
                column.last_event = self.events;
                column.events += 1;
            }
            if leaf.json.len() <= LONG_TEXT_BYTES + 2 {
                column.json.extend_from_slice(leaf.json);
                column.lengths.push(leaf.json.len() as u16);
                bytes += leaf.json.len() + 2;
            } else {
                column.long.push((value_hash(leaf.json), leaf.json.len() - 2));
                bytes += 16;
            }
        }
        bytes
    }
}

impl Profile {
    /// `None` if the path is new and there is no room for it.
    fn field(&mut self, path: String) -> Option<&mut FieldProfile> {
        if !self.fields.contains_key(&path) {
            let objects = || path.rmatch_indices('.').map(|(dot, _)| &path[..dot]);
            let known = objects().position(|object| self.field_counts.contains_key(object));
            let siblings = objects().find_map(|object| self.field_counts.get(object));
            if self.fields.len() >= MAX_PATHS || siblings.is_some_and(|count| *count >= MAX_MEMBERS)
            {
                self.is_truncated = true;
                return None;
            }
            for object in objects().take(known.map_or(usize::MAX, |index| index + 1)) {
                *self.field_counts.entry(object.to_owned()).or_default() += 1;
            }
        }
        Some(self.fields.entry(path).or_default())
    }
}

impl Block for Profile {
    /// Larger than a tally's blocks, because the sketches of a few small records would be larger
    /// than the records.
    const BITS: u32 = 12;
    type Config = ();
    type Pending = PendingProfile;

    fn buffer(pending: &mut PendingProfile, item: &ScannedRecord, (): &()) -> usize {
        item.leaves().map_or(0, |leaves| pending.add(leaves))
    }

    fn extend(&mut self, pending: PendingProfile) {
        self.events += pending.events;
        for column in pending.columns {
            let Some(field) = self.field(String::from_utf8_lossy(&column.path).into_owned()) else {
                continue;
            };
            field.events += column.events;
            let mut rest = &*column.json;
            for length in column.lengths {
                let (json, after) = rest.split_at(length.into());
                field.add(json);
                rest = after;
            }
            column
                .long
                .into_iter()
                .for_each(|(value_hash, length)| field.add_long(value_hash, length));
        }
    }

    fn merge(&mut self, other: Self) {
        self.events += other.events;
        self.is_truncated |= other.is_truncated;
        for (path, other) in other.fields {
            if let Some(field) = self.field(path) {
                field.merge(other);
            }
        }
    }

    fn close(&mut self) {
        self.fields.values_mut().for_each(|field| field.quantiles.close());
    }

    fn encode(&self) -> Result<Vec<u8>, StoreError> {
        Ok(zstd::bulk::compress(&postcard::to_stdvec(self)?, 1)?)
    }

    fn decode(body: &[u8]) -> Result<Self, StoreError> {
        let size = zstd::zstd_safe::get_frame_content_size(body).ok().flatten().unwrap_or(0);
        let bytes = zstd::bulk::decompress(body, size.min(MAX_DECODED_BYTES) as usize)?;
        Ok(postcard::from_bytes(&bytes)?)
    }
}
