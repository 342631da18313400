//! One connection, which reconnects from its last cursor until the response is complete.

use std::io::{BufRead, BufReader, Read};
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::Value;
use ureq::Agent;

use super::message::{Frame, FrameKind, Message};
use crate::cli::client::{Server, unexpected_response, with_hint};
use crate::event::request_json::json_text;
use crate::outbound;

const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const BATCH_BYTES: usize = 256 << 10;
/// Above any event that weir can send.
const MAX_LINE_BYTES: u64 = 1 << 31;

pub struct Connection {
    server: Server,
    url: String,
    agent: Agent,
    index: usize,
    body: Value,
    sender: SyncSender<Message>,
    /// The current backoff. `None` while the connection is healthy.
    backoff: Option<Duration>,
}

enum Failure {
    Temporary(anyhow::Error),
    Fatal(anyhow::Error),
}

impl Connection {
    pub fn new(
        server: &Server,
        stream: &str,
        idle_timeout: Duration,
        index: usize,
        body: Value,
        sender: SyncSender<Message>,
    ) -> Self {
        let agent = outbound::settings(None)
            .timeout_per_read(Some(idle_timeout))
            .max_redirects(0)
            .build()
            .into();
        let url = server.url(&format!("/v2/{stream}"));
        Self { server: server.clone(), url, agent, index, body, sender, backoff: None }
    }

    pub fn spawn(mut self) -> anyhow::Result<()> {
        let run = move || {
            while let Err(failure) = self.attempt() {
                let error = match failure {
                    Failure::Fatal(error) => {
                        let _ = self.sender.send(Message::Failed(error));
                        return;
                    }
                    Failure::Temporary(error) => error,
                };
                let backoff = self.backoff.map_or(MIN_BACKOFF, |last| MAX_BACKOFF.min(last * 2));
                self.backoff = Some(backoff);
                // Add jitter, so that clients that were disconnected together do not all reconnect
                // at once.
                let backoff = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
                let _ = self.sender.send(Message::Notice(format!(
                    "{error:#}; trying again in {:.1} s",
                    backoff.as_secs_f64()
                )));
                std::thread::sleep(backoff);
            }
        };
        std::thread::Builder::new().spawn(run).map(drop).context("cannot start a thread")
    }

    fn attempt(&mut self) -> Result<(), Failure> {
        let request = self
            .server
            .post(&self.agent, &self.url)
            .header("accept", "text/event-stream")
            .content_type("application/json");
        let (head, mut body) = match request.send(json_text(&self.body)) {
            Ok(response) => response.into_parts(),
            Err(error @ (ureq::Error::BadUri(_) | ureq::Error::Http(_))) => {
                return Err(Failure::Fatal(anyhow!("--url or --key: {error}")));
            }
            Err(error) => {
                return Err(Failure::Temporary(anyhow!("cannot reach {}: {error}", self.url)));
            }
        };
        if head.status == 200 && body.mime_type() == Some("text/event-stream") {
            return self
                .read(BufReader::with_capacity(BATCH_BYTES, body.into_reader()))
                .map_err(Failure::Temporary);
        }
        let error_body: Value = body
            .read_to_vec()
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default();
        let error = match error_body["message"].as_str() {
            Some(message) => anyhow!(with_hint(head.status.as_u16(), message)),
            None => unexpected_response(&self.url, head.status),
        };
        let is_retryable =
            head.status.is_server_error() || matches!(head.status.as_u16(), 408 | 429);
        Err(if is_retryable { Failure::Temporary(error) } else { Failure::Fatal(error) })
    }

    fn read(&mut self, mut input: BufReader<impl Read>) -> anyhow::Result<()> {
        let mut frames = Vec::new();
        let mut bytes = 0;
        let mut cause = None;
        let mut is_first = true;
        loop {
            let frame = read_frame(&mut input, |comment| {
                if comment.starts_with("warning: ") {
                    let _ = self.sender.send(Message::Warning(comment));
                } else {
                    cause = Some(comment);
                }
            });
            let is_end = matches!(&frame, Ok(Frame { kind: FrameKind::End, .. }));
            let outcome = match frame {
                Ok(frame) => {
                    // The first frame does not reset the backoff: every response starts with a
                    // position, even one that then fails at once.
                    if !is_first {
                        self.backoff = None;
                    }
                    is_first = false;
                    bytes += frame.data.len();
                    frames.push(frame);
                    Ok(())
                }
                Err(error) => Err(error),
            };
            // Keep batching while another whole frame is already buffered.
            let has_more =
                outcome.is_ok() && memchr::memmem::find(input.buffer(), b"\n\n").is_some();
            if (!has_more || is_end || bytes >= BATCH_BYTES)
                && let Some(last) = frames.last()
            {
                self.body["cursor"] = last.id.clone().into();
                self.sender
                    .send(Message::Frames(self.index, std::mem::take(&mut frames)))
                    .map_err(|_| anyhow!("the output is closed"))?;
                bytes = 0;
            }
            match outcome {
                Ok(()) if is_end => return Ok(()),
                Ok(()) => cause = None,
                Err(error) => {
                    return Err(cause.map_or_else(
                        || anyhow!("the connection was lost: {error}"),
                        anyhow::Error::msg,
                    ));
                }
            }
        }
    }
}

/// Reads one SSE frame, up to its blank line. Comments on the way are passed to `on_comment`.
fn read_frame(
    input: &mut impl BufRead,
    mut on_comment: impl FnMut(String),
) -> std::io::Result<Frame> {
    let mut frame = Frame::default();
    let mut line = Vec::new();
    loop {
        line.clear();
        input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        line.pop_if(|last| *last == b'\n').ok_or(std::io::ErrorKind::UnexpectedEof)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match line
            .iter()
            .position(|byte| *byte == b':')
            .map(|colon| (&line[..colon], line[colon + 1..].trim_ascii_start()))
        {
            None if !frame.id.is_empty() => return Ok(frame),
            Some((b"event", b"message")) => frame.kind = FrameKind::Message,
            Some((b"event", b"position")) => frame.kind = FrameKind::Position,
            Some((b"event", b"gap")) => frame.kind = FrameKind::Gap,
            Some((b"event", b"end")) => frame.kind = FrameKind::End,
            Some((b"data", data)) => frame.data = data.to_vec(),
            Some((b"id", id)) => frame.id = text(id),
            Some((b"", comment)) if !comment.is_empty() => on_comment(text(comment)),
            _ => {}
        }
    }
}
