//! Sends events to weir in batches, in order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use serde::Deserialize;
use ureq::Agent;

use super::input::{EventSink, InputEvent};
use crate::cli::client::{Server, unexpected_response, with_hint};
use crate::config::check_name;
use crate::http::ErrorCode;
use crate::outbound;
use crate::streams::Routing;

const BATCH_BYTES: usize = 4 << 20;
const BATCH_EVENTS: usize = 50_000;
/// The maximum age of a batch, for slow input that never goes idle.
const BATCH_AGE: Duration = Duration::from_millis(500);

pub struct Uploader {
    server: Server,
    agent: Agent,
    url: String,
    body: Vec<u8>,
    events: Vec<QueuedEvent>,
    batch_started: Instant,
    pub accepted: u64,
}

struct QueuedEvent {
    /// The event's byte offset in the body.
    at: usize,
    source: Arc<str>,
    line: u64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum PublishResponse {
    Accepted { accepted: u64 },
    Refused { status: u16, message: String, code: Option<String>, line: Option<usize> },
}

impl Uploader {
    /// Sends an empty batch, so that a wrong address or stream shows before any file is read.
    pub fn connect(server: &Server, stream: &str, routing: &Routing) -> anyhow::Result<Self> {
        check_name(stream).map_err(|problem| anyhow!("--stream: {problem}"))?;
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (name, path) in [("key_field", &routing.key_field), ("time_field", &routing.time_field)]
        {
            query.extend_pairs(path.as_ref().map(|path| (name, path.to_string())));
        }
        let url = server.url(&format!("/api/streams/{stream}/events?{}", query.finish()));
        let mut uploader = Self {
            server: server.clone(),
            agent: outbound::agent(Some(Duration::from_secs(300))),
            url,
            body: Vec::new(),
            events: Vec::new(),
            batch_started: Instant::now(),
            accepted: 0,
        };
        uploader.send(&[], &[])?;
        Ok(uploader)
    }

    /// Sends `events`, whose bytes start at `body[0]`. A batch is resent only if the server
    /// rejected all of it, since otherwise events could be stored twice.
    fn send(&mut self, body: &[u8], events: &[QueuedEvent]) -> anyhow::Result<()> {
        let base = events.first().map_or(0, |first| first.at);
        match self.post(body).with_context(|| match events.len() {
            0 => "is weir running there? Give its address with --url".to_owned(),
            count => format!("the next {count} events may or may not have been stored"),
        })? {
            PublishResponse::Accepted { accepted } => self.accepted += accepted,
            PublishResponse::Refused { message, line: Some(line), .. } if !events.is_empty() => {
                let at = base
                    + memchr::memchr_iter(b'\n', body)
                        .take(line.saturating_sub(1))
                        .last()
                        .map_or(0, |newline| newline + 1);
                let bad = events.partition_point(|event| event.at <= at).saturating_sub(1);
                self.send(&body[..events[bad].at - base], &events[..bad])?;
                bail!(
                    "{}: line {}: {}",
                    events[bad].source,
                    events[bad].line,
                    message.split_once(": ").map_or(&*message, |(_line, rest)| rest)
                );
            }
            PublishResponse::Refused { code: Some(code), .. }
                if events.len() > 1 && code == ErrorCode::BodyTooLarge.name() =>
            {
                let (first, second) = events.split_at(events.len() / 2);
                let (first_body, second_body) = body.split_at(second[0].at - base);
                self.send(first_body, first)?;
                self.send(second_body, second)?;
            }
            PublishResponse::Refused { status: 413 | 503, message, .. } if !events.is_empty() => {
                bail!("some of the next {} events may have been stored: {message}", events.len())
            }
            PublishResponse::Refused { status, message, .. } => bail!(with_hint(status, &message)),
        }
        Ok(())
    }

    fn post(&self, body: &[u8]) -> anyhow::Result<PublishResponse> {
        let url = self.url.trim_end_matches('?');
        let mut response = self
            .server
            .post(&self.agent, url)
            .content_type("application/x-ndjson")
            .send(body)
            .with_context(|| format!("cannot reach {url}"))?;
        let text = response.body_mut().read_to_string()?;
        serde_json::from_str(&text).map_err(|_| unexpected_response(url, response.status()))
    }
}

impl EventSink for Uploader {
    fn push(&mut self, event: InputEvent) -> anyhow::Result<()> {
        if self.body.len() + event.json.len() > BATCH_BYTES
            || self.events.len() == BATCH_EVENTS
            || self.batch_started.elapsed() > BATCH_AGE
        {
            self.flush()?;
        }
        self.events.push(QueuedEvent {
            at: self.body.len(),
            source: event.source.clone(),
            line: event.line,
        });
        self.body.extend_from_slice(event.json);
        self.body.push(b'\n');
        Ok(())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        let body = std::mem::take(&mut self.body);
        let events = std::mem::take(&mut self.events);
        if !events.is_empty() {
            self.send(&body, &events)?;
        }
        self.batch_started = Instant::now();
        Ok(())
    }
}
