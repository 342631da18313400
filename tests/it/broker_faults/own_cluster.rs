//! Faults that need the brokers' files or processes.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::metadata::MetadataPartition;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tempfile::TempDir;

use crate::support::client::Reply;
use crate::support::private_cluster::Cluster;
use crate::support::process::weir_command;
use crate::support::world::serve;
use crate::support::*;

/// A topic, and the files of a weir that serves and archives it as `events`.
struct Topic {
    name: &'static str,
    brokers: String,
    admin: AdminClient<DefaultClientContext>,
    dir: TempDir,
}

impl Topic {
    async fn create(brokers: &str, name: &'static str, replicas: &[&[i32]]) -> Self {
        let admin = ClientConfig::new().set("bootstrap.servers", brokers).create().unwrap();
        let topic = Self { name, brokers: brokers.to_owned(), admin, dir: TempDir::new().unwrap() };
        let new = NewTopic::new(name, replicas.len() as i32, TopicReplication::Variable(replicas))
            .set("unclean.leader.election.enable", "true")
            .set("min.insync.replicas", "1");
        topic.admin.create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        topic
            .until("the replicas are in sync", |partition| {
                partition.isr().len() == partition.replicas().len()
            })
            .await;
        topic
    }

    async fn until(&self, what: &str, holds: impl Fn(&MetadataPartition) -> bool) {
        eventually(what, async || {
            let metadata =
                self.admin.inner().fetch_metadata(Some(self.name), Duration::from_secs(2));
            metadata.is_ok_and(|metadata| {
                let partitions = metadata.topics()[0].partitions();
                !partitions.is_empty() && partitions.iter().all(&holds)
            })
        })
        .await;
    }

    /// Writes `{"kind": kind, "n": 1000 + offset}` at these offsets, each in a batch of its own.
    async fn write(&self, partition: i32, offsets: Range<i64>, kind: &str) {
        let producer: FutureProducer = ClientConfig::new()
            .set("bootstrap.servers", &self.brokers)
            .set("enable.idempotence", "true")
            .create()
            .unwrap();
        for offset in offsets {
            let event = json!({"kind": kind, "n": 1000 + offset}).to_string();
            let record = FutureRecord::<(), _>::to(self.name).partition(partition).payload(&event);
            assert_eq!(producer.send(record, PATIENCE).await.unwrap().offset, offset);
        }
    }

    fn serve(&self, config: &str) -> Weir {
        let file = self.dir.path().join("weir.toml");
        std::fs::write(&file, config).unwrap();
        Weir::spawn(
            serve(&self.dir.path().join("data"), None)
                .args(["--brokers", &self.brokers, "--stream", &format!("events={}", self.name)])
                .env("WEIR_CONFIG", file)
                .env("WEIR_ARCHIVE", self.dir.path().join("archive"))
                .env("WEIR_ARCHIVE_INTERVAL", "200ms")
                .env("WEIR_TIMEOUTS_OUTAGE", "10m"),
        )
    }

    /// What `weir tail` writes and says, from the start or from where its last run ended.
    fn tail(&self, weir: &Weir) -> (Vec<Value>, String) {
        let output = weir_command()
            .args(["tail", "--stream", "events", "--since", "0", "--until", "now"])
            .args(["--url", &weir.url(), "--checkpoint"])
            .arg(self.dir.path().join("tail.json"))
            .output()
            .unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{said}");
        let events = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        (events.map(Result::unwrap).collect(), said)
    }
}

/// What `Topic::write` writes.
fn written(offsets: Range<i64>, kind: &str) -> Vec<Value> {
    offsets.map(|offset| json!({"kind": kind, "n": 1000 + offset})).collect()
}

/// Without their tags, by partition and then in order of arrival.
fn contents(mut events: Vec<Value>) -> Vec<Value> {
    events.sort_by_key(|event| place(event).0);
    events.iter().map(untagged).collect()
}

fn sse(weir: &Weir, options: Value) -> Call {
    weir.call("POST", "/v2/events").body(options.to_string())
}

fn ndjson(weir: &Weir, options: Value) -> Call {
    sse(weir, options).header("accept", "application/x-ndjson")
}

