//! No SQL can hurt the server.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

const ENDLESS: &str = "SELECT max(a.value + b.value) FROM range(1000) a, range(1000000000000) b";

#[tokio::test]
async fn sql_writes_nothing_and_reads_no_file() {
    let world = World::new(Backend::Embedded, 1).await;
    let file = world.dir.path().join("rows.csv");
    std::fs::write(&file, "secret\n1\n").unwrap();
    let file = file.display();
    for (sql, cause) in [
        (format!("COPY (SELECT 2) TO '{file}'"), "read-only"),
        // The parser knows Hive's file formats only.
        (format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{file}'"), "found: CSV"),
        (format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'"), "read-only"),
        (format!("SELECT * FROM '{file}'"), "there is no table"),
        (format!("SELECT * FROM read_csv('{file}')"), "table function 'read_csv' not found"),
        (format!("EXPLAIN ANALYZE COPY events TO '{file}'"), "read-only"),
        ("SELECT 1 AS a INTO t".to_owned(), "read-only"),
        ("INSERT INTO events SELECT * FROM events".to_owned(), "read-only"),
        ("WITH t AS (SELECT 1) DELETE FROM events".to_owned(), "not supported: Query DELETE"),
        ("SET datafusion.execution.batch_size = 1".to_owned(), "read-only"),
        ("SELECT * FROM information_schema.df_settings".to_owned(), "there is no table"),
    ] {
        world.weir.query(&sql).expect_error(422, &[cause]).await;
    }
    assert_eq!(std::fs::read_to_string(file.to_string()).unwrap(), "secret\n1\n");
}

#[tokio::test]
async fn a_query_that_exhausts_memory_or_stack_fails_alone() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_SQL_MEMORY", "16 MiB")]).await;
    world.publish("", numbered(0..3000, 10)).await;
    let doubling: String =
        (1..40).map(|n| format!(", t{n} AS (SELECT s || s AS s FROM t{})", n - 1)).collect();
    for sql in [
        "SELECT repeat('x', 2000000000)".to_owned(),
        "SELECT lpad(pad, 500000, 'y') FROM events".to_owned(),
        "SELECT a.pad || b.n FROM events a, events b ORDER BY 1".to_owned(),
        format!("WITH t0 AS (SELECT pad AS s FROM events){doubling} SELECT length(s) FROM t39"),
    ] {
        world.weir.query(&sql).expect_error(422, &["sql.memory"]).await;
    }
    world
        .weir
        .query(&format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000)))
        .expect_error(422, &["nested"])
        .await;
    // Whether the stack or the memory runs out first depends on the build.
    let reply = world.weir.query(&format!("SELECT 1{}", "+1".repeat(400_000))).send().await;
    assert_eq!(reply.status, 422);
    let error = reply.text().await;
    assert!(error.contains("too long a chain") || error.contains("sql.memory"), "{error}");

    let chain: Vec<_> = (0..3000).map(|n| format!("(n = {} AND pad <> '')", 2 * n)).collect();
    assert_eq!(
        column(
            &world
                .weir
                .rows(&format!("SELECT count(*) FROM events WHERE {}", chain.join(" OR ")))
                .await
        ),
        [1500]
    );
    assert!(world.weir.resident_mib() < 300);
}

#[tokio::test]
async fn a_query_reads_only_the_members_that_it_names() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_SQL_MEMORY", "8 MiB")]).await;
    let body = "x".repeat(200_000);
    world
        .publish("", lines((0..150).map(|n| json!({"n": n, "body": {"html": body, "size": n}}))))
        .await;
    let sorted = |columns| format!("SELECT {columns} FROM events ORDER BY n DESC");
    assert_eq!(world.weir.rows(&sorted("body.size")).await[0], json!({"size": 149}));
    world.weir.query(&sorted("body")).expect_error(422, &["sql.memory"]).await;
    assert_eq!(
        world.weir.rows("SELECT body FROM events WHERE n % 2 = 0").await.as_array().unwrap().len(),
        75
    );
}

#[tokio::test]
async fn queries_queue_and_stop_when_their_clients_leave() {
    let limits = [
        ("WEIR_SQL_RUNNING", "1"),
        ("WEIR_SQL_QUEUED", "1"),
        ("WEIR_SQL_FOLLOWING", "1"),
        ("WEIR_SQL_TIMEOUT", "10m"),
    ];
    let world = World::with(Backend::Embedded, 1, &limits).await;
    let gauge_is = async |name, value| {
        eventually(name, async || world.weir.metric(&[name]).await == value).await
    };
    let _following = world.weir.query("SELECT * FROM events EMIT CHANGES").open().await;
    world
        .weir
        .query("SELECT * FROM events EMIT CHANGES")
        .expect_error(429, &["sql.following"])
        .await;

    let endless = tokio::spawn(world.weir.query(ENDLESS).send());
    gauge_is("weir_queries_running", 1.0).await;
    let waiting = tokio::spawn(world.weir.query("SELECT 1 AS one").open());
    gauge_is("weir_queries_admitted", 2.0).await;
    world.weir.query("SELECT 2").expect_error(429, &["sql.queued"]).await;
    endless.abort();
    assert_eq!(waiting.await.unwrap().json().await, json!([{"one": 1}]));
    assert_eq!(world.weir.metric(&["weir_query_duration_seconds_count", "left"]).await, 1.0);
}

#[tokio::test]
async fn a_deadline_or_a_late_failure_never_passes_for_the_end() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_SQL_TIMEOUT", "4s")]).await;
    world.weir.query(ENDLESS).expect_error(504, &["4s", "sql.timeout"]).await;
    // The first rows are held back.
    world
        .weir
        .query("SELECT 1 / (value - 9000) FROM range(10000)")
        .expect_error(422, &["zero"])
        .await;
    for sql in [
        "SELECT 1 / (value - 1000000) FROM range(2000000)",
        "SELECT value FROM range(1000000000000) WHERE value < 50000",
    ] {
        let mut reply = world.weir.query(sql).header("accept", "text/csv").open().await;
        assert!(!reply.rest().await.is_empty() && reply.was_aborted, "{sql}");
    }
}

#[tokio::test]
async fn without_chunks_a_failed_query_resets_the_connection() {
    let world = World::new(Backend::Embedded, 1).await;
    for (divisor, is_complete) in [("value - 1000000", false), ("value + 1", true)] {
        let body =
            json!({"sql": format!("SELECT 1 / ({divisor}) FROM range(1100000)")}).to_string();
        let mut socket = TcpStream::connect(&world.weir.address).unwrap();
        write!(
            socket,
            "POST /api/query HTTP/1.0\r\nAccept: text/csv\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        let mut received = Vec::new();
        assert_eq!(socket.read_to_end(&mut received).is_ok(), is_complete);
        assert!(received.starts_with(b"HTTP/1.0 200"));
    }
}
