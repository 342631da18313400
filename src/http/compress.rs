//! One client's compressor, flushed after every chunk so that no event waits.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use tokio::sync::OwnedSemaphorePermit;

use crate::feed::Chunk;

/// Chunks below this size are compressed inline, which is faster than switching threads.
const INLINE_BELOW: usize = 16 << 10;

#[derive(Clone, Copy)]
pub enum Encoding {
    Zstd,
    Gzip,
}

pub struct Compressor {
    encoder: Encoder,
    _permit: OwnedSemaphorePermit,
}

enum Encoder {
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Gzip(GzEncoder<Vec<u8>>),
}

impl Compressor {
    pub fn new(encoding: Encoding, permit: OwnedSemaphorePermit) -> io::Result<Box<Self>> {
        let encoder = match encoding {
            Encoding::Zstd => Encoder::Zstd(zstd::Encoder::new(Vec::new(), 1)?),
            Encoding::Gzip => {
                Encoder::Gzip(GzEncoder::new(Vec::new(), flate2::Compression::fast()))
            }
        };
        Ok(Box::new(Self { encoder, _permit: permit }))
    }

    pub fn name(&self) -> &'static str {
        match self.encoder {
            Encoder::Zstd(_) => "zstd",
            Encoder::Gzip(_) => "gzip",
        }
    }

    /// Compresses the chunk in place. Only `is_last` writes the trailer, so that an aborted
    /// response shows as truncated to the decompressor too.
    pub async fn compress(
        mut self: Box<Self>,
        mut chunk: Chunk,
        is_last: bool,
    ) -> io::Result<(Box<Self>, Chunk)> {
        let is_small = chunk.len() < INLINE_BELOW;
        let work = move || {
            chunk.replace(self.encode(&chunk, is_last)?);
            Ok((self, chunk))
        };
        if is_small { work() } else { tokio::task::spawn_blocking(work).await? }
    }

    fn encode(&mut self, chunk: &Chunk, is_last: bool) -> io::Result<Vec<u8>> {
        let write =
            |encoder: &mut dyn Write| chunk.pieces().try_for_each(|piece| encoder.write_all(piece));
        Ok(std::mem::take(match &mut self.encoder {
            Encoder::Zstd(encoder) => {
                write(encoder)?;
                if is_last {
                    encoder.do_finish()?
                } else {
                    encoder.flush()?
                }
                encoder.get_mut()
            }
            Encoder::Gzip(encoder) => {
                write(encoder)?;
                if is_last {
                    encoder.try_finish()?
                } else {
                    encoder.flush()?
                }
                encoder.get_mut()
            }
        }))
    }
}
