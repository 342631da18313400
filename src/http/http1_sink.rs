//! Writes a streaming HTTP/1 response straight to its connection.
//!
//! Through hyper, a body cannot tell how far its writes have got, is not polled while the client
//! stalls, and loses queued frames when it aborts; and each idle connection would keep two buffers.

use std::future::poll_fn;
use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, Version};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::task::unconstrained;
use tokio::time::timeout;

use super::sink::{Disconnect, FrameSink, OnStall};
use super::socket::Socket;
use super::stall::StallTimer;
use crate::feed::Chunk;

/// How often a full socket is tried. It is reported as writable only when half of it has drained.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum number of buffers in one vectored write.
const MAX_IO_SLICES: usize = 1024;

/// The status line and headers of a 200 response.
pub struct ResponseHead {
    bytes: Vec<u8>,
    is_chunked: bool,
    keeps_alive: bool,
}

/// What to do with the connection once its response has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AfterResponse {
    KeepAlive,
    Close,
    /// Without chunked encoding, a normal close would look like a complete response.
    Reset,
}

pub struct Http1Sink<W> {
    writer: W,
    socket: Option<Arc<Socket>>,
    /// Bytes to send before the next chunk: the response head at first, and the chunk size.
    prefix: Vec<u8>,
    stall_timer: StallTimer,
    is_chunked: bool,
    keeps_alive: bool,
    is_finished: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Payload {
    Frames,
    LastFrames,
    /// Bytes that have their chunk framing already.
    Encoded,
}

/// How far one write has got, in bytes.
struct Progress {
    total: usize,
    written: usize,
}

impl ResponseHead {
    pub fn new(headers: &HeaderMap, version: Version, keep_alive: bool) -> Self {
        // nginx speaks HTTP/1.0 to its upstreams unless told otherwise.
        let is_chunked = version != Version::HTTP_10;
        let keeps_alive = keep_alive && is_chunked;
        let protocol = if is_chunked { "HTTP/1.1" } else { "HTTP/1.0" };
        let mut bytes = format!("{protocol} 200 OK\r\n").into_bytes();
        for (name, value) in headers {
            bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        bytes.extend(format!("date: {}\r\n", httpdate::fmt_http_date(SystemTime::now())).bytes());
        if !keeps_alive {
            bytes.extend(b"connection: close\r\n");
        }
        if is_chunked {
            bytes.extend(b"transfer-encoding: chunked\r\n");
        }
        bytes.extend(b"\r\n");
        Self { bytes, is_chunked, keeps_alive }
    }
}

/// The frames as one HTTP/1.1 chunk. They must not be empty.
pub fn encode_chunk(chunk: &Chunk) -> Bytes {
    let mut bytes = format!("{:x}\r\n", chunk.len()).into_bytes();
    chunk.pieces().for_each(|piece| bytes.extend_from_slice(piece));
    bytes.extend_from_slice(b"\r\n");
    bytes.into()
}

impl<W: AsyncWrite + Unpin> Http1Sink<W> {
    /// The head goes out with the first chunk.
    pub fn new(writer: W, head: ResponseHead, write_timeout: Duration) -> Self {
        let ResponseHead { bytes, is_chunked, keeps_alive } = head;
        Self {
            writer,
            socket: None,
            prefix: bytes,
            stall_timer: StallTimer::new(write_timeout),
            is_chunked,
            keeps_alive,
            is_finished: false,
        }
    }

    /// For a writer that goes straight to this socket.
    pub fn with_socket(self, socket: &Arc<Socket>) -> Self {
        Self { socket: self.is_chunked.then(|| socket.clone()), ..self }
    }

    pub fn after_response(&self) -> AfterResponse {
        if self.is_finished && self.keeps_alive {
            AfterResponse::KeepAlive
        } else if self.is_finished || self.is_chunked {
            AfterResponse::Close
        } else {
            AfterResponse::Reset
        }
    }

