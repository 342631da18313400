//! The companion topic, and the file that holds a topic's first partition count.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rdkafka::producer::{FutureProducer, FutureRecord};
use tempfile::TempDir;

use super::answers::check;
use super::fixture::{read_ndjson, unpack};
use super::names::assert_metrics;
use crate::support::cluster::{Topic, client_config};
use crate::support::world::serve;
use crate::support::*;

const NO_COMPANION: (&str, &str) = ("WEIR_KAFKA_LOCAL_METADATA", "true");
const NO_SIMILAR: (&str, &str) = ("WEIR_SIDECAR_SIMILAR_WINDOW", "0");

/// A new topic that stands in for the fixture's. Kafka chooses its id, so that differs.
struct StandIn {
    fixture: TempDir,
    topic: Topic,
    old_id: String,
    new_id: String,
}

impl StandIn {
    async fn new() -> Self {
        let (fixture, topic) = (unpack("format-1/kafka.tar.gz"), Topic::named());
        topic.create(3).await;
        // rdkafka does not tell a topic's id, but weir names a file after it.
        let scratch = TempDir::new().unwrap();
        drop(replica(scratch.path(), &topic, NO_COMPANION).await);
        let (old_id, new_id) =
            (id_in(fixture.path(), "orders"), id_in(scratch.path(), &topic.name));
        Self { fixture, topic, old_id, new_id }
    }

    fn records(&self, file: &str) -> Vec<Value> {
        read_ndjson(&self.fixture.path().join(file))
    }

    async fn produce(&self, topic: &Topic, records: &[Value]) {
        assert!(!records.is_empty());
        let producer: FutureProducer =
            client_config().set("enable.idempotence", "true").create().unwrap();
        let mut deliveries = Vec::new();
        for record in records {
            let key = record["key"].as_str().map(|key| key.replace(&self.old_id, &self.new_id));
            let value = record["value"].as_str().map(|value| STANDARD.decode(value).unwrap());
            let mut message = FutureRecord::<str, [u8]>::to(&topic.name)
                .partition(record["partition"].as_i64().unwrap() as i32)
                .timestamp(record["timestamp"].as_i64().unwrap());
            message.key = key.as_deref();
            message.payload = value.as_deref();
            deliveries.push(producer.send_result(message).map_err(|(error, _)| error).unwrap());
        }
        for delivery in deliveries {
            delivery.await.unwrap().unwrap();
        }
    }
}

/// The `ID` of `topics/TOPIC.ID.json`.
fn id_in(data_dir: &Path, topic: &str) -> String {
    let files = fs::read_dir(data_dir.join("topics")).unwrap();
    let mut names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let prefix = format!("{topic}.");
    let id =
        names.find_map(|name| Some(name.strip_prefix(&prefix)?.strip_suffix(".json")?.to_owned()));
    id.unwrap()
}

async fn replica(data_dir: &Path, topic: &Topic, (name, value): (&str, &str)) -> Weir {
    let weir = Weir::spawn(serve(data_dir, Some(topic)).env(name, value));
    weir.until_ready().await;
    weir
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_new_replica_takes_the_entries_and_summaries_of_a_companion() {
    let stand_in = StandIn::new().await;
    let companion = stand_in.topic.companion();
    companion.create_with(2, &[("cleanup.policy", "compact")]).await;
    stand_in.produce(&stand_in.topic, &stand_in.records("topic.ndjson")).await;
    // Indexes are built from the records. Without them, the sidecar has no reason to read any.
    let (indexes, others): (Vec<Value>, Vec<Value>) = stand_in
        .records("companion.ndjson")
        .into_iter()
        .partition(|record| record["key"].as_str().unwrap().starts_with("index/"));
    stand_in.produce(&companion, &others).await;

    let dir = TempDir::new().unwrap();
    let weir = replica(dir.path(), &stand_in.topic, NO_SIMILAR).await;
    check(&weir, "format-1/answers/summaries.json").await;
    assert_eq!(weir.metric(&["weir_sidecar_records_total"]).await, 0.0);
    check(&weir, "format-1/answers/first-partitions.json").await;

    stand_in.produce(&companion, &indexes).await;
    check(&weir, "format-1/answers/companion-entries.json").await;
    eventually("the indexes' reading is counted", async || {
        weir.metric(&["weir_sidecar_records_total"]).await > 0.0
    })
    .await;
    assert_metrics(&weir, "kafka").await;
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn without_a_companion_the_first_partition_count_comes_from_its_file() {
    let StandIn { fixture, topic, old_id, new_id } = StandIn::new().await;
    let topics = fixture.path().join("topics");
    let (old, new) = (format!("orders.{old_id}.json"), format!("{}.{new_id}.json", topic.name));
    fs::rename(topics.join(old), topics.join(new)).unwrap();
    let weir = replica(fixture.path(), &topic, NO_COMPANION).await;
    let part = weir.call("GET", "/v2/events?parts=5&limit=0").open().await;
    // Of two partitions, the second is in part 5. Of three, none is.
    assert_eq!(part.json_header("weir-start-offsets"), json!({"1": 0}));
}
