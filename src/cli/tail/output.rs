//! Where events go. A file is cut back to its checkpoint, which makes each event count once.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::checkpoint::sync_folder_of;

const BUFFER_BYTES: usize = 256 << 10;
const ENDING_BYTES: u64 = 1024;

pub struct Output {
    writer: BufWriter<File>,
    name: String,
    /// Whether it was named with `--output`, and can be cut.
    is_file: bool,
    has_failed: bool,
}

/// How far the file went at a checkpoint.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    bytes: u64,
    /// A hash of the last of them, so that no other file is ever cut.
    ending: String,
    /// The run ended here, and wrote nothing more.
    is_final: bool,
}

impl Output {
    pub fn open(path: Option<&Path>, mark: Option<&Mark>) -> anyhow::Result<Self> {
        let path = path.filter(|path| *path != Path::new("-"));
        let name =
            path.map_or_else(|| "standard output".to_owned(), |path| path.display().to_string());
        // Reading from a pipe too would keep it from ever being closed.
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
        if let Some(mark) = mark.filter(|mark| !mark.is_final) {
            if !is_file || output.ending(mark.bytes).ok().as_ref() != Some(&mark.ending) {
                bail!(
                    "--output: the last run was cut short, and {} is not the file that it wrote; put that file back for one run, or remove \"output\" from the checkpoint to go on without it",
                    output.name
                );
            }
            output.writer.get_ref().set_len(mark.bytes)?;
        }
        if let Some(path) = path.filter(|_| is_file) {
            sync_folder_of(path)?;
            output.end_last_line()?;
        }
        Ok(output)
    }

    pub fn is_terminal(&self) -> bool {
        self.writer.get_ref().is_terminal()
    }

    pub fn is_sound(&self) -> bool {
        !self.has_failed
    }

    pub fn write_line(&mut self, json: &[u8]) -> anyhow::Result<()> {
        let outcome = self.writer.write_all(json).and_then(|()| self.writer.write_all(b"\n"));
        self.checked(outcome)
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        let outcome = self.writer.flush();
        self.checked(outcome)
    }

    /// Makes all that was written durable. `None` for anything but a file.
    pub fn mark(&mut self, is_final: bool) -> anyhow::Result<Option<Mark>> {
        self.flush()?;
        let file = self.writer.get_ref();
        let mark = self.is_file.then(|| {
            let bytes = file.sync_data().and_then(|()| file.metadata())?.len();
            Ok(Mark { bytes, ending: self.ending(bytes)?, is_final })
        });
        self.checked(mark.transpose())
    }

    /// Somebody else's last line must not swallow the first event.
    fn end_last_line(&mut self) -> anyhow::Result<()> {
        let (file, mut last) = (self.writer.get_ref(), *b"\n");
        file.metadata()?
            .len()
            .checked_sub(1)
            .map_or(Ok(()), |at| file.read_exact_at(&mut last, at))?;
        if last == *b"\n" { Ok(()) } else { self.write_line(b"") }
    }

    fn ending(&self, end: u64) -> io::Result<String> {
        let mut bytes = vec![0; end.min(ENDING_BYTES) as usize];
        self.writer.get_ref().read_exact_at(&mut bytes, end.saturating_sub(ENDING_BYTES))?;
        Ok(format!("{:016x}", xxh3_64(&bytes)))
    }

    fn checked<T>(&mut self, outcome: io::Result<T>) -> anyhow::Result<T> {
        self.has_failed |= outcome.is_err();
        outcome.with_context(|| format!("cannot write to {}", self.name))
    }
}
