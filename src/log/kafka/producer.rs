//! Appends to Kafka and waits for every acknowledgement.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};

use super::client::{self, Context, Settings};
use super::lookup::refusal;
use super::record_limit::DEFAULT_BATCH_BYTES;
use crate::log::{Headers, LogError, METADATA_RECORD_BYTES, Partition, TopicId};

type Receipts = mpsc::Sender<Result<(), KafkaError>>;

type Client = ThreadedProducer<Reporter>;

pub struct Message<'a> {
    pub partition: Partition,
    pub timestamp_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    pub value: Option<&'a [u8]>,
}

pub struct Producer {
    settings: Settings,
    defaults: Vec<(&'static str, String)>,
    /// By their `batch.size`, which librdkafka cannot set for each topic.
    clients: Mutex<HashMap<usize, Arc<Client>>>,
    /// Each topic's identity and partition count, as last seen.
    topics: Mutex<HashMap<String, (TopicId, u32)>>,
}

impl Producer {
    pub fn for_events(settings: Settings) -> Result<Self, LogError> {
        // The key may be as long as the event that it comes from.
        let largest = 2 * settings.record_bytes;
        let producer = Self::new(settings, largest, ("enable.idempotence", "true"));
        // Shows bad properties at start.
        producer.client(DEFAULT_BATCH_BYTES)?;
        Ok(producer)
    }

    /// Writing an entry twice does no harm, and idempotence would need rights of its own.
    pub fn for_metadata(settings: Settings) -> Self {
        Self::new(settings, METADATA_RECORD_BYTES, ("max.in.flight", "1"))
    }

    fn new(settings: Settings, largest: usize, ordering: (&'static str, &str)) -> Self {
        let defaults = vec![
            (ordering.0, ordering.1.to_owned()),
            ("linger.ms", "1".to_owned()),
            ("message.timeout.ms", "30000".to_owned()),
            ("message.max.bytes", (largest + 1024).clamp(1_000_000, 1_000_000_000).to_string()),
        ];
        Self { settings, defaults, clients: Mutex::default(), topics: Mutex::default() }
    }

    /// A client takes minutes to notice that a topic has grown or was recreated, so it is replaced.
    pub fn note(&self, topic: &str, id: TopicId, partitions: u32) {
        let earlier = self.topics.lock().insert(topic.to_owned(), (id, partitions));
        if earlier.is_some_and(|earlier| earlier != (id, partitions)) {
            self.discard_clients();
        }
    }

    pub fn send_all<'a>(
        &self,
        topic: &str,
        batch_bytes: usize,
        mut messages: impl ExactSizeIterator<Item = Message<'a>>,
    ) -> Result<(), LogError> {
        let client = self.client(batch_bytes)?;
        client.context().0.update_token(client.client());
        let (receipts, outcomes) = mpsc::channel();
        let receipts = Arc::new(receipts);
        let count = messages.len();
        let mut failure =
            messages.try_for_each(|message| send(&client, topic, &message, &receipts)).err();
        drop(receipts);

        let mut written = 0;
        for outcome in outcomes {
            match outcome {
                Ok(()) => written += 1,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if written == count {
            return Ok(());
        }
        // An idempotent producer does not get over some errors.
        self.discard_clients();
        let error = failure.unwrap_or(KafkaError::Canceled);
        let message = format!(
            "Kafka acknowledged only {written} of {count} events for the topic \"{topic}\": {error}"
        );
        Err(match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::MessageSizeTooLarge) => {
                LogError::TooLarge(format!("{message}; raise the topic's max.message.bytes"))
            }
            Some(RDKafkaErrorCode::InvalidTimestamp | RDKafkaErrorCode::InvalidRecord) => {
                LogError::Refused(message)
            }
            Some(code) if refusal(topic, code).is_some() => LogError::Denied(message),
            _ => LogError::Unavailable(message),
        })
    }

    fn client(&self, batch_bytes: usize) -> Result<Arc<Client>, LogError> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&batch_bytes) {
            return Ok(client.clone());
        }
        let defaults = [&self.defaults[..], &[("batch.size", batch_bytes.to_string())]].concat();
        let context = Reporter(self.settings.context());
        let client: Arc<Client> =
            Arc::new(client::create(&self.settings.config(&defaults), context)?);
        clients.insert(batch_bytes, client.clone());
        Ok(client)
    }

    fn discard_clients(&self) {
        // Dropped after the lock is, since that blocks.
        let _clients = std::mem::take(&mut *self.clients.lock());
    }
}

fn send(
    client: &Client,
    topic: &str,
    record: &Message,
    receipts: &Arc<Receipts>,
) -> Result<(), KafkaError> {
    let mut message = BaseRecord::<[u8], [u8], _>::with_opaque_to(topic, receipts.clone())
        .partition(record.partition.0 as i32);
    message.timestamp = record.timestamp_ms;
    message.key = record.key;
    message.payload = record.value;
    for (name, value) in record.headers.iter() {
        let header = Header { key: &String::from_utf8_lossy(name), value };
        message.headers =
            Some(message.headers.take().unwrap_or_else(OwnedHeaders::new).insert(header));
    }
    loop {
        match client.send(message) {
            Ok(()) => return Ok(()),
            // The queue drains, at the latest when its messages time out.
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), returned)) => {
                message = returned
            }
            Err((error, _)) => return Err(error),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

struct Reporter(Context);

impl ClientContext for Reporter {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = Arc<Receipts>;

    fn delivery(&self, result: &DeliveryResult<'_>, receipts: Arc<Receipts>) {
        // The caller listens until the last sender is gone.
        let _ = receipts.send(result.as_ref().map(drop).map_err(|(error, _)| error.clone()));
    }
}
