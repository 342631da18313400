//! Every event once and in order, across cuts, resumes, and the move between replay and live.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join, join_all};

use crate::support::*;

on_both_logs!(
    ten_clients_cut_off_at_random_get_every_event_once,
    clients_that_share_a_view_and_are_cut_off_get_every_match_once,
    a_cursor_taken_while_one_part_is_live_and_another_replays,
    replay_joins_live_while_writes_go_on,
    a_cursor_ahead_of_the_ring_repeats_nothing,
);

/// A small ring, so that clients fall off it and climb back all the time.
const SMALL_RING: [(&str, &str); 1] = [("WEIR_MEMORY_RING", "256 KiB")];

/// The next offset of each partition, which every event must match.
#[derive(Default)]
struct Ledger {
    next: BTreeMap<u64, u64>,
    count: u64,
}

impl Ledger {
    fn enter(&mut self, event: &Value) {
        let (partition, offset) = place(event);
        let next = self.next.entry(partition).or_default();
        assert_eq!(offset, *next, "partition {partition} has a hole or a repeat");
        *next += 1;
        self.count += 1;
    }
}

async fn write_in_bursts(world: &World, total: u64, seed: u64) {
    let (mut random, mut written) = (fastrand::Rng::with_seed(seed), 0);
    while written < total {
        let count = random.u64(1..120).min(total - written);
        world
            .publish("", numbered(written..written + count, [10, 500, 6000][random.usize(..3)]))
            .await;
        written += count;
        tokio::time::sleep(Duration::from_millis(random.u64(..10))).await;
    }
}

async fn ten_clients_cut_off_at_random_get_every_event_once(backend: Backend) {
    const TOTAL: u64 = 10_000;
    let world = &World::with(backend, 50, &SMALL_RING).await;
    let client = async |part: u64| {
        let (mut random, mut ledger) = (fastrand::Rng::with_seed(part), Ledger::default());
        let mut cursor = String::new();
        ledger.next.extend((5 * part..5 * part + 5).map(|partition| (partition, 0)));
        while ledger.count < TOTAL / 10 {
            let call = match random.u8(..4) {
                0 if !cursor.is_empty() => world.sse(json!({"parts": [part], "cursor": cursor})),
                1 if !cursor.is_empty() => {
                    world.browser(&format!("parts={part}")).header("last-event-id", &cursor)
                }
                2 => world.ndjson(json!({"parts": [part], "offsets": ledger.next})),
                _ => world.sse(json!({"parts": [part], "offsets": ledger.next, "strict": true})),
            };
            let mut reply = call.open().await;
            for _ in 0..random.u64(1..80).min(TOTAL / 10 - ledger.count) {
                let frame = reply.frame().await.unwrap();
                if frame.name == "message" {
                    ledger.enter(&frame.data);
                }
                cursor = frame.id;
            }
            drop(reply);
            tokio::time::sleep(Duration::from_millis([0, 0, 5, 150][random.usize(..4)])).await;
        }
        ledger.next
    };
    let (ledgers, ()) = join(join_all((0..10).map(client)), write_in_bursts(world, TOTAL, 1)).await;
    let received: BTreeMap<_, _> = ledgers.into_iter().flatten().collect();
    assert_eq!(received, (0..50).map(|partition| (partition, TOTAL / 50)).collect());
    assert!(
        world.weir.metric(&["weir_records_read_total", "replay"]).await > 0.0,
        "no client fell behind"
    );
}

