//! Opens a connection: the TLS handshake, if any, and the choice between HTTP/1 and HTTP/2.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::guard::Peer;
use super::socket::{Socket, Tcp};
use super::tls::{self, Tls};
use super::{ApiError, App, http1, http2};

/// How long a connection may hold an overflow socket, which other clients may be waiting for.
const OVERFLOW_TIMEOUT: Duration = Duration::from_millis(250);
/// How HTTP/2 by prior knowledge starts.
const HTTP2_START: &[u8] = b"PRI";
/// The first byte of a TLS handshake.
const TLS_START: u8 = 0x16;

/// What the connections to one port share.
pub struct Endpoint {
    pub app: Arc<App>,
    pub router: Router,
    pub tls: Option<Arc<Tls>>,
}

enum Protocol {
    Http1,
    Http2,
}

// The boxes keep an idle subscription's task small.
pub async fn serve(tcp: Tcp, peer: Peer, endpoint: &Endpoint) {
    let Endpoint { app, router, .. } = endpoint;
    if let Err(error) = tcp.tune(app.config.timeouts.write.0) {
        tracing::debug!(%error, "cannot set socket options");
    }
    if peer.is_overflow {
        let _ = Box::pin(timeout(OVERFLOW_TIMEOUT, serve_overflow(tcp, peer, endpoint))).await;
        return;
    }
    let Some((socket, protocol)) = Box::pin(open_in_time(tcp, endpoint)).await else { return };
    match protocol {
        Protocol::Http1 => http1::serve(&socket, peer, router, app).await,
        Protocol::Http2 => Box::pin(http2::serve(&socket, peer, router, app)).await,
    }
}

async fn serve_overflow(tcp: Tcp, peer: Peer, endpoint: &Endpoint) {
    let Endpoint { app, router, .. } = endpoint;
    match open(tcp, endpoint).await {
        Some((socket, Protocol::Http1)) => http1::serve_overflow(&socket, peer, router, app).await,
        Some((socket, Protocol::Http2)) => http2::serve(&socket, peer, router, app).await,
        None => {}
    }
}

async fn open_in_time(tcp: Tcp, endpoint: &Endpoint) -> Option<(Arc<Socket>, Protocol)> {
    let app = &endpoint.app;
    let opening = timeout(app.config.timeouts.header.0, open(tcp, endpoint));
    app.shutdown.run_until_cancelled(opening).await?.ok()?
}

/// `None` if the client has left, or has failed its handshake.
async fn open(tcp: Tcp, endpoint: &Endpoint) -> Option<(Arc<Socket>, Protocol)> {
    let mut start = [0; HTTP2_START.len()];
    if tcp.0.peek(&mut start).await.ok()? == 0 {
        return None;
    }
    let Some(tls) = &endpoint.tls else {
        let protocol = if start == HTTP2_START { Protocol::Http2 } else { Protocol::Http1 };
        return Some((Arc::new(Socket::Plain(tcp)), protocol));
    };
    if start[0] != TLS_START {
        refuse_plain_http(&Socket::Plain(tcp)).await;
        return None;
    }
    let stream = match tls.accept(tcp).await {
        Ok(stream) => stream,
        Err(error) => {
            tracing::debug!(%error, "a TLS handshake failed");
            metrics::counter!("weir_tls_handshakes_failed_total").increment(1);
            return None;
        }
    };
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::ALPN_HTTP2);
    let protocol = if is_http2 { Protocol::Http2 } else { Protocol::Http1 };
    Some((Arc::new(Socket::Tls(Box::new(Mutex::new(stream)))), protocol))
}

async fn refuse_plain_http(mut socket: &Socket) {
    let error = ApiError::new(StatusCode::BAD_REQUEST, "this port speaks TLS; use https://");
    let _ = socket.write_all(error.into_http1_response().as_bytes()).await;
    socket.close().await;
    socket.linger().await;
}
