//! What weir does with a socket before hyper reads it, and after the last response.

use std::io;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;

use super::App;

/// The most that a request's line and headers may take.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
const LINGER: Duration = Duration::from_secs(2);
/// A reset wipes what the client has not read yet.
const DRAIN_BEFORE_RESET: Duration = Duration::from_millis(200);

pub fn tune(socket: &TcpStream, write_timeout: Duration) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    {
        // Notices a peer that vanished, although heartbeats still fit into the send buffer.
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
    let mut mended = Vec::with_capacity(bytes.len());
    for &byte in &bytes[..line_length] {
        match byte {
            b'"' | b'<' | b'>' | b'`' | 0x80.. => mended.extend(format!("%{byte:02X}").bytes()),
            _ => mended.push(byte),
        }
    }
    mended.extend_from_slice(&bytes[line_length..]);
    Ok(mended)
}

/// Discards what the client sends, until it closes its side.
pub async fn until_closed(reader: ReadHalf<'_>) {
    while reader.readable().await.is_ok() {
        // In a statement of its own, or the buffer would be part of every connection's task.
        let outcome = reader.try_read(&mut [0; 8192]);
        match outcome {
            Ok(0) => break,
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => break,
            _ => tokio::task::consume_budget().await,
        }
    }
}

/// Closing a socket with unread input resets it, which can wipe the response from the client.
pub async fn linger(socket: &mut TcpStream, app: &App) {
    let closed = tokio::time::timeout(LINGER, until_closed(socket.split().0));
    app.shutdown.run_until_cancelled(closed).await;
}

/// Without chunks a plain close would pass for the end, also to clients behind a proxy.
pub async fn reset(socket: &TcpStream) {
    let _ = socket.set_zero_linger();
    tokio::time::sleep(DRAIN_BEFORE_RESET).await;
}
