//! `latest`, removals, look-up by name and SQL's `latest()`, held against a plain fold.

mod history;
mod mirror;
mod plain;

use self::history::{History, NAMES};
use self::mirror::the_example_mirror_ends_equal_to_the_fold_however_it_is_killed;
use self::plain::{KeyedBy, Place, Written, places};
use crate::support::cluster::Topic;
use crate::support::*;

on_both_logs!(
    a_key_of_paths_gives_the_fold_at_any_cut,
    the_kafka_key_gives_the_fold_at_any_cut_when_timestamps_go_back,
    a_snapshot_resumes_on_another_replica_and_turns_into_the_live_stream,
    the_state_is_the_fold_of_what_has_not_expired,
    #[cfg(feature = "sql")]
    the_state_reaches_into_the_archive,
    the_example_mirror_ends_equal_to_the_fold_however_it_is_killed,
);

const PARTITIONS: u32 = 4;

async fn start(backend: Backend, keyed_by: KeyedBy) -> (World, History) {
    let history = History::new(keyed_by, PARTITIONS as usize);
    (World::configured(backend, PARTITIONS, &history.settings()).await, history)
}

async fn check_all(world: &World, history: &mut History) {
    let all = history.records.clone();
    check_latest(world, history, &all, json!("now")).await;
    for _ in 0..8 {
        let time_ms = history.some_time();
        check_latest(world, history, &plain::before(&all, time_ms), json!(time_ms)).await;
    }
    let current = plain::fold(&all, history.keyed_by);
    check_look_ups(world, history.keyed_by, &current).await;
    if cfg!(feature = "sql") {
        let sql =
            "SELECT kafka_partition AS p, kafka_offset AS o FROM latest('events') ORDER BY p, o";
        let rows = places(current).into_iter().map(|(p, o)| json!({"p": p, "o": o}));
        assert_eq!(world.weir.rows(sql).await, rows.collect::<Value>());
    }
}

/// `records` are those before the cut.
async fn check_latest(world: &World, history: &mut History, records: &[Written], until: Value) {
    let sent = plain::not_superseded(records, history.keyed_by);
    let read = async |mut options: Value| {
        (options["latest"], options["until"]) = (json!(true), until.clone());
        options["since"] = json!(0);
        world.ndjson(options).open().await.all_events().await
    };
    let events = read(json!({"include": ["tombstones"], "order": "time"})).await;
    assert_eq!(sorted_places(&events), places(sent.clone()), "until {until}");
    if !history.is_skewed {
        let in_order = plain::in_log_order(sent.clone());
        let in_order: Vec<_> = in_order.iter().map(|record| record.place).collect();
        assert_eq!(events.iter().map(place).collect::<Vec<_>>(), in_order, "until {until}");
    }

    // Connections that split the stream add up to the same.
    let mut halves = read(json!({"parts": [0, 1, 2, 3, 4]})).await;
    halves.extend(read(json!({"parts": [5, 6, 7, 8, 9]})).await);
    let with_values = sent.iter().copied().filter(|record| record.value.is_some());
    assert_eq!(sorted_places(&halves), places(with_values), "until {until}");

    let category = history.random.u8(..3);
    let filters = [format!("category={category}"), "is_part_of.identifier=aawiki".to_owned()];
    let events = read(json!({"include": ["tombstones", "removals"], "filters": filters})).await;
    let mut found: Vec<_> = events
        .iter()
        .map(|event| (place(event), event["event"]["type"].as_str().unwrap()))
        .collect();
    let mut wanted: Vec<_> = sent
        .iter()
        .filter_map(|record| with_removals(record, history.keyed_by, category))
        .collect();
    found.sort_unstable();
    wanted.sort_unstable();
    assert_eq!(found, wanted, "until {until}");
}

/// The type with which a record reaches a mirror of one category of one wiki.
fn with_removals(record: &Written, keyed_by: KeyedBy, category: u8) -> Option<(Place, &str)> {
    let Some(value) = &record.value else { return Some((record.place, "delete")) };
    let is_of_wiki = value["is_part_of"]["identifier"] == "aawiki";
    if is_of_wiki && value["category"] == category {
        return Some((record.place, record.kind()));
    }
    let may_have_passed = is_of_wiki || keyed_by == KeyedBy::Kafka;
    let changes_key = record.key(keyed_by).is_some() && record.kind() != "visibility-change";
    (may_have_passed && changes_key).then_some((record.place, "filtered-out"))
}

async fn check_look_ups(world: &World, keyed_by: KeyedBy, current: &[&Written]) {
    for page in 0..NAMES {
        let name = match keyed_by {
            KeyedBy::Paths => format!("Page/{page}"),
            KeyedBy::Kafka => format!("%2Faawiki/Page/{page}"),
        };
        let end = name.replace("%2F", "/");
        let wanted = places(current.iter().copied().filter(|it| it.kafka_key.ends_with(&end)));
        let call = world.weir.call("GET", &format!("/v2/events/{name}"));
        if wanted.is_empty() {
            call.expect_error(404, &["no current event"]).await;
        } else {
            let found = call.open().await.json().await;
            assert_eq!(sorted_places(found.as_array().unwrap()), wanted, "{name}");
        }
    }
}

