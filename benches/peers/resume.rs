//! How soon the first event comes after a resume.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::Args;
use crate::client::{Connection, NDJSON, encoded};
use crate::kafka::{PARTITIONS, TIMEOUT, client_config};
use crate::replay::{Backlog, FIRST_STAMP_MS, History};
use crate::report::{Goal, Report, quantile};
use crate::servers::Server;

const WARM_UP: usize = 40;
const TRIALS: usize = 60;
/// Lets the fetches that one trial left behind finish before the next.
const PAUSE: Duration = Duration::from_millis(40);

pub async fn run(args: &Args, history: &History, report: &mut Report) -> Result<()> {
    report.begin("First event after a resume of all 50 partitions, warm");
    let (small, large) =
        (measure(args, &history.tenth).await?, measure(args, &history.full).await?);
    for (index, name) in ["consumer", "weir, by offset", "weir, by time"].into_iter().enumerate() {
        report.figure(name, "median on 200 MB, ms", small[index]);
        report.figure(name, "median on 2 GB, ms", large[index]);
    }
    for (index, way) in [(1, "by offset"), (2, "by time")] {
        report.verdict(
            &format!("{way}, to the consumer's"),
            Goal::AtMost(3.0),
            large[index] / large[0],
        );
        report.figure("weir", &format!("{way}, on 2 GB to on 200 MB"), large[index] / small[index]);
    }
    Ok(())
}

/// Median milliseconds: a plain consumer, weir by offset, and weir by time.
async fn measure(args: &Args, backlog: &Backlog) -> Result<[f64; 3]> {
    let server = Server::weir(args, &backlog.topic)?;
    // With the defaults it would wait for a first response of 50 MB, and flatter weir.
    let mut config = client_config(&args.brokers);
    config
        .set("group.id", "bench")
        .set("enable.auto.commit", "false")
        .set("fetch.wait.max.ms", "5");
    let consumer: BaseConsumer =
        config.set("fetch.max.bytes", "1048576").set("fetch.queue.backoff.ms", "2").create()?;

    let (mut random, mut times) = (fastrand::Rng::with_seed(1), [const { Vec::new() }; 3]);
    for trial in 0..WARM_UP + TRIALS {
        for (way, times) in times.iter_mut().enumerate() {
            let offset = random.u32(..backlog.records / PARTITIONS * 9 / 10);
            let elapsed = match way {
                0 => assign_and_poll(&consumer, &backlog.topic.name, offset)?,
                1 => {
                    let offsets: serde_json::Value =
                        (0..PARTITIONS).map(|partition| (partition.to_string(), offset)).collect();
                    first_event(&server, &format!("offsets={}", encoded(&offsets.to_string())))
                        .await?
                }
                _ => {
                    first_event(
                        &server,
                        &format!(
                            "since={}",
                            FIRST_STAMP_MS + 1000 * i64::from(offset * PARTITIONS)
                        ),
                    )
                    .await?
                }
            };
            times.extend((trial >= WARM_UP).then_some(elapsed.as_secs_f64() * 1000.0));
            tokio::time::sleep(PAUSE).await;
        }
    }
    Ok(times.map(|mut times| quantile(&mut times, 0.5)))
}

fn assign_and_poll(consumer: &BaseConsumer, topic: &str, offset: u32) -> Result<Duration> {
    let mut assignment = TopicPartitionList::new();
    (0..PARTITIONS).try_for_each(|partition| {
        assignment.add_partition_offset(topic, partition as i32, Offset::Offset(offset.into()))
    })?;
    let began = Instant::now();
    consumer.assign(&assignment)?;
    consumer.poll(TIMEOUT).context("no record came")??;
    let elapsed = began.elapsed();
    consumer.unassign()?;
    Ok(elapsed)
}

/// From before connecting until the end of the first line.
async fn first_event(server: &Server, query: &str) -> Result<Duration> {
    let began = Instant::now();
    let mut connection =
        Connection::open(&server.address, &format!("/v2/bench?{query}"), NDJSON).await?;
    connection
        .read(|bytes| {
            if bytes.contains(&b'\n') { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
        .await?;
    Ok(began.elapsed())
}