    /// Writes whole frames as one HTTP chunk, since some clients garble a frame that spans two.
    async fn write(
        &mut self,
        chunk: &Chunk,
        kind: Payload,
        on_stall: OnStall<'_>,
    ) -> Result<(), Disconnect> {
        let length = chunk.len();
        let is_last = kind == Payload::LastFrames;
        let has_chunk_header = self.is_chunked && length > 0 && kind != Payload::Encoded;
        if has_chunk_header {
            write!(self.prefix, "{length:x}\r\n")?;
        }
        let suffix: &[u8] = match (has_chunk_header, self.is_chunked && is_last) {
            (true, true) => b"\r\n0\r\n\r\n",
            (true, false) => b"\r\n",
            (false, true) => b"0\r\n\r\n",
            (false, false) => b"",
        };

        let mut progress =
            Progress { total: self.prefix.len() + length + suffix.len(), written: 0 };
        let mut is_flushed = false;
        while !is_flushed {
            let Self { writer, prefix, stall_timer, .. } = self;
            let mut step = |context: &mut Context| {
                let pieces = [&**prefix].into_iter().chain(chunk.pieces()).chain([suffix]);
                progress.poll_step(Pin::new(&mut *writer), context, pieces)
            };
            // Unconstrained, so that a task that is due to yield does not pass for a full writer.
            let at_once = unconstrained(poll_fn(&mut step)).now_or_never();
            is_flushed = match at_once {
                Some(outcome) => outcome?,
                // Boxed, so that only a connection that waits has the memory for timers.
                None => Box::pin(stall_timer.wait(keep_trying(step), on_stall)).await?,
            };
        }
        self.prefix.clear();
        self.prefix.shrink_to(16);
        self.is_finished = is_last;
        Ok(())
    }
}

impl Progress {
    /// Writes more of the pieces, or flushes once all are written. Returns whether it has flushed.
    fn poll_step<'a>(
        &mut self,
        writer: Pin<&mut impl AsyncWrite>,
        context: &mut Context,
        pieces: impl Iterator<Item = &'a [u8]>,
    ) -> Poll<io::Result<bool>> {
        if self.written == self.total {
            return writer.poll_flush(context).map_ok(|()| true);
        }
        let mut pieces: Vec<IoSlice> = pieces.map(IoSlice::new).collect();
        let mut unwritten = &mut pieces[..];
        IoSlice::advance_slices(&mut unwritten, self.written);
        let slices = &unwritten[..unwritten.len().min(MAX_IO_SLICES)];
        let count = ready!(writer.poll_write_vectored(context, slices))?;
        if count == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.written += count;
        Poll::Ready(Ok(false))
    }
}

async fn keep_trying<T>(mut step: impl FnMut(&mut Context) -> Poll<T>) -> T {
    loop {
        if let Ok(outcome) = timeout(RETRY_INTERVAL, poll_fn(&mut step)).await {
            return outcome;
        }
    }
}

impl<W: AsyncWrite + Unpin> FrameSink for Http1Sink<W> {
    // These return `write`'s future itself, since wrapping it would add to every connection's size.
    fn send(
        &mut self,
        chunk: &Chunk,
        on_stall: OnStall<'_>,
    ) -> impl Future<Output = Result<(), Disconnect>> {
        self.write(chunk, Payload::Frames, on_stall)
    }

    fn finish(
        &mut self,
        chunk: &Chunk,
        on_stall: OnStall<'_>,
    ) -> impl Future<Output = Result<(), Disconnect>> {
        self.write(chunk, Payload::LastFrames, on_stall)
    }

    async fn abort(&mut self) {
        // A chunked body that stops before its empty last chunk is incomplete. Any other body needs
        // `AfterResponse::Reset`.
        if self.is_chunked {
            // With TLS it may have to wait, which the connection does when it closes.
            let _ = self.writer.shutdown().now_or_never();
        }
    }

    fn socket(&self) -> Option<Arc<Socket>> {
        self.socket.clone()
    }

    fn send_encoded(
        &mut self,
        chunk: &Chunk,
        on_stall: OnStall<'_>,
    ) -> impl Future<Output = Result<(), Disconnect>> {
        self.write(chunk, Payload::Encoded, on_stall)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, DuplexStream, duplex};
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::http::sink::never_evict;
    use crate::http::stall::STALL_AFTER;

    const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

    /// A sink that holds `capacity` bytes until its client reads, and the client's end.
    fn connect(version: Version, capacity: usize) -> (Http1Sink<DuplexStream>, DuplexStream) {
        let (server, client) = duplex(capacity);
        let head = ResponseHead::new(&HeaderMap::new(), version, true);
        (Http1Sink::new(server, head, WRITE_TIMEOUT), client)
    }

    fn chunk(text: &str) -> Chunk {
        let mut chunk = Chunk::default();
        chunk.replace([Bytes::copy_from_slice(text.as_bytes())]);
        chunk
    }

    /// The response's head and body, up to the end of the connection.
    async fn read(mut client: DuplexStream) -> (String, String) {
        let mut text = String::new();
        client.read_to_string(&mut text).await.unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        (head.to_owned(), body.to_owned())
    }