/// Heartbeats would keep a plain read waiting for ever.
async fn next_events(reply: &mut Reply, count: usize) -> Vec<Value> {
    tokio::time::timeout(PATIENCE, reply.events(count)).await.expect("too few events came")
}

/// The rows of the first answer that is not 503.
async fn select(weir: &Weir, set: &str, condition: &str) -> Vec<Value> {
    let sql = format!(
        "SELECT kind, n FROM events WHERE {condition} ORDER BY kafka_partition, kafka_offset"
    );
    let request = json!({"sql": sql, "set": set}).to_string();
    let mut rows = Value::Null;
    eventually("the query is answered", async || {
        let reply = weir.call("POST", "/api/query").body(request.clone()).send().await;
        let status = reply.status;
        rows = reply.json().await;
        assert!(matches!(status, 200 | 503), "{request}: {rows}");
        status == 200
    })
    .await;
    serde_json::from_value(rows).unwrap()
}

/// A 503 is retried, since the metadata topic's leader may have just been stopped.
async fn until_indexed(weir: &Weir) {
    eventually("the index has caught up", async || {
        let reply = weir.index_call("PUT", "kind", None).send().await;
        assert!(matches!(reply.status, 200 | 503), "{}", reply.text().await);
        reply.json().await["record_lag"] == 0
    })
    .await;
}

