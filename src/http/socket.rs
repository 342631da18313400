//! Socket handling before hyper reads the first request, and after the last response.

use std::io;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;

use super::App;

/// The maximum size of a request line and its headers.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
const LINGER: Duration = Duration::from_secs(2);
/// Time for the client to read, since a TCP reset discards its unread data.
const DRAIN_BEFORE_RESET: Duration = Duration::from_millis(200);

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

/// Reads at least a connection's first line, and percent-encodes what hyper would refuse in it.
/// curl sends `offsets={"3":10}` and `filters=size>5` as they were typed.
pub async fn read_request_line(reader: &mut ReadHalf<'_>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1024);
    let line_length = loop {
        let searched = bytes.len();
        if searched >= MAX_HEAD_BYTES || reader.read_buf(&mut bytes).await? == 0 {
            return Ok(bytes);
        }
        if let Some(at) = memchr::memchr(b'\n', &bytes[searched..]) {
            break searched + at;
        }
    };
    let mut escaped = Vec::with_capacity(bytes.len());
    for &byte in &bytes[..line_length] {
        match byte {
            b'"' | b'<' | b'>' | b'`' | 0x80.. => escaped.extend(format!("%{byte:02X}").bytes()),
            _ => escaped.push(byte),
        }
    }
    escaped.extend_from_slice(&bytes[line_length..]);
    Ok(escaped)
}

/// Discards what the client sends, until it closes its side.
pub async fn until_closed(reader: ReadHalf<'_>) {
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
pub async fn linger(socket: &mut TcpStream, app: &App) {
    let closed = tokio::time::timeout(LINGER, until_closed(socket.split().0));
    app.shutdown.run_until_cancelled(closed).await;
}

/// Aborts with a TCP reset. Without chunked encoding, a normal close would look like a complete
/// response, also to clients behind a proxy.
pub async fn reset(socket: &TcpStream) {
    let _ = socket.set_zero_linger();
    tokio::time::sleep(DRAIN_BEFORE_RESET).await;
}
