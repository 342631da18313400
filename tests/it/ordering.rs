//! `order`, `last`, `format`, and the filters beyond plain comparisons, as requests give them.

use crate::support::*;

on_both_logs!(
    order_merges_the_backlog_by_time_and_last_takes_its_end,
    last_says_how_far_it_looked_back,
    late_records_with_old_timestamps_do_not_end_the_search_for_last,
    live_clients_with_groups_and_searches_each_get_their_own,
);

fn numbers(events: &[Value]) -> Vec<u64> {
    events.iter().map(|event| event["n"].as_u64().unwrap()).collect()
}

/// Event `n` has the `n`th timestamp, and lies in a random one of five partitions. Some are busier.
async fn publish_scattered(world: &World, count: u64, bytes: usize) {
    let mut random = fastrand::Rng::with_seed(seed());
    let mut partitions = vec![Vec::new(); 5];
    for n in 0..count {
        let event =
            json!({"n": n, "at": 1_700_000_000_000 + n, "tenth": n % 10, "pad": "x".repeat(bytes)});
        partitions[random.usize(..5).min(random.usize(..5))].push(event);
    }
    for (partition, events) in partitions.into_iter().enumerate() {
        world.publish(&format!("partition={partition}&time_field=at"), lines(events)).await;
    }
}

async fn order_merges_the_backlog_by_time_and_last_takes_its_end(backend: Backend) {
    let world = World::new(backend, 6).await;
    // Far more than one read of a partition takes.
    publish_scattered(&world, 10_000, 3000).await;
    let read = async |options: Value| numbers(&world.read(options).await);
    assert!(read(json!({"since": 0, "order": "time"})).await.into_iter().eq(0..10_000));
    assert!(read(json!({"last": 700})).await.into_iter().eq(9300..10_000));
    assert!(read(json!({"last": 20_000, "fields": ["n"]})).await.into_iter().eq(0..10_000));
    assert_eq!(read(json!({"last": 5, "since": 1_700_000_009_998u64})).await, [9998, 9999]);
    assert!(read(json!({"last": 0})).await.is_empty());
    for _ in 0..2 {
        assert_eq!(read(json!({"last": 3, "filters": ["tenth=4"]})).await, [9974, 9984, 9994]);
        assert_eq!(read(json!({"last": 3, "filters": ["n=7"]})).await, [7]);
        let ordered = read(json!({"since": 0, "order": "time", "filters": ["tenth=4"]})).await;
        assert!(ordered.into_iter().eq((4..10_000).step_by(10)));
        world.weir.index("tenth", None).await;
        world.weir.index("n", None).await;
    }

    // A browser that reconnects keeps `last` in its URL.
    let first = world.browser("last=3").open().await.await_frame("message").await;
    let mut reply = world.browser("last=3").header("last-event-id", &first.id).open().await;
    world.publish("", numbered(10_000..10_001, 0)).await;
    assert_eq!(numbers(&reply.events(3).await), [9998, 9999, 10_000]);
    world.ndjson(json!({"order": "offset desc"})).expect_error(422, &["order", "time"]).await;
}

async fn last_says_how_far_it_looked_back(backend: Backend) {
    let world = World::with(backend, 5, &[("WEIR_LIMITS_LOOKBACK", "300")]).await;
    publish_scattered(&world, 2000, 0).await;
    let options = |last: u64| json!({"last": last, "filters": ["tenth=4"], "until": "now"});
    let enough = world.ndjson(options(2)).open().await;
    assert!(!enough.headers.contains_key("weir-looked-back-to"));

    let reply = world.ndjson(options(100)).open().await;
    let time: jiff::Timestamp = reply.header("weir-looked-back-to").parse().unwrap();
    let first_seen = (time.as_millisecond() - 1_700_000_000_000) as u64;
    let wanted: Vec<_> = (first_seen..2000).filter(|n| n % 10 == 4).collect();
    assert!((3..=30).contains(&wanted.len()), "{wanted:?}");
    assert_eq!(numbers(&reply.all_events().await), wanted);
}

async fn late_records_with_old_timestamps_do_not_end_the_search_for_last(backend: Backend) {
    let world = World::new(backend, 2).await;
    let event = |n: u64| json!({"n": n, "at": 1_700_000_000_000 + n});
    world.publish("partition=1&time_field=at", lines([event(50)])).await;
    world
        .publish("partition=0&time_field=at", lines([100].into_iter().chain(0..20).map(event)))
        .await;
    assert_eq!(numbers(&world.read(json!({"last": 1, "filters": ["n>=50"]})).await), [100]);
}

