//! Bad requests get a clear error, and harm nobody else.

use tempfile::TempDir;

use crate::support::world::serve;
use crate::support::*;

on_both_logs!(a_cursor_must_be_sound_and_cover_the_parts);

async fn a_cursor_must_be_sound_and_cover_the_parts(backend: Backend) {
    let world = World::new(backend, 10).await;
    world
        .browser("")
        .header("last-event-id", "garbage")
        .expect_error(422, &["Last-Event-ID", "damaged"])
        .await;
    let id = world.browser("parts=1,2").open().await.expect("position").await.id;
    world
        .sse(json!({"cursor": id[1..], "parts": [1]}))
        .expect_error(422, &["cursor", "damaged"])
        .await;
    world
        .sse(json!({"cursor": id, "parts": [2, 3]}))
        .expect_error(422, &["[1, 2]", "[2, 3]"])
        .await;
    assert_eq!(
        world
            .sse(json!({"cursor": id, "parts": [2]}))
            .open()
            .await
            .json_header("weir-start-offsets"),
        json!({"2": 0})
    );
}

#[tokio::test]
async fn each_mistake_is_named() {
    let world = World::new(Backend::Embedded, 1).await;
    let mut bystander = world.browser("").open().await;
    let of_events = bystander.expect("position").await.id;
    let many = |item: Value| Value::Array(vec![item; 256]);
    let mistakes: Vec<(Value, &[&str])> = vec![
        (json!({"feilds": ["name"]}), &["feilds", "\"fields\""]),
        (json!([1]), &["object"]),
        (json!({"parts": [10]}), &["parts", "10", "0 to 9"]),
        (json!({"offsets": {"0": -1}}), &["offsets", "-1"]),
        (json!({"offsets": {"x": 1}}), &["offsets", "\"x\""]),
        (json!({"offsets": [1]}), &["offsets", "object"]),
        (json!({"since": "last week"}), &["since", "last week", "-15m"]),
        (json!({"since": {"9": "2999-01-01"}}), &["since", "partition 9", "ahead"]),
        (json!({"until": "2999-01-01"}), &["until", "ahead"]),
        (json!({"limit": 1.5}), &["limit", "1.5"]),
        (json!({"strict": "maybe"}), &["strict", "maybe"]),
        (json!({"fields": ["a..b"]}), &["fields", "a..b"]),
        (json!({"fields": ["*.name"]}), &["fields", "*.name"]),
        (json!({"fields": many(json!("a"))}), &["256", "255"]),
        (json!({"filters": many(json!("a=1"))}), &["256", "255", "one filter with a list"]),
        (json!({"filters": [{"field": "a"}]}), &["\"a\"", "value"]),
        (json!({"filters": ["at>-1h"]}), &["\"at\"", "since"]),
        (json!({"filters": [{"value": 1}]}), &["filters", "field"]),
        (json!({"filters": [{"field": "a", "valeu": 1}]}), &["valeu", "\"value\""]),
        (json!({"filters": [{"field": "a", "value": {}}]}), &["\"a\"", "string"]),
        (json!({"filters": [{"field": "a", "value": 1, "op": "like"}]}), &["like", "prefix"]),
    ];
    for (options, pieces) in mistakes {
        world.sse(options).expect_error(422, pieces).await;
    }
    let post = |body: String| world.weir.call("POST", "/v2/events").body(body);
    post("{\"parts\": [0,".to_owned()).expect_error(400, &["JSON", "line 1"]).await;
    post("[".repeat(100_000)).expect_error(422, &["nested"]).await;
    post(" ".repeat(2 << 20)).expect_error(413, &["1 MiB"]).await;
    assert_eq!(post(" ".repeat(2 << 20)).send().await.header("connection"), "close");
    world.browser("offsets={0:1}").expect_error(400, &["offsets"]).await;
    world.browser("limit=1&limit=2").expect_error(422, &["limit", "twice"]).await;
    world.browser("sinse=-1h").expect_error(422, &["\"since\""]).await;
    world
        .weir
        .call("GET", &format!("/v2/articles?cursor={of_events}"))
        .expect_error(422, &["another stream"])
        .await;
    world.weir.call("GET", "/v2/nothing").expect_error(404, &["nothing"]).await;
    world.weir.call("GET", "/v2/%FF").expect_error(404, &["UTF-8"]).await;
    world.weir.call("GET", "/v1/articles").expect_error(404, &["/v1/articles"]).await;
    world.weir.call("PATCH", "/v2/events").expect_error(405, &["PATCH"]).await;

    world.publish("", "{}").await;
    assert_eq!(place(&bystander.events(1).await[0]), (0, 0));
}

#[tokio::test]
async fn no_options_can_be_said_in_several_ways() {
    let world = World::new(Backend::Embedded, 1).await;
    for body in [
        "",
        " \r\n",
        "null",
        "{}",
        "\u{feff}{}",
        r#"{"parts": [], "fields": [], "filters": null, "since": null, "cursor": ""}"#,
    ] {
        let reply = world
            .weir
            .call("POST", "/v2/events?since=&fields=")
            .header("content-type", "text/plain")
            .body(body)
            .open()
            .await;
        assert_eq!(reply.json_header("weir-start-offsets"), json!({"0": 0}), "{body}");
    }
}

