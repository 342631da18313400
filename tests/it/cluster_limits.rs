//! What other people's topics and client properties are like.

use rdkafka::producer::{FutureProducer, FutureRecord};
use tempfile::TempDir;

use crate::support::cluster::{Topic, client_config};
use crate::support::world::serve;
use crate::support::*;

/// librdkafka sends a timestamp of -1 as it is, as old producers and some mirrors do.
async fn world_with_stamps(variables: &[(&'static str, &'static str)], stamps: &[i64]) -> World {
    let world = World::with(Backend::Kafka, 1, variables).await;
    let producer: FutureProducer = client_config().create().unwrap();
    for stamp in stamps {
        let record = FutureRecord::<(), _>::to(&world.topic.as_ref().unwrap().name);
        producer.send(record.payload("{}").timestamp(*stamp), PATIENCE).await.unwrap();
    }
    world
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn records_without_a_timestamp_count_as_the_start_of_1970() {
    let world = world_with_stamps(&[], &[-1, -1, 5000, -1]).await;
    let events = world.read(json!({"since": 0, "strict": true})).await;
    let times: Vec<_> = events.iter().map(|event| &event["event"]["date_published"]).collect();
    let epoch = "1970-01-01T00:00:00.000Z";
    assert_eq!(times, [epoch, epoch, "1970-01-01T00:00:05.000Z", epoch]);
    assert_eq!(world.weir.about("stats?since=0").await["records"], 4);

    world.expire(0, 1).await;
    world.sse(json!({"since": 0, "strict": true})).expect_error(409, &["expired"]).await;
    assert_eq!(sorted_places(&world.read(json!({"since": 0})).await), [(0, 1), (0, 2), (0, 3)]);
}

#[cfg(feature = "sql")]
#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn records_without_a_timestamp_have_that_time_in_sql_and_the_archive() {
    let folder = TempDir::new().unwrap();
    let location: &str = folder.path().display().to_string().leak();
    let variables = [("WEIR_ARCHIVE", location), ("WEIR_ARCHIVE_INTERVAL", "200ms")];
    let world = world_with_stamps(&variables, &[-1, 5000]).await;
    world.weir.until_archived().await;
    let streamed = world.read(json!({"since": 0})).await;
    assert_eq!(streamed.len(), 2);
    let times = ["1970-01-01T00:00:00Z", "1970-01-01T00:00:05Z"];
    for set in ["HOT", "COLD"] {
        let sql = "SELECT kafka_timestamp FROM events WHERE kafka_timestamp >= '1970-01-01'";
        assert_eq!(column(&world.weir.rows_in(set, sql).await.0), times, "{set}");
    }
    world.expire(0, 2).await;
    assert_eq!(world.read(json!({"since": 0, "strict": true})).await, streamed);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn size_properties_need_not_agree_with_weirs_defaults() {
    for property in [
        ("WEIR_KAFKA_PROPERTIES_MESSAGE_MAX_BYTES", "20971520"),
        ("WEIR_KAFKA_PROPERTIES_FETCH_MAX_BYTES", "500000"),
    ] {
        let world = World::with(Backend::Kafka, 1, &[property]).await;
        let mut live = world.sse(json!({})).open().await;
        world.publish("", numbered(0..1, 2 << 20)).await;
        assert_eq!(live.events(1).await[0]["n"], 0);
    }
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn batches_fit_the_topics_limit() {
    for limit in ["262144", "4000"] {
        let (topic, dir) = (Topic::named(), TempDir::new().unwrap());
        topic.create_with(1, &[("max.message.bytes", limit)]).await;
        let weir = Weir::spawn(&mut serve(dir.path(), Some(&topic)));
        weir.until_ready().await;
        weir.call("POST", "/api/streams/events/events").body(numbered(0..2000, 1000)).open().await;
        let events = weir
            .call("GET", "/v2/events?since=0&until=now&fields=n")
            .open()
            .await
            .all_events()
            .await;
        assert!(events.iter().map(|event| event["n"].as_u64().unwrap()).eq(0..2000));
    }
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn the_metadata_topic_takes_another_prefix() {
    let mut world =
        World::with(Backend::Kafka, 1, &[("WEIR_KAFKA_METADATA_PREFIX", "team.meta.")]).await;
    let path = "/api/streams/events/metadata/owner";
    world.weir.call("PUT", path).body(r#""ops""#).open().await;
    world.fail_over().await;
    assert_eq!(world.weir.get(path).await, "ops");
    let topic = world.topic.as_ref().unwrap();
    assert_eq!(topic.companion_setting("cleanup.policy").await, None);
    world.weir.kill();
    let mut own = Topic::named();
    own.name = format!("team.meta.{}", topic.name);
    own.delete().await;
}

#[test]
fn mistakes_in_kafka_settings_stop_the_start() {
    let oauth = ("WEIR_KAFKA_PROPERTIES_SASL_MECHANISM", "OAUTHBEARER");
    let method = |name| ("WEIR_KAFKA_PROPERTIES_SASL_OAUTHBEARER_METHOD", name);
    for (variables, cause) in [
        (vec![("WEIR_KAFKA_METADATA_PREFIX", "art")], "\"articles\" starts with it"),
        (vec![oauth], "\"oidc\" or \"aws_msk_iam\""),
        (vec![method("oidc")], "needs sasl.mechanism"),
        (vec![oauth, method("OIDC")], "token.endpoint.url: it is missing"),
        (vec![oauth, method("aws_msk_iam")], "kafka.aws_region"),
    ] {
        let dir = TempDir::new().unwrap();
        let mut command = serve(dir.path(), None);
        command.args(["--brokers", "127.0.0.1:1"]).envs(variables);
        command
            .env_remove("AWS_REGION")
            .env_remove("AWS_DEFAULT_REGION")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(said.starts_with("error: ") && said.contains(cause), "{said}");
    }
}
