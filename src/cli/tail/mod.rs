//! `weir tail`. Each connection reads on its own thread, and the main thread writes the output.

mod checkpoint;
mod connection;
mod gzip;
mod message;
mod output;
mod request;
mod status;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};

use self::checkpoint::{Checkpoint, State};
use self::connection::Connection;
use self::message::{Frame, FrameKind, Message};
use self::output::Output;
use self::request::Request;
use self::status::Status;
use super::client::Server;
use super::print_stderr;
use crate::config::{ARTICLES, Span, check_name};

const TICK: Duration = Duration::from_millis(250);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long an interrupted run may take to save, since its output may be stuck.
const GRACE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "\
With --checkpoint, a second run goes on where the first ended, and warns that the options that say
where to start do not apply. With --output as well, each event is in the file exactly once, however
a run ends. Gaps are reported on standard error.

Examples:
  weir tail --fields name,url --filter in_language.identifier=de
  weir tail --since -1h --until now --overwrite --output last-hour.ndjson.gz
  weir tail --since 0 --latest --filter name=@titles.txt
  weir tail --parallel 10 --checkpoint articles.json --output articles.ndjson --strict")]
pub struct Args {
    #[command(flatten)]
    server: Server,
    /// The stream to follow
    #[arg(long, default_value = ARTICLES)]
    stream: String,
    /// Keep the position in this file, and resume from it
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Write to this file, in gzip if its name ends in .gz [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace what the output file has
    #[arg(long, requires = "output", conflicts_with = "append")]
    overwrite: bool,
    /// Add to what the output file has, even if that repeats events
    #[arg(long, requires = "output")]
    append: bool,
    /// Share the stream among this many connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=10))]
    parallel: u8,
    /// Reconnect after this long without a byte; keep it above the server's heartbeat
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = |text: &str| Span::try_from(text.to_owned()))]
    idle_timeout: Span,
    #[command(flatten, next_help_heading = "Request options")]
    request: Request,
}

struct Tail<'a> {
    args: &'a Args,
    checkpoint: Option<Checkpoint>,
    state: State,
    output: Output,
    /// Whether the first event is still to be looked for in the output.
    may_repeat: bool,
    status: Status,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    check_name(&args.stream).map_err(|problem| anyhow::anyhow!("--stream: {problem}"))?;
    if args
        .output
        .as_deref()
        .and_then(canonical_path)
        .is_some_and(|output| Some(output) == args.checkpoint.as_deref().and_then(canonical_path))
    {
        bail!("--output and --checkpoint name the same file");
    }
    if args.parallel > 1 && args.request.is_ordered() {
        bail!("--parallel: --order time and --last need all events on one connection");
    }
    if args.overwrite && args.checkpoint.is_some() {
        bail!(
            "--overwrite: a run with --checkpoint goes on with its file; to start anew, remove both files"
        );
    }
    let checkpoint = args.checkpoint.as_deref().map(Checkpoint::lock).transpose()?;
    let fresh = State::new(&args.stream, &args.request.parts());
    let state =
        checkpoint.as_ref().map_or(Ok(fresh.clone()), |checkpoint| checkpoint.load(fresh))?;
    let mut output = Output::open(args.output.as_deref())?;
    let may_repeat = check_start(args, &state, &output)?;
    if !args.overwrite {
        output.keep(state.output.as_ref())?;
    }
    let mut tail = Tail {
        args,
        checkpoint,
        status: Status::new(output.is_terminal()),
        state,
        output,
        may_repeat,
    };

    let (sender, messages) = mpsc::sync_channel(8);
    forward_signals(sender.clone())?;
    let outcome = tail.follow(&sender, &messages);
    tail.status.finish();
    let is_closed_pipe = |error: &anyhow::Error| {
        error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    // After a failed write the file may end in a partial event. Keep the last checkpoint, so that
    // the next run truncates it.
    let saved = if tail.output.has_failed() { Ok(()) } else { tail.save(true) };
    match outcome.and_then(|signal| saved.map(|()| signal)) {
        Ok(Some(signal)) => std::process::exit(128 + signal),
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(()),
    }
}

/// A start in the past does not apply to a resume, and may repeat what the output has already.
/// Neither must go unnoticed. Returns whether the run must fail if it does repeat.
fn check_start(args: &Args, state: &State, output: &Output) -> anyhow::Result<bool> {
    let start = args.request.start_flags();
    if start.is_empty() {
        return Ok(false);
    }
    if !state.needs_start() {
        print_stderr(format_args!("resuming from the checkpoint, not from {start}"));
        return Ok(false);
    }
    if args.overwrite || args.append || !output.has_content()? {
        return Ok(false);
    }
    if args.request.is_bounded() && args.checkpoint.is_none() {
        return Ok(true);
    }
    // A follower that its supervisor starts again must not stay down.
    let name = output.name();
    print_stderr(format_args!("warning: {name} is not empty, and {start} may repeat its events"));
    Ok(false)
}

