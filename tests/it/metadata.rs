//! The metadata routes at their edges.

use crate::support::*;

on_both_logs!(opaque_records_are_counted_and_cause_no_error, an_application_keeps_its_own_json);

async fn opaque_records_are_counted_and_cause_no_error(backend: Backend) {
    let mut world = World::new(backend, 2).await;
    let empty = world.weir.about("stats").await;
    assert_eq!((&empty["records"], &empty["first_time"]), (&json!(0), &Value::Null));
    world.append_raw(0, &[b"\x00\x01\xFF", b"{\"cut", b""]).await;
    assert_eq!(world.weir.about("fields").await["fields"], json!([]));
    world.publish("partition=0&time_field=at", r#"{"at": 5.50, "n": 1}{"at": 6}{"at": 7}"#).await;
    world.make_holes(1).await;

    let stats = &world.weir.about("stats").await["partitions"]["0"];
    assert_eq!([&stats["records"], &stats["bytes"], &stats["opaque"]], [6, 46, 3]);
    let event = world.weir.call("GET", "/api/streams/events/events/0/3").open().await.text().await;
    let tagged = r#"{"at":5.50,"n":1,"event":{"partition":0,"offset":3,"date_published":"1970-01-01T00:00:05.500Z"}}"#;
    assert_eq!(
        event,
        format!(
            "{{\"event\":{tagged},\"head\":{{\"0\":3}},\"tail\":{{\"0\":4}},\"record_lag\":0}}\n"
        )
    );
    let page = world.weir.about("events?limit=1").await;
    assert_eq!(sorted_places(page["events"].as_array().unwrap()), [(0, 3)]);

    world.expire(0, 5).await;
    let next =
        world.weir.about(&format!("events?limit=1&page={}", page["next"].as_str().unwrap())).await;
    assert_eq!(
        (place(&next["events"][0]), &next["gaps"]),
        ((0, 5), &json!([{"partition": 0, "reason": "expired", "from": 4, "to": 5}]))
    );
    assert_eq!(world.weir.about("fields?to={\"1\":0}").await["fields"][0]["min"], 7);
    world.append_raw(0, &[b"\xFF"]).await;
    for (route, status, piece) in [
        ("events/0/3", 404, "starts at 5"),
        ("events/0/6", 404, "opaque"),
        ("events/0/6/similar", 404, "opaque"),
        ("events/9/0", 404, "0 to 1"),
        ("events/0/x", 422, "offset"),
        ("events?page=abc", 422, "page"),
        ("events?order=size", 422, "offset or time"),
        ("events?step=0", 422, "step"),
        ("events?limit=10001", 422, "10000"),
        ("stats?interval=5", 422, "1h"),
        ("stats?snice=-1h", 422, "since"),
        ("stats?from=3", 422, "from"),
        ("cut", 422, "time"),
        ("sources", 422, "source_field"),
    ] {
        world
            .weir
            .call("GET", &format!("/api/streams/events/{route}"))
            .expect_error(status, &[piece])
            .await;
    }
}

async fn an_application_keeps_its_own_json(backend: Backend) {
    let mut world = World::with(
        backend,
        1,
        &[("WEIR_LIMITS_METADATA_KEYS", "2"), ("WEIR_LIMITS_METADATA", "1 KiB")],
    )
    .await;
    let path = |key: &str| format!("/api/streams/events/metadata/{key}");
    let value = "{ \"z\": 1.50,\n  \"a\": [12345678901234567890123] }";
    for (key, value) in [("..%2F%C3%A9%20x", "1"), ("..%2F%C3%A9%20x", value), ("second", "null")] {
        world.weir.call("PUT", &path(key)).body(value).open().await;
    }
    world
        .weir
        .call("PUT", &path("third"))
        .body("3")
        .expect_error(422, &["limits.metadata_keys"])
        .await;
    world
        .weir
        .call("PUT", &path("second"))
        .body(json!("x".repeat(1024)).to_string())
        .expect_error(413, &["limits.metadata"])
        .await;
    world.weir.call("PUT", &path("second")).body("{").expect_error(400, &["malformed"]).await;
    world.weir.call("DELETE", &path("second")).open().await;
    world.fail_over().await;
    assert_eq!(world.weir.call("GET", &path("..%2F%C3%A9%20x")).open().await.text().await, value);
    world.weir.call("GET", &path("second")).expect_error(404, &["second"]).await;
    assert_eq!(world.weir.about("stats").await["records"], 0);
}

#[tokio::test]
async fn a_source_field_can_be_given_later_and_is_kept() {
    let mut world = World::new(Backend::Embedded, 1).await;
    world.publish("", r#"{"by": 1}{"by": 1.0}{"by": "x"}{}"#).await;
    world.weir.about("stats").await;
    world.weir.call("PUT", "/api/streams/events").body(r#"{"source_field": "by"}"#).open().await;
    world.restart().await;
    let answer = world.weir.about("sources").await;
    let shares: Vec<_> = answer["sources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|source| json!([source["source"], source["share"]]))
        .collect();
    assert_eq!(
        json!([answer["field"], shares, answer["unattributed"]]),
        json!(["by", [[1, 0.5], ["x", 0.25]], {"records": 1, "bytes": 2}])
    );
    assert_eq!(
        world.weir.get("/api/streams/articles/sources").await["field"],
        "is_part_of.identifier"
    );
}

/// What users have stored must open in every later release, so these bytes never change.
#[tokio::test]
async fn local_metadata_of_format_1_opens() {
    let mut world = World::new(Backend::Embedded, 1).await;
    let folder = world.dir.path().join("metadata/_weir.meta.events");
    std::fs::create_dir_all(&folder).unwrap();
    for (file, content) in [
        ("b5dbfa1b8a7a1e4ae1d63ac3c0a1a000.entry", "1\n\"application/note\"\n{\"kept\": true}"),
        (
            "b5dbfa1b8a7a1e4ae1d63ac3c0a1a001.entry",
            "1\n\"index/0000000000000001\"\n{\"field\":\"a.b\",\"transformerFunction\":\"UPPER($field)\"}",
        ),
        ("b5dbfa1b8a7a1e4ae1d63ac3c0a1a002.entry", "1\n\"source_field\"\n\"by\""),
        ("b5dbfa1b8a7a1e4ae1d63ac3c0a1a003.entry", "2\nfrom a later release"),
    ] {
        std::fs::write(folder.join(file), content).unwrap();
    }
    world.restart().await;
    assert_eq!(world.weir.get("/api/streams/events/metadata/note").await, json!({"kept": true}));
    assert_eq!(world.weir.get("/api/index").await[0]["transformerFunction"], "UPPER($field)");
    assert_eq!(world.weir.about("sources").await["field"], "by");
    assert!(
        world.weir.log().contains("is ignored") && std::fs::read_dir(&folder).unwrap().count() == 4
    );
}

#[tokio::test]
async fn the_window_of_similar_events_holds_the_latest_whatever_their_partition() {
    let world = World::with(Backend::Embedded, 3, &[("WEIR_SIDECAR_SIMILAR_WINDOW", "100")]).await;
    world
        .publish("partition=0&time_field=at", lines((0..900).map(|n| json!({"at": 1000 + n}))))
        .await;
    world.publish("partition=1", lines((0..60).map(|n| json!({"n": n % 59})))).await;
    let answer = world.weir.about("events/1/59/similar").await;
    assert_eq!(answer["window"]["from"], json!({"0": 860, "1": 0, "2": 0}));
    assert_eq!([&answer["similar"][0]["partition"], &answer["similar"][0]["offset"]], [1, 0]);
}

#[tokio::test]
async fn unbounded_keys_crowd_out_no_other_field_and_go_with_their_records() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", lines((0..1500).map(|n| json!({"by": {format!("k{n}"): {"x": 1}}})))).await;
    world.publish("", r#"{"by": {"real": 1}, "late": 9007199254740993}"#).await;
    let fields = world.weir.about("fields").await["fields"].take();
    assert_eq!(
        (fields.as_array().unwrap().len(), &fields[200]["quantiles"]["p50"]),
        (201, &json!(9007199254740993u64))
    );
    world.expire(0, 1500).await;
    let answer = world.weir.about("fields").await;
    assert_eq!(
        (&answer["fields"][0]["path"], &answer["truncated"]),
        (&json!("by.real"), &json!(false))
    );
}
