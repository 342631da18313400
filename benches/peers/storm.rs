//! All clients come back at once after a restart.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::Args;
use crate::api::Api;
use crate::client::{Connection, SSE};
use crate::events::FIRST_STAMP_MS;
use crate::events::{self, Marks, add_to_checksum};
use crate::kafka::{PARTITIONS, Topic};
use crate::process::Process;
use crate::report::{Goal, Report};
use crate::servers::Server;

const CLIENTS: usize = 3000;
/// The events that arrive while weir is down: 5.4 MB.
const BACKLOG: u32 = 6000;
const AUDIENCES: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Resume {
    Whole,
    Filtered,
    ByTime,
}

struct Outcome {
    until_live: Duration,
    slowest_head: Duration,
}

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("3,000 SSE clients resume at once, anywhere in a backlog of 5.4 MB");
    let topic = Topic::create(&args.brokers, 5)?;
    let events = events::small(AUDIENCES);
    let publish = |numbers: Range<u32>| {
        let mut bytes = 0;
        for number in numbers {
            let event = events::marked(&events[number as usize % events.len()], number);
            topic.send(number, &event, Some(stamp(number)))?;
            bytes += event.len();
        }
        topic.flush().map(|()| bytes as f64)
    };
    // The backlog follows a longer history, whose start has expired.
    let mut next = 10 * BACKLOG;
    publish(0..next)?;
    topic.delete_before(rdkafka::Offset::Offset(100))?;
    let data = TempDir::new()?;
    let start =
        || Server::serve(args, data.path(), &["--stream", &format!("bench={}", topic.name)]);
    Api::new(&start()?).until_summarised()?;

    let broker = Process(args.broker_pid);
    for (name, resume) in
        [("whole", Resume::Whole), ("filtered", Resume::Filtered), ("by time", Resume::ByTime)]
    {
        let backlog = next..next + BACKLOG;
        next = backlog.end;
        let bytes = publish(backlog.clone())?;
        let written = broker.written_bytes()?;
        let server = start()?;
        let cold = storm(&server, &backlog, resume).await?;
        let sent = (broker.written_bytes()? - written) / bytes;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let warm = storm(&server, &backlog, resume).await?;
        report.verdict(
            &format!("{name}: times that the broker sent the backlog"),
            Goal::AtMost(3.0),
            sent,
        );
        report.figure(
            "weir",
            &format!("{name}: until all are live, s"),
            cold.until_live.as_secs_f64(),
        );
        let ratio = cold.until_live.div_duration_f64(warm.until_live);
        report.verdict(
            &format!("{name}: that, to the same on a warm cache"),
            Goal::AtMost(1.5),
            ratio,
        );
        report.verdict(
            &format!("{name}: the slowest headers, s"),
            Goal::AtMost(2.0),
            cold.slowest_head.as_secs_f64(),
        );
        Api::new(&server).until_summarised()?;
    }
    Ok(())
}

fn stamp(number: u32) -> i64 {
    FIRST_STAMP_MS + 10 * i64::from(number)
}

async fn storm(server: &Server, backlog: &Range<u32>, resume: Resume) -> Result<Outcome> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut requests = Vec::new();
    for client in 0..CLIENTS {
        let first = random.u32(backlog.start..backlog.end - AUDIENCES as u32);
        let offset = |partition| (first + PARTITIONS - 1 - partition) / PARTITIONS;
        let offsets: Value =
            (0..PARTITIONS).map(|partition| (partition.to_string(), offset(partition))).collect();
        let audience = client % AUDIENCES;
        let body = match resume {
            Resume::Whole => json!({"offsets": offsets}),
            Resume::Filtered => {
                json!({"offsets": offsets, "filters": format!("audience=client-{audience}")})
            }
            Resume::ByTime => json!({"since": stamp(first)}),
        };
        let mut wanted = (0, 0);
        for number in first..backlog.end {
            if resume != Resume::Filtered || number as usize % AUDIENCES == audience {
                wanted.0 += 1;
                add_to_checksum(&mut wanted.1, number);
            }
        }
        requests.push((body.to_string(), wanted));
    }

    let began = Instant::now();
    let mut clients = JoinSet::new();
    for (body, wanted) in requests {
        let address = server.address.clone();
        clients.spawn_local(async move {
            let mut connection = Connection::send(&address, "POST /v2/bench", SSE, &body).await?;
            let head_after = began.elapsed();
            let (mut marks, mut got) = (Marks::new(), (0, 0));
            let take = |bytes: &[u8]| {
                marks.find(bytes, |(number, _)| {
                    got.0 += 1;
                    add_to_checksum(&mut got.1, number);
                });
                if got.0 < wanted.0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            connection.read(take).await?;
            ensure!(got == wanted, "a client got the wrong events");
            Ok((head_after, connection))
        });
    }
    let ended = tokio::time::timeout(TIMEOUT, clients.join_all())
        .await
        .context("some clients are not live after a minute")?;
    let until_live = began.elapsed();
    let ended = ended.into_iter().collect::<Result<Vec<_>>>()?;
    let slowest_head = ended.iter().map(|(head_after, _)| *head_after).max().unwrap_or_default();
    Ok(Outcome { until_live, slowest_head })
}
