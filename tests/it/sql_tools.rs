//! What programs need of SQL: parameters, types, Arrow, compression, and the query log.

use std::io::Read;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::arrow::ipc::reader::StreamReader;

use crate::support::process::weir_command;
use crate::support::*;

async fn world() -> World {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", lines([json!({"n": 1, "s": "=it's"}), json!({"n": -2, "s": "b"})])).await;
    world
}

fn query(world: &World, body: Value) -> Call {
    world.weir.call("POST", "/api/query").body(body.to_string())
}

#[tokio::test]
async fn parameters_are_values_and_never_sql() {
    let world = world().await;
    for (condition, params, wanted) in [
        ("s = ? AND n > ?", json!(["=it's", -1]), vec![1]),
        ("s = $1", json!(["' OR true --"]), vec![]),
        ("n IN $all AND n IN (:all) AND 1-$n = 3", json!({"all": [1, -2], "n": -2}), vec![1, -2]),
        ("array_has(?, s) OR ?", json!([["b"], null]), vec![-2]),
    ] {
        let body =
            json!({"sql": format!("SELECT n FROM events WHERE {condition}"), "params": params});
        assert_eq!(column(&world.weir.answer(body).await.0), wanted, "{condition}");
    }
    for (sql, params, piece) in [
        ("SELECT ?, ?", json!([1]), "placeholder 2"),
        ("SELECT $a", json!({"a": 1, "b": 2}), "value b"),
        ("SELECT ?", json!([{}]), "object"),
    ] {
        query(&world, json!({"sql": sql, "params": params})).expect_error(422, &[piece]).await;
    }
    let arguments =
        ["query", "--url", &world.weir.address, "--format", "csv", "--no-escape-formulas"];
    let output = weir_command()
        .args(arguments)
        .args(["--param", "n=1", "SELECT s FROM events WHERE n = $n"])
        .output();
    assert_eq!(output.unwrap().stdout, b"s\n=it's\n");
}

#[tokio::test]
async fn tables_and_results_tell_their_types() {
    let world = world().await;
    assert_eq!(column(&world.weir.rows("SHOW TABLES;").await), ["articles", "events"]);
    let schema = world.weir.call("POST", "/api/schema").open().await.json().await;
    for sql in ["DESCRIBE events", "show columns from EVENTS"] {
        assert_eq!(world.weir.rows(sql).await, schema["events"]);
    }
    let body = json!({"sql": "SELECT n, n / 2.0 AS half FROM events WHERE n > 0", "types": true});
    let columns = json!([{"name": "n", "type": "bigint"}, {"name": "half", "type": "double"}]);
    let row = json!({"n": 1, "half": 0.5});
    assert_eq!(world.weir.answer(body.clone()).await.0, json!({"columns": columns, "rows": [row]}));
    let ndjson = query(&world, body).header("accept", "application/x-ndjson").open().await;
    assert_eq!(ndjson.text().await, lines([json!({"columns": columns}), row]));
}

#[tokio::test]
async fn arrow_comes_plain_or_compressed() {
    let world = world().await;
    for encoding in ["identity", "gzip", "zstd"] {
        let call = world.weir.query("SELECT N FROM events").header("accept-encoding", encoding);
        let body =
            call.header("accept", "application/vnd.apache.arrow.stream").open().await.bytes().await;
        let body: Box<dyn Read> = match encoding {
            "gzip" => Box::new(flate2::read::GzDecoder::new(&body[..])),
            "zstd" => Box::new(zstd::Decoder::new(&body[..]).unwrap()),
            _ => Box::new(&body[..]),
        };
        let batches: Vec<_> =
            StreamReader::try_new(body, None).unwrap().map(Result::unwrap).collect();
        assert_eq!(batches[0]["N"].as_primitive::<Int64Type>().values(), &[1, -2]);
    }
}

#[tokio::test]
async fn each_query_is_logged_with_its_request() {
    let world = world().await;
    world
        .weir
        .query("SELECT sum(n)\nFROM events")
        .header("x-request-id", "r-1")
        .open()
        .await
        .text()
        .await;
    world.weir.query("SELECT nope").expect_error(422, &[]).await;
    let wanted = [
        &[
            "id=\"r-1\"",
            "identity=\"anonymous\"",
            r#"sql="SELECT sum(n)\nFROM events""#,
            "records_read=2",
            "outcome=\"complete\"",
        ][..],
        &["sql=\"SELECT nope\"", "duration_ms=", "outcome=\"mistake\"", "no column"],
    ];
    eventually("both are logged", async || {
        let log = world.weir.log();
        wanted
            .iter()
            .all(|pieces| log.lines().any(|line| pieces.iter().all(|piece| line.contains(piece))))
    })
    .await;
}
