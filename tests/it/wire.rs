//! The exact bytes of a response.

use std::io::Write;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

on_both_logs!(
    sse_and_ndjson_frames_are_exact,
    a_large_article_with_line_separators_stays_one_line,
    records_that_are_no_events_are_skipped_and_counted,
    control_events_tell_position_and_end,
    a_position_replaces_the_heartbeat_when_filtered_records_pass,
);

on_other_transports!(
    sse_and_ndjson_frames_are_exact(Backend::Embedded),
    a_large_article_with_line_separators_stays_one_line(Backend::Embedded),
    records_that_are_no_events_are_skipped_and_counted(Backend::Embedded),
    control_events_tell_position_and_end(Backend::Embedded),
    a_position_replaces_the_heartbeat_when_filtered_records_pass(Backend::Embedded),
    heartbeats_are_a_bare_comment_and_a_space(),
    compression_is_flushed_for_each_event_and_only_on_request(),
    metrics_count_what_was_sent(),
);

const STORED: &str = "{\n  \"z\": 1.50, \"event\": {\"offset\": \"old\", \"type\": \"update\"},\r\n  \"at\": \"2026-01-02T03:04:05.678Z\", \"big\": 1e400}";
const SENT: &str = r#"{"z":1.50,"event":{"type":"update","partition":1,"offset":0,"date_published":"2026-01-02T03:04:05.678Z"},"at":"2026-01-02T03:04:05.678Z","big":1e400}"#;

async fn sse_and_ndjson_frames_are_exact(backend: Backend) {
    let mut world = World::new(backend, 2).await;
    let live = [
        world.sse(json!({"limit": 1})).open().await,
        world.ndjson(json!({"limit": 1})).open().await,
    ];
    for (reply, content_type) in live.iter().zip(["text/event-stream", "application/x-ndjson"]) {
        assert_eq!(reply.header("content-type"), format!("{content_type}; charset=utf-8"));
        assert_eq!(reply.header("cache-control"), "no-cache");
        assert_eq!(reply.header("x-accel-buffering"), "no");
        assert_eq!(reply.header("weir-start-offsets"), r#"{"0":0,"1":0}"#);
    }
    world.publish("partition=1&time_field=at", STORED).await;
    let [sse, ndjson] = live;
    let (sse, ndjson) = (sse.text().await, ndjson.text().await);
    let id = sse
        .strip_prefix(&format!("event: message\ndata: {SENT}\nid: "))
        .unwrap()
        .strip_suffix("\n\n")
        .unwrap();
    assert!(id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)), "{id}");
    assert_eq!(ndjson, format!("{SENT}\n"));

    // After a restart the ring is empty, so these come through replay.
    world.restart().await;
    assert_eq!(world.sse(json!({"since": 0, "until": "now"})).open().await.text().await, sse);
    assert_eq!(world.ndjson(json!({"since": 0, "until": "now"})).open().await.text().await, ndjson);
}

async fn a_large_article_with_line_separators_stays_one_line(backend: Backend) {
    let world = World::new(backend, 1).await;
    let html = "<p class=\"x\">a\u{2028}б\u{85}c\u{2029}</p>\n".repeat(7000);
    world.publish("", json!({"html": html}).to_string()).await;
    let text = world.ndjson(json!({"since": 0, "until": "now"})).open().await.text().await;
    assert!(text.len() > 200_000);
    assert_eq!(text.find(['\n', '\r', '\u{2028}', '\u{2029}', '\u{85}']), Some(text.len() - 1));
    assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["html"], html);
}

async fn records_that_are_no_events_are_skipped_and_counted(backend: Backend) {
    let mut world = World::new(backend, 1).await;
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    world
        .append_raw(
            0,
            &[
                br#"{"n":0}"#,
                b"{\"n\":",
                b"\x00\xFF\x01",
                b"",
                b"[1]",
                b"{\"n\":\"\xFF\"}",
                deep.as_bytes(),
                br#"{"n":7}"#,
            ],
        )
        .await;
    assert_eq!(sorted_places(&world.read(json!({"since": 0})).await), [(0, 0), (0, 7)]);
    assert!(world.weir.metric(&["weir_records_skipped_total", "malformed"]).await >= 5.0);
    assert!(world.weir.metric(&["weir_records_skipped_total", "too_deep"]).await >= 1.0);
    assert_eq!(sorted_places(&world.read(json!({"offsets": {"0": 1}})).await), [(0, 7)]);
}

async fn control_events_tell_position_and_end(backend: Backend) {
    let world = World::new(backend, 1).await;
    world.publish("", numbered(0..3, 0)).await;

    let mut following = world.browser("since=0").open().await;
    assert_eq!(following.expect("position").await.data, json!({"behind": 3}));
    following.events(3).await;
    assert_eq!(following.expect("position").await.data, json!({"behind": 0}));

    let mut limited = world.browser("since=0&limit=2").open().await;
    limited.events(2).await;
    let end = limited.expect("end").await;
    assert_eq!(end.data, json!({"events": 2}));
    assert_eq!(limited.text().await, "");
    assert_eq!(
        world.browser("since=0&limit=2").header("last-event-id", &end.id).send().await.status,
        204
    );
    assert_eq!(sorted_places(&world.read(json!({"cursor": end.id})).await), [(0, 2)]);

    let plain = world.browser("").body(r#"{"since": 0, "until": "now"}"#).open().await.text().await;
    assert_eq!(plain.matches("event: ").count(), 3, "a GET with a body has no control events");
    world.sse(json!({"control": true})).open().await.expect("position").await;
}

async fn a_position_replaces_the_heartbeat_when_filtered_records_pass(backend: Backend) {
    let world = World::with(backend, 1, &[("WEIR_HEARTBEAT", "50ms")]).await;
    let mut reply = world.browser("filters=n=99").open().await;
    let first = reply.expect("position").await;
    world.publish("", numbered(0..1, 0)).await;
    let moved = reply.expect("position").await;
    assert_ne!(moved.id, first.id);
    assert_eq!(
        world.sse(json!({"cursor": moved.id})).open().await.json_header("weir-start-offsets"),
        json!({"0": 1})
    );
    assert!(reply.chunk().await.unwrap().starts_with(b":\n"));
}

#[tokio::test]
async fn heartbeats_are_a_bare_comment_and_a_space() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_HEARTBEAT", "20ms")]).await;
    for (call, beat) in [(world.sse(json!({})), ":\n"), (world.ndjson(json!({})), " ")] {
        let (mut reply, mut body) = (call.open().await, Vec::new());
        while body.len() < 3 * beat.len() {
            body.extend(reply.chunk().await.unwrap());
        }
        assert_eq!(body, beat.repeat(body.len() / beat.len()).as_bytes());
    }
}

