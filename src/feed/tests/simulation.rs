//! Mixes the log's faults with clients that are slow, disconnect and resume.
//!
//! A seed fixes the faults and the clients' choices, but not how threads interleave. So a failure
//! may need several runs with its `WEIR_TEST_SEED` to show again.

use fastrand::Rng;
use futures_util::future::{join, join_all};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::client::{Client, MAX_PARTITIONS};
use crate::config::Size;
use crate::feed::{Format, Parts};
use crate::log::scripted::ScriptedLog;
use crate::streams::tests::clock::{TICK, speed_up};
use crate::streams::tests::replica::{Replica, config};

const STEPS: u32 = 200;

#[test]
fn clients_end_with_the_log_apart_from_gaps_that_happened() {
    let seeds = match std::env::var("WEIR_TEST_SEED") {
        Ok(seed) => vec![seed.parse().unwrap()],
        Err(_) => (1..=6).collect(),
    };
    for seed in seeds {
        println!("WEIR_TEST_SEED={seed}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(simulate(seed));
    }
}

async fn simulate(seed: u64) {
    speed_up();
    let mut rng = Rng::with_seed(seed);
    let mut config = config();
    // The smaller ring and cache hold about one batch.
    config.memory.ring = Size(if seed.is_multiple_of(3) { 256 << 10 } else { 2 << 10 });
    config.limits.replay_readers = 2;
    let replica = Replica::start(&ScriptedLog::new(3), config).await;

    let is_over = CancellationToken::new();
    let mut clients = Vec::new();
    for format in [Format::Sse, Format::Ndjson] {
        // The first two share a view.
        for (parts, is_filtered) in [
            (Parts::ALL, false),
            (Parts::ALL, false),
            (Parts::ALL, true),
            (Parts::new(0..5), false),
            (Parts::new(5..10), true),
        ] {
            let mut client = Client::new(&replica, format);
            client.parts = parts;
            client.is_filtered = is_filtered;
            clients.push(run_client(client, rng.fork(), &is_over));
        }
    }
    let faults = async {
        for _ in 0..STEPS {
            change_log(&replica, &mut rng);
            sleep(TICK * rng.u32(0..5)).await;
        }
        heal(&replica.log);
        is_over.cancel();
    };
    join(faults, join_all(clients)).await;
}

async fn run_client(mut client: Client<'_>, mut rng: Rng, is_over: &CancellationToken) {
    while !is_over.is_cancelled() {
        match rng.u32(0..100) {
            0..3 => {
                client.disconnect();
                sleep(TICK * rng.u32(0..40)).await;
            }
            3..6 => sleep(TICK * rng.u32(0..20)).await,
            6..16 => client.receive(u64::MAX, rng.usize(0..4)).await,
            16..40 => client.receive(rng.u64(1..5), usize::MAX).await,
            _ => client.receive(u64::MAX, usize::MAX).await,
        }
    }
    client.catch_up().await;
}

fn change_log(replica: &Replica, rng: &mut Rng) {
    let log = &replica.log;
    let partition = rng.u32(0..log.partitions());
    let near_end = log.offsets(partition).end.saturating_sub(rng.u64(0..12));
    match rng.u32(0..100) {
        0..6 => log.expire_before(partition, near_end),
        6..14 => log.elect(partition),
        14..21 => log.elect_unclean(partition, near_end),
        21..24 => log.lose_leader(partition),
        24..25 => log.set_down(true),
        25..33 => log.set_down(false),
        33..35 => log.set_damaged(partition, near_end..near_end + 3),
        35..40 => log.set_damaged(partition, 0..0),
        40..41 => log.recreate(rng.u32(2..5)),
        41..43 if log.partitions() < MAX_PARTITIONS => log.add_partition(),
        _ => {
            log.produce(partition, rng.u64(1..12));
            if rng.bool() {
                log.write_marker(partition);
            }
        }
    }
}

/// Ends all faults, and gives each client some more records in each of its partitions.
fn heal(log: &ScriptedLog) {
    log.set_down(false);
    for partition in 0..log.partitions() {
        log.set_damaged(partition, 0..0);
        log.elect(partition);
        log.produce(partition, 30);
    }
}
