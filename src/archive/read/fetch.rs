//! Fetches parts of data files for the Parquet reader, and verifies their checksums before it
//! sees them. Everything here blocks.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use metrics::Counter;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::data_file::DataFile;
use crate::archive::cache::Part;
use crate::archive::checksums::{Checksums, chunks_match};
use crate::archive::error::{Result, causes};
use crate::archive::shared::Shared;
use crate::archive::storage;

/// The unit of reads from S3. A request's latency is about the time to transfer this much.
const BLOCK_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Fetcher {
    pub shared: Arc<Shared>,
    pub read_bytes: Counter,
}

#[derive(Clone)]
pub struct FileBytes {
    pub fetcher: Fetcher,
    pub file: Arc<DataFile>,
}

pub struct Cursor {
    file: FileBytes,
    position: u64,
}

impl FileBytes {
    fn get(&self, range: Range<u64>) -> Result<Bytes> {
        self.ensure_within_file(&range)?;
        let Some(checksums) = self.file.checksums else { return self.fetch(range) };
        let trailer = self.trailer(checksums)?;
        let body_bytes = checksums.body_bytes;
        let [from, to] = [range.start, range.end].map(|at| at.saturating_sub(body_bytes) as usize);
        let from_trailer = trailer.slice(from..to);
        if range.start >= body_bytes {
            return Ok(from_trailer);
        }

        let in_body = range.start..range.end.min(body_bytes);
        let around = checksums.chunks_around(&in_body);
        let chunks = self.fetch(around.clone())?;
        if !chunks_match(&trailer, around.start, &chunks) {
            return Err(self.reject(&around));
        }
        let [from, to] = [in_body.start, in_body.end].map(|at| (at - around.start) as usize);
        let from_body = chunks.slice(from..to);
        if from_trailer.is_empty() {
            return Ok(from_body);
        }
        Ok([&from_body[..], &from_trailer[..]].concat().into())
    }

    fn trailer(&self, checksums: Checksums) -> Result<Arc<Bytes>> {
        self.fetcher.shared.cache.get_or_load((self.file.id, Part::Trailer), || {
            let range = checksums.body_bytes..self.file.bytes;
            self.ensure_within_file(&range)?;
            let trailer = self.fetch(range.clone())?;
            if !checksums.matches_trailer(&trailer) {
                return Err(self.reject(&range));
            }
            let bytes = trailer.len();
            Ok((trailer, bytes))
        })
    }

    fn ensure_within_file(&self, range: &Range<u64>) -> Result<()> {
        let is_within = range.start <= range.end && range.end <= self.file.bytes;
        anyhow::ensure!(is_within, "{} is damaged", self.file.path);
        Ok(())
    }

    /// Drops the bytes from the cache, so that a restored file is read without a restart.
    fn reject(&self, range: &Range<u64>) -> anyhow::Error {
        for block in blocks_of(range) {
            self.fetcher.shared.cache.remove((self.file.id, Part::Block(block)));
        }
        let Range { start, end } = range;
        anyhow::anyhow!("{} is damaged: bytes {start} to {end} fail their checksum", self.file.path)
    }

    /// Returns exactly the range, unchecked.
    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let Fetcher { shared, read_bytes } = &self.fetcher;
        let file = &*self.file;
        if shared.storage.is_local() {
            read_bytes.increment(range.end - range.start);
            return Ok(storage::read_local(&file.path, range)?);
        }
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        for block in blocks_of(&range) {
            let whole = block * BLOCK_BYTES..file.bytes.min((block + 1) * BLOCK_BYTES);
            let fetched = shared.cache.get_or_load((file.id, Part::Block(block)), || {
                let storage = shared.storage.clone();
                let path = file.path.clone();
                let whole = whole.clone();
                // Spawned, so that the connection lives on the archive's runtime.
                let task =
                    shared.runtime.spawn(async move { storage.get(&path, Some(whole)).await });
                let fetched = pollster::block_on(task)??;
                read_bytes.increment(fetched.len() as u64);
                Ok((fetched, BLOCK_BYTES.min(file.bytes) as usize))
            })?;
            let [from, to] = [range.start.max(whole.start), range.end.min(whole.end)]
                .map(|at| (at - whole.start) as usize);
            bytes.extend_from_slice(
                fetched
                    .get(from..to)
                    .ok_or_else(|| anyhow::anyhow!("{} is cut short", file.path))?,
            );
        }
        Ok(bytes.into())
    }
}

fn blocks_of(range: &Range<u64>) -> Range<u64> {
    range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES)
}

impl Length for FileBytes {
    fn len(&self) -> u64 {
        self.file.bytes
    }
}

impl ChunkReader for FileBytes {
    type T = io::BufReader<Cursor>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(io::BufReader::new(Cursor { file: self.clone(), position: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.get(start..start.saturating_add(length as u64))
            .map_err(|error| ParquetError::General(causes(&error)))
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.position.saturating_add(buffer.len() as u64).min(self.file.len());
        let bytes = self.file.get(self.position..end).map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position = end;
        Ok(bytes.len())
    }
}
