//! Keys, scopes, caps and rates, and what is open without them.

use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::process::weir_command;
use crate::support::*;

const KEYS: &str = r#"
[log]
level = "trace"
[auth.keys.root]
secret = "hunter2-root"
scopes = ["stream", "query", "publish", "admin"]
[auth.keys.reader]
secret = "hunter2+re/ad="
streams = ["events"]
connections = 3
[auth.keys.slow]
secret = "hunter2-slow"
scopes = ["stream"]
events_per_second = 200
[auth.keys.nobody]
secret = "hunter2-nobody"
scopes = []
"#;
const READER: &str = "hunter2+re/ad=";

async fn guarded(events: u64) -> World {
    let mut world = World::new(Backend::Embedded, 4).await;
    world.publish("", numbered(0..events, 10)).await;
    world.configure(KEYS).await;
    world
}

#[tokio::test]
async fn a_key_is_taken_in_every_form_and_shows_nowhere() {
    let world = guarded(1).await;
    let get = |path: &str| world.weir.call("GET", path);
    let basic = |pair: &str| weir::outbound::basic_authorization(pair, READER);
    for header in [format!("Bearer {READER}"), format!("bearer  reader:{READER} "), basic("reader")]
    {
        let access = get("/api/access").header("authorization", &header).open().await.json().await;
        assert_eq!(
            access,
            json!({"identity": "reader", "scopes": ["stream", "query"], "asks_for_key": true})
        );
    }
    for token in [READER, "hunter2%2Bre%2Fad%3D"] {
        let path = format!("/v2/events?since=0&access_token={token}&until=now");
        assert_eq!(get(&path).open().await.all_events().await.len(), 1);
    }

    let mut said = String::new();
    for header in [
        "Bearer hunter2",
        "hunter2-root",
        "Basic hunter2",
        "Bearer root:hunter2-slow",
        &basic("root"),
        "",
    ] {
        let reply = get("/api/streams").header("authorization", header).send().await;
        assert_eq!(
            (reply.status, reply.header("www-authenticate")),
            (401, "Bearer realm=\"weir\""),
            "{header}"
        );
        said += &reply.text().await;
    }
    // Only a browser's EventSource has no other way.
    for (method, path) in [("POST", "/v2/events"), ("GET", "/api/streams")] {
        let reply =
            world.weir.call(method, &format!("{path}?access_token=hunter2-root")).send().await;
        assert_eq!(reply.status, 401);
        said += &reply.text().await;
    }
    said += &get("/v2/events?access_token=hunter2&access_token=hunter2-root&limt=1")
        .send()
        .await
        .text()
        .await;
    said += &get("/metrics").key("hunter2-root").open().await.text().await;
    assert!(
        said.contains("limt")
            && said.contains("weir_access_refused_total{reason=\"credentials\"} 8"),
        "{said}"
    );
    assert!(!said.contains("hunter2") && !world.weir.log().contains("hunter2"));
}

