//! The one load client that serves every contestant.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::tls;

pub const SSE: &str = "text/event-stream";
pub const NDJSON: &str = "application/x-ndjson";

thread_local! {
    /// One for all connections, so that it stays in the cache.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

pub struct Connection {
    /// In lower case.
    pub head: String,
    socket: Socket,
    /// Body bytes that came with the head.
    early: Vec<u8>,
    chunks: Option<Chunks>,
}

enum Socket {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

trait Io: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

impl Socket {
    fn io(&mut self) -> &mut dyn Io {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(socket) => socket,
        }
    }
}

impl Connection {
    /// Returns once the response's head has come.
    pub async fn open(address: &str, target: &str, accept: &str) -> Result<Self> {
        Self::send(address, &format!("GET {target}"), accept, "").await
    }

    /// `request` is the method and the target. The response is gzip if that has `compress`.
    pub async fn send(address: &str, request: &str, accept: &str, body: &str) -> Result<Self> {
        let (address, mut socket) = match address.strip_prefix("https://") {
            Some(address) => (address, Socket::Tls(Box::new(tls::connect(address).await?))),
            None => (address, Socket::Plain(TcpStream::connect(address).await?)),
        };
        let mut text = format!("{request} HTTP/1.1\r\nHost: {address}\r\nAccept: {accept}\r\n");
        if request.contains("compress") {
            text += "Accept-Encoding: gzip, zstd\r\n";
        }
        if !body.is_empty() {
            text += &format!("Content-Length: {}\r\n", body.len());
        }
        socket.io().write_all(format!("{text}\r\n{body}").as_bytes()).await?;
        let mut bytes = Vec::with_capacity(2048);
        let end = loop {
            ensure!(
                socket.io().read_buf(&mut bytes).await? > 0,
                "the connection closed before its response"
            );
            if let Some(end) = memchr::memmem::find(&bytes, b"\r\n\r\n") {
                break end + 4;
            }
        };
        let head = String::from_utf8_lossy(&bytes[..end]).to_lowercase();
        ensure!(head.starts_with("http/1.1 200"), "{}", String::from_utf8_lossy(&bytes));
        Ok(Self {
            socket,
            early: bytes[end..].to_vec(),
            chunks: head.contains("transfer-encoding: chunked").then(Chunks::default),
            head,
        })
    }

    /// Reads at about this rate until the connection ends, which is an error.
    pub async fn read_slowly(
        &mut self,
        bytes_a_second: usize,
        mut count: impl FnMut(usize),
    ) -> Result<()> {
        let mut buffer = vec![0; bytes_a_second / 10];
        loop {
            let length = self.socket.io().read(&mut buffer).await?;
            ensure!(length > 0, "the response was cut short");
            count(length);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Passes on the body, piece by piece, until `sink` breaks or the body ends in good order.
    pub async fn read(&mut self, mut sink: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
        let Self { socket, early, chunks, .. } = self;
        let mut take = |bytes: &[u8]| match chunks {
            Some(chunks) => chunks.unwrap_into(bytes, &mut sink),
            None => sink(bytes),
        };
        let mut flow = take(&std::mem::take(early));
        let socket = match socket {
            Socket::Plain(socket) => socket,
            Socket::Tls(socket) => {
                while flow.is_continue() {
                    let bytes = socket.fill_buf().await?;
                    let length = bytes.len();
                    ensure!(length > 0, "the response was cut short");
                    flow = take(bytes);
                    socket.consume(length);
                }
                return Ok(());
            }
        };
        while flow.is_continue() {
            socket.readable().await?;
            flow = BUFFER.with_borrow_mut(|buffer| match socket.try_read(buffer) {
                Ok(0) => bail!("the response was cut short"),
                Ok(length) => {
                    // A short read has drained the socket; saying so spares a system call.
                    if length < buffer.len() {
                        let _ = socket.try_io(tokio::io::Interest::READABLE, || {
                            Err::<(), _>(ErrorKind::WouldBlock.into())
                        });
                    }
                    Ok(take(&buffer[..length]))
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    Ok(ControlFlow::Continue(()))
                }
                Err(error) => Err(error).context("the connection failed"),
            })?;
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}

/// Undoes chunked transfer encoding, wherever reads happen to end.
#[derive(Default)]
struct Chunks {
    data_left: usize,
    /// The size on the line so far. The line that closes a chunk has none.
    size: Option<usize>,
}

impl Chunks {
    fn unwrap_into(
        &mut self,
        mut bytes: &[u8],
        sink: &mut impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        while let Some((&byte, rest)) = bytes.split_first() {
            if self.data_left > 0 {
                let (data, rest) = bytes.split_at(self.data_left.min(bytes.len()));
                (self.data_left, bytes) = (self.data_left - data.len(), rest);
                sink(data)?;
                continue;
            }
            bytes = rest;
            match (char::from(byte).to_digit(16), byte) {
                (Some(digit), _) => self.size = Some(self.size.unwrap_or(0) * 16 + digit as usize),
                (None, b'\n') if self.size == Some(0) => return ControlFlow::Break(()),
                (None, b'\n') => self.data_left = self.size.take().unwrap_or(0),
                (None, _) => {}
            }
        }
        ControlFlow::Continue(())
    }
}

pub fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
