//! Serves an HTTP/1 connection: requests through hyper, and streaming responses through an [`Http1Sink`].

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, HeaderValue, Method, Request, header};
use axum::response::Response;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tower::ServiceExt;

use super::delivery::Delivery;
use super::guard::Peer;
use super::head_limits::MAX_HEAD_BYTES;
use super::http1_sink::{AfterResponse, Http1Sink, ResponseHead};
use super::request_reader::{Framing, RequestReader};
#[cfg(feature = "sql")]
use super::row_delivery::RowDelivery;
use super::socket::Socket;
use super::{App, handover};

/// A response that is written without hyper.
enum Handover {
    Subscription(ResponseHead, Box<Delivery>),
    #[cfg(feature = "sql")]
    Rows(ResponseHead, Box<RowDelivery>),
}

/// What a connection has left to do after its last request.
enum NextStep {
    Subscription(ResponseHead, Box<Delivery>),
    #[cfg(feature = "sql")]
    Reset,
    Close,
}

pub async fn serve(socket: &Arc<Socket>, peer: Peer, router: &Router, app: &App) {
    // Boxed, so that a long response does not keep hyper's state in its task.
    let must_reset = match Box::pin(serve_requests(socket, peer, router, app)).await {
        NextStep::Subscription(head, delivery) => {
            let mut sink =
                Http1Sink::new(&**socket, head, app.config.timeouts.write.0).with_socket(socket);
            delivery.deliver(&mut sink, pin!(socket.until_closed()), &app.shutdown).await;
            sink.after_response() == AfterResponse::Reset
        }
        #[cfg(feature = "sql")]
        NextStep::Reset => true,
        NextStep::Close => false,
    };
    if must_reset {
        socket.reset().await;
    } else {
        socket.close().await;
        app.shutdown.run_until_cancelled(socket.linger()).await;
    }
}

/// Answers one request. The guard refuses all that could take long.
pub async fn serve_overflow(socket: &Socket, peer: Peer, router: &Router, app: &App) {
    let framing = Framing::new();
    let mut reader = RequestReader::new(socket, &framing);
    run_hyper(&mut reader, socket, &framing, peer, router, app).await;
    if !framing.is_between_requests() {
        socket.linger().await;
    }
}

/// Runs until the connection is done, or one of its requests turns into a subscription.
#[cfg_attr(not(feature = "sql"), allow(clippy::never_loop))]
async fn serve_requests(socket: &Socket, peer: Peer, router: &Router, app: &App) -> NextStep {
    let framing = Framing::new();
    let mut reader = RequestReader::new(socket, &framing);
    loop {
        match run_hyper(&mut reader, socket, &framing, peer, router, app).await {
            None => return NextStep::Close,
            Some(Handover::Subscription(head, delivery)) => {
                return NextStep::Subscription(head, delivery);
            }
            #[cfg(feature = "sql")]
            Some(Handover::Rows(head, rows)) => {
                let mut sink = Http1Sink::new(socket, head, app.config.timeouts.write.0);
                rows.deliver(&mut sink, reader.until_closed(), &app.shutdown).await;
                match sink.after_response() {
                    AfterResponse::KeepAlive => {}
                    AfterResponse::Close => return NextStep::Close,
                    AfterResponse::Reset => return NextStep::Reset,
                }
            }
        }
    }
}

/// Lets hyper answer requests, until the connection is done or a response is handed over.
async fn run_hyper(
    reader: &mut RequestReader<'_, &Socket>,
    mut writer: &Socket,
    framing: &Framing,
    peer: Peer,
    router: &Router,
    app: &App,
) -> Option<Handover> {
    let (handover_sender, mut handover_receiver) = mpsc::channel(1);
    let service = service_fn(move |mut request: Request<Incoming>| {
        framing.begin_body(request.body().size_hint().exact());
        request.extensions_mut().insert(peer);
        respond(request, router.clone(), handover_sender.clone())
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(app.config.timeouts.header.0)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(!peer.is_overflow)
        .serve_connection(TokioIo::new(tokio::io::join(&mut *reader, writer)), service);

    let mut is_draining = false;
    let handover = loop {
        tokio::select! {
            _ = &mut connection => break None,
            handover = handover_receiver.recv() => break handover,
            () = app.shutdown.cancelled(), if !is_draining => {
                is_draining = true;
                std::pin::Pin::new(&mut connection).graceful_shutdown();
            }
        }
    };
    // hyper may have read the start of the next request.
    let unused = connection.into_parts().read_buf;
    if handover.is_some() {
        reader.unread(&unused);
    } else if let Some(excess) = reader.excess() {
        let response = excess.error().into_http1_response();
        let write = writer.write_all(response.as_bytes());
        let _ = tokio::time::timeout(app.config.timeouts.write.0, write).await;
    }
    handover
}

async fn respond(
    request: Request<Incoming>,
    router: Router,
    handovers: mpsc::Sender<Handover>,
) -> Result<Response, Infallible> {
    let version = request.version();
    let wants_body = request.method() != Method::HEAD;
    let has_body = !request.body().is_end_stream();
    #[cfg(feature = "sql")]
    // A chunked request may have had a `Content-Length` too, by which a proxy would frame it.
    let keep_alive = !asks_to_close(request.headers())
        && !request.headers().contains_key(header::TRANSFER_ENCODING);
    let mut response = router.oneshot(request).await?;
    // A rejected request's body may be unread. hyper then closes the connection, so tell the client
    // not to reuse it.
    if has_body && !response.status().is_success() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    // A subscription never keeps its connection, so that it need not keep a read buffer.
    let handover = handover::take(&mut response).map(|delivery| {
        Handover::Subscription(ResponseHead::new(response.headers(), version, false), delivery)
    });
    #[cfg(feature = "sql")]
    let handover = handover.or_else(|| {
        let rows = handover::take(&mut response)?;
        Some(Handover::Rows(ResponseHead::new(response.headers(), version, keep_alive), rows))
    });
    if wants_body && let Some(handover) = handover {
        let _ = handovers.send(handover).await;
        // Never return, so that hyper writes no response of its own.
        std::future::pending::<()>().await;
    }
    Ok(response)
}

#[cfg_attr(not(feature = "sql"), allow(dead_code))]
fn asks_to_close(headers: &HeaderMap) -> bool {
    let values = headers.get_all(header::CONNECTION).into_iter();
    let mut options = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    options.any(|option| option.trim().eq_ignore_ascii_case("close"))
}
