//! Reads fjall's journal files without changing them.
//!
//! fjall takes any fault in a journal's framing for a torn write, and truncates the file there.
//! It has no read-only check, so this file follows its format 3. Numbers are little-endian.
//!
//! | entry | bytes                                                                             |
//! |-------|-----------------------------------------------------------------------------------|
//! | start | 1, item count (4), sequence number (8)                                            |
//! | item  | 2, type, compression, keyspace (8), key length (2), value length (4), stored length (4), key, value |
//! | end   | 3, XXH3 of the items (8), `FJL`, 3                                                |

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

const SECTOR_BYTES: usize = 512;

const START: u8 = 1;
const ITEM: u8 = 2;
const END: u8 = 3;
const TRAILER: &[u8] = b"FJL\x03";

pub struct Journal {
    pub id: u64,
    pub path: PathBuf,
    /// The batches that are intact.
    pub batches: Vec<Batch>,
    /// Where the zeros that fjall preallocates begin.
    length: u64,
    /// Whether what follows the last intact batch has no end entry, as an interrupted write has not.
    pub has_torn_tail: bool,
}

pub struct Batch {
    pub bytes: Range<u64>,
    pub seqno: u64,
    /// Of the first item. weir writes to one keyspace at a time.
    keyspace: u64,
}

pub fn path(folder: &Path, id: u64) -> PathBuf {
    folder.join(format!("{id}.jnl"))
}

/// Oldest first.
pub fn scan_all(folder: &Path) -> io::Result<Vec<Journal>> {
    let mut journals = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if let Some(id) = name.to_str().and_then(|name| name.strip_suffix(".jnl")?.parse().ok()) {
            journals.push(Journal::scan(id, path(folder, id))?);
        }
    }
    journals.sort_by_key(|journal| journal.id);
    Ok(journals)
}

impl Journal {
    fn scan(id: u64, path: PathBuf) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(64 << 10, File::open(&path)?);
        let mut batches = Vec::new();
        let mut position = 0;
        while let Some(batch) = read_batch(&mut file, position)? {
            position = batch.bytes.end;
            batches.push(batch);
        }

        file.seek(SeekFrom::Start(position))?;
        let mut rest = vec![0; length_without_padding(&mut file)?];
        file.seek(SeekFrom::Start(position))?;
        file.read_exact(&mut rest)?;
        let mut tail = 0;
        for candidate in memchr::memchr_iter(START, &rest) {
            if candidate >= tail
                && let Some(batch) =
                    read_batch(&mut &rest[candidate..], position + candidate as u64)?
            {
                tail = (batch.bytes.end - position) as usize;
                batches.push(batch);
            }
        }
        // After a power failure, a write's last sector may be on disk without an earlier one.
        let to_boundary = (SECTOR_BYTES - (position as usize + tail) % SECTOR_BYTES) % SECTOR_BYTES;
        let tail = &rest[tail..];
        let (first, others) = tail.split_at(to_boundary.min(tail.len()));
        let has_unwritten_sector = others
            .chunks_exact(SECTOR_BYTES)
            .chain([first])
            .any(|sector| sector.len() > 1 && sector.iter().all(|byte| *byte == 0));
        let has_end_entry =
            memchr::memmem::find_iter(tail, TRAILER).any(|at| at >= 9 && tail[at - 9] == END);
        Ok(Self {
            id,
            path,
            batches: in_sequence(batches),
            length: position + rest.len() as u64,
            has_torn_tail: !tail.is_empty() && (!has_end_entry || has_unwritten_sector),
        })
    }

    /// The byte ranges that are neither an intact batch nor padding.
    pub fn unreadable(&self) -> Vec<Range<u64>> {
        let starts = [0].into_iter().chain(self.batches.iter().map(|batch| batch.bytes.end));
        let ends = self.batches.iter().map(|batch| batch.bytes.start).chain([self.length]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|range| !range.is_empty()).collect()
    }

    /// Replaces the file by its intact batches.
    pub fn drop_unreadable(&self) -> io::Result<()> {
        let mut file = File::open(&self.path)?;
        let mut intact = Vec::new();
        for batch in &self.batches {
            file.seek(SeekFrom::Start(batch.bytes.start))?;
            (&mut file).take(batch.bytes.end - batch.bytes.start).read_to_end(&mut intact)?;
        }
        crate::files::write_atomically(&self.path, &intact)
    }

    pub fn drop_last_batch(&mut self) -> io::Result<()> {
        let Some(batch) = self.batches.pop() else { return Ok(()) };
        self.length = batch.bytes.start;
        let file = File::options().write(true).open(&self.path)?;
        file.set_len(self.length)?;
        file.sync_all()
    }
}

