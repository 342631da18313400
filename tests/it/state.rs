//! Giving a stream a key, and the routes that need one. `state_oracle` checks the state itself.

use crate::support::*;

on_both_logs!(
    a_key_can_be_put_changed_and_removed,
    latest_skips_across_many_windows_of_the_state,
    a_look_up_finds_large_events_in_many_partitions,
    #[cfg(feature = "sql")]
    sql_has_a_table_of_the_current_events,
);

async fn put(world: &World, settings: Value) -> Value {
    world
        .weir
        .call("PUT", "/api/streams/events")
        .body(settings.to_string())
        .open()
        .await
        .json()
        .await
}

async fn latest_numbers(world: &World) -> Vec<Value> {
    column(&world.read(json!({"since": 0, "latest": true, "fields": ["n"]})).await.into())
}

async fn a_key_can_be_put_changed_and_removed(backend: Backend) {
    let mut world = World::new(backend, 2).await;
    let events = [
        json!({"n": 0, "id": 7, "shop": "a", "at": "2026-01-02T03:00:00Z"}),
        json!({"n": 1, "id": "7", "shop": "b", "at": "2026-01-02T04:00:00+02:00"}),
        json!({"n": 2, "id": 8, "shop": "b", "op": "d"}),
    ];
    world.publish("partition=0", lines(events)).await;
    let expect_no_key = async |world: &World| {
        for path in ["/v2/events?latest", "/v2/events?include=removals", "/v2/events/7"] {
            let call = world.weir.call("POST", path);
            call.expect_error(422, &["has no key", "[streams.events]"]).await;
        }
    };
    expect_no_key(&world).await;

    assert_eq!(put(&world, json!({"key": ["id"]})).await["state"]["key"], json!(["id"]));
    assert_eq!(latest_numbers(&world).await, [1, 2]);
    // Times compare as times.
    put(&world, json!({"version": "at", "deleted": "op=d"})).await;
    world.fail_over().await;
    assert_eq!(latest_numbers(&world).await, [0, 2]);
    assert_eq!(world.weir.get("/v2/events/7").await[0]["n"], 0);
    world.weir.call("GET", "/v2/events/8").expect_error(404, &["\"8\""]).await;

    let refused = json!({"partitions": 1, "key": ["shop"]}).to_string();
    assert_ne!(
        world.weir.call("PUT", "/api/streams/events").body(refused).send().await.status,
        200
    );
    assert_eq!(latest_numbers(&world).await, [0, 2]);

    world.weir.call("PUT", "/api/streams/events?key=[]").open().await;
    expect_no_key(&world).await;
    for (settings, problem) in [
        (json!({"key": ["event.offset"]}), "records do not have it"),
        (json!({"key": 5}), "neither a list of paths"),
        (json!({"key": ["id"], "deleted": "op"}), "deleted"),
    ] {
        let call = world.weir.call("PUT", "/api/streams/events").body(settings.to_string());
        call.expect_error(422, &[problem]).await;
    }
}

