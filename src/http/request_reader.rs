//! Percent-encodes what hyper would refuse in a request line. curl sends `offsets={"3":10}` and
//! `filters=size>5` as they were typed, and a proxy passes them on over a connection that it keeps.
//!
//! Bodies must pass unchanged, so the reader follows where each request ends. That also lets it
//! stop at a head that is over its limits.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, BufReader, ReadBuf};

use super::head_limits::{Excess, HeadSize};

/// Enough for most request heads. Larger reads of a body bypass the buffer.
const BUFFER_BYTES: usize = 1024;

pub struct RequestReader<'a, R> {
    input: BufReader<R>,
    /// Bytes that have passed through `framing`, and that hyper has yet to read.
    output: VecDeque<u8>,
    framing: &'a Framing,
    head: HeadSize,
}

/// Which part of a request the connection's next byte belongs to.
pub struct Framing(Mutex<Part>);

#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// Empty lines may come before a request line.
    BeforeRequest,
    RequestLine,
    Headers {
        is_line_empty: bool,
    },
    /// The head has ended, and [`Framing::begin_body`] is due.
    AfterHead,
    Body {
        remaining: u64,
    },
    ChunkSize {
        size: u64,
        is_past_digits: bool,
    },
    /// Includes the line break after the data.
    ChunkData {
        remaining: u64,
    },
    Trailers {
        is_line_empty: bool,
    },
}

const NEXT_CHUNK: Part = Part::ChunkSize { size: 0, is_past_digits: false };

/// Whether clients send the byte in URLs, though hyper and `h2` may refuse it there.
pub fn must_encode(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..)
}

impl Framing {
    pub fn new() -> Self {
        Self(Mutex::new(Part::BeforeRequest))
    }

    /// To be called when hyper has parsed a head, with the body's length or `None` for a chunked
    /// one. Taking hyper's word for it means that the two cannot disagree about the headers.
    pub fn begin_body(&self, length: Option<u64>) {
        let mut part = self.0.lock();
        if *part == Part::AfterHead {
            *part = length.map_or(NEXT_CHUNK, Part::body);
        }
    }

    pub fn is_between_requests(&self) -> bool {
        *self.0.lock() == Part::BeforeRequest
    }
}

impl Part {
    fn body(remaining: u64) -> Self {
        if remaining == 0 { Self::BeforeRequest } else { Self::Body { remaining } }
    }

    /// How many of the next bytes are data, which is passed on without a look.
    fn data_length(self) -> Option<u64> {
        match self {
            Self::Body { remaining } | Self::ChunkData { remaining } => Some(remaining),
            // hyper reads on without having parsed the head, so change nothing from here on.
            Self::AfterHead => Some(u64::MAX),
            _ => None,
        }
    }

    fn after_data(self, count: u64) -> Self {
        match self {
            Self::Body { remaining } => Self::body(remaining - count),
            Self::ChunkData { remaining } if remaining == count => NEXT_CHUNK,
            Self::ChunkData { remaining } => Self::ChunkData { remaining: remaining - count },
            _ => Self::Body { remaining: u64::MAX },
        }
    }

    /// Counts a byte that leads from this part to `next`, and that hyper gets as `length` bytes.
    fn count(self, next: Self, length: usize, head: &mut HeadSize) {
        if matches!(self, Self::BeforeRequest | Self::RequestLine | Self::Headers { .. }) {
            head.bytes += length;
        }
        match (self, next) {
            (_, Self::RequestLine) => head.request_line_bytes += length,
            (Self::Headers { is_line_empty: true }, Self::Headers { is_line_empty: false }) => {
                head.headers += 1;
            }
            _ => {}
        }
    }

    /// Malformed input needs no case here, since hyper closes the connection on it.
    fn after_byte(self, byte: u8) -> Self {
        match (self, byte) {
            (_, b'\r') | (Self::BeforeRequest, b'\n') => self,
            (Self::BeforeRequest, _) => Self::RequestLine,
            (Self::Headers { is_line_empty: true }, b'\n') => Self::AfterHead,
            (Self::RequestLine | Self::Headers { .. }, b'\n') => {
                Self::Headers { is_line_empty: true }
            }
            (Self::Headers { .. }, _) => Self::Headers { is_line_empty: false },
            (Self::ChunkSize { size: 0, .. }, b'\n') => Self::Trailers { is_line_empty: true },
            (Self::ChunkSize { size, .. }, b'\n') => {
                Self::ChunkData { remaining: size.saturating_add(2) }
            }
            (Self::ChunkSize { size, is_past_digits: false }, _) => {
                match char::from(byte).to_digit(16) {
                    Some(digit) => Self::ChunkSize {
                        size: size.saturating_mul(16).saturating_add(digit.into()),
                        is_past_digits: false,
                    },
                    None => Self::ChunkSize { size, is_past_digits: true },
                }
            }
            (Self::Trailers { is_line_empty: true }, b'\n') => Self::BeforeRequest,
            (Self::Trailers { .. }, _) => Self::Trailers { is_line_empty: byte == b'\n' },
            _ => self,
        }
    }
}

