//! Socket handling before hyper reads the first request, and after the last response.

use std::io;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;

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
pub async fn linger(socket: &mut TcpStream) {
    let _ = tokio::time::timeout(LINGER, until_closed(socket.split().0)).await;
}

/// Aborts with a TCP reset. Without chunked encoding, a normal close would look like a complete
/// response, also to clients behind a proxy.
pub async fn reset(socket: &TcpStream) {
    let _ = socket.set_zero_linger();
    tokio::time::sleep(DRAIN_BEFORE_RESET).await;
}