async fn latest_skips_across_many_windows_of_the_state(backend: Backend) {
    let world = World::configured(backend, 1, r#"key = ["id"]"#).await;
    // Only the very first event and the last thousand are current.
    let event = |n: u64| json!({"n": n, "id": if n == 0 { 1000 } else { n % 1000 }});
    world.publish("", lines((0..100_000).map(event))).await;
    assert_eq!(
        latest_numbers(&world).await,
        [0].into_iter().chain(99_000..100_000).collect::<Vec<_>>()
    );
}

async fn a_look_up_finds_large_events_in_many_partitions(backend: Backend) {
    let world = World::configured(backend, 5, r#"key = ["n", "name"]"#).await;
    // Each is larger than a look-up's fetch, and has more behind it.
    for name in ["a", "b", "c"] {
        let event = |n: u64| json!({"n": n, "name": name, "pad": "x".repeat(200_000)});
        world.publish("", lines((0..10).map(event))).await;
    }
    let found = world.weir.get("/v2/events/a?limit=10&fields=n").await;
    let mut numbers: Vec<_> = column(&found).iter().map(|n| n.as_u64().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..10), "{found}");
}

#[tokio::test]
async fn articles_are_looked_up_by_name_in_every_wiki() {
    let world = World::new(Backend::Embedded, 1).await;
    let article = |n: u64| {
        let name = if n.is_multiple_of(2) { "AC/DC live?" } else { "AC/DC_live?" };
        json!({"name": name, "identifier": n, "is_part_of": {"identifier": format!("w{}", n % 5)}, "event": {"type": "update"}})
    };
    let publish =
        world.weir.call("POST", "/api/streams/articles/events?partition=0&time_field=identifier");
    publish.body(lines((1..=10).map(article))).open().await;
    let found = async |query: &str| {
        column(
            &world.weir.get(&format!("/v2/articles/AC/DC_live%3F?fields=identifier&{query}")).await,
        )
    };
    assert_eq!(found("").await, [10, 9, 8]);
    assert_eq!(found("limit=10").await, [10, 9, 8, 7, 6]);
    assert_eq!(found("limit=1&filters=is_part_of.identifier=w1").await, [6]);

    let body =
        json!({"fields": ["name"], "filters": [{"field": "is_part_of.identifier", "value": "w2"}]});
    let call = world.weir.call("POST", "/v2/articles/AC%2FDC%20live%3F").body(body.to_string());
    assert_eq!(column(&call.open().await.json().await), ["AC/DC_live?"]);
    let get = |path: &str| world.weir.call("GET", &format!("/v2/articles/{path}"));
    get("AC/DC_live%3F?limit=11").expect_error(422, &["limit", "10"]).await;
    get("AC/DC_live%3F?filters=identifier=1").expect_error(404, &["matches the filters"]).await;
    get("AC/DC_live%3F?fields=nmae").expect_code(422, "unknown_field").await;
}

#[tokio::test]
async fn what_a_standing_filter_hides_is_no_part_of_the_state() {
    let lines_of_config = "key = [\"id\"]\nfilters = [\"is_public=true\"]";
    let world = World::configured(Backend::Embedded, 1, lines_of_config).await;
    let event = |n, id, is_public| json!({"n": n, "id": id, "is_public": is_public});
    world
        .publish("", lines([event(0, "a", true), event(1, "a", false), event(2, "b", false)]))
        .await;
    assert_eq!(latest_numbers(&world).await, [0]);
    let options = json!({"since": 0, "include": ["removals"], "filters": ["n=9"]});
    assert_eq!(sorted_places(&world.read(options).await), [(0, 0)]);
    world.weir.call("GET", "/v2/events/b").expect_error(404, &[]).await;
    world.weir.call("GET", "/api/streams/events/records/0/2").expect_error(404, &[]).await;
    world.ndjson(json!({"include": ["tombstones"]})).expect_error(422, &["standing filter"]).await;
}

#[cfg(feature = "sql")]
async fn sql_has_a_table_of_the_current_events(backend: Backend) {
    let world = World::configured(backend, 2, "key = [\"id\"]\ndeleted = \"n=5\"").await;
    let events = (0..6).map(|n| json!({"id": n % 3, "n": n, "parity": n % 2}));
    world.publish("key_field=id", lines(events)).await;
    world.weir.index("parity", None).await;
    for (sql, wanted) in [
        ("SELECT n FROM latest('events') ORDER BY n", json!([3, 4])),
        ("SELECT count(*) FROM LATEST('events')", json!([2])),
        // The condition must not bring back an earlier event of the key.
        ("SELECT n FROM latest('events') WHERE parity = 0", json!([4])),
        ("SELECT l.n FROM latest('events') l WHERE l.kafka_key = '0'", json!([3])),
        (
            "SELECT e.n FROM events e JOIN latest('events') l ON e.id = l.id WHERE e.n < l.n ORDER BY 1",
            json!([0, 1]),
        ),
    ] {
        assert_eq!(Value::from(column(&world.weir.rows(sql).await)), wanted, "{sql}");
    }
    world.weir.query("SELECT * FROM latest('nowhere')").expect_error(422, &["nowhere"]).await;
    let following = world.weir.query("SELECT * FROM latest('events') EMIT CHANGES");
    following.expect_error(422, &["latest"]).await;
}

#[tokio::test]
async fn answers_that_nobody_reads_take_bounded_memory() {
    let mut world = World::new(Backend::Embedded, 1).await;
    world.configure("memory.budget = \"128MiB\"\nstreams.events.key = [\"n\", \"name\"]").await;
    let large = (0..3).map(|n| json!({"n": n, "name": "large", "pad": "x".repeat(7 << 20)}));
    world.publish("", lines(large.chain([json!({"n": 0, "name": "small"})]))).await;
    let look_up = || world.weir.call("GET", "/v2/events/large");
    let unread = look_up().open().await;
    look_up().expect_error(503, &["memory budget"]).await;
    assert_eq!(world.weir.get("/v2/events/small").await[0]["name"], "small");
    drop(unread);
    eventually("there is room again", async || look_up().send().await.status == 200).await;
}
