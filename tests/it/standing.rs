//! What a standing filter hides shows on no route.

use crate::support::*;

on_both_logs!(
    #[cfg(feature = "sql")]
    hidden_events_show_on_no_route_until_the_filter_changes
);

const FILTER: &str = "[streams.events]\nsource_field = 'who'\nfilters = [{field = 'audit.level', op = 'ne', value = ['secret', 9]}]";

fn events(numbers: std::ops::Range<u64>) -> String {
    lines(numbers.map(|n| match n % 3 {
        0 => json!({"n": n, "who": "spy", "audit": {"level": "secret"}, "team": "same"}),
        1 => json!({"n": n, "who": "clerk", "audit": {"level": "open"}, "team": "same"}),
        _ => json!({"n": n, "who": "clerk", "team": "same"}),
    }))
}

/// Each route's answer about the events.
async fn answers(world: &World) -> Vec<(String, String)> {
    let mut answers =
        vec![("replay".to_owned(), json!(world.read(json!({"since": 0})).await).to_string())];
    world.weir.index("who", None).await;
    let filtered = world.read(json!({"since": 0, "filters": ["who=spy"]})).await;
    answers.push(("indexed replay".to_owned(), json!(filtered).to_string()));
    for set in ["HOT", "COLD", "MERGED"] {
        for sql in ["SELECT who FROM events", "SELECT * FROM events WHERE who = 'spy'"] {
            answers
                .push((format!("{set}: {sql}"), world.weir.rows_in(set, sql).await.0.to_string()));
        }
    }
    for route in [
        "fields",
        r#"fields?from={"0":2}&to={"0":8}"#,
        "sources",
        "events?limit=5",
        "events/0/1/similar?limit=50",
    ] {
        let mut answer = world.weir.about(route).await;
        // A similar event is named by its offset.
        if answer["similar"]
            .as_array()
            .is_some_and(|all| all.iter().any(|one| one["offset"].as_u64().unwrap() % 3 == 0))
        {
            answer = json!("spy");
        }
        answers.push((route.to_owned(), answer.to_string()));
    }
    answers.push((
        "look-up".to_owned(),
        world.weir.call("GET", "/api/streams/events/events/0/3").send().await.text().await,
    ));
    answers
}

async fn hidden_events_show_on_no_route_until_the_filter_changes(backend: Backend) {
    let mut world = Archived::new(backend, 1).await;
    let open = "[streams.events]\nsource_field = 'who'";
    world.configure(open).await;
    world.publish("", events(0..30)).await;
    world.weir.until_archived().await;
    for (config, shows, records) in [(open, true, 30), (FILTER, false, 20), (open, true, 30)] {
        world.configure(config).await;
        for (route, answer) in answers(&world).await {
            assert_eq!(answer.contains("spy"), shows, "{route}: {answer}");
        }
        assert_eq!(world.weir.about("stats").await["records"], records);
    }

    world.configure(FILTER).await;
    let mut live = world.ndjson(json!({})).open().await;
    let mut changes = world.weir.query("SELECT n FROM events EMIT CHANGES").open().await;
    world.publish("", events(30..32)).await;
    assert_eq!(
        (&live.events(1).await[0]["n"], &changes.events(1).await[0]["n"]),
        (&json!(31), &json!(31))
    );
    world.archive_and_expire().await;
    assert_eq!(world.read(json!({"since": 0})).await.len(), 21);
}

#[tokio::test]
async fn articles_hides_internal_messages_and_another_stream_on_its_topic_does_not() {
    let mut world = World::new(Backend::Embedded, 1).await;
    world.configure("[streams.raw]\ntopic = 'articles'").await;
    let articles = r#"{"name": "a"} {"name": "b", "event": {"is_internal_message": true}} {"name": "c", "event": {"is_internal_message": false}}"#;
    world.weir.call("POST", "/api/streams/articles/events").body(articles).open().await;
    world.weir.call("PUT", "/api/index").body(r#"{"topic": "raw", "field": "name"}"#).open().await;
    for _before_and_after_a_restart in 0..2 {
        for (stream, names) in [("articles", vec!["a", "c"]), ("raw", vec!["a", "b", "c"])] {
            #[cfg(feature = "sql")]
            assert_eq!(
                column(
                    &world
                        .weir
                        .rows(&format!("SELECT name FROM {stream} WHERE name >= 'a' ORDER BY 1"))
                        .await
                ),
                names
            );
            assert_eq!(
                world
                    .weir
                    .call("GET", &format!("/v2/{stream}?since=0&until=now"))
                    .open()
                    .await
                    .all_events()
                    .await
                    .len(),
                names.len()
            );
            eventually("the totals agree", async || {
                world.weir.get(&format!("/api/streams/{stream}/stats")).await["records"]
                    == names.len()
            })
            .await;
        }
        world.restart().await;
    }

    world.configure("[streams.articles]\nfilters = []").await;
    #[cfg(feature = "sql")]
    assert_eq!(column(&world.weir.rows("SELECT count(*) FROM articles").await), [3]);
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn hidden_events_shape_no_column_and_their_topic_cannot_be_served_bare() {
    let mut world = Archived::new(Backend::Embedded, 1).await;
    world.configure("[streams.shown]\ntopic = 'raw'\nfilters = [{field = 'secret', op = 'ne', value = true}]").await;
    let events = r#"{"id": 10, "size": 1} {"id": 9, "size": 2} {"id": "x", "size": 0.5, "secret": true, "merger": 1}"#;
    world.weir.call("POST", "/api/streams/shown/events").body(events).open().await;
    let sql = "SELECT max(id) AS id, sum(size) AS size FROM shown";
    eventually("it is archived", async || {
        world.weir.metric(&["weir_archive_records_total", "shown"]).await == 3.0
    })
    .await;
    for set in ["HOT", "COLD", "MERGED"] {
        assert_eq!(world.weir.rows_in(set, sql).await.0, json!([{"id": 10, "size": 3}]), "{set}");
        assert!(
            !world.weir.rows_in(set, "SELECT * FROM shown").await.0.to_string().contains("merger")
        );
    }
    world.weir.call("PUT", "/api/streams/raw").expect_error(422, &["standing filter"]).await;
}
