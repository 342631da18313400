//! The output of `weir tail`. On a resume, a file is truncated to its checkpoint, so that it holds
//! each event exactly once.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const BUFFER_BYTES: usize = 256 << 10;
const TAIL_HASH_BYTES: u64 = 1024;

pub struct Output {
    writer: BufWriter<File>,
    name: String,
    /// Whether this is a regular file given with `--output`, which can be truncated.
    is_file: bool,
    has_failed: bool,
}

/// The output file's length at a checkpoint.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OutputPosition {
    bytes: u64,
    /// A hash of the file's last bytes, so that a different file is never truncated.
    ending: String,
    /// The run ended here, and wrote nothing more.
    is_final: bool,
}

impl Output {
    pub fn open(path: Option<&Path>, position: Option<&OutputPosition>) -> anyhow::Result<Self> {
        let path = path.filter(|path| *path != Path::new("-"));
        let name =
            path.map_or_else(|| "standard output".to_owned(), |path| path.display().to_string());
        // Open only regular files for reading. As a reader of a pipe, we would keep it open.
        let is_file =
            path.is_some_and(|path| path.metadata().map_or(true, |found| found.is_file()));
        let file = match path {
            Some(path) => File::options().create(true).append(true).read(is_file).open(path),
            None => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        };
        let file = file.with_context(|| format!("--output: cannot open {name}"))?;
        let mut output = Self {
            writer: BufWriter::with_capacity(BUFFER_BYTES, file),
            name,
            is_file,
            has_failed: false,
        };
        if let Some(position) = position
            && !position.is_final
        {
            if !is_file || output.hash_tail(position.bytes).ok().as_ref() != Some(&position.ending)
            {
                bail!(
                    "--output: the last run was cut short, and {} is not the file that it wrote; put that file back for one run, or remove \"output\" from the checkpoint to go on without it",
                    output.name
                );
            }
            output.writer.get_ref().set_len(position.bytes)?;
        }
        if let Some(path) = path
            && is_file
        {
            sync_parent_dir(path)?;
            output.end_last_line()?;
        }
        Ok(output)
    }

    pub fn is_terminal(&self) -> bool {
        self.writer.get_ref().is_terminal()
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn write_line(&mut self, json: &[u8]) -> anyhow::Result<()> {
        let outcome = self.writer.write_all(json).and_then(|()| self.writer.write_all(b"\n"));
        self.checked(outcome)
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        let outcome = self.writer.flush();
        self.checked(outcome)
    }

    /// Syncs the output and returns its position, or `None` if it is not a regular file.
    pub fn sync(&mut self, is_final: bool) -> anyhow::Result<Option<OutputPosition>> {
        self.flush()?;
        if !self.is_file {
            return Ok(None);
        }
        let position = self.sync_file(is_final);
        self.checked(position).map(Some)
    }

    fn sync_file(&self, is_final: bool) -> io::Result<OutputPosition> {
        let file = self.writer.get_ref();
        file.sync_data()?;
        let bytes = file.metadata()?.len();
        Ok(OutputPosition { bytes, ending: self.hash_tail(bytes)?, is_final })
    }

    /// Adds a missing newline to an existing file, so that the first event starts its own line.
    fn end_last_line(&mut self) -> anyhow::Result<()> {
        let file = self.writer.get_ref();
        let mut last = *b"\n";
        if let Some(at) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, at)?;
        }
        if last == *b"\n" { Ok(()) } else { self.write_line(b"") }
    }

    fn hash_tail(&self, end: u64) -> io::Result<String> {
        let mut bytes = vec![0; end.min(TAIL_HASH_BYTES) as usize];
        self.writer.get_ref().read_exact_at(&mut bytes, end.saturating_sub(TAIL_HASH_BYTES))?;
        Ok(format!("{:016x}", xxh3_64(&bytes)))
    }

    fn checked<T>(&mut self, outcome: io::Result<T>) -> anyhow::Result<T> {
        self.has_failed |= outcome.is_err();
        outcome.with_context(|| format!("cannot write to {}", self.name))
    }
}

/// Syncs the file's directory, which makes its creation or renaming durable.
pub fn sync_parent_dir(file: &Path) -> io::Result<()> {
    std::path::absolute(file)?.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