async fn a_key_of_paths_gives_the_fold_at_any_cut(backend: Backend) {
    let (mut world, mut history) = start(backend, KeyedBy::Paths).await;
    for round in 0..4 {
        history.publish(&world, 300).await;
        match round {
            1 => world.restart().await,
            2 => world.fail_over().await,
            _ => {}
        }
        check_all(&world, &mut history).await;
    }
}

async fn the_kafka_key_gives_the_fold_at_any_cut_when_timestamps_go_back(backend: Backend) {
    let (world, mut history) = start(backend, KeyedBy::Kafka).await;
    history.is_skewed = true;
    for _ in 0..3 {
        history.publish(&world, 300).await;
        check_all(&world, &mut history).await;
    }
}

async fn a_snapshot_resumes_on_another_replica_and_turns_into_the_live_stream(backend: Backend) {
    let (mut world, mut history) = start(backend, KeyedBy::Paths).await;
    let options = json!({"since": 0, "latest": true, "include": ["tombstones"]});
    history.publish(&world, 600).await;
    let mut reply = world.sse(options.clone()).open().await;
    let (mut received, mut cursor) = (Vec::new(), String::new());
    for _ in 0..history.random.usize(20..80) {
        let frame = reply.await_frame("message").await;
        received.push(place(&frame.data));
        cursor = frame.id;
    }
    let first_snapshot = places(plain::not_superseded(&history.records, history.keyed_by));
    let is_past = |(partition, offset): Place| {
        received.iter().any(|last| last.0 == partition && last.1 >= offset)
    };
    let mut wanted = first_snapshot;
    wanted.retain(|place| is_past(*place));
    let mut sorted = received.clone();
    sorted.sort_unstable();
    assert_eq!(sorted, wanted);

    history.publish(&world, 200).await;
    world.fail_over().await;
    let mut reply = world.sse(options).header("last-event-id", &cursor).open().await;
    // What was superseded at the first cut still is, so the cursor may be past it or not.
    let mut wanted = places(plain::not_superseded(&history.records, history.keyed_by));
    wanted.retain(|place| !is_past(*place));
    let backlog = history.records.len();
    history.publish(&world, 200).await;
    wanted.extend(places(&history.records[backlog..]));
    wanted.sort_unstable();
    assert_eq!(sorted_places(&reply.events(wanted.len()).await), wanted);
}

async fn the_state_is_the_fold_of_what_has_not_expired(backend: Backend) {
    let (world, mut history) = start(backend, KeyedBy::Paths).await;
    for _ in 0..3 {
        history.publish(&world, 300).await;
        // The state has the events before they expire.
        world.read(json!({"since": 0, "latest": true})).await;
        for partition in 0..u64::from(PARTITIONS) {
            let offsets = places(history.records.iter().filter(|it| it.place.0 == partition));
            let first = history.random.choice(offsets).unwrap().1;
            world.expire(partition as u32, first).await;
            history.records.retain(|it| it.place.0 != partition || it.place.1 >= first);
        }
        check_all(&world, &mut history).await;
    }
}

#[cfg(feature = "sql")]
async fn the_state_reaches_into_the_archive(backend: Backend) {
    let mut world = Archived::new(backend, PARTITIONS).await;
    let mut history = History::new(KeyedBy::Paths, PARTITIONS as usize);
    history.publish(&world, 400).await;
    world.archive_and_expire().await;
    // So the state is built from the archive.
    world.configure(&format!("[streams.events]\n{}", history.settings())).await;
    history.publish(&world, 200).await;
    check_all(&world, &mut history).await;

    world.archive_and_expire().await;
    history.publish(&world, 100).await;
    check_all(&world, &mut history).await;
    world.fail_over().await;
    check_all(&world, &mut history).await;
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn on_a_compacted_topic_the_state_is_the_fold_of_what_is_left() {
    let mut history = History::new(KeyedBy::Kafka, 1);
    let topic = Topic::named();
    // Compaction starts only once the state has seen every record.
    topic.create_with(1, &[("segment.ms", "1000")]).await;
    let mut world = World::on_topic(topic).await;
    world.configure(&format!("[streams.events]\n{}", history.settings())).await;
    history.publish(&world, 500).await;
    check_all(&world, &mut history).await;

    // A later stamp starts a new segment, and the broker compacts all the others.
    history.clock_ms += 100_000;
    history.publish(&world, 1).await;
    world.topic.as_ref().unwrap().start_compacting().await;
    let closed = history.records[..500].to_vec();
    history.records.retain(|record| {
        !closed.iter().any(|it| it.kafka_key == record.kafka_key && it.place > record.place)
    });
    // weir's cache may still have what the broker has removed.
    eventually("the log is compacted", async || {
        world.restart().await;
        let left = world.read(json!({"since": 0, "include": ["tombstones"]})).await;
        sorted_places(&left) == places(&history.records)
    })
    .await;
    for _ in 0..2 {
        let current = plain::fold(&history.records, history.keyed_by);
        let left = world.read(json!({"since": 0, "latest": true, "include": ["tombstones"]})).await;
        let sent = plain::not_superseded(&history.records, history.keyed_by);
        assert_eq!(sorted_places(&left), places(sent));
        check_look_ups(&world, history.keyed_by, &current).await;
        world.fail_over().await;
    }
}
