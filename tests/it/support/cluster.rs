//! A topic of a test's own on the Kafka cluster.

use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{PATIENCE, eventually};

const COMPACTED: [(&str, &str); 3] = [
    ("cleanup.policy", "compact,delete"),
    ("segment.ms", "1000"),
    ("min.cleanable.dirty.ratio", "0.001"),
];

pub fn brokers() -> String {
    std::env::var("WEIR_TEST_BROKERS")
        .expect("WEIR_TEST_BROKERS must name a Kafka cluster; scripts/test starts one")
}

pub fn client_config() -> ClientConfig {
    ClientConfig::new()
        .set("bootstrap.servers", brokers())
        .set("allow.auto.create.topics", "false")
        .clone()
}

pub struct Topic {
    pub name: String,
    admin: AdminClient<DefaultClientContext>,
}

impl Topic {
    /// Picks a name, and creates nothing yet.
    pub fn named() -> Self {
        let name = format!("weir-test-{}-{:016x}", std::process::id(), fastrand::u64(..));
        Self { name, admin: client_config().create().unwrap() }
    }

    pub async fn create(&self, partitions: u32) {
        self.create_with(partitions, &[("max.message.bytes", "33554432")]).await;
    }

    pub async fn create_with(&self, partitions: u32, settings: &[(&str, &str)]) {
        let topic = NewTopic::new(&self.name, partitions as i32, TopicReplication::Fixed(-1));
        let topic = settings
            .iter()
            .fold(topic.set("retention.ms", "-1"), |topic, (key, value)| topic.set(key, value));
        // An earlier topic of this name may still be on its way out.
        eventually("the topic is created", async || {
            self.admin.create_topics([&topic], &options()).await.unwrap()[0].is_ok()
        })
        .await;
        self.until_led(partitions).await;
    }

    /// With one partition, which the broker compacts as soon as it can.
    pub async fn create_compacted(&self) {
        self.create_with(1, &COMPACTED).await;
    }

    pub async fn start_compacting(&self) {
        let config = AlterConfig::new(ResourceSpecifier::Topic(&self.name));
        let config = COMPACTED
            .iter()
            .fold(config.set("retention.ms", "-1"), |config, (key, value)| config.set(key, value));
        self.admin.alter_configs([&config], &options()).await.unwrap().remove(0).unwrap();
    }

    pub async fn grow(&self, partitions: u32) {
        let growth = NewPartitions::new(&self.name, partitions as usize);
        self.admin.create_partitions([&growth], &options()).await.unwrap().remove(0).unwrap();
        self.until_led(partitions).await;
    }

    pub async fn delete(&self) {
        self.admin.delete_topics(&[&self.name], &options()).await.unwrap().remove(0).unwrap();
    }

    pub async fn delete_before(&self, partition: u32, offset: u64) {
        let mut cut = TopicPartitionList::new();
        cut.add_partition_offset(&self.name, partition as i32, Offset::Offset(offset as i64))
            .unwrap();
        self.admin.delete_records(&cut, &options()).await.unwrap().elements()[0].error().unwrap();
    }

    pub async fn produce(&self, producer: &FutureProducer, partition: u32, value: Option<&[u8]>) {
        let mut record = FutureRecord::<[u8], [u8]>::to(&self.name).partition(partition as i32);
        record.payload = value;
        producer.send(record, PATIENCE).await.unwrap();
    }

    /// `None` if there is no companion.
    pub async fn companion_setting(&self, key: &str) -> Option<String> {
        let name = self.companion_name();
        let config = self
            .admin
            .describe_configs([&ResourceSpecifier::Topic(&name)], &options())
            .await
            .unwrap()
            .remove(0);
        config.ok()?.get(key)?.value.clone()
    }

    /// Like any topic, it is deleted when this is dropped.
    pub fn companion(&self) -> Self {
        Self { name: self.companion_name(), admin: client_config().create().unwrap() }
    }

    fn companion_name(&self) -> String {
        format!("_weir.meta.{}", self.name)
    }

    async fn until_led(&self, partitions: u32) {
        let answers = |partition| {
            self.admin
                .inner()
                .fetch_watermarks(&self.name, partition, Duration::from_secs(1))
                .is_ok()
        };
        let is_led = async || {
            let metadata = self.admin.inner().fetch_metadata(Some(&self.name), PATIENCE).unwrap();
            metadata.topics()[0].partitions().len() == partitions as usize
                && (0..partitions as i32).all(answers)
        };
        eventually("every partition has a leader", is_led).await;
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let _ = pollster::block_on(
            self.admin.delete_topics(&[&self.name, &self.companion_name()], &options()),
        );
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}
