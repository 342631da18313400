//! Live delivery to many clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Args;
use crate::audience::Audience;
use crate::events;
use crate::process::Process;
use crate::report::{Goal, Report, quantile};
use crate::servers::{Contestant, Inlet};

/// Flat out, the publisher stays at most this far ahead of the average client.
const WINDOW_EVENTS: usize = 1024;
const WINDOW_BYTES: usize = 4 << 20;
const WARM_UP: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Load {
    pub clients: usize,
    events: Arc<Vec<Vec<u8>>>,
    /// `None` for as fast as the server takes them.
    pub interval: Option<Duration>,
    duration: Duration,
    /// Each client filters for its own audience, so an event goes to just one.
    pub is_filtered: bool,
}

struct Outcome {
    cpu_micros_a_delivery: f64,
    p99_millis: f64,
    megabytes_a_cpu_second: f64,
}

pub async fn flood(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("1,000 live SSE clients, 1 KB events, as fast as the server takes them");
    let (weir, peers) = race(args, &Load::flat_out(1000, events::small(1)), report).await?;
    if let Some(best) = least(&peers, |peer| peer.cpu_micros_a_delivery) {
        report.verdict(
            "deliveries a CPU second, to the best peer's",
            Goal::AtLeast(2.0),
            best / weir.cpu_micros_a_delivery,
        );
    }
    Ok(())
}

pub async fn paced(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("1,000 live SSE clients, 1 KB events, 20 a second");
    let load = Load {
        interval: Some(Duration::from_millis(50)),
        duration: Duration::from_secs(15),
        ..Load::flat_out(1000, events::small(1))
    };
    let (weir, peers) = race(args, &load, report).await?;
    if let (Some(cpu), Some(p99)) =
        (least(&peers, |peer| peer.cpu_micros_a_delivery), least(&peers, |peer| peer.p99_millis))
    {
        report.verdict(
            "CPU a delivery, to the best peer's",
            Goal::AtMost(1.2),
            weir.cpu_micros_a_delivery / cpu,
        );
        report.verdict("p99 latency, to the best peer's", Goal::AtMost(1.2), weir.p99_millis / p99);
    }
    Ok(())
}

pub async fn articles(args: &Args, articles: &[Vec<u8>], report: &mut Report) -> Result<()> {
    report.begin("100 live SSE clients, articles, as fast as the server takes them");
    let (weir, peers) = race(args, &Load::flat_out(100, articles.to_vec()), report).await?;
    if let Some(best) = peers.iter().map(|peer| peer.megabytes_a_cpu_second).max_by(f64::total_cmp)
    {
        report.verdict(
            "bytes a CPU second, to the best peer's",
            Goal::AtLeast(1.0),
            weir.megabytes_a_cpu_second / best,
        );
    }
    Ok(())
}

pub async fn filters(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("Live clients with different equality filters, each event matching one");
    let mut cpu = Vec::new();
    for clients in [10, 1000] {
        let load = Load { is_filtered: true, ..Load::flat_out(clients, events::small(clients)) };
        cpu.push(
            measure(args, Contestant::Weir, &format!("weir, {clients} clients"), &load, report)
                .await?
                .cpu_micros_a_delivery,
        );
    }
    report.verdict(
        "CPU an event with 1,000 clients, to that with 10",
        Goal::AtMost(3.0),
        cpu[1] / cpu[0],
    );
    Ok(())
}

fn least(peers: &[Outcome], figure: fn(&Outcome) -> f64) -> Option<f64> {
    peers.iter().map(figure).min_by(f64::total_cmp)
}

async fn race(args: &Args, load: &Load, report: &mut Report) -> Result<(Outcome, Vec<Outcome>)> {
    let mut outcomes = Vec::new();
    for contestant in Contestant::all(args) {
        outcomes.push(measure(args, contestant, contestant.name(), load, report).await?);
    }
    Ok((outcomes.remove(0), outcomes))
}

async fn measure(
    args: &Args,
    contestant: Contestant,
    name: &str,
    load: &Load,
    report: &mut Report,
) -> Result<Outcome> {
    let (server, inlet) = contestant.start(args, load.interval.is_some())?;
    let mut audience = Audience::connect(&server.address, &contestant.target(), load).await?;
    let (inlet, broker) = (Arc::new(inlet), Process(args.broker_pid));
    audience.receive(&inlet, Load { duration: WARM_UP, ..load.clone() }).await?;

    audience.take_latencies();
    let (first, cpu, broker_cpu, began) = (
        audience.published,
        server.process().cpu_seconds()?,
        broker.cpu_seconds()?,
        Instant::now(),
    );
    audience.receive(&inlet, load.clone()).await?;
    let (wall, cpu, broker_cpu) = (
        began.elapsed().as_secs_f64(),
        server.process().cpu_seconds()? - cpu,
        broker.cpu_seconds()? - broker_cpu,
    );

    // Only the events' own bytes count, and no contestant's framing.
    let bytes: usize =
        (first..audience.published).map(|number| load.event(number).len() * load.copies()).sum();
    let deliveries = f64::from(audience.published - first) * load.copies() as f64;
    let latencies = &mut audience.take_latencies();
    let outcome = Outcome {
        cpu_micros_a_delivery: cpu * 1e6 / deliveries,
        p99_millis: quantile(latencies, 0.99),
        megabytes_a_cpu_second: bytes as f64 / 1e6 / cpu,
    };
    report.figure(name, "deliveries a second, by the wall clock", deliveries / wall);
    report.figure(name, "CPU a delivery, µs", outcome.cpu_micros_a_delivery);
    if contestant == Contestant::Weir {
        report.figure(name, "the broker's CPU a delivery, µs", broker_cpu * 1e6 / deliveries);
    }
    report.figure(name, "MB a CPU second", outcome.megabytes_a_cpu_second);
    report.figure(name, "p50 latency, ms", quantile(latencies, 0.5));
    report.figure(name, "p99 latency, ms", outcome.p99_millis);
    Ok(outcome)
}

impl Load {
    fn flat_out(clients: usize, events: Vec<Vec<u8>>) -> Self {
        Self {
            clients,
            events: Arc::new(events),
            interval: None,
            duration: Duration::from_secs(5),
            is_filtered: false,
        }
    }

    pub fn copies(&self) -> usize {
        if self.is_filtered { 1 } else { self.clients }
    }

    fn event(&self, number: u32) -> &[u8] {
        &self.events[number as usize % self.events.len()]
    }

    /// Returns the number of the next event.
    pub fn publish(&self, inlet: &Inlet, mut next: u32, delivered: &AtomicU64) -> Result<u32> {
        let mean_bytes = self.events.iter().map(Vec::len).sum::<usize>() / self.events.len();
        let (window, began) =
            ((WINDOW_BYTES / mean_bytes).clamp(8, WINDOW_EVENTS) as u32, Instant::now());
        let mut due = began;
        while began.elapsed() < self.duration {
            let received = (delivered.load(Ordering::Relaxed) / self.copies() as u64) as u32;
            let count = if self.interval.is_some() { 1 } else { window / 8 };
            if next + count > received + window {
                std::thread::sleep(Duration::from_micros(200));
                continue;
            }
            let events: Vec<_> = (next..next + count)
                .map(|number| events::marked(self.event(number), number))
                .collect();
            inlet.publish(next, &events)?;
            next += count;
            due += self.interval.unwrap_or_default();
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        Ok(next)
    }
}