async fn live_clients_with_groups_and_searches_each_get_their_own(backend: Backend) {
    let world = World::new(backend, 1).await;
    let text = |op: &str, value: Value| json!({"field": "text", "op": op, "value": value, "ignore_case": true});
    let cases = [
        (json!("text*=otter"), vec![1]),
        (json!("text^=List"), vec![0]),
        (json!(r"text~=\d{4}$"), vec![2]),
        (text("contains", json!(["OTTER", "БЕЛКА"])), vec![0, 1, 2]),
        (text("prefix", json!(["list", "an "])), vec![0, 1]),
        (text("matches", json!("^AN .*R$")), vec![1]),
        (text("eq", json!("AN OTTER")), vec![1]),
        (text("ne", json!("AN OTTER")), vec![0, 2]),
        (json!({"any": ["text*=otter", {"all": ["n>1", "text*=2026"]}]}), vec![1, 2]),
        (json!({"any": ["text*=Otters", "text*=елка"]}), vec![0, 2]),
        (json!("event.offset=0"), vec![0]),
        (json!("log.level=warn"), vec![0, 1]),
        (json!("`log.level`=warn"), vec![1]),
        (json!("`log`.level=warn"), vec![0]),
    ];
    let mut clients = Vec::new();
    for (filter, _) in &cases {
        let or_last = json!({"any": [filter, "text*=the end"]});
        clients.push(world.ndjson(json!({"filters": [or_last]})).open().await);
    }
    let events = [
        json!({"n": 0, "text": "List of Otters", "log": {"level": "warn"}}),
        json!({"n": 1, "text": "An otter", "log.level": "warn"}),
        json!({"n": 2, "text": "Белка, 2026", "event.offset": 0}),
    ];
    world.publish("", lines(events)).await;
    for is_indexed in [false, true] {
        if is_indexed {
            world.weir.index("text", None).await;
            world.weir.index("log.level", None).await;
        }
        for (filter, wanted) in &cases {
            let replayed = world.read(json!({"since": 0, "filters": [filter]})).await;
            assert_eq!(&numbers(&replayed), wanted, "{filter}");
        }
    }
    world.publish("", r#"{"n": 3, "text": "the end"}"#).await;
    for (mut client, (filter, wanted)) in clients.into_iter().zip(cases) {
        let live = numbers(&client.events(wanted.len() + 1).await);
        assert_eq!(live, [wanted, vec![3]].concat(), "{filter}");
    }
}

#[tokio::test]
async fn filters_that_cannot_run_are_refused_with_the_cause() {
    let world = World::new(Backend::Embedded, 1).await;
    for (filters, cause) in [
        (json!(["a~=("]), "unclosed group"),
        (json!([r"a~=(\w{100}){100}"]), "limit"),
        ((0..17).map(|n| format!("a~={n}")).collect(), "16"),
        (json!([{"any": []}]), "empty"),
        (json!([{"any": ["a=1"], "field": "b"}]), "any"),
        (json!([{"field": "a", "op": "lt", "value": "x", "ignore_case": true}]), "ignore_case"),
        (json!([{"any": (0..2000).map(|n| format!("a{n}=1")).collect::<Value>()}]), "limit"),
    ] {
        world.ndjson(json!({"filters": filters})).expect_error(422, &[cause]).await;
    }
}

#[tokio::test]
async fn format_beats_accept_and_days_are_times() {
    let world = World::new(Backend::Embedded, 1).await;
    let events = [json!({"n": 0, "at": "-49h"}), json!({"n": 1, "at": "yesterday"})];
    world.publish("time_field=at", lines(events)).await;
    let reply = world.browser("format=ndjson&since=-48h&until=today").open().await;
    assert!(reply.header("content-type").starts_with("application/x-ndjson"));
    let events = reply.all_events().await;
    assert_eq!(numbers(&events), [1]);
    assert!(events[0]["event"]["date_published"].as_str().unwrap().ends_with("T00:00:00.000Z"));
    let reply = world.ndjson(json!({"format": "sse"})).open().await;
    assert!(reply.header("content-type").starts_with("text/event-stream"));
    world.ndjson(json!({"format": "csv"})).expect_error(422, &["format", "ndjson"]).await;
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn a_path_in_sql_finds_names_with_dots() {
    let world = World::new(Backend::Embedded, 1).await;
    let events = [
        json!({"log": {"level": "warn"}, "tags": {"http.status": 200, "http": {"verb": "GET"}}}),
        json!({"log.level": "warn", "host.name": "b"}),
        json!({"log.level": "info"}),
    ];
    world.publish("", lines(events)).await;
    world.weir.index("log.level", None).await;
    for (sql, wanted) in [
        (
            "SELECT log.level FROM events",
            json!([{"level": "warn"}, {"level": "warn"}, {"level": "info"}]),
        ),
        (
            "SELECT log.level, count(*) n FROM events GROUP BY log.level ORDER BY log.level",
            json!([{"level": "info", "n": 1}, {"level": "warn", "n": 2}]),
        ),
        ("SELECT count(*) n FROM events WHERE log.level = 'warn'", json!([{"n": 2}])),
        (r#"SELECT count(*) n FROM events WHERE "log.level" = 'warn'"#, json!([{"n": 1}])),
        (r#"SELECT count(*) n FROM events WHERE "log".level = 'warn'"#, json!([{"n": 1}])),
        (
            "SELECT name FROM (SELECT e.host.name FROM events e) WHERE name > ''",
            json!([{"name": "b"}]),
        ),
        (
            "SELECT tags.http.status, tags.http.verb FROM events LIMIT 1",
            json!([{"status": 200, "verb": "GET"}]),
        ),
    ] {
        assert_eq!(world.weir.rows(sql).await, wanted, "{sql}");
    }
}
