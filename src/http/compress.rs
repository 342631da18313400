//! One response's compressor, flushed after every chunk so that no event waits.

use std::io::{self, Write};

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::gzip::GzipStream;
use super::offload;
use crate::feed::{Chunk, Part};

/// The `q` values in `Accept-Encoding`.
#[derive(Clone, Copy)]
pub struct AcceptedEncodings {
    pub zstd: f32,
    pub gzip: f32,
}

pub struct Compressor {
    encoder: Encoder,
    /// Counts it against `limits.compressors`, if it keeps an encoder of its own.
    _permit: Option<OwnedSemaphorePermit>,
}

enum Encoder {
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Gzip(GzipStream),
}

impl AcceptedEncodings {
    /// `None` to send the response uncompressed, which every client can read.
    ///
    /// A response without an end is mostly live, where gzip shares the work among a view's clients.
    /// So gzip then wins a tie, and needs no permit.
    pub fn compressor(
        self,
        is_endless: bool,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Option<Box<Compressor>> {
        let prefers_zstd = if is_endless { self.zstd > self.gzip } else { self.zstd >= self.gzip };
        let encoder = if self.zstd > 0.0 && prefers_zstd && permit.is_some() {
            Encoder::Zstd(zstd::Encoder::new(Vec::new(), 1).ok()?)
        } else if self.gzip > 0.0 && (is_endless || permit.is_some()) {
            Encoder::Gzip(GzipStream::new(permit.is_some()))
        } else {
            return None;
        };
        Some(Box::new(Compressor { encoder, _permit: permit }))
    }
}

impl Compressor {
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
        chunk: &mut Chunk,
        is_last: bool,
    ) -> io::Result<Box<Self>> {
        let parts = chunk.take_parts();
        self.encoder = match self.encoder {
            Encoder::Gzip(mut stream) => {
                chunk.replace(stream.encode(parts, is_last).await?);
                Encoder::Gzip(stream)
            }
            Encoder::Zstd(mut encoder) => {
                let pieces = parts.iter().flat_map(Part::pieces).cloned().collect();
                let work = move |pieces: &[Bytes]| {
                    pieces.iter().try_for_each(|piece| encoder.write_all(piece))?;
                    if is_last {
                        encoder.do_finish()?
                    } else {
                        encoder.flush()?
                    }
                    Ok(encoder)
                };
                let mut encoder = offload::in_turn(pieces, work).await?;
                chunk.replace([std::mem::take(encoder.get_mut()).into()]);
                Encoder::Zstd(encoder)
            }
        };
        Ok(self)
    }
}
