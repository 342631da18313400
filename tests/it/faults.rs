//! Shutdown, clients that stop reading, and limits on connections.

use std::time::{Duration, Instant};

use futures_util::future::join;

use crate::support::*;

on_both_logs!(
    shutdown_keeps_its_deadline_and_ends_on_a_frame_boundary,
    a_client_that_stops_reading_costs_bounded_memory_and_misses_nothing,
    a_filter_that_matches_nothing_never_falls_off_the_ring,
);

on_other_transports!(
    shutdown_keeps_its_deadline_and_ends_on_a_frame_boundary(Backend::Embedded),
    stalled_clients_are_cut_when_replay_needs_their_memory(),
    a_client_that_never_reads_is_cut_at_the_write_timeout(),
    over_the_connection_cap_a_browser_is_told_to_retry_and_others_get_503(),
);

async fn shutdown_keeps_its_deadline_and_ends_on_a_frame_boundary(backend: Backend) {
    let mut world = World::with(backend, 2, &[("WEIR_TIMEOUTS_SHUTDOWN", "2s")]).await;
    world.publish("partition=1", numbered(0..400, 100_000)).await;
    let mut idle = world.browser("parts=0").open().await;
    let id = idle.expect("position").await.id;
    let _stopped = world.sse(json!({"since": 0})).open().await;
    let mut busy = world.ndjson(json!({"since": 0})).open().await;
    busy.events(1).await;

    let began = Instant::now();
    let read_on = async {
        eventually("the idle response ends", async || idle.frame().await.is_none()).await;
        busy.rest().await
    };
    let (status, rest) = join(world.weir.terminate(), read_on).await;
    // The stopped client would hold it up for the two minutes of the write timeout.
    assert!(status.success() && began.elapsed() < Duration::from_secs(30));
    assert_eq!(idle.comments, [": weir is shutting down", "retry: 2000"]);
    assert!(busy.was_aborted && (rest.is_empty() || rest.ends_with("}\n")));

    world.restart().await;
    world.publish("partition=0", "{}").await;
    assert_eq!(sorted_places(&world.read(json!({"parts": [0], "cursor": id})).await), [(0, 0)]);
}

async fn a_client_that_stops_reading_costs_bounded_memory_and_misses_nothing(backend: Backend) {
    const EVENTS: u64 = 5000;
    let world = World::with(backend, 4, &[("WEIR_MEMORY_BUDGET", "64 MiB")]).await;
    let (mut stopped, mut steady) =
        (world.sse(json!({})).open().await, world.ndjson(json!({})).open().await);
    let mut most_mib = 0;
    for first in (0..EVENTS).step_by(40) {
        world.publish("", numbered(first..first + 40, 100_000)).await;
        assert_eq!(
            steady.events(40).await.iter().map(|event| event["n"].as_u64()).min(),
            Some(Some(first))
        );
        most_mib = most_mib.max(world.weir.resident_mib());
    }
    assert!(most_mib < 300, "500 MB of traffic took {most_mib} MiB");

    let (mut next, mut cursor) = ([0; 4], String::new());
    while next.iter().sum::<u64>() < EVENTS {
        let Some(frame) = stopped.frame().await else {
            stopped = world.sse(json!({"cursor": cursor})).open().await;
            continue;
        };
        let (partition, offset) = place(&frame.data);
        assert_eq!(offset, next[partition as usize]);
        next[partition as usize] += 1;
        cursor = frame.id;
    }
}

async fn a_filter_that_matches_nothing_never_falls_off_the_ring(backend: Backend) {
    let world =
        World::with(backend, 2, &[("WEIR_MEMORY_RING", "64 KiB"), ("WEIR_HEARTBEAT", "1h")]).await;
    let (mut keyed, mut scanning) = (
        world.browser("filters=n=5000").open().await,
        world.browser("filters=n>4999").open().await,
    );
    // Once a match has come, the live reader knows both views.
    world.publish("", numbered(5000..5001, 0)).await;
    join(keyed.events(1), scanning.events(1)).await;
    world.publish("", numbered(0..3000, 1000)).await;
    eventually("the ring has turned over", async || {
        world.weir.metric(&["weir_records_read_total", "live"]).await == 3001.0
    })
    .await;

    world.publish("", numbered(5000..5001, 0)).await;
    let (keyed, scanning) = join(keyed.events(1), scanning.events(1)).await;
    assert_eq!((place(&keyed[0]), place(&scanning[0])), ((1, 1500), (1, 1500)));
    assert_eq!(world.weir.metric(&["weir_records_read_total", "replay"]).await, 0.0);
}

#[tokio::test]
async fn stalled_clients_are_cut_when_replay_needs_their_memory() {
    let mut world = World::with(Backend::Embedded, 1, &[("WEIR_MEMORY_BUDGET", "16 MiB")]).await;
    world.publish("", numbered(0..60, 1_000_000)).await;
    // Otherwise the events may still be arriving live, and the clients would share them.
    world.restart().await;
    let mut stalled = Vec::new();
    for _ in 0..8 {
        stalled.push(world.ndjson(json!({"since": 0})).open().await);
    }
    eventually("a stalled client is cut", async || {
        world.weir.try_metric(&["weir_subscriptions_ended_total", "memory"]).await > Some(0.0)
    })
    .await;
    assert_eq!(world.read(json!({"since": 0})).await.len(), 60);
}

#[tokio::test]
async fn a_client_that_never_reads_is_cut_at_the_write_timeout() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_TIMEOUTS_WRITE", "1s")]).await;
    let mut stalled = world.ndjson(json!({})).open().await;
    world.publish("", numbered(0..400, 100_000)).await;
    eventually("it is cut", async || world.weir.metric(&["weir_subscriptions{"]).await == 0.0)
        .await;
    stalled.rest().await;
    assert!(stalled.was_aborted);
}

#[tokio::test]
async fn over_the_connection_cap_a_browser_is_told_to_retry_and_others_get_503() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_LIMITS_CONNECTIONS", "1")]).await;
    let seated = world.sse(json!({})).open().await;
    let refused = world.ndjson(json!({})).send().await;
    assert_eq!((refused.status, refused.header("retry-after")), (503, "2"));
    assert_eq!(
        world.browser("").open().await.text().await,
        ": all 1 connections are taken (limits.connections)\nretry: 2000\n"
    );
    drop(seated);
    eventually("the seat is free", async || world.ndjson(json!({})).send().await.status == 200)
        .await;
}

#[tokio::test]
async fn resuming_clients_do_not_wear_the_ring_down() {
    let world = World::new(Backend::Embedded, 1).await;
    let mut live = world.ndjson(json!({})).open().await;
    world.publish("", numbered(0..2000, 1000)).await;
    live.events(2000).await;
    let _companion = world.ndjson(json!({"fields": ["pad"]})).open().await;
    let before = world.weir.metric(&["weir_ring_bytes"]).await;
    for _ in 0..3 {
        assert_eq!(world.read(json!({"since": 0, "fields": ["pad"]})).await.len(), 2000);
    }
    assert_eq!(world.weir.metric(&["weir_ring_bytes"]).await, before);
}