/// `None` unless an intact batch starts here.
fn read_batch(reader: &mut impl BufRead, position: u64) -> io::Result<Option<Batch>> {
    let Some([START, start @ ..]) = read_array::<13>(reader)? else { return Ok(None) };
    let (count, seqno) = (number(&start[..4]), number(&start[4..]));
    // fjall reserves the highest bit.
    if count == 0 || seqno >> 63 != 0 {
        return Ok(None);
    }
    let mut checksum = Xxh3::new();
    let mut length = 13 + 13;
    let mut keyspace = None;
    for _ in 0..count {
        let Some(item @ [ITEM, ..]) = read_array::<21>(reader)? else { return Ok(None) };
        checksum.update(&item);
        keyspace.get_or_insert(number(&item[3..11]));
        let mut left = number(&item[11..13]) + number(&item[17..]);
        length += 21 + left;
        while left > 0 {
            let buffer = reader.fill_buf()?;
            let taken = left.min(buffer.len() as u64) as usize;
            if taken == 0 {
                return Ok(None);
            }
            checksum.update(&buffer[..taken]);
            reader.consume(taken);
            left -= taken as u64;
        }
    }
    let Some([END, end @ ..]) = read_array::<13>(reader)? else { return Ok(None) };
    if number(&end[..8]) != checksum.digest() || end[8..] != *TRAILER {
        return Ok(None);
    }
    Ok(keyspace.map(|keyspace| Batch { bytes: position..position + length, seqno, keyspace }))
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<Option<[u8; N]>> {
    let mut bytes = [0; N];
    match reader.read_exact(&mut bytes) {
        Ok(()) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        Err(error) => Err(error),
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| (number << 8) | u64::from(*byte))
}

fn length_without_padding(reader: &mut impl BufRead) -> io::Result<usize> {
    let mut position = 0;
    let mut length = 0;
    let mut zeros = Vec::new();
    loop {
        let buffer = reader.fill_buf()?;
        let size = buffer.len();
        if size == 0 {
            return Ok(length);
        }
        // Padding is up to 64 MiB, and comparing is much faster than searching.
        zeros.resize(size, 0);
        if *buffer != *zeros
            && let Some(last) = buffer.iter().rposition(|byte| *byte != 0)
        {
            length = position + last + 1;
        }
        position += size;
        reader.consume(size);
    }
}

/// The checksum leaves out the sequence number, which decides what a key's latest value is. So a
/// batch is dropped if its number is out of order within its keyspace.
fn in_sequence(mut batches: Vec<Batch>) -> Vec<Batch> {
    let mut later = HashMap::new();
    let mut successors: Vec<_> =
        batches.iter().rev().map(|batch| later.insert(batch.keyspace, batch.seqno)).collect();
    let mut earlier = HashMap::new();
    batches.retain(|batch| {
        let (previous, next) = (earlier.get(&batch.keyspace).copied(), successors.pop().flatten());
        let is_too_low = Some(batch.seqno) <= previous;
        let is_too_high = next > previous && next <= Some(batch.seqno);
        if is_too_low || is_too_high {
            return false;
        }
        earlier.insert(batch.keyspace, batch.seqno);
        true
    });
    batches
}