#[tokio::test]
async fn every_route_but_the_public_ones_needs_its_scope_and_its_stream() {
    let world = guarded(1).await;
    let public = [
        "/",
        "/console/{file}",
        "/healthz",
        "/readyz",
        "/v2/status",
        "/openapi.yaml",
        "/api/access",
    ];
    for (method, route) in weir::http::operations() {
        let route = route.as_str();
        let status = async |stream: &str, key: &str| {
            let path = example_path(route, stream);
            let reply = world.weir.call(&method.to_uppercase(), &path).key(key).send().await;
            reply.status
        };
        if route.starts_with("/v1/") {
            // The credentials belong in the body, which is empty here.
            assert_eq!(status("", "").await, 422, "{route}");
            continue;
        }
        if public.contains(&route) {
            assert_eq!(status("", "").await, 200, "{route}");
            continue;
        }
        assert_eq!(
            (status("events", "").await, status("events", "hunter2-nobody").await),
            (401, 403),
            "{method} {route}"
        );
        let is_write = matches!(method, "put" | "delete")
            || (method, route) == ("post", "/api/streams/{stream}/events");
        let own = status("events", READER).await;
        assert_eq!(own == 403, is_write || route == "/metrics", "{method} {route}: {own}");
        if route.contains("{stream}") && !is_write {
            assert_eq!(status("articles", READER).await, 404, "{method} {route}");
            assert_eq!(status("%61rticles", READER).await, 404, "{method} {route}");
        }
    }
    assert!(!world.weir.get("/readyz").await.to_string().contains("articles"));
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn listings_and_sql_have_only_the_granted_streams() {
    let world = guarded(1).await;
    let index = r#"{"topic": "articles", "field": "name"}"#;
    world.weir.call("PUT", "/api/index").key("hunter2-root").body(index).open().await;
    for (method, path) in [("GET", "/api/streams"), ("GET", "/api/index"), ("POST", "/api/schema")]
    {
        let text = async |key| world.weir.call(method, path).key(key).open().await.text().await;
        assert!(
            text("hunter2-root").await.contains("articles")
                && !text(READER).await.contains("articles"),
            "{path}"
        );
    }
    world
        .weir
        .call("POST", "/api/index")
        .key(READER)
        .body(index)
        .expect_error(404, &["no stream"])
        .await;
    for path in ["/api/query", "/api/enrich"] {
        let sql = r#"{"sql": "SELECT * FROM events WHERE n IN (SELECT identifier FROM ARTICLES)"}"#;
        world.weir.call("POST", path).key(READER).body(sql).expect_error(422, &["no table"]).await;
        world.weir.call("POST", path).key("hunter2-root").body(sql).open().await;
    }
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn a_client_that_opens_all_it_can_is_refused_alone_and_a_closed_slot_is_free() {
    let world = guarded(0).await;
    let mut held =
        vec![world.weir.query("SELECT * FROM events EMIT CHANGES").key(READER).open().await];
    for _ in 0..2 {
        held.push(world.sse(json!({})).key(READER).open().await);
    }
    world.sse(json!({})).key(READER).expect_error(429, &["reader", "3 connections"]).await;
    let told = world.browser("").key(READER).open().await.text().await;
    assert!(told.contains("3 connections") && told.contains("retry:"), "{told}");
    let mut others = Vec::new();
    for _ in 0..20 {
        others.push(world.sse(json!({})).key("hunter2-root").open().await);
    }
    world.sse(json!({})).key("hunter2-root").expect_error(429, &["20 connections"]).await;

    // The heartbeat is 15 s away, so only the close itself can free the slot.
    for _ in 0..3 {
        drop(held.remove(0));
        let began = Instant::now();
        eventually("the slot is free", async || {
            held.extend(
                Some(world.sse(json!({})).key(READER).send().await)
                    .filter(|reply| reply.status == 200),
            );
            held.len() == 3
        })
        .await;
        assert!(began.elapsed() < Duration::from_secs(10));
    }
}

#[tokio::test]
async fn without_auth_an_address_can_be_capped() {
    let variables = [
        ("WEIR_LIMITS_CONNECTIONS_PER_ADDRESS", "2"),
        ("WEIR_CLIENT_ADDRESS_HEADER", "X-Forwarded-For"),
    ];
    let world = World::with(Backend::Embedded, 1, &variables).await;
    let from = |addresses| world.sse(json!({})).header("x-forwarded-for", addresses);
    let _held = [from("2001:db8::1").open().await, from("192.0.2.9, 2001:db8::2").open().await];
    from("2001:db8::3").expect_error(429, &["limits.connections_per_address"]).await;
    from("2001:db8::3, 192.0.2.1").open().await;

    let direct = World::with(Backend::Embedded, 1, &variables[..1]).await;
    let idle: Vec<_> =
        (0..40).map(|_| std::net::TcpStream::connect(&direct.weir.address).unwrap()).collect();
    idle[39].set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    assert_eq!(std::io::Read::read(&mut &idle[39], &mut [0]).unwrap(), 0, "idle sockets count too");
}

#[tokio::test]
async fn a_rate_is_shared_by_connections_and_delays_events_without_loss() {
    let world = guarded(300).await;
    let read = async |options: Value| {
        world.ndjson(options).key("hunter2-slow").open().await.all_events().await
    };
    let began = Instant::now();
    let (first, second) = tokio::join!(
        read(json!({"since": 0, "until": "now"})),
        read(json!({"since": 0, "limit": 300}))
    );
    // 600 events, of which two writes' worth may go at once.
    assert!(began.elapsed() > Duration::from_millis(2500), "{:?}", began.elapsed());
    let all: Vec<_> =
        (0..4).flat_map(|partition| (0..75).map(move |offset| (partition, offset))).collect();
    assert_eq!((sorted_places(&first), sorted_places(&second)), (all.clone(), all));

    let mut live = world.ndjson(json!({})).key("hunter2-slow").open().await;
    let began = Instant::now();
    world
        .weir
        .call("POST", "/api/streams/events/events?partition=0")
        .key("hunter2-root")
        .body(numbered(0..300, 0))
        .open()
        .await;
    assert!(
        live.events(300)
            .await
            .iter()
            .map(|event| &event["n"])
            .eq((0..300).map(Value::from).collect::<Vec<_>>().iter())
    );
    assert!(began.elapsed() > Duration::from_secs(1));
}

#[tokio::test]
async fn beyond_loopback_weir_needs_auth_or_the_flag_and_then_only_reads() {
    let dir = TempDir::new().unwrap();
    let serve = |address| {
        let mut command = weir_command();
        command.args(["serve", "--listen", address, "--data-dir"]).arg(dir.path());
        command
    };
    let refusal = serve("0.0.0.0:0").output().unwrap();
    assert!(
        !refusal.status.success()
            && String::from_utf8(refusal.stderr).unwrap().contains("--allow-anonymous")
    );

    let weir = Weir::spawn(
        serve("127.0.0.1:0").arg("--allow-anonymous").env("WEIR_METRICS_LISTEN", "127.0.0.1:0"),
    );
    weir.call("POST", "/v2/articles?limit=0").key("any.old.token").open().await;
    #[cfg(feature = "sql")]
    weir.rows("SELECT count(*) FROM articles").await;
    for (method, path) in [
        ("POST", "/api/streams/articles/events"),
        ("PUT", "/api/index"),
        ("DELETE", "/api/streams/articles"),
    ] {
        weir.call(method, path).body("{}").expect_error(403, &["only reading"]).await;
    }

    weir.call("GET", "/metrics").expect_error(404, &[]).await;
    let metrics = weir
        .log()
        .lines()
        .find_map(|line| line.strip_prefix("metrics on ").map(str::to_owned))
        .unwrap();
    assert!(
        Call::new("GET", metrics.clone()).open().await.text().await.contains("weir_build_info")
    );
    Call::new("GET", metrics.replace("metrics", "api/streams")).expect_error(404, &[]).await;
}

#[tokio::test]
async fn pages_on_other_origins_read_nothing_and_write_nothing_unless_named() {
    let world =
        World::with(Backend::Embedded, 1, &[("WEIR_CORS_ORIGINS", "https://app.example/")]).await;
    let from = |origin: &str, method, path| world.weir.call(method, path).header("origin", origin);
    let publish = |origin: &str| from(origin, "POST", "/api/streams/events/events").body("{}");
    let preflight = |origin| {
        from(origin, "OPTIONS", "/v2/events").header("access-control-request-method", "POST")
    };
    for origin in ["https://app.example.evil.example", "null", "http://127.0.0.1:1"] {
        assert!(
            !from(origin, "GET", "/v2/events")
                .open()
                .await
                .headers
                .contains_key("access-control-allow-origin")
        );
        publish(origin).expect_error(403, &["cors_origins"]).await;
        preflight(origin).expect_error(403, &["cors_origins"]).await;
    }
    assert_eq!(world.read(json!({"since": 0})).await.len(), 0);

    let reply = from("https://app.example", "GET", "/v2/events").open().await;
    assert_eq!(reply.header("access-control-allow-origin"), "https://app.example");
    assert!(reply.header("access-control-expose-headers").contains("Weir-Start-Offsets"));
    assert!(
        preflight("https://app.example")
            .send()
            .await
            .header("access-control-allow-headers")
            .contains("Last-Event-ID")
    );
    publish("https://app.example").open().await;
    publish(&world.weir.url()).open().await;
    publish("https://behind-a-proxy.example").header("sec-fetch-site", "same-origin").open().await;

    let rebound = world
        .weir
        .call("GET", "/api/streams")
        .header("host", "evil.example")
        .header("user-agent", "Mozilla/5.0");
    rebound.expect_error(403, &["evil.example"]).await;
}

#[tokio::test]
async fn a_topic_is_changed_only_by_a_caller_who_is_granted_all_of_its_streams() {
    let mut world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..3, 0)).await;
    let config = r#"
        [streams.events]
        [streams.mirror]
        topic = "events"
        [auth.keys.one]
        secret = "hunter2-one"
        scopes = ["admin"]
        streams = ["events", "alone"]
        [auth.keys.both]
        secret = "hunter2-both"
        scopes = ["admin", "stream"]
        streams = ["events", "mirror"]
    "#;
    world.configure(config).await;
    let call = |method, path, key| world.weir.call(method, path).key(key);
    for (method, path, body) in [
        ("DELETE", "/api/streams/events", ""),
        ("DELETE", "/api/streams/events/events", r#"{"before": {"0": 2}}"#),
        ("PUT", "/api/streams/events", r#"{"partitions": 2}"#),
    ] {
        let reply = call(method, path, "hunter2-one").body(body).send().await;
        assert_eq!(reply.status, 403, "{method} {path}");
        let error = reply.text().await;
        assert!(
            error.contains("all streams of that topic") && !error.contains("mirror"),
            "{error}"
        );
    }
    let mirror = call("GET", "/v2/mirror?since=0&until=now", "hunter2-both").open().await;
    assert_eq!(mirror.json_header("weir-start-offsets"), json!({"0": 0}));
    assert_eq!(mirror.all_events().await.len(), 3);

    call("PUT", "/api/streams/alone", "hunter2-one").open().await;
    call("DELETE", "/api/streams/alone", "hunter2-one").open().await;
    call("DELETE", "/api/streams/events", "hunter2-both").open().await;
    call("GET", "/v2/mirror", "hunter2-both").expect_code(404, "stream_not_found").await;
}
