//! What the archive takes from the log, and what it answers where the log cannot.

use crate::support::world::serve;
use crate::support::*;

on_both_logs!(
    merged_reads_one_partition_from_the_log_and_another_from_the_archive,
    the_log_sends_a_new_record_once,
    skipped_offsets_are_a_hole,
);

async fn numbers_in(weir: &Weir, set: &str) -> Vec<Value> {
    column(&weir.rows_in(set, "SELECT n FROM events ORDER BY n").await.0)
}

async fn merged_reads_one_partition_from_the_log_and_another_from_the_archive(backend: Backend) {
    let mut world = Archived::new(backend, 2).await;
    world.append_raw(1, &[br#"{"n":1}"#]).await;
    world.weir.until_archived().await;
    world.expire(1, 1).await;
    world.pause().await;
    world.append_raw(0, &[br#"{"n":0}"#]).await;

    assert_eq!(numbers_in(&world.weir, "MERGED").await, [0, 1]);
    assert_eq!(numbers_in(&world.weir, "HOT").await, [0]);
    assert_eq!(numbers_in(&world.weir, "COLD").await, [1]);
}

async fn the_log_sends_a_new_record_once(backend: Backend) {
    let mut world = Archived::new(backend, 3).await;
    let fetched = async |weir: &Weir, reader: &str| {
        weir.metric(&["weir_records_fetched_total", &format!("reader=\"{reader}\"")]).await
    };
    let until_polled = async |weir: &Weir| {
        eventually("the table is loaded", async || {
            weir.entry().await["archive"]["record_lag"] == 0
                && weir.metric(&["weir_archive_up", "events"]).await == 1.0
        })
        .await;
    };
    until_polled(&world.weir).await;
    for round in 0..3 {
        world.publish("", numbered(round * 100..round * 100 + 100, 100)).await;
        world.weir.until_archived().await;
    }
    assert!(fetched(&world.weir, "live").await >= 300.0);
    assert_eq!(fetched(&world.weir, "archive").await, 0.0);

    // Over a quarter of the block cache starts a round, long before the interval would.
    world.pause().await;
    until_polled(&world.weir).await;
    world.publish("", numbered(300..4300, 5000)).await;
    world.publish("", numbered(4300..8300, 5000)).await;
    eventually("a round has run", async || {
        world.weir.metric(&["weir_archive_records_total"]).await > 6000.0
    })
    .await;
    assert_eq!(fetched(&world.weir, "archive").await, 0.0);
}

async fn skipped_offsets_are_a_hole(backend: Backend) {
    let mut world = Archived::new(backend, 1).await;
    world.configure("[streams.events]\nskip = [{partition = 0, from = 2, to = 4}]").await;
    world.publish("", numbered(0..6, 0)).await;
    world.weir.until_archived().await;
    assert_eq!(world.weir.metric(&["weir_archive_lost_records_total"]).await, 0.0);

    // Offsets that were archived as empty would hide the log's records, and later the gap.
    world.configure("[streams.events]").await;
    assert_eq!(numbers_in(&world.weir, "COLD").await, [0, 1, 4, 5]);
    assert_eq!(numbers_in(&world.weir, "MERGED").await, [0, 1, 2, 3, 4, 5]);
    world.archive_and_expire().await;
    world
        .ndjson(json!({"offsets": {"0": 0}, "strict": true}))
        .expect_error(409, &["expired"])
        .await;
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn the_archive_outlives_its_topic_and_is_not_given_to_the_next() {
    let mut world = Archived::new(Backend::Kafka, 2).await;
    world.publish("", numbered(0..3, 0)).await;
    world.weir.until_archived().await;
    world.topic.as_ref().unwrap().delete().await;
    let is_served = async |world: &World| world.sse(json!({"limit": 0})).send().await.status == 200;
    eventually("weir misses the topic", async || !is_served(&world).await).await;
    assert_eq!(numbers_in(&world.weir, "COLD").await, [0, 1, 2]);

    // This process never learns the topic's id, and is not ready without the topic.
    world.weir.kill();
    let mut command = serve(world.dir.path(), world.topic.as_ref());
    command.arg("--archive").arg(world.folder.path()).args(["--archive-interval", "200ms"]);
    world.weir = Weir::spawn(&mut command);
    assert_eq!(numbers_in(&world.weir, "COLD").await, [0, 1, 2]);

    world.topic.as_ref().unwrap().create(2).await;
    eventually("weir sees the new topic", async || is_served(&world).await).await;
    assert!(world.read(json!({"since": 0, "strict": true})).await.is_empty());
    world.publish("", numbered(10..12, 0)).await;
    world.archive_and_expire().await;
    assert_eq!(numbers_in(&world.weir, "MERGED").await, [10, 11]);
}
