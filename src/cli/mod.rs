//! The command line: a file for each command.

mod background;
mod check;
mod client;
mod completions;
mod demo;
mod gateway;
mod logging;
mod publish;
mod query;
mod reload;
mod repair;
mod serve;
mod tail;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Serves Kafka topics over HTTP, as live streams, SQL tables and summaries.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  weir demo
  weir tail --fields name --limit 5
  weir serve --brokers kafka:9092 --stream articles=prod.articles.v1

Each command has its own --help."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a stream of synthetic articles, with nothing to set up
    Demo(demo::Args),
    /// Serve streams from the embedded log or from Kafka
    Serve(serve::Args),
    /// Send events from files to a running weir
    Publish(publish::Args),
    /// Follow a stream as NDJSON, and resume after any interruption
    Tail(Box<tail::Args>),
    /// Run SQL on a running weir
    Query(query::Args),
    /// Make a damaged embedded log usable again
    Repair(repair::Args),
    /// Print completions for a shell
    Completions(completions::Args),
    #[cfg(feature = "sql")]
    #[command(name = crate::sql::worker::COMMAND, hide = true)]
    SqlWorker { memory: usize },
}

pub fn run() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Publish(args) => publish::run(&args),
        Command::Tail(args) => tail::run(&args),
        Command::Query(args) => query::run(&args),
        Command::Repair(args) => repair::run(&args),
        Command::Completions(args) => completions::run(&args),
        #[cfg(feature = "sql")]
        Command::SqlWorker { memory } => crate::sql::worker::run(crate::config::Size(memory)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            print_stderr(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Like `eprintln!`, but does not panic if standard error is closed.
fn print_stderr(line: std::fmt::Arguments) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
}