#[tokio::test]
async fn on_articles_a_path_must_be_in_the_schema_the_config_or_the_stream() {
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("weir.toml"), "[streams.articles]\nextra_fields = [\"ours\"]")
        .unwrap();
    let weir =
        Weir::spawn(serve(dir.path(), None).arg("--config").arg(dir.path().join("weir.toml")));
    let ask = |query: &str| weir.call("GET", &format!("/v2/articles?{query}"));

    let id = ask(
        "fields=version.*,version.scores.any.thing,categories.name,ours.own&filters=event.offset>1",
    )
    .open()
    .await
    .expect("position")
    .await
    .id;
    ask("fields=version.editor.nmae")
        .expect_error(422, &["version.editor.nmae", "\"version.editor.name\""])
        .await;
    ask("filters=notes.text=x").expect_error(422, &["notes.text"]).await;
    ask(&format!("filters=notes.text=x&cursor={id}")).open().await;
    weir.call("POST", "/api/streams/articles/events")
        .body(r#"{"notes": [{"text": "x"}]}"#)
        .open()
        .await;
    assert_eq!(
        ask("filters=notes.text=x&since=0&until=now").open().await.all_events().await.len(),
        1
    );
}

#[tokio::test]
async fn behind_a_proxy_a_quiet_body_starts_with_a_heartbeat() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_HEARTBEAT", "1h")]).await;
    for (call, heartbeat) in [(world.sse(json!({})), ":\n"), (world.ndjson(json!({})), " ")] {
        let mut reply = call.header("x-forwarded-for", "192.0.2.1").open().await;
        assert_eq!(reply.chunk().await.unwrap(), heartbeat);
    }
}

#[tokio::test]
async fn a_name_is_suggested_only_if_it_is_close() {
    let world = World::new(Backend::Embedded, 1).await;
    for (path, suggestion) in [
        ("/v2/events?sinse=0", Some("since")),
        ("/v2/events?colour=red", None),
        (r#"/v2/events?filters={"field":"a","Value":1}"#, Some("value")),
        (r#"/v2/events?filters={"field":"a","equals":1}"#, None),
        ("/v2/articles?fields=nmae", Some("name")),
        ("/v2/articles?fields=title", None),
    ] {
        let error = world.weir.call("GET", path).send().await.json().await;
        let message = error["message"].as_str().unwrap();
        let rest = message.split_once("did you mean \"").map(|(_, rest)| rest);
        assert_eq!(rest.and_then(|rest| rest.split('"').next()), suggestion, "{message}");
    }
}

#[tokio::test]
async fn since_after_until_is_refused_except_in_a_resume() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..2, 0)).await;
    let cause = ["since: it is after until, by 1h;"];
    for since in [json!("-1h"), json!({"0": "-1h"})] {
        world.sse(json!({"since": since, "until": "-2h"})).expect_error(422, &cause).await;
    }
    let stats = world.weir.call("GET", "/api/streams/events/stats?since=-1h&until=-2h");
    stats.expect_error(422, &cause).await;

    let cursor = world.browser("since=0").open().await.expect("position").await.id;
    for options in [
        json!({"since": "-2h", "until": "-2h"}),
        json!({"since": "-1h", "until": "-2h", "cursor": cursor}),
        json!({"since": "-1h", "until": "-2h", "offsets": {"0": 0}}),
    ] {
        assert!(world.ndjson(options).open().await.all_events().await.is_empty());
    }
}

#[tokio::test]
async fn on_articles_a_filter_must_not_compare_an_object() {
    let world = World::new(Backend::Embedded, 1).await;
    let ask = |query: &str| world.weir.call("GET", &format!("/v2/articles?limit=0&{query}"));
    let publish =
        |event: &'static str| world.weir.call("POST", "/api/streams/articles/events").body(event);
    let way_out = ["\"is_part_of\" holds an object", "\"is_part_of.identifier\"", "exists"];
    ask("filters=is_part_of=x").expect_error(422, &way_out).await;
    ask(r#"filters={"any":["name=a","is_part_of!=x"]}"#).expect_error(422, &way_out).await;
    let look_up = world.weir.call("GET", "/v2/articles/Otter?filters=is_part_of=x");
    look_up.expect_error(422, &way_out).await;
    ask("filters=categories*=x").expect_error(422, &["\"categories.name\""]).await;
    ask(r#"filters={"field":"is_part_of","op":"exists"}&fields=is_part_of"#).open().await;
    ask("filters=version.tags=x").open().await;

    publish(r#"{"is_part_of": "x", "notes": [{"text": "x"}], "unset": null}"#).open().await;
    ask("filters=is_part_of=x").open().await;
    ask("filters=unset=x").open().await;
    ask("filters=notes=x").expect_error(422, &["\"notes.text\""]).await;
}

#[tokio::test]
async fn a_long_number_is_read_and_quoted_as_it_was_written() {
    const LONG: &str = "123456789012345678901234567890";
    let world = World::new(Backend::Embedded, 1).await;
    let post = |body: String| world.weir.call("POST", "/v2/events").body(body);
    for option in ["limit", "offsets", "filters", "fields", "cursor", "parts"] {
        let cause = format!("{option}: {LONG} is not");
        post(format!(r#"{{"{option}":{LONG}}}"#)).expect_error(422, &[cause.as_str()]).await;
    }
    post(LONG.to_owned()).expect_error(422, &["must be a JSON object"]).await;

    world.publish("time_field=at", r#"{"at": 1700000000123} {"at": 1700000000124}"#).await;
    for (since, count) in [("1700000000.123", 2), ("1700000000.123000001", 1)] {
        let call = post(format!(r#"{{"since":{since},"until":"now"}}"#));
        assert_eq!(call.open().await.all_events().await.len(), count, "{since}");
    }

    let deleted = format!(r#""deleted":{{"field":"v","value":{LONG}}}"#);
    let put = world.weir.call("PUT", "/api/streams/events");
    let entry = put.body(format!(r#"{{"key":"id",{deleted}}}"#)).open().await.text().await;
    assert!(entry.contains(&deleted), "{entry}");
}
