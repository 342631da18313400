//! Transactional, compacted and compressed topics, on every route.

use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tempfile::TempDir;

use crate::support::cluster::{Topic, client_config};
use crate::support::world::serve;
use crate::support::*;

/// Every way of reading finds these numbers, and every lag reaches 0.
async fn assert_all_routes_have(topic: &Topic, wanted: &[u64]) {
    let dir = TempDir::new().unwrap();
    let mut command = serve(dir.path(), Some(topic));
    let weir = Weir::spawn(
        command
            .arg("--archive")
            .arg(dir.path().join("archive"))
            .args(["--archive-interval", "100ms"]),
    );
    weir.until_ready().await;
    let replay = async || {
        let events = weir
            .call("GET", r#"/v2/events?offsets={"0":0}&until=now&strict"#)
            .open()
            .await
            .all_events()
            .await;
        events.iter().map(|event| event["n"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(replay().await, wanted);
    weir.index("n", None).await;
    assert_eq!(weir.about("stats").await["records"], wanted.len());
    let end = weir.until_archived().await["end"]["0"].as_u64().unwrap();
    for set in ["HOT", "COLD", "MERGED"] {
        assert_eq!(
            column(&weir.rows_in(set, "SELECT n FROM events WHERE n >= 0").await.0),
            wanted,
            "{set}"
        );
    }
    eventually("no lag is left", async || weir.metric(&["_lag_records"]).await == 0.0).await;
    let mut browser = weir.call("GET", "/v2/events?since=0").open().await;
    while browser.frame().await.unwrap().data != json!({"behind": 0}) {}

    topic.delete_before(0, end).await;
    assert_eq!(replay().await, wanted);
}

async fn send(producer: &FutureProducer, topic: &Topic, key: &str, n: u64, timestamp_ms: i64) {
    let value = json!({"n": n, "pad": "x".repeat(2000)}).to_string();
    let record =
        FutureRecord::to(&topic.name).partition(0).key(key).payload(&value).timestamp(timestamp_ms);
    producer.send(record, PATIENCE).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn transactions_in_every_codec() {
    let topic = Topic::named();
    topic.create(1).await;
    for (n, codec) in (0..).step_by(2).zip(["gzip", "snappy", "lz4", "zstd"]) {
        let producer: FutureProducer = client_config()
            .set("transactional.id", &topic.name)
            .set("compression.type", codec)
            .create()
            .unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        send(&producer, &topic, "k", n, 1000).await;
        producer.commit_transaction(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        send(&producer, &topic, "k", n + 1, 1000).await;
        producer.abort_transaction(PATIENCE).unwrap();
        let end = || producer.client().fetch_watermarks(&topic.name, 0, PATIENCE).unwrap().1;
        eventually("the marker is written", async || end() as u64 == 2 * n + 4).await;
    }
    assert_all_routes_have(&topic, &[0, 2, 4, 6]).await;
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_compacted_topic() {
    let (topic, dir) = (Topic::named(), TempDir::new().unwrap());
    topic.create_compacted().await;
    let producer = client_config().create().unwrap();
    // Stamps that lie far apart give each record a segment of its own.
    for (n, key) in (0..).zip(["x", "x", "a", "x", "x", "b"]) {
        send(&producer, &topic, key, n, 10_000 * (n as i64 + 1)).await;
    }
    let watcher =
        Weir::spawn(serve(dir.path(), Some(&topic)).env("WEIR_KAFKA_LOCAL_METADATA", "true"));
    watcher.until_ready().await;
    eventually("the log is compacted", async || {
        column(&watcher.rows("SELECT n FROM events").await) == [2, 4, 5]
    })
    .await;
    assert_all_routes_have(&topic, &[2, 4, 5]).await;
}
