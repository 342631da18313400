//! `weir repair`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

use crate::log::embedded;

#[derive(clap::Args)]
#[command(after_help = "\
Stop weir first. The damaged files are copied to DIR/log-damaged-TIME, and every write that is
still readable is kept. Lost offsets are not used again, and clients get a gap for them.

Examples:
  weir repair --data-dir /var/lib/weir")]
pub struct Args {
    /// The directory that `weir serve` uses
    #[arg(long, value_name = "DIR", env = "WEIR_DATA_DIR")]
    data_dir: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let report = embedded::repair(&args.data_dir).with_context(|| {
        format!("cannot repair the embedded log in {}", args.data_dir.display())
    })?;
    let mut out = std::io::stdout().lock();
    if let Some(damage) = &report.damage {
        writeln!(out, "found: {damage}")?;
    }
    if let Some(backup) = &report.backup {
        writeln!(out, "the files as they were are in {}", backup.display())?;
    }
    if report.margin > 0 {
        let margin = report.margin;
        writeln!(out, "the last offsets used are unknown, so each partition skips {margin} more")?;
    }
    for (topic, partition, offsets) in &report.lost {
        let (first, last) = (offsets.start, offsets.end.0 - 1);
        writeln!(out, "lost: offsets {first} to {last} of partition {partition} of \"{topic}\"")?;
    }
    if report.lost.is_empty() {
        writeln!(out, "no record is missing")?;
    }
    Ok(())
}