impl<'a, R: AsyncRead + Unpin> RequestReader<'a, R> {
    pub fn new(input: R, framing: &'a Framing) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        Self { input, output: VecDeque::new(), framing, head: HeadSize::default() }
    }

    /// The limit that the latest request's head is over. Reads fail from there on, and hyper then
    /// gives up without an answer.
    pub fn excess(&self) -> Option<Excess> {
        self.head.excess()
    }

    /// Puts back bytes that hyper read, but did not use.
    pub fn unread(&mut self, bytes: &[u8]) {
        for &byte in bytes.iter().rev() {
            self.output.push_front(byte);
        }
    }

    /// Completes when the client closes its side, unless it has sent another request first.
    #[cfg(feature = "sql")]
    pub async fn until_closed(&mut self) {
        use tokio::io::AsyncBufReadExt;

        if !self.output.is_empty() || self.input.fill_buf().await.is_ok_and(|next| !next.is_empty())
        {
            std::future::pending().await
        }
    }

    /// Moves input to `output`, up to the start of the next data.
    fn poll_lines(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let bytes = ready!(Pin::new(&mut self.input).poll_fill_buf(context))?;
        let mut part = self.framing.0.lock();
        let mut used = 0;
        self.output.reserve(bytes.len());
        while used < bytes.len() && part.data_length().is_none() {
            let byte = bytes[used];
            let next = part.after_byte(byte);
            let must_encode = *part == Part::RequestLine && must_encode(byte);
            let length = if must_encode { "%XX".len() } else { 1 };
            part.count(next, length, &mut self.head);
            if self.head.excess().is_some() {
                break;
            }
            if next == Part::AfterHead {
                self.head = HeadSize::default();
            }
            if must_encode {
                self.output.extend(format!("%{byte:02X}").bytes());
            } else {
                self.output.push_back(byte);
            }
            *part = next;
            used += 1;
        }
        Pin::new(&mut self.input).consume(used);
        Poll::Ready(Ok(()))
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for RequestReader<'_, R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.output.is_empty() {
            let part = *this.framing.0.lock();
            if let Some(length) = part.data_length() {
                let mut data = (&mut this.input).take(length);
                ready!(Pin::new(&mut data).poll_read(context, buffer))?;
                *this.framing.0.lock() = part.after_data(length - data.limit());
                return Poll::Ready(Ok(()));
            }
            if this.excess().is_none() {
                ready!(this.poll_lines(context))?;
            }
            if this.output.is_empty() && this.excess().is_some() {
                return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
            }
        }
        let count = this.output.len().min(buffer.remaining());
        buffer.put_slice(&this.output.make_contiguous()[..count]);
        this.output.drain(..count);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body_util::{BodyExt, Empty};
    use hyper::body::{Body, Bytes, Incoming};
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper::{Request, Response};
    use hyper_util::rt::TokioIo;
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// The target and body of each request, as hyper parses them from reads of `read_size` bytes.
    async fn parse(input: String, read_size: usize) -> Vec<String> {
        let (mut client, server) = tokio::io::duplex(read_size);
        tokio::spawn(async move { client.write_all(input.as_bytes()).await.unwrap() });
        let framing = Framing::new();
        let requests = &Mutex::new(Vec::new());
        let service = service_fn(|request: Request<Incoming>| {
            framing.begin_body(request.body().size_hint().exact());
            async move {
                let target = request.uri().to_string();
                let body = request.into_body().collect().await.unwrap().to_bytes();
                requests.lock().push(format!("{target} {}", str::from_utf8(&body).unwrap()));
                Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new()))
            }
        });
        let io = tokio::io::join(RequestReader::new(server, &framing), tokio::io::sink());
        let mut builder = http1::Builder::new();
        builder.half_close(true).serve_connection(TokioIo::new(io), service).await.unwrap();
        requests.lock().clone()
    }

    #[tokio::test]
    async fn every_request_line_is_encoded_and_no_body_is() {
        let body = "\r\n\r\nGET /?\"é\"<a> HTTP/1.1\r\n\r\n0\r\n\r\n".repeat(40);
        let length = body.len();
        let input = [
            "GET /?a>1 HTTP/1.1\r\nX: \"a\"\r\n\r\n".to_owned(),
            format!("POST /?b<2 HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{body}"),
            "\r\nGET /?c=\"é\" HTTP/1.1\nX: y\n\n".to_owned(),
            "POST /?d>4 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".to_owned(),
            format!("0{length:X};a=1\r\n{body}\r\n{length:x}\r\n{body}\r\n0\r\nX: y\r\n\r\n"),
            "POST /?e>5 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n>\r\n0\r\n\r\n"
                .to_owned(),
            "GET /?f>6 HTTP/1.1\r\nConnection: close\r\n\r\n".to_owned(),
        ];
        let wanted = [
            "/?a%3E1 ".to_owned(),
            format!("/?b%3C2 {body}"),
            "/?c=%22%C3%A9%22 ".to_owned(),
            format!("/?d%3E4 {body}{body}"),
            "/?e%3E5 >".to_owned(),
            "/?f%3E6 ".to_owned(),
        ];
        for read_size in [1, 2, 7, 100, 1 << 16] {
            assert_eq!(parse(input.concat(), read_size).await, wanted, "{read_size}");
        }
    }
}
