//! Topics for weir to serve.

use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

/// As many as Wikimedia's article topic has.
pub const PARTITIONS: u32 = 50;
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Topic {
    pub name: String,
    partitions: u32,
    admin: AdminClient<DefaultClientContext>,
    producer: BaseProducer,
}

pub fn client_config(brokers: &str) -> ClientConfig {
    ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("allow.auto.create.topics", "false")
        .clone()
}

impl Topic {
    pub fn create(brokers: &str, linger_ms: u32) -> Result<Self> {
        Self::with_partitions(brokers, linger_ms, PARTITIONS)
    }

    pub fn with_partitions(brokers: &str, linger_ms: u32, partitions: u32) -> Result<Self> {
        let name = format!("weir-bench-{:016x}", fastrand::u64(..));
        let admin: AdminClient<_> = client_config(brokers).create()?;
        let topic = NewTopic::new(&name, partitions as i32, TopicReplication::Fixed(1))
            .set("max.message.bytes", "30000000")
            .set("retention.ms", "-1");
        pollster::block_on(admin.create_topics([&topic], &AdminOptions::new()))?
            .remove(0)
            .map_err(|(_, code)| anyhow!(code))?;
        let is_led = |partition| {
            admin.inner().fetch_watermarks(&name, partition, Duration::from_secs(1)).is_ok()
        };
        anyhow::ensure!(
            (0..600).any(|_| (0..partitions as i32).all(is_led) || pause()),
            "the topic has no leaders"
        );

        let mut config = client_config(brokers);
        config
            .set("linger.ms", linger_ms.to_string())
            .set("message.max.bytes", "30000000")
            .set("queue.buffering.max.kbytes", "65536");
        let producer: BaseProducer = config.create()?;
        producer.client().fetch_metadata(Some(&name), TIMEOUT)?;
        Ok(Self { name, partitions, admin, producer })
    }

    /// Spreads events over the partitions in turn. Whoever reads them checks that all arrived.
    pub fn send(&self, number: u32, event: &[u8], timestamp_ms: Option<i64>) -> Result<()> {
        self.send_keyed(number, None, event, timestamp_ms)
    }

    pub fn send_keyed(
        &self,
        number: u32,
        key: Option<&str>,
        event: &[u8],
        timestamp_ms: Option<i64>,
    ) -> Result<()> {
        let mut record =
            BaseRecord::to(&self.name).partition((number % self.partitions) as i32).payload(event);
        (record.key, record.timestamp) = (key, timestamp_ms);
        while let Err((error, returned)) = self.producer.send(record) {
            anyhow::ensure!(
                error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull),
                error
            );
            self.producer.poll(Duration::from_millis(1));
            record = returned;
        }
        self.producer.poll(Duration::ZERO);
        Ok(())
    }

    pub fn delete_metadata_topic(&self) {
        let name = format!("_weir.meta.{}", self.name);
        let _ = pollster::block_on(self.admin.delete_topics(&[&name], &AdminOptions::new()));
    }

    /// In every partition.
    pub fn delete_before(&self, offset: Offset) -> Result<()> {
        let mut ends = TopicPartitionList::new();
        for partition in 0..self.partitions as i32 {
            ends.add_partition_offset(&self.name, partition, offset)?;
        }
        let outcome = pollster::block_on(
            self.admin.delete_records(&ends, &AdminOptions::new().operation_timeout(Some(TIMEOUT))),
        )?;
        Ok(outcome.elements().iter().try_for_each(|partition| partition.error())?)
    }

    pub fn flush(&self) -> Result<()> {
        Ok(self.producer.flush(TIMEOUT)?)
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        self.delete_metadata_topic();
        let _ = pollster::block_on(self.admin.delete_topics(&[&self.name], &AdminOptions::new()));
    }
}

fn pause() -> bool {
    std::thread::sleep(Duration::from_millis(50));
    false
}
