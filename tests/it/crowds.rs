//! What weir shares among many clients changes nothing that any of them gets.

use std::io::Write;

use futures_util::future::join_all;

use crate::support::cluster::{self, Topic};
use crate::support::world::serve;
use crate::support::*;

fn numbers(events: &[Value]) -> Vec<u64> {
    let mut numbers: Vec<_> = events.iter().map(|event| event["n"].as_u64().unwrap()).collect();
    numbers.sort();
    numbers
}

async fn a_crowd_resumes_after_a_restart_from_few_fetches(backend: Backend) {
    let mut world = World::new(backend, 1).await;
    let stamped =
        |n: u64| json!({"n": n, "odd": n % 2, "at": 1_750_000_000 + n, "pad": "x".repeat(500)});
    world.publish("time_field=at", lines((0..2000).map(stamped))).await;
    world.restart().await;
    let resume = async |client: u64| {
        let first = 1000 + client * 37 % 1000;
        let mut options = json!({"offsets": {"0": first}});
        let mut wanted: Vec<_> = (first..2000).collect();
        if client.is_multiple_of(3) {
            options = json!({"since": stamped(first)["at"], "filters": "odd=1", "fields": ["n"]});
            wanted.retain(|n| n % 2 == 1);
        }
        let mut reply = world.ndjson(options).open().await;
        assert_eq!(reply.json_header("weir-start-offsets"), json!({"0": first}));
        assert_eq!(numbers(&reply.events(wanted.len()).await), wanted);
    };
    join_all((0..90).map(resume)).await;
    // Each by itself, they would fetch 45,000.
    let fetched = world.weir.metric(&["weir_records_fetched_total", "replay"]).await;
    assert!(fetched < 22_000.0, "{fetched}");
}

async fn caught_up_clients_get_the_same_frames_as_one_alone(backend: Backend) {
    let world = World::with(backend, 2, &[("WEIR_HEARTBEAT", "1s")]).await;
    let mut crowd = join_all((0..20).map(|_| world.sse(json!({})).open())).await;
    let mut slow = world.sse(json!({})).open().await;
    let mut alone = world.sse(json!({"limit": 1000})).open().await;
    let mut frames = Vec::new();
    // The slow client's socket fills in the middle of a write, and the last event is a large one.
    for n in 0..300 {
        world.publish("", numbered(n..n + 1, if n == 299 { 100_000 } else { 40_000 })).await;
        let wanted = alone.expect("message").await;
        for client in &mut crowd {
            let frame = client.expect("message").await;
            assert_eq!((&frame.data, &frame.id), (&wanted.data, &wanted.id));
        }
        frames.push(wanted);
    }
    for wanted in frames {
        let frame = slow.expect("message").await;
        assert_eq!((frame.data, frame.id), (wanted.data, wanted.id));
    }
    eventually("each delivery is counted", async || {
        world.weir.metric(&["weir_events_sent_total", "events"]).await == 22.0 * 300.0
    })
    .await;
}

on_both_logs!(
    a_crowd_resumes_after_a_restart_from_few_fetches,
    caught_up_clients_get_the_same_frames_as_one_alone
);

on_other_transports!(
    caught_up_clients_get_the_same_frames_as_one_alone(Backend::Embedded),
    caught_up_clients_end_cleanly_at_shutdown_and_get_nothing_twice(),
    #[cfg(feature = "sql")]
    a_query_takes_the_place_of_one_whose_client_has_stalled(),
);

#[tokio::test]
async fn caught_up_clients_end_cleanly_at_shutdown_and_get_nothing_twice() {
    let mut world = World::new(Backend::Embedded, 1).await;
    let mut crowd = join_all((0..20).map(|_| world.browser("filters=n<5").open())).await;
    for n in 0..5 {
        world.publish("", numbered(n..n + 1, 0)).await;
        for client in &mut crowd {
            assert_eq!(numbers(&client.events(1).await), [n]);
        }
    }
    world.weir.terminate().await;
    for client in &mut crowd {
        assert!(!client.rest().await.contains("event: message"));
        assert!(!client.was_aborted);
    }
}

