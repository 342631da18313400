//! gzip for the output. The file is a series of members, which readers take for one stream. Each is
//! written whole, so the file can be cut back to the end of any.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::bail;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

/// Lines are collected up to this size, since small members compress badly.
pub const MEMBER_BYTES: usize = 1 << 20;

/// These would promise something other than what is in the file.
const OTHER_SUFFIXES: [&str; 17] = [
    ".7z", ".br", ".bz2", ".lz", ".lz4", ".lzma", ".lzo", ".snappy", ".sz", ".tar", ".tar.gz",
    ".tgz", ".xz", ".z", ".zip", ".zst", ".zstd",
];

/// Whether the file's name asks for gzip. It is an error if it asks for any other packing.
pub fn is_asked_for(path: &Path) -> anyhow::Result<bool> {
    let name = path.to_string_lossy().to_ascii_lowercase();
    if let Some(suffix) = OTHER_SUFFIXES.into_iter().find(|suffix| name.ends_with(suffix)) {
        bail!(
            "--output: weir tail cannot write {suffix} files; use a name that ends in .ndjson or .ndjson.gz, or pipe standard output into a compressor"
        );
    }
    Ok(name.ends_with(".gz") || name.ends_with(".gzip"))
}

pub fn member(lines: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(lines)?;
    encoder.finish()
}

pub fn has_signature(file: &File) -> bool {
    let mut start = [0; 2];
    file.read_exact_at(&mut start, 0).is_ok() && start == *b"\x1F\x8B"
}

/// The last byte of the file's text. Fails if a member is damaged or incomplete.
pub fn last_byte(file: &File) -> io::Result<Option<u8>> {
    let mut text = MultiGzDecoder::new(file);
    let mut buffer = vec![0; 64 << 10];
    let mut last = None;
    loop {
        match text.read(&mut buffer)? {
            0 => return Ok(last),
            length => last = Some(buffer[length - 1]),
        }
    }
}
