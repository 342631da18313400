//! The routes that write and manage streams.

use std::io::{Read, Write};

use crate::support::*;

on_both_logs!(
    every_layout_of_a_body_gives_the_same_events,
    keys_are_partitioned_as_kafkas_java_producer_would,
    one_bad_event_refuses_the_whole_request,
);

async fn every_layout_of_a_body_gives_the_same_events(backend: Backend) {
    let world = World::new(backend, 1).await;
    let utf16: Vec<u8> =
        "\u{feff}{\"n\":\"é\"}\r\n{\"n\":2}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bodies = [
        "{\"n\":\"é\"}\n{\"n\":2}\n".as_bytes(),
        "\u{feff}{\"n\":\"é\"}\r\n\r\n  \r\n{\"n\":2}".as_bytes(),
        "[\n  {\n    \"n\": \"é\"\n  },\n  {\n    \"n\": 2\n  }\n]\n".as_bytes(),
        "{\"n\":\"é\"}{\"n\":2}".as_bytes(),
        &utf16,
    ];
    for (index, body) in bodies.into_iter().enumerate() {
        let reply = world
            .weir
            .call("POST", "/api/streams/events/events")
            .header("content-type", "text/plain")
            .body(body)
            .open()
            .await;
        assert_eq!(reply.json().await, json!({"accepted": 2}));
        let events = world.read(json!({"offsets": {"0": 2 * index}})).await;
        assert_eq!(
            events.iter().map(|event| event["n"].clone()).collect::<Value>(),
            json!(["é", 2])
        );
    }
}

