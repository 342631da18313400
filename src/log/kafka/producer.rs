//! Appends to Kafka and waits for every acknowledgement.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};

use super::client::{Context, Settings};
use crate::log::{LogError, NewRecord, TopicId};

type Receipts = mpsc::Sender<Result<(), KafkaError>>;

type Client = ThreadedProducer<Reporter>;

pub struct Producer {
    settings: Settings,
    client: Mutex<Option<Arc<Client>>>,
    /// Each topic's identity and partition count, as last seen.
    topics: Mutex<HashMap<String, (TopicId, u32)>>,
}

impl Producer {
    pub fn new(settings: Settings) -> Result<Self, LogError> {
        let producer = Self { settings, client: Mutex::default(), topics: Mutex::default() };
        producer.client()?;
        Ok(producer)
    }

    /// A client takes minutes to notice that a topic has grown or was recreated, so it is replaced.
    pub fn note(&self, topic: &str, id: TopicId, partitions: u32) {
        let earlier = self.topics.lock().insert(topic.to_owned(), (id, partitions));
        if earlier.is_some_and(|earlier| earlier != (id, partitions)) {
            self.discard_client();
        }
    }

    pub fn append(&self, topic: &str, records: &[NewRecord]) -> Result<(), LogError> {
        let (client, (receipts, outcomes)) = (self.client()?, mpsc::channel());
        let receipts = Arc::new(receipts);
        let mut failure =
            records.iter().try_for_each(|record| send(&client, topic, record, &receipts)).err();
        drop(receipts);

        let mut written = 0;
        for outcome in outcomes {
            match outcome {
                Ok(()) => written += 1,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if written == records.len() {
            return Ok(());
        }
        // An idempotent producer does not get over some errors.
        self.discard_client();
        let error = failure.unwrap_or(KafkaError::Canceled);
        let message = format!(
            "Kafka acknowledged only {written} of {} events for the topic \"{topic}\": {error}",
            records.len()
        );
        Err(match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::MessageSizeTooLarge) => {
                LogError::TooLarge(format!("{message}; raise the topic's max.message.bytes"))
            }
            Some(RDKafkaErrorCode::InvalidTimestamp | RDKafkaErrorCode::InvalidRecord) => {
                LogError::Refused(message)
            }
            _ => LogError::Unavailable(message),
        })
    }

    fn client(&self) -> Result<Arc<Client>, LogError> {
        match &mut *self.client.lock() {
            Some(client) => Ok(client.clone()),
            empty => Ok(empty
                .insert(Arc::new(self.settings.producer(Reporter(Context::default()))?))
                .clone()),
        }
    }

    fn discard_client(&self) {
        // Dropped after the lock is, since that blocks.
        let _client = self.client.lock().take();
    }
}

fn send(
    client: &Client,
    topic: &str,
    record: &NewRecord,
    receipts: &Arc<Receipts>,
) -> Result<(), KafkaError> {
    let mut message = BaseRecord::<[u8], [u8], _>::with_opaque_to(topic, receipts.clone())
        .partition(record.partition.0 as i32)
        .timestamp(record.timestamp_ms)
        .payload(&record.value);
    message.key = record.key.as_deref();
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
