//! The archive beside Kafka, on articles that are all different.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use weir::synthetic::Generator;

use crate::Args;
use crate::api::{Api, median_seconds, seconds};
use crate::kafka::Topic;
use crate::replay::read_all;
use crate::report::{Goal, Report};
use crate::servers::Server;

const GENERATED_BYTES: usize = 1_000_000_000;
/// The first has the form of the `sql` workload's aggregate.
const AGGREGATES: [(&str, &str); 2] = [
    (
        "count and sum",
        "SELECT in_language.identifier, count(*), sum(version.size.value) FROM bench GROUP BY 1 ORDER BY 1",
    ),
    (
        "with distinct editors",
        "SELECT in_language.identifier, count(*), sum(version.size.value), count(DISTINCT version.editor.name) FROM bench GROUP BY 1 ORDER BY 1",
    ),
];

/// `articles` are used only if they come from a file, and then once each.
pub async fn run(args: &Args, articles: &[Vec<u8>], report: &mut Report) -> Result<()> {
    report.begin("The archive, on distinct articles");
    let (topic, mut generator) = (Topic::create(&args.brokers, 5)?, Generator::new(1));
    let (mut compressor, mut records, mut bytes) = (zstd::Encoder::new(Vec::new(), 3)?, 0, 0);
    loop {
        let stamp = 1_767_225_600_000 + 1000 * i64::from(records);
        let article = match args.articles {
            Some(_) => articles.get(records as usize).cloned(),
            None => (bytes < GENERATED_BYTES).then(|| generator.article(stamp).json),
        };
        let Some(article) = article else { break };
        topic.send(records, &article, Some(stamp))?;
        compressor.write_all(&[&article, &b"\n"[..]].concat())?;
        (records, bytes) = (records + 1, bytes + article.len());
    }
    topic.flush()?;
    let compressed = compressor.finish()?.len() as f64;

    let server = Server::weir_with(args, &topic, &["--archive", "archive"])?;
    let api = Api::new(&server);
    let archiving = seconds(|| {
        while api.metric("weir_archive_records_total")? != Some(records.into())
            || api.metric("weir_archive_lag_records")? != Some(0.0)
        {
            ensure!(
                api.metric("weir_archive_commits_total{stream=\"bench\",outcome=\"failed\"")?
                    .unwrap_or(0.0)
                    == 0.0,
                "the archiver failed"
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    })?;
    api.until_summarised()?;
    Command::new("sync").status()?;
    let (megabytes, size) =
        (bytes as f64 / 1e6, api.metric("weir_archive_bytes")?.unwrap_or(f64::NAN));
    report.figure("weir", "articles, MB", megabytes);
    report.figure("weir", "archiving beside the sidecar, MB a second", megabytes / archiving);
    report.figure("weir", "the archive, MB", size / 1e6);
    report.verdict("the archive's size, to zstd -3", Goal::AtMost(1.2), size / compressed);

    for (name, sql) in AGGREGATES {
        let (mut hot_rows, mut cold_rows) = <(Vec<Value>, Vec<Value>)>::default();
        let hot = median_seconds(3, || api.query_in("HOT", sql).map(|rows| hot_rows = rows))?;
        // Once only, since later runs would find the columns decoded.
        let cold = seconds(|| api.query_in("COLD", sql).map(|rows| cold_rows = rows))?;
        ensure!(hot_rows == cold_rows && !hot_rows.is_empty(), "HOT and COLD disagree");
        report.figure("weir", &format!("{name}, HOT, ms"), 1000.0 * hot);
        report.figure("weir", &format!("{name}, COLD, first run, ms"), 1000.0 * cold);
        report.verdict(&format!("{name}, COLD's gain"), Goal::AtLeast(10.0), hot / cold);
    }

    let from_kafka = read_all(&server, "strict", records).await?.as_secs_f64();
    topic.delete_before(rdkafka::Offset::End)?;
    let from_archive = read_all(&server, "strict", records).await?.as_secs_f64();
    report.figure("weir", "replay from Kafka, MB a second", megabytes / from_kafka);
    report.figure("weir", "replay from the archive, MB a second", megabytes / from_archive);
    report.verdict("replay, the archive to Kafka", Goal::AtLeast(0.5), from_kafka / from_archive);
    Ok(())
}
