//! What replicas share through a topic's companion.

use std::time::Duration;

use tempfile::TempDir;

use crate::support::cluster::Topic;
use crate::support::world::serve;
use crate::support::*;

const NO_SIMILAR: (&str, &str) = ("WEIR_SIDECAR_SIMILAR_WINDOW", "0");
const NOTE: &str = "/api/streams/events/metadata/note";

/// A replica with an empty disk.
async fn replica(topic: &Topic, variables: &[(&str, &str)]) -> (Weir, TempDir) {
    let dir = TempDir::new().unwrap();
    let weir = Weir::spawn(serve(dir.path(), Some(topic)).envs(variables.iter().copied()));
    weir.until_ready().await;
    (weir, dir)
}

async fn answers(weir: &Weir) -> Vec<Value> {
    let mut answers = Vec::new();
    for route in [
        "stats?interval=1s",
        "stats?from={\"0\":1500}&to={\"1\":9999}",
        "fields",
        "events?order=time&step=997",
    ] {
        answers.push(weir.about(route).await);
    }
    answers
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_new_replica_takes_the_summaries_and_reads_no_record() {
    let mut world = World::with(Backend::Kafka, 3, &[NO_SIMILAR]).await;
    let (second, _dir) = replica(world.topic.as_ref().unwrap(), &[NO_SIMILAR]).await;
    world.publish("", numbered(0..60_000, 5)).await;
    world.make_holes(0).await;
    let topic = world.topic.as_ref().unwrap();
    // Both have been writing to the companion at once.
    let expected = answers(&world.weir).await;
    assert_eq!(
        (answers(&second).await, &expected[0]["partitions"]["1"]["records"]),
        (expected.clone(), &json!(20_000))
    );

    eventually("a new replica needs no record", async || {
        tokio::time::sleep(Duration::from_secs(3)).await;
        let (third, _dir) = replica(topic, &[NO_SIMILAR]).await;
        assert_eq!(answers(&third).await, expected);
        #[cfg(feature = "sql")]
        assert_eq!(third.rows("SELECT n FROM events LIMIT 1").await, json!([{"n": 0}]));
        third.metric(&["weir_sidecar_records_total"]).await == 0.0
    })
    .await;
    assert_eq!(topic.companion_setting("cleanup.policy").await.as_deref(), Some("compact"));

    // It goes on from the open blocks that it took.
    let (third, _dir) = replica(topic, &[NO_SIMILAR]).await;
    world.publish("", numbered(60_000..75_000, 5)).await;
    assert_eq!(answers(&third).await, answers(&world.weir).await);
}

#[cfg(feature = "sql")]
#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn definitions_and_the_first_partition_count_show_on_every_replica() {
    let world = World::new(Backend::Kafka, 3).await;
    let topic = world.topic.as_ref().unwrap();
    world.publish("", numbered(0..300, 0)).await;
    world.weir.index("n", None).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    world.grow_and_wait(20).await;

    let (second, _dir) = replica(topic, &[]).await;
    let part = second.call("GET", "/v2/events?parts=3&limit=0").open().await;
    assert_eq!(part.json_header("weir-start-offsets"), json!({"1": 100, "3": 0, "13": 0}));
    let planned =
        async |weir: &Weir| weir.rows_and_planned("SELECT n FROM events WHERE n = 7", true).await.1;
    eventually("the second replica uses the index", async || planned(&second).await == 1).await;
    second.index_call("DELETE", "n", None).open().await;
    assert_eq!(world.weir.get("/api/index").await, json!([]));
    eventually("the first replica has dropped it", async || planned(&world.weir).await == 300)
        .await;
    second.call("PUT", NOTE).body("[1]").open().await;
    assert_eq!(world.weir.get(NOTE).await, json!([1]));
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn the_companion_outlives_its_topic_by_the_grace_period() {
    let mut world = World::new(Backend::Kafka, 1).await;
    world.publish("", numbered(0..50, 0)).await;
    world.weir.call("PUT", NOTE).body("true").open().await;
    world.weir.about("fields").await;
    world.recreate(1).await;
    world.fail_over().await;
    assert_eq!(
        (world.weir.get(NOTE).await, &world.weir.about("stats").await["records"]),
        (json!(true), &json!(0))
    );

    world.weir.kill();
    let topic = world.topic.as_ref().unwrap();
    let (weir, _dir) = replica(topic, &[("WEIR_SIDECAR_GRACE", "2s")]).await;
    topic.delete().await;
    eventually("the companion is gone", async || {
        topic.companion_setting("cleanup.policy").await.is_none()
    })
    .await;
    topic.create(1).await;
    weir.until_ready().await;
    weir.call("GET", NOTE).expect_error(404, &["note"]).await;
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn local_metadata_makes_no_topic_and_moves_into_one_later() {
    let mut world = World::with(Backend::Kafka, 1, &[("WEIR_KAFKA_LOCAL_METADATA", "true")]).await;
    world.weir.index("n", None).await;
    world.weir.call("PUT", NOTE).body("7").open().await;
    world.restart().await;
    assert_eq!(world.weir.get(NOTE).await, 7);
    assert_eq!(world.weir.log().matches("kept locally").count(), 1);
    world.weir.kill();
    let topic = world.topic.as_ref().unwrap();
    assert_eq!(topic.companion_setting("cleanup.policy").await, None);

    let _sharing = Weir::spawn(&mut serve(world.dir.path(), Some(topic)));
    let (second, _dir) = replica(topic, &[]).await;
    eventually("the definitions have moved", async || {
        second.get("/api/index").await[0]["field"] == "n"
    })
    .await;
    eventually("the value has moved", async || second.call("GET", NOTE).send().await.status == 200)
        .await;
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_deleted_companion_is_filled_again_without_undoing_later_changes() {
    let world = World::new(Backend::Kafka, 1).await;
    let (topic, gone) = (world.topic.as_ref().unwrap(), "/api/streams/events/metadata/gone");
    for path in [NOTE, gone] {
        world.weir.call("PUT", path).body("1").open().await;
    }
    let (stalled, _dir) = replica(topic, &[]).await;
    assert_eq!(stalled.get(gone).await, 1);
    stalled.signal("-STOP");
    drop(topic.companion());
    eventually("the companion is back", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        topic.companion_setting("cleanup.policy").await.is_some()
            && world.weir.call("DELETE", gone).send().await.status == 200
    })
    .await;
    stalled.signal("-CONT");
    stalled.call("PUT", "/api/streams/events/metadata/other").body("2").open().await;
    let (fresh, _dir) = replica(topic, &[]).await;
    assert_eq!(fresh.get(NOTE).await, 1);
    fresh.call("GET", gone).expect_error(404, &["gone"]).await;
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_companion_that_would_expire_metadata_is_not_written() {
    let topic = Topic::named();
    let companion = topic.companion();
    topic.create(1).await;
    companion.create(2).await;
    let (weir, _dir) = replica(&topic, &[]).await;
    weir.call("PUT", NOTE).body("1").open().await;
    eventually("weir has said so", async || weir.log().contains("cleanup.policy")).await;
}
