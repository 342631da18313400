//! Accepts and serves connections, and shuts them down.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Method, Request, Version, header};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::delivery::Handover;
use super::guard::Peer;
use super::socket::{self, MAX_HEAD_BYTES};
use super::{App, routes, telemetry};

/// Sockets beyond `limits.connections`, so that health checks and refusals still get through.
const SPARE_SOCKETS: usize = 1024;
const BACKLOG: u32 = 4096;

/// What a connection has left to do once hyper is done with it.
enum NextStep {
    Subscription(Box<Handover>),
    /// A response without chunked encoding failed, and only a reset can signal that.
    Reset,
}

pub async fn bind(address: &str) -> io::Result<TcpListener> {
    let address =
        tokio::net::lookup_host(address).await?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `stop` completes, then gives open responses `timeouts.shutdown` to end.
pub async fn serve(
    listener: TcpListener,
    metrics: Option<TcpListener>,
    app: Arc<App>,
    stop: impl Future<Output = ()>,
) {
    if let Some(listener) = metrics {
        let stop = app.shutdown.clone().cancelled_owned();
        tokio::spawn(accept(listener, routes::metrics_router(app.clone()), app.clone(), stop));
    }
    accept(listener, routes::router(app.clone()), app, stop).await;
}

async fn accept(
    listener: TcpListener,
    router: Router,
    app: Arc<App>,
    stop: impl Future<Output = ()>,
) {
    let connections = TaskTracker::new();
    let sockets = Arc::new(Semaphore::new(app.config.limits.connections + SPARE_SOCKETS));
    let open = metrics::gauge!("weir_connections");
    let mut stop = pin!(stop);
    loop {
        let accept = async { (sockets.clone().acquire_owned().await, listener.accept().await) };
        match tokio::select! { accepted = accept => accepted, () = &mut stop => break } {
            (permit, Ok((socket, peer))) => {
                // Limit sockets per address, except behind a proxy, where all have its address.
                let address_permit = if app.config.client_address_header.is_empty() {
                    let Some(address_permit) = app.access.socket_permit(peer.ip()) else {
                        telemetry::count_refusal("connections");
                        continue;
                    };
                    Some(address_permit)
                } else {
                    None
                };
                let router = router.clone();
                let app = app.clone();
                let open = open.clone();
                connections.spawn(async move {
                    open.increment(1);
                    connection(socket, Peer(peer.ip()), router, app).await;
                    open.decrement(1);
                    drop((permit, address_permit));
                });
            }
            (_, Err(error)) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    drop(listener);
    app.shutdown.cancel();
    connections.close();
    if tokio::time::timeout(app.config.timeouts.shutdown.0, connections.wait()).await.is_err() {
        tracing::warn!(
            connections = connections.len(),
            "cutting the connections that did not end in time"
        );
    }
}

async fn connection(mut socket: TcpStream, peer: Peer, router: Router, app: Arc<App>) {
    if let Err(error) = socket::tune(&socket, app.config.timeouts.write.0) {
        tracing::debug!(%error, "cannot set socket options");
    }
    // Boxed, so that a long response does not keep hyper's state in its task.
    match Box::pin(serve_requests(&mut socket, peer, router, &app)).await {
        Some(NextStep::Subscription(handover)) => handover.deliver(&mut socket, &app).await,
        Some(NextStep::Reset) => socket::reset(&socket).await,
        None => socket::linger(&mut socket, &app).await,
    }
}

/// Runs until the connection is done, or one of its requests turns into a subscription.
async fn serve_requests(
    socket: &mut TcpStream,
    peer: Peer,
    router: Router,
    app: &App,
) -> Option<NextStep> {
    let (mut reader, writer) = socket.split();
    let first_bytes =
        tokio::time::timeout(app.config.timeouts.header.0, socket::read_request_line(&mut reader));
    let first_bytes = app.shutdown.run_until_cancelled(first_bytes).await?.ok()?.ok()?;
    let io = tokio::io::join(io::Cursor::new(first_bytes).chain(reader), writer);

    let (handover_tx, mut handover_rx) = mpsc::channel(1);
    let is_chunked = &AtomicBool::new(true);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        is_chunked.store(request.version() != Version::HTTP_10, Ordering::Relaxed);
        let router = router.clone();
        let handover_tx = handover_tx.clone();
        async move {
            let version = request.version();
            let wants_body = request.method() != Method::HEAD;
            let has_body = !request.body().is_end_stream();
            let mut response = router.oneshot(request).await?;
            // A rejected request's body may be unread. hyper then closes the connection, so tell
            // the client not to reuse it.
            if has_body && !response.status().is_success() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            let handover = Handover::detach_from(&mut response, version);
            if wants_body && let Some(handover) = handover {
                let _ = handover_tx.send(handover).await;
                // Never return, so that hyper writes no response of its own.
                std::future::pending::<()>().await;
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(app.config.timeouts.header.0)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(io), service);

    let mut is_draining = false;
    loop {
        tokio::select! {
            outcome = &mut connection => {
                let has_failed = outcome.is_err_and(|error| error.is_user());
                if has_failed && !is_chunked.load(Ordering::Relaxed) {
                    break Some(NextStep::Reset);
                }
                break None;
            }
            handover = handover_rx.recv() => break handover.map(NextStep::Subscription),
            () = app.shutdown.cancelled(), if !is_draining => {
                is_draining = true;
                std::pin::Pin::new(&mut connection).graceful_shutdown();
            }
        }
    }
}
