//! Accepts connections within the limits on sockets, and shuts them down.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::capacity::{METRICS_SOCKETS, SocketLimits};
use super::connection::Endpoint;
use super::guard::Peer;
use super::socket::Tcp;
use super::{App, connection, routes, telemetry};

const BACKLOG: u32 = 4096;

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
        let router = routes::metrics_router(app.clone());
        let endpoint = Arc::new(Endpoint { app: app.clone(), router, tls: None });
        tokio::spawn(accept(listener, METRICS_SOCKETS, endpoint, stop));
    }
    let router = routes::router(app.clone());
    let endpoint = Arc::new(Endpoint { app: app.clone(), router, tls: app.tls.clone() });
    accept(listener, app.capacity.sockets, endpoint, stop).await;
}

async fn accept(
    listener: TcpListener,
    limits: SocketLimits,
    endpoint: Arc<Endpoint>,
    stop: impl Future<Output = ()>,
) {
    let app = &endpoint.app;
    let connections = TaskTracker::new();
    let regular = Arc::new(Semaphore::new(limits.regular));
    let overflow = Arc::new(Semaphore::new(limits.overflow));
    let open = metrics::gauge!("weir_connections");
    let mut stop = pin!(stop);
    loop {
        // Overflow sockets are held only briefly, so this never waits long.
        let accept = async { (overflow.clone().acquire_owned().await, listener.accept().await) };
        match tokio::select! { accepted = accept => accepted, () = &mut stop => break } {
            (overflow_permit, Ok((socket, address))) => {
                let (permit, is_overflow) = match regular.clone().try_acquire_owned() {
                    Ok(permit) => (Some(permit), false),
                    Err(_) => (overflow_permit.ok(), true),
                };
                let peer = Peer { address: address.ip(), is_overflow };
                // Limit sockets per address, except behind a proxy, where all have its address.
                let address_permit = if app.config.client_address_header.is_empty() {
                    let Some(address_permit) = app.access().socket_permit(peer.address) else {
                        telemetry::count_refusal("connections");
                        continue;
                    };
                    Some(address_permit)
                } else {
                    None
                };
                let endpoint = endpoint.clone();
                let open = open.clone();
                connections.spawn(async move {
                    open.increment(1);
                    connection::serve(Tcp(socket), peer, &endpoint).await;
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
