//! The body of an HTTP/2 request, in the form that handlers read.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::http::{HeaderMap, header};
use bytes::Bytes;
use h2::RecvStream;
use hyper::body::{Body, Frame, SizeHint};

use crate::http::socket::LINGER;

pub struct RequestBody {
    /// An `Option` only so that `drop` can take it.
    stream: Option<RecvStream>,
    /// By `Content-Length`, to which `h2` holds the client.
    remaining: Option<u64>,
}

impl RequestBody {
    pub fn new(stream: RecvStream, headers: &HeaderMap) -> Self {
        let length = headers.get(header::CONTENT_LENGTH);
        let remaining = length.and_then(|length| length.to_str().ok()?.parse().ok());
        Self { stream: Some(stream), remaining }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(stream) = &mut self.stream else { return Poll::Ready(None) };
        let Some(data) = ready!(stream.poll_data(context)?) else { return Poll::Ready(None) };
        stream.flow_control().release_capacity(data.len())?;
        self.remaining = self.remaining.map(|bytes| bytes.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// Discards the rest of a refused body. httpx reads no response until it has sent all of its request.
impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut stream) = self.stream.take()
            && !stream.is_end_stream()
        {
            tokio::spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(data)) = stream.data().await {
                    let _ = stream.flow_control().release_capacity(data.len());
                }
            }));
        }
    }
}
