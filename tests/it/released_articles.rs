//! Articles that were archived under Avro's field names are served under the public ones.
#![cfg(feature = "sql")]

use tempfile::TempDir;

use crate::released::fixture;
use crate::support::*;

async fn open() -> (Weir, TempDir) {
    let dir = fixture::unpack("format-1/articles/archive.tar.gz");
    let schema = std::fs::read_to_string(dir.path().join("schema.avsc")).unwrap();
    let answer = move || std::future::ready(json!({"schema": schema}).to_string());
    let registry = axum::Router::new().route("/schemas/ids/1", axum::routing::get(answer));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, registry).await });
    let weir = fixture::open(&dir, &[("WEIR_SCHEMA_REGISTRY_URL", url.as_str())]).await;
    (weir, dir)
}

async fn replay(weir: &Weir, options: &str) -> Vec<Value> {
    let call = weir.call("GET", &format!("/v2/articles?since=0&until=now&{options}"));
    let mut events = call.header("accept", "application/x-ndjson").open().await.all_events().await;
    events.sort_by_key(place);
    events
}

async fn names(weir: &Weir, filter: &str) -> Vec<Value> {
    let events = replay(weir, &format!("filters={filter}")).await;
    events.iter().map(|event| event["name"].clone()).collect()
}

#[tokio::test]
async fn a_replay_has_the_public_names_and_spellings() {
    let (weir, _dir) = open().await;
    let wanted = fixture::read_ndjson(&fixture::path("format-1/articles/public.ndjson"));
    assert_eq!(wanted.len(), 7, "all but the internal message");
    // serde_json tells 1000 from 1000.0, so the spelling of whole doubles counts.
    assert_eq!(replay(&weir, "").await, wanted);
}

#[tokio::test]
async fn filters_see_the_public_names() {
    let (weir, _dir) = open().await;
    assert_eq!(names(&weir, "version.size.value=1200.5").await, ["Cedar"]);
    assert_eq!(names(&weir, "image.content_url=https://img.example/5.png").await, ["Fir"]);
    // Alder's `falsy` is 0.125, as is Ginkgo's `truthy`.
    assert_eq!(names(&weir, "version.scores.revertrisk.probability.true=0.125").await, ["Alder"]);
}

#[tokio::test]
async fn cold_sql_has_the_public_columns() {
    let (weir, _dir) = open().await;
    // The casts make the rows independent of how a whole number's column is typed.
    let sql = r#"
        SELECT name,
               CAST(version.size.value AS DOUBLE) AS size,
               CAST(version.scores.revertrisk.probability."true" AS DOUBLE) AS risk
        FROM articles ORDER BY name"#;
    let wanted = json!([
        {"name": "Alder", "size": 1000.0, "risk": 0.125},
        {"name": "Birch", "size": 1100.0, "risk": 0.25},
        {"name": "Cedar", "size": 1200.5, "risk": 0.375},
        {"name": "Elm", "size": 1400.0, "risk": 0.625},
        {"name": "Fir", "size": 1500.0, "risk": 0.75},
        {"name": "Ginkgo", "size": 1600.0, "risk": 0.875},
        {"name": "Hazel", "size": 1700.0, "risk": 1.0},
    ]);
    assert_eq!(weir.rows_in("COLD", sql).await.0, wanted);

    let sql = "SELECT name FROM articles WHERE version.size.value > 1550 ORDER BY name";
    assert_eq!(column(&weir.rows_in("COLD", sql).await.0), ["Ginkgo", "Hazel"]);
}
