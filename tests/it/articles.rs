//! Wikimedia's Avro comes out as their public JSON. The schema here is a small one with its traps.

use crate::support::registry::{Registry, avro, framed, record};
use crate::support::*;

fn schema() -> Value {
    let optional = |kind: Value| json!(["null", kind]);
    let time = optional(json!({"type": "long", "logicalType": "timestamp-micros"}));
    let probability = record("Probability", json!({"truthy": "double", "falsy": "double"}));
    let score = record("Score", json!({"prediction": "boolean", "probability": probability}));
    let risk = record("Risk", json!({"reference_count": "int", "reference_risk_score": "double"}));
    let scores = record("Scores", json!({"revertrisk": score, "referencerisk": risk}));
    let delta = record(
        "Delta",
        json!({"increase": "int", "sum": "int", "proportional_decrease": "double"}),
    );
    let version = record(
        "Version",
        json!({
            "identifier": "int",
            "tags": {"type": "array", "items": "string"},
            "sizes": record("Size", json!({"value": "double", "unit_text": "string"})),
            "scores": optional(scores),
            "diff": optional(record("Diff", json!({"informal_words": delta, "sizes": "Size"}))),
        }),
    );
    let thumbnail = record("Thumbnail", json!({"contentUrl": "string"}));
    let event =
        json!({"type": "string", "fail_count": "int", "is_internal_message": ["null", "boolean"]});
    let mut article = record(
        "Article",
        json!({
            "name": "string",
            "version_identifier": "string",
            "date_modified": time,
            "version": optional(version),
            "namespace": record("Namespace", json!({"name": "string", "identifier": "int"})),
            "visibility": optional(record("Visibility", json!({"text": "boolean", "editor": "boolean"}))),
            "image": optional(record("Image", json!({"contentUrl": "string", "thumbnail": thumbnail}))),
            "event": record("Event", event),
        }),
    );
    article["namespace"] = json!("wikimedia_enterprise.general.schema");
    article
}

/// The Avro records, and the events that they must become. The second is an internal message.
fn records_and_events() -> (Vec<Vec<u8>>, Vec<Value>) {
    let risky = json!({
        "name": "Otter", "version_identifier": "/xxwiki/7", "date_modified": 1_767_323_045_120_000i64,
        "version": {
            "identifier": 7, "tags": [], "sizes": {"value": 2048.0, "unit_text": "B"},
            "scores": {
                "revertrisk": {"prediction": false, "probability": {"truthy": 0.25, "falsy": 0.75}},
                "referencerisk": {"reference_count": 3, "reference_risk_score": 0.0},
            },
            "diff": {
                "informal_words": {"increase": 0, "sum": -2, "proportional_decrease": 0.0},
                "sizes": {"value": 0.0, "unit_text": ""},
            },
        },
        "namespace": {"name": "", "identifier": 0},
        "image": {"contentUrl": "https://example.org/o.png", "thumbnail": {"contentUrl": "t"}},
        "event": {"type": "update", "fail_count": 0, "is_internal_message": false},
    });
    let mut internal = risky.clone();
    internal["event"]["is_internal_message"] = json!(true);
    let hidden_text = json!({
        "name": "Stoat", "version_identifier": "", "date_modified": 1_767_323_040_000_000i64,
        "namespace": {"name": "Category", "identifier": 14},
        "visibility": {"text": false, "editor": true},
        "event": {"type": "visibility-change", "fail_count": 1},
    });
    let events = vec![
        json!({
            "name": "Otter", "date_modified": "2026-01-02T03:04:05.12Z",
            "version": {
                "identifier": 7, "size": {"value": 2048, "unit_text": "B"},
                "scores": {
                    "revertrisk": {"probability": {"false": 0.25, "true": 0.75}},
                    "referencerisk": {"reference_risk_score": 0},
                },
                "diff": {"informal_words": {"increase": 0, "sum": -2, "proportional_decrease": 0}, "size": {}},
            },
            "namespace": {"identifier": 0},
            "image": {"content_url": "https://example.org/o.png"},
            "event": {"type": "update"},
        }),
        json!({
            "name": "Stoat", "date_modified": "2026-01-02T03:04:00Z",
            "namespace": {"name": "Category", "identifier": 14},
            "visibility": {"text": false, "editor": true},
            "event": {"type": "visibility-change", "fail_count": 1},
        }),
    ];
    let records = [risky, internal, hidden_text].map(|value| framed(1, &avro(&schema(), value)));
    (records.into(), events)
}

async fn append_articles(world: &mut World) -> Vec<Value> {
    let (records, events) = records_and_events();
    world.append_raw(0, &records.iter().map(Vec::as_slice).collect::<Vec<_>>()).await;
    events
}

fn registry() -> Registry {
    let registry = Registry::start();
    registry.put_avro(1, &schema());
    registry
}

async fn streams_and_metadata_have_the_public_json(backend: Backend) {
    let mut world = registry().world(backend).await;
    let events = append_articles(&mut world).await;
    assert_eq!(
        world.read(json!({"since": 0})).await.iter().map(untagged).collect::<Vec<_>>(),
        events
    );

    let risky = "version.scores.revertrisk.probability.true>0.5";
    let found =
        world.read(json!({"since": 0, "filters": [risky], "fields": ["version.size.value"]})).await;
    assert_eq!(
        found.iter().map(untagged).collect::<Vec<_>>(),
        [json!({"version": {"size": {"value": 2048}}})]
    );

    // The stream has no standing filter, and the internal message is hidden all the same.
    assert_eq!(world.weir.about("stats").await["records"], 2);
    world
        .weir
        .call("GET", "/api/streams/events/events/0/1")
        .expect_error(404, &["not part of"])
        .await;
    assert_eq!(world.weir.metric(&["weir_records_undecodable_total"]).await, 0.0);
}

