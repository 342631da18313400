//! Many streams, and many partitions.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::Args;
use crate::client::{Connection, NDJSON, SSE};
use crate::kafka::{TIMEOUT, Topic, client_config};
use crate::report::{Goal, Report};
use crate::servers::Server;

/// Longer than weir keeps the readers that it has used at start.
const SETTLE: Duration = Duration::from_secs(75);
const MEASURE: Duration = Duration::from_secs(20);

pub async fn streams(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("Idle streams of six partitions, each with a live client");
    let prefix = format!("weir-bench-{:016x}", fastrand::u64(..));
    let names: Vec<_> = (0..200).map(|number| format!("{prefix}-{number}")).collect();
    let admin: AdminClient<_> = client_config(&args.brokers).create()?;
    let options = AdminOptions::new().operation_timeout(Some(TIMEOUT));
    let topics: Vec<_> =
        names.iter().map(|name| NewTopic::new(name, 6, TopicReplication::Fixed(1))).collect();
    for outcome in pollster::block_on(admin.create_topics(&topics, &options))? {
        outcome.map_err(|(_, code)| anyhow!(code))?;
    }
    let producer: BaseProducer = client_config(&args.brokers).set("linger.ms", "0").create()?;
    let publish = |name: &str| {
        producer
            .send(BaseRecord::<(), _>::to(name).partition(0).payload("{\"n\":1}"))
            .map_err(|(error, _)| error)?;
        producer.flush(TIMEOUT)
    };
    names.iter().try_for_each(|name| publish(name))?;

    let mut served = Vec::new();
    for count in [20, names.len()] {
        let flags: Vec<_> =
            (0..count).map(|number| format!("--stream=s{number}={}", names[number])).collect();
        let server = Server::serve(
            args,
            Path::new("."),
            &flags.iter().map(String::as_str).collect::<Vec<_>>(),
        )?;
        let mut clients = Vec::new();
        for number in 0..count {
            clients
                .push(Connection::open(&server.address, &format!("/v2/s{number}"), NDJSON).await?);
        }
        served.push((server, clients));
    }
    tokio::time::sleep(SETTLE).await;
    let before = served
        .iter()
        .map(|(server, _)| server.process().cpu_seconds())
        .collect::<Result<Vec<_>>>()?;
    tokio::time::sleep(MEASURE).await;
    let port = args.brokers.rsplit(':').next().context("the broker has no port")?.parse()?;
    for ((server, clients), before) in served.iter().zip(before) {
        let (name, process) = (format!("{} streams", clients.len()), server.process());
        let percent = 100.0 * (process.cpu_seconds()? - before) / MEASURE.as_secs_f64();
        report.verdict(&format!("{name}: % of a core"), Goal::AtMost(3.0), percent);
        report.figure(&name, "threads", process.threads()? as f64);
        report.figure(&name, "connections to the broker", process.connections_to(port)? as f64);
    }

    let began = Instant::now();
    publish(&names[199])?;
    let until_event = |bytes: &[u8]| {
        if bytes.contains(&b'\n') { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    tokio::time::timeout(TIMEOUT, served[1].1[199].read(until_event)).await??;
    report.figure(
        "200 streams",
        "an idle stream's next event arrives in, ms",
        1000.0 * began.elapsed().as_secs_f64(),
    );

    drop(served);
    let all: Vec<_> =
        names.iter().flat_map(|name| [name.clone(), format!("_weir.meta.{name}")]).collect();
    pollster::block_on(
        admin.delete_topics(&all.iter().map(String::as_str).collect::<Vec<_>>(), &options),
    )?;
    Ok(())
}

pub async fn partitions(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("Events of 98 bytes in 1,000 partitions");
    let topic = Topic::with_partitions(&args.brokers, 20, 1000)?;
    for number in 0..100_000 {
        topic.send(number, format!(r#"{{"n":"{number:090}"}}"#).as_bytes(), None)?;
    }
    topic.flush()?;
    let server = Server::weir(args, &topic)?;
    let mut sizes = Vec::new();
    for (name, accept, option) in
        [("NDJSON", NDJSON, ""), ("SSE", SSE, ""), ("compact SSE", SSE, "&compact")]
    {
        let target = format!("/v2/bench?since=0&until=now{option}");
        let mut connection = Connection::open(&server.address, &target, accept).await?;
        let mut size = 0.0;
        let count = |bytes: &[u8]| {
            size += bytes.len() as f64;
            ControlFlow::Continue(())
        };
        connection.read(count).await?;
        report.figure(name, "bytes of headers", connection.head.len() as f64);
        report.figure(name, "bytes an event", size / 100_000.0);
        sizes.push(size);
    }
    report.verdict("compact SSE's bytes, to NDJSON's", Goal::AtMost(2.0), sizes[2] / sizes[0]);
    Ok(())
}