    #[tokio::test(start_paused = true)]
    async fn each_send_is_one_http_chunk_however_the_writes_are_split() {
        for capacity in [1, 3, 4096] {
            for (last, ending) in [("", "0\r\n\r\n"), ("z", "1\r\nz\r\n0\r\n\r\n")] {
                let (mut sink, client) = connect(Version::HTTP_11, capacity);
                let reading = tokio::spawn(read(client));
                for text in ["", "0123456789\n", "", "b\n"] {
                    sink.send(&chunk(text), &mut never_evict).await.unwrap();
                }
                sink.finish(&chunk(last), &mut never_evict).await.unwrap();
                assert_eq!(sink.after_response(), AfterResponse::KeepAlive);
                drop(sink);
                let (head, body) = reading.await.unwrap();
                assert!(head.starts_with("HTTP/1.1 200 OK\r\n"), "{head}");
                assert!(head.ends_with("GMT\r\ntransfer-encoding: chunked"), "{head}");
                assert_eq!(body, format!("b\r\n0123456789\n\r\n2\r\nb\n\r\n{ending}"));
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_abort_follows_all_that_was_sent_at_once() {
        let started = Instant::now();
        let (mut sink, client) = connect(Version::HTTP_11, 4096);
        sink.send(&chunk("row\n"), &mut never_evict).await.unwrap();
        sink.abort().await;
        assert_eq!(read(client).await.1, "4\r\nrow\n\r\n");
        assert_eq!(sink.after_response(), AfterResponse::Close);
        assert_eq!(started.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn http_1_0_has_no_chunks_and_only_a_finished_response_closes() {
        let (mut sink, client) = connect(Version::HTTP_10, 4096);
        sink.send(&chunk("a"), &mut never_evict).await.unwrap();
        sink.finish(&chunk("b"), &mut never_evict).await.unwrap();
        assert_eq!(sink.after_response(), AfterResponse::Close);
        drop(sink);
        let (head, body) = read(client).await;
        assert!(head.ends_with("connection: close"), "{head}");
        assert_eq!(body, "ab");

        let (mut sink, client) = connect(Version::HTTP_10, 4096);
        sink.send(&chunk("a"), &mut never_evict).await.unwrap();
        sink.abort().await;
        assert_eq!(sink.after_response(), AfterResponse::Reset);
        assert!(timeout(WRITE_TIMEOUT, read(client)).await.is_err(), "it ended as if complete");
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_reads_nothing_stalls_and_is_cut_at_the_write_timeout() {
        let started = Instant::now();
        let (mut sink, _client) = connect(Version::HTTP_11, 16);
        let mut stalls = Vec::new();
        let mut on_stall = || {
            stalls.push(started.elapsed());
            never_evict()
        };
        assert_eq!(sink.finish(&chunk("a"), &mut on_stall).await, Err(Disconnect::Stalled));
        assert_eq!(started.elapsed(), WRITE_TIMEOUT);
        assert_eq!(stalls, [STALL_AFTER]);
        assert_eq!(sink.after_response(), AfterResponse::Close);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_client_can_be_evicted() {
        let started = Instant::now();
        let (mut sink, _client) = connect(Version::HTTP_11, 16);
        let mut evict_later = || sleep(Duration::from_secs(5)).boxed();
        assert_eq!(sink.send(&chunk("a"), &mut evict_later).await, Err(Disconnect::Evicted));
        assert_eq!(started.elapsed(), STALL_AFTER + Duration::from_secs(5));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_but_steady_client_is_neither_stalled_nor_cut() {
        let started = Instant::now();
        let (mut sink, mut client) = connect(Version::HTTP_11, 16);
        tokio::spawn(async move {
            while client.read(&mut [0; 16]).await.unwrap() > 0 {
                sleep(STALL_AFTER / 2).await;
            }
        });
        let mut evict_at_once = || std::future::ready(()).boxed();
        assert_eq!(sink.send(&chunk(&"x".repeat(2000)), &mut evict_at_once).await, Ok(()));
        assert!(started.elapsed() > WRITE_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_has_paused_before_may_pause_for_longer() {
        let (mut sink, mut client) = connect(Version::HTTP_11, 64);
        tokio::spawn(async move {
            for seconds in [3, 8].into_iter().chain([20; 100]) {
                sleep(Duration::from_secs(seconds)).await;
                assert!(client.read(&mut [0; 64]).await.unwrap() > 0);
            }
        });
        let mut evict_at_once = || std::future::ready(()).boxed();
        assert_eq!(sink.send(&chunk(&"x".repeat(500)), &mut evict_at_once).await, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_to_a_client_that_left_fails() {
        let (mut sink, client) = connect(Version::HTTP_11, 16);
        drop(client);
        assert_eq!(sink.send(&chunk("a"), &mut never_evict).await, Err(Disconnect::ClientLeft));
    }
}
