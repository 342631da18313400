//! Writes a subscription's response straight to its socket.
//!
//! hyper hands the socket over once the request is routed. Through hyper, a body cannot tell how
//! far its writes have got, is not polled while the client stalls, and loses queued frames when it
//! aborts; and each idle connection would keep two buffers.

use std::io::{self, IoSlice, Write};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, Version};
use axum::response::Response;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use super::App;
use super::compress::Compressor;
use super::socket::{linger, reset, until_closed};
use crate::access::{Permit, RateLimiter};
use crate::feed::{Chunk, Ending, Output, Subscription};

/// A client that reads nothing for this long counts as stalled.
const STALL_AFTER: Duration = Duration::from_secs(1);
/// The maximum number of buffers in one vectored write.
const MAX_IO_SLICES: usize = 1024;

/// An open subscription, with everything needed to stream it.
pub struct Delivery {
    pub subscription: Subscription,
    pub preamble: Chunk,
    pub compressor: Option<Box<Compressor>>,
    /// Counts the response against `limits.connections`.
    pub server_permit: OwnedSemaphorePermit,
    /// Counts the response against the caller's own limit.
    pub caller_permit: Permit,
}

/// A delivery as a response extension, which must be `Clone` and `Sync`.
#[derive(Clone)]
struct DeliveryExtension(Arc<Mutex<Option<Delivery>>>);

/// A delivery with its response head, ready for the socket.
pub struct Handover {
    delivery: Delivery,
    head: Vec<u8>,
    is_chunked: bool,
}

/// Why a response ended early.
enum Disconnect {
    ClientLeft,
    Stalled,
    Evicted,
}

impl From<io::Error> for Disconnect {
    fn from(_: io::Error) -> Self {
        Self::ClientLeft
    }
}

impl Delivery {
    pub fn attach_to(self, response: &mut Response) {
        response.extensions_mut().insert(DeliveryExtension(Arc::new(Mutex::new(Some(self)))));
    }
}

impl Handover {
    pub fn detach_from(response: &mut Response, version: Version) -> Option<Box<Self>> {
        let delivery = response.extensions_mut().remove::<DeliveryExtension>()?.0.lock().take()?;
        // nginx speaks HTTP/1.0 to its upstreams unless told otherwise.
        let is_chunked = version != Version::HTTP_10;
        Some(Box::new(Self {
            delivery,
            head: response_head(response.headers(), is_chunked),
            is_chunked,
        }))
    }

    pub async fn deliver(self: Box<Self>, socket: &mut TcpStream, app: &App) {
        let Self { delivery, head, is_chunked } = *self;
        let Delivery { subscription, preamble, compressor, server_permit, caller_permit } =
            delivery;
        let meters = subscription.feed().metrics.clone();
        let (reader, writer) = socket.split();
        let mut sender = Sender { subscription, compressor, writer, head, is_chunked, app };

        meters.began();
        let outcome = sender.run(preamble, reader, caller_permit.rate_limiter.as_ref()).await;
        let is_aborted =
            outcome.as_ref().is_ok_and(|ending| !sender.subscription.ends_cleanly(ending));
        let must_reset = !is_chunked && (is_aborted || outcome.is_err());
        let reason = match outcome {
            Ok(Ending::Complete) => "complete",
            Ok(Ending::Gap(_)) => "gap",
            Ok(Ending::Shutdown) => "shutdown",
            Ok(Ending::Failed(error)) => {
                tracing::debug!(stream = sender.subscription.feed().stream, %error, "ended a response");
                "log"
            }
            Err(Disconnect::ClientLeft) => "client",
            Err(Disconnect::Stalled) => "stalled",
            Err(Disconnect::Evicted) => "memory",
        };
        meters.ended(reason);
        drop((server_permit, caller_permit, sender));
        if must_reset {
            reset(socket).await;
        } else {
            let _ = socket.shutdown().await;
            linger(socket, app).await;
        }
    }
}

struct Sender<'a> {
    subscription: Subscription,
    compressor: Option<Box<Compressor>>,
    writer: WriteHalf<'a>,
    /// Bytes to send before the next chunk: the response head at first, and the chunk size.
    head: Vec<u8>,
    is_chunked: bool,
    app: &'a App,
}

