//! Turns a publish body into records, and appends all of them or none.

use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::stream::Stream;
use crate::config::Size;
use crate::event::time::{self, TimeError};
use crate::event::{Event, Path, SplitError, Splitter};
use crate::log::{LogError, NewRecord, Partition};

/// Bookkeeping costs more than a tiny event does, so a body's size alone bounds too little.
const MAX_EVENTS: usize = 1_000_000;

/// How events get their partition, key, timestamp and headers.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    pub partition: Option<Partition>,
    /// The key of every record, in place of `key_field`.
    pub key: Option<String>,
    pub key_field: Option<Path>,
    pub time_field: Option<Path>,
    /// In the form of `Headers`.
    pub headers: Bytes,
    /// Each event gives a tombstone for its key. So does an empty body, for `key`.
    pub is_tombstone: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error(transparent)]
    Syntax(#[from] SplitError),
    #[error("line {line}: {problem}")]
    Event { line: u64, problem: EventProblem },
    #[error(
        "the body has more than {MAX_EVENTS} events, which is the limit; send them in several requests"
    )]
    TooMany,
    #[error(transparent)]
    Log(#[from] LogError),
}

#[derive(Debug, thiserror::Error)]
pub enum EventProblem {
    #[error("the event has {0} bytes, over the limit of {1} ({2})")]
    TooLarge(usize, Size, &'static str),
    #[error("the event has no string, number or boolean at \"{1}\", which is the {0} field")]
    Lacks(&'static str, Path),
    #[error("{0}: {1}")]
    BadTime(Path, TimeError),
    #[error("{0}: the time must be after the start of 1970")]
    TooEarly(Path),
    #[error("the key \"{0}\" is not in the stream's key_format, which is {1}")]
    BadKey(String, String),
}

impl Routing {
    /// The key and the timestamp of an event that the splitter has accepted.
    pub fn key_and_time(
        &self,
        json: &[u8],
        now_ms: i64,
    ) -> Result<(Option<Vec<u8>>, i64), EventProblem> {
        let given_key = self.key.clone().map(Vec::from);
        if self.key_field.is_none() && self.time_field.is_none() {
            return Ok((given_key, now_ms));
        }
        let event = Event::scan(json, None, usize::MAX).ok();
        let text_at = |role, path: &Path| {
            event
                .as_ref()
                .and_then(|event| event.scalar_text(path))
                .ok_or_else(|| EventProblem::Lacks(role, path.clone()))
        };
        let key = self
            .key_field
            .as_ref()
            .map(|path| text_at("key", path))
            .transpose()?
            .map(Vec::from)
            .or(given_key);
        let Some(path) = &self.time_field else { return Ok((key, now_ms)) };
        match time::parse_nanos(&String::from_utf8_lossy(&text_at("time", path)?), now_ms) {
            // Kafka's producer reads a timestamp of zero as "now".
            Ok(..1_000_000) => Err(EventProblem::TooEarly(path.clone())),
            Ok(nanos) => Ok((key, (nanos / 1_000_000) as i64)),
            Err(error) => Err(EventProblem::BadTime(path.clone(), error)),
        }
    }
}

impl Stream {
    /// Returns how many events are durable now. Blocks.
    pub fn publish(
        &self,
        body: &Bytes,
        routing: &Routing,
        partitions: u32,
    ) -> Result<usize, PublishError> {
        if let Some(partition) = routing.partition.filter(|partition| partition.0 >= partitions) {
            let (stream, last) = (&self.name, partitions - 1);
            return Err(LogError::Refused(format!(
                "partition: {partition} does not exist; \"{stream}\" has 0 to {last}"
            ))
            .into());
        }
        let now_ms = time::now_ms();
        let mut splitter = Splitter::new(self.config.limits.nesting);
        let mut at = 0;
        let mut records = Vec::new();
        let mut largest = (0, 0);
        let mut added_bytes = 0;
        let mut add = |value: Bytes, line| {
            if records.len() == MAX_EVENTS {
                return Err(PublishError::TooMany);
            }
            let record = self.record(value, routing, now_ms);
            let record = record.map_err(|problem| PublishError::Event { line, problem })?;
            // Each record gets a copy of the key and the headers, so the body's limit is not enough.
            added_bytes += routing.headers.len() + routing.key.as_ref().map_or(0, String::len);
            let limit = self.config.limits.publish;
            if added_bytes > limit.0 {
                let problem = format!(
                    "with the key and headers of each event, the request is over the limit of {limit} (limits.publish)"
                );
                return Err(LogError::TooLarge(problem).into());
            }
            largest = largest.max((record.size_bytes(), line));
            records.push(record);
            Ok(())
        };
        if routing.is_tombstone && routing.key.is_some() && body.trim_ascii().is_empty() {
            add(Bytes::new(), 1)?;
        }
        while let Some((span, line)) = splitter.next(body, &mut at, true)? {
            add(body.slice(span), line)?;
        }

        let (bytes, line) = largest;
        if let Some(limit) = self.log.record_limit_below(&self.topic.name, bytes) {
            return Err(PublishError::Event {
                line,
                problem: EventProblem::TooLarge(
                    bytes,
                    Size(limit),
                    "the topic's max.message.bytes",
                ),
            });
        }

        // Only now, so that a refused request does not move the round-robin on.
        Ok(self.append(records, routing.partition, partitions)?)
    }

    fn record(
        &self,
        value: Bytes,
        routing: &Routing,
        now_ms: i64,
    ) -> Result<NewRecord, EventProblem> {
        let limit = self.config.limits.record;
        if value.len() > limit.0 {
            return Err(EventProblem::TooLarge(value.len(), limit, "limits.record"));
        }
        let (key, timestamp_ms) = routing.key_and_time(&value, now_ms)?;
        let format = self.config.key_format_of(&self.topic.name);
        let encode = |text: Vec<u8>| {
            let bad_key =
                || EventProblem::BadKey(String::from_utf8_lossy(&text).into(), format.name());
            format.encode(&text).ok_or_else(bad_key)
        };
        Ok(NewRecord {
            partition: Partition(0),
            timestamp_ms,
            key: key.map(encode).transpose()?,
            headers: routing.headers.clone(),
            value: if routing.is_tombstone { None } else { Some(value) },
        })
    }

    /// Puts the records into `partition`, or else each into its key's or the next in turn. Returns
    /// how many are durable now. Blocks.
    pub fn append(
        &self,
        mut records: Vec<NewRecord>,
        partition: Option<Partition>,
        partitions: u32,
    ) -> Result<usize, LogError> {
        for record in &mut records {
            record.partition = partition.unwrap_or_else(|| {
                let number = record
                    .key
                    .as_deref()
                    .map_or_else(|| self.round_robin.fetch_add(1, Ordering::Relaxed), java_hash);
                Partition(number % partitions)
            });
        }
        self.log.append(&self.topic.name, &records)?;
        self.feed.metrics.published(records.len());
        Ok(records.len())
    }
}

/// The hash by which Kafka's Java producer picks a key's partition.
fn java_hash(key: &[u8]) -> u32 {
    murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7FFF_FFFF
}