async fn keys_are_partitioned_as_kafkas_java_producer_would(backend: Backend) {
    let world = World::new(backend, 12).await;
    // librdkafka's `murmur2` partitioner is an independent copy of Java's.
    let cluster = rdkafka::mocking::MockCluster::new(1).unwrap();
    cluster.create_topic("keys", 12, 1).unwrap();
    let mut config = rdkafka::ClientConfig::new();
    let producer: rdkafka::producer::FutureProducer = config
        .set("bootstrap.servers", cluster.bootstrap_servers())
        .set("partitioner", "murmur2")
        .create()
        .unwrap();

    world.publish("key_field=page.id", r#"{"page":{"id":"a"}} {"page":{"id":21}} {"page":{"id":"Hörnchen"}} {"page":{"id":"a-longer-key"}} {"page":{"id":"\u0061"}}"#).await;
    let events = world.read(json!({"since": 0})).await;
    assert_eq!(events.len(), 5);
    for event in events {
        let key = event["page"]["id"]
            .as_str()
            .map_or_else(|| event["page"]["id"].to_string(), str::to_owned);
        let delivery = producer
            .send(rdkafka::producer::FutureRecord::to("keys").key(&key).payload(""), PATIENCE)
            .await
            .unwrap();
        assert_eq!(place(&event).0, delivery.partition as u64, "{key}");
    }
}

async fn one_bad_event_refuses_the_whole_request(backend: Backend) {
    let limits = [("WEIR_LIMITS_RECORD", "1 KiB"), ("WEIR_LIMITS_PUBLISH", "1 MiB")];
    let world = World::with(backend, 2, &limits).await;
    let nested = |depth| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
    let refusals: [(&str, String, u16, &[&str]); 12] = [
        ("", "{}\n{\"a\": tru}".into(), 400, &["line 2"]),
        ("", "{}\n\n{\"a\": 1".into(), 400, &["line 3", "ends"]),
        ("", "[{},\n7]".into(), 422, &["line 2", "object"]),
        ("", format!("{{}}\n{}", nested(129)), 422, &["line 2", "128"]),
        ("", format!("{{}}\n{}", numbered(0..1, 2000)), 413, &["line 2", "1 KiB"]),
        ("", numbered(0..9000, 500), 413, &["1 MiB", "limits.publish"]),
        ("key_field=id", "{\"id\":1}\n{}".into(), 422, &["line 2", "\"id\""]),
        ("time_field=at", "{\"at\":1}\n{\"at\":\"soon\"}".into(), 422, &["line 2", "soon"]),
        ("time_field=at", "{\"at\":\"2999-01-01\"}".into(), 422, &["line 1", "ahead"]),
        ("partition=2", "{}".into(), 422, &["partition", "0 to 1"]),
        ("partition=-1", "{}".into(), 422, &["partition", "-1"]),
        ("keyfield=id", "{}".into(), 422, &["keyfield", "key_field"]),
    ];
    for (query, body, status, pieces) in refusals {
        world
            .weir
            .call("POST", &format!("/api/streams/events/events?{query}"))
            .body(body)
            .expect_error(status, pieces)
            .await;
    }
    assert!(world.read(json!({"since": 0})).await.is_empty());
    world.publish("", nested(128)).await;
}

#[tokio::test]
async fn mistakes_in_managing_streams_change_nothing() {
    let world = World::new(Backend::Embedded, 2).await;
    world.publish("", numbered(0..4, 0)).await;
    let refusals: [(&str, &str, &str, u16, &[&str]); 11] = [
        ("PUT", "events", r#"{"partitions": 1}"#, 422, &["partitions", "only grow"]),
        ("PUT", "events", r#"{"partitions": 1001}"#, 422, &["1001", "1000"]),
        ("PUT", "events", r#"{"retention": 48}"#, 422, &["retention", "48h"]),
        ("PUT", "events", r#"{"partition": 3}"#, 422, &["partitions"]),
        ("PUT", "a%20b", "", 422, &["a b"]),
        ("PUT", "status", "", 422, &["/v2/status"]),
        ("DELETE", "events/events", "", 422, &["before"]),
        ("DELETE", "events/events", r#"{"before": {"0": 1, "1": 3}}"#, 422, &["past the end"]),
        ("DELETE", "events/events", r#"{"before": {"2": 0}}"#, 422, &["partition 2"]),
        ("DELETE", "events", r#"{"before": {"0": 1}}"#, 422, &["/events/events"]),
        ("DELETE", "other", "", 404, &["other"]),
    ];
    for (method, path, body, status, pieces) in refusals {
        world
            .weir
            .call(method, &format!("/api/streams/{path}"))
            .body(body)
            .expect_error(status, pieces)
            .await;
    }
    assert_eq!(world.read(json!({"since": 0, "strict": true})).await.len(), 4);
}

#[tokio::test]
async fn slow_uploads_of_unknown_length_hold_up_nobody() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_TIMEOUTS_BODY", "1h")]).await;
    let mut uploads = Vec::new();
    for _ in 0..4 {
        let mut socket = std::net::TcpStream::connect(&world.weir.address).unwrap();
        socket.write_all(b"POST /api/streams/events/events HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_exact(&mut [0; 12]).unwrap();
        socket.write_all(b"1\r\n{\r\n").unwrap();
        uploads.push(socket);
    }
    world.publish("", "{}").await;
    uploads[0].write_all(b"1\r\n}\r\n0\r\n\r\n").unwrap();
    eventually("the upload is stored", async || world.read(json!({"since": 0})).await.len() == 2)
        .await;
}

#[tokio::test]
async fn what_is_often_taken_for_json_is_named() {
    let world = World::new(Backend::Embedded, 1).await;
    for (body, status, cause) in [
        ("name,age\nRex,3\n", 400, "line 1: this looks like CSV"),
        ("\u{feff}id;name\r\n1;Rex\r\n", 400, "line 1: this looks like CSV"),
        ("\"name\",\"age\"\n\"Rex\",3\n", 422, "line 1: this looks like CSV"),
        ("{}\n{\"a\": NaN}", 400, "line 2: malformed JSON: JSON has no NaN"),
        ("{\"a\": [1, nan]}", 400, "no NaN"),
        ("{\"a\": -Infinity}", 400, "no Infinity"),
        ("{\"a\": undefined}", 400, "no undefined"),
        ("{\"a\": None}", 400, "None is null"),
        ("{\"a\": True}", 400, "lower case"),
        ("[{'a': 1, 'b': 2}]", 400, "double quotes, not single"),
        ("{\"a\": 'x'}", 400, "double quotes, not single"),
        ("{\"a\": 1},{\"a\": 2}", 400, "expected a value"),
        ("{\"a\": 1, \"b\": }", 400, "expected a value"),
    ] {
        let call = world.weir.call("POST", "/api/streams/events/events").body(body);
        call.expect_error(status, &[cause]).await;
    }
}
