//! References, contexts and headers of a schema registry, and records that cannot be decoded.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::support::cluster::client_config;
use crate::support::process::weir_command;
use crate::support::registry::{Registry, avro, framed, record};
use crate::support::*;

async fn replayed(world: &World) -> Vec<Value> {
    world.read(json!({"since": 0})).await.iter().map(untagged).collect()
}

fn reference(name: &str, subject: &str, version: u32) -> Value {
    json!({"name": name, "subject": subject, "version": version})
}

fn entry(schema: Value, references: Value) -> Value {
    json!({"schema": schema.to_string(), "references": references})
}

#[tokio::test]
async fn references_may_be_soft_deleted_and_the_first_version_of_one_wins() {
    let registry = Registry::start();
    let money = |field: &str| entry(record("Money", json!({field: "int"})), json!([]));
    registry.put("/subjects/money/versions/1?deleted=true", money("cents"));
    registry.put("/subjects/money/versions/2", money("pence"));
    let line = record("Line", json!({"price": "Money"}));
    registry.put("/subjects/line/versions/1", entry(line, json!([reference("Money", "money", 2)])));
    let order = record("Order", json!({"total": "Money", "line": "Line"}));
    let references = json!([reference("Money", "money", 1), reference("Line", "line", 1)]);
    registry.put("/schemas/ids/1", entry(order, references));

    let mut world = registry.world(Backend::Embedded).await;
    world.append_raw(0, &[&framed(1, &[2, 4])]).await;
    assert_eq!(
        replayed(&world).await,
        [json!({"total": {"cents": 1}, "line": {"price": {"cents": 2}}})]
    );
}

