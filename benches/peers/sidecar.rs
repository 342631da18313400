//! What following a stream costs, and what an index then saves a replay.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::api::{Api, median_seconds, seconds};
use crate::replay::{Backlog, History};
use crate::report::{Goal, Report};
use crate::servers::Server;
use crate::{Args, hyperstream};

const SMALL_RECORDS: u32 = 2_000_000;

pub fn run(args: &Args, history: &History, report: &mut Report) -> Result<()> {
    report.begin("The sidecar and its indexes");
    let Backlog { topic, records, bytes } = &history.full;
    // A metadata topic would spare the sidecar its reading.
    topic.delete_metadata_topic();
    std::thread::sleep(Duration::from_secs(2));
    let server = Server::weir(args, topic)?;
    let (api, megabytes) = (Api::new(&server), *bytes as f64 / 1e6);
    api.until_summarised()?;
    std::thread::sleep(Duration::from_secs(5));
    ensure!(
        api.metric("weir_sidecar_records_total")? == Some(f64::from(*records)),
        "the sidecar did not read each record once"
    );
    report.verdict(
        "the whole sidecar, MB of articles a CPU second",
        Goal::AtLeast(200.0),
        megabytes / server.process().cpu_seconds()?,
    );
    let summaries = api
        .metric("weir_metadata_bytes_written_total")?
        .filter(|bytes| *bytes > 0.0)
        .context("no summaries were sent")?;
    report.verdict(
        "summaries, % of the articles' size",
        Goal::AtMost(1.0),
        100.0 * summaries / *bytes as f64,
    );
    report.figure(
        "weir",
        "peak resident memory meanwhile, MiB",
        server.process().peak_resident_bytes()? / f64::from(1 << 20),
    );

    // One thousandth of the articles have this value.
    let filtered = || {
        let delivered = api.replay("filters=batch=7")?;
        ensure!(delivered.abs_diff(*records as usize / 1000) <= 1, "{delivered} articles matched");
        Ok(())
    };
    let unindexed = median_seconds(3, filtered)?;
    compare_indexing(&api, "articles", "batch", *records, report)?;
    let indexed = median_seconds(11, filtered)?;
    report.figure("weir", "replay of 0.1% of the articles, no index, ms", 1000.0 * unindexed);
    report.figure("weir", "replay of 0.1% of the articles, indexed, ms", 1000.0 * indexed);
    report.verdict("the index's gain in that replay", Goal::AtLeast(20.0), unindexed / indexed);
    drop(server);

    let topic = hyperstream::load_topic(args, SMALL_RECORDS)?;
    let server = Server::weir(args, &topic)?;
    let api = Api::new(&server);
    api.until_summarised()?;
    report.figure(
        "weir",
        "the whole sidecar, small records a CPU second",
        f64::from(SMALL_RECORDS) / server.process().cpu_seconds()?,
    );
    compare_indexing(&api, "small records", "Name", SMALL_RECORDS, report)
}

fn compare_indexing(
    api: &Api,
    kind: &str,
    field: &str,
    records: u32,
    report: &mut Report,
) -> Result<()> {
    let replay = seconds(|| {
        ensure!(api.replay(&format!("fields={field}"))? == records as usize, "events are missing");
        Ok(())
    })?;
    let indexing = seconds(|| api.index(field))?;
    report.figure("weir", &format!("{kind} indexed a second"), f64::from(records) / indexing);
    report.verdict(
        &format!("indexing {kind}, to a projected replay"),
        Goal::AtLeast(0.5),
        replay / indexing,
    );
    Ok(())
}