async fn clients_that_share_a_view_and_are_cut_off_get_every_match_once(backend: Backend) {
    const TOTAL: u64 = 6000;
    let world = &World::with(backend, 12, &SMALL_RING).await;
    let start = &world.browser("").open().await.expect("position").await.id;
    let client = async |seed: u64| {
        let step = [1, 7, 100][seed as usize % 3];
        let wanted: Vec<u64> = (0..TOTAL).step_by(step).collect();
        let filters = if step == 1 { json!([]) } else { json!([{"field": "n", "value": wanted}]) };
        let (mut random, mut cursor, mut received) =
            (fastrand::Rng::with_seed(seed), start.clone(), Vec::new());
        while received.len() < wanted.len() {
            let count = random.usize(1..=wanted.len() / 8).min(wanted.len() - received.len());
            let limit = random.bool().then_some(count);
            let mut reply = world
                .sse(json!({"cursor": cursor, "filters": filters, "fields": ["n"], "limit": limit}))
                .open()
                .await;
            for _ in 0..count {
                let frame = reply.expect("message").await;
                received.push(frame.data["n"].as_u64().unwrap());
                cursor = frame.id;
            }
            tokio::time::sleep(Duration::from_millis([0, 0, 100][random.usize(..3)])).await;
        }
        received.sort_unstable();
        assert_eq!(received, wanted);
    };
    join(join_all((0..9).map(client)), write_in_bursts(world, TOTAL, 2)).await;
}

async fn a_cursor_taken_while_one_part_is_live_and_another_replays(backend: Backend) {
    let mut world = World::with(backend, 2, &SMALL_RING).await;
    for _ in 0..6 {
        world.publish("partition=0", numbered(0..500, 20_000)).await;
    }
    let mut companion = world.sse(json!({})).open().await;
    let (mut reply, mut ledger) =
        (world.sse(json!({"offsets": {"0": 0}})).open().await, Ledger::default());
    world.publish("partition=1", numbered(0..3, 0)).await;
    companion.events(3).await;

    let cursor = loop {
        let frame = reply.expect("message").await;
        ledger.enter(&frame.data);
        if place(&frame.data) == (1, 1) {
            break frame.id;
        }
    };
    assert!(ledger.count < 3000, "the live partition waited for the replay");
    world.fail_over().await;
    world
        .read(json!({"cursor": cursor, "fields": ["n"]}))
        .await
        .iter()
        .for_each(|event| ledger.enter(event));
    assert_eq!(ledger.next, [(0, 3000), (1, 3)].into());
}

async fn replay_joins_live_while_writes_go_on(backend: Backend) {
    let world = &World::with(backend, 20, &SMALL_RING).await;
    world.publish("", numbered(0..10_000, 1000)).await;
    let (mut live, mut behind) =
        (world.ndjson(json!({})).open().await, world.sse(json!({"since": 0})).open().await);

    // The live client gets on while the other has not read a byte of its backlog.
    let (events, ()) = join(live.events(2000), write_in_bursts(world, 2000, 3)).await;
    assert_eq!(events.iter().map(|event| place(event).1).min(), Some(500));
    let mut ledger = Ledger::default();
    let (events, ()) = join(behind.events(16_000), write_in_bursts(world, 4000, 4)).await;
    events.iter().for_each(|event| ledger.enter(event));

    let replayed = world.weir.metric(&["weir_records_read_total", "replay"]).await;
    world.publish("", "{}").await;
    ledger.enter(&behind.events(1).await[0]);
    assert_eq!(
        world.weir.metric(&["weir_records_read_total", "replay"]).await,
        replayed,
        "it has not rejoined the ring"
    );
}

/// To the ring, a cursor past the log's end is no different from a faster replica's.
async fn a_cursor_ahead_of_the_ring_repeats_nothing(backend: Backend) {
    let world = World::new(backend, 2).await;
    let cursor = world.browser(r#"offsets={"0":3}"#).open().await.await_frame("gap").await.id;
    let (mut in_step, mut ahead) =
        (world.sse(json!({})).open().await, world.sse(json!({"cursor": cursor})).open().await);
    world.publish("", numbered(0..2, 0)).await;
    in_step.events(2).await;
    let first = ahead.expect("message").await;
    assert_eq!(place(&first.data), (1, 0));

    world.publish("partition=0", numbered(0..3, 0)).await;
    in_step.events(2).await;
    let (caught_up, shared) = (ahead.expect("message").await, in_step.expect("message").await);
    assert_eq!((place(&caught_up.data), caught_up.id), ((0, 3), shared.id));
    assert_eq!(sorted_places(&world.read(json!({"cursor": first.id})).await), [(0, 3)]);
}
