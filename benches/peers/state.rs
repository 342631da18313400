//! What keeping the current state costs, and what it saves.

use std::ops::ControlFlow;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Args;
use crate::api::{Api, median_seconds};
use crate::client::{Connection, NDJSON};
use crate::kafka::Topic;
use crate::report::{Goal, Report};
use crate::servers::Server;

const VERSIONS: usize = 20;
const HISTORY_BYTES: usize = 2_000_000_000;
const KEY_COUNTS: [u32; 2] = [100_000, 10_000_000];
const LOOK_UPS: usize = 2000;
const MIB: f64 = (1 << 20) as f64;

pub async fn run(args: &Args, articles: &[Vec<u8>], report: &mut Report) -> Result<()> {
    snapshot(args, articles, report).await?;
    look_up(args, report)
}

async fn snapshot(args: &Args, articles: &[Vec<u8>], report: &mut Report) -> Result<()> {
    report.begin("Current state of 2 GB of articles, in 20 versions each");
    let (topic, pages) = load_versions(args, articles)?;
    for _ in 0..args.rounds {
        let plain_cpu = caught_up(args, &topic, "articles", "key = []")?.process().cpu_seconds()?;
        let server = caught_up(args, &topic, "articles", "")?;
        let cpu = server.process().cpu_seconds()?;
        report.figure("weir", "the sidecar's CPU without state, s", plain_cpu);
        report.figure("weir", "the sidecar's CPU with state, s", cpu);
        report.verdict(
            "the sidecar's CPU, with state to without",
            Goal::AtMost(1.25),
            cpu / plain_cpu,
        );

        // First, so that it finds nothing in weir's cache.
        let latest = read(&server, "latest", pages).await?;
        let full = read(&server, "", pages * VERSIONS).await?;
        report.figure("weir", "since=0&latest, ms", 1000.0 * latest);
        report.figure("weir", "since=0, ms", 1000.0 * full);
        report.verdict("latest, to a full replay", Goal::AtMost(0.2), latest / full);
    }
    Ok(())
}

/// Returns the topic and the number of pages. The edits of all pages are shuffled together.
fn load_versions(args: &Args, articles: &[Vec<u8>]) -> Result<(Topic, usize)> {
    let mean_bytes = articles.iter().map(Vec::len).sum::<usize>() / articles.len();
    let pages = HISTORY_BYTES / VERSIONS / mean_bytes;
    let mut edits: Vec<usize> = (0..pages * VERSIONS).map(|n| n % pages).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut edits);
    let mut templates: Vec<Value> =
        articles.iter().map(|article| serde_json::from_slice(article)).collect::<Result<_, _>>()?;
    let topic = Topic::create(&args.brokers, 5)?;
    for (version, page) in edits.into_iter().enumerate() {
        let article = &mut templates[page % articles.len()];
        article["name"] = format!("Page {page}").into();
        article["is_part_of"]["identifier"] = "enwiki".into();
        article["version"]["identifier"] = version.into();
        article["event"]["type"] = "update".into();
        let key = format!("/enwiki/Page_{page}");
        topic.send_keyed(page as u32, Some(&key), &serde_json::to_vec(article)?, None)?;
    }
    topic.flush()?;
    Command::new("sync").status()?;
    Ok((topic, pages))
}

/// A new weir whose sidecar has read the whole topic.
fn caught_up(args: &Args, topic: &Topic, stream: &str, settings: &str) -> Result<Server> {
    // A metadata topic would spare the sidecar its reading.
    topic.delete_metadata_topic();
    std::thread::sleep(Duration::from_secs(2));
    let config = format!("[streams.{stream}]\ntopic = \"{}\"\n{settings}", topic.name);
    let server = Server::configured(args, &config)?;
    Api::new(&server).until_summarised()?;
    std::thread::sleep(Duration::from_secs(3));
    Ok(server)
}

/// The seconds that one client takes.
async fn read(server: &Server, options: &str, events: usize) -> Result<f64> {
    let (began, mut lines) = (Instant::now(), 0);
    let target = format!("/v2/articles?since=0&until=now&{options}");
    let count = |bytes: &[u8]| {
        lines += memchr::memchr_iter(b'\n', bytes).count();
        ControlFlow::Continue(())
    };
    Connection::open(&server.address, &target, NDJSON).await?.read(count).await?;
    ensure!(lines == events, "{lines} of {events} articles arrived");
    Ok(began.elapsed().as_secs_f64())
}

fn look_up(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("Look-up by name");
    let mut servers = Vec::new();
    for keys in KEY_COUNTS {
        let topic = Topic::create(&args.brokers, 5)?;
        for n in 0..keys {
            let event = json!({"name": format!("page-{n}"), "n": n});
            topic.send(n, event.to_string().as_bytes(), None)?;
        }
        topic.flush()?;
        let server = caught_up(args, &topic, "bench", "key = [\"name\"]")?;
        let process = server.process();
        let subject = format!("{keys} keys");
        report.figure(&subject, "peak resident memory, MiB", process.peak_resident_bytes()? / MIB);
        report.figure(&subject, "keys a CPU second", f64::from(keys) / process.cpu_seconds()?);
        servers.push((keys, server, topic));
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..args.rounds {
        let mut medians = Vec::new();
        for (keys, server, _) in &servers {
            let api = Api::new(server);
            let median = median_seconds(LOOK_UPS, || {
                let n = random.u32(..keys);
                let found = api.get(&format!("/v2/bench/page-{n}"))?;
                ensure!(found[0]["n"] == n, "page-{n} gave {found}");
                Ok(())
            })?;
            report.figure(&format!("{keys} keys"), "median, ms", 1000.0 * median);
            medians.push(median);
        }
        report.verdict("ten million keys, to 100,000", Goal::AtMost(2.0), medians[1] / medians[0]);
    }
    Ok(())
}
