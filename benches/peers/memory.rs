//! Clients that would each hold megabytes.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::Args;
use crate::client::{Connection, NDJSON};
use crate::events::FIRST_STAMP_MS;
use crate::kafka::Topic;
use crate::report::{Goal, Report};
use crate::servers::Server;

/// The default of `memory.budget`.
const BUDGET_BYTES: f64 = (512 << 20) as f64;
const CLIENTS: usize = 200;
const EVENTS: u32 = 20;

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("Events of 15 MB to 200 slow clients, and 500 filters of 10,000 values");
    let topic = Topic::create(&args.brokers, 0)?;
    let mut event: Value = (0..CLIENTS).map(|client| (format!("f{client}"), client)).collect();
    event["body"] = "Fifteen bytes. ".repeat(1_000_000).into();
    let event = event.to_string();
    let stamp = |number: u32| FIRST_STAMP_MS + 1000 * i64::from(number);

    let publish = async |number| topic.send(number, event.as_bytes(), Some(stamp(number)));
    let fields = |client| format!("fields=body,f{client}");
    slow_clients(&Server::weir(args, &topic)?, "live", fields, publish, report).await?;
    topic.flush()?;
    let since = |client| format!("since={}", stamp(client as u32 % (EVENTS / 2)));
    slow_clients(&Server::weir(args, &topic)?, "replaying", since, async |_| Ok(()), report)
        .await?;

    let topic = Topic::create(&args.brokers, 0)?;
    let server = Server::weir(args, &topic)?;
    let connect = async |client: usize| {
        let names: Vec<_> = (0..10_000).map(|n| format!("Page {}", 10_000 * client + n)).collect();
        let body = json!({"filters": {"field": "name", "value": names}}).to_string();
        Connection::send(&server.address, "POST /v2/bench", NDJSON, &body).await
    };
    let mut connections = try_join_all((0..500).map(connect)).await?;
    topic.send(0, br#"{"name":"Page 9999"}"#, None)?;
    let arrival = connections[0].read(|_| std::ops::ControlFlow::Break(()));
    tokio::time::timeout(Duration::from_secs(10), arrival).await??;
    report_peak(&server, "long lists", report)
}

/// They read at 0.2 to 4 MB/s for as many seconds as there are events, and none may be cut off.
async fn slow_clients(
    server: &Server,
    name: &str,
    options: impl Fn(usize) -> String,
    each_second: impl AsyncFn(u32) -> Result<()>,
    report: &mut Report,
) -> Result<()> {
    let mut readers = JoinSet::new();
    let received = Rc::new(Cell::new(0));
    for client in 0..CLIENTS {
        let target = format!("/v2/bench?{}", options(client));
        let mut connection = Connection::open(&server.address, &target, NDJSON).await?;
        let received = received.clone();
        let count = move |bytes| received.set(received.get() + bytes);
        readers.spawn_local(async move {
            connection.read_slowly(200_000 + 19_000 * client, count).await
        });
    }
    for second in 0..EVENTS {
        each_second(second).await?;
        if let Ok(ended) = tokio::time::timeout(Duration::from_secs(1), readers.join_next()).await {
            bail!("a reading client's response ended: {ended:?}");
        }
    }
    ensure!(received.get() > 0, "nothing arrived");
    let rate = received.get() as f64 / 1e6 / f64::from(EVENTS);
    report.figure("weir", &format!("{name}: MB a second, of 420 that they could read"), rate);
    report_peak(server, name, report)
}

fn report_peak(server: &Server, name: &str, report: &mut Report) -> Result<()> {
    let ratio = server.process().peak_resident_bytes()? / BUDGET_BYTES;
    report.verdict(&format!("{name}: peak memory, to memory.budget"), Goal::AtMost(1.25), ratio);
    Ok(())
}
