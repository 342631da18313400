//! Delivers a query's rows to a [`FrameSink`].

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::BoxStream;
use tokio::sync::Notify;
use tokio_stream::StreamExt;
use tokio_util::sync::CancellationToken;

use super::compress::Compressor;
use super::leases::Lease;
use super::sink::{FrameSink, never_evict};
use crate::access::Permit;
use crate::feed::Chunk;

/// A running query, with everything needed to stream its result.
pub struct RowDelivery {
    /// The body, in chunks of whole rows. An error aborts the response.
    pub rows: BoxStream<'static, io::Result<Bytes>>,
    /// Whether the query has `EMIT CHANGES`. Only such a query is rate-limited, and aborted at
    /// shutdown.
    pub is_following: bool,
    /// A space is sent after this long without a row.
    pub heartbeat: Option<Duration>,
    pub compressor: Option<Box<Compressor>>,
    pub caller_permit: Permit,
    pub lease: Lease,
    /// Fires when a queued query needs the place of one whose client has stalled.
    pub slot_wanted: Arc<Notify>,
}

impl RowDelivery {
    /// Runs until the response ends. `client_left` completes when the client closes its side.
    pub async fn deliver(
        mut self,
        sink: &mut impl FrameSink,
        client_left: impl Future<Output = ()>,
        shutdown: &CancellationToken,
    ) {
        let lease_ended = self.lease.ended.clone();
        let is_complete = tokio::select! {
            biased;
            () = lease_ended.cancelled() => false,
            is_complete = self.send_rows(sink, shutdown) => is_complete,
            () = client_left => false,
        };
        let mut last = Chunk::default();
        let is_complete = is_complete && self.compress(&mut last, true).await.is_ok();
        // Release the permit first, since the client may send its next query at once.
        drop(self);
        if !is_complete || sink.finish(&last, &mut never_evict).await.is_err() {
            sink.abort().await;
        }
    }

    /// Returns whether the query succeeded and all of its rows were sent.
    async fn send_rows(&mut self, sink: &mut impl FrameSink, shutdown: &CancellationToken) -> bool {
        // The first chunk is empty, so that the head does not wait for a row.
        let mut chunk = Chunk::default();
        let (slot_wanted, is_following) = (self.slot_wanted.clone(), self.is_following);
        let mut on_stall = move || {
            if is_following { never_evict() } else { slot_wanted.clone().notified_owned().boxed() }
        };
        while sink.send(&chunk, &mut on_stall).await.is_ok() {
            let heartbeat = tokio::time::sleep(self.heartbeat.unwrap_or_default());
            let bytes = tokio::select! {
                next = self.rows.next() => match next {
                    Some(Ok(rows)) => rows,
                    Some(Err(_)) => return false,
                    None => return true,
                },
                () = heartbeat, if self.heartbeat.is_some() => Bytes::from_static(b" "),
                () = shutdown.cancelled(), if self.is_following => return false,
            };
            if self.is_following
                && let Some(rate_limiter) = &self.caller_permit.rate_limiter
            {
                let row_count = memchr::memchr_iter(b'\n', &bytes).count();
                let send_at = rate_limiter.reserve(row_count as u64);
                shutdown.run_until_cancelled(tokio::time::sleep_until(send_at)).await;
            }
            chunk.replace([bytes]);
            if self.compress(&mut chunk, false).await.is_err() {
                break;
            }
        }
        false
    }

    async fn compress(&mut self, chunk: &mut Chunk, is_last: bool) -> io::Result<()> {
        if let Some(compressor) = self.compressor.take() {
            self.compressor = Some(compressor.compress(chunk, is_last).await?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use axum::http::{HeaderMap, Version};
    use futures_util::stream;
    use tokio::io::AsyncReadExt;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::http::http1_sink::{AfterResponse, Http1Sink, ResponseHead};

    fn query(rows: impl stream::Stream<Item = io::Result<Bytes>> + Send + 'static) -> RowDelivery {
        RowDelivery {
            rows: Box::pin(rows),
            is_following: false,
            heartbeat: None,
            compressor: None,
            caller_permit: Permit::unlimited(),
            lease: Lease::endless(),
            slot_wanted: Arc::default(),
        }
    }

    /// Returns the body, as read through a buffer of 8 bytes.
    async fn deliver(
        query: RowDelivery,
        client_left: impl Future<Output = ()>,
        shutdown: &CancellationToken,
    ) -> (String, AfterResponse) {
        let (server, mut client) = tokio::io::duplex(8);
        let head = ResponseHead::new(&HeaderMap::new(), Version::HTTP_11, true);
        let write = async move {
            let mut sink = Http1Sink::new(server, head, Duration::from_secs(30));
            query.deliver(&mut sink, client_left, shutdown).await;
            sink.after_response()
        };
        let mut text = String::new();
        let (after, read) = tokio::join!(write, client.read_to_string(&mut text));
        read.unwrap();
        (text.split_once("\r\n\r\n").unwrap().1.to_owned(), after)
    }

    #[tokio::test(start_paused = true)]
    async fn all_rows_arrive_before_the_end_or_the_abort() {
        let started = Instant::now();
        let shutdown = CancellationToken::new();
        let rows = || stream::iter(["a\n", "b\n"]).map(|row| Ok(Bytes::from(row)));
        let sent = "2\r\na\n\r\n2\r\nb\n\r\n";
        assert_eq!(
            deliver(query(rows()), pending(), &shutdown).await,
            (format!("{sent}0\r\n\r\n"), AfterResponse::KeepAlive)
        );
        let failing = rows().chain(stream::iter([Err(io::Error::other("failed"))]));
        assert_eq!(
            deliver(query(failing), pending(), &shutdown).await,
            (sent.to_owned(), AfterResponse::Close)
        );
        assert_eq!(started.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_query_has_heartbeats_until_its_client_leaves_or_weir_shuts_down() {
        let following = || RowDelivery {
            is_following: true,
            heartbeat: Some(Duration::from_secs(10)),
            ..query(stream::pending())
        };
        let shutdown = CancellationToken::new();
        assert_eq!(
            deliver(following(), sleep(Duration::from_secs(25)), &shutdown).await,
            ("1\r\n \r\n".repeat(2), AfterResponse::Close)
        );
        shutdown.cancel();
        assert_eq!(
            deliver(following(), pending(), &shutdown).await,
            (String::new(), AfterResponse::Close)
        );
    }
}
