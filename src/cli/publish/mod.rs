//! `weir publish`.

mod input;
mod upload;

use std::path::PathBuf;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

use self::input::{EventSink, InputEvent};
use self::upload::Uploader;
use super::client::Server;
use super::print_stderr;
use crate::config::ARTICLES;
use crate::event::Path;
use crate::event::time::now_ms;
use crate::streams::Routing;

#[derive(clap::Args)]
#[command(after_help = "\
Takes NDJSON, JSON arrays and pretty-printed JSON, plain or in .gz, .tar or .tar.gz files.
Files are checked for mistakes before anything is sent; standard input is sent as it arrives.

Examples:
  weir publish articles.ndjson
  weir publish --key-field identifier --time-field date_modified enwiki_namespace_0.tar.gz
  tail -f events.log | weir publish --stream events -")]
pub struct Args {
    #[command(flatten)]
    server: Server,
    /// The stream to append to
    #[arg(long, default_value = ARTICLES)]
    stream: String,
    /// Partition by the value at this path, as Kafka's Java producer would [default: round-robin]
    #[arg(long, value_name = "PATH", value_parser = Path::parse)]
    key_field: Option<Path>,
    /// Take each record's timestamp from this path [default: now]
    #[arg(long, value_name = "PATH", value_parser = Path::parse)]
    time_field: Option<Path>,
    /// Files to read, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let routing = Routing {
        key_field: args.key_field.clone(),
        time_field: args.time_field.clone(),
        ..Routing::default()
    };
    let mut uploader = Uploader::connect(&args.server, &args.stream, &routing)?;

    // A pipe can be read only once, so it cannot be checked beforehand.
    let mut regular = Vec::new();
    let mut total_bytes = 0;
    for file in args.files.iter().filter(|file| !input::is_stdin(file)) {
        let metadata =
            file.metadata().with_context(|| format!("cannot read {}", file.display()))?;
        anyhow::ensure!(
            !metadata.is_dir(),
            "{} is a directory; name the files in it",
            file.display()
        );
        if metadata.is_file() {
            regular.push(file.clone());
            total_bytes += metadata.len();
        }
    }
    let mut validator = Validator(routing);
    with_progress("checking", Some(total_bytes), |bar| {
        input::read_all(&regular, bar, &mut validator)
    })
    .context("nothing was published")?;

    let total_bytes = (regular.len() == args.files.len()).then_some(total_bytes);
    let outcome = with_progress("publishing", total_bytes, |bar| {
        input::read_all(&args.files, bar, &mut uploader)
    });
    // Send the events before a bad one too, so that the count tells the user where to resume.
    let outcome = uploader.flush().and(outcome);
    let summary = format!(
        "{} event{} to {}",
        uploader.accepted,
        if uploader.accepted == 1 { "" } else { "s" },
        args.stream
    );
    outcome.with_context(|| format!("stopped after publishing {summary}"))?;
    print_stderr(format_args!("published {summary}"));
    Ok(())
}

/// Runs `work` with a progress bar, which is drawn only on a terminal.
fn with_progress(
    label: &'static str,
    total_bytes: Option<u64>,
    work: impl FnOnce(&ProgressBar) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (bar, template) = match total_bytes {
        Some(total) => (
            ProgressBar::new(total),
            "{msg:10} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{msg:10} {spinner} {bytes}, {bytes_per_sec}"),
    };
    let bar = bar.with_style(ProgressStyle::with_template(template)?).with_message(label);
    let outcome = work(&bar);
    bar.finish_and_clear();
    outcome
}

struct Validator(Routing);

impl EventSink for Validator {
    fn push(&mut self, event: InputEvent) -> anyhow::Result<()> {
        self.0
            .key_and_time(event.json, now_ms())
            .with_context(|| format!("{}: line {}", event.source, event.line))?;
        Ok(())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}
