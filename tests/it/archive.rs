//! Streams resume from the archive as they would from the log.

use crate::support::*;

on_both_logs!(
    a_replay_is_the_same_after_the_log_has_lost_its_records,
    a_client_goes_from_the_archive_to_the_log_to_live,
    times_are_found_in_the_archive,
    what_expired_before_it_was_archived_is_a_gap,
    a_recreated_topic_gets_a_table_of_its_own,
);

const DAY: u64 = 86_400;

/// Each partition's bytes, as SSE without the ids, which depend on how partitions interleave.
async fn bytes_by_part(world: &World) -> Vec<String> {
    let mut texts = Vec::new();
    for part in [0, 3, 6] {
        let options = json!({"parts": [part], "offsets": {"0": 0, "1": 0, "2": 0}, "until": "now", "strict": true});
        texts.push(world.sse(options.clone()).open().await.text().await);
        texts.push(world.ndjson(options).open().await.text().await);
    }
    texts
}

async fn a_replay_is_the_same_after_the_log_has_lost_its_records(backend: Backend) {
    let mut world = Archived::new(backend, 3).await;
    let mut random = fastrand::Rng::with_seed(seed());
    for round in 0..3 {
        // Days in no order, so that each partition's rows are spread over files.
        let event = |n: u64| {
            let (at, pad) =
                (1_700_000_000 + random.u64(0..5 * DAY), "é".repeat(random.usize(0..4000)));
            format!("{{ \"n\": {n}.0e0, \"at\":{at},\"pad\":\"{pad}\\u2028\" }}\n")
        };
        world
            .publish(
                "time_field=at&key_field=n",
                (round * 700..(round + 1) * 700).map(event).collect::<String>(),
            )
            .await;
        world.make_holes(round as u32).await;
        world.weir.until_archived().await;
    }
    world.append_raw(1, &[b"\xff\x00", b"", b"[1]", br#"{"last": true}"#]).await;
    let before = bytes_by_part(&world).await;
    assert_eq!(
        before.iter().skip(1).step_by(2).map(|text| text.lines().count()).sum::<usize>(),
        2101
    );

    world.archive_and_expire().await;
    assert!(bytes_by_part(&world).await == before);
    world.fail_over().await;
    assert!(bytes_by_part(&world).await == before);
    assert!(world.weir.metric(&["weir_archive_read_bytes_total"]).await > 0.0);
}

async fn a_client_goes_from_the_archive_to_the_log_to_live(backend: Backend) {
    let world = Archived::new(backend, 2).await;
    world.publish("", numbered(0..3000, 4000)).await;
    let mut first = world.sse(json!({"since": 0, "limit": 10})).open().await;
    let (mut events, mut cursor) = (Vec::new(), String::new());
    while let Some(frame) = first.frame().await {
        events.push(frame.data);
        cursor = frame.id;
    }
    world.archive_and_expire().await;
    world.publish("", numbered(3000..6000, 4000)).await;

    let mut reply = world.ndjson(json!({"cursor": cursor, "strict": true})).open().await;
    events.extend(reply.events(500).await);
    // Retention moves on while the client is still in the archive.
    world.archive_and_expire().await;
    world.publish("", numbered(6000..6100, 0)).await;
    events.extend(reply.events(5590).await);
    world.publish("", numbered(6100..6102, 0)).await;
    events.extend(reply.events(2).await);
    for partition in 0..2 {
        let offsets =
            events.iter().map(place).filter(|place| place.0 == partition).map(|place| place.1);
        assert_eq!(offsets.collect::<Vec<_>>(), (0..3051).collect::<Vec<_>>());
    }
}

async fn times_are_found_in_the_archive(backend: Backend) {
    let world = Archived::new(backend, 1).await;
    world
        .publish("time_field=at", lines([10, 3 * DAY, 20, 4 * DAY].map(|at| json!({"at": at}))))
        .await;
    world.archive_and_expire().await;
    world.publish("time_field=at", lines([30, 5 * DAY].map(|at| json!({"at": at})))).await;
    for (since, until, wanted) in [
        (0, 9 * DAY, 0..6),
        (15, 4 * DAY, 1..3),
        (3 * DAY + 1, 5 * DAY, 3..5),
        (40, 9 * DAY, 1..6),
        (4 * DAY + 1, 9 * DAY, 5..6),
    ] {
        let events = world
            .ndjson(json!({"since": since, "until": until, "strict": true}))
            .open()
            .await
            .all_events()
            .await;
        assert_eq!(
            events.iter().map(|event| place(event).1).collect::<Vec<_>>(),
            wanted.collect::<Vec<_>>(),
            "since {since}"
        );
    }
    assert_eq!(world.weir.about("cut?time=15").await["cut"], json!({"0": 1}));
}

async fn what_expired_before_it_was_archived_is_a_gap(backend: Backend) {
    let mut world = Archived::new(backend, 1).await;
    let stamped =
        |numbers: std::ops::Range<u64>| lines(numbers.map(|n| json!({"n": n, "at": 100 + n})));
    world.publish("time_field=at", stamped(0..10)).await;
    world.weir.until_archived().await;
    world.pause().await;
    world.publish("time_field=at", stamped(10..30)).await;
    world.expire(0, 20).await;
    world.resume().await;
    world.archive_and_expire().await;
    assert_eq!(world.weir.metric(&["weir_archive_lost_records_total"]).await, 10.0);

    let hole = json!([{"partition": 0, "reason": "expired", "from": 10, "to": 20}]);
    let mut browser = world.browser(r#"offsets={"0":0}"#).open().await;
    assert_eq!(browser.events(10).await[9]["n"], 9);
    assert_eq!(browser.await_frame("gap").await.data, hole);
    assert_eq!(browser.events(1).await[0]["n"], 20);

    // Without control events the hole is told at once, or this client would never get over it.
    let filters = [json!({"field": "n", "value": [0, 25]})];
    let reply =
        world.ndjson(json!({"offsets": {"0": 1}, "until": "now", "filters": filters})).open().await;
    assert_eq!(reply.json_header("weir-gaps"), hole);
    assert_eq!(sorted_places(&reply.all_events().await), [(0, 25)]);

    world.sse(json!({"offsets": {"0": 0}, "strict": true})).expect_error(409, &["expired"]).await;
    assert_eq!(
        world
            .ndjson(json!({"since": 0, "until": 105, "strict": true}))
            .open()
            .await
            .all_events()
            .await
            .len(),
        5
    );
    let changes =
        json!({"set": "MERGED", "sql": "SELECT n FROM events WHERE ROWOFFSET >= 8 EMIT CHANGES"});
    world
        .weir
        .call("POST", "/api/query")
        .body(changes.to_string())
        .expect_error(422, &["from 10 to before 20"])
        .await;
    let gaps = world.sse(json!({"since": 115})).open().await.json_header("weir-gaps");
    assert_eq!(gaps, json!([{"partition": 0, "reason": "expired", "from": null, "to": 20}]));
    assert_eq!(
        world.weir.rows_in("COLD", "SELECT count(*) AS n FROM events").await.0,
        json!([{"n": 20}])
    );
}

async fn a_recreated_topic_gets_a_table_of_its_own(backend: Backend) {
    let world = Archived::new(backend, 1).await;
    world.publish("", numbered(0..50, 0)).await;
    let cursor = world.sse(json!({"since": 0})).open().await.expect("message").await.id;
    world.weir.until_archived().await;
    world.recreate(1).await;
    world.publish("", numbered(100..105, 0)).await;
    world.archive_and_expire().await;

    let reply = world.ndjson(json!({"cursor": cursor, "until": "now"})).open().await;
    assert_eq!(
        reply.json_header("weir-gaps"),
        json!([{"partition": 0, "reason": "recreated", "from": null, "to": 0}])
    );
    assert_eq!(
        reply.all_events().await.iter().map(|event| event["n"].clone()).collect::<Vec<_>>(),
        [100, 101, 102, 103, 104]
    );
    assert_eq!(
        column(&world.weir.rows_in("MERGED", "SELECT n FROM events").await.0),
        [100, 101, 102, 103, 104]
    );
    assert_eq!(world.weir.entry().await["archive"]["table"], "weir.events");
}

#[tokio::test]
async fn a_long_replay_from_the_archive_stays_within_the_memory_budget() {
    let mut world = Archived::new(Backend::Embedded, 4).await;
    for round in 0..16 {
        world.publish("", numbered(round * 500..(round + 1) * 500, 50_000)).await;
    }
    world.archive_and_expire().await;
    world.set("WEIR_MEMORY_BUDGET", "64MiB");
    world.pause().await;
    let mut reply = world.ndjson(json!({"since": 0, "until": "now"})).open().await;
    let (mut lines, before, mut most) = (0, world.weir.resident_mib(), 0);
    while let Some(chunk) = reply.chunk().await {
        let earlier = lines / 1000;
        lines += memchr::memchr_iter(b'\n', &chunk).count();
        if lines / 1000 > earlier {
            most = most.max(world.weir.resident_mib());
        }
    }
    assert_eq!(lines, 8000);
    assert!(most < before + 150, "400 MB took memory from {before} to {most} MiB");
}