/// `COLD` may lag meanwhile, but never has a row that the log has not.
async fn until_cold_is(weir: &Weir, log: &[Value]) {
    eventually("the archive has all of the log", async || {
        let rows = select(weir, "COLD", "true").await;
        assert!(rows.iter().all(|row| log.contains(row)), "{rows:?}");
        rows == log
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Java and Maven: run scripts/test"]
async fn a_changed_byte_stops_only_its_readers_until_the_batch_is_skipped() {
    let cluster = Cluster(TempDir::new().unwrap(), "");
    let topic = Topic::create(&cluster.run(&["up"]), "damaged", &[&[1], &[1]]).await;
    topic.write(0, 0..20, "a").await;
    topic.write(1, 0..20, "b").await;
    // The broker serves a segment's bytes as they are, without checking them.
    let segment = cluster.0.path().join("weir-kafka/1/data/damaged-0/00000000000000000000.log");
    let at = memchr::memmem::find(&std::fs::read(&segment).unwrap(), b"\"n\":1015").unwrap() + 4;
    let file = std::fs::File::options().write(true).open(&segment).unwrap();
    file.write_all_at(b"9", at as u64).unwrap();

    let mut weir = topic.serve("");
    eventually("weir sees the topic", async || {
        weir.entry().await["end"] == json!({"0": 20, "1": 20})
    })
    .await;
    let mut live = ndjson(&weir, json!({})).open().await;
    let mut replay = ndjson(&weir, json!({"offsets": {"0": 0, "1": 0}})).open().await;
    assert_eq!(
        contents(next_events(&mut replay, 35).await),
        [written(0..15, "a"), written(0..20, "b")].concat()
    );
    eventually("the fault is listed", async || weir.entry().await["unreadable"][0].is_object())
        .await;
    let mut unreadable = weir.entry().await["unreadable"].take();
    let cause = unreadable[0].as_object_mut().unwrap().remove("cause").unwrap();
    assert!(!cause.as_str().unwrap().is_empty());
    assert_eq!(unreadable, json!([{"partition": 0, "from": 15, "to": 16}]));
    eventually("the fault is counted", async || {
        weir.metric(&["weir_partitions_unreadable"]).await == 1.0
    })
    .await;

    topic.write(0, 20..21, "a").await;
    topic.write(1, 20..21, "b").await;
    assert_eq!(
        contents(next_events(&mut live, 2).await),
        [written(20..21, "a"), written(20..21, "b")].concat()
    );
    assert_eq!(contents(next_events(&mut replay, 1).await), written(20..21, "b"));
    let around = ndjson(&weir, json!({"offsets": {"0": 16, "1": 0}, "until": "now"})).open().await;
    assert_eq!(
        contents(around.all_events().await),
        [written(16..21, "a"), written(0..21, "b")].concat()
    );
    weir.query("SELECT max(n) FROM events").expect_error(503, &["partition 0"]).await;

    weir.kill();
    let weir = topic.serve("[streams.events]\nskip = [{partition = 0, from = 15, to = 16}]");
    weir.until_ready().await;
    let readable = [written(0..15, "a"), written(16..21, "a"), written(0..21, "b")].concat();
    let mut reply = sse(&weir, json!({"since": 0, "until": "now", "control": true})).open().await;
    let mut events = Vec::new();
    let mut gaps = Vec::new();
    while let Some(frame) = tokio::time::timeout(PATIENCE, reply.frame()).await.unwrap() {
        match frame.name.as_str() {
            "message" => events.push(frame.data),
            "gap" => gaps.push(frame.data),
            _ => {}
        }
    }
    assert_eq!(gaps, [json!([{"partition": 0, "reason": "skipped", "from": 15, "to": 16}])]);
    assert_eq!(contents(events), readable);
    let (events, said) = topic.tail(&weir);
    assert_eq!(contents(events), readable);
    assert!(said.contains("unreadable records from offset 15 to before 16 are skipped"), "{said}");
    assert_eq!(select(&weir, "HOT", "true").await, readable);
    until_cold_is(&weir, &readable).await;
    assert_eq!(select(&weir, "MERGED", "true").await, readable);
}

/// One test, since three brokers take long to start.
#[tokio::test]
#[ignore = "needs Java and Maven: run scripts/test"]
async fn a_frozen_broker_refuses_nobody_and_an_unclean_election_is_a_gap() {
    let cluster = Cluster(TempDir::new().unwrap(), "");
    let brokers = cluster.run(&["up", "--nodes", "3"]);
    requests_open_while_a_broker_is_frozen(&cluster, &brokers).await;
    everything_follows_a_truncated_log(&cluster, &brokers).await;
}

async fn requests_open_while_a_broker_is_frozen(cluster: &Cluster, brokers: &str) {
    let topic = Topic::create(brokers, "spread", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]).await;
    for partition in 0..3 {
        topic.write(partition, 0..1, "before").await;
    }
    let weir = topic.serve("");
    weir.until_ready().await;
    let mut first = sse(&weir, json!({"since": 0})).open().await;
    next_events(&mut first, 2).await;
    let cursor = first.await_frame("message").await.id;

    let pid = cluster.run(&["pid", "3"]);
    let signal =
        |name| assert!(Command::new("kill").args([name, pid.as_str()]).status().unwrap().success());
    signal("-STOP");
    // Kafka takes nine seconds to replace the leader. Control events stay off, since with them a
    // refusal is 200 too.
    let starts =
        [json!({"offsets": {"0": 1, "1": 1, "2": 1}}), json!({"cursor": cursor}), json!({})];
    let mut replies = Vec::new();
    for _ in 0..4 {
        for start in &starts {
            replies.push(ndjson(&weir, start.clone()).open().await);
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    signal("-CONT");

    for partition in 0..3 {
        topic.write(partition, 1..2, "after").await;
    }
    for reply in &mut replies {
        assert_eq!(sorted_places(&next_events(reply, 3).await), [(0, 1), (1, 1), (2, 1)]);
    }
    topic.until("node 3 is back", |partition| partition.isr().len() == 3).await;
}

async fn everything_follows_a_truncated_log(cluster: &Cluster, brokers: &str) {
    let topic = Topic::create(brokers, "cut", &[&[1, 2]]).await;
    let weir = topic.serve("");
    weir.until_ready().await;
    topic.write(0, 0..10, "kept").await;
    until_indexed(&weir).await;
    cluster.run(&["stop-node", "2"]);
    topic.until("node 1 is alone", |partition| partition.isr() == [1]).await;
    topic.write(0, 10..60, "lost").await;

    // Clients, the index and the archive all see the records that will be lost.
    let old_log = [written(0..10, "kept"), written(10..60, "lost")].concat();
    until_cold_is(&weir, &old_log).await;
    until_indexed(&weir).await;
    let mut connected = sse(&weir, json!({"since": 0, "control": true})).open().await;
    next_events(&mut connected, 59).await;
    let cursor = connected.await_frame("message").await.id;
    let reply = ndjson(&weir, json!({"since": 0, "until": "now", "identity": "any"})).open().await;
    let identity = reply.header("weir-identity").to_owned();
    assert_eq!(contents(reply.all_events().await), old_log);
    assert_eq!(contents(topic.tail(&weir).0), old_log);
    let mut changes =
        weir.query("SELECT kind, n FROM events WHERE ROWOFFSET >= 0 EMIT CHANGES").open().await;
    assert_eq!(next_events(&mut changes, 60).await, old_log);

    // weir never sees the log shorter than it was, so only leader epochs can tell.
    weir.signal("-STOP");
    cluster.run(&["stop-node", "1"]);
    cluster.run(&["start-node", "2"]);
    topic.until("node 2 leads", |partition| partition.leader() == 2).await;
    topic.write(0, 10..90, "new").await;
    weir.signal("-CONT");

    let new = written(10..90, "new");
    let log = [written(0..10, "kept"), new.clone()].concat();
    for set in ["HOT", "MERGED"] {
        assert_eq!(select(&weir, set, "kind = 'new'").await, new, "{set}");
        assert_eq!(select(&weir, set, "kind = 'lost'").await, Vec::<Value>::new(), "{set}");
        assert_eq!(select(&weir, set, "true").await, log, "{set}");
    }

    let gaps = json!([{"partition": 0, "reason": "truncated", "from": 10, "to": 60}]);
    let gap = tokio::time::timeout(PATIENCE, connected.await_frame("gap")).await.unwrap();
    assert_eq!(gap.data, gaps);
    assert_eq!(contents(next_events(&mut connected, 80).await), new);
    assert_eq!(next_events(&mut changes, 80).await, new);

    for mut resume in
        [json!({"cursor": cursor}), json!({"identity": identity, "offsets": {"0": 60}})]
    {
        resume["until"] = json!("now");
        let reply = ndjson(&weir, resume.clone()).open().await;
        assert_eq!(reply.json_header("weir-gaps"), gaps, "{resume}");
        assert_eq!(reply.json_header("weir-start-offsets"), json!({"0": 10}), "{resume}");
        assert_eq!(contents(reply.all_events().await), new, "{resume}");
        resume["strict"] = json!(true);
        ndjson(&weir, resume).expect_error(409, &["truncated"]).await;
    }
    // A client that has been told, or that stood before the cut, has no gap.
    for mut resume in
        [json!({"cursor": gap.id}), json!({"identity": identity, "offsets": {"0": 10}})]
    {
        resume["until"] = json!("now");
        resume["strict"] = json!(true);
        assert_eq!(contents(ndjson(&weir, resume).open().await.all_events().await), new);
    }
    let (events, said) = topic.tail(&weir);
    assert_eq!(contents(events), new);
    assert!(said.contains("Kafka lost the records from offset 10 to before 60"), "{said}");

    until_indexed(&weir).await;
    let indexed = weir.rows_and_planned("SELECT kind, n FROM events WHERE kind = 'new'", true);
    assert_eq!(indexed.await, (json!(new), 80));

    // With the log emptied, MERGED has only the archive to go by.
    until_cold_is(&weir, &log).await;
    let mut end = TopicPartitionList::new();
    end.add_partition_offset(topic.name, 0, Offset::Offset(90)).unwrap();
    let deleted = topic.admin.delete_records(&end, &AdminOptions::new()).await.unwrap();
    deleted.elements()[0].error().unwrap();
    eventually("weir sees the empty log", async || weir.entry().await["start"] == json!({"0": 90}))
        .await;
    assert_eq!(select(&weir, "MERGED", "true").await, log);
    assert_eq!(select(&weir, "MERGED", "kind = 'new'").await, new);
    let replay = ndjson(&weir, json!({"since": 0, "until": "now", "strict": true})).open().await;
    assert_eq!(contents(replay.all_events().await), log);
}
