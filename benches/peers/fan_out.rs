//! Live delivery to many clients.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Args;
use crate::audience::Audience;
use crate::client::encoded;
use crate::events;
use crate::load::Load;
use crate::process::Process;
use crate::report::{Goal, Report, quantile};
use crate::servers::Contestant;

const WARM_UP: Duration = Duration::from_secs(2);

struct Outcome {
    cpu_micros_a_delivery: f64,
    p99_millis: f64,
    megabytes_a_cpu_second: f64,
}

pub async fn flood(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("1,000 live SSE clients, 1 KB events, as fast as the server takes them");
    flat_out(args, false, 2.0, report).await
}

pub async fn flood_with_tls(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("1,000 live SSE clients over TLS, 1 KB events, as fast as the server takes them");
    flat_out(args, true, 3.0, report).await
}

async fn flat_out(args: &Args, uses_tls: bool, goal: f64, report: &mut Report) -> Result<()> {
    let mut load = Load::flat_out(1000, events::small(1));
    load.uses_tls = uses_tls;
    let (weir, peers) = race(args, &load, report).await?;
    if let Some(best) = least(&peers, |peer| peer.cpu_micros_a_delivery) {
        report.verdict(
            "deliveries a CPU second, to the best peer's",
            Goal::AtLeast(goal),
            best / weir.cpu_micros_a_delivery,
        );
    }
    Ok(())
}

pub async fn paced(args: &Args, report: &mut Report) -> Result<()> {
    report.begin("1,000 live SSE clients, 1 KB events, 20 a second");
    let load = Load::paced(1000, events::small(1));
    let (weir, peers) = race(args, &load, report).await?;
    if let (Some(cpu), Some(p99)) =
        (least(&peers, |peer| peer.cpu_micros_a_delivery), least(&peers, |peer| peer.p99_millis))
    {
        report.verdict(
            "CPU a delivery, to the best peer's",
            Goal::AtMost(1.0),
            weir.cpu_micros_a_delivery / cpu,
        );
        report.verdict("p99 latency, to the best peer's", Goal::AtMost(1.0), weir.p99_millis / p99);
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
    let filter = |client| format!("filters=audience=client-{client}");
    ten_and_a_thousand(args, filter, events::small, report).await
}

pub async fn searches(args: &Args, articles: &[Vec<u8>], report: &mut Report) -> Result<()> {
    report.begin(
        "Live clients that each search the articles' text for a word, each event matching one",
    );
    let filter = |client| search(&events::word(client));
    ten_and_a_thousand(args, filter, |clients| events::with_words(articles, clients), report).await
}

async fn ten_and_a_thousand(
    args: &Args,
    filter: fn(usize) -> String,
    events: impl Fn(usize) -> Vec<Vec<u8>>,
    report: &mut Report,
) -> Result<()> {
    let mut cpu = Vec::new();
    for clients in [10, 1000] {
        let mut load = Load::flat_out(clients, events(clients));
        load.filter = Some(filter);
        let name = format!("weir, {clients} clients");
        cpu.push(
            measure(args, Contestant::Weir, &name, &load, report).await?.cpu_micros_a_delivery,
        );
    }
    report.verdict(
        "CPU an event with 1,000 clients, to that with 10",
        Goal::AtMost(3.0),
        cpu[1] / cpu[0],
    );
    Ok(())
}

fn search(term: &str) -> String {
    let filter = serde_json::json!({"field": "article_body.html", "op": "contains", "value": term});
    format!("filters={}", encoded(&filter.to_string()))
}

pub async fn costly(args: &Args, articles: &[Vec<u8>], report: &mut Report) -> Result<()> {
    const CLIENTS: usize = 2000;
    report
        .begin("A live client without filters beside 2,000 with costly ones, 20 articles a second");
    let mut load = Load::paced(1, events::with_words(articles, CLIENTS));
    let alone = measure(args, Contestant::Weir, "alone", &load, report).await?.p99_millis;
    // weir's one pass looks for a filter's longest term. If all articles have that, it saves nothing.
    let common = format!("&{}", search("mw-parser-output"));
    for (name, more) in [("beside one word each", ""), ("beside two words each", &*common)] {
        load.bystanders = (0..CLIENTS).map(|client| search(&events::word(client)) + more).collect();
        let beside = measure(args, Contestant::Weir, name, &load, report).await?.p99_millis;
        report.verdict(&format!("p99 {name}, to alone"), Goal::AtMost(2.0), beside / alone);
    }
    Ok(())
}

pub async fn compressed(args: &Args, articles: &[Vec<u8>], report: &mut Report) -> Result<()> {
    report.begin(
        "Live clients of one view with compress, articles, as fast as the server takes them",
    );
    let mut load = Load::flat_out(1, articles.to_vec());
    load.is_compressed = true;
    let one = measure(args, Contestant::Weir, "one client", &load, report).await?;
    // Decompressing for all of them would keep the load client, and so the publisher, far behind.
    load.bystanders = vec!["compress".to_owned(); 99];
    let hundred = measure(args, Contestant::Weir, "100 clients, as one", &load, report).await?;
    let ratio = hundred.cpu_micros_a_delivery / one.cpu_micros_a_delivery;
    report.verdict("CPU an event with 100 clients, to that with one", Goal::AtMost(2.0), ratio);
    Ok(())
}

fn least(peers: &[Outcome], figure: fn(&Outcome) -> f64) -> Option<f64> {
    peers.iter().map(figure).min_by(f64::total_cmp)
}

async fn race(args: &Args, load: &Load, report: &mut Report) -> Result<(Outcome, Vec<Outcome>)> {
    let mut outcomes = Vec::new();
    for contestant in Contestant::all(args) {
        if load.uses_tls && contestant == Contestant::Centrifugo {
            continue;
        }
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
    let start = if load.uses_tls { Contestant::start_with_tls } else { Contestant::start };
    let (server, inlet) = start(contestant, args, load.interval.is_some())?;
    let mut audience = Audience::connect(&server.address, &contestant.target(), load).await?;
    let (inlet, broker) = (Arc::new(inlet), Process(args.broker_pid));
    let mut warm_up = load.clone();
    warm_up.duration = WARM_UP;
    audience.receive(&inlet, warm_up).await?;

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