#[tokio::test]
async fn searching_clients_get_exactly_their_matches_as_others_come_and_go() {
    let world = World::new(Backend::Embedded, 2).await;
    let long = "a long start that several terms have in common: ";
    let term = |client: u64| {
        if client.is_multiple_of(5) { format!("{long}{client}") } else { format!("\"é{client}") }
    };
    let text = |n: u64| format!("{}\n{} {}", term(n % 120), term(n * 7 % 120), "x".repeat(100));
    let mut clients = Vec::new();
    for wave in 0..3 {
        for client in 40 * wave..40 * (wave + 1) {
            let filters =
                json!([{"field": "page.text", "op": "contains", "value": term(client)}, "n!=3"]);
            clients.push((client, world.ndjson(json!({"filters": filters})).open().await));
        }
        let published = 200 * wave..200 * (wave + 1);
        world
            .publish(
                "",
                lines(published.clone().map(|n| json!({"n": n, "page": [{"text": text(n)}]}))),
            )
            .await;
        for (client, reply) in &mut clients {
            let matching =
                published.clone().filter(|n| *n != 3 && text(*n).contains(&term(*client)));
            let wanted: Vec<_> = matching.collect();
            assert_eq!(numbers(&reply.events(wanted.len()).await), wanted, "{client}");
        }
        clients.retain(|(client, _)| client % 4 != wave);
    }
}

