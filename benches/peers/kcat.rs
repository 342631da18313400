//! kcat, as the floor for the cost of reading a topic.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::Args;
use crate::kafka::Topic;

/// It stops at a count and has a large queue, so that it never waits for an end or backs off.
pub fn kcat(args: &Args, topic: &Topic, records: u32, settings: &[&str]) -> Result<()> {
    let mut command = Command::new("kcat");
    command.args([
        "-C",
        "-q",
        "-o",
        "beginning",
        "-b",
        &args.brokers,
        "-t",
        &topic.name,
        "-c",
        &records.to_string(),
    ]);
    command
        .args(["-X", "queued.max.messages.kbytes=1048576", "-X", "fetch.wait.max.ms=5"])
        .args(settings);
    ensure!(command.stdout(Stdio::null()).status()?.success(), "kcat failed");
    Ok(())
}