#[tokio::test]
async fn compression_is_flushed_for_each_event_and_only_on_request() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_LIMITS_COMPRESSORS", "2")]).await;
    let ask = |compress, accepted| {
        world
            .ndjson(json!({"compress": compress, "limit": 2}))
            .header("accept-encoding", accepted)
            .open()
    };
    assert!(!ask(false, "gzip, zstd").await.headers.contains_key("content-encoding"));
    assert!(!ask(true, "br, gzip;q=0").await.headers.contains_key("content-encoding"));
    let (mut gzip, mut zstd) = (ask(true, "gzip, deflate").await, ask(true, "gzip, zstd").await);
    assert_eq!(
        (gzip.header("content-encoding"), zstd.header("content-encoding")),
        ("gzip", "zstd")
    );
    assert!(!ask(true, "gzip").await.headers.contains_key("content-encoding"), "over the cap");

    let (mut gunzip, mut unzstd) = (
        flate2::write::GzDecoder::new(Vec::new()),
        zstd::stream::write::Decoder::new(Vec::new()).unwrap(),
    );
    for (lines, bytes) in [(1, 10), (2, 100_000)] {
        world.publish("", numbered(0..1, bytes)).await;
        let count = |text: &[u8]| text.iter().filter(|byte| **byte == b'\n').count();
        while count(gunzip.get_ref()) < lines {
            gunzip.write_all(&gzip.chunk().await.unwrap()).and_then(|()| gunzip.flush()).unwrap();
        }
        while count(unzstd.get_ref()) < lines {
            unzstd.write_all(&zstd.chunk().await.unwrap()).and_then(|()| unzstd.flush()).unwrap();
        }
    }
    while let Some(chunk) = gzip.chunk().await {
        gunzip.write_all(&chunk).unwrap();
    }
    let plain = world.ndjson(json!({"since": 0, "until": "now"})).open().await.text().await;
    assert_eq!(gunzip.finish().unwrap(), plain.as_bytes());
    assert_eq!(unzstd.into_inner(), plain.as_bytes());
}

#[tokio::test]
async fn http_1_0_gets_no_chunks_and_a_reset_for_an_abort() {
    let mut world = World::new(Backend::Embedded, 2).await;
    world.publish("partition=1&time_field=at", STORED).await;
    let mut socket = tokio::net::TcpStream::connect(&world.weir.address).await.unwrap();
    socket
        .write_all(
            b"GET /v2/events?offsets={\"1\":0}&filters=z>1&until=now HTTP/1.0\r\nAccept: application/x-ndjson\r\n\r\n",
        )
        .await
        .unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    assert!(response.ends_with(&format!("connection: close\r\n\r\n{SENT}\n")), "{response}");
    assert_eq!(world.weir.call("HEAD", "/v2/events").open().await.text().await, "");

    let mut socket = tokio::net::TcpStream::connect(&world.weir.address).await.unwrap();
    socket.write_all(b"POST /v2/events HTTP/1.0\r\n\r\n").await.unwrap();
    socket.read_u8().await.unwrap();
    world.weir.terminate().await;
    assert_eq!(
        socket.read_to_end(&mut Vec::new()).await.unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
}

#[tokio::test]
async fn metrics_count_what_was_sent() {
    let world = World::new(Backend::Embedded, 1).await;
    let mut reply = world.ndjson(json!({"limit": 3})).open().await;
    let metric = async |name| world.weir.metric(&[name, "\"events\""]).await;
    assert_eq!(metric("weir_subscriptions{").await, 1.0);
    world.publish("", numbered(0..3, 10)).await;
    let bytes = reply.rest().await.len();
    eventually("the response is counted as ended", async || {
        world.weir.try_metric(&["weir_subscriptions_ended_total", "\"events\""]).await == Some(1.0)
    })
    .await;
    assert_eq!(metric("weir_subscriptions{").await, 0.0);
    assert_eq!(metric("weir_events_sent_total").await, 3.0);
    assert_eq!(metric("weir_bytes_sent_total").await, bytes as f64);
    assert!(metric("weir_delivery_latency_seconds_count").await >= 1.0);
    assert!(metric("weir_ring_bytes").await > 0.0);

    let text = world.weir.call("GET", "/metrics").open().await.text().await;
    let manual = std::fs::read_to_string("docs/operations.md").unwrap();
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(text.contains(&format!("# HELP {name} ")), "{name} has no help");
        assert!(manual.contains(name), "{name} is not in the manual");
    }
}
