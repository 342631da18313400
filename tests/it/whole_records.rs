//! Keys, headers and tombstones, on every route.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};

use crate::support::registry::{Registry, avro, framed, record};
use crate::support::*;

on_both_logs!(
    streams_and_filters_have_keys_headers_and_tombstones,
    any_record_can_be_shown,
    a_key_format_gives_all_keys_one_spelling,
    #[cfg(feature = "sql")]
    sql_has_headers_and_tombstones_in_the_log_and_the_archive,
);

async fn publish(world: &World, query: &str, trace: Option<&str>, body: &str) {
    let mut call = world.weir.call("POST", &format!("/api/streams/events/events?{query}"));
    if let Some(trace) = trace {
        call = call.header("Weir-Header-Trace.Id", trace);
    }
    call.body(body).open().await;
}

async fn publish_four(world: &World) {
    publish(world, "", None, r#"{"n": 0}"#).await;
    publish(world, "key=a", Some("t1"), r#"{"n": 1, "event": {"type": "update"}}"#).await;
    publish(world, "key_field=n", Some("t2"), r#"{"n": 2}"#).await;
    publish(world, "key=a&tombstone", Some("t2"), "").await;
}

async fn offsets(world: &World, mut options: Value) -> Vec<u64> {
    options["since"] = json!(0);
    world.read(options).await.iter().map(|event| place(event).1).collect()
}

async fn streams_and_filters_have_keys_headers_and_tombstones(backend: Backend) {
    let mut world = World::new(backend, 1).await;
    let all = json!({"include": ["key", "headers", "tombstones"]});
    let mut live = world.ndjson(all.clone()).open().await;
    let mut plain = world.ndjson(json!({})).open().await;
    publish_four(&world).await;
    let wanted = [
        json!({"n": 0, "event": {"kafka_key": null, "kafka_headers": {}}}),
        json!({"n": 1, "event": {"type": "update", "kafka_key": "a", "kafka_headers": {"trace.id": "t1"}}}),
        json!({"n": 2, "event": {"kafka_key": "2", "kafka_headers": {"trace.id": "t2"}}}),
        json!({"event": {"type": "delete", "kafka_key": "a", "kafka_headers": {"trace.id": "t2"}}}),
    ];
    let events = live.events(4).await;
    assert_eq!(events.iter().map(untagged).collect::<Vec<_>>(), wanted);
    assert_eq!(untagged(&plain.events(3).await[2]), json!({"n": 2}));

    world.restart().await;
    assert_eq!(world.read(json!({"since": 0, "include": all["include"]})).await, events);
    let projected = world.read(json!({"since": 0, "fields": ["n"], "include": "tombstones"})).await;
    assert_eq!(untagged(&projected[3]), json!({"event": {"type": "delete", "kafka_key": "a"}}));

    for is_indexed in [false, true] {
        if is_indexed {
            for field in ["event.kafka_key", "event.kafka_headers.trace.id", "n"] {
                world.weir.index(field, None).await;
            }
        }
        for (filter, without, with_tombstones) in [
            ("event.kafka_key=a", vec![1], vec![1, 3]),
            ("event.kafka_key=2", vec![2], vec![2]),
            ("event.kafka_headers.trace.id=t2", vec![2], vec![2, 3]),
            ("event.kafka_headers.trace.id=t1", vec![1], vec![1]),
            ("event.offset<2", vec![0, 1], vec![0, 1]),
            // Tests of the value do not hold a tombstone back.
            ("n=0", vec![0], vec![0, 3]),
        ] {
            assert_eq!(offsets(&world, json!({"filters": [filter]})).await, without, "{filter}");
            let options = json!({"filters": [filter], "include": ["tombstones"]});
            assert_eq!(offsets(&world, options).await, with_tombstones, "{filter}");
        }
    }
    world.ndjson(json!({"include": ["keys"]})).expect_error(422, &["include", "key"]).await;
    let keyless = world.weir.call("POST", "/api/streams/events/events?tombstone");
    keyless.expect_error(422, &["needs a key"]).await;
}

async fn any_record_can_be_shown(backend: Backend) {
    let mut world = World::new(backend, 1).await;
    publish_four(&world).await;
    world.append_raw(0, &[b"\xFFnot JSON"]).await;
    let show =
        async |offset| world.weir.get(&format!("/api/streams/events/records/0/{offset}")).await;
    let event = show(2).await;
    assert_eq!((&event["key"], &event["headers"]), (&json!("2"), &json!({"trace.id": "t2"})));
    assert_eq!(event["value_base64"], "eyJuIjogMn0=");
    assert!(event["timestamp"].is_string() && event.get("problem").is_none());
    let tombstone = show(3).await;
    assert!(tombstone["value_base64"].is_null() && tombstone["problem"] == "it is a tombstone");
    let broken = show(4).await;
    assert!(broken["value_base64"] == "/25vdCBKU09O" && broken["problem"].is_string(), "{broken}");
    for missing in ["0/5", "1/0"] {
        let call = world.weir.call("GET", &format!("/api/streams/events/records/{missing}"));
        call.expect_error(404, &["no record"]).await;
    }
}

async fn keys(world: &World) -> Vec<Value> {
    let events = world.read(json!({"since": 0, "include": ["key"]})).await;
    events.iter().map(|event| event["event"]["kafka_key"].clone()).collect()
}

async fn a_key_format_gives_all_keys_one_spelling(backend: Backend) {
    let mut world = World::configured(backend, 1, "key_format = \"int\"\nkey = \"kafka\"").await;
    // The first is the text "abcd".
    world.publish("key_field=id", lines([json!({"id": 0x6162_6364}), json!({"id": -2})])).await;
    assert_eq!(keys(&world).await, ["1633837924", "-2"]);
    assert_eq!(world.weir.get("/v2/events/-2").await[0]["id"], -2);
    let text = world.weir.call("POST", "/api/streams/events/events?key=x").body("{}");
    text.expect_error(422, &["key_format"]).await;

    world.configure("[streams.events]\nkey_format = \"hex\"\nkey = \"kafka\"").await;
    assert_eq!(keys(&world).await, ["0x61626364", "0xfffffffe"]);
    assert_eq!(world.weir.get("/v2/events/0xfffffffe").await[0]["id"], -2);
    world.configure("[streams.events]").await;
    assert_eq!(keys(&world).await, ["abcd", "0xfffffffe"]);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn a_producers_avro_keys_and_odd_headers_are_shown() {
    let (registry, schema) = (Registry::start(), record("Key", json!({"id": "long"})));
    registry.put_avro(1, &schema);
    let mut world = registry.world(Backend::Kafka).await;
    world.configure("[streams.events]\nkey = [\"event.kafka_key.id\"]").await;
    let producer: FutureProducer = cluster::client_config().create().unwrap();
    let headers: [(&str, Option<&[u8]>); 4] = [
        ("Twice", Some(b"1")),
        ("binary", Some(b"\xFF\0")),
        ("Twice", Some(b"2\n\"")),
        ("null", None),
    ];
    let headers = headers
        .into_iter()
        .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
    for (id, value) in [(5, Some("{}")), (6, Some("{}")), (5, None)] {
        let key = framed(1, &avro(&schema, json!({"id": id})));
        let mut record = FutureRecord::<_, str>::to(&world.topic.as_ref().unwrap().name);
        (record.key, record.payload, record.headers) = (Some(&key), value, Some(headers.clone()));
        producer.send(record, PATIENCE).await.unwrap();
    }
    let options = json!({"since": 0, "latest": true, "include": ["key", "headers", "tombstones"]});
    let shown = json!({"Twice": "2\n\"", "binary": "0xff00", "null": null});
    assert_eq!(
        world.read(options).await.iter().map(untagged).collect::<Vec<_>>(),
        [
            json!({"event": {"kafka_key": {"id": 6}, "kafka_headers": shown}}),
            json!({"event": {"type": "delete", "kafka_key": {"id": 5}, "kafka_headers": shown}}),
        ]
    );
    assert_eq!(offsets(&world, json!({"filters": ["event.kafka_key.id=5"]})).await, [0]);
}

#[cfg(feature = "sql")]
async fn sql_has_headers_and_tombstones_in_the_log_and_the_archive(backend: Backend) {
    let world = Archived::new(backend, 1).await;
    // The table exists before any record has headers.
    publish(&world, "", None, r#"{"n": -1}"#).await;
    world.weir.until_archived().await;
    publish_four(&world).await;
    let all = json!({"since": 0, "include": ["key", "headers", "tombstones"]});
    let events = world.read(all.clone()).await;
    world.weir.until_archived().await;
    world.weir.index("kafka_key", None).await;

    for set in ["HOT", "COLD", "MERGED"] {
        let sql = "SELECT kafka_headers['trace.id'] AS t FROM events ORDER BY kafka_offset";
        assert_eq!(
            column(&world.weir.rows_in(set, sql).await.0),
            [json!(null), json!(null), json!("t1"), json!("t2")]
        );
        let sql = "SELECT kafka_headers FROM events WHERE kafka_headers['trace.id'] = 't1'";
        assert_eq!(
            world.weir.rows_in(set, sql).await.0,
            json!([{"kafka_headers": {"trace.id": "t1"}}])
        );
        let sql =
            "SELECT n, kafka_tombstone FROM events WHERE kafka_key = 'a' ORDER BY kafka_offset";
        let rows = world.weir.answer(json!({"sql": sql, "set": set, "tombstones": true})).await.0;
        let wanted =
            json!([{"n": 1, "kafka_tombstone": false}, {"n": null, "kafka_tombstone": true}]);
        assert_eq!(rows, wanted, "{set}");
    }
    let by_key = "SELECT n FROM events WHERE kafka_key = '2'";
    assert_eq!(world.weir.rows_in("HOT", by_key).await, (json!([{"n": 2}]), 1));
    for sql in [
        "SELECT * FROM events WHERE kafka_headers['trace.id'] = 't1'",
        "SELECT a.* FROM events a JOIN events b ON a.n = b.n WHERE b.kafka_headers['trace.id'] = 't1'",
        "SELECT * FROM (SELECT * FROM events WHERE kafka_headers['trace.id'] = 't1')",
    ] {
        let rows = world.weir.rows(sql).await;
        assert!(rows[0]["n"] == 1 && rows[0].get("kafka_headers").is_none(), "{sql}: {rows}");
    }
    let csv = world
        .weir
        .query("SELECT kafka_headers FROM events WHERE n = 1")
        .header("accept", "text/csv");
    assert!(csv.open().await.text().await.contains(r#""{""trace.id"":""t1""}""#));

    world.archive_and_expire().await;
    assert_eq!(world.read(all).await, events);
    let record = world.weir.get("/api/streams/events/records/0/4").await;
    assert_eq!(record["headers"], json!({"trace.id": "t2"}));
}

#[tokio::test]
async fn binary_keys_that_only_look_framed_do_not_flood_the_registry() {
    let registry = Registry::start();
    let mut world = registry.world(Backend::Embedded).await;
    world.configure("[streams.events]\nkey_format = \"long\"").await;
    world.publish("key_field=id", lines((1..=1000u64).map(|n| json!({"id": n << 24})))).await;
    world.configure("").await;
    let keys = keys(&world).await;
    assert_eq!((keys.len(), &keys[999]), (1000, &json!("0x00000003e8000000")));
    let requests = registry.requests();
    assert!((1..300).contains(&requests.len()), "{requests:?}");
}
