//! Connections that are kept, and more connections than there are descriptors.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::world::serve;
use crate::support::*;

/// Sends requests byte for byte, where a library would encode them and choose the connection.
struct Connection(BufReader<TcpStream>);

impl Connection {
    fn open(weir: &Weir) -> Self {
        let socket = TcpStream::connect(&weir.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    fn send(&mut self, request: &str) {
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "the connection was closed");
        line.trim_end().to_owned()
    }

    fn take(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    /// The status and the `Content-Length`.
    fn head(&mut self) -> (u16, Option<usize>) {
        let status = self.line()[9..12].parse().unwrap();
        let mut length = None;
        loop {
            let header = self.line();
            if header.is_empty() {
                return (status, length);
            }
            if let Some(value) = header.strip_prefix("content-length: ") {
                length = Some(value.parse().unwrap());
            }
        }
    }

    /// The body of a response that must be a complete 200.
    fn json(&mut self) -> Value {
        let (status, length) = self.head();
        let body = match length {
            Some(length) => self.take(length),
            None => self.chunked_body(),
        };
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    fn chunked_body(&mut self) -> String {
        let mut body = String::new();
        loop {
            let size = usize::from_str_radix(&self.line(), 16).unwrap();
            body += &self.take(size);
            assert_eq!(self.line(), "");
            if size == 0 {
                return body;
            }
        }
    }
}

#[tokio::test]
async fn a_raw_query_gets_the_same_answer_after_any_other_request() {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", numbered(0..3, 0)).await;
    let raw = "GET /v2/events?offsets={\"0\":0}&filters=n>1&until=now HTTP/1.1\r\nAccept: application/x-ndjson\r\n\r\n";
    let event = "{\"html\": \"<p>é</p>\"}\r\n\r\n";
    let publish = "POST /api/streams/events/events HTTP/1.1";
    let length = event.len();
    let earlier_requests = [
        "GET /healthz HTTP/1.1\r\n\r\n".to_owned(),
        format!("{publish}\r\nContent-Length: {length}\r\n\r\n{event}"),
        format!(
            "{publish}\r\nTransfer-Encoding: chunked\r\n\r\n{length:x}\r\n{event}\r\n0\r\n\r\n"
        ),
        #[cfg(feature = "sql")]
        "POST /api/query?sql=SELECT+2>1 HTTP/1.1\r\n\r\n".to_owned(),
    ];

    let mut fresh = Connection::open(&world.weir);
    fresh.send(raw);
    let wanted = fresh.json();
    assert_eq!(wanted["n"], 2);
    for earlier in earlier_requests {
        let mut kept = Connection::open(&world.weir);
        kept.send(&earlier);
        kept.json();
        kept.send(raw);
        assert_eq!(kept.json(), wanted, "after {earlier}");

        let mut pipelined = Connection::open(&world.weir);
        pipelined.send(&format!("{earlier}{raw}"));
        pipelined.json();
        assert_eq!(pipelined.json(), wanted, "pipelined after {earlier}");
    }
    let published = world.read(json!({"offsets": {"0": 3}})).await;
    let published: Vec<_> = published.iter().map(untagged).collect();
    assert_eq!(published, vec![json!({"html": "<p>é</p>"}); 4]);
}

#[cfg(feature = "sql")]
#[tokio::test]
async fn queries_share_a_connection_until_the_client_asks_to_close_it() {
    let world = World::new(Backend::Embedded, 1).await;
    let mut connection = Connection::open(&world.weir);
    for (n, option) in [(1, "keep-alive"), (2, "keep-alive"), (3, "Close")] {
        let body = json!({"sql": format!("SELECT {n} AS n")}).to_string();
        let length = body.len();
        connection.send(&format!(
            "POST /api/query HTTP/1.1\r\nConnection: {option}\r\nContent-Length: {length}\r\n\r\n{body}"
        ));
        assert_eq!(connection.json(), json!([{"n": n}]));
    }
    // Shorter than `timeouts.header`, which would close it too.
    connection.0.get_ref().set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    assert_eq!(connection.0.read(&mut [0]).unwrap(), 0);
}

#[tokio::test]
async fn more_clients_than_descriptors_are_refused_quickly_and_weir_recovers() {
    assert!(rlimit::increase_nofile_limit(u64::MAX).unwrap() > 2000, "the test needs more files");
    let dir = TempDir::new().unwrap();
    let command = serve(dir.path(), None);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 1024 && exec \"$@\"", "sh"]);
    limited.arg(command.get_program()).args(command.get_args()).env_clear();
    // So that no idle socket is freed by a timeout while the test runs.
    let weir = Weir::spawn(limited.env("WEIR_TIMEOUTS_HEADER", "2m"));
    assert!(weir.log().contains("1024 open files allows only 320"), "{}", weir.log());
    weir.call("PUT", "/api/streams/events").open().await;
    let publish = |stream: &str| {
        weir.call("POST", &format!("/api/streams/{stream}/events")).body(r#"{"n": 1}"#)
    };
    let mut early = weir.call("POST", "/v2/events").open().await;

    let mut clients = Vec::new();
    for _ in 0..1200 {
        let mut client = Connection::open(&weir);
        client.send("POST /v2/events HTTP/1.1\r\n\r\n");
        clients.push(client);
    }
    // No client closes its socket, so the refusals cannot depend on that.
    let started = Instant::now();
    let statuses: Vec<_> = clients.iter_mut().map(|client| client.head().0).collect();
    assert!(started.elapsed() < Duration::from_secs(8), "{:?}", started.elapsed());
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert_eq!((count(200), count(503)), (319, 881));
    weir.call("GET", "/healthz").open().await;

    // The log still has descriptors, also for new files.
    eventually("a stream can be created", async || {
        weir.call("PUT", "/api/streams/other").send().await.status == 200
    })
    .await;
    eventually("an event is accepted", async || publish("events").send().await.status == 200).await;
    assert_eq!(early.events(1).await[0]["n"], 1);

    // Idle connections take the spare sockets too.
    let mut idle = Vec::new();
    eventually("all sockets are taken", async || {
        idle.extend((0..20).map(|_| Connection::open(&weir)));
        weir.call("GET", "/api/streams").send().await.status == 503
    })
    .await;
    eventually("the refusal has its code", async || {
        idle.push(Connection::open(&weir));
        weir.call("GET", "/api/streams").send().await.json().await["code"] == "connection_limit"
    })
    .await;
    let started = Instant::now();
    weir.call("GET", "/healthz").open().await;
    assert!(started.elapsed() < Duration::from_secs(3), "{:?}", started.elapsed());
    assert_eq!(weir.metric(&["weir_subscriptions{"]).await, 320.0);

    drop((clients, idle));
    eventually("the clients are gone", async || weir.metric(&["weir_connections "]).await < 10.0)
        .await;
    let mut late = weir.call("POST", "/v2/other").open().await;
    publish("other").open().await;
    assert_eq!(late.events(1).await[0]["n"], 1);
    assert!(!weir.log().contains("Too many open files"), "{}", weir.log());
}

#[tokio::test]
async fn a_head_over_its_limits_gets_the_usual_error_body() {
    let world = World::new(Backend::Embedded, 1).await;
    let with_query = |query: String| format!("GET /healthz?{query} HTTP/1.1\r\n\r\n");
    let with_headers = |headers: String| format!("GET /healthz HTTP/1.1\r\n{headers}\r\n");
    let long_header = |bytes: usize| with_headers(format!("X: {}\r\n", "x".repeat(bytes)));
    let within_limits = [
        with_query("x".repeat(65_000)),
        long_header(130_000),
        with_headers("X: y\r\n".repeat(100)),
    ];
    for (request, status, code, cause) in [
        (with_query("x".repeat(66_000)), 414, "uri_too_long", "JSON body"),
        (with_query("x".repeat(200_000)), 414, "uri_too_long", "64 KiB"),
        // Each of these becomes three bytes.
        (with_query(">".repeat(22_000)), 414, "uri_too_long", "64 KiB"),
        (long_header(132_000), 431, "headers_too_large", "128 KiB"),
        (with_headers("X: y\r\n".repeat(101)), 431, "headers_too_large", "100 headers"),
    ] {
        let mut connection = Connection::open(&world.weir);
        // Each request of a connection is counted by itself.
        for earlier in &within_limits {
            connection.send(earlier);
            let (status, length) = connection.head();
            assert_eq!(status, 200);
            connection.take(length.unwrap());
        }
        connection.send(&request);
        let (found, length) = connection.head();
        let error: Value = serde_json::from_str(&connection.take(length.unwrap())).unwrap();
        assert_eq!(
            (found, &error["status"], &error["code"]),
            (status, &json!(status), &json!(code))
        );
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
}
