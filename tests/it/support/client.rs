//! An HTTP client that reads SSE and NDJSON strictly, so that every test checks the framing.

use bytes::{Bytes, BytesMut};
use reqwest::header::HeaderMap;

use super::transport::{CERTIFICATE, Transport};
use super::{PATIENCE, Value};

pub struct Call(reqwest::RequestBuilder);

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    response: reqwest::Response,
    buffer: BytesMut,
    pub comments: Vec<String>,
    pub was_aborted: bool,
}

/// An SSE event, or a line of NDJSON as a `message` with no id.
#[derive(Debug)]
pub struct Frame {
    pub name: String,
    pub data: Value,
    pub id: String,
}

impl Call {
    pub fn new(method: &str, url: String) -> Self {
        Self::with(&Transport::current().client(&CERTIFICATE), method, url)
    }

    /// For requests that share a connection.
    pub fn with(client: &reqwest::Client, method: &str, url: String) -> Self {
        Self(client.request(method.parse().unwrap(), url))
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.header(name, value))
    }

    pub fn key(self, secret: &str) -> Self {
        self.header("authorization", &format!("Bearer {secret}"))
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self(self.0.body(body.into()))
    }

    pub async fn try_send(self) -> reqwest::Result<Reply> {
        let response =
            tokio::time::timeout(PATIENCE, self.0.send()).await.expect("no response came")?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Reply {
            status,
            headers,
            response,
            buffer: BytesMut::new(),
            comments: Vec::new(),
            was_aborted: false,
        })
    }

    pub async fn send(self) -> Reply {
        self.try_send().await.unwrap()
    }

    /// Sends a request that must succeed.
    pub async fn open(self) -> Reply {
        let reply = self.send().await;
        assert!(reply.status == 200, "{}", reply.text().await);
        reply
    }

    /// Sends a request that must get this error, with all these pieces in its message.
    pub async fn expect_error(self, status: u16, pieces: &[&str]) {
        let reply = self.send().await;
        assert_eq!(reply.status, status, "wanted an error with {pieces:?}");
        assert_eq!(reply.header("content-type"), "application/json");
        let error = reply.json().await;
        assert_eq!(error["status"], status);
        assert!(error["code"].is_string(), "{error} has no code");
        assert!(
            pieces.iter().all(|piece| error["message"].as_str().unwrap().contains(piece)),
            "{error} lacks {pieces:?}"
        );
    }

    /// Sends a request that must get the error with this code.
    pub async fn expect_code(self, status: u16, code: &str) {
        let reply = self.send().await;
        assert_eq!(reply.status, status, "wanted the error {code}");
        let error = reply.json().await;
        assert_eq!(error["code"], code, "{error}");
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .unwrap_or_else(|| panic!("no {name} in {:?}", self.headers))
            .to_str()
            .unwrap()
    }

    pub fn json_header(&self, name: &str) -> Value {
        serde_json::from_str(self.header(name)).unwrap()
    }

    /// The next bytes as they come, or `None` at the end.
    pub async fn chunk(&mut self) -> Option<Bytes> {
        let chunk = tokio::time::timeout(PATIENCE, self.response.chunk())
            .await
            .expect("the response went quiet");
        self.was_aborted |= chunk.is_err();
        chunk.ok().flatten()
    }

    pub async fn text(mut self) -> String {
        let rest = self.rest().await;
        assert!(!self.was_aborted, "aborted after {rest}");
        rest
    }

    pub async fn bytes(mut self) -> Vec<u8> {
        while let Some(chunk) = self.chunk().await {
            self.buffer.extend_from_slice(&chunk);
        }
        assert!(!self.was_aborted);
        self.buffer.to_vec()
    }

    /// All that has not been read yet, however the response ends.
    pub async fn rest(&mut self) -> String {
        while let Some(chunk) = self.chunk().await {
            self.buffer.extend_from_slice(&chunk);
        }
        String::from_utf8(self.buffer.split().to_vec()).unwrap()
    }

    pub async fn json(self) -> Value {
        serde_json::from_str(&self.text().await).unwrap()
    }

    pub async fn frame(&mut self) -> Option<Frame> {
        if self.header("content-type").starts_with("application/x-ndjson") {
            let data = serde_json::from_str(&self.line().await?).unwrap();
            return Some(Frame { name: "message".to_owned(), data, id: String::new() });
        }
        let mut first = self.line().await?;
        while first.starts_with(':') || first.starts_with("retry: ") {
            self.comments.push(first);
            first = self.line().await?;
        }
        let (data, id, blank) = (self.line().await?, self.line().await?, self.line().await?);
        assert_eq!(blank, "");
        Some(Frame {
            name: first.strip_prefix("event: ").unwrap().to_owned(),
            data: serde_json::from_str(data.strip_prefix("data: ").unwrap()).unwrap(),
            id: id.strip_prefix("id: ").unwrap().to_owned(),
        })
    }

    /// The next frame, which must have this name.
    pub async fn expect(&mut self, name: &str) -> Frame {
        let frame = self
            .frame()
            .await
            .unwrap_or_else(|| panic!("the response ended before a {name}: {:?}", self.comments));
        assert_eq!(frame.name, name, "{frame:?}");
        frame
    }

    /// The next frame that is not a `position`, which must have this name.
    pub async fn await_frame(&mut self, name: &str) -> Frame {
        loop {
            let frame = self.frame().await.unwrap_or_else(|| {
                panic!("the response ended before a {name}: {:?}", self.comments)
            });
            if frame.name != "position" {
                assert_eq!(frame.name, name, "{frame:?}");
                return frame;
            }
        }
    }

    pub async fn events(&mut self, count: usize) -> Vec<Value> {
        let mut events = Vec::new();
        while events.len() < count {
            events.push(self.await_frame("message").await.data);
        }
        events
    }

    /// The events of a response that must end cleanly.
    pub async fn all_events(mut self) -> Vec<Value> {
        let mut events = Vec::new();
        while let Some(frame) = self.frame().await {
            events.extend((frame.name == "message").then_some(frame.data));
        }
        assert!(
            !self.was_aborted && self.buffer.trim_ascii().is_empty(),
            "the response was cut short"
        );
        events
    }

    async fn line(&mut self) -> Option<String> {
        let mut searched = 0;
        loop {
            if let Some(at) = memchr::memchr(b'\n', &self.buffer[searched..]) {
                return Some(
                    String::from_utf8(
                        self.buffer.split_to(searched + at + 1)[..searched + at].to_vec(),
                    )
                    .unwrap(),
                );
            }
            searched = self.buffer.len();
            let chunk = self.chunk().await?;
            self.buffer.extend_from_slice(&chunk);
        }
    }
}
