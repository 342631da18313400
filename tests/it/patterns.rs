//! Stream names with `*`.

use tempfile::TempDir;

use crate::support::cluster::{self, Topic};
use crate::support::world::serve;
use crate::support::*;

async fn names(weir: &Weir) -> Vec<String> {
    let streams = weir.get("/api/streams").await;
    let name = |stream: &Value| stream["name"].as_str().unwrap().to_owned();
    streams.as_array().unwrap().iter().map(name).collect()
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn matching_topics_are_served_while_they_exist_and_keep_their_sections() {
    let prefix = Topic::named().name.clone();
    let topic = |suffix: &str| {
        let mut topic = Topic::named();
        topic.name = format!("{prefix}.{suffix}");
        topic
    };
    let (early, raw, late) = (topic("early"), topic("raw"), topic("late"));
    early.create(1).await;
    raw.create(1).await;
    let dir = TempDir::new().unwrap();
    let config = dir.path().join("weir.toml");
    let sections = format!(
        "streams.'weir-*.late'.filters = ['n>0']
        streams.filtered = {{ topic = '{prefix}.raw', filters = ['n>0'] }}
        streams.unrelated = {{}}"
    );
    std::fs::write(&config, sections).unwrap();
    let mut command = serve(dir.path(), None);
    // The pattern matches the names of the metadata topics too.
    command.args(["--brokers", &cluster::brokers(), "--stream", &format!("*{prefix}.*")]);
    command.env("WEIR_TIMEOUTS_OUTAGE", "2s").env("WEIR_TIMEOUTS_LOOKUP", "30s");
    let weir = Weir::spawn(command.env("WEIR_CONFIG", &config));
    assert_eq!(names(&weir).await, ["filtered", &early.name]);
    let follow =
        |topic: &Topic| weir.call("GET", &format!("/v2/{}?since=0&format=ndjson", topic.name));
    follow(&late).expect_code(404, "stream_not_found").await;
    let mut open = follow(&early).open().await;

    late.create(1).await;
    let producer = cluster::client_config().create().unwrap();
    late.produce(&producer, 0, Some(br#"{"n": 0}"#)).await;
    late.produce(&producer, 0, Some(br#"{"n": 1}"#)).await;
    eventually("the new topic is served", async || follow(&late).send().await.status == 200).await;
    assert_eq!(follow(&late).open().await.events(1).await[0]["n"], 1);
    assert_eq!(names(&weir).await, ["filtered", &early.name, &late.name]);

    late.delete().await;
    eventually("it is dropped", async || names(&weir).await.len() == 2).await;
    early.produce(&producer, 0, Some(b"{}")).await;
    open.events(1).await;
}

#[tokio::test]
async fn until_kafka_has_listed_its_topics_none_is_said_to_be_missing() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let dir = TempDir::new().unwrap();
    let mut command = serve(dir.path(), None);
    command.args(["--brokers", &silent.local_addr().unwrap().to_string(), "--stream", "*"]);
    let weir = Weir::spawn(command.env("WEIR_TIMEOUTS_LOOKUP", "200ms"));
    weir.call("POST", "/v2/orders").expect_error(503, &["list of topics"]).await;
    for path in ["/readyz", "/api/streams", "/api/index"] {
        weir.call("GET", path).expect_error(503, &["list of topics"]).await;
    }
}

#[tokio::test]
async fn on_the_embedded_log_a_pattern_gives_new_streams_their_settings() {
    let mut world = World::new(Backend::Embedded, 1).await;
    world.configure("streams.'orders.*'.filters = ['n>0']").await;
    for (stream, count) in [("orders.eu", 1), ("other", 2)] {
        let path = format!("/api/streams/{stream}");
        world.weir.call("PUT", &path).body(r#"{"partitions": 1}"#).open().await;
        world.weir.call("POST", &format!("{path}/events")).body(numbered(0..2, 0)).open().await;
        for _ in 0..2 {
            let read = world.weir.call("GET", &format!("/v2/{stream}?since=0&until=now"));
            assert_eq!(read.open().await.all_events().await.len(), count, "{stream}");
            world.restart().await;
        }
    }
}
