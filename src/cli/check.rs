//! `weir serve --check`: validates the config, and tries the servers that it names.
//!
//! It opens no port and leaves the data directory alone, so it can run beside a weir that serves.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::ToSocketAddrs;
use std::ops::ControlFlow;

use anyhow::{Context, ensure};
use tokio::runtime::Runtime;

use super::logging;
use crate::access::Access;
use crate::config::{Config, matches_pattern, serving_patterns};
use crate::http::Certificate;
use crate::log::kafka::KafkaLog;
use crate::log::{self, Log, LogError, Offset, Purpose, decoding};
use crate::streams::{self, Selection};

/// Prints a line for each check.
#[derive(Default)]
struct Report {
    failures: usize,
}

pub fn run(config: &Config) -> anyhow::Result<()> {
    let runtime = Runtime::new()?;
    let _context = runtime.enter();
    let mut report = Report::default();
    check_settings(config, &runtime)?;
    report.add("config", Ok(()));
    if config.uses_kafka() {
        check_kafka(config, &mut report)?;
    }
    if config.uses_schema_registry() {
        report.add("schema registry", decoding::check_registry(config));
    }
    #[cfg(feature = "sql")]
    if config.has_archive() {
        report.add("archive", runtime.block_on(crate::archive::check(&config.archive)));
    }
    runtime.shutdown_background();
    ensure!(report.failures == 0, "{} of the checks failed", report.failures);
    Ok(())
}

#[cfg_attr(not(feature = "sql"), allow(unused_variables))]
fn check_settings(config: &Config, runtime: &Runtime) -> anyhow::Result<()> {
    config.validate()?;
    logging::parse_level(&config.log.level)?;
    Certificate::load(&config.tls)?;
    let resolve = |key: &str, address: &str| {
        let found = address.to_socket_addrs().ok().and_then(|mut found| found.next());
        found.with_context(|| format!("{key}: \"{address}\" is no address with a port"))
    };
    if !config.metrics_listen.is_empty() {
        resolve("metrics_listen", &config.metrics_listen)?;
    }
    Access::new(config, resolve("listen", &config.listen)?.ip())?;
    #[cfg(feature = "sql")]
    let workers = Some(crate::sql::WorkerPool::new(&config.sql, runtime.handle().clone()));
    #[cfg(feature = "sql")]
    let transformer = workers.as_deref().map(|workers| workers as _);
    #[cfg(not(feature = "sql"))]
    let transformer = None;
    Ok(streams::check_sections(config, transformer)?)
}

fn check_kafka(config: &Config, report: &mut Report) -> anyhow::Result<()> {
    // A lookup records the topic's id in the data directory.
    let data_dir = tempfile::tempdir().context("cannot make a temporary directory")?;
    let log = KafkaLog::open(&Config { data_dir: data_dir.path().to_owned(), ..config.clone() })?;
    match log.topics() {
        Ok(listed) => {
            report.add(&format!("Kafka at {}", config.brokers), Ok(()));
            check_topics(config, &*log, listed, report);
        }
        Err(error) => report.add("Kafka", Err(error.into())),
    }
    // Closing a Kafka client can block indefinitely.
    std::mem::forget(log);
    Ok(())
}

fn check_topics(config: &Config, log: &dyn Log, mut listed: Vec<String>, report: &mut Report) {
    listed.sort();
    let declared = config.streams.current();
    let Selection { names, sections, left_out } = Selection::new(config, &declared, &listed, false);
    for pattern in serving_patterns(&declared) {
        let count = names.iter().filter(|name| matches_pattern(pattern, name)).count();
        report.add(&format!("pattern {pattern} (streams: {count})"), Ok(()));
    }
    if left_out > 0 {
        let problem = anyhow::anyhow!("{left_out} matching topics are over limits.streams");
        report.add("patterns", Err(problem));
    }
    let topic_of = |name: &String| match sections.get(name) {
        Some(section) => section.topic_or(name).to_owned(),
        None => name.clone(),
    };
    for topic in names.iter().map(topic_of).collect::<BTreeSet<_>>() {
        report.add(&format!("topic {topic}"), check_topic(config, log, &topic).map_err(Into::into));
    }
}

/// Describing a topic and reading it are separate rights, so this reads its last record too.
fn check_topic(config: &Config, log: &dyn Log, topic: &str) -> Result<(), LogError> {
    let ranges = log.describe(topic)?.all_offsets()?;
    let Some((partition, range)) = ranges.iter().find(|(_, range)| !range.is_empty()) else {
        return Ok(());
    };
    let mut reader = log.reader(topic, Purpose::Lookup)?;
    reader.assign(&[(partition, Offset(range.end.0 - 1))].into())?;
    let mut has_read = false;
    let outcome = reader.poll(config.timeouts.lookup.0, &mut |_| {
        has_read = true;
        ControlFlow::Break(())
    });
    log::close_in_background(reader);
    outcome?;
    if !has_read {
        let problem = "the broker sent no record within timeouts.lookup".to_owned();
        return Err(LogError::Unavailable(problem));
    }
    Ok(())
}

impl Report {
    fn add(&mut self, what: &str, outcome: anyhow::Result<()>) {
        let line = match outcome {
            Ok(()) => format!("ok      {what}\n"),
            Err(error) => {
                self.failures += 1;
                format!("FAILED  {what}: {error:#}\n")
            }
        };
        let _ = std::io::stdout().write_all(line.as_bytes());
    }
}
