//! Serves an HTTP/2 connection, with a task for each request.
//!
//! It uses `h2` without hyper, since a response must see its own flow control: that is how one
//! stream can stall, be evicted or be aborted while the others go on.

mod raw_paths;
mod request_body;
mod sink;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderValue, Method, Request, Response, header};
use bytes::Bytes;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tower::ServiceExt;

use self::raw_paths::PathEncoder;
use self::request_body::RequestBody;
use self::sink::{Http2Sink, ResponseStream, SEND_BUFFER_BYTES};
use super::delivery::Delivery;
use super::guard::Peer;
use super::head_limits::MAX_HEAD_BYTES;
use super::rate_window::RateWindow;
use super::sink::{FrameSink, never_evict};
use super::socket::Socket;
use super::{App, handover};
use crate::config::Limits;
use crate::feed::Chunk;

/// How much of a request's body may arrive before its handler reads it.
const RECEIVE_WINDOW_BYTES: u32 = 256 << 10;
/// A reset frees a stream's place at once, so without a limit a client could start work endlessly.
const MAX_RESETS: usize = 1000;
const RESET_PERIOD: Duration = Duration::from_secs(10);
/// How long an idle connection waits for the client to confirm a GOAWAY.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
enum Outcome {
    Answered,
    ResetByClient,
}

pub async fn serve(socket: &Socket, peer: Peer, router: &Router, app: &Arc<App>) {
    let io = tokio::io::join(PathEncoder::new(socket), socket);
    let handshake = builder(&app.config.limits).handshake(io);
    let header_timeout = app.config.timeouts.header.0;
    let Ok(Ok(mut connection)) = timeout(header_timeout, handshake).await else { return };

    let mut requests = JoinSet::new();
    let mut resets = RateWindow::new(MAX_RESETS, RESET_PERIOD);
    let mut shutting_down = pin!(app.shutdown.child_token().cancelled_owned());
    let mut is_closing = false;
    let mut last_activity = Instant::now();
    loop {
        let idle_until = last_activity + if is_closing { GOAWAY_TIMEOUT } else { header_timeout };
        tokio::select! {
            accepted = connection.accept() => {
                let Some(Ok((request, reply))) = accepted else { break };
                requests.spawn(answer(request, reply, peer, router.clone(), app.clone()));
            }
            Some(outcome) = requests.join_next() => {
                if outcome.is_ok_and(|outcome| outcome == Outcome::ResetByClient) && !resets.try_count() {
                    connection.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
                    is_closing = true;
                }
            }
            () = &mut shutting_down, if !is_closing => {
                connection.graceful_shutdown();
                is_closing = true;
            }
            () = sleep_until(idle_until), if requests.is_empty() => {
                if is_closing {
                    break;
                }
                connection.graceful_shutdown();
                is_closing = true;
            }
        }
        last_activity = Instant::now();
    }
    // Each response now sees that its client has left, and records its end.
    drop(connection);
    while requests.join_next().await.is_some() {}
    socket.close().await;
    socket.linger().await;
}

fn builder(limits: &Limits) -> Builder {
    let streams = limits.streams_per_connection;
    let mut builder = Builder::new();
    builder
        .max_concurrent_streams(streams)
        .max_pending_accept_reset_streams(streams as usize)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .initial_window_size(RECEIVE_WINDOW_BYTES)
        // Room for all streams, so that a body that waits to be read holds up no other.
        .initial_connection_window_size(RECEIVE_WINDOW_BYTES * streams);
    builder
}

async fn answer(
    request: Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    mut peer: Peer,
    router: Router,
    app: Arc<App>,
) -> Outcome {
    // Over HTTP/1, the limit on sockets does this.
    let permit = app.http2_requests.try_acquire();
    peer.is_overflow |= permit.is_err();
    let wants_body = request.method() != Method::HEAD;
    let Ok(mut response) = tokio::select! {
        biased;
        _ = poll_fn(|context| reply.poll_reset(context)) => return Outcome::ResetByClient,
        response = router.oneshot(to_router_request(request, peer)) => response,
    };

    let subscription = handover::take::<Delivery>(&mut response);
    #[cfg(feature = "sql")]
    let rows = handover::take::<super::row_delivery::RowDelivery>(&mut response);
    let (head, body) = split_head(response);
    let has_body = wants_body && !body.is_end_stream();
    let Ok(stream) = reply.send_response(head, !has_body) else { return Outcome::ResetByClient };
    if !has_body {
        return Outcome::Answered;
    }

    let stream = ResponseStream::new(stream);
    let mut sink = Http2Sink::new(&stream, app.config.timeouts.write.0);
    #[cfg(feature = "sql")]
    if let Some(rows) = rows {
        rows.deliver(&mut sink, stream.until_reset(), &app.shutdown).await;
        return outcome_of(&sink);
    }
    match subscription {
        Some(delivery) => {
            delivery.deliver(&mut sink, pin!(stream.until_reset()), &app.shutdown).await;
        }
        None => {
            if send_body(body, &mut sink).await.is_none() {
                sink.abort().await;
            }
        }
    }
    outcome_of(&sink)
}

fn outcome_of(sink: &Http2Sink) -> Outcome {
    if sink.was_reset_by_client { Outcome::ResetByClient } else { Outcome::Answered }
}

fn to_router_request(request: Request<RecvStream>, peer: Peer) -> Request<Body> {
    let (mut parts, body) = request.into_parts();
    // The checks of a page's origin read `Host`.
    let authority = parts.uri.authority().map(|authority| authority.as_str());
    if let Some(Ok(host)) = authority.map(HeaderValue::from_str) {
        parts.headers.insert(header::HOST, host);
    }
    parts.extensions.insert(peer);
    let body = RequestBody::new(body, &parts.headers);
    Request::from_parts(parts, Body::new(body))
}

fn split_head(response: Response<Body>) -> (Response<()>, Body) {
    let (mut parts, body) = response.into_parts();
    // HTTP/2 forbids it.
    parts.headers.remove(header::CONNECTION);
    if let Ok(date) = HeaderValue::from_str(&httpdate::fmt_http_date(SystemTime::now())) {
        parts.headers.insert(header::DATE, date);
    }
    (Response::from_parts(parts, ()), body)
}

/// `None` if the body or the client failed.
async fn send_body(mut body: Body, sink: &mut Http2Sink<'_>) -> Option<()> {
    while let Some(frame) = body.frame().await {
        let mut chunk = Chunk::default();
        chunk.replace(frame.ok()?.into_data());
        sink.send(&chunk, &mut never_evict).await.ok()?;
    }
    sink.finish(&Chunk::default(), &mut never_evict).await.ok()
}
