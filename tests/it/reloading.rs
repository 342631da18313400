//! SIGHUP: what changes, what goes on, and what a bad file does.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::client::Reply;
use crate::support::*;

on_both_logs!(
    other_settings_of_a_stream_change_under_its_clients,
    a_new_standing_filter_ends_responses_and_hides_records_everywhere,
    counts_stay_exact_while_a_stream_is_started_anew_under_load,
);
on_other_transports!(responses_end_only_if_their_key_or_grant_is_gone());

const ADMIN: &str =
    "[auth.keys.admin]\nsecret = 'admin'\nscopes = ['stream', 'query', 'publish', 'admin']\n";

async fn with_config(backend: Backend, text: &str) -> World {
    let mut world = World::new(backend, 1).await;
    world.configure(text).await;
    world
}

async fn expect_abort(mut reply: Reply) {
    assert_eq!(reply.rest().await.trim(), "");
    assert!(reply.was_aborted);
}

#[tokio::test]
async fn responses_end_only_if_their_key_or_grant_is_gone() {
    let before = "auth.keys.kept = { secret = 'kept', connections = 2 }
        auth.keys.removed.secret = 'removed'
        auth.keys.rotated.secret = 'rotated'
        auth.keys.narrowed.secret = 'narrowed'
        auth.keys.demoted.secret = 'demoted'";
    let after = "auth.keys.kept = { secret = 'kept', connections = 1, streams = ['ev*s'] }
        auth.keys.added.secret = 'added'
        auth.keys.rotated.secret = 'new'
        auth.keys.narrowed = { secret = 'narrowed', streams = ['events.*'] }
        auth.keys.demoted = { secret = 'demoted', scopes = ['query'] }";
    let world = with_config(Backend::Embedded, &format!("{before}\n{ADMIN}")).await;
    let stream = |key| world.ndjson(json!({})).key(key);
    let mut kept = stream("kept").open().await;
    let mut ending = Vec::new();
    for key in ["removed", "rotated", "narrowed", "demoted"] {
        ending.push(stream(key).open().await);
    }
    #[cfg(feature = "sql")]
    let (following, mut kept_following) = {
        let follow =
            |key| world.weir.query("SELECT kafka_offset FROM events EMIT CHANGES").key(key).open();
        (follow("narrowed").await, follow("demoted").await)
    };
    let mut browser = world.browser("access_token=removed").open().await;
    browser.expect("position").await;

    world.reload(&format!("{after}\n{ADMIN}")).await;
    world.weir.call("POST", "/api/streams/events/events").key("admin").body("{}").open().await;
    kept.events(1).await;
    for reply in ending {
        expect_abort(reply).await;
    }
    #[cfg(feature = "sql")]
    {
        expect_abort(following).await;
        kept_following.events(1).await;
    }
    assert!(browser.frame().await.is_none() && !browser.was_aborted);
    assert_eq!(browser.comments[0], ": the key, its grant or the stream has changed");
    for (key, status) in [
        ("added", 200),
        ("new", 200),
        ("removed", 401),
        ("rotated", 401),
        ("narrowed", 404),
        ("demoted", 403),
        // Its open response counts against the new limit.
        ("kept", 429),
    ] {
        assert_eq!(stream(key).send().await.status, status, "{key}");
    }
}

#[tokio::test]
async fn the_first_key_closes_weir_and_removing_the_last_does_not_open_it() {
    let world = with_config(Backend::Embedded, "").await;
    let anonymous = world.ndjson(json!({})).open().await;
    world.reload(ADMIN).await;
    expect_abort(anonymous).await;
    let admin = world.ndjson(json!({})).key("admin").open().await;
    world.reload("").await;
    expect_abort(admin).await;
    world.ndjson(json!({})).expect_error(401, &[]).await;
    world.ndjson(json!({})).key("admin").expect_error(401, &[]).await;
}

#[tokio::test]
async fn a_bad_file_changes_nothing() {
    let world = with_config(Backend::Embedded, "").await;
    let mut open = world.ndjson(json!({})).open().await;
    let good = "streams.added = {}\nauth.keys.new.secret = 'new'\n";
    let faults = [
        ("[streams", "line 3"),
        ("limits.nesting = 1", "limits.nesting"),
        ("log.level = 'loud'", "log.level"),
        ("auth.keys.other.secret_file = '/no/such/file'", "auth.keys.other"),
        ("streams.events.filters = [{ field = 'n', op = 'near' }]", "streams.events.filters"),
        ("streams.'none*'.columns.n = 'colour'", "streams.none*.columns.n"),
        ("streams.'a*'.topic = 'b'", "a pattern"),
    ];
    for (fault, cause) in faults {
        let log = world.reload(&format!("{good}{fault}")).await;
        assert!(log.contains("nothing has changed") && log.contains(cause), "{log}");
        world.weir.call("GET", "/v2/added").expect_code(404, "stream_not_found").await;
    }
    world.publish("", "{}").await;
    open.events(1).await;
    eventually("the failures are counted", async || {
        world.weir.metric(&["weir_reloads_total", "failed"]).await == faults.len() as f64
    })
    .await;
}

#[tokio::test]
async fn the_log_level_changes_and_settings_that_need_a_restart_are_named() {
    let world = with_config(Backend::Embedded, "").await;
    assert!(!world.weir.log().contains("answered a request"));
    let log = world.reload("log.level = 'debug'\nheartbeat = '1s'\nlimits.fields = 3").await;
    assert!(
        log.contains("only with a restart") && log.contains("heartbeat, limits.fields"),
        "{log}"
    );
    world.ndjson(json!({"fields": ["a", "b", "c", "d"]})).open().await;
    eventually("it is logged", async || world.weir.log().contains("answered a request")).await;
}