on_both_logs!(streams_and_metadata_have_the_public_json);

#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn live_events_have_the_public_json() {
    let mut world = registry().world(Backend::Kafka).await;
    let mut live = world.sse(json!({})).open().await;
    let events = append_articles(&mut world).await;
    assert_eq!(live.events(2).await.iter().map(untagged).collect::<Vec<_>>(), events);
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn sql_and_the_archive_have_the_public_names() {
    let mut world = Archived::new(Backend::Embedded, 1).await;
    world.set("WEIR_SCHEMA_REGISTRY_URL", registry().url);
    let events = append_articles(&mut world).await;
    world.weir.until_archived().await;
    let sql = r#"SELECT name, version.size.value AS size, version.scores.revertrisk.probability."true" AS risk FROM events"#;
    let rows = json!([{"name": "Otter", "size": 2048, "risk": 0.75}, {"name": "Stoat", "size": null, "risk": null}]);
    for set in ["HOT", "COLD"] {
        assert_eq!(world.weir.rows_in(set, sql).await.0, rows, "{set}");
        let all = world.weir.rows_in(set, "SELECT * FROM events").await.0.to_string();
        for private in
            ["version_identifier", "thumbnail", "reference_count", "is_internal", "sizes"]
        {
            assert!(!all.contains(private), "{set}: {all}");
        }
    }
    world.archive_and_expire().await;
    assert_eq!(
        world.read(json!({"since": 0})).await.iter().map(untagged).collect::<Vec<_>>(),
        events
    );
}

#[tokio::test]
async fn articles_knows_the_public_paths_and_refuses_the_avro_ones() {
    let world = registry().world(Backend::Embedded).await;
    let ask = |path: &str| world.weir.call("GET", &format!("/v2/articles?limit=0&fields={path}"));
    for path in [
        "version.scores.revertrisk.probability.true",
        "version.diff.non_safe_words.proportional_increase",
        "is_part_of.namespace.event.fail_reason",
        "namespace.description",
    ] {
        ask(path).open().await;
    }
    for (path, advice) in [
        ("version.scores.revertrisk.probability.falsy", "probability.true\""),
        ("version.diff.sizes.value", "version.diff.size.value"),
        ("image.contentUrl", "image.content_url"),
        ("version.scores.referencerisk.references", "not in the article schema"),
    ] {
        ask(path).expect_error(422, &[advice]).await;
    }
}

#[tokio::test]
async fn gos_unset_time_counts_as_absent() {
    const UNSET: &str = "0001-01-01T00:00:00Z";
    let world = World::new(Backend::Embedded, 2).await;
    world.publish("", numbered(0..4, 0)).await;
    for (mut options, start) in [
        (json!({"since": UNSET}), json!({"0": 2, "1": 2})),
        (json!({"since_per_partition": {"0": UNSET, "1": 0}}), json!({"0": 2, "1": 0})),
        (json!({"since": 0, "since_per_partition": {"0": UNSET}}), json!({"0": 0, "1": 0})),
    ] {
        options["limit"] = json!(0);
        assert_eq!(world.sse(options).open().await.json_header("weir-start-offsets"), start);
    }
    let endless = world.ndjson(json!({"since": 0, "until": UNSET, "limit": 4})).open().await;
    assert_eq!(endless.all_events().await.len(), 4);
}

#[tokio::test]
async fn a_stream_can_be_strict_by_default() {
    let world = World::configured(Backend::Embedded, 1, "strict = true").await;
    world.publish("", numbered(0..3, 0)).await;
    world.expire(0, 2).await;
    world.sse(json!({"offsets": {"0": 0}})).expect_error(409, &["strict"]).await;
    assert_eq!(world.read(json!({"offsets": {"0": 0}, "strict": false})).await.len(), 1);
}

#[tokio::test]
async fn weir_tail_keeps_to_a_streams_strictness() {
    let world = World::configured(Backend::Embedded, 1, "strict = true").await;
    world.publish("", numbered(0..3, 0)).await;
    world.expire(0, 2).await;
    let mut tail = process::weir_command();
    tail.args([
        "tail",
        "--url",
        &world.weir.url(),
        "--stream",
        "events",
        "--since",
        "0",
        "--until",
        "now",
    ]);
    let output = tail.output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
}

#[test]
fn a_standing_filter_on_an_avro_name_stops_the_start() {
    let dir = tempfile::TempDir::new().unwrap();
    let config = dir.path().join("weir.toml");
    let filter = "{ field = 'version.sizes.value', op = 'exists', value = false }";
    std::fs::write(
        &config,
        format!("streams.public = {{ topic = 'articles', filters = [{filter}] }}"),
    )
    .unwrap();
    let mut command = world::serve(dir.path(), None);
    command.env("WEIR_CONFIG", config).env("WEIR_SCHEMA_REGISTRY_URL", registry().url);
    let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(
        said.contains("error: streams.public.filters") && said.contains("version.size.value"),
        "{said}"
    );
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn json_with_the_avro_names_comes_from_the_archive_as_it_was_published() {
    let mut world = Archived::new(Backend::Embedded, 1).await;
    world.set("WEIR_SCHEMA_REGISTRY_URL", registry().url);
    world.restart().await;
    let event = json!({
        "name": "A", "identifier": 0, "abstract": "", "version_identifier": "/x/1", "watchers_count": 0,
        "protection": [], "additional_entities": [], "redirects": [],
    });
    world.publish("", event.to_string()).await;
    world.archive_and_expire().await;
    assert_eq!(untagged(&world.read(json!({"since": 0})).await[0]), event);
}
