//! What a connection costs while nothing happens.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::Args;
use crate::client::{Connection, SSE};
use crate::report::{Goal, Report};
use crate::servers::Contestant;

const CONNECTIONS: usize = 10_000;
const AT_ONCE: usize = 100;

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("10,000 idle connections");
    for contestant in Contestant::all(args) {
        let ((server, _inlet), target) = (contestant.start(args, true)?, contestant.target());
        let mut connections = vec![Connection::open(&server.address, &target, SSE).await?];
        // By then the sidecar has made the clients that it needs.
        tokio::time::sleep(Duration::from_secs(2)).await;
        // Each librdkafka client has one such thread.
        let clients = || server.process().threads_named("rdk:main");
        let (before, clients_before) = (server.process().resident_bytes()?, clients()?);
        for _ in 0..CONNECTIONS / AT_ONCE {
            connections.extend(
                try_join_all((0..AT_ONCE).map(|_| Connection::open(&server.address, &target, SSE)))
                    .await?,
            );
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        let kilobytes = (server.process().resident_bytes()? - before) / 1000.0 / CONNECTIONS as f64;
        if contestant == Contestant::Weir {
            report.verdict("resident memory a connection, KB", Goal::AtMost(24.0), kilobytes);
            report.verdict(
                "Kafka clients that the connections added",
                Goal::AtMost(0.0),
                clients()? as f64 - clients_before as f64,
            );
        } else {
            report.figure(contestant.name(), "resident memory a connection, KB", kilobytes);
        }
    }
    Ok(())
}
