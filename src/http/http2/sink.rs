//! Writes a response's body to its HTTP/2 stream, no faster than flow control allows.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::{Reason, SendStream};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::feed::Chunk;
use crate::http::sink::{Disconnect, FrameSink, OnStall};
use crate::http::socket::Socket;
use crate::http::stall::StallTimer;

/// The most that one stream queues for its connection.
pub const SEND_BUFFER_BYTES: usize = 64 << 10;

/// Shared by the sink and the wait for a reset, which must run in the same task.
pub struct ResponseStream(Mutex<SendStream<Bytes>>);

pub struct Http2Sink<'a> {
    pub was_reset_by_client: bool,
    stream: &'a ResponseStream,
    stall_timer: StallTimer,
    /// Counts the data that the connection has yet to write.
    queued: TaskTracker,
}

/// `h2` drops it once it is written.
struct QueuedData {
    bytes: Vec<u8>,
    _token: TaskTrackerToken,
}

impl ResponseStream {
    pub fn new(stream: SendStream<Bytes>) -> Self {
        Self(Mutex::new(stream))
    }

    /// Completes when the client resets the stream, or the connection ends.
    pub fn until_reset(&self) -> impl Future<Output = ()> {
        poll_fn(|context| self.0.lock().poll_reset(context).map(drop))
    }

    fn poll_capacity(&self, context: &mut Context) -> Poll<io::Result<usize>> {
        let mut stream = self.0.lock();
        while stream.capacity() == 0 {
            if !matches!(ready!(stream.poll_capacity(context)), Some(Ok(_))) {
                return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
            }
        }
        Poll::Ready(Ok(stream.capacity()))
    }
}

impl<'a> Http2Sink<'a> {
    pub fn new(stream: &'a ResponseStream, write_timeout: Duration) -> Self {
        let queued = TaskTracker::new();
        queued.close();
        let stall_timer = StallTimer::new(write_timeout);
        Self { was_reset_by_client: false, stream, stall_timer, queued }
    }

    /// Waits until the stream may send, and returns how many of the wanted bytes it may send.
    async fn reserve(&mut self, wanted: usize, on_stall: OnStall<'_>) -> Result<usize, Disconnect> {
        let stream = self.stream;
        stream.0.lock().reserve_capacity(wanted.min(SEND_BUFFER_BYTES));
        let capacity = poll_fn(|context| stream.poll_capacity(context));
        Ok(self.stall_timer.wait(capacity, on_stall).await?.min(wanted))
    }

    fn queue(&self, bytes: Vec<u8>, is_last: bool) -> Result<(), Disconnect> {
        let data = Bytes::from_owner(QueuedData { bytes, _token: self.queued.token() });
        self.stream.0.lock().send_data(data, is_last).map_err(|_| Disconnect::ClientLeft)
    }
}

impl FrameSink for Http2Sink<'_> {
    async fn send(&mut self, chunk: &Chunk, on_stall: OnStall<'_>) -> Result<(), Disconnect> {
        let mut remaining = chunk.len();
        let mut data = Vec::new();
        let mut room = 0;
        for mut piece in chunk.pieces().collect::<Vec<_>>() {
            while !piece.is_empty() {
                if room == 0 {
                    room = self.reserve(remaining, on_stall).await?;
                    data.reserve_exact(room);
                }
                let (taken, rest) = piece.split_at(piece.len().min(room));
                data.extend_from_slice(taken);
                piece = rest;
                room -= taken.len();
                remaining -= taken.len();
                if room == 0 {
                    self.queue(std::mem::take(&mut data), false)?;
                }
            }
        }
        Ok(())
    }

    async fn finish(&mut self, chunk: &Chunk, on_stall: OnStall<'_>) -> Result<(), Disconnect> {
        self.send(chunk, on_stall).await?;
        self.queue(Vec::new(), true)?;
        // Otherwise the connection would count as idle, and could close before all is written.
        self.stall_timer.wait(self.queued.wait().map(Ok), on_stall).await
    }

    async fn abort(&mut self) {
        // A reset discards what is still queued.
        let _ = tokio::time::timeout(self.stall_timer.write_timeout, self.queued.wait()).await;
        self.was_reset_by_client = self.stream.until_reset().now_or_never().is_some();
        self.stream.0.lock().send_reset(Reason::INTERNAL_ERROR);
    }

    fn socket(&self) -> Option<Arc<Socket>> {
        None
    }

    async fn send_encoded(
        &mut self,
        rest: &Chunk,
        on_stall: OnStall<'_>,
    ) -> Result<(), Disconnect> {
        self.send(rest, on_stall).await
    }
}

impl AsRef<[u8]> for QueuedData {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
