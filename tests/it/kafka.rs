//! What only Kafka does: outages, missing topics, transactions, tombstones and compression.

use rdkafka::mocking::MockCluster;
use rdkafka::producer::{FutureProducer, Producer};
use tempfile::TempDir;

use crate::support::cluster::{Topic, client_config};
use crate::support::world::serve;
use crate::support::*;

#[tokio::test]
async fn an_outage_is_reported_and_weir_recovers_by_itself() {
    let (cluster, dir) = (MockCluster::new(1).unwrap(), TempDir::new().unwrap());
    cluster.create_topic("articles", 1, 1).unwrap();
    cluster.broker_down(1).unwrap();
    let variables = [
        ("WEIR_TIMEOUTS_LOOKUP", "2s"),
        ("WEIR_TIMEOUTS_OUTAGE", "1s"),
        ("WEIR_KAFKA_ALLOW_PUBLISH", "true"),
    ];
    let weir = Weir::spawn(
        serve(dir.path(), None).args(["--brokers", &cluster.bootstrap_servers()]).envs(variables),
    );

    weir.call("POST", "/v2/articles")
        .expect_error(503, &["Kafka at", &cluster.bootstrap_servers()])
        .await;
    for route in ["/readyz", "/v2/status", "/api/streams"] {
        weir.call("GET", route).expect_error(503, &["Kafka at"]).await;
    }
    let for_browsers = weir.call("GET", "/v2/articles").open().await.text().await;
    assert!(
        for_browsers.starts_with(": Kafka at") && for_browsers.ends_with("\nretry: 2000\n"),
        "{for_browsers}"
    );
    weir.call("GET", "/healthz").open().await;
    assert_eq!(weir.metric(&["weir_log_up"]).await, 0.0);

    cluster.broker_up(1).unwrap();
    weir.until_ready().await;
    let mut connected = weir.call("GET", "/v2/articles").open().await;
    weir.call("POST", "/api/streams/articles/events").body("{}").open().await;
    let id = connected.await_frame("message").await.id;

    cluster.broker_down(1).unwrap();
    assert!(connected.rest().await.starts_with(": Kafka at"));
    cluster.broker_up(1).unwrap();
    weir.until_ready().await;
    weir.call("POST", "/api/streams/articles/events").body("{}").open().await;
    let mut resumed = weir.call("GET", "/v2/articles").header("last-event-id", &id).open().await;
    assert_eq!(place(&resumed.events(1).await[0]), (0, 1));
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_missing_topic_is_reported_and_served_once_it_exists() {
    let (topic, dir) = (Topic::named(), TempDir::new().unwrap());
    let weir =
        Weir::spawn(serve(dir.path(), Some(&topic)).env("WEIR_KAFKA_ALLOW_PUBLISH", "false"));
    weir.call("POST", "/v2/events").expect_error(503, &[&topic.name, "does not exist"]).await;
    weir.call("GET", "/readyz").expect_error(503, &[&topic.name]).await;
    weir.call("POST", "/v2/articles").expect_error(404, &["articles"]).await;
    assert!(weir.log().contains("does not exist"));

    topic.create(2).await;
    weir.until_ready().await;
    let listed = weir.call("GET", "/api/streams").open().await.json().await;
    assert_eq!(
        listed,
        json!([{"name": "events", "topic": topic.name, "partitions": 2, "start": {"0": 0, "1": 0}, "end": {"0": 0, "1": 0}, "clients": 0}])
    );
    weir.call("POST", "/api/streams/events/events")
        .body("{}")
        .expect_error(403, &["allow_publish"])
        .await;
    for (method, route) in [("PUT", ""), ("DELETE", ""), ("DELETE", "/events")] {
        weir.call(method, &format!("/api/streams/events{route}"))
            .expect_error(403, &["embedded"])
            .await;
    }
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn transactions_leave_holes_that_until_and_lag_get_past() {
    let mut world = World::new(Backend::Kafka, 1).await;
    let topic = world.topic.as_ref().unwrap();
    let producer: FutureProducer =
        client_config().set("transactional.id", &topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for (value, commits) in
        [(r#"{"n":0}"#, true), (r#"{"n":1}"#, false), (r#"{"n":2}"#, true), (r#"{"n":3}"#, false)]
    {
        producer.begin_transaction().unwrap();
        topic.produce(&producer, 0, Some(value.as_bytes())).await;
        if commits {
            producer.commit_transaction(PATIENCE)
        } else {
            producer.abort_transaction(PATIENCE)
        }
        .unwrap();
    }
    eventually("the last marker is written", async || {
        world.sse(json!({})).open().await.json_header("weir-start-offsets")["0"] == 8
    })
    .await;
    producer.begin_transaction().unwrap();
    topic.produce(&producer, 0, Some(br#"{"n":4}"#)).await;

    for _from_ring_then_from_replay in 0..2 {
        assert_eq!(sorted_places(&world.read(json!({"since": 0})).await), [(0, 0), (0, 4)]);
        eventually("the lag is 0", async || {
            world.weir.metric(&["weir_live_lag_records"]).await == 0.0
        })
        .await;
        world.restart().await;
    }
    let mut live = world.ndjson(json!({})).open().await;
    producer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(live.events(1).await[0]["n"], 4);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn compressed_batches_and_tombstones_are_read() {
    let world = World::new(Backend::Kafka, 1).await;
    let (topic, mut live) = (world.topic.as_ref().unwrap(), world.ndjson(json!({})).open().await);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let producer = client_config().set("compression.type", codec).create().unwrap();
        topic.produce(&producer, 0, None).await;
        topic
            .produce(
                &producer,
                0,
                Some(json!({"codec": codec, "pad": "x".repeat(5000)}).to_string().as_bytes()),
            )
            .await;
        assert_eq!(live.events(1).await[0]["codec"], codec);
    }
    assert_eq!(world.weir.metric(&["weir_records_skipped_total", "tombstone"]).await, 4.0);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_connected_browser_hears_that_the_topic_was_recreated() {
    let world = World::new(Backend::Kafka, 1).await;
    world.publish("", numbered(0..5, 0)).await;
    let mut connected = world.browser("").open().await;
    world.recreate(2).await;
    world.publish("", numbered(0..2, 0)).await;
    assert_eq!(connected.await_frame("gap").await.data[0]["reason"], "recreated");
    assert_eq!(sorted_places(&connected.events(2).await), [(0, 0), (1, 0)]);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_cursor_from_a_faster_replica_repeats_nothing() {
    let fast = World::new(Backend::Kafka, 2).await;
    // This replica's live reader gets nothing until a megabyte has piled up, or 50 s have passed.
    let lagging = [
        ("WEIR_KAFKA_PROPERTIES_FETCH_MIN_BYTES", "1000000"),
        ("WEIR_KAFKA_PROPERTIES_FETCH_WAIT_MAX_MS", "50000"),
    ];
    let dir = TempDir::new().unwrap();
    let slow = Weir::spawn(serve(dir.path(), fast.topic.as_ref()).envs(lagging));
    let mut in_step = slow.call("POST", "/v2/events").open().await;

    let mut first = fast.sse(json!({})).open().await;
    fast.publish("", numbered(0..6, 0)).await;
    first.events(5).await;
    let id = first.expect("message").await.id;
    let mut resumed = slow.call("POST", "/v2/events").header("last-event-id", &id).open().await;
    assert_eq!(slow.metric(&["weir_records_read_total"]).await, 0.0, "the replica is not behind");

    fast.publish("", numbered(6..8, 1_000_000)).await;
    fast.publish("", numbered(8..12, 1_000_000)).await;
    let places = sorted_places(&resumed.events(4).await);
    assert!(
        places.contains(&(0, 3)) && places.iter().all(|(_, offset)| *offset >= 3),
        "{places:?}"
    );
    assert_eq!(place(&in_step.events(1).await[0]).1, 0);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn an_event_over_the_topics_own_limit_refuses_the_whole_request() {
    let (topic, dir) = (Topic::named(), TempDir::new().unwrap());
    topic.create_with(1, &[("max.message.bytes", "1048588")]).await;
    let weir = Weir::spawn(&mut serve(dir.path(), Some(&topic)));
    let publish = |bytes| {
        weir.call("POST", "/api/streams/events/events")
            .body(format!("{{}}\n{}{{}}", numbered(0..1, bytes)))
    };
    publish(1_048_588).expect_error(413, &["line 2", "max.message.bytes"]).await;
    publish(1_048_000).open().await;
    assert_eq!(weir.call("GET", "/api/streams").open().await.json().await[0]["end"]["0"], 3);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_time_before_the_oldest_record_is_a_gap_also_after_compaction() {
    let (topic, dir) = (Topic::named(), TempDir::new().unwrap());
    topic.create_compacted().await;
    let weir = Weir::spawn(&mut serve(dir.path(), Some(&topic)));
    // Stamps that lie far apart give each request a segment of its own.
    let publish = async |body: &str| {
        weir.call("POST", "/api/streams/events/events?key_field=k&time_field=at")
            .body(body)
            .open()
            .await
    };
    publish(r#"{"k":"a","at":10} {"k":"x","at":10} {"k":"x","at":10} {"k":"x","at":10}"#).await;
    topic.delete_before(0, 1).await;
    publish(r#"{"k":"b","at":20}"#).await;
    publish(r#"{"k":"c","at":30}"#).await;
    let open = async || weir.call("GET", "/v2/events?since=5").open().await;
    eventually("the log is compacted", async || {
        open().await.json_header("weir-start-offsets")["0"] == 3
    })
    .await;
    assert_eq!(
        open().await.json_header("weir-gaps"),
        json!([{"partition": 0, "reason": "expired", "from": null, "to": 3}])
    );
}
