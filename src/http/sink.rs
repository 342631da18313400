//! Where the body of a streaming response goes, whatever carries it to the client.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::socket::Socket;
use crate::feed::Chunk;

/// Called when the client stops reading. If the future that it returns completes before the client
/// reads again, the client is evicted.
pub type OnStall<'a> = &'a mut (dyn FnMut() -> BoxFuture<'static, ()> + Send);

/// A response ends with `finish` or `abort`. After an error, only `abort` may be called.
pub trait FrameSink {
    /// Returns once the sink no longer needs the chunk. An empty chunk flushes the response head.
    async fn send(&mut self, chunk: &Chunk, on_stall: OnStall<'_>) -> Result<(), Disconnect>;

    /// Sends the last chunk, and marks the response as complete.
    async fn finish(&mut self, chunk: &Chunk, on_stall: OnStall<'_>) -> Result<(), Disconnect>;

    /// Ends the response after what was sent, so that the client can tell that it is incomplete.
    async fn abort(&mut self);

    /// The socket, if others may write HTTP/1.1 chunks to it between two sends.
    fn socket(&self) -> Option<Arc<Socket>>;

    /// Sends the end of such a chunk, as it is.
    async fn send_encoded(&mut self, rest: &Chunk, on_stall: OnStall<'_>)
    -> Result<(), Disconnect>;
}

/// Why a client cannot be written to any more.
#[derive(Debug, PartialEq)]
pub enum Disconnect {
    ClientLeft,
    /// It took no bytes for `timeouts.write`.
    Stalled,
    /// It was stalled, and its memory was needed.
    Evicted,
}

impl From<io::Error> for Disconnect {
    fn from(_: io::Error) -> Self {
        Self::ClientLeft
    }
}

/// The [`OnStall`] of a response that holds nothing of the memory budget.
pub fn never_evict() -> BoxFuture<'static, ()> {
    Box::pin(std::future::pending())
}
