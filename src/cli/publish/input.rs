//! Reads events from plain, gzip and tar files. The format is detected from content, not the name.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use crate::event::Splitter;

const READ_BYTES: usize = 1 << 20;
/// The highest limits that a server can be configured with. The server enforces its own.
const MAX_EVENT_BYTES: usize = 512 << 20;
const MAX_DEPTH: usize = 1000;
const MAX_PACKING_DEPTH: usize = 4;
/// Buffered events are sent once a pipe has been idle for this long.
const IDLE_FLUSH: Duration = Duration::from_millis(20);

pub struct InputEvent<'a> {
    pub json: &'a [u8],
    pub source: &'a Arc<str>,
    pub line: u64,
}

pub trait EventSink {
    fn push(&mut self, event: InputEvent) -> anyhow::Result<()>;

    /// Called when no more input is available for now.
    fn flush(&mut self) -> anyhow::Result<()>;
}

/// A message from the unpacking thread.
enum InputMessage {
    Start(Arc<str>),
    Text(Vec<u8>),
    End,
}

type InputSender = mpsc::SyncSender<anyhow::Result<InputMessage>>;

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn read_all(
    files: &[PathBuf],
    bar: &ProgressBar,
    sink: &mut impl EventSink,
) -> anyhow::Result<()> {
    let (sender, receiver) = mpsc::sync_channel(8);
    let files = files.to_vec();
    let bar = bar.clone();
    std::thread::spawn(move || {
        if let Err(error) = files.iter().try_for_each(|path| open(path, &bar, &sender)) {
            let _ = sender.send(Err(error));
        }
    });

    let mut text = TextBuffer::new("".into());
    loop {
        let message = match receiver.recv_timeout(IDLE_FLUSH) {
            Ok(message) => message,
            Err(_) => {
                text.split(false, sink)?;
                sink.flush()?;
                let Ok(message) = receiver.recv() else { return Ok(()) };
                message
            }
        };
        match message? {
            InputMessage::Start(source) => text = TextBuffer::new(source),
            InputMessage::Text(more) => text.add(&more, sink)?,
            InputMessage::End => text.split(true, sink)?,
        }
    }
}

/// The part of one file's text that has not been split into events yet.
struct TextBuffer {
    source: Arc<str>,
    splitter: Splitter,
    pending: Vec<u8>,
    /// How much was left over from the last attempt to split it.
    leftover: usize,
}

impl TextBuffer {
    fn new(source: Arc<str>) -> Self {
        Self { source, splitter: Splitter::new(MAX_DEPTH), pending: Vec::new(), leftover: 0 }
    }

    fn add(&mut self, more: &[u8], sink: &mut impl EventSink) -> anyhow::Result<()> {
        self.pending.extend_from_slice(more);
        // Each attempt rescans an incomplete event, so wait until the buffer has doubled.
        if self.pending.len() >= 2 * self.leftover { self.split(false, sink) } else { Ok(()) }
    }

    fn split(&mut self, is_last: bool, sink: &mut impl EventSink) -> anyhow::Result<()> {
        let source = &self.source;
        let mut at = 0;
        while let Some((span, line)) =
            self.splitter.next(&self.pending, &mut at, is_last).with_context(|| source.clone())?
        {
            sink.push(InputEvent { json: &self.pending[span], source, line })?;
        }
        self.pending.drain(..at);
        self.leftover = self.pending.len();
        anyhow::ensure!(
            self.leftover <= MAX_EVENT_BYTES,
            "{source}: line {}: the event is over 512 MiB",
            self.splitter.line()
        );
        Ok(())
    }
}

fn open(path: &Path, bar: &ProgressBar, sender: &InputSender) -> anyhow::Result<()> {
    if is_stdin(path) {
        return unpack(&mut bar.wrap_read(io::stdin()), "standard input", 0, sender);
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    unpack(&mut bar.wrap_read(file), &path.to_string_lossy(), 0, sender)
}

fn unpack(
    input: &mut dyn Read,
    name: &str,
    depth: usize,
    sender: &InputSender,
) -> anyhow::Result<()> {
    anyhow::ensure!(
        depth <= MAX_PACKING_DEPTH,
        "{name}: packed more than {MAX_PACKING_DEPTH} times over"
    );
    let unreadable = || format!("cannot read {name}");
    let head = read_head(input).with_context(unreadable)?;
    let mut input = head.as_slice().chain(input);
    if head.starts_with(b"\x1F\x8B") {
        return unpack(&mut MultiGzDecoder::new(input), name, depth + 1, sender);
    }
    // POSIX's and GNU's magic. Both end in a zero byte, which JSON never has.
    let magic = head.get(257..).unwrap_or_default();
    if magic.starts_with(b"ustar\0") || magic.starts_with(b"ustar  \0") {
        for entry in tar::Archive::new(&mut input).entries().with_context(unreadable)? {
            let mut entry = entry.with_context(unreadable)?;
            let path = entry.path().with_context(unreadable)?.into_owned();
            // macOS adds hidden files of its own to archives.
            let is_hidden = path.file_name().is_some_and(|name| {
                name.as_encoded_bytes().starts_with(b"._") || name == ".DS_Store"
            });
            if entry.header().entry_type().is_file() && !is_hidden {
                unpack(&mut entry, &format!("{name}: {}", path.display()), depth + 1, sender)?;
            }
        }
        // Read to the end, because the gzip checksum follows the tar archive.
        return io::copy(&mut input, &mut io::sink()).map(drop).with_context(unreadable);
    }

    let send =
        |message| sender.send(Ok(message)).map_err(|_| anyhow::anyhow!("the reader has stopped"));
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input);
    let mut buffer = vec![0; READ_BYTES];
    send(InputMessage::Start(name.into()))?;
    loop {
        match text.read(&mut buffer).with_context(unreadable)? {
            0 => return send(InputMessage::End),
            length => send(InputMessage::Text(buffer[..length].to_vec()))?,
        }
    }
}

/// Reads enough to detect a tar header. Stops after a line of text, so that a pipe does not block.
fn read_head(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let mut buffer = [0; 512];
    while head.len() < buffer.len() && (head.contains(&0) || !head.contains(&b'\n')) {
        match input.read(&mut buffer)? {
            0 => break,
            length => head.extend_from_slice(&buffer[..length]),
        }
    }
    Ok(head)
}
