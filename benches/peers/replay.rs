//! Reading a backlog: one client as fast as it can, and hundreds at once.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tokio::task::JoinSet;

use crate::api::Api;
use crate::client::{Connection, NDJSON};
use crate::events::FIRST_STAMP_MS;
use crate::kafka::Topic;
use crate::kcat::kcat;
use crate::process::Process;
use crate::report::{Goal, Report, quantile};
use crate::servers::Server;
use crate::{Args, hyperstream};

const HISTORY_BYTES: usize = 2_000_000_000;
const CROWD: usize = 200;
const CROWD_DURATION: Duration = Duration::from_secs(20);

/// Fetches that fit the processor's cache can beat the default of 50 MB.
const KCAT_SETTINGS: [(&str, &[&str]); 2] =
    [("kcat, default fetches", &[]), ("kcat, 4 MB fetches", &["-X", "fetch.max.bytes=4194304"])];

pub struct History {
    pub full: Backlog,
    pub tenth: Backlog,
}

pub struct Backlog {
    pub topic: Topic,
    pub records: u32,
    pub bytes: usize,
}

impl History {
    pub fn load(args: &Args, articles: &[Vec<u8>]) -> Result<Self> {
        eprintln!("Loading 2.2 GB of articles");
        let load = |wanted_bytes| -> Result<Backlog> {
            let mut backlog =
                Backlog { topic: Topic::create(&args.brokers, 5)?, records: 0, bytes: 0 };
            for article in articles.iter().cycle() {
                if backlog.bytes >= wanted_bytes {
                    break;
                }
                // For a filter that matches one in a thousand, in any partition.
                let batch =
                    format!(",\"batch\":{}}}", (backlog.records + backlog.records / 1000) % 1000);
                let article = [&article[..article.len() - 1], batch.as_bytes()].concat();
                backlog.topic.send(
                    backlog.records,
                    &article,
                    Some(FIRST_STAMP_MS + 1000 * i64::from(backlog.records)),
                )?;
                (backlog.records, backlog.bytes) =
                    (backlog.records + 1, backlog.bytes + article.len());
            }
            backlog.topic.flush()?;
            Ok(backlog)
        };
        let history = Self { full: load(HISTORY_BYTES)?, tenth: load(HISTORY_BYTES / 10)? };
        // Neither writing back nor the broker's first reading should fall to a contestant.
        Command::new("sync").status()?;
        kcat(args, &history.full.topic, history.full.records, &[])?;
        Ok(history)
    }
}

pub async fn throughput(args: &Args, history: &History, report: &mut Report) -> Result<()> {
    report.begin("Replay of 2 GB of articles");
    let (backlog, broker, this) =
        (&history.full, Process(args.broker_pid), Process(std::process::id()));
    let mut note = |name: &str, wall: Duration, cpu: f64, broker_cpu: f64| {
        let speed = backlog.bytes as f64 / 1e6 / wall.as_secs_f64();
        report.figure(name, "MB of articles a second", speed);
        report.figure(name, "CPU, s", cpu);
        report.figure(name, "the broker's CPU, s", broker_cpu);
        speed
    };

    let mut floor = 0f64;
    for (name, settings) in KCAT_SETTINGS {
        let (cpu, broker_cpu, began) =
            (this.reaped_cpu_seconds()?, broker.cpu_seconds()?, Instant::now());
        kcat(args, &backlog.topic, backlog.records, settings)?;
        floor = floor.max(note(
            name,
            began.elapsed(),
            this.reaped_cpu_seconds()? - cpu,
            broker.cpu_seconds()? - broker_cpu,
        ));
    }

    let mut speeds = Vec::new();
    for (name, fields) in [("weir, whole", ""), ("weir, two fields", "name,identifier")] {
        // A new process each time, so that weir, like kcat, connects on the clock.
        let server = Server::weir(args, &backlog.topic)?;
        let (cpu, broker_cpu) = (server.process().cpu_seconds()?, broker.cpu_seconds()?);
        let wall = read_all(&server, &format!("fields={fields}"), backlog.records).await?;
        speeds.push(note(
            name,
            wall,
            server.process().cpu_seconds()? - cpu,
            broker.cpu_seconds()? - broker_cpu,
        ));
    }
    report.verdict("whole, to the faster kcat", Goal::AtLeast(0.5), speeds[0] / floor);
    report.verdict("two fields, to the faster kcat", Goal::AtLeast(0.7), speeds[1] / floor);
    Ok(())
}

