//! A client gets every event, or is told exactly what it missed.

use crate::support::*;

on_both_logs!(
    expired_offsets_are_reported_every_way,
    a_time_before_the_oldest_record_kept_is_a_gap,
    an_offset_ahead_is_quiet_until_the_log_gets_there,
    a_cursor_from_before_the_topic_was_recreated_is_a_gap,
    a_gap_in_mid_response_is_an_event_or_an_abort,
);

async fn expired_offsets_are_reported_every_way(backend: Backend) {
    let world = World::new(backend, 1).await;
    world.publish("", numbered(0..101, 0)).await;
    world.expire(0, 100).await;
    let gaps = json!([{"partition": 0, "reason": "expired", "from": 5, "to": 100}]);

    let mut reply = world.browser(r#"offsets={"0":5}"#).open().await;
    assert_eq!(
        (reply.header("weir-gap-count"), reply.json_header("weir-gaps")),
        ("1", gaps.clone())
    );
    assert_eq!(reply.json_header("weir-start-offsets"), json!({"0": 100}));
    let (before_told, told) = (reply.expect("position").await, reply.expect("gap").await);
    assert_eq!((&told.data, &reply.comments), (&gaps, &vec![format!(": gap {gaps}")]));
    assert_eq!(place(&reply.events(1).await[0]), (0, 100));

    assert_eq!(
        world.sse(json!({"cursor": before_told.id})).open().await.json_header("weir-gaps"),
        gaps
    );
    world.sse(json!({"cursor": told.id, "strict": true})).open().await;
    world
        .sse(json!({"offsets": {"0": 5}, "strict": true}))
        .expect_error(409, &["expired", "100"])
        .await;
    assert_eq!(world.weir.metric(&["weir_gaps_total", "expired"]).await, 3.0);
}

async fn a_time_before_the_oldest_record_kept_is_a_gap(backend: Backend) {
    let world = World::new(backend, 2).await;
    world
        .publish("time_field=at", r#"{"at":10} {"at":10} {"at":20} {"at":20} {"at":30} {"at":30}"#)
        .await;
    world.expire(1, 1).await;
    let reply = world.sse(json!({"since": 5})).open().await;
    assert_eq!(
        reply.json_header("weir-gaps"),
        json!([{"partition": 1, "reason": "expired", "from": null, "to": 1}])
    );
    assert_eq!(world.read(json!({"since": 20, "strict": true})).await.len(), 4);

    world.expire(1, 3).await;
    assert_eq!(world.sse(json!({"since": 20})).open().await.json_header("weir-gaps")[0]["to"], 3);
    world.sse(json!({"since": "now", "strict": true})).open().await;
}

async fn an_offset_ahead_is_quiet_until_the_log_gets_there(backend: Backend) {
    let world = World::new(backend, 12).await;
    let offsets: serde_json::Map<_, _> =
        (0..12).map(|partition| (partition.to_string(), json!(2))).collect();
    let mut reply = world.sse(json!({"offsets": offsets})).open().await;
    assert_eq!(
        (reply.header("weir-gap-count"), reply.json_header("weir-gaps").as_array().unwrap().len()),
        ("12", 10)
    );
    assert_eq!(
        reply.json_header("weir-gaps")[0],
        json!({"partition": 0, "reason": "ahead", "from": 0, "to": 2})
    );
    world.publish("partition=3", numbered(0..3, 0)).await;
    let first = reply.expect("message").await;
    assert_eq!(place(&first.data), (3, 2));
    assert_eq!(
        world.sse(json!({"cursor": first.id})).open().await.json_header("weir-start-offsets")["4"],
        2
    );
}

async fn a_cursor_from_before_the_topic_was_recreated_is_a_gap(backend: Backend) {
    let world = World::new(backend, 1).await;
    world.publish("", numbered(0..2, 0)).await;
    let mut connected = world.ndjson(json!({})).open().await;
    let id = world.browser("").open().await.expect("position").await.id;
    world.recreate(1).await;
    world.publish("", numbered(10..15, 0)).await;

    let mut resumed = world.browser("").header("last-event-id", &id).open().await;
    assert_eq!(
        resumed.await_frame("gap").await.data,
        json!([{"partition": 0, "reason": "recreated", "from": null, "to": 0}])
    );
    assert_eq!(resumed.events(5).await[0]["n"], 10);
    world.sse(json!({"cursor": id, "strict": true})).expect_error(409, &["recreated"]).await;
    connected.rest().await;
    assert!(connected.was_aborted);
}

async fn a_gap_in_mid_response_is_an_event_or_an_abort(backend: Backend) {
    let world = World::with(backend, 1, &[("WEIR_MEMORY_RING", "64 KiB")]).await;
    // Far more than sockets and readers can hold, so the clients are still behind when it expires.
    for batch in 0..8 {
        world.publish("", numbered(batch * 100..(batch + 1) * 100, 100_000)).await;
    }
    let mut told = world.browser("since=0").open().await;
    let mut aborted = [
        world.ndjson(json!({"since": 0})).open().await,
        world.browser("since=0&strict=true").open().await,
    ];
    let mut next = told.events(1).await.len() as u64;
    world.expire(0, 790).await;

    let gap = loop {
        match told.frame().await.unwrap() {
            frame if frame.name == "gap" => break frame.data,
            frame => assert_eq!(frame.data["n"], next),
        }
        next += 1;
    };
    assert_eq!(gap, json!([{"partition": 0, "reason": "expired", "from": next, "to": 790}]));
    assert_eq!(told.events(1).await[0]["n"], 790);

    for reply in &mut aborted {
        let mut next = 0;
        while let Some(frame) = reply.frame().await {
            if frame.name != "position" {
                assert_eq!(frame.data["n"], next);
                next += 1;
            }
        }
        assert!(reply.was_aborted && next < 790);
    }
}
