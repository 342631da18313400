//! The output of `weir tail`. On a resume, a file is truncated to its checkpoint, so that it holds
//! each event exactly once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::gzip;

const BUFFER_BYTES: usize = 256 << 10;
const TAIL_HASH_BYTES: u64 = 1024;

pub struct Output {
    writer: BufWriter<File>,
    name: String,
    /// Whether this is a regular file given with `--output`, which can be truncated.
    is_file: bool,
    /// The lines for the next gzip member. `None` for plain text.
    gzip_lines: Option<Vec<u8>>,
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
    /// Changes nothing in a file that exists. [`Self::clear`] or [`Self::keep`] must follow.
    pub fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let path = path.filter(|path| *path != Path::new("-"));
        let name =
            path.map_or_else(|| "standard output".to_owned(), |path| path.display().to_string());
        let is_gzip = path.map_or(Ok(false), gzip::is_asked_for)?;
        // Open only regular files for reading. As a reader of a pipe, we would keep it open.
        let is_file =
            path.is_some_and(|path| path.metadata().map_or(true, |found| found.is_file()));
        let file = match path {
            Some(path) => File::options().create(true).append(true).read(is_file).open(path),
            None => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        };
        let file = file.with_context(|| format!("--output: cannot open {name}"))?;
        if let Some(path) = path
            && is_file
        {
            sync_parent_dir(path)?;
        }
        Ok(Self {
            writer: BufWriter::with_capacity(BUFFER_BYTES, file),
            name,
            is_file,
            gzip_lines: is_gzip.then(Vec::new),
            has_failed: false,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a file with something in it.
    pub fn has_content(&self) -> io::Result<bool> {
        Ok(self.is_file && self.length()? > 0)
    }

    /// Reads the whole file.
    pub fn has_line(&self, wanted: &[u8]) -> io::Result<bool> {
        let mut file = self.writer.get_ref();
        file.rewind()?;
        let text: Box<dyn Read> = if self.gzip_lines.is_some() {
            Box::new(MultiGzDecoder::new(file))
        } else {
            Box::new(file)
        };
        for line in BufReader::new(text).split(b'\n') {
            if line? == wanted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn clear(&mut self) -> anyhow::Result<()> {
        if !self.is_file {
            return Ok(());
        }
        let outcome = self.writer.get_ref().set_len(0);
        self.checked(outcome)
    }

    /// Prepares to append to what the file has, or had at the checkpoint if a run was cut short.
    pub fn keep(&mut self, position: Option<&OutputPosition>) -> anyhow::Result<()> {
        if let Some(position) = position
            && !position.is_final
        {
            if !self.has_reached(position) {
                bail!(
                    "--output: the last run was cut short, and {} is not the file that it wrote; put that file back for one run, or remove \"output\" from the checkpoint to go on without it",
                    self.name
                );
            }
            self.writer.get_ref().set_len(position.bytes)?;
        }
        if !self.has_content()? {
            return Ok(());
        }
        self.check_packing()?;
        let length = self.length()?;
        if position.is_some_and(|position| position.bytes == length && self.has_reached(position)) {
            return Ok(());
        }
        // The first event must start its own line.
        if self.last_byte()?.is_some_and(|last| last != b'\n') {
            self.write_line(b"")?;
        }
        Ok(())
    }

    pub fn is_terminal(&self) -> bool {
        self.writer.get_ref().is_terminal()
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn write_line(&mut self, json: &[u8]) -> anyhow::Result<()> {
        let Some(lines) = &mut self.gzip_lines else {
            let outcome = self.writer.write_all(json).and_then(|()| self.writer.write_all(b"\n"));
            return self.checked(outcome);
        };
        lines.extend_from_slice(json);
        lines.push(b'\n');
        if lines.len() >= gzip::MEMBER_BYTES {
            self.write_member()?;
        }
        Ok(())
    }

    /// Writes out plain text. Lines for gzip wait until there are enough, or for [`Self::complete`].
    pub fn flush(&mut self) -> anyhow::Result<()> {
        let outcome = self.writer.flush();
        self.checked(outcome)
    }

    /// Writes out every line so far.
    pub fn complete(&mut self, is_final: bool) -> anyhow::Result<()> {
        // An empty file is not valid gzip, so it gets a member without lines.
        if let Some(lines) = &self.gzip_lines
            && (!lines.is_empty() || (is_final && !self.has_content()?))
        {
            self.write_member()?;
        }
        self.flush()
    }

    /// Follows [`Self::complete`]. Syncs the output and returns its position, or `None` if it is
    /// not a regular file.
    pub fn sync(&mut self, is_final: bool) -> anyhow::Result<Option<OutputPosition>> {
        if !self.is_file {
            return Ok(None);
        }
        let position = self.sync_file(is_final);
        self.checked(position).map(Some)
    }

    fn write_member(&mut self) -> anyhow::Result<()> {
        let Some(lines) = &mut self.gzip_lines else { return Ok(()) };
        let member = gzip::member(lines);
        lines.clear();
        let outcome = member.and_then(|member| self.writer.write_all(&member));
        self.checked(outcome)?;
        self.flush()
    }

    fn sync_file(&self, is_final: bool) -> io::Result<OutputPosition> {
        self.writer.get_ref().sync_data()?;
        let bytes = self.length()?;
        Ok(OutputPosition { bytes, ending: self.hash_tail(bytes)?, is_final })
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.writer.get_ref().metadata()?.len())
    }

    /// Whether this is the file that the position was taken from.
    fn has_reached(&self, position: &OutputPosition) -> bool {
        self.is_file && self.hash_tail(position.bytes).is_ok_and(|hash| hash == position.ending)
    }

    /// No program could read a file that mixes gzip and plain text.
    fn check_packing(&self) -> anyhow::Result<()> {
        let name = &self.name;
        let holds_gzip = gzip::has_signature(self.writer.get_ref());
        if self.gzip_lines.is_some() {
            ensure!(
                holds_gzip,
                "--output: {name} is not gzip, though its name says so; to add to it, rename it and give the new name"
            );
        } else {
            ensure!(!holds_gzip, "--output: {name} is gzip; to add to it, rename it to {name}.gz");
        }
        Ok(())
    }

    /// The last byte of the text in a file that has content.
    fn last_byte(&self) -> anyhow::Result<Option<u8>> {
        let file = self.writer.get_ref();
        if self.gzip_lines.is_some() {
            return gzip::last_byte(file).with_context(|| {
                format!("--output: {} is damaged, and would hide what is added to it", self.name)
            });
        }
        let mut last = [0];
        file.read_exact_at(&mut last, self.length()?.saturating_sub(1))?;
        Ok(Some(last[0]))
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
