//! Tables, names, formats and `EMIT CHANGES`.

use std::process::Output;

use crate::support::process::weir_command;
use crate::support::*;

on_both_logs!(
    a_stream_is_a_table_in_the_order_of_its_partitions,
    types_only_widen_and_no_value_is_lost,
    bounds_on_the_tags_narrow_the_scan,
    emit_changes_replays_from_its_bounds_and_then_follows,
);

async fn a_stream_is_a_table_in_the_order_of_its_partitions(backend: Backend) {
    let mut world = World::new(backend, 3).await;
    let first = json!({"Name": "Ada", "at": 1000, "page": {"tags": ["x"], "links": [{"to": 1}]}});
    world.publish("partition=2&key_field=Name&time_field=at", first.to_string()).await;
    world.append_raw(0, &[b"\xFF\xFE", b"[1]"]).await;
    world
        .publish(
            "partition=0&time_field=at",
            r#"{"at": 2000.5, "ok": true, "event": {"offset": 7}}"#,
        )
        .await;

    let schema =
        world.weir.call("POST", "/api/schema").body(r#"{"set": "hot"}"#).open().await.json().await;
    let mut types: Vec<_> = schema["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|column| {
            format!(
                "{} {}",
                column["col_name"].as_str().unwrap(),
                column["data_type"].as_str().unwrap()
            )
        })
        .collect();
    types.sort();
    assert_eq!(
        types,
        [
            "Name string",
            "at double",
            "event struct<offset:bigint>",
            "kafka_key string",
            "kafka_offset bigint",
            "kafka_partition bigint",
            "kafka_timestamp timestamp",
            "ok boolean",
            "page struct<tags:array<string>,links:array<struct<to:bigint>>>",
        ]
    );
    assert_eq!(
        world.weir.rows("SELECT * FROM events").await,
        json!([
            {"Name": null, "at": 2000.5, "page": null, "ok": true, "event": {"offset": 7},
             "kafka_partition": 0, "kafka_offset": 2, "kafka_timestamp": "1970-01-01T00:33:20.500Z", "kafka_key": null},
            {"Name": "Ada", "at": 1000.0, "page": first["page"], "ok": null, "event": null,
             "kafka_partition": 2, "kafka_offset": 0, "kafka_timestamp": "1970-01-01T00:16:40Z", "kafka_key": "Ada"},
        ])
    );
    for (set, count) in [("Cold", 0), ("MERGED", 2), ("unified", 2)] {
        let body = json!({"set": set, "sql": "SELECT count(*) AS n FROM events"});
        assert_eq!(
            world.weir.call("POST", "/api/query").body(body.to_string()).open().await.json().await,
            json!([{"n": count}])
        );
    }

    world.publish("", numbered(0..9000, 300)).await;
    let rows = world
        .weir
        .rows("SELECT kafka_partition * 10000 + kafka_offset FROM events WHERE n >= 0")
        .await;
    let places: Vec<_> = column(&rows).iter().map(|place| place.as_u64().unwrap()).collect();
    assert!(places.len() == 9000 && places.is_sorted());
}

