//! What clients and queries see when the log is recreated, truncated, damaged or out of reach.

#[cfg(feature = "sql")]
mod own_cluster;

use crate::support::*;

on_both_logs!(connected_clients_get_each_event_of_a_recreated_topic_once);

/// Leaves `{"n": 100}` to `{"n": 109}` in the new topic.
async fn recreate_and_refill(world: &World) {
    let events = numbered(100..110, 0);
    let Some(topic) = &world.topic else {
        world.recreate(1).await;
        return world.publish("", events).await;
    };
    // weir's readers wake up to a topic in which their old offsets are valid.
    world.weir.signal("-STOP");
    topic.delete().await;
    topic.create(1).await;
    let producer = cluster::client_config().create().unwrap();
    for event in events.lines() {
        topic.produce(&producer, 0, Some(event.as_bytes())).await;
    }
    world.weir.signal("-CONT");
}

async fn connected_clients_get_each_event_of_a_recreated_topic_once(backend: Backend) {
    let world = World::new(backend, 1).await;
    world.publish("", numbered(0..5, 0)).await;
    let mut ndjson = world.ndjson(json!({"since": 0, "identity": "any"})).open().await;
    let identity = ndjson.header("weir-identity").to_owned();
    ndjson.events(5).await;
    let mut sse = world.browser("since=0").open().await;
    sse.events(4).await;
    let mut cursor = sse.await_frame("message").await.id;

    recreate_and_refill(&world).await;
    let gaps = json!([{"partition": 0, "reason": "recreated", "from": null, "to": 0}]);
    let new_numbers: Vec<_> = (100..110).map(|n| json!(n)).collect();

    // The response may end or go on. Either way the gap comes first, and each event once.
    let mut received = Vec::new();
    let follow = async {
        while received.last() != new_numbers.last() {
            let Some(frame) = sse.frame().await else {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                sse = world.browser("since=0").header("last-event-id", &cursor).open().await;
                continue;
            };
            cursor = frame.id;
            match frame.name.as_str() {
                "message" => received.push(frame.data["n"].clone()),
                "gap" => received.push(frame.data),
                _ => {}
            }
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, follow).await;
    assert!(outcome.is_ok(), "the SSE client has only {received:?}");
    assert_eq!(received.split_first(), Some((&gaps, &new_numbers[..])));

    let rest = tokio::time::timeout(PATIENCE, ndjson.rest()).await.expect("it was not aborted");
    assert!(ndjson.was_aborted && rest.trim().is_empty(), "{rest}");
    let resume = |identity: &str, offset: u64, strict: bool| {
        world.ndjson(json!({"identity": identity, "offsets": {"0": offset}, "strict": strict, "until": "now"}))
    };
    resume(&identity, 5, true).expect_error(409, &["recreated"]).await;
    let resumed = resume(&identity, 5, false).open().await;
    assert_eq!(resumed.json_header("weir-gaps"), gaps);
    assert_eq!(resumed.json_header("weir-start-offsets"), json!({"0": 0}));
    let new_identity = resumed.header("weir-identity").to_owned();
    let numbers: Vec<_> =
        resumed.all_events().await.iter().map(|event| event["n"].clone()).collect();
    assert_eq!(numbers, new_numbers);
    assert!(resume(&new_identity, 10, true).open().await.all_events().await.is_empty());

    world
        .ndjson(json!({"identity": new_identity, "cursor": cursor}))
        .expect_error(422, &["identity"])
        .await;
}
