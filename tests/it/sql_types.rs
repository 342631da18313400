//! Types that a registry declares, that an operator pins, and that are inferred anew.

use apache_avro::types::Value as Avro;

use crate::sql_answers::{check_refusals, check_rows};
use crate::support::registry::{Registry, framed, record};
use crate::support::*;

on_both_logs!(
    avro_declares_the_columns_of_the_log_and_the_archive,
    an_admin_has_types_inferred_anew
);

async fn types(weir: &Weir, set: &str) -> String {
    let sql = "DESCRIBE SELECT * EXCEPT (kafka_partition, kafka_offset, kafka_timestamp, kafka_key) FROM events";
    let rows = weir.rows_in(set, sql).await.0;
    let text = |row: &Value, name: &str| row[name].as_str().unwrap().to_owned();
    let columns = rows.as_array().unwrap().iter();
    columns
        .map(|row| format!("{} {}", text(row, "col_name"), text(row, "data_type")))
        .collect::<Vec<_>>()
        .join(", ")
}

fn order_schema(precision: u32, scale: u32) -> Value {
    let logical = |kind, name| json!({"type": kind, "logicalType": name});
    record(
        "Order",
        json!({
            "at": logical("long", "timestamp-millis"),
            "day": logical("int", "date"),
            "local": logical("long", "local-timestamp-millis"),
            "price": {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale},
            "ratio": "double",
            "labels": {"type": "map", "values": "long"},
            "v": ["null", "long"],
        }),
    )
}

fn order(id: u32, schema: &Value, millis: i64, price: u8, ratio: f64, label: &str) -> Vec<u8> {
    let fields = [
        ("at", Avro::TimestampMillis(millis)),
        ("day", Avro::Date(1)),
        ("local", Avro::LocalTimestampMillis(millis)),
        ("price", Avro::Decimal([0, 0, 0, price].into())),
        ("ratio", Avro::Double(ratio)),
        ("labels", Avro::Map([(label.to_owned(), Avro::Long(millis))].into())),
        ("v", Avro::Union(0, Box::new(Avro::Null))),
    ];
    let value = Avro::Record(fields.map(|(name, value)| (name.to_owned(), value)).into());
    weir::log::decoding::avro::allow_any_name();
    framed(
        id,
        &apache_avro::to_avro_datum(&apache_avro::Schema::parse(schema).unwrap(), value).unwrap(),
    )
}