async fn other_settings_of_a_stream_change_under_its_clients(backend: Backend) {
    let world = with_config(backend, "").await;
    world.publish("", lines([1, 2, 1].map(|id| json!({"id": id})))).await;
    let mut open = world.ndjson(json!({})).open().await;
    let latest = json!({"since": 0, "latest": true});
    world.ndjson(latest.clone()).expect_error(422, &["no key"]).await;

    world.reload("[streams.events]\nindexes = ['id']\nkey = 'id'\ncolumns.id = 'double'").await;
    assert_eq!(sorted_places(&world.read(latest).await), [(0, 1), (0, 2)]);
    assert!(world.weir.get("/api/index").await.to_string().contains("\"id\""));
    #[cfg(feature = "sql")]
    assert_eq!(world.weir.rows("SELECT max(id) / 4 AS x FROM events").await, json!([{"x": 0.5}]));
    world.publish("", "{}").await;
    assert_eq!(place(&open.events(1).await[0]), (0, 3));
}

async fn a_new_standing_filter_ends_responses_and_hides_records_everywhere(backend: Backend) {
    let world = with_config(backend, "").await;
    world.publish("", numbered(0..4, 0)).await;
    assert_eq!(world.weir.about("stats").await["records"], 4);
    let open = world.ndjson(json!({})).open().await;

    world.reload("streams.events.filters = ['n>=3']").await;
    expect_abort(open).await;
    assert_eq!(sorted_places(&world.read(json!({"since": 0})).await), [(0, 3)]);
    assert_eq!(world.weir.about("stats").await["records"], 1);
    world.weir.call("GET", "/api/streams/events/events/0/0").expect_error(404, &[]).await;
}

async fn counts_stay_exact_while_a_stream_is_started_anew_under_load(backend: Backend) {
    let world = with_config(backend, "").await;
    let publish = async {
        for first in (0..20_000).step_by(500) {
            world.publish("", numbered(first..first + 500, 50)).await;
        }
    };
    // This setting restarts the stream, and keeps what its sidecar has stored.
    let reload = async {
        for round in 0..12 {
            world.reload(&format!("streams.events.archive = {}", round % 2 == 1)).await;
            world.weir.about("stats").await;
        }
    };
    tokio::join!(publish, reload);
    assert_eq!(world.weir.about("stats").await["records"], 20_000);
}

#[tokio::test]
async fn a_stream_comes_and_goes_beside_another_of_its_topic() {
    let world = with_config(Backend::Embedded, "").await;
    let mut all = world.ndjson(json!({})).open().await;
    let odd = || world.weir.call("GET", "/v2/odd?format=ndjson");
    for n in [1, 3] {
        world
            .reload(
                "streams.events = {}\nstreams.odd = { topic = 'events', filters = [{ field = 'n', value = [1, 3] }] }",
            )
            .await;
        let mut filtered = odd().open().await;
        world.publish("", numbered(n - 1..n + 1, 0)).await;
        assert_eq!(filtered.events(1).await[0]["n"], n);
        assert_eq!(all.events(2).await[1]["n"], n);

        world.reload("").await;
        expect_abort(filtered).await;
        odd().expect_code(404, "stream_not_found").await;
    }
    assert_eq!(world.weir.about("stats").await["records"], 4);
    assert!(world.weir.metric(&["weir_log_up", "odd"]).await.is_nan());
}

#[tokio::test]
async fn a_new_key_format_applies_to_replay_and_to_live_events() {
    let world = with_config(Backend::Embedded, "").await;
    world.publish("key=ab", "{}").await;
    let options = json!({"since": 0, "include": "key"});
    assert_eq!(world.read(options.clone()).await[0]["event"]["kafka_key"], "ab");
    world.reload("streams.events.key_format = 'hex'").await;
    let mut reply = world.ndjson(options).open().await;
    world.publish("key=0x6364", "{}").await;
    let keys: Vec<_> =
        reply.events(2).await.iter().map(|event| event["event"]["kafka_key"].clone()).collect();
    assert_eq!(keys, ["0x6162", "0x6364"]);
}

#[tokio::test]
async fn removing_a_section_unhides_no_records() {
    for section in [
        "streams.events.filters = ['n>0']",
        "streams.public = { topic = 'events', filters = ['n>0'] }",
    ] {
        let world = with_config(Backend::Embedded, section).await;
        let log = world.reload("").await;
        assert!(log.contains("nothing has changed") && log.contains("filters = []"), "{log}");
        assert!(world.reload("streams.events.filters = []").await.contains("reloaded"));
    }
}

#[tokio::test]
async fn a_request_whose_body_is_still_coming_ends_with_its_key() {
    let world = with_config(Backend::Embedded, ADMIN).await;
    let mut socket = TcpStream::connect(&world.weir.address).await.unwrap();
    let head = "POST /api/streams/events/events HTTP/1.1\r\nAuthorization: Bearer admin\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    socket.write_all(head.as_bytes()).await.unwrap();
    socket.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
    world.reload("auth.keys.reader.secret = 'reader'").await;
    socket.write_all(b"{}").await.unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 401");
    let read = world.ndjson(json!({"since": 0, "until": "now"})).key("reader");
    assert_eq!(read.open().await.text().await, "");
}
