//! Checksums that cover every byte of a data file. The `parquet` crate writes none, and Parquet's
//! own would leave out the page headers and the footer.
//!
//! ```text
//! file:  body | a little-endian CRC-32 for each 2 KiB of the body | Parquet's footer
//!             '---------------------------- trailer ------------------------------'
//! name:  <stem>.crc1-<the body's length>-<the trailer's CRC-32>.parquet, both in hex
//! ```
//!
//! Nothing in the footer points at the checksums, so other engines never read them. The name is in
//! the table's manifest, so damage to a file cannot make it pass for one without checksums.

use std::ops::Range;

use anyhow::Context;

use super::error::Result;

/// Has the version of this layout. A file with any other name is read unchecked.
const MARKER: &str = ".crc1-";
/// A read is widened to whole chunks, and also needs the trailer, which grows as they shrink.
const CHUNK_BYTES: u64 = 2048;
const CRC_BYTES: usize = 4;

/// What a file's name says about its checksums.
#[derive(Clone, Copy)]
pub struct Checksums {
    pub body_bytes: u64,
    trailer_crc: u32,
}

impl Checksums {
    /// Inserts the checksums into a finished Parquet file.
    pub fn insert(file: &mut Vec<u8>) -> Result<Self> {
        let body_bytes = footer_start(file).context("a new Parquet file has no footer")?;
        let crcs: Vec<u8> = file[..body_bytes].chunks(CHUNK_BYTES as usize).flat_map(crc).collect();
        file.splice(body_bytes..body_bytes, crcs);
        let trailer_crc = crc32fast::hash(&file[body_bytes..]);
        Ok(Self { body_bytes: body_bytes as u64, trailer_crc })
    }

    pub fn file_name(&self, stem: &str) -> String {
        format!("{stem}{MARKER}{:x}-{:08x}.parquet", self.body_bytes, self.trailer_crc)
    }

    /// `None` for a file of another engine or an earlier weir.
    pub fn from_path(path: &str) -> Option<Self> {
        let (_, numbers) = path.strip_suffix(".parquet")?.rsplit_once(MARKER)?;
        let (body_bytes, trailer_crc) = numbers.split_once('-')?;
        Some(Self {
            body_bytes: u64::from_str_radix(body_bytes, 16).ok()?,
            trailer_crc: u32::from_str_radix(trailer_crc, 16).ok()?,
        })
    }

    pub fn matches_trailer(&self, trailer: &[u8]) -> bool {
        crc32fast::hash(trailer) == self.trailer_crc
    }

    /// Widens a range of the body to whole chunks.
    pub fn chunks_around(&self, range: &Range<u64>) -> Range<u64> {
        let start = range.start / CHUNK_BYTES * CHUNK_BYTES;
        start..range.end.next_multiple_of(CHUNK_BYTES).min(self.body_bytes)
    }
}

/// Whether whole chunks, which begin at the byte `start` of the file, have the trailer's checksums.
pub fn chunks_match(trailer: &[u8], start: u64, chunks: &[u8]) -> bool {
    let mut stored = trailer.chunks(CRC_BYTES).skip((start / CHUNK_BYTES) as usize);
    chunks.chunks(CHUNK_BYTES as usize).all(|chunk| stored.next() == Some(&crc(chunk)[..]))
}

fn crc(chunk: &[u8]) -> [u8; CRC_BYTES] {
    crc32fast::hash(chunk).to_le_bytes()
}

/// A Parquet file ends with its metadata, the length of that, and `PAR1`.
fn footer_start(file: &[u8]) -> Option<usize> {
    let (rest, length) = file.strip_suffix(b"PAR1")?.split_last_chunk()?;
    rest.len().checked_sub(u32::from_le_bytes(*length) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_is_found() -> Result<()> {
        let body: Vec<u8> = (0..5000_u32).map(|index| (index % 251) as u8).collect();
        let footer = b"meta\x04\0\0\0PAR1";
        let mut file = [&body[..], &footer[..]].concat();
        let name = Checksums::insert(&mut file)?.file_name("1-a");
        assert!(file.starts_with(&body) && file.ends_with(footer));
        assert_eq!(file.len(), body.len() + 3 * CRC_BYTES + footer.len());
        assert!(name.starts_with("1-a.crc1-1388-"), "{name}");

        let checksums = Checksums::from_path(&name).context("no checksums")?;
        assert_eq!(checksums.chunks_around(&(4100..4101)), 4096..5000);
        let is_sound = |file: &[u8]| {
            let (body, trailer) = file.split_at(checksums.body_bytes as usize);
            checksums.matches_trailer(trailer)
                && chunks_match(trailer, 0, &body[..4096])
                && chunks_match(trailer, 4096, &body[4096..])
        };
        assert!(is_sound(&file));
        for bit in 0..file.len() * 8 {
            file[bit / 8] ^= 1 << (bit % 8);
            assert!(!is_sound(&file), "bit {bit}");
            file[bit / 8] ^= 1 << (bit % 8);
        }
        Ok(())
    }
}
