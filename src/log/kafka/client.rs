//! Makes librdkafka clients: weir's defaults, then the operator's properties.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use crate::config::Config;
use crate::log::{LogError, Purpose};

/// Other values for these would lose events silently, or write to the cluster unasked.
const FIXED: [(&str, &str); 5] = [
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("allow.auto.create.topics", "false"),
];

/// For how long a connection's error may explain a failed look-up.
const ERROR_MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Settings {
    brokers: String,
    properties: BTreeMap<String, String>,
    /// What one reader may hold: half in its queue, and half on the way there.
    prefetch_bytes: usize,
    pub record_bytes: usize,
}

impl Settings {
    pub fn new(config: &Config) -> Result<Self, LogError> {
        let properties = config.kafka.properties.clone();
        for (key, fixed) in FIXED {
            if properties.get(key).is_some_and(|value| value != fixed) {
                return Err(LogError::Refused(format!(
                    "kafka.properties: {key} must stay \"{fixed}\", or events could be lost"
                )));
            }
        }
        let prefetch_bytes =
            (config.memory.share() / (config.limits.replay_readers + 1)).clamp(2 << 20, 32 << 20);
        Ok(Self {
            brokers: config.brokers.clone(),
            properties,
            prefetch_bytes,
            record_bytes: config.limits.record.0,
        })
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    pub fn lookup_client(&self) -> Result<BaseConsumer<Context>, LogError> {
        self.create(&[], Context::default())
    }

    pub fn admin(&self) -> Result<AdminClient<Context>, LogError> {
        self.create(&[], Context::default())
    }

    /// `None` if it cannot be read, which needs a right of its own.
    pub fn topic_setting(&self, topic: &str, key: &str, timeout: Duration) -> Option<String> {
        let (admin, options) =
            (self.admin().ok()?, AdminOptions::new().request_timeout(Some(timeout)));
        let configs = pollster::block_on(
            admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options),
        );
        configs.ok()?.pop()?.ok()?.get(key)?.value.clone()
    }

    pub fn compresses(&self) -> bool {
        ["compression.type", "compression.codec"]
            .iter()
            .any(|key| self.properties.get(*key).is_some_and(|codec| codec != "none"))
    }

    pub fn consumer(&self, purpose: Purpose) -> Result<BaseConsumer<Context>, LogError> {
        let fetch_bytes = (self.prefetch_bytes / 3).max(1 << 20);
        // A new assignment waits behind the fetch before it, so a replay reader's must be short.
        let wait_ms = if purpose == Purpose::Live { 500 } else { 5 };
        let defaults = [
            // `assign` needs a group, though weir neither joins it nor commits to it.
            ("group.id", "weir".to_owned()),
            ("fetch.wait.max.ms", wait_ms.to_string()),
            ("fetch.max.bytes", fetch_bytes.to_string()),
            ("queued.max.messages.kbytes", (fetch_bytes >> 10).to_string()),
            (
                "queued.min.messages",
                if purpose == Purpose::Probe { 1 } else { 100_000 }.to_string(),
            ),
            ("fetch.queue.backoff.ms", "2".to_owned()),
            ("fetch.error.backoff.ms", "100".to_owned()),
            // For this long a frozen broker holds up partitions that have new leaders already.
            ("socket.timeout.ms", "10000".to_owned()),
        ];
        self.create(&defaults, Context::default())
    }

    pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        defaults: &[(&str, String)],
        context: C,
    ) -> Result<T, LogError> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "weir")
            .set("socket.keepalive.enable", "true")
            .set("reconnect.backoff.max.ms", "1000")
            .set("enable.metrics.push", "false")
            .set_log_level(if self.properties.contains_key("debug") {
                RDKafkaLogLevel::Debug
            } else {
                RDKafkaLogLevel::Warning
            });
        for (key, value) in defaults {
            config.set(*key, value);
        }
        for (key, value) in
            self.properties.iter().map(|(key, value)| (&**key, &**value)).chain(FIXED)
        {
            config.set(key, value);
        }
        config.create_with_context(context).map_err(|error| match error {
            // The library's own message would repeat the value, which may be a password.
            KafkaError::ClientConfig(_, problem, key, _) => {
                LogError::Refused(format!("kafka.properties: {key}: {problem}"))
            }
            error => LogError::Unavailable(format!("cannot make a Kafka client: {error}")),
        })
    }
}

/// Remembers why a connection last failed, which says more than a look-up's "timed out".
#[derive(Default)]
pub struct Context {
    last_error: Mutex<Option<(Instant, String)>>,
}

impl Context {
    pub fn recent_error(&self) -> Option<String> {
        self.last_error
            .lock()
            .clone()
            .filter(|(when, _)| when.elapsed() < ERROR_MEMORY)
            .map(|(_, cause)| cause)
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // With tracing on, the closing of a failed connection is logged as a failure too.
        if facility == "FAIL" && !message.contains("_DESTROY") {
            let cause = message.split_once("]: ").map_or(message, |(_thread, cause)| cause);
            // Timings differ on each attempt, and would make every failure look new.
            let cause = cause.split_once(" (after ").map_or(cause, |(cause, _timing)| cause);
            *self.last_error.lock() = Some((Instant::now(), cause.to_owned()));
        }
        log_line(level as i32, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", %error, reason);
    }
}

impl ConsumerContext for Context {}

/// Every client repeats each connection failure, and weir reports an outage once by itself.
pub fn log_line(syslog_level: i32, facility: &str, message: &str) {
    if syslog_level <= RDKafkaLogLevel::Warning as i32 && !matches!(facility, "FAIL" | "CONFWARN") {
        tracing::warn!(target: "librdkafka", facility, "{message}");
    } else {
        tracing::debug!(target: "librdkafka", facility, "{message}");
    }
}

/// Drains the logs and errors of a client that nothing else polls.
pub fn serve_events(client: &Arc<BaseConsumer<Context>>) -> Result<(), LogError> {
    let client = Arc::downgrade(client);
    let serve = move || {
        while let Some(client) = client.upgrade() {
            client.poll(Duration::from_secs(1));
        }
    };
    let thread = std::thread::Builder::new().name("kafka-events".to_owned()).spawn(serve);
    thread
        .map(drop)
        .map_err(|error| LogError::Unavailable(format!("cannot start a thread: {error}")))
}