impl Sender<'_> {
    async fn run(
        &mut self,
        preamble: Chunk,
        reader: ReadHalf<'_>,
        rate_limiter: Option<&RateLimiter>,
    ) -> Result<Ending, Disconnect> {
        // Use a child token, so that connections do not contend for the shared token's lock.
        let mut shutdown = pin!(self.app.shutdown.child_token().cancelled_owned());
        let mut closed = pin!(until_closed(reader));
        let mut output = Output { chunk: preamble, ending: None };
        loop {
            let is_last =
                output.ending.as_ref().is_some_and(|ending| self.subscription.ends_cleanly(ending));
            if let Some(rate_limiter) = rate_limiter
                && output.chunk.events > 0
            {
                Box::pin(self.throttle(rate_limiter, &mut output.chunk, closed.as_mut())).await?;
            }
            self.send(output.chunk, is_last).await?;
            if let Some(ending) = output.ending {
                return Ok(ending);
            }
            // Yield, so that a client with a constant backlog does not starve other tasks.
            tokio::task::consume_budget().await;
            output = tokio::select! {
                biased;
                () = &mut shutdown => self.subscription.shut_down(),
                () = &mut closed => return Err(Disconnect::ClientLeft),
                output = self.subscription.next(rate_limiter.map_or(u64::MAX, RateLimiter::max_events_per_write)) => output,
            };
        }
    }

    async fn throttle(
        &mut self,
        rate_limiter: &RateLimiter,
        chunk: &mut Chunk,
        closed: impl Future<Output = ()>,
    ) -> Result<(), Disconnect> {
        let send_at = rate_limiter.reserve(chunk.events);
        let now = Instant::now();
        if send_at > now {
            // Leave this chunk out of the latency metric: the caller's rate limit delays it.
            chunk.arrived = None;
            super::telemetry::record_throttled(send_at - now);
            tokio::select! {
                () = tokio::time::sleep_until(send_at) => {}
                () = self.app.shutdown.cancelled() => {}
                () = closed => return Err(Disconnect::ClientLeft),
            }
        }
        Ok(())
    }

    /// Sends whole frames as one HTTP chunk, since some clients garble a frame that spans two.
    async fn send(&mut self, mut chunk: Chunk, is_last: bool) -> Result<(), Disconnect> {
        if let Some(compressor) = self.compressor.take() {
            let (compressor, compressed) = Box::pin(compressor.compress(chunk, is_last)).await?;
            self.compressor = Some(compressor);
            chunk = compressed;
        }
        let length = chunk.len();
        let has_chunk_header = self.is_chunked && length > 0;
        if has_chunk_header {
            write!(self.head, "{length:x}\r\n")?;
        }
        let tail: &[u8] = match (has_chunk_header, self.is_chunked && is_last) {
            (true, true) => b"\r\n0\r\n\r\n",
            (true, false) => b"\r\n",
            (false, true) => b"0\r\n\r\n",
            (false, false) => b"",
        };

        let total = self.head.len() + length + tail.len();
        let mut written = 0;
        while written < total {
            match self.try_write(&chunk, tail, written) {
                Ok(count) => written += count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    Box::pin(self.until_writable(&chunk)).await?
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.head.clear();
        self.head.shrink_to(16);

        let meters = &self.subscription.feed().metrics;
        meters.events_sent.increment(chunk.events);
        meters.bytes_sent.increment(length as u64);
        if let Some(arrived) = chunk.arrived {
            meters.latency.record(arrived.elapsed());
        }
        Ok(())
    }

    fn try_write(&self, chunk: &Chunk, tail: &[u8], written: usize) -> io::Result<usize> {
        let mut pieces: Vec<IoSlice> = [&*self.head]
            .into_iter()
            .chain(chunk.pieces())
            .chain([tail])
            .map(IoSlice::new)
            .collect();
        let mut unwritten = &mut pieces[..];
        IoSlice::advance_slices(&mut unwritten, written);
        self.writer.try_write_vectored(&unwritten[..unwritten.len().min(MAX_IO_SLICES)])
    }

    async fn until_writable(&mut self, chunk: &Chunk) -> Result<(), Disconnect> {
        if let Ok(ready) = timeout(STALL_AFTER, self.writer.writable()).await {
            return Ok(ready?);
        }
        let remaining = self.app.config.timeouts.write.0.saturating_sub(STALL_AFTER);
        tokio::select! {
            ready = timeout(remaining, self.writer.writable()) => Ok(ready.map_err(|_| Disconnect::Stalled)??),
            () = self.subscription.stall(chunk).cut() => Err(Disconnect::Evicted),
        }
    }
}

fn response_head(headers: &HeaderMap, is_chunked: bool) -> Vec<u8> {
    let mut head = b"HTTP/1.1 200 OK\r\n".to_vec();
    for (name, value) in headers {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(
        format!(
            "date: {}\r\nconnection: close\r\n",
            httpdate::fmt_http_date(std::time::SystemTime::now())
        )
        .bytes(),
    );
    head.extend(if is_chunked { &b"transfer-encoding: chunked\r\n\r\n"[..] } else { b"\r\n" });
    head
}