#[tokio::test]
async fn clients_beyond_the_compressors_share_gzip_and_each_gets_a_whole_stream() {
    let mut world = World::with(Backend::Embedded, 1, &[("WEIR_LIMITS_COMPRESSORS", "2")]).await;
    world.publish("", numbered(0..3, 100)).await;
    let mut crowd = Vec::new();
    for first in 0..4 {
        let query = format!("compress&offsets={{\"0\":{first}}}");
        let reply = world.browser(&query).header("accept-encoding", "gzip, zstd").open().await;
        assert_eq!(reply.header("content-encoding"), "gzip");
        crowd.push((first, reply, flate2::write::GzDecoder::new(Vec::new())));
    }
    let count = |text: &[u8]| memchr::memmem::find_iter(text, b"event: message").count() as u64;
    for n in 3..8 {
        world.publish("", numbered(n..n + 1, if n == 5 { 50_000 } else { 100 })).await;
        for (first, reply, gunzip) in &mut crowd {
            while count(gunzip.get_ref()) <= n - *first {
                gunzip
                    .write_all(&reply.chunk().await.unwrap())
                    .and_then(|()| gunzip.flush())
                    .unwrap();
            }
        }
    }
    world.weir.terminate().await;
    for (first, mut reply, mut gunzip) in crowd {
        while let Some(chunk) = reply.chunk().await {
            gunzip.write_all(&chunk).unwrap();
        }
        // This checks the trailer's checksum and length.
        let text = String::from_utf8(gunzip.finish().unwrap()).unwrap();
        let events = text
            .lines()
            .filter_map(|line| line.strip_prefix("data: "))
            .filter(|data| data.contains("pad"));
        let events: Vec<_> = events.map(|data| serde_json::from_str(data).unwrap()).collect();
        assert_eq!(numbers(&events), (first..8).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn large_events_wait_for_memory_and_arrive_whole() {
    let mut world = World::with(Backend::Embedded, 1, &[("WEIR_MEMORY_BUDGET", "16 MiB")]).await;
    let event = |n: u64| json!({"n": n, "a": n.to_string().repeat(1_500_000), "b": {"c": "y".repeat(1_000_000), "d": 1}});
    let selections = [
        (json!([]), json!(["n", "a", "b"])),
        (json!(["n", "a"]), json!(["n", "a"])),
        (json!(["n", "b.c", "b.d"]), json!(["n", "b"])),
        (json!(["n"]), json!(["n"])),
    ];
    let check = async |world: &World, mut options: Value, client: usize| {
        let (fields, kept) = &selections[client % selections.len()];
        options["fields"] = fields.clone();
        let mut reply = world.ndjson(options).open().await;
        for n in 0..6 {
            let mut wanted = event(n);
            wanted
                .as_object_mut()
                .unwrap()
                .retain(|name, _| kept.as_array().unwrap().contains(&json!(name)));
            assert!(untagged(&reply.events(1).await[0]) == wanted, "client {client}, event {n}");
        }
    };
    let crowd = async |world: &World| {
        join_all((0..8).map(|client| check(world, json!({"since": 0}), client))).await
    };
    let publish = async {
        for n in 0..6 {
            world.publish("", event(n).to_string()).await;
        }
    };
    tokio::join!(crowd(&world), publish);
    world.restart().await;
    crowd(&world).await;
    eventually("nothing is held", async || world.weir.metric(&["weir_queued_bytes "]).await == 0.0)
        .await;
}

#[tokio::test]
async fn long_lists_match_and_are_refused_when_their_memory_is_taken() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_MEMORY_BUDGET", "16 MiB")]).await;
    let ask = |list: u64| {
        let values: Vec<_> = (0..10_000).map(|n| format!("{:080}", 10_000 * list + n)).collect();
        world.ndjson(json!({"filters": {"field": "id", "value": values}}))
    };
    let mut replies = Vec::new();
    for list in [0, 1, 2, 3, 0, 0] {
        replies.push(ask(list).open().await);
    }
    ask(4).expect_error(503, &["memory.budget"]).await;
    world
        .publish(
            "",
            lines([9999, 19_999, 7, 50_000].map(|n| json!({"n": n, "id": format!("{n:080}")}))),
        )
        .await;
    assert_eq!(numbers(&replies[5].events(2).await), [7, 9999]);
    assert_eq!(numbers(&replies[1].events(1).await), [19_999]);
    drop(replies);
    eventually("there is room again", async || ask(4).send().await.status == 200).await;
}

#[tokio::test]
async fn compact_sse_resumes_exactly_from_any_event() {
    let world = World::new(Backend::Embedded, 200).await;
    world.publish("", numbered(0..3000, 0)).await;
    let read = async |mut options: Value| {
        options["compact"] = json!(true);
        options["until"] = json!("now");
        let reply = world.sse(options).open().await;
        assert!(!reply.headers.contains_key("weir-start-offsets"));
        reply.text().await
    };
    let mut options = json!({"since": 0});
    let mut events = Vec::new();
    while events.len() < 3000 {
        let text = read(options.clone()).await;
        let wanted = (events.len() + 700).min(3000);
        for frame in text.split_terminator("\n\n") {
            if let Some(data) = frame.strip_prefix("event: message\ndata: ") {
                let event: Value = serde_json::from_str(data).unwrap();
                let (partition, offset) = place(&event);
                options["offsets"][partition.to_string()] = json!(offset + 1);
                events.push(event);
            } else {
                options = json!({"cursor": frame.rsplit_once("id: ").unwrap().1});
            }
            if events.len() == wanted {
                break;
            }
        }
        assert_eq!(events.len(), wanted);
    }
    assert_eq!(numbers(&events), (0..3000).collect::<Vec<_>>());
    let ndjson = world.ndjson(json!({"since": 0, "until": "now"})).open().await.text().await;
    assert!(read(json!({"since": 0})).await.len() < 2 * ndjson.len());
    world.browser("compact&control=false").expect_error(422, &["control"]).await;
}

#[tokio::test]
async fn a_rate_limit_throws_no_replayed_records_away() {
    let mut world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..3000, 0)).await;
    let secret = "a-secret-that-is-long-enough";
    world.configure(&format!("[auth.keys.slow]\nsecret = \"{secret}\"\nstreams = [\"*\"]\nscopes = [\"stream\", \"query\", \"admin\"]\nevents_per_second = 1000")).await;
    let reply = world.ndjson(json!({"since": 0, "until": "now"})).key(secret).open().await;
    assert_eq!(numbers(&reply.all_events().await), (0..3000).collect::<Vec<_>>());
    let metrics = world.weir.call("GET", "/metrics").key(secret).open().await.text().await;
    assert!(
        metrics.contains("weir_records_read_total{stream=\"events\",reader=\"replay\"} 3000\n"),
        "{metrics}"
    );
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn a_query_takes_the_place_of_one_whose_client_has_stalled() {
    let variables = [("WEIR_SQL_RUNNING", "1"), ("WEIR_SQL_TIMEOUT", "1h")];
    let world = World::with(Backend::Embedded, 1, &variables).await;
    let endless = json!({"sql": "SELECT repeat('x', 100) FROM (SELECT unnest(range(3000))) a, (SELECT unnest(range(3000))) b"});
    let mut stalled = world.weir.call("POST", "/api/query").body(endless.to_string()).open().await;
    assert_eq!(world.weir.rows("SELECT 1 AS one").await, json!([{"one": 1}]));
    stalled.rest().await;
    assert!(stalled.was_aborted);
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs Kafka: run scripts/test"]
async fn quiet_topics_share_a_consumer_and_lose_nothing_when_one_gets_busy_or_is_recreated() {
    let topics: Vec<_> = (0..6).map(|_| Topic::named()).collect();
    let dir = tempfile::TempDir::new().unwrap();
    let mut command = serve(dir.path(), Some(&topics[0]));
    for (index, topic) in topics.iter().enumerate() {
        topic.create(2).await;
        command.args(["--stream", &format!("s{index}={}", topic.name)]);
    }
    let weir = Weir::spawn(&mut command);
    let mut clients = Vec::new();
    for index in 0..topics.len() {
        clients.push(weir.call("GET", &format!("/v2/s{index}")).open().await);
    }
    let threads = |name: &str| {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", weir.child.id())).unwrap();
        let names =
            tasks.flat_map(|task| std::fs::read_to_string(task.unwrap().path().join("comm")));
        names.filter(|other| other.trim() == name).count()
    };
    let publish = async |index: usize, events: String| {
        weir.call("POST", &format!("/api/streams/s{index}/events")).body(events).open().await;
    };
    for (index, client) in clients.iter_mut().enumerate() {
        publish(index, numbered(0..index as u64 + 1, 10)).await;
        assert_eq!(
            numbers(&client.events(index + 1).await),
            (0..=index as u64).collect::<Vec<_>>()
        );
    }
    eventually("no tail has a thread", async || threads("live-tail") == 0).await;
    assert_eq!(threads("shared-consumer"), 1);

    publish(1, numbered(2..2000, 2000)).await;
    assert_eq!(numbers(&clients[1].events(1998).await), (2..2000).collect::<Vec<_>>());

    topics[2].delete().await;
    topics[2].create(2).await;
    let producer = cluster::client_config().create().unwrap();
    for n in 100..110 {
        topics[2].produce(&producer, 0, Some(json!({"n": n}).to_string().as_bytes())).await;
    }
    assert_eq!(clients[2].await_frame("gap").await.data[0]["reason"], "recreated");
    assert_eq!(numbers(&clients[2].events(10).await), (100..110).collect::<Vec<_>>());

    topics[3].grow(3).await;
    topics[3].produce(&cluster::client_config().create().unwrap(), 2, Some(br#"{"n":50}"#)).await;
    assert_eq!(numbers(&clients[3].events(1).await), [50]);
    publish(4, numbered(60..61, 0)).await;
    assert_eq!(numbers(&clients[4].events(1).await), [60]);
}