async fn types_only_widen_and_no_value_is_lost(backend: Backend) {
    let world = World::new(backend, 1).await;
    world.publish("", r#"{"n": 1, "wide": 9007199254740993, "mixed": 1, "shape": {"a": 1}, "kafka_offset": "mine", "twice": 1, "twice": 2}"#).await;
    let sql = "SELECT n, wide, mixed, shape, kafka_offset_, twice FROM events";
    assert_eq!(
        world.weir.rows(sql).await,
        json!([{"n": 1, "wide": 9007199254740993u64, "mixed": 1, "shape": {"a": 1}, "kafka_offset_": "mine", "twice": 2}])
    );
    world
        .publish("", r#"{"n": 0.5, "wide": 0.5, "mixed": "\ud800", "shape": [1], "new": 1e999}"#)
        .await;
    assert_eq!(
        world.weir.rows("SELECT n, wide, mixed, shape, new FROM events").await,
        json!([
            {"n": 1.0, "wide": "9007199254740993", "mixed": "1", "shape": "{\"a\":1}", "new": null},
            {"n": 0.5, "wide": "0.5", "mixed": "\u{fffd}\u{fffd}\u{fffd}", "shape": "[1]", "new": "1e999"},
        ])
    );
}

#[tokio::test]
async fn objects_with_unbounded_keys_become_text() {
    let world = World::new(Backend::Embedded, 1).await;
    world
        .publish(
            "",
            lines((0..3000).map(|n| json!({"scores": {format!("k{n}"): n}, format!("top{n}"): n}))),
        )
        .await;
    let schema = world.weir.call("POST", "/api/schema").open().await.json().await;
    assert_eq!(schema["events"].as_array().unwrap().len(), 1005);
    assert_eq!(
        world
            .weir
            .rows("SELECT scores, top5, weir_others FROM events WHERE kafka_offset IN (5, 2999)")
            .await,
        json!([{"scores": "{\"k5\":5}", "top5": 5, "weir_others": null}, {"scores": "{\"k2999\":2999}", "top5": null, "weir_others": "{\"top2999\":2999}"}])
    );
    let fields = world.weir.about("fields").await;
    assert!(fields["truncated"] == true && fields["fields"].as_array().unwrap().len() <= 1000);
}

async fn bounds_on_the_tags_narrow_the_scan(backend: Backend) {
    let world = World::new(backend, 2).await;
    // Every tenth record is stamped far too late.
    let events =
        (0..6000).map(|n| json!({"n": n, "at": 10_000 + n + if n % 10 == 0 { 50_000 } else { 0 }}));
    world.publish("time_field=at", lines(events)).await;
    world.weir.about("stats").await;
    for (condition, count) in [
        ("kafka_partition = 1", 3000),
        ("kafka_partition <> 0 AND kafka_offset BETWEEN 10 AND 19", 10),
        ("(ROWPARTITION = 0 AND ROWOFFSET < 5) OR kafka_offset > 2997", 9),
        ("kafka_offset NOT IN (0, 1, 2, 3, 4) AND NOT kafka_offset >= 7", 4),
        ("kafka_offset < -1", 0),
        ("ROWTIME >= 11000000 AND rowtime < 11100000", 90),
        ("kafka_timestamp > '1970-01-01T16:00:00Z'", 600),
        ("kafka_timestamp <= TIMESTAMP '1970-01-01 02:46:45'", 5),
    ] {
        let (rows, planned) = world
            .weir
            .rows_and_planned(&format!("SELECT count(*) FROM events WHERE {condition}"), true)
            .await;
        assert_eq!((column(&rows), planned), (vec![json!(count)], count), "{condition}");
    }
    assert_eq!(
        column(&world.weir.rows("SELECT n FROM events LIMIT 2 OFFSET 2999").await),
        [5998, 1]
    );
}

#[tokio::test]
async fn names_match_in_any_case_and_results_keep_them_as_typed() {
    let world = World::new(Backend::Embedded, 1).await;
    let event = |n: i32| json!({"Name": format!("n{n}"), "id": n, "ID": -n, "size": {"Value": n, "Links": [{"To": "x"}]}, "at": "2026-01-02T05:00:00+02:00", "never": "9999-12-31T23:59:59Z", "odds": {"true": 0.5}});
    world.publish("", lines((1..=2).map(event))).await;
    for (sql, first) in [
        (
            "select NAME, id, \"ID\", `name` || '!' AS loud from EVENTS;",
            json!({"NAME": "n1", "id": 1, "ID": -1, "loud": "n1!"}),
        ),
        (
            "\u{feff}SELECT Events.SIZE.value, size.links[1].to -- why\r\nFROM events",
            json!({"value": 1, "to": "x"}),
        ),
        ("SELECT upper(name) AS name FROM events ORDER BY name DESC", json!({"name": "N2"})),
        (
            "SELECT size.value AS size FROM events GROUP BY size.value ORDER BY SIZE DESC",
            json!({"size": 2}),
        ),
        (
            "SELECT VALUE, rowoffset FROM (SELECT size.value, ROWOFFSET FROM events) WHERE value = 2",
            json!({"VALUE": 2, "rowoffset": 1}),
        ),
        (
            "WITH Big AS (SELECT * FROM events WHERE id = 2) SELECT B.size.VALUE FROM big b",
            json!({"VALUE": 2}),
        ),
        (
            "SELECT a.name, b.name FROM events a JOIN events b ON a.id = b.id + 1",
            json!({"a.name": "n2", "b.name": "n1"}),
        ),
        ("SELECT name FROM events a JOIN events b USING (NAME) ORDER BY 1", json!({"name": "n1"})),
        (
            "SELECT name FROM events e WHERE EXISTS (SELECT 1 FROM events WHERE id = E.id - 1)",
            json!({"name": "n2"}),
        ),
        (
            "SELECT SUM(id) OVER (ORDER BY NAME DESC) AS s, COUNT(*) OVER () FROM events",
            json!({"s": 2, "COUNT(*) OVER ()": 2}),
        ),
        ("SELECT name AS n FROM events UNION ALL SELECT 'z' ORDER BY N DESC", json!({"n": "z"})),
        (
            "SELECT size FROM events WHERE size.value = 1",
            json!({"size": {"Value": 1, "Links": [{"To": "x"}]}}),
        ),
        (
            "SELECT count(*) FROM events WHERE at = TIMESTAMP '2026-01-02 03:00:00'",
            json!({"count(*)": 2}),
        ),
        (
            "WITH RECURSIVE r(n) AS (SELECT 1 AS n UNION ALL SELECT N + 1 FROM r, events WHERE n = id) SELECT max(n) AS n FROM r",
            json!({"n": 3}),
        ),
        (
            "SELECT * EXCEPT (SIZE) REPLACE ('?' AS NAME) FROM (SELECT name, size FROM events)",
            json!({"Name": "?"}),
        ),
        ("SELECT l.TO FROM (SELECT unnest(size.links) AS l FROM events)", json!({"TO": "x"})),
        ("SELECT DISTINCT size.value FROM events ORDER BY SIZE.VALUE DESC", json!({"value": 2})),
        ("SELECT odds.true FROM events", json!({"true": 0.5})),
        (
            "SELECT never > now() AS a, never BETWEEN kafka_timestamp AND now() AS b FROM events",
            json!({"a": true, "b": false}),
        ),
        (
            "SELECT (kafka_timestamp AT TIME ZONE 'Asia/Tokyo') = kafka_timestamp AS same FROM events",
            json!({"same": true}),
        ),
        ("SELECT 0.0 / 0 AS nan", json!({"nan": "NaN"})),
    ] {
        assert_eq!(world.weir.rows(sql).await[0], first, "{sql}");
    }
    for (sql, pieces) in [
        ("SELECT Id FROM events", &["line 1, column 8", "\"id\" or \"ID\""][..]),
        ("SELECT 1,\n nme FROM events", &["line 2, column 2", "did you mean \"Name\""]),
        ("SELECT size.valeu FROM events", &["column 13", "did you mean \"Value\""]),
        ("SELECT 1 FROM events WHERE name = \"n1\"", &["single quotes"]),
        ("SELECT * FROM evnts", &["no table \"evnts\"", "\"events\""]),
        ("SELECT * FROM events WHERE", &["column 27", "EOF"]),
        ("SELECT * REPLACE (0 AS nme) FROM events", &["no column \"nme\""]),
        ("SELECT * FROM events TABLESAMPLE (10 PERCENT)", &["TABLESAMPLE"]),
        ("SELECT l FROM events e CROSS JOIN UNNEST(e.size.links) AS t(l)", &["select list"]),
        ("SELECT 1 FROM events WHERE name = 1", &["TRY_CAST"]),
        ("SELECT 1; SELECT 2", &["one at a time"]),
        (" ", &["empty"]),
        ("SELECT count(*) FROM events EMIT CHANGES", &["EMIT CHANGES"]),
    ] {
        world.weir.query(sql).expect_error(422, pieces).await;
    }
    world
        .weir
        .call("POST", "/api/query")
        .body(r#"{"sql": "SELECT 1", "set": "warm"}"#)
        .expect_error(422, &["set", "HOT"])
        .await;
    assert_eq!(
        world
            .weir
            .rows("SELECT name, version.editor.is_bot FROM articles WHERE identifier > 0")
            .await,
        json!([])
    );
}

#[tokio::test]
async fn rows_come_as_json_ndjson_or_csv_and_text_stays_text() {
    let world = World::new(Backend::Embedded, 1).await;
    world
        .publish(
            "",
            lines([
                json!({"a": "=1+1", "b": -1, "c": ["\""]}),
                json!({"a": "x,\n\u{2028}\u{1b}[0m"}),
            ]),
        )
        .await;
    let text = async |accept, sql| {
        world.weir.query(sql).header("accept", accept).open().await.text().await
    };
    let (all, none) = ("SELECT a, b, c FROM events", "SELECT a, b FROM events WHERE b = 7");
    let csv = "a,b,c\n'=1+1,-1,\"[\"\"\\\"\"\"\"]\"\n\"x,\n\u{2028}\u{1b}[0m\",,\n";
    assert_eq!(text("text/csv", all).await, csv);
    assert_eq!(
        text("application/x-ndjson", all).await.lines().nth(1).unwrap(),
        r#"{"a":"x,\n\u2028\u001b[0m","b":null,"c":null}"#
    );
    assert_eq!(
        [
            text("text/csv", none).await,
            text("application/x-ndjson", none).await,
            text("*/*", none).await
        ],
        ["a,b\n", "", "[]\n"]
    );

    let run = |arguments: &[&str]| {
        let Output { status, stdout, stderr } = weir_command()
            .args(["query", "--url", &world.weir.address])
            .args(arguments)
            .output()
            .unwrap();
        (status.success(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    };
    assert_eq!(run(&["--format", "csv", all]).1, csv);
    assert_eq!(run(&["--format", "json", "--set", "cold", all]).1, "[]\n");
    let (_, table, said) = run(&[all]);
    assert!(
        table.contains("| =1+1 ") && !table.contains('\u{1b}') && said.starts_with("2 rows"),
        "{table}{said}"
    );
    let (has_succeeded, _, said) = run(&["SELECT a,\n  d FROM events"]);
    assert!(!has_succeeded && said.ends_with("\n    d FROM events\n    ^\n"), "{said}");
}

async fn emit_changes_replays_from_its_bounds_and_then_follows(backend: Backend) {
    let world = World::new(backend, 3).await;
    let named = |numbers: std::ops::Range<u64>| {
        lines(numbers.map(|n| json!({"name": format!("n{n}"), "n": n})))
    };
    world.publish("", named(0..366)).await;
    let sql = "SELECT NAME, ROWTIME, ROWPARTITION, ROWOFFSET FROM events
        WHERE ROWPARTITION IN (0, 1) AND CASE WHEN ROWPARTITION = 0 THEN ROWOFFSET >= 120 ELSE ROWOFFSET >= 80 END
        EMIT CHANGES LIMIT 46;";
    let mut bounded = world.weir.query(sql).open().await;
    assert_eq!(bounded.header("weir-records-planned"), "44");
    let backlog = bounded.events(44).await;
    assert!(
        backlog
            .iter()
            .any(|row| row["NAME"] == "n360" && row["ROWOFFSET"] == 120 && row["ROWTIME"].is_u64())
    );
    let mut live =
        world.weir.query("SELECT n FROM events WHERE n % 2 = 0 EMIT CHANGES").open().await;

    world.publish("", named(366..369)).await;
    let mut rest: Vec<_> =
        bounded.all_events().await.iter().map(|row| row["NAME"].to_string()).collect();
    rest.sort();
    assert_eq!(rest, ["\"n366\"", "\"n367\""]);
    assert_eq!(
        live.events(2).await.iter().map(|row| row["n"].as_u64().unwrap()).sum::<u64>(),
        366 + 368
    );
    world.grow_and_wait(4).await;
    world.publish("partition=3", named(400..401)).await;
    assert_eq!(live.events(1).await, [json!({"n": 400})]);

    // The column cannot hold this, and it must not turn into null.
    world.publish("", r#"{"n": "many"}"#).await;
    assert!(live.frame().await.is_none() && live.was_aborted);
    let mut live = world.weir.query("SELECT n FROM events EMIT CHANGES").open().await;
    world.recreate(1).await;
    assert!(live.frame().await.is_none() && live.was_aborted);
}