#[tokio::test]
async fn an_id_is_looked_up_in_the_context_of_each_topic() {
    let registry = Registry::start();
    registry.put_avro(1, &record("Default", json!({"of_default": "int"})));
    registry.put("/schemas/ids/1?subject=other-value", Value::Null);
    let mut own =
        entry(record("Own", json!({"part": "Part"})), json!([reference("Part", "part", 1)]));
    own["subject"] = json!(":.shop:events-value");
    registry.put("/schemas/ids/1?subject=events-value", own);
    let part = |field: &str| entry(record("Part", json!({field: "int"})), json!([]));
    registry.put("/subjects/part/versions/1", part("of_default"));
    registry.put("/subjects/:.shop:part/versions/1", part("of_shop"));

    let mut world = registry.world(Backend::Embedded).await;
    world.weir.call("PUT", "/api/streams/other").body(r#"{"partitions": 1}"#).open().await;
    world.append_raw_to_embedded("other", 0, &[&framed(1, &[2])]).await;
    world.append_raw(0, &[&framed(1, &[2])]).await;
    assert_eq!(replayed(&world).await, [json!({"part": {"of_shop": 1}})]);
    let other =
        world.weir.call("GET", "/v2/other?since=0&until=now").open().await.all_events().await;
    assert_eq!(untagged(&other[0]), json!({"of_default": 1}));
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn the_schema_id_may_be_in_a_header() {
    let registry = Registry::start();
    registry.demand_token("registry-token");
    let schema = record("Row", json!({"a": "int", "b": "int", "c": "int", "d": "int", "n": "int"}));
    registry.put_avro(9, &schema);
    registry.put(
        "/schemas/guids/00010203-0405-0607-0809-0a0b0c0d0e0f",
        entry(schema.clone(), json!([])),
    );
    let variables = [
        ("WEIR_SCHEMA_REGISTRY_URL", registry.url),
        ("WEIR_SCHEMA_REGISTRY_TOKEN", "registry-token"),
    ];
    let world = World::with(Backend::Kafka, 1, &variables).await;

    // Each payload starts with zeros, as a framed value does.
    let row = |n| json!({"a": 0, "b": 0, "c": 0, "d": 0, "n": n});
    let producer: FutureProducer = client_config().create().unwrap();
    for (n, id) in [framed(9, &[]), [1].into_iter().chain(0..16).collect()].iter().enumerate() {
        let headers =
            OwnedHeaders::new().insert(Header { key: "__value_schema_id", value: Some(id) });
        let payload = avro(&schema, row(n));
        let record = FutureRecord::<(), _>::to(&world.topic.as_ref().unwrap().name);
        producer.send(record.payload(&payload).headers(headers), PATIENCE).await.unwrap();
    }
    assert_eq!(replayed(&world).await, [row(0), row(1)]);
    let is_expected = |request: &String| request.contains("/ids/9?") || request.contains("/guids/");
    assert!(registry.requests().iter().all(is_expected), "{:?}", registry.requests());
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_stream_that_waits_for_a_schema_is_not_ready() {
    let registry = Registry::start();
    registry.put_avro(1, &record("First", json!({"n": "int"})));
    registry.put_avro(2, &record("Second", json!({"n": "int"})));
    let mut world = registry.world(Backend::Kafka).await;
    let mut live = world.sse(json!({})).open().await;
    world.append_raw(0, &[&framed(1, &[2])]).await;
    assert_eq!(live.events(1).await[0]["n"], 1);

    registry.set_down(true);
    world.append_raw(0, &[&framed(2, &[4])]).await;
    eventually("the stall shows", async || world.weir.metric(&["weir_log_up"]).await == 0.0).await;
    world.weir.call("GET", "/readyz").expect_error(503, &["schema 2", "502"]).await;
    registry.set_down(false);
    assert_eq!(live.events(1).await[0]["n"], 2);
    world.weir.until_ready().await;
}

#[tokio::test]
async fn a_crowd_of_replays_gives_up_on_a_schema_as_one_replay_does() {
    let registry = Registry::start();
    registry.set_down(true);
    let variables = [("WEIR_SCHEMA_REGISTRY_URL", registry.url), ("WEIR_TIMEOUTS_OUTAGE", "1s")];
    let mut world = World::with(Backend::Embedded, 1, &variables).await;
    world.append_raw(0, &[br#"{"n":0}"#, &framed(1, &[2])]).await;

    let replay = async || {
        let mut reply = world.sse(json!({"since": 0, "until": "now"})).open().await;
        let text = reply.rest().await;
        assert!(text.contains(r#"{"n":0,"#) && text.contains("cannot get schema 1"), "{text}");
        assert!(reply.was_aborted);
    };
    futures_util::future::join_all((0..8).map(|_| replay())).await;
}

async fn without_a_registry_every_route_names_the_setting(backend: Backend) {
    let mut world = World::new(backend, 1).await;
    world.append_raw(0, &[&framed(1, &[2]), &framed(1, &[4])]).await;

    let mut tail = weir_command();
    tail.args([
        "tail",
        "--url",
        &world.weir.url(),
        "--stream",
        "events",
        "--since",
        "0",
        "--until",
        "now",
    ]);
    let output = tail.args(["--parallel", "2"]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.stdout.len(), said.matches("schema_registry").count()), (0, 1), "{said}");

    world
        .weir
        .call("GET", "/api/streams/events/events/0/1")
        .expect_error(404, &["schema_registry"])
        .await;
    assert_eq!(world.weir.entry().await["undecodable"]["kind"], "no_registry");
    assert_eq!(world.weir.log().matches("schema_registry").count(), 1);
}

on_both_logs!(without_a_registry_every_route_names_the_setting);

/// One good record, and then two of each kind, with a piece of its cause.
async fn append_undecodable(world: &mut World) -> [(&'static str, &'static str); 5] {
    let registry = Registry::start();
    registry.put_avro(1, &record("Row", json!({"n": "int", "next": ["null", "Row"]})));
    registry.put_avro(2, &record("Broken", json!({"n": "Nowhere"})));
    world.set("WEIR_SCHEMA_REGISTRY_URL", registry.url);
    let bad =
        [framed(3, &[2]), framed(2, &[2]), framed(1, &[2]), framed(1, &[2; 999]), b"n=1".to_vec()];
    let good = framed(1, &[2, 0]);
    let records: Vec<&[u8]> =
        [&good].into_iter().chain(&bad).chain(&bad).map(Vec::as_slice).collect();
    world.append_raw(0, &records).await;
    [
        ("unknown_schema", "does not know schema 3"),
        ("bad_schema", "Nowhere"),
        ("bad_payload", "do not fit"),
        ("too_deep", "limits.nesting"),
        ("not_json", "opaque"),
    ]
}

async fn undecodable(world: &World, reader: &str, kind: &str) -> f64 {
    world
        .weir
        .metric(&["weir_records_undecodable_total", &format!("reader=\"{reader}\""), kind])
        .await
}

#[tokio::test]
async fn each_kind_of_undecodable_record_is_counted_and_logged_once() {
    let mut world = World::new(Backend::Embedded, 1).await;
    let kinds = append_undecodable(&mut world).await;
    assert_eq!(replayed(&world).await, [json!({"n": 1})]);
    world.weir.about("stats").await;
    for (offset, (kind, cause)) in (1..).zip(kinds) {
        let path = format!("/api/streams/events/events/0/{offset}");
        world.weir.call("GET", &path).expect_error(404, &[cause]).await;
        assert_eq!(undecodable(&world, "replay", kind).await, 2.0, "{kind}");
        assert_eq!(undecodable(&world, "sidecar", kind).await, 2.0, "{kind}");
        assert_eq!(undecodable(&world, "lookup", kind).await, 1.0, "{kind}");
        assert_eq!(world.weir.log().matches(kind).count(), 1, "{kind}");
    }
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn sql_and_the_archive_count_undecodable_records() {
    let mut world = Archived::new(Backend::Embedded, 1).await;
    let kinds = append_undecodable(&mut world).await;
    world.weir.until_archived().await;
    for set in ["HOT", "COLD"] {
        let request = json!({"sql": "SELECT sum(n) AS n FROM events", "set": set});
        let reply = world.weir.call("POST", "/api/query").body(request.to_string()).open().await;
        assert_eq!(reply.header("weir-records-undecodable"), "10");
        assert_eq!(reply.json().await, json!([{"n": 1}]));
    }
    for (kind, _) in kinds {
        assert_eq!(undecodable(&world, "query", kind).await, 4.0, "{kind}");
        assert_eq!(undecodable(&world, "archive", kind).await, 2.0, "{kind}");
    }
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn records_archived_before_the_registry_was_set_have_rows() {
    let mut world = Archived::new(Backend::Embedded, 1).await;
    world.append_raw(0, &[&framed(1, &[2]), br#"{"n": 2}"#]).await;
    world.archive_and_expire().await;
    let registry = Registry::start();
    registry.put_avro(1, &record("Row", json!({"n": "int"})));
    world.set("WEIR_SCHEMA_REGISTRY_URL", registry.url);
    world.restart().await;
    assert_eq!(column(&world.weir.rows_in("COLD", "SELECT n FROM events").await.0), [1, 2]);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_header_that_was_copied_from_another_record_invents_no_event() {
    let registry = Registry::start();
    registry.put_avro(1, &record("Order", json!({"id": "long", "paid": "boolean"})));
    let world = registry.world(Backend::Kafka).await;
    let producer: FutureProducer = client_config().create().unwrap();
    for value in
        [br#"{"id":7,"paid":false}"#.as_slice(), &framed(1, &[16, 1]), b"plain text", &[18, 0]]
    {
        let id = framed(1, &[]);
        let headers =
            OwnedHeaders::new().insert(Header { key: "__value_schema_id", value: Some(&id) });
        let record = FutureRecord::<(), _>::to(&world.topic.as_ref().unwrap().name);
        producer.send(record.payload(value).headers(headers), PATIENCE).await.unwrap();
    }
    let order = |id, paid| json!({"id": id, "paid": paid});
    assert_eq!(replayed(&world).await, [order(7, false), order(8, true), order(9, false)]);
    assert_eq!(world.weir.entry().await["undecodable"]["kind"], "bad_payload");
}

#[tokio::test]
async fn a_registry_without_guids_or_with_forbidden_subjects_stalls_nothing() {
    let registry = Registry::start();
    registry.put_avro(1, &record("Row", json!({"n": "int"})));
    registry.put("/schemas/ids/1?subject=events-value", json!(403));
    registry.put("/schemas/guids/02020202-0202-0202-0202-020202020202", json!(404));
    let mut world = registry.world(Backend::Embedded).await;
    world.append_raw(0, &[&[[1].as_slice(), &[2; 20]].concat(), &framed(1, &[2])]).await;
    assert_eq!(replayed(&world).await, [json!({"n": 1})]);
    assert_eq!(world.weir.entry().await["undecodable"]["kind"], "unknown_schema");
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn a_column_that_is_unknown_for_lack_of_a_registry_names_the_setting() {
    let mut world = World::new(Backend::Embedded, 1).await;
    world.append_raw(0, &[&framed(1, &[2])]).await;
    world.weir.query("SELECT id FROM events").expect_error(422, &["schema_registry"]).await;
}
