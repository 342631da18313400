//! Makes librdkafka clients: weir's defaults, then the operator's properties.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use super::ffi;
use super::oauth::{Token, Tokens};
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

/// librdkafka's least `message.max.bytes`.
const MIN_MESSAGE_BYTES: usize = 1000;
const LOOKUP_FETCH_BYTES: usize = 32 << 10;
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// For how long a connection's error may explain a failed lookup.
const ERROR_MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Settings {
    brokers: String,
    properties: BTreeMap<String, String>,
    pub tokens: Option<Arc<Tokens>>,
    /// What one reader may hold: half in its queue, and half on the way there.
    prefetch_bytes: usize,
    pub record_bytes: usize,
}

impl Settings {
    pub fn new(config: &Config) -> Result<Self, LogError> {
        let mut properties = config.kafka.properties.clone();
        for (key, fixed) in FIXED {
            if properties.get(key).is_some_and(|value| value != fixed) {
                return Err(LogError::Refused(format!(
                    "kafka.properties: {key} must stay \"{fixed}\", or events could be lost"
                )));
            }
        }
        trust_system_authorities(&mut properties);
        let tokens = Tokens::start(config, &mut properties)
            .map_err(|error| LogError::Refused(error.to_string()))?;
        let prefetch_bytes = (config.memory.component_budget()
            / (config.limits.replay_readers + 1))
            .clamp(2 << 20, 32 << 20);
        Ok(Self {
            brokers: config.brokers.clone(),
            properties,
            tokens,
            prefetch_bytes,
            record_bytes: config.limits.record.0,
        })
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    pub fn lookup_client(&self) -> Result<BaseConsumer<Context>, LogError> {
        self.create_consumer(self.config(&[]))
    }

    pub fn admin(&self) -> Result<AdminClient<Context>, LogError> {
        let admin: AdminClient<Context> = create(&self.config(&[]), self.context())?;
        admin.inner().context().update_token(admin.inner());
        Ok(admin)
    }

    /// `None` if it cannot be read, which needs a right of its own.
    pub fn topic_setting(&self, topic: &str, key: &str, timeout: Duration) -> Option<String> {
        let admin = self.admin().ok()?;
        let options = AdminOptions::new().request_timeout(Some(timeout));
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

    pub fn sets(&self, property: &str) -> bool {
        self.properties.contains_key(property)
    }

    /// Consumers always log at the debug level, which is shown only if the operator asks for it.
    pub fn log_consumer_line(&self, syslog_level: i32, facility: &str, message: &str) {
        if syslog_level < RDKafkaLogLevel::Debug as i32 || self.sets("debug") {
            log_line(syslog_level, facility, message);
        }
    }

    /// The same, with a property that the operator has not set.
    pub fn with_default(&self, property: &str, value: &str) -> Self {
        let mut settings = self.clone();
        settings.properties.entry(property.to_owned()).or_insert_with(|| value.to_owned());
        settings
    }

    pub fn consumer(
        &self,
        purpose: Purpose,
        fetch_wait: Duration,
    ) -> Result<BaseConsumer<Context>, LogError> {
        let fetch_bytes = (self.prefetch_bytes / 3).max(1 << 20);
        let reads_ahead = matches!(purpose, Purpose::Live | Purpose::Replay);
        let mut defaults = vec![
            // `assign` needs a group, though weir neither joins it nor commits to it.
            ("group.id", "weir".to_owned()),
            ("check.crcs", "true".to_owned()),
            ("fetch.wait.max.ms", fetch_wait.as_millis().to_string()),
            ("fetch.max.bytes", fetch_bytes.to_string()),
            ("queued.max.messages.kbytes", (fetch_bytes >> 10).to_string()),
            ("queued.min.messages", if reads_ahead { 100_000 } else { 1 }.to_string()),
            ("fetch.queue.backoff.ms", "2".to_owned()),
            ("fetch.error.backoff.ms", "100".to_owned()),
            // For this long a frozen broker holds up partitions that have new leaders already.
            ("socket.timeout.ms", "10000".to_owned()),
        ];
        // librdkafka parses every record of a fetch, and the usual MiB may hold 20,000.
        if purpose == Purpose::Lookup && !self.sets("fetch.message.max.bytes") {
            defaults.push(("max.partition.fetch.bytes", LOOKUP_FETCH_BYTES.to_string()));
        }
        let mut config = self.config(&defaults);
        // A consumer reads on in a recreated topic, and only a debug line says so.
        let debug = config.get("debug").map_or("topic".to_owned(), |own| format!("{own},topic"));
        config.set("debug", debug).set_log_level(RDKafkaLogLevel::Debug);
        self.create_consumer(config)
    }

    fn create_consumer(&self, mut config: ClientConfig) -> Result<BaseConsumer<Context>, LogError> {
        // This limits no fetch, but librdkafka refuses a consumer whose fetches are smaller.
        let fetch_bytes = config.get("fetch.max.bytes").and_then(|bytes| bytes.parse().ok());
        let message_bytes = fetch_bytes.unwrap_or(usize::MAX).clamp(MIN_MESSAGE_BYTES, 1_000_000);
        config.set("message.max.bytes", message_bytes.to_string());
        create(&config, self.context())
    }

    pub fn context(&self) -> Context {
        Context { tokens: self.tokens.clone(), ..Context::default() }
    }

    pub fn config(&self, defaults: &[(&str, String)]) -> ClientConfig {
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
        config
    }
}

pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
) -> Result<T, LogError> {
    config.create_with_context(context).map_err(|error| match error {
        // The library's own message would repeat the value, which may be a password.
        KafkaError::ClientConfig(_, problem, key, _) => {
            LogError::Refused(format!("kafka.properties: {key}: {problem}"))
        }
        error => LogError::Unavailable(format!("cannot make a Kafka client: {error}")),
    })
}

/// The OpenSSL that is linked in would look for certificates only under its own prefix.
fn trust_system_authorities(properties: &mut BTreeMap<String, String>) {
    let has_property =
        ["ssl.ca.location", "ssl.ca.pem"].iter().any(|key| properties.contains_key(*key));
    let has_variable =
        ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
    if !has_property && !has_variable {
        properties.insert("ssl.ca.location".to_owned(), "probe".to_owned());
    }
}

/// What weir keeps for each client.
#[derive(Default)]
pub struct Context {
    /// Why a connection last failed, which says more than a lookup's "timed out".
    last_error: Mutex<Option<(Instant, String)>>,
    tokens: Option<Arc<Tokens>>,
    given_token: Mutex<Option<Arc<Token>>>,
}

impl Context {
    /// Gives the client the current OAuth token, unless it has it. Call it before each use.
    pub fn update_token(&self, client: &Client<impl ClientContext>) {
        let Some(tokens) = &self.tokens else { return };
        let Some(token) = tokens.current() else { return };
        let mut given = self.given_token.lock();
        if given.as_ref().is_some_and(|given| Arc::ptr_eq(given, &token)) {
            return;
        }
        if let Err(cause) = ffi::set_token(client, &token, &tokens.extensions) {
            let cause = format!("librdkafka refuses the OAuth token: {cause}");
            *self.last_error.lock() = Some((Instant::now(), cause));
        }
        *given = Some(token);
    }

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
fn log_line(syslog_level: i32, facility: &str, message: &str) {
    if syslog_level <= RDKafkaLogLevel::Warning as i32 && !matches!(facility, "FAIL" | "CONFWARN") {
        tracing::warn!(target: "librdkafka", facility, "{message}");
    } else {
        tracing::debug!(target: "librdkafka", facility, "{message}");
    }
}

/// Drains the logs and errors of a client that nothing else polls.
pub fn serve_events(client: &Arc<BaseConsumer<Context>>) -> Result<(), LogError> {
    let has_tokens = client.context().tokens.is_some();
    let interval = if has_tokens { TOKEN_CHECK_INTERVAL } else { Duration::from_secs(1) };
    let client = Arc::downgrade(client);
    let serve = move || {
        while let Some(client) = client.upgrade() {
            client.context().update_token(client.client());
            client.poll(interval);
        }
    };
    let thread = std::thread::Builder::new().name("kafka-events".to_owned()).spawn(serve);
    thread
        .map(drop)
        .map_err(|error| LogError::Unavailable(format!("cannot start a thread: {error}")))
}