/// How long one NDJSON client takes for the whole stream.
pub async fn read_all(server: &Server, options: &str, records: u32) -> Result<Duration> {
    let (began, mut lines) = (Instant::now(), 0);
    let mut connection = Connection::open(
        &server.address,
        &format!("/v2/bench?since=0&until=now&{options}"),
        NDJSON,
    )
    .await?;
    let count = |bytes: &[u8]| {
        lines += memchr::memchr_iter(b'\n', bytes).count();
        ControlFlow::Continue(())
    };
    connection.read(count).await?;
    ensure!(lines == records as usize, "{lines} of {records} articles arrived");
    Ok(began.elapsed())
}

/// The CPU seconds that weir takes for that, once its sidecar is idle.
pub async fn cpu_to_read_all(server: &Server, options: &str, records: u32) -> Result<f64> {
    Api::new(server).until_summarised()?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let before = server.process().cpu_seconds()?;
    read_all(server, options, records).await?;
    Ok(server.process().cpu_seconds()? - before)
}

pub async fn small_records(args: &Args, report: &mut Report) -> Result<()> {
    const RECORDS: u32 = 2_000_000;
    report.begin("Replay of two million records of 200 bytes");
    let topic = hyperstream::load_topic(args, RECORDS)?;
    let this = Process(std::process::id());
    let mut least = f64::MAX;
    for (name, settings) in KCAT_SETTINGS {
        let before = this.reaped_cpu_seconds()?;
        kcat(args, &topic, RECORDS, settings)?;
        let cpu = this.reaped_cpu_seconds()? - before;
        report.figure(name, "CPU, s", cpu);
        least = least.min(cpu);
    }
    let own = cpu_to_read_all(&Server::weir(args, &topic)?, "", RECORDS).await?;
    report.figure("weir", "CPU, s", own);
    report.verdict("CPU, to the cheaper kcat's", Goal::AtMost(1.5), own / least);
    Ok(())
}

#[derive(Clone, Copy)]
struct Progress {
    bytes: usize,
    last_read: Instant,
    longest_wait: Duration,
}

pub async fn crowd(args: &Args, history: &History, report: &mut Report) -> Result<()> {
    report.begin("200 clients replaying at once, and 200 that never read");
    let alone =
        read_all(&Server::weir(args, &history.full.topic)?, "", history.full.records).await?;
    let alone = history.full.bytes as f64 / 1e6 / alone.as_secs_f64();
    let (server, began) = (Server::weir(args, &history.full.topic)?, Instant::now());
    let progress = Rc::new(RefCell::new(vec![
        Progress {
            bytes: 0,
            last_read: began,
            longest_wait: Duration::ZERO
        };
        CROWD
    ]));
    let (mut readers, mut never_reading) = (JoinSet::new(), Vec::new());
    for client in 0..CROWD {
        // Each starts at a time of its own, in the first half.
        let since = FIRST_STAMP_MS
            + 1000 * i64::from(history.full.records) / 2 * client as i64 / CROWD as i64;
        let target = format!("/v2/bench?since={since}");
        never_reading.push(Connection::open(&server.address, &target, NDJSON).await?);
        progress.borrow_mut()[client].last_read = Instant::now();
        let (mut connection, progress) =
            (Connection::open(&server.address, &target, NDJSON).await?, progress.clone());
        let note = move |bytes: &[u8]| {
            let own = &mut progress.borrow_mut()[client];
            *own = Progress {
                bytes: own.bytes + bytes.len(),
                last_read: Instant::now(),
                longest_wait: own.longest_wait.max(own.last_read.elapsed()),
            };
            ControlFlow::Continue(())
        };
        readers.spawn_local(async move { connection.read(note).await });
    }
    progress.borrow_mut().iter_mut().for_each(|own| own.bytes = 0);
    if let Ok(ended) = tokio::time::timeout(CROWD_DURATION, readers.join_next()).await {
        bail!("a reading client's response ended: {ended:?}");
    }

    let progress = progress.borrow();
    let mut shares: Vec<f64> = progress.iter().map(|own| own.bytes as f64).collect();
    let longest_wait = progress
        .iter()
        .map(|own| own.longest_wait.max(own.last_read.elapsed()))
        .max()
        .unwrap_or_default();
    report.verdict(
        "peak resident memory, MiB",
        Goal::AtMost(512.0),
        server.process().peak_resident_bytes()? / f64::from(1 << 20),
    );
    let together = shares.iter().sum::<f64>() / 1e6 / CROWD_DURATION.as_secs_f64();
    report.figure("weir", "MB a second to one client alone", alone);
    report.figure("weir", "MB a second to all readers", together);
    report.verdict("all readers, to one alone", Goal::AtLeast(1.5), together / alone);
    report.figure(
        "weir",
        "the least served reader's bytes, to the median's",
        quantile(&mut shares, 0.0) / quantile(&mut shares, 0.5),
    );
    report.figure(
        "weir",
        "the longest that any reader waited for bytes, s",
        longest_wait.as_secs_f64(),
    );
    Ok(())
}
