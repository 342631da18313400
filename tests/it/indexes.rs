//! The life of an index, and what enrich and replay make of it.

use tempfile::TempDir;

use crate::support::world::serve;
use crate::support::*;

on_both_logs!(
    #[cfg(feature = "sql")]
    the_enrich_example_comes_out_byte_for_byte,
    #[cfg(feature = "sql")]
    an_index_follows_its_stream_through_restarts_expiry_and_recreation,
    #[cfg(feature = "sql")]
    a_new_index_waits_for_archived_rows_and_counts_them_in_its_lag,
    a_filtered_replay_reads_only_where_matches_can_be,
);

async fn the_enrich_example_comes_out_byte_for_byte(backend: Backend) {
    let world = World::new(backend, 1).await;
    for quarter in 0..4 {
        let name =
            |n| if n == 334_500 { "Judith Gottlieb".to_owned() } else { format!("c{}", n % 100) };
        let customers = (250_000 * quarter..250_000 * (quarter + 1))
            .map(|n| format!("{{\"Name\":\"{}\"}}", name(n)));
        world.publish("", customers.collect::<String>()).await;
    }
    let sql = "SELECT * FROM events WHERE Name = 'Judith Gottlieb'";
    world.weir.index("Name", None).await;
    let enriched = world.weir.enrich(sql).await;
    assert_eq!(
        enriched,
        "SELECT * FROM (SELECT *  FROM events WHERE (( kafka_partition = 0 AND kafka_offset >= 334000 AND kafka_offset < 335000)) OR  (( kafka_partition = 0 AND kafka_offset >= 999999 )))  WHERE Name = 'Judith Gottlieb'"
    );
    let (rows, planned) = world.weir.rows_and_planned(sql, true).await;
    assert_eq!((&rows[0]["kafka_offset"], planned), (&json!(334_500), 1));
    assert_eq!(world.weir.rows_and_planned(&enriched, false).await, (rows, 1001));
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn enrich_covers_all_that_the_index_does_not() {
    let world = World::new(Backend::Embedded, 2).await;
    world.publish("partition=0", numbered(0..9000, 0)).await;
    let unindexed = "SELECT n FROM events WHERE n = 5";
    assert_eq!(world.weir.enrich(unindexed).await, unindexed);
    world.expire(0, 500).await;
    world.weir.index("n", None).await;
    let range = |from, to| {
        format!("( kafka_partition = 0 AND kafka_offset >= {from} AND kafka_offset < {to})")
    };
    let tails = "(( kafka_partition = 0 AND kafka_offset >= 8999 ) OR ( kafka_partition = 1 AND kafka_offset >= 0 ))";
    assert_eq!(
        world.weir.enrich("SELECT 'é', events.n\nFROM EVENTS\nWHERE n IN (3999, 4000, 7000)").await,
        format!(
            "SELECT 'é', events.n\nFROM (SELECT *  FROM EVENTS WHERE ({} OR {} OR {}) OR  {tails}) EVENTS\nWHERE n IN (3999, 4000, 7000)",
            range(0, 1000),
            range(3000, 5000),
            range(7000, 8000)
        )
    );
    for unusable in [
        "n <> 5",
        "n = 5 OR pad = ''",
        "n IS NULL",
        "kafka_offset = 700",
        "n < extract(year FROM now())",
    ] {
        let sql = format!("SELECT * FROM events WHERE {unusable}");
        assert_eq!(world.weir.enrich(&sql).await, sql);
    }
    world
        .weir
        .call("POST", "/api/enrich")
        .body(r#"{"sql": "SELECT * FROM nowhere"}"#)
        .expect_error(422, &["nowhere"])
        .await;
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn a_transformer_serves_its_expression_and_plain_equality() {
    let world = World::new(Backend::Embedded, 2).await;
    let names = ["Judith Gottlieb", " judith gottlieb ", "JUDITH GOTTLIEB", "Judith Gottliebova"];
    let events = (0..2000).map(|n| {
        let name = names
            .get(n / 100)
            .filter(|_| n % 100 == 7)
            .map_or_else(|| format!("other {n}"), |name| (*name).to_owned());
        json!({"a": name, "b": name, "c": name, "n": n})
    });
    world.publish("", lines(events.chain([json!({})]))).await;
    for (field, transformer) in [
        ("a", "UPPER($field)"),
        ("b", "UPPER(TRIM($field))"),
        ("c", "SUBSTRING($field, 1, 15)"),
        ("n", "$field % 100"),
        ("b", "coalesce($field, 'none')"),
    ] {
        world.weir.index(field, Some(transformer)).await;
    }
    for (condition, matches, planned) in [
        ("upper(a) = 'JUDITH GOTTLIEB'", 2, 2),
        ("UPPER(a) LIKE 'JUDITH%'", 3, 3),
        ("a = 'Judith Gottlieb'", 1, 2),
        ("UPPER(TRIM(b)) IN ('JUDITH GOTTLIEB', 'x')", 3, 3),
        ("SUBSTRING(c, 1, 15) = 'Judith Gottlieb'", 2, 2),
        ("c = 'Judith Gottliebova'", 1, 2),
        ("n % 100 = 7", 20, 20),
        ("lower(a) = 'judith gottlieb'", 2, 2001),
        ("a > 'other 998'", 1, 2001),
        ("coalesce(b, 'none') = 'none'", 1, 2001),
    ] {
        let (rows, actual) = world
            .weir
            .rows_and_planned(&format!("SELECT count(*) FROM events WHERE {condition}"), true)
            .await;
        assert_eq!((column(&rows), actual), (vec![json!(matches)], planned), "{condition}");
    }
    for (transformer, piece) in [
        ("UPPER(a)", "$field"),
        ("UPER($field)", "uper"),
        ("$field || now()", "deterministic"),
        ("max($field)", "deterministic"),
        ("$field) --", "EOF"),
    ] {
        world
            .weir
            .index_call("PUT", "a", Some(transformer))
            .expect_error(422, &["transformerFunction", piece])
            .await;
    }
    world.weir.index_call("DELETE", "A", Some(" upper( $field )")).open().await;
    world
        .weir
        .index_call("POST", "a", Some("UPPER($field)"))
        .expect_error(404, &["no index"])
        .await;
}

async fn an_index_follows_its_stream_through_restarts_expiry_and_recreation(backend: Backend) {
    let mut world = World::new(backend, 2).await;
    let find = async |weir: &Weir, n| {
        let (rows, planned) =
            weir.rows_and_planned(&format!("SELECT n FROM events WHERE n = {n}"), true).await;
        (rows.as_array().unwrap().len(), planned)
    };
    let caught_up = async |weir: &Weir| {
        eventually("the index has no lag", async || {
            weir.index_call("POST", "n", None).open().await.json().await["record_lag"] == 0
        })
        .await
    };
    let bytes = async |weir: &Weir| weir.get("/api/index").await[0]["bytes"].as_u64().unwrap();
    world.publish("", numbered(0..20_000, 0)).await;
    // A query waits for field discovery, by which the field's case is corrected.
    assert_eq!(find(&world.weir, 7).await.0, 1);
    world.weir.index("N", None).await;
    world.weir.index("n", None).await;
    world.publish("", numbered(20_000..30_000, 0)).await;
    caught_up(&world.weir).await;
    let (listed, full) = (world.weir.get("/api/index").await, bytes(&world.weir).await);
    assert_eq!(
        listed,
        json!([{"topic": "events", "field": "n", "transformerFunction": null, "record_lag": 0, "bytes": full, "in_config": false}])
    );
    assert_eq!(world.weir.metric(&["weir_index_progress_ratio", "index=\"n\""]).await, 1.0);

    world.weir.about("fields").await;
    world.restart().await;
    assert_eq!(find(&world.weir, 25_000).await, (1, 1));
    assert_eq!(world.weir.metric(&["weir_sidecar_records_total"]).await, 0.0);

    world.weir.kill();
    damage(&world.dir.path().join("derived"));
    world.restart().await;
    caught_up(&world.weir).await;
    assert_eq!(find(&world.weir, 25_000).await, (1, 1));

    world.expire(0, 14_000).await;
    world.expire(1, 14_000).await;
    eventually("the index has forgotten", async || bytes(&world.weir).await < full / 5).await;
    assert_eq!([find(&world.weir, 5).await, find(&world.weir, 29_999).await], [(0, 0), (1, 1)]);

    world.recreate(1).await;
    world.publish("", lines([json!({"n": 5}), json!({"n": 6})])).await;
    if backend == Backend::Embedded {
        assert_eq!(world.weir.get("/api/index").await, json!([]));
        world.weir.index("n", None).await;
    }
    caught_up(&world.weir).await;
    assert_eq!([find(&world.weir, 5).await, find(&world.weir, 29_999).await], [(1, 1), (0, 0)]);
    world.weir.index_call("DELETE", "n", None).open().await;
    eventually("the index is out of use", async || find(&world.weir, 5).await == (1, 2)).await;
}

#[cfg(feature = "sql")]
async fn a_new_index_waits_for_archived_rows_and_counts_them_in_its_lag(backend: Backend) {
    let mut world = Archived::new(backend, 2).await;
    world.publish("", lines((0..5000).map(|n| json!({"a": n, "b": n})))).await;
    world.weir.about("stats").await;
    world.archive_and_expire().await;

    let answer = world.weir.index_call("PUT", "a", None).open().await.json().await;
    assert_eq!(answer["record_lag"], 0);
    let (rows, planned) = world.weir.rows_in("MERGED", "SELECT a FROM events WHERE a = 77").await;
    assert_eq!((rows, planned), (json!([{"a": 77}]), 1));

    // Without its data files, the archive cannot be indexed.
    world.weir.kill();
    remove_parquet_files(world.folder.path());
    world.restart().await;
    let request = json!({"topic": "events", "field": "b", "wait": 1}).to_string();
    let answer = world.weir.call("PUT", "/api/index").body(request).open().await.json().await;
    assert_eq!(answer["record_lag"], 5000);
}

#[cfg(feature = "sql")]
fn remove_parquet_files(path: &std::path::Path) {
    if let Ok(entries) = std::fs::read_dir(path) {
        entries.for_each(|entry| remove_parquet_files(&entry.unwrap().path()));
    } else if path.extension().is_some_and(|extension| extension == "parquet") {
        std::fs::remove_file(path).unwrap();
    }
}

/// Overwrites the middle of every file.
fn damage(path: &std::path::Path) {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| damage(&entry.unwrap().path())),
        Err(_) => {
            let file = std::fs::OpenOptions::new().write(true).open(path).unwrap();
            std::os::unix::fs::FileExt::write_all_at(
                &file,
                &[0xA5; 64],
                file.metadata().unwrap().len().min(8192) / 2,
            )
            .unwrap();
        }
    }
}

async fn a_filtered_replay_reads_only_where_matches_can_be(backend: Backend) {
    let world = World::with(backend, 2, &[("WEIR_MEMORY_RING", "1 KiB")]).await;
    world.publish("", numbered(0..3000, 10_000)).await;
    world.weir.index("n", None).await;
    world.publish("", numbered(7..8, 0)).await;
    let filter = json!([{"field": "n", "value": [7, "1500", 2900.0]}]);
    let mut reply =
        world.browser(&format!("since=0&until=now&fields=n&filters={filter}")).open().await;
    assert_eq!(sorted_places(&reply.events(4).await), [(0, 750), (0, 1450), (0, 1500), (1, 3)]);
    let end = reply.await_frame("end").await;
    assert!(world.weir.metric(&["weir_records_read_total", "replay"]).await < 100.0);
    // The cursor has moved past all that was skipped.
    assert_eq!(world.read(json!({"cursor": end.id})).await, Vec::<Value>::new());
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn config_declares_indexes_and_requests_are_checked() {
    let dir = TempDir::new().unwrap();
    let configured = |indexes: &str| {
        let toml = format!(
            "[limits]\nindexes = 3\n[streams.events]\ntopic = \"prod.events\"\npartitions = 1\nindexes = {indexes}"
        );
        std::fs::write(dir.path().join("weir.toml"), toml).unwrap();
        let mut command = serve(dir.path(), None);
        command.arg("--config").arg(dir.path().join("weir.toml"));
        command
    };
    for (indexes, piece) in [
        (r#"["a..b"]"#, "a..b"),
        (r#"[{field = "a", transformer = "nope($field)"}]"#, "nope"),
        (r#"[{feild = "a"}]"#, "feild"),
    ] {
        let said = String::from_utf8(configured(indexes).output().unwrap().stderr).unwrap();
        assert!(said.contains("streams.events.indexes") && said.contains(piece), "{said}");
    }
    let weir =
        Weir::spawn(&mut configured(r#"["n", {field = "pad", transformer = "UPPER($field)"}]"#));
    weir.call("POST", "/api/streams/events/events").body(numbered(0..100, 1)).open().await;
    weir.index("n", None).await;
    assert_eq!(
        weir.rows_and_planned("SELECT n FROM prod.events WHERE n = 1", true).await,
        (json!([{"n": 1}]), 1)
    );
    weir.index_call("DELETE", "n", None).expect_error(422, &["config"]).await;
    let typo = weir
        .call("PUT", "/api/index")
        .body(r#"{"topic": "prod.events", "field": "pda", "wait": "5"}"#)
        .open()
        .await
        .json()
        .await;
    assert!(typo["warning"].as_str().unwrap().contains("\"pad\""));
    weir.index_call("PUT", "fourth", None).expect_error(422, &["limits.indexes"]).await;
    weir.call("PUT", "/api/index")
        .body(r#"{"topic": "nope", "field": "n"}"#)
        .expect_error(404, &["nope"])
        .await;
    weir.call("PUT", "/api/index")
        .body(r#"{"topic": "events"}"#)
        .expect_error(422, &["field", "missing"])
        .await;
}
