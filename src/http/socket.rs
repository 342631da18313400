//! What weir does with a socket, apart from hyper.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;

const LINGER: Duration = Duration::from_secs(2);
/// Time for the client to read, since a TCP reset discards its unread data.
const DRAIN_BEFORE_RESET: Duration = Duration::from_millis(200);

/// Writes through a shared reference, and tries even if the socket has not been reported as
/// writable. That is how a slow client's progress is noticed.
pub struct SocketWriter<'a>(pub &'a TcpStream);

impl AsyncWrite for SocketWriter<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let mut outcome = SockRef::from(self.0).send_vectored(slices);
        while outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            ready!(self.0.poll_write_ready(context))?;
            outcome = self.0.try_write_vectored(slices);
        }
        Poll::Ready(outcome)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(self.0).shutdown(Shutdown::Write))
    }
}

pub fn tune(socket: &TcpStream, write_timeout: Duration) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    {
        // Detects a dead peer even while heartbeats still fit into the send buffer.
        socket.set_tcp_user_timeout(Some(write_timeout))?;
        // Otherwise the kernel would queue megabytes for each client that stops reading.
        socket.set_tcp_notsent_lowat(1 << 20)?;
    }
    #[cfg(not(target_os = "linux"))]
    let _ = write_timeout;
    Ok(())
}

/// Discards what the client sends, until it closes its side.
pub async fn until_closed(reader: &TcpStream) {
    while reader.readable().await.is_ok() {
        // A separate statement keeps the buffer out of the future, and so out of every task.
        let outcome = reader.try_read(&mut [0; 8192]);
        match outcome {
            Ok(0) => break,
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => break,
            _ => tokio::task::consume_budget().await,
        }
    }
}

/// Drains input before closing. Closing a socket with unread input resets it, and the client can
/// then lose the response.
pub async fn linger(socket: &TcpStream) {
    let _ = tokio::time::timeout(LINGER, until_closed(socket)).await;
}

/// Aborts with a TCP reset. Without chunked encoding, a normal close would look like a complete
/// response, also to clients behind a proxy.
pub async fn reset(socket: &TcpStream) {
    let _ = socket.set_zero_linger();
    tokio::time::sleep(DRAIN_BEFORE_RESET).await;
}
