//! A client's connection, with or without TLS. It is read and written through a shared reference,
//! so that a response can write while it waits for the client to leave, and can lend it to a group.

use std::future::poll_fn;
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

/// How long input is discarded after a response, for a client that is still sending.
pub const LINGER: Duration = Duration::from_secs(2);
/// Time for the client to read, since a TCP reset discards its unread data.
const DRAIN_BEFORE_RESET: Duration = Duration::from_millis(200);

pub enum Socket {
    Plain(Tcp),
    /// Holds up to 64 KiB of what was written, until it is flushed.
    Tls(Box<Mutex<TlsStream<Tcp>>>),
}

/// Tries to write even if the socket has not been reported as writable. That is how a slow client's
/// progress is noticed.
pub struct Tcp(pub TcpStream);

/// The outcome of a write that does not wait.
pub struct Written {
    pub bytes: usize,
    /// Whether the kernel has all of those bytes.
    pub is_flushed: bool,
}

impl Socket {
    /// An error counts as a full socket. The next write meets it again.
    pub fn try_send(&self, bytes: &[u8]) -> Written {
        let tls = match self {
            Self::Plain(tcp) => {
                let bytes = SockRef::from(&tcp.0).send(bytes).unwrap_or(0);
                return Written { bytes, is_flushed: true };
            }
            Self::Tls(tls) => &mut *tls.lock(),
        };
        let (tcp, session) = tls.get_mut();
        let bytes = session.writer().write(bytes).unwrap_or(0);
        let _ = session.write_tls(&mut &*SockRef::from(&tcp.0));
        Written { bytes, is_flushed: !session.wants_write() }
    }

    /// Discards what the client sends, until it closes its side.
    pub fn until_closed(&self) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            loop {
                let mut space = [MaybeUninit::uninit(); 2048];
                let mut buffer = ReadBuf::uninit(&mut space);
                let outcome = ready!(Pin::new(&mut &*self).poll_read(context, &mut buffer));
                if outcome.is_err() || buffer.filled().is_empty() {
                    return Poll::Ready(());
                }
            }
        })
    }

    /// Tells the client that nothing more will come.
    pub async fn close(&self) {
        let _ = tokio::time::timeout(LINGER, (&mut &*self).shutdown()).await;
    }

    /// Drains input. Dropping a socket with unread input resets it, and the client can then lose
    /// the response.
    pub async fn linger(&self) {
        let _ = tokio::time::timeout(LINGER, self.until_closed()).await;
    }

    /// Aborts with a TCP reset. Without chunked encoding, a normal close would look like a complete
    /// response, also to clients behind a proxy.
    pub async fn reset(&self) {
        let _ = match self {
            Self::Plain(tcp) => tcp.0.set_zero_linger(),
            Self::Tls(tls) => tls.lock().get_ref().0.0.set_zero_linger(),
        };
        tokio::time::sleep(DRAIN_BEFORE_RESET).await;
    }
}

impl AsyncRead for &Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        match *self {
            Socket::Plain(tcp) => tcp.poll_receive(context, buffer),
            Socket::Tls(tls) => Pin::new(&mut *tls.lock()).poll_read(context, buffer),
        }
    }
}

impl AsyncWrite for &Socket {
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
        match *self {
            Socket::Plain(tcp) => tcp.poll_send(context, slices),
            Socket::Tls(tls) => Pin::new(&mut *tls.lock()).poll_write_vectored(context, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        match *self {
            Socket::Plain(_) => Poll::Ready(Ok(())),
            Socket::Tls(tls) => Pin::new(&mut *tls.lock()).poll_flush(context),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        match *self {
            Socket::Plain(tcp) => Poll::Ready(tcp.shut_down()),
            Socket::Tls(tls) => Pin::new(&mut *tls.lock()).poll_shutdown(context),
        }
    }
}

impl Tcp {
    pub fn tune(&self, write_timeout: Duration) -> io::Result<()> {
        let socket = SockRef::from(&self.0);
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

    fn poll_receive(&self, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(context))?;
            match self.0.try_read_buf(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome.map(drop)),
            }
        }
    }

    fn poll_send(&self, context: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        let mut outcome = SockRef::from(&self.0).send_vectored(slices);
        while outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            ready!(self.0.poll_write_ready(context))?;
            outcome = self.0.try_write_vectored(slices);
        }
        Poll::Ready(outcome)
    }

    fn shut_down(&self) -> io::Result<()> {
        SockRef::from(&self.0).shutdown(Shutdown::Write)
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.poll_receive(context, buffer)
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.shut_down())
    }
}
