//! A gzip stream in which frames that many responses send are compressed once for all of them.
//!
//! Deflate blocks that end with a flush, and refer to nothing before them, can stand anywhere in a
//! stream. So every client gets one ordinary gzip member. zstd has no such blocks, and some clients
//! silently stop at the end of its first frame.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::DeflateEncoder;

use super::offload;
use crate::feed::{Deflated, Part, SharedFrames};

/// No name, no time, and an unknown system.
const HEADER: &[u8] = &[0x1F, 0x8B, 8, 0, 0, 0, 0, 0, 0, 0xFF];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

type Encoder = DeflateEncoder<Vec<u8>>;

#[derive(Default)]
pub struct GzipStream {
    /// Whether it may keep its encoder between chunks, which lets one event refer to the last.
    keeps_encoder: bool,
    encoder: Option<Encoder>,
    has_begun: bool,
    checksum: crc32fast::Hasher,
    text_bytes: u64,
}

impl GzipStream {
    pub fn new(keeps_encoder: bool) -> Self {
        Self { keeps_encoder, ..Self::default() }
    }

    pub async fn encode(&mut self, parts: Vec<Part>, is_last: bool) -> io::Result<Vec<Bytes>> {
        let mut output = Vec::new();
        if !std::mem::replace(&mut self.has_begun, true) {
            output.push(Bytes::from_static(HEADER));
        }
        let mut own = Vec::new();
        for part in parts {
            match part {
                Part::Own(piece) => own.push(piece),
                Part::Shared(frames) => {
                    self.add_own(std::mem::take(&mut own), &mut output).await?;
                    self.add_shared(&frames, &mut output).await?;
                }
            }
        }
        self.add_own(own, &mut output).await?;
        if is_last {
            let checksum = self.checksum.clone().finalize().to_le_bytes();
            let length = (self.text_bytes as u32).to_le_bytes();
            output.push([&EMPTY_LAST_BLOCK[..], &checksum, &length].concat().into());
        }
        Ok(output)
    }

    async fn add_own(&mut self, pieces: Vec<Bytes>, output: &mut Vec<Bytes>) -> io::Result<()> {
        if pieces.is_empty() {
            return Ok(());
        }
        let encoder = self.encoder.take();
        let work = |pieces: &[Bytes]| deflate(encoder, pieces);
        let (encoder, deflated) = offload::in_turn(pieces, work).await?;
        if self.keeps_encoder {
            self.encoder = Some(encoder);
        }
        self.add(&deflated, output);
        Ok(())
    }

    async fn add_shared(
        &mut self,
        frames: &Arc<SharedFrames>,
        output: &mut Vec<Bytes>,
    ) -> io::Result<()> {
        // The encoder has not seen these frames, so its distances to earlier text would be wrong.
        self.encoder = None;
        let work = |pieces: &[Bytes]| Ok(deflate(None, pieces)?.1);
        let deflated =
            frames.deflated.get_or_try_init(|| offload::at_once(frames.pieces.clone(), work));
        self.add(deflated.await?, output);
        Ok(())
    }

    fn add(&mut self, deflated: &Deflated, output: &mut Vec<Bytes>) {
        self.checksum.combine(&deflated.checksum);
        self.text_bytes += deflated.text_bytes as u64;
        output.push(deflated.bytes.clone());
    }
}

fn deflate(encoder: Option<Encoder>, pieces: &[Bytes]) -> io::Result<(Encoder, Deflated)> {
    let mut encoder = encoder.unwrap_or_else(|| Encoder::new(Vec::new(), Compression::fast()));
    let mut checksum = crc32fast::Hasher::new();
    for piece in pieces {
        encoder.write_all(piece)?;
        checksum.update(piece);
    }
    encoder.flush()?;
    let bytes = std::mem::take(encoder.get_mut()).into_boxed_slice().into();
    let text_bytes = pieces.iter().map(Bytes::len).sum();
    Ok((encoder, Deflated { bytes, checksum, text_bytes }))
}
