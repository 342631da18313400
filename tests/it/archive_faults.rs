//! Whatever happens to the archiver, each offset ends up in the table once.

use std::path::Path;

use crate::support::world::serve;
use crate::support::*;

/// weir's own reader would pass over a duplicate, so this counts the rows in the files that the
/// catalog's table refers to.
async fn assert_each_offset_once(world: &Archived, records: u64) {
    use futures_util::TryStreamExt;
    use iceberg::{Catalog, CatalogBuilder, TableIdent};

    world.weir.until_archived().await;
    let file = url::Url::from_file_path(world.folder.path().join("catalog.db")).unwrap();
    let catalog = iceberg_catalog_sql::SqlCatalogBuilder::default()
        .uri(format!("sqlite://{}", file.path()))
        .with_storage_factory(std::sync::Arc::new(iceberg::io::LocalFsStorageFactory));
    let catalog = catalog.load("weir", Default::default()).await.unwrap();
    let table =
        catalog.load_table(&TableIdent::from_strs(["weir", "events"]).unwrap()).await.unwrap();
    let tasks: Vec<_> =
        table.scan().build().unwrap().plan_files().await.unwrap().try_collect().await.unwrap();
    assert_eq!(tasks.iter().map(|task| task.record_count().unwrap()).sum::<u64>(), records);

    let sql = "SELECT count(*) AS rows, count(DISTINCT n) AS different FROM events";
    assert_eq!(
        world.weir.rows_in("COLD", sql).await.0,
        json!([{"rows": records, "different": records}])
    );
}

fn data_files(folder: &Path) -> u64 {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .map(|path| {
            if path.is_dir() {
                data_files(&path)
            } else {
                path.extension().is_some_and(|end| end == "parquet").into()
            }
        })
        .sum()
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no fault points")]
async fn the_archiver_is_killed_after_each_step_of_a_commit() {
    let mut world = Archived::new(Backend::Embedded, 3).await;
    world.publish("", numbered(0..100, 10)).await;
    let mut total = 100;
    for step in ["columns", "data", "manifest", "manifest-list", "metadata", "commit"] {
        world.weir.until_archived().await;
        world.pause().await;
        let fresh = if step == "columns" { "fresh" } else { "n" };
        world.publish("", lines((total..total + 100).map(|n| json!({"n": n, fresh: n})))).await;
        total += 100;
        world.weir.kill();

        let mut doomed = serve(world.dir.path(), None);
        doomed.arg("--archive").arg(world.folder.path()).args(["--archive-interval", "1ms"]);
        let output =
            doomed.env("WEIR_TEST_ARCHIVE_FAULT", format!("kill:{step}")).output().unwrap();
        assert_eq!(output.status.code(), None, "{}", String::from_utf8_lossy(&output.stderr));
        world.resume().await;
        assert_each_offset_once(&world, total).await;
    }
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no fault points")]
async fn a_step_that_fails_after_it_worked_leaves_no_duplicate() {
    let mut world = Archived::new(Backend::Embedded, 3).await;
    world.publish("", numbered(0..100, 10)).await;
    for (round, step) in (1..).zip(["data", "manifest", "manifest-list", "commit"]) {
        world.weir.until_archived().await;
        world.set("WEIR_TEST_ARCHIVE_FAULT", format!("fail:{step}").leak());
        world.restart().await;
        world.publish("", numbered(round * 100..round * 100 + 100, 10)).await;
        eventually("the commit has failed", async || {
            world.weir.log().contains("a test failed the step")
        })
        .await;
        assert!(world.weir.metric(&["weir_archive_commits_total", "failed"]).await > 0.0);
        world.set("WEIR_TEST_ARCHIVE_FAULT", "");
        world.restart().await;
        assert_each_offset_once(&world, round * 100 + 100).await;
    }
}

#[tokio::test]
async fn an_archive_that_is_away_is_trouble_and_never_a_gap() {
    let mut world = Archived::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..100, 10)).await;
    world.archive_and_expire().await;
    world.weir.kill();
    let (tables, aside) = (world.folder.path().join("weir"), world.folder.path().join("aside"));
    std::fs::rename(&tables, &aside).unwrap();
    world.restart().await;

    world.publish("", numbered(100..200, 10)).await;
    world.sse(json!({"offsets": {"0": 5}})).expect_error(503, &["archive", "metadata.json"]).await;
    world.sse(json!({"since": 0})).expect_error(503, &["archive"]).await;
    world
        .weir
        .call("POST", "/api/query")
        .body(r#"{"set": "merged", "sql": "SELECT n FROM events"}"#)
        .expect_error(503, &["archive"])
        .await;
    assert_eq!(world.read(json!({"offsets": {"0": 100}})).await.len(), 100);
    eventually("the metrics show it", async || {
        world.weir.metric(&["weir_archive_lag_records", "events"]).await == 100.0
    })
    .await;
    assert_eq!(world.weir.metric(&["weir_archive_up", "events"]).await, 0.0);
    assert!(world.weir.entry().await["archive"]["error"].is_string());

    std::fs::rename(&aside, &tables).unwrap();
    assert_each_offset_once(&world, 200).await;
    assert_eq!(world.read(json!({"since": 0, "strict": true})).await.len(), 200);
}

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn two_replicas_archive_at_once() {
    let mut world = Archived::new(Backend::Kafka, 5).await;
    world.set("WEIR_ARCHIVE_INTERVAL", "1ms");
    world.restart().await;
    let dir = tempfile::TempDir::new().unwrap();
    let mut second = serve(dir.path(), world.topic.as_ref());
    let second = Weir::spawn(
        second.arg("--archive").arg(world.folder.path()).args(["--archive-interval", "1ms"]),
    );

    let mut total = 0;
    eventually("both have committed, and one has lost a race", async || {
        world
            .publish(
                "",
                lines(
                    (total..total + 50)
                        .map(|n| json!({"n": n, format!("member{}", total / 200): n})),
                ),
            )
            .await;
        total += 50;
        let mut counts = Vec::new();
        for outcome in ["committed", "overtaken"] {
            for weir in [&world.weir, &second] {
                counts.push(weir.metric(&["weir_archive_commits_total", outcome]).await);
            }
        }
        counts[0] > 0.0 && counts[1] > 0.0 && counts[2] + counts[3] > 2.0
    })
    .await;
    assert_each_offset_once(&world, total).await;
    let files = world.weir.entry().await["archive"]["files"].as_u64().unwrap();
    eventually("the loser has removed its files", async || {
        data_files(world.folder.path()) == files
    })
    .await;
}
