//! What needs a cluster of the test's own: brokers that stop, and access control.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tempfile::TempDir;

use crate::support::private_cluster::Cluster;
use crate::support::world::serve;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Java and Maven: run scripts/test"]
async fn a_lost_leader_and_an_unclean_election_lose_nothing_that_the_log_keeps() {
    let (cluster, dir) = (Cluster(TempDir::new().unwrap(), ""), TempDir::new().unwrap());
    let brokers = cluster.run(&["up", "--nodes", "3"]);
    let config = ClientConfig::new().set("bootstrap.servers", &brokers).set("acks", "1").clone();
    let admin: AdminClient<_> = config.create().unwrap();
    for (name, replicas) in [("split", &[&[1][..], &[2]][..]), ("mirrored", &[&[3, 2]])] {
        let topic =
            NewTopic::new(name, replicas.len() as i32, TopicReplication::Variable(replicas));
        let topic =
            topic.set("unclean.leader.election.enable", "true").set("min.insync.replicas", "1");
        admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }
    let produce = async |topic, partition, name: &str| {
        let (producer, event): (FutureProducer, _) =
            (config.create().unwrap(), json!({"name": name}).to_string());
        let record = FutureRecord::<(), _>::to(topic).partition(partition).payload(&event);
        producer.send(record, PATIENCE).await.unwrap().offset
    };
    let flags = ["--brokers", &brokers, "--stream", "split,mirrored"];
    let weir = Weir::spawn(serve(dir.path(), None).args(flags).env("WEIR_TIMEOUTS_OUTAGE", "10m"));
    let ask = |target: &str| {
        weir.call("GET", &format!("/v2/{target}")).header("accept", "application/x-ndjson")
    };
    let is_served = async |target| ask(target).send().await.status == 200;
    produce("split", 0, "flows").await;
    produce("split", 1, "joins later").await;
    eventually("all has leaders", async || {
        is_served("split?until=now").await && is_served("mirrored?until=now").await
    })
    .await;
    let mut mirrored = ask("mirrored?strict=true").open().await;
    produce("mirrored", 0, "kept").await;
    assert_eq!(mirrored.events(1).await[0]["name"], "kept");

    cluster.run(&["stop-node", "2"]);
    let is_leaderless = async || {
        ask("split?since=0&limit=0").send().await.text().await.contains("partition 1 has no leader")
    };
    eventually("weir sees that partition 1 has no leader", is_leaderless).await;
    assert_eq!(
        ask("split").open().await.json_header("weir-start-offsets"),
        json!({"0": 1, "1": 1})
    );
    // This replica has never seen partition 1 with a leader.
    let late = Weir::spawn(serve(dir.path(), None).args(flags).env("WEIR_TIMEOUTS_OUTAGE", "10m"));
    late.until_ready().await;
    let mut split =
        late.call("POST", "/v2/split").body(r#"{"offsets": {"0": 0, "1": 0}}"#).open().await;
    assert_eq!(split.events(1).await[0]["name"], "flows");
    assert_eq!(produce("mirrored", 0, "taken back").await, 1);
    assert_eq!(mirrored.events(1).await[0]["name"], "taken back");

    // While weir cannot look, the log loses offset 1 and grows past it again.
    weir.signal("-STOP");
    cluster.run(&["stop-node", "3"]);
    cluster.run(&["start-node", "2"]);
    let is_elected = async || {
        let metadata = admin.inner().fetch_metadata(Some("mirrored"), Duration::from_secs(2));
        metadata.is_ok_and(|metadata| {
            metadata.topics()[0].partitions().iter().all(|partition| partition.leader() == 2)
        })
    };
    eventually("node 2 leads", is_elected).await;
    assert_eq!(produce("mirrored", 0, "in its place").await, 1);
    produce("mirrored", 0, "after it").await;
    weir.signal("-CONT");

    let events = mirrored.events(2).await;
    assert_eq!([&events[0]["name"], &events[1]["name"]], ["in its place", "after it"]);
    assert_eq!(split.events(1).await[0]["name"], "joins later");
}

#[tokio::test]
#[ignore = "needs Java and Maven: run scripts/test"]
async fn with_read_only_credentials_metadata_is_kept_locally() {
    let authorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nallow.everyone.if.no.acl.found=true";
    let (cluster, dir) = (Cluster(TempDir::new().unwrap(), authorizer), TempDir::new().unwrap());
    let brokers = cluster.run(&["up"]);
    let admin: AdminClient<_> =
        ClientConfig::new().set("bootstrap.servers", &brokers).create().unwrap();
    let streams = ["hidden", "uncreatable", "unwritable"];
    let topics = [&streams[..], &["_weir.meta.unwritable"]].concat();
    let topics: Vec<_> =
        topics.iter().map(|name| NewTopic::new(name, 2, TopicReplication::Fixed(1))).collect();
    admin.create_topics(&topics, &AdminOptions::new()).await.unwrap();
    for rule in [
        "--allow-principal User:* --operation Read --topic _weir.meta.uncreatable --topic _weir.meta.unwritable",
        "--allow-principal User:other --operation All --topic _weir.meta.hidden",
        "--allow-principal User:* --operation ClusterAction --operation Alter --cluster",
    ] {
        cluster.run(&["acls", "--add"].into_iter().chain(rule.split(' ')).collect::<Vec<_>>());
    }

    let note = |stream| format!("/api/streams/{stream}/metadata/note");
    for is_restart in [false, true] {
        let weir = Weir::spawn(
            serve(dir.path(), None)
                .args(["--brokers", &brokers, "--stream", &streams.join(",")])
                .env("WEIR_LIMITS_CONNECTIONS", "100"),
        );
        weir.until_ready().await;
        for stream in streams {
            if !is_restart {
                weir.call("PUT", &note(stream)).body("1").open().await;
            }
            assert_eq!(weir.get(&note(stream)).await, 1);
        }
        eventually("weir has said so", async || weir.log().matches("kept locally").count() >= 3)
            .await;
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!(weir.get("/api/streams/hidden/stats").await["records"], 0);
        assert_eq!(weir.log().matches("WARN").count(), 3);
    }
}