impl Tail<'_> {
    /// Returns the signal that ended it, if one did.
    fn follow(
        &mut self,
        sender: &SyncSender<Message>,
        messages: &Receiver<Message>,
    ) -> anyhow::Result<Option<i32>> {
        let args = self.args;
        let connect = |index, body| {
            let idle_timeout = args.idle_timeout.0;
            Connection::new(&args.server, &args.stream, idle_timeout, index, body, sender.clone())
                .spawn()
        };
        // An initial request resolves the start of all parts, which is saved before any event is
        // written. Changed fields or filters need one too, because the server checks paths only in
        // requests without a cursor.
        let is_new = self.state.needs_start();
        let selection = args.request.selection()?;
        if is_new || self.state.selection != selection {
            let parts = args.request.parts();
            connect(0, args.request.initial_body(&parts, is_new))?;
            if let Some(signal) =
                self.receive(&[if is_new { parts } else { Vec::new() }], messages, None)?
            {
                return Ok(Some(signal));
            }
            self.state.selection = selection;
        }
        // Only now, so that a request that weir refuses leaves the file as it was.
        if args.overwrite {
            self.output.clear()?;
        }
        self.save(false)?;
        let assignments = self.state.assignments(args.parallel.into());
        for (index, (parts, cursor)) in assignments.iter().enumerate() {
            connect(index, args.request.resume_body(parts, cursor))?;
        }
        let assignments: Vec<_> = assignments.into_iter().map(|(parts, _)| parts).collect();
        let signal = self.receive(&assignments, messages, args.request.limit)?;
        if signal.is_none() {
            // The next run gets a whole limit again.
            self.state.events = 0;
        }
        Ok(signal)
    }

    /// Runs until every connection has ended, or `limit` events have been written.
    fn receive(
        &mut self,
        assignments: &[Vec<u8>],
        messages: &Receiver<Message>,
        limit: Option<u64>,
    ) -> anyhow::Result<Option<i32>> {
        let mut open = assignments.len();
        let mut last_save = Instant::now();
        let is_full = |state: &State| limit.is_some_and(|limit| state.events >= limit);
        while open > 0 && !is_full(&self.state) {
            match messages.recv_timeout(TICK) {
                Ok(Message::Frames(index, frames)) => {
                    let mut cursor = None;
                    for frame in frames {
                        if is_full(&self.state) {
                            break;
                        }
                        if frame.kind == FrameKind::End {
                            open -= 1;
                        }
                        self.handle_frame(index, &frame)?;
                        cursor = Some(frame.id);
                    }
                    self.output.flush()?;
                    if let Some(cursor) = cursor {
                        self.state.advance(&assignments[index], &cursor);
                    }
                }
                Ok(Message::Notice(text)) => self.status.print(&text),
                Ok(Message::Warning(text)) => self.status.warn_once(&text),
                Ok(Message::Failed(error)) => return Err(error),
                Ok(Message::Signal(signal)) => return Ok(Some(signal)),
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
            }
            self.status.show();
            if last_save.elapsed() >= SAVE_INTERVAL {
                self.save(false)?;
                last_save = Instant::now();
            }
        }
        Ok(None)
    }

    fn handle_frame(&mut self, connection: usize, frame: &Frame) -> anyhow::Result<()> {
        self.status.observe(connection, frame);
        if frame.kind == FrameKind::Message {
            if std::mem::take(&mut self.may_repeat) && self.output.has_line(&frame.data)? {
                bail!(
                    "--output: {} has this run's first event already; give --overwrite to replace the file, or --append to add to it anyway",
                    self.output.name()
                );
            }
            self.output.write_line(&frame.data)?;
            if self.args.request.limit.is_some() {
                self.state.events += 1;
            }
        }
        Ok(())
    }

    /// Completes the output and saves the checkpoint. The output is synced first, so that the
    /// checkpoint is never ahead of it.
    fn save(&mut self, is_last: bool) -> anyhow::Result<()> {
        if self.state.needs_start() {
            return Ok(());
        }
        self.output.complete(is_last)?;
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(()) };
        self.state.output = self.output.sync(is_last)?;
        checkpoint.save(&self.state)
    }
}

/// The canonical path of a file that may not exist yet.
fn canonical_path(file: &Path) -> Option<PathBuf> {
    let file = std::path::absolute(file).ok()?;
    file.canonicalize()
        .ok()
        .or_else(|| Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?)))
}

fn forward_signals(sender: SyncSender<Message>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()]
        .map(|kind| runtime.block_on(async { signal(kind) }));
    let mut interrupt = interrupt?;
    let mut terminate = terminate?;
    let wait = move || {
        let number = runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => libc::SIGINT,
                _ = terminate.recv() => libc::SIGTERM,
            }
        });
        let deadline = Instant::now() + GRACE;
        while sender.try_send(Message::Signal(number)).is_err() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
        std::process::exit(128 + number);
    };
    std::thread::Builder::new().spawn(wait).map(drop).context("cannot start a thread")
}
