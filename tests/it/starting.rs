//! Where a response starts and ends.

use crate::support::*;

on_both_logs!(
    offsets_are_inclusive_and_need_no_parts,
    every_partition_is_in_exactly_one_part,
    no_partition_changes_part_when_the_topic_grows,
    since_starts_at_the_first_record_stamped_that_late,
    each_way_to_start_beats_the_next,
    wikimedias_example_request_works_as_it_stands,
    a_cursor_covers_partitions_that_stayed_quiet,
    an_event_source_that_drops_before_any_event_misses_nothing,
    another_replica_continues_with_the_sixth_event,
    a_new_partition_is_read_from_its_start,
    until_ends_at_a_cut_that_its_cursor_continues_from,
);

fn stamped(seconds: &[u64]) -> String {
    seconds.iter().map(|at| format!("{{\"at\":{at}}}\n")).collect()
}

async fn offsets_are_inclusive_and_need_no_parts(backend: Backend) {
    let world = World::new(backend, 3).await;
    world.publish("", numbered(0..9, 0)).await;
    let mut reply = world.ndjson(json!({"offsets": {"1": 1, "77": 5}})).open().await;
    assert_eq!(reply.json_header("weir-start-offsets"), json!({"0": 3, "1": 1, "2": 3}));
    assert_eq!(sorted_places(&reply.events(2).await), [(1, 1), (1, 2)]);
    world.publish("partition=2", "{}").await;
    assert_eq!(place(&reply.events(1).await[0]), (2, 3));
    assert_eq!(
        sorted_places(&world.read(json!({"parts": [0], "offsets": {"0": 2, "1": 0}})).await),
        [(0, 2)]
    );
}

async fn every_partition_is_in_exactly_one_part(backend: Backend) {
    for count in [3, 12, 55] {
        let world = World::new(backend, count as u32).await;
        world.publish("", numbered(0..count, 0)).await;
        for part in 0..10 {
            let expected: Vec<_> = (0..count)
                .filter(|partition| 10 * partition / count == part)
                .map(|partition| (partition, 0))
                .collect();
            assert_eq!(
                sorted_places(&world.read(json!({"parts": [part], "since": 0})).await),
                expected
            );
        }
    }
}

async fn no_partition_changes_part_when_the_topic_grows(backend: Backend) {
    let mut world = World::new(backend, 2).await;
    let cursor = world.browser("parts=5").open().await.expect("position").await.id;
    world.grow(16).await;
    world.restart().await;
    world.publish("", numbered(0..16, 0)).await;
    let expected = [(1, 0), (5, 0), (15, 0)];
    assert_eq!(sorted_places(&world.read(json!({"parts": [5], "since": 0})).await), expected);
    world.fail_over().await;
    assert_eq!(sorted_places(&world.read(json!({"parts": [5], "cursor": cursor})).await), expected);
}

async fn since_starts_at_the_first_record_stamped_that_late(backend: Backend) {
    let world = World::new(backend, 2).await;
    world.publish("partition=0&time_field=at", stamped(&[10, 30, 20])).await;
    world.publish("partition=1&time_field=at", stamped(&[5])).await;
    let events = world.read(json!({"since": 15})).await;
    assert_eq!(events.iter().map(|event| &event["at"]).collect::<Vec<_>>(), [30, 20]);
    assert_eq!(world.read(json!({"since": "1970-01-01 00:00:10"})).await.len(), 3);
    assert_eq!(
        world.sse(json!({"since": "-1h"})).open().await.json_header("weir-start-offsets"),
        json!({"0": 3, "1": 1})
    );
}

