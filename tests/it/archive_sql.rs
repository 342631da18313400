//! `COLD` and `MERGED` give the rows that `HOT` gave.

use crate::support::*;

on_both_logs!(merged_sees_each_record_once_while_all_moves, indexes_and_times_narrow_cold_scans);

/// Members that come late, change their type, grow too large or need substitute names.
fn awkward_value(random: &mut fastrand::Rng, member: usize, round: usize) -> String {
    let usual = [
        "7",
        "1.5",
        "\"é\\n\"",
        "true",
        r#"{"x":1,"y":{"z":"deep"}}"#,
        r#"["a",null]"#,
        r#"[{"p":1},{"q":"b"}]"#,
        "\"2026-01-02T03:04:05Z\"",
    ];
    let long = format!("\"{}\"", "long".repeat(2000));
    let odd = [
        "null",
        "{}",
        "[]",
        "-0",
        "1.50",
        "9007199254740993",
        "\"\\ud800\"",
        r#"{"x":"s","X":2,"a.b":3}"#,
        r#"[{"p":1,"r":[1]}]"#,
        "[[1]]",
        &long,
    ];
    match member {
        // These only ever widen within their kind.
        0 if round > 1 => ["7", "2.5", "null"][random.usize(..3)].to_owned(),
        2 if round > 1 && random.bool() => long,
        4 if round > 0 => {
            [r#"{"x":2,"late":{"w":true}}"#, r#"{"y":{}}"#, "{}"][random.usize(..3)].to_owned()
        }
        6 if round > 0 => r#"[{"p":2,"r":1.5},null]"#.to_owned(),
        8.. if round > 0 && random.u8(..4) == 0 => odd[random.usize(..odd.len())].to_owned(),
        _ => usual[member % usual.len()].to_owned(),
    }
}

#[tokio::test]
async fn new_members_and_changed_types_lose_no_value() {
    let mut world = Archived::new(Backend::Embedded, 2).await;
    let mut random = fastrand::Rng::with_seed(seed());
    let names: Vec<_> = (0..16)
        .map(|index| format!("m{index}"))
        .chain(["M1", "user-agent", "kafka_offset", "weir_untyped"].map(String::from))
        .collect();
    for round in 0..4 {
        let mut body = String::new();
        for n in 0..60 {
            let mut members = vec![format!("\"key\":{n}")];
            for (index, name) in names.iter().enumerate().take(14 + 2 * round) {
                if random.u8(..4) > 0 {
                    members
                        .push(format!("\"{name}\":{}", awkward_value(&mut random, index, round)));
                }
            }
            body += &format!("{{{}}}\n", members.join(","));
        }
        world.publish("key_field=key", body).await;
        world.weir.until_archived().await;
    }
    world.append_raw(0, &[b"not json", b"{}"]).await;

    let schema = async |world: &World, set| {
        world
            .weir
            .call("POST", "/api/schema")
            .body(json!({"set": set}).to_string())
            .open()
            .await
            .json()
            .await["events"]
            .clone()
    };
    let columns = schema(&world, "HOT").await;
    let each = columns
        .as_array()
        .unwrap()
        .iter()
        .map(|column| format!("SELECT {} FROM events", column["col_name"]));
    let others = ["count(*)", "m4.x, m4.late.w", "m4.y IS NULL, m4 IS NULL", "m6[1].r", "sum(m0)"];
    let queries: Vec<_> =
        each.chain(others.map(|list| format!("SELECT {list} FROM events"))).collect();
    let mut hot = Vec::new();
    for sql in &queries {
        hot.push(world.weir.rows(sql).await);
    }

    world.archive_and_expire().await;
    // A replica that has never seen the events.
    world.weir.kill();
    std::fs::remove_dir_all(world.dir.path().join("derived")).unwrap();
    world.restart().await;
    assert_eq!(
        schema(&world, "COLD").await.as_array().unwrap().len(),
        columns.as_array().unwrap().len()
    );
    for (sql, hot) in queries.iter().zip(hot) {
        assert_eq!(world.weir.rows_in("COLD", sql).await.0, hot, "{sql}");
        assert_eq!(world.weir.rows_in("unified", sql).await.0, hot, "{sql}");
    }
}

#[tokio::test]
async fn small_members_are_read_without_the_bodies() {
    let world = Archived::new(Backend::Embedded, 2).await;
    let body = || std::iter::repeat_with(fastrand::alphanumeric).take(20_000).collect::<String>();
    let page = |n| json!({"page": {"size": n, "body": body()}, "@version": 1});
    world.publish("", lines((0..300).map(page))).await;
    let archived = world.weir.until_archived().await["archive"]["bytes"].as_f64().unwrap();
    assert!(archived < 300.0 * 20_000.0, "bodies are stored once");

    assert_eq!(
        column(&world.weir.rows_in("COLD", "SELECT sum(page.size) FROM events").await.0),
        [44_850]
    );
    let versions = r#"SELECT sum("@version") FROM events"#;
    assert_eq!(column(&world.weir.rows_in("COLD", versions).await.0), [300]);
    assert!(world.weir.metric(&["weir_archive_read_bytes_total"]).await < archived / 50.0);
    assert_eq!(
        column(&world.weir.rows_in("COLD", "SELECT sum(length(page.body)) FROM events").await.0),
        [6_000_000]
    );
}

async fn merged_sees_each_record_once_while_all_moves(backend: Backend) {
    let mut world = Archived::new(backend, 3).await;
    world.publish("", numbered(0..6000, 5000)).await;
    world.weir.until_archived().await;
    world.pause().await;
    world.publish("", numbered(6000..18_000, 5000)).await;

    // The query stalls on its client with most of the log unread, which then moves to the archive.
    let query = json!({"set": "MERGED", "sql": "SELECT n, pad FROM events"}).to_string();
    let mut reply = world
        .weir
        .call("POST", "/api/query")
        .header("accept", "application/x-ndjson")
        .body(query)
        .open()
        .await;
    let mut rows = reply.events(10).await;
    let dir = tempfile::TempDir::new().unwrap();
    if let Some(topic) = &world.topic {
        let mut other = world::serve(dir.path(), Some(topic));
        Weir::spawn(
            other.arg("--archive").arg(world.folder.path()).args(["--archive-interval", "1ms"]),
        )
        .until_archived()
        .await;
        for partition in 0..3 {
            world.expire(partition, 6000).await;
        }
    } else {
        world.expire(2, 2000).await;
    }
    rows.extend(reply.all_events().await);
    let mut numbers: Vec<_> = rows.iter().map(|row| row["n"].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers == (0..18_000).collect::<Vec<_>>(), "{} rows", numbers.len());
}

async fn indexes_and_times_narrow_cold_scans(backend: Backend) {
    let world = Archived::new(backend, 2).await;
    world
        .publish(
            "time_field=at",
            lines((0..5000).map(|n| json!({"early": n, "late": n, "at": 100 + n * 100}))),
        )
        .await;
    world.weir.index("early", None).await;
    world.archive_and_expire().await;
    world.publish("", r#"{"early": 77, "late": 77}"#).await;
    // One index has seen the records in the log, and the other only in the archive.
    world.weir.index("late", None).await;
    for field in ["early", "late"] {
        world.weir.index(field, None).await;
        let sql = format!("SELECT early FROM events WHERE {field} = 77");
        eventually("the index covers the archive", async || {
            world.weir.rows_in("MERGED", &sql).await.1 == 2
        })
        .await;
        assert_eq!(column(&world.weir.rows_in("MERGED", &sql).await.0), [77, 77]);
        let enriched = world.weir.enrich(&sql).await;
        assert!(enriched.contains("kafka_offset < 1000)"), "{enriched}");
        assert_eq!(column(&world.weir.rows_in("MERGED", &enriched).await.0), [77, 77]);
        assert_eq!(column(&world.weir.rows(&sql).await), [77]);
    }

    let sql = "SELECT count(*) FROM events WHERE kafka_timestamp >= '1970-01-02' AND kafka_timestamp < '1970-01-02 12:00:00'";
    let (rows, planned) = world.weir.rows_in("COLD", sql).await;
    assert_eq!((column(&rows), planned), (vec![json!(432)], 432));

    let changes = json!({"set": "MERGED", "sql": "SELECT early FROM events WHERE ROWOFFSET >= 2499 EMIT CHANGES LIMIT 3"});
    assert_eq!(
        world
            .weir
            .call("POST", "/api/query")
            .body(changes.to_string())
            .open()
            .await
            .all_events()
            .await
            .len(),
        3
    );
}

#[tokio::test]
async fn sparse_lists_cost_the_archiver_little_memory() {
    let world = Archived::new(Backend::Embedded, 1).await;
    let wide: Value = (0..200).map(|index| (format!("f{index}"), 1)).collect();
    world.publish("", json!({"list": [wide]}).to_string()).await;
    world.weir.until_archived().await;
    let before = world.weir.peak_resident_mib();
    world.publish("", lines(vec![json!({"list": vec![json!({}); 1300]}); 200])).await;
    world.weir.until_archived().await;
    assert!(world.weir.peak_resident_mib() < before + 100);
    let sql = "SELECT cardinality(list) FROM events WHERE kafka_offset < 2";
    assert_eq!(column(&world.weir.rows_in("COLD", sql).await.0), [1, 1300]);
}

#[tokio::test]
async fn substitute_columns_never_pass_for_fields_of_their_names() {
    let world = Archived::new(Backend::Embedded, 1).await;
    // Each is a commit, so the later fields find their names taken.
    let events = [
        json!({"price": 10, "log.level": "info", "id": 1, "ID": 2, "items": [{"n": 1}]}),
        json!({"price": 10.5, "@timestamp": "now", "items": [{"n": 1.5, "a.b": 1}]}),
        json!({"price__double": 7.5, "log_level": "own", "ID_2": 3, "items": [{"a_b": 2}]}),
        json!({"price": "free", "log": {"level": "nested"}, "items": [{"n__double": 2.5}]}),
    ];
    for event in events {
        world.publish("", event.to_string()).await;
        world.weir.until_archived().await;
    }
    for (field, values) in [
        ("price", json!(["10", "10.5", null, "free"])),
        ("price__double", json!([null, null, 7.5, null])),
        (r#""@timestamp""#, json!([null, "now", null, null])),
        (r#""log.level""#, json!(["info", null, null, null])),
        ("log_level", json!([null, null, "own", null])),
        (r#""ID_2""#, json!([null, null, 3, null])),
        ("items[1].n", json!([1.0, 1.5, null, null])),
        ("items[1].n__double", json!([null, null, null, 2.5])),
        ("items[1].a_b", json!([null, null, 2, null])),
    ] {
        let sql = format!("SELECT {field} AS v FROM events ORDER BY kafka_offset");
        let cold = world.weir.rows_in("COLD", &sql).await.0;
        assert_eq!(cold, world.weir.rows(&sql).await, "{sql}");
        assert_eq!(json!(column(&cold)), values, "{sql}");
    }
}
