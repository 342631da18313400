//! How soon the first event comes after a resume.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::Args;
use crate::client::{Connection, NDJSON, encoded};
use crate::events::FIRST_STAMP_MS;
use crate::kafka::{PARTITIONS, TIMEOUT, client_config};
use crate::replay::{Backlog, History};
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
    for (index, name) in
        ["consumer, by offset", "weir, by offset", "consumer, by time", "weir, by time"]
            .into_iter()
            .enumerate()
    {
        report.figure(name, "median on 200 MB, ms", small[index]);
        report.figure(name, "median on 2 GB, ms", large[index]);
        report.figure(name, "on 2 GB, to on 200 MB", large[index] / small[index]);
    }
    report.verdict("by offset, to the consumer by offset", Goal::AtMost(3.0), large[1] / large[0]);
    report.verdict("by time, to the consumer by offset", Goal::AtMost(3.0), large[3] / large[0]);
    report.verdict("by time, to the consumer by time", Goal::AtMost(3.0), large[3] / large[2]);
    Ok(())
}

/// Median milliseconds: a plain consumer and weir by offset, then both by time.
async fn measure(args: &Args, backlog: &Backlog) -> Result<[f64; 4]> {
    let server = Server::weir(args, &backlog.topic)?;
    // With the defaults it would wait for a first response of 50 MB, and flatter weir.
    let mut config = client_config(&args.brokers);
    config
        .set("group.id", "bench")
        .set("enable.auto.commit", "false")
        .set("fetch.wait.max.ms", "5");
    let consumer: BaseConsumer =
        config.set("fetch.max.bytes", "1048576").set("fetch.queue.backoff.ms", "2").create()?;

    let (mut random, mut times) = (fastrand::Rng::with_seed(1), [const { Vec::new() }; 4]);
    for trial in 0..WARM_UP + TRIALS {
        for (way, times) in times.iter_mut().enumerate() {
            let offset = random.u32(..backlog.records / PARTITIONS * 9 / 10);
            let time = FIRST_STAMP_MS + 1000 * i64::from(offset * PARTITIONS);
            let elapsed = match way {
                0 => assign_and_poll(&consumer, &backlog.topic.name, offset.into(), false)?,
                1 => {
                    let offsets: serde_json::Value =
                        (0..PARTITIONS).map(|partition| (partition.to_string(), offset)).collect();
                    first_event(&server, &format!("offsets={}", encoded(&offsets.to_string())))
                        .await?
                }
                2 => assign_and_poll(&consumer, &backlog.topic.name, time, true)?,
                _ => first_event(&server, &format!("since={time}")).await?,
            };
            times.extend((trial >= WARM_UP).then_some(elapsed.as_secs_f64() * 1000.0));
            tokio::time::sleep(PAUSE).await;
        }
    }
    Ok(times.map(|mut times| quantile(&mut times, 0.5)))
}

fn assign_and_poll(
    consumer: &BaseConsumer,
    topic: &str,
    start: i64,
    is_time: bool,
) -> Result<Duration> {
    let mut assignment = TopicPartitionList::new();
    (0..PARTITIONS).try_for_each(|partition| {
        assignment.add_partition_offset(topic, partition as i32, Offset::Offset(start))
    })?;
    let began = Instant::now();
    if is_time {
        assignment = consumer.offsets_for_times(assignment, TIMEOUT)?;
    }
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
