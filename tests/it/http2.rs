//! What is particular to HTTP/2: streams that share a connection, and its limits.

use std::future::poll_fn;

use axum::http::Request;
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::support::transport::{CERTIFICATE, Transport};
use crate::support::*;

on_other_transports!(every_kind_of_request_is_answered());

/// A client that reads only the streams that the test reads.
struct Connection {
    sender: SendRequest<Bytes>,
    task: JoinHandle<Result<(), h2::Error>>,
}

impl Connection {
    async fn open(weir: &Weir) -> Self {
        let socket = TcpStream::connect(&weir.address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut builder = h2::client::Builder::new();
        builder.initial_connection_window_size(16 << 20).max_concurrent_reset_streams(10_000);
        let (sender, connection) = builder.handshake(socket).await.unwrap();
        Self { sender, task: tokio::spawn(connection) }
    }

    async fn try_get(&mut self, path: &str) -> Result<ResponseFuture, h2::Error> {
        poll_fn(|context| self.sender.poll_ready(context)).await?;
        let request = Request::get(format!("http://weir{path}")).body(()).unwrap();
        Ok(self.sender.send_request(request, true)?.0)
    }

    async fn subscribe(&mut self, query: &str) -> RecvStream {
        let response = self.try_get(&format!("/v2/events?format=ndjson&{query}")).await.unwrap();
        let response = timeout(PATIENCE, response).await.unwrap().unwrap();
        assert_eq!(response.status(), 200);
        response.into_body()
    }
}

/// The number of whole lines, and the reason if the stream was reset.
async fn read_to_end(mut body: RecvStream) -> (usize, Option<Reason>) {
    let mut lines = 0;
    while let Some(data) = timeout(PATIENCE, body.data()).await.unwrap() {
        match data {
            Ok(data) => {
                lines += memchr::memchr_iter(b'\n', &data).count();
                body.flow_control().release_capacity(data.len()).unwrap();
            }
            Err(error) => return (lines, Some(error.reason().unwrap())),
        }
    }
    (lines, None)
}

#[tokio::test]
async fn a_stalled_stream_holds_up_no_other_and_is_cut_alone() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_TIMEOUTS_WRITE", "5s")]).await;
    world.publish("", numbered(0..300, 10_000)).await;
    let mut connection = Connection::open(&world.weir).await;
    let stalled = connection.subscribe("since=0").await;
    let waiting = connection.subscribe("limit=1").await;
    let replay = connection.subscribe("since=0&until=now").await;
    assert_eq!(read_to_end(replay).await, (300, None));

    eventually("the stalled stream is cut", async || {
        world.weir.try_metric(&["weir_subscriptions_ended_total", "stalled"]).await == Some(1.0)
    })
    .await;
    // Its window of 64 KiB has six events.
    assert_eq!(read_to_end(stalled).await, (6, Some(Reason::INTERNAL_ERROR)));
    world.publish("", "{}").await;
    assert_eq!(read_to_end(waiting).await, (1, None));
}

#[tokio::test]
async fn a_stream_that_is_reset_frees_its_places() {
    let variables = [("WEIR_LIMITS_STREAMS_PER_CONNECTION", "2"), ("WEIR_HEARTBEAT", "1h")];
    let world = World::with(Backend::Embedded, 1, &variables).await;
    let mut connection = Connection::open(&world.weir).await;
    let (first, _second) = (connection.subscribe("").await, connection.subscribe("").await);
    assert_eq!(connection.sender.current_max_send_streams(), 2);
    drop(first);
    let _third = connection.subscribe("").await;
    let ended = async || world.weir.try_metric(&["weir_subscriptions_ended_total", "client"]).await;
    eventually("the first has ended", async || ended().await == Some(1.0)).await;

    connection.task.abort();
    eventually("the others have ended", async || ended().await == Some(3.0)).await;
    assert_eq!(world.weir.metric(&["weir_subscriptions{"]).await, 0.0);
}

#[tokio::test]
async fn a_connection_that_keeps_resetting_its_streams_is_closed() {
    let world = World::new(Backend::Embedded, 1).await;
    let mut bystander = world.ndjson(json!({})).open().await;
    let mut connection = Connection::open(&world.weir).await;
    for _ in 0..200 {
        let mut responses = Vec::new();
        for _ in 0..50 {
            // The body never comes, so the request is under way when it is reset.
            let request = Request::post("http://weir/v2/events").body(()).unwrap();
            let _ = poll_fn(|context| connection.sender.poll_ready(context)).await;
            responses.extend(connection.sender.send_request(request, false));
        }
        let Ok(last) = connection.try_get("/healthz").await else { break };
        let _ = last.await;
    }
    let error = timeout(PATIENCE, connection.task).await.unwrap().unwrap().unwrap_err();
    assert_eq!(error.reason(), Some(Reason::ENHANCE_YOUR_CALM));
    world.publish("", "{}").await;
    bystander.events(1).await;
}

#[tokio::test]
async fn only_connections_without_a_request_are_closed_as_idle() {
    let world = World::with(Backend::Embedded, 1, &[("WEIR_TIMEOUTS_HEADER", "1s")]).await;
    let mut busy = Connection::open(&world.weir).await;
    let waiting = busy.subscribe("limit=1").await;
    let idle = Connection::open(&world.weir).await;
    let mut silent = TcpStream::connect(&world.weir.address).await.unwrap();
    timeout(PATIENCE, idle.task).await.unwrap().unwrap().unwrap();
    assert_eq!(timeout(PATIENCE, silent.read(&mut [0])).await.unwrap().unwrap(), 0);
    world.publish("", "{}").await;
    assert_eq!(read_to_end(waiting).await, (1, None));
}

#[tokio::test]
async fn a_client_can_finish_sending_a_body_that_is_refused() {
    let world = World::new(Backend::Embedded, 1).await;
    let mut connection = Connection::open(&world.weir).await;
    let request = Request::post("http://weir/api/streams/none/events").body(()).unwrap();
    let (response, mut body) = connection.sender.send_request(request, false).unwrap();
    assert_eq!(response.await.unwrap().status(), 404);
    let mut remaining = 600_000;
    while remaining > 0 {
        body.reserve_capacity(remaining);
        let room = poll_fn(|context| body.poll_capacity(context)).await.unwrap().unwrap();
        body.send_data(vec![b' '; room].into(), room == remaining).unwrap();
        remaining -= room;
    }
}

#[tokio::test]
async fn every_kind_of_request_is_answered() {
    let world = World::new(Backend::Embedded, 1).await;
    let client = Transport::current().client(&CERTIFICATE);
    let call = |method, path: &str| Call::with(&client, method, world.weir.url() + path);
    let events = "/api/streams/events/events";
    let accepted = call("POST", events).body(numbered(0..300, 10_000)).open().await.json().await;
    assert_eq!(accepted["accepted"], 300);
    call("POST", "/v2/events").body("{").expect_error(400, &[]).await;
    call("POST", "/v2/nothing").body("{}").expect_code(404, "stream_not_found").await;

    let head = call("HEAD", "/healthz").open().await;
    assert!(head.header("date").ends_with("GMT"));
    let length = head.header("content-length").parse::<usize>().unwrap();
    assert_eq!(head.text().await, "");
    assert_eq!(call("GET", "/healthz").open().await.text().await.len(), length);
    assert_eq!(call("HEAD", "/v2/events").open().await.text().await, "");

    // A page of weir's own may write, which the check knows from the request's authority.
    let from = |origin: &str| call("POST", events).header("origin", origin).body("{}");
    from(&world.weir.url()).open().await;
    from("https://other.example").expect_error(403, &["cors_origins"]).await;
}