async fn avro_declares_the_columns_of_the_log_and_the_archive(backend: Backend) {
    let registry = Registry::start();
    let (first, second) = (order_schema(9, 2), order_schema(8, 3));
    registry.put_avro(1, &first);
    registry.put_avro(2, &second);
    let mut world = Archived::new(backend, 1).await;
    world.set("WEIR_SCHEMA_REGISTRY_URL", registry.url);
    world.restart().await;
    let orders = [
        order(1, &first, 1500, 10, 9.5, "a"),
        order(1, &first, 1000, 20, 10.5, "b.c"),
        order(1, &first, 2000, 0, f64::NAN, "a"),
    ];
    world.append_raw(0, &orders.each_ref().map(Vec::as_slice)).await;
    for field in ["at", "price", "ratio", "labels.a"] {
        world.weir.index(field, None).await;
    }
    check_rows(
        &world.weir,
        &[
            (
                "SELECT at FROM events ORDER BY at LIMIT 2",
                r#"[["1970-01-01T00:00:01Z"],["1970-01-01T00:00:01.500Z"]]"#,
            ),
            ("SELECT min(ratio), sum(price), avg(price * 3) FROM events", "[[9.5,0.30,0.3]]"),
            ("SELECT count(*) FROM events WHERE v IS NULL", "[[3]]"),
            (
                "SELECT day, local, labels FROM events WHERE price = 0.1",
                r#"[["1970-01-02","1970-01-01T00:00:01.500",{"a":1500}]]"#,
            ),
            (
                "SELECT labels.b.c, labels['a'] FROM events WHERE at < '1970-01-01 00:00:01.5'",
                "[[1000,null]]",
            ),
            ("SELECT ratio FROM events WHERE ratio > 10 AND labels.A = 2000", r#"[["NaN"]]"#),
            (
                "SELECT substr(at, 18), day || '!' FROM events WHERE at LIKE '%.500Z'",
                r#"[["01.500Z","1970-01-02!"]]"#,
            ),
        ],
    )
    .await;

    world.append_raw(0, &[&order(2, &second, 3000, 1, 1.0, "a")]).await;
    let declared = "at timestamp, day date, local timestamp_ntz, price decimal(10,3), ratio double, labels map<string,bigint>, v bigint";
    assert_eq!(types(&world.weir, "HOT").await, declared);
    let all = world.weir.rows("SELECT * FROM events").await;
    world.archive_and_expire().await;
    // Now only the archive knows the types.
    world.weir.call("DELETE", "/api/streams/events/types").open().await;
    assert_eq!(types(&world.weir, "COLD").await, declared);
    assert_eq!(world.weir.rows_in("COLD", "SELECT * FROM events").await.0, all);
}

#[tokio::test]
async fn protobuf_has_numbers_and_defaults() {
    let registry = Registry::start();
    let schema = r#"syntax = "proto3"; message M { int64 id = 1; int32 count = 2; string note = 3; optional int32 tip = 4; }"#;
    registry.put("/schemas/ids/1", json!({"schemaType": "PROTOBUF", "schema": schema}));
    let mut world = registry.world(Backend::Embedded).await;
    world.append_raw(0, &[&framed(1, &[0, 8, 9]), &framed(1, &[0, 8, 100, 16, 4])]).await;
    world.weir.index("count", None).await;
    check_rows(
        &world.weir,
        &[
            ("SELECT max(id), avg(count) FROM events", "[[100,2.0]]"),
            ("SELECT id, note, tip FROM events WHERE count = 0", r#"[[9,"",null]]"#),
        ],
    )
    .await;
    // This one may lack `count` for another reason.
    world.publish("", r#"{"id": 1}"#).await;
    check_rows(&world.weir, &[("SELECT count(count), sum(id) FROM events", "[[1,110]]")]).await;
}

#[tokio::test]
async fn a_pinned_type_converts_values_or_names_one_that_does_not_fit() {
    let pins = r#"columns = { total = "bigint", n = "BIGINT or null", at = "timestamp", o.price = "decimal(30, 2)", id = "string", later = "double" }"#;
    let world = World::configured(Backend::Embedded, 1, pins).await;
    world
        .publish(
            "",
            r#"
        {"total":"12","n":"n/a","at":1767323045,"o":{"price":1234567890123456789.01},"id":10}
        {"total":9,"n":3,"at":"2026-01-02T03:04:04.0000009Z","o":{"price":"0.1"},"id":9}"#,
        )
        .await;
    for field in ["total", "at", "id"] {
        world.weir.index(field, None).await;
    }
    assert_eq!(
        types(&world.weir, "HOT").await,
        "total bigint, n bigint, at timestamp, o struct<price:decimal(30,2)>, id string, later double"
    );
    check_rows(&world.weir, &[
        ("SELECT sum(total), sum(n), max(at), sum(o.price), max(id) FROM events", r#"[[21,3,"2026-01-02T03:04:05Z",1234567890123456789.11,"9"]]"#),
        ("SELECT total FROM events WHERE total > 10 AND at = '2026-01-02 03:04:05' AND id = '10'", "[[12]]"),
        ("SELECT total FROM events WHERE at <= '2026-01-02 03:04:04'", "[[9]]"),
    ]).await;
    world.publish("", r#"{"total":1.5}"#).await;
    check_refusals(
        &world.weir,
        &[("SELECT total FROM events", &["offset 2", "\"total\" has the value 1.5", "or null"])],
    )
    .await;
}

async fn an_admin_has_types_inferred_anew(backend: Backend) {
    let mut world = World::new(backend, 1).await;
    world.publish("", r#"{"n": "oops", "gone": 1} {"n": 2}"#).await;
    assert_eq!(types(&world.weir, "HOT").await, "n string, gone bigint");
    world.expire(0, 1).await;
    let answer = world.weir.call("DELETE", "/api/streams/events/types").open().await.json().await;
    assert_eq!(answer, json!({"record_lag": 0}));
    assert_eq!(types(&world.weir, "HOT").await, "n bigint");
    world.fail_over().await;
    assert_eq!(types(&world.weir, "HOT").await, "n bigint");
}
