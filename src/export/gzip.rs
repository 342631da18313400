//! Writes a gzip file whose bytes depend on nothing but its content, and takes its MD5.

use std::io::{self, ErrorKind, Write};

use md5::{Digest as _, Md5};
use miniz_oxide::DataFormat;
use miniz_oxide::deflate::core::{CompressorOxide, TDEFLFlush, TDEFLStatus, compress_to_output};
use tempfile::NamedTempFile;

use super::file::Digest;
use crate::config::Size;

/// Deflate, no name, no time, and an unknown system.
const HEADER: [u8; 10] = [0x1F, 0x8B, 8, 0, 0, 0, 0, 0, 0, 255];
const LEVEL: u8 = 3;
/// The compressor gets its input in blocks of this size, however that was written.
const BLOCK_BYTES: usize = 256 << 10;

pub struct GzipFile {
    file: NamedTempFile,
    limit: Size,
    compressor: Box<CompressorOxide>,
    block: Vec<u8>,
    checksum: crc32fast::Hasher,
    text_bytes: u64,
    md5: Md5,
    bytes: u64,
}

impl GzipFile {
    /// Writing fails once the file is over the limit.
    pub fn new(file: NamedTempFile, limit: Size) -> io::Result<Self> {
        let mut compressor = Box::<CompressorOxide>::default();
        compressor.set_format_and_level(DataFormat::Raw, LEVEL);
        let mut gzip = Self {
            file,
            limit,
            compressor,
            block: Vec::with_capacity(BLOCK_BYTES),
            checksum: crc32fast::Hasher::new(),
            text_bytes: 0,
            md5: Md5::new(),
            bytes: 0,
        };
        gzip.output(&HEADER)?;
        Ok(gzip)
    }

    pub fn finish(mut self) -> io::Result<(NamedTempFile, Digest)> {
        self.compress_block(TDEFLFlush::Finish)?;
        let trailer = [self.checksum.clone().finalize(), self.text_bytes as u32];
        self.output(&trailer.map(u32::to_le_bytes).concat())?;
        self.file.as_file().sync_all()?;
        Ok((self.file, Digest { md5: hex::encode(self.md5.finalize()), bytes: self.bytes }))
    }

    fn compress_block(&mut self, flush: TDEFLFlush) -> io::Result<()> {
        self.checksum.update(&self.block);
        self.text_bytes += self.block.len() as u64;
        let mut compressed = Vec::new();
        let (status, read) =
            compress_to_output(&mut self.compressor, &self.block, flush, |bytes| {
                compressed.extend_from_slice(bytes);
                true
            });
        if read < self.block.len() || !matches!(status, TDEFLStatus::Okay | TDEFLStatus::Done) {
            return Err(io::Error::other(format!("the compressor failed: {status:?}")));
        }
        self.block.clear();
        self.output(&compressed)
    }

    fn output(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes += bytes.len() as u64;
        if self.bytes > self.limit.0 as u64 {
            let problem = format!(
                "the file is over the limit of {} (export.cache); download its chunks, or raise the limit",
                self.limit
            );
            return Err(io::Error::new(ErrorKind::FileTooLarge, problem));
        }
        self.md5.update(bytes);
        self.file.write_all(bytes)
    }
}

impl Write for GzipFile {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let taken = text.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&text[..taken]);
        if self.block.len() == BLOCK_BYTES {
            self.compress_block(TDEFLFlush::None)?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// If an upgrade of the compressor changes the MD5, increase the editions' format.
    #[test]
    fn the_bytes_depend_on_the_content_alone() -> io::Result<()> {
        let text: String = (0..200_000u64).map(|n| format!("{}\n", n * n % 9973)).collect();
        for piece_bytes in [7, 8192, text.len()] {
            let mut gzip = GzipFile::new(NamedTempFile::new()?, Size::mib(1))?;
            text.as_bytes().chunks(piece_bytes).try_for_each(|piece| gzip.write_all(piece))?;
            let (file, digest) = gzip.finish()?;
            assert_eq!(digest.md5, "aefb931f257e30cd73fbc37f98c963bf");
            let mut unpacked = String::new();
            flate2::read::GzDecoder::new(file.reopen()?).read_to_string(&mut unpacked)?;
            assert!(unpacked == text);
        }
        Ok(())
    }
}