async fn each_way_to_start_beats_the_next(backend: Backend) {
    let world = World::new(backend, 3).await;
    let zero = world.browser("").open().await.expect("position").await.id;
    world.publish("time_field=at", stamped(&[10, 10, 10, 20, 20, 20, 30, 30, 30])).await;
    let end = world.browser("").open().await.expect("position").await.id;
    let start = async |call: Call| call.open().await.json_header("weir-start-offsets");

    let mut options =
        json!({"offsets": {"0": 0}, "since_per_partition": {"0": 30, "1": 20}, "since": 30});
    assert_eq!(start(world.sse(options.clone())).await, json!({"0": 0, "1": 1, "2": 2}));
    assert_eq!(
        start(world.sse(json!({"since": {"1": 20}}))).await,
        json!({"0": 3, "1": 1, "2": 3})
    );
    options["cursor"] = json!(end);
    assert_eq!(start(world.sse(options.clone())).await, json!({"0": 3, "1": 3, "2": 3}));
    assert_eq!(
        start(world.sse(options).header("last-event-id", &zero)).await,
        json!({"0": 0, "1": 0, "2": 0})
    );
    assert_eq!(
        start(world.browser("since=10").body(r#"{"since": 30}"#)).await,
        json!({"0": 2, "1": 2, "2": 2})
    );
}

async fn wikimedias_example_request_works_as_it_stands(backend: Backend) {
    let world = World::new(backend, 50).await;
    let request = json!({
        "parts": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], "offsets": {"55": 200, "48": 1232},
        "since": {"55": 123123123123123u64, "88": 123123213213211u64},
        "fields": ["name", "identifier"], "filters": [{"field": "in_language.identifier", "value": "en"}],
    });
    let mut reply = world.sse(request).open().await;
    let article = |name, language| json!({"name": name, "identifier": 1, "url": "u", "in_language": {"identifier": language}});
    world
        .publish("partition=7", json!([article("Hund", "de"), article("Dog", "en")]).to_string())
        .await;
    let event = reply.expect("message").await.data;
    assert_eq!(
        event.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["name", "identifier", "event"]
    );
    assert_eq!((&event["name"], place(&event)), (&json!("Dog"), (7, 1)));
}

async fn a_cursor_covers_partitions_that_stayed_quiet(backend: Backend) {
    let world = World::new(backend, 2).await;
    let mut first = world.sse(json!({})).open().await;
    world.publish("partition=0", "{}").await;
    let id = first.expect("message").await.id;
    drop(first);
    world.publish("partition=0", "{}").await;
    world.publish("partition=1", "{}").await;
    let resumed = world.sse(json!({"until": "now"})).header("last-event-id", &id).open().await;
    assert_eq!(sorted_places(&resumed.all_events().await), [(0, 1), (1, 0)]);
}

async fn an_event_source_that_drops_before_any_event_misses_nothing(backend: Backend) {
    let world = World::new(backend, 2).await;
    let id = world.browser("").open().await.expect("position").await.id;
    world.publish("partition=1", "{}").await;
    let mut resumed = world.browser("").header("last-event-id", &id).open().await;
    assert_eq!(place(&resumed.events(1).await[0]), (1, 0));
}

async fn another_replica_continues_with_the_sixth_event(backend: Backend) {
    let mut world = World::new(backend, 1).await;
    world.publish("", numbered(0..9, 0)).await;
    let mut first = world.sse(json!({"since": 0})).open().await;
    first.events(4).await;
    let id = first.expect("message").await.id;
    world.fail_over().await;
    assert_eq!(
        world.sse(json!({})).header("last-event-id", &id).open().await.expect("message").await.data
            ["n"],
        5
    );
}

async fn a_new_partition_is_read_from_its_start(backend: Backend) {
    let world = World::new(backend, 1).await;
    let id = world.browser("").open().await.expect("position").await.id;
    let mut connected = world.ndjson(json!({})).open().await;
    world.grow(3).await;
    world.publish("partition=2", numbered(0..2, 0)).await;
    world.publish("partition=0", "{}").await;
    let expected = [(0, 0), (2, 0), (2, 1)];
    assert_eq!(sorted_places(&connected.events(3).await), expected);
    assert_eq!(sorted_places(&world.read(json!({"cursor": id})).await), expected);
}

async fn until_ends_at_a_cut_that_its_cursor_continues_from(backend: Backend) {
    let mut world = World::new(backend, 2).await;
    world.publish("time_field=at", stamped(&[10, 10, 20, 30, 30, 40])).await;
    for _from_ring_then_from_replay in 0..2 {
        let mut reply = world.browser("since=0&until=30").open().await;
        assert_eq!(sorted_places(&reply.events(3).await), [(0, 0), (0, 1), (1, 0)]);
        let end = reply.expect("end").await;
        assert_eq!(
            sorted_places(&world.read(json!({"cursor": end.id})).await),
            [(0, 2), (1, 1), (1, 2)]
        );
        assert!(world.read(json!({})).await.is_empty());
        assert!(world.read(json!({"since": 0, "filters": ["at=1"]})).await.is_empty());
        world.restart().await;
    }
}
