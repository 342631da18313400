//! weir beside its peers. `scripts/bench` sets everything up; `docs/performance.md` has the method.

mod api;
mod archive;
mod audience;
mod avro;
mod client;
mod events;
mod fan_out;
mod hyperstream;
mod idle;
mod kafka;
mod kcat;
mod load;
mod many;
mod memory;
mod process;
mod replay;
mod report;
mod resume;
mod scan;
mod servers;
mod sidecar;
mod state;
mod storm;
mod tls;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::report::Report;

#[derive(Parser)]
pub struct Args {
    #[arg(long)]
    brokers: String,
    #[arg(long)]
    broker_pid: u32,
    /// Nchan's nginx module
    #[arg(long)]
    nchan: PathBuf,
    #[arg(long)]
    centrifugo: Option<PathBuf>,
    /// A Python that has DuckDB
    #[arg(long)]
    python: PathBuf,
    /// NDJSON to use in place of generated articles
    #[arg(long)]
    articles: Option<PathBuf>,
    /// A folder with registry.json and records.ndjson, in place of generated Avro
    #[arg(long)]
    avro: Option<PathBuf>,
    /// Another build to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_weir"))]
    weir: PathBuf,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    #[arg(long, value_delimiter = ',')]
    only: Vec<Workload>,
    /// Leave Nchan and Centrifugo out
    #[arg(long)]
    no_peers: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    Flood,
    Tls,
    Paced,
    Articles,
    Filters,
    Searches,
    Costly,
    Compress,
    Storm,
    Memory,
    Avro,
    Small,
    Replay,
    Scan,
    Idle,
    Resume,
    Crowd,
    Sidecar,
    Sql,
    Metadata,
    Archive,
    State,
    Partitions,
    Streams,
}

fn main() -> Result<()> {
    let args = Args::parse();
    rlimit::increase_nofile_limit(u64::MAX)?;
    let articles = events::articles(args.articles.as_deref())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut report, mut history, mut customers) = (Report::default(), None, None);

    for &workload in Workload::value_variants()
        .iter()
        .filter(|workload| args.only.is_empty() || args.only.contains(workload))
    {
        if matches!(
            workload,
            Workload::Replay | Workload::Resume | Workload::Crowd | Workload::Sidecar
        ) && history.is_none()
        {
            history = Some(replay::History::load(&args, &articles)?);
        }
        if matches!(workload, Workload::Sql | Workload::Metadata) && customers.is_none() {
            history = None;
            customers = Some(hyperstream::Customers::load(&args)?);
        }
        if matches!(
            workload,
            Workload::Archive | Workload::State | Workload::Partitions | Workload::Streams
        ) {
            (history, customers) = (None, None);
        }
        if workload == Workload::State {
            // It loads its own topics, once for all rounds.
            let state = state::run(&args, &articles, &mut report);
            tokio::task::LocalSet::new().block_on(&runtime, state)?;
            continue;
        }
        // These take minutes, and count bytes or threads rather than time.
        let is_count =
            matches!(workload, Workload::Memory | Workload::Partitions | Workload::Streams);
        for _ in 0..if is_count { 1 } else { args.rounds } {
            let report = &mut report;
            tokio::task::LocalSet::new().block_on(&runtime, async {
                match (workload, &history, &customers) {
                    (Workload::Flood, ..) => fan_out::flood(&args, report).await,
                    (Workload::Tls, ..) => fan_out::flood_with_tls(&args, report).await,
                    (Workload::Paced, ..) => fan_out::paced(&args, report).await,
                    (Workload::Articles, ..) => fan_out::articles(&args, &articles, report).await,
                    (Workload::Filters, ..) => fan_out::filters(&args, report).await,
                    (Workload::Searches, ..) => fan_out::searches(&args, &articles, report).await,
                    (Workload::Costly, ..) => fan_out::costly(&args, &articles, report).await,
                    (Workload::Compress, ..) => fan_out::compressed(&args, &articles, report).await,
                    (Workload::Storm, ..) => storm::run(&args, report).await,
                    (Workload::Memory, ..) => memory::run(&args, report).await,
                    (Workload::Avro, ..) => avro::run(&args, &articles, report).await,
                    (Workload::Small, ..) => replay::small_records(&args, report).await,
                    (Workload::Partitions, ..) => many::partitions(&args, report).await,
                    (Workload::Streams, ..) => many::streams(&args, report).await,
                    (Workload::Scan, ..) => scan::run(&articles, report),
                    (Workload::Archive, ..) => archive::run(&args, &articles, report).await,
                    (Workload::Idle, ..) => idle::run(&args, report).await,
                    (Workload::Replay, Some(history), _) => {
                        replay::throughput(&args, history, report).await
                    }
                    (Workload::Resume, Some(history), _) => {
                        resume::run(&args, history, report).await
                    }
                    (Workload::Crowd, Some(history), _) => {
                        replay::crowd(&args, history, report).await
                    }
                    (Workload::Sidecar, Some(history), _) => sidecar::run(&args, history, report),
                    (Workload::Sql, _, Some(customers)) => {
                        hyperstream::sql(&args, customers, report)
                    }
                    (Workload::Metadata, _, Some(customers)) => {
                        hyperstream::metadata(customers, report)
                    }
                    _ => anyhow::bail!("the workload's topics are not loaded"),
                }
            })?;
        }
    }
    report.print();
    Ok(())
}
