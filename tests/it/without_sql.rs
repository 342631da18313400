//! What the build without the feature `sql` says to those who ask for it.

use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
async fn the_sql_routes_answer_501() {
    let world = World::new(Backend::Embedded, 1).await;
    for route in ["/api/query", "/api/enrich", "/api/schema"] {
        world.weir.call("POST", route).expect_error(501, &["without the sql feature"]).await;
    }
    world.weir.index_call("PUT", "n", Some("UPPER($field)")).expect_error(501, &["sql"]).await;
}

#[test]
fn an_archive_stops_the_start() {
    let dir = TempDir::new().unwrap();
    let output = world::serve(dir.path(), None).arg("--archive").arg(dir.path()).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("without the feature \"sql\""));
}
