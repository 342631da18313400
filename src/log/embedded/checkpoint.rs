//! The file `log/checkpoint`: what has been acknowledged, recorded apart from fjall's journal.
//!
//! It is updated in place after each write is durable, and synced later. So it survives `kill -9`
//! whole, may lag after a power failure, and is never ahead of an undamaged journal.
//!
//! A slot is three big-endian `u64` and their XXH3. At 32 bytes, none spans two disk sectors.
//!
//! | part                    | holds                                                  |
//! |-------------------------|--------------------------------------------------------|
//! | slot                    | the version, the catalog's length, the catalog's XXH3  |
//! | slot                    | [`LastWrite`], and 0                                   |
//! | a slot for each partition | [`Watermarks`], in the catalog's order               |
//! | catalog                 | JSON: each topic's [`Definition`], sorted by name      |

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::format::{Bounds, Definition};
use crate::log::{LogError, Offset, Partition, PerPartition};

pub const FILE_NAME: &str = "checkpoint";
const VERSION: u64 = 1;
const SLOT_BYTES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub last_write: LastWrite,
    pub topics: BTreeMap<String, TopicCheckpoint>,
}

/// Lower bounds on where the last acknowledged batch is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LastWrite {
    pub journal: u64,
    /// One more than its sequence number, or 0 if the journals had no batch.
    pub next_seqno: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicCheckpoint {
    pub definition: Definition,
    pub partitions: PerPartition<Watermarks>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Watermarks {
    pub start: Offset,
    pub end: Offset,
    pub greatest_stamp: u64,
}

impl From<&Bounds> for Watermarks {
    fn from(bounds: &Bounds) -> Self {
        Self { start: bounds.start, end: bounds.end, greatest_stamp: bounds.greatest_stamp }
    }
}

impl Watermarks {
    fn encode(&self) -> Vec<u8> {
        encode_slot([self.start.0, self.end.0, self.greatest_stamp])
    }
}

impl LastWrite {
    fn encode(self) -> Vec<u8> {
        encode_slot([self.journal, self.next_seqno, 0])
    }
}

impl Checkpoint {
    /// `None` if the bytes are damaged.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, LogError> {
        let mut slots = bytes.chunks_exact(SLOT_BYTES).map(decode_slot);
        let Some([version, length, checksum]) = slots.next().flatten() else { return Ok(None) };
        if version != VERSION {
            return Err(LogError::Refused(format!(
                "its checkpoint has format {version}, and this weir reads format {VERSION}; run a newer weir"
            )));
        }
        let mut decode_rest = || {
            let catalog = &bytes[bytes.len().checked_sub(length as usize)?..];
            if xxh3_64(catalog) != checksum {
                return None;
            }
            let catalog: BTreeMap<String, Definition> = serde_json::from_slice(catalog).ok()?;
            let [journal, next_seqno, _] = slots.next()??;
            let mut topics = BTreeMap::new();
            for (name, definition) in catalog {
                let partitions = (0..definition.partitions).map(|_| {
                    let [start, end, greatest_stamp] = slots.next()??;
                    Some(Watermarks { start: Offset(start), end: Offset(end), greatest_stamp })
                });
                let partitions = partitions.collect::<Option<_>>()?;
                topics.insert(name, TopicCheckpoint { definition, partitions });
            }
            Some(Self { last_write: LastWrite { journal, next_seqno }, topics })
        };
        Ok(decode_rest())
    }

    fn encode(&self) -> Vec<u8> {
        let catalog: BTreeMap<_, _> =
            self.topics.iter().map(|(name, topic)| (name, topic.definition)).collect();
        let catalog = serde_json::json!(catalog).to_string().into_bytes();
        let mut bytes = encode_slot([VERSION, catalog.len() as u64, xxh3_64(&catalog)]);
        bytes.extend(self.last_write.encode());
        for topic in self.topics.values() {
            bytes.extend(topic.partitions.values().iter().flat_map(Watermarks::encode));
        }
        bytes.extend(catalog);
        bytes
    }

    /// Replaces the file durably, and opens it for [`Self::save_in_place`].
    pub fn save(&self, folder: &Path) -> io::Result<File> {
        let path = folder.join(FILE_NAME);
        crate::files::write_atomically(&path, &self.encode())?;
        File::options().write(true).open(path)
    }

    /// Overwrites the slots of these partitions and those between, and the last write. No fsync.
    pub fn save_in_place(
        &self,
        file: &File,
        name: &str,
        first: Partition,
        last: Partition,
    ) -> io::Result<()> {
        let mut slot = 2 + first.0 as usize;
        for (other, topic) in &self.topics {
            if other == name {
                let changed = &topic.partitions.values()[first.0 as usize..=last.0 as usize];
                let bytes: Vec<_> = changed.iter().flat_map(Watermarks::encode).collect();
                file.write_all_at(&bytes, (slot * SLOT_BYTES) as u64)?;
                break;
            }
            slot += topic.partitions.values().len();
        }
        file.write_all_at(&self.last_write.encode(), SLOT_BYTES as u64)
    }
}

fn encode_slot(numbers: [u64; 3]) -> Vec<u8> {
    let mut slot = numbers.map(u64::to_be_bytes).concat();
    slot.extend(xxh3_64(&slot).to_be_bytes());
    slot
}

fn decode_slot(slot: &[u8]) -> Option<[u64; 3]> {
    let (&[first, second, third, checksum], []) = slot.as_chunks() else { return None };
    if xxh3_64(&slot[..24]) != u64::from_be_bytes(checksum) {
        return None;
    }
    Some([first, second, third].map(u64::from_be_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1_SLOTS: &str = "\
        0000000000000001000000000000004686cd31add8e0b92936c7e400b16ce72b\
        000000000000000200000000000000030000000000000000268fa11099b52540\
        000000000000000400000000000000050000000000000006026a76647cee8b59\
        000000000000000000000000000000000000000000000000743df94ee4c78a2a";
    const FORMAT_1_CATALOG: &str =
        r#"{"a":{"id":7,"first_partitions":1,"partitions":2,"retention_ms":null}}"#;

    fn format_1() -> Vec<u8> {
        [hex::decode(FORMAT_1_SLOTS).unwrap(), FORMAT_1_CATALOG.into()].concat()
    }

    #[test]
    fn format_1_is_read_and_written() {
        let definition =
            Definition { id: 7, first_partitions: 1, partitions: 2, retention_ms: None };
        let first = Watermarks { start: Offset(4), end: Offset(5), greatest_stamp: 6 };
        let partitions = [first, Watermarks::default()].into_iter().collect();
        let checkpoint = Checkpoint {
            last_write: LastWrite { journal: 2, next_seqno: 3 },
            topics: [("a".to_owned(), TopicCheckpoint { definition, partitions })].into(),
        };
        assert_eq!(checkpoint.encode(), format_1());
        assert_eq!(Checkpoint::decode(&format_1()), Ok(Some(checkpoint)));
    }

    #[test]
    fn any_flipped_bit_or_cut_is_noticed() {
        for at in 0..format_1().len() {
            let mut bytes = format_1();
            assert_eq!(Checkpoint::decode(&bytes[..at]), Ok(None));
            bytes[at] ^= 1;
            assert_eq!(Checkpoint::decode(&bytes), Ok(None));
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let error = Checkpoint::decode(&encode_slot([2, 0, 0])).unwrap_err();
        assert!(error.to_string().contains("format 2"));
    }
}
