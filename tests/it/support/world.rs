//! A running weir with the stream `events`, and ways to change that stream on either log.

use std::path::Path;
use std::process::Command;

use rdkafka::producer::{FutureProducer, Producer};
use tempfile::TempDir;
use weir::log::embedded::EmbeddedLog;
use weir::log::{Log, NewRecord, Partition};

use super::cluster::{self, Topic};
use super::process::weir_command;
use super::transport::Transport;
use super::{Call, PATIENCE, Value, Weir, eventually, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Embedded,
    Kafka,
}

pub struct World {
    pub weir: Weir,
    pub topic: Option<Topic>,
    pub dir: TempDir,
    variables: Vec<(&'static str, &'static str)>,
}

impl World {
    pub async fn new(backend: Backend, partitions: u32) -> Self {
        Self::with(backend, partitions, &[]).await
    }

    pub async fn with(
        backend: Backend,
        partitions: u32,
        variables: &[(&'static str, &'static str)],
    ) -> Self {
        let topic = (backend == Backend::Kafka).then(Topic::named);
        if let Some(topic) = &topic {
            topic.create(partitions).await;
        }
        let dir = TempDir::new().unwrap();
        let weir = Weir::spawn(serve(dir.path(), topic.as_ref()).envs(variables.to_vec()));
        let world = Self { weir, topic, dir, variables: variables.to_vec() };
        if backend == Backend::Embedded {
            world.put(partitions).await;
        }
        world.weir.until_ready().await;
        world
    }

    /// Over a topic that the test has created.
    pub async fn on_topic(topic: Topic) -> Self {
        let dir = TempDir::new().unwrap();
        let weir = Weir::spawn(&mut serve(dir.path(), Some(&topic)));
        weir.until_ready().await;
        Self { weir, topic: Some(topic), dir, variables: Vec::new() }
    }

    /// With these lines of config for the stream.
    pub async fn configured(backend: Backend, partitions: u32, lines: &str) -> Self {
        let mut world = Self::new(backend, partitions).await;
        world.configure(&format!("[streams.events]\n{lines}")).await;
        world
    }

    /// Restarts with this config file.
    pub async fn configure(&mut self, text: &str) {
        let file = self.dir.path().join("weir.toml");
        std::fs::write(&file, text).unwrap();
        self.set("WEIR_CONFIG", file.display().to_string().leak());
        self.restart().await;
    }

    /// Replaces the file that [`Self::configure`] wrote, and returns what weir logs about it.
    pub async fn reload(&self, text: &str) -> String {
        std::fs::write(self.dir.path().join("weir.toml"), text).unwrap();
        self.weir.reload().await
    }

    /// Sets a variable for the next start.
    pub fn set(&mut self, name: &'static str, value: &'static str) {
        self.variables.push((name, value));
    }

    /// `kill -9`, and a new process on the same data.
    pub async fn restart(&mut self) {
        self.weir.kill();
        self.weir =
            Weir::spawn(serve(self.dir.path(), self.topic.as_ref()).envs(self.variables.clone()));
        self.weir.until_ready().await;
    }

    /// Kills this replica. Over Kafka, the one that takes its place starts with an empty disk.
    pub async fn fail_over(&mut self) {
        if self.topic.is_some() {
            let old = std::mem::replace(&mut self.dir, TempDir::new().unwrap());
            if let Ok(config) = std::fs::read_to_string(old.path().join("weir.toml")) {
                return self.configure(&config).await;
            }
        }
        self.restart().await;
    }

    /// SSE, as Wikimedia's clients ask for it.
    pub fn sse(&self, options: Value) -> Call {
        self.weir.call("POST", "/v2/events").body(options.to_string())
    }

    pub fn ndjson(&self, options: Value) -> Call {
        self.sse(options).header("accept", "application/x-ndjson")
    }

    /// SSE, as a browser's `EventSource` asks for it.
    pub fn browser(&self, query: &str) -> Call {
        self.weir.call("GET", &format!("/v2/events?{query}")).header("accept", "text/event-stream")
    }

    /// All the events up to now that these options select.
    pub async fn read(&self, mut options: Value) -> Vec<Value> {
        options["until"] = json!("now");
        self.ndjson(options).open().await.all_events().await
    }

    pub async fn publish(&self, query: &str, body: impl Into<Vec<u8>>) {
        let reply = self
            .weir
            .call("POST", &format!("/api/streams/events/events?{query}"))
            .body(body)
            .open()
            .await;
        assert!(reply.json().await["accepted"].is_u64());
    }

    /// Appends records that the publish route would refuse. The embedded log needs a restart.
    pub async fn append_raw(&mut self, partition: u32, values: &[&[u8]]) {
        if let Some(topic) = &self.topic {
            let producer = cluster::client_config().create().unwrap();
            for value in values {
                topic.produce(&producer, partition, Some(value)).await;
            }
            return;
        }
        self.append_raw_to_embedded("events", partition, values).await;
    }

    pub async fn append_raw_to_embedded(&mut self, topic: &str, partition: u32, values: &[&[u8]]) {
        self.weir.kill();
        let record = |value: &&[u8]| NewRecord::new(Partition(partition), 1, value.to_vec().into());
        EmbeddedLog::open(self.dir.path())
            .unwrap()
            .append(topic, &values.iter().map(record).collect::<Vec<_>>())
            .unwrap();
        let lock = std::fs::File::open(self.dir.path().join("log/lock")).unwrap();
        eventually("the log is closed", async || lock.try_lock().is_ok()).await;
        drop(lock);
        self.restart().await;
    }

    /// Leaves offsets that hold no event: on Kafka an aborted transaction, else a broken record.
    pub async fn make_holes(&mut self, partition: u32) {
        let Some(topic) = &self.topic else { return self.append_raw(partition, &[b"{"]).await };
        let producer: FutureProducer =
            cluster::client_config().set("transactional.id", &topic.name).create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        topic.produce(&producer, partition, Some(br#"{"aborted": true}"#)).await;
        producer.abort_transaction(PATIENCE).unwrap();
        let end = || {
            producer.client().fetch_watermarks(&topic.name, partition as i32, PATIENCE).unwrap().1
        };
        let mut last = -1;
        // The marker is written after the call returns.
        eventually("the transaction has ended", async || {
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            std::mem::replace(&mut last, end()) == last
        })
        .await;
    }

    pub async fn grow_and_wait(&self, partitions: u32) {
        self.grow(partitions).await;
        let is_seen = async || {
            let streams = self.weir.get("/api/streams").await;
            let is_grown =
                |stream: &Value| stream["end"].as_object().unwrap().len() == partitions as usize;
            streams.as_array().unwrap().iter().any(is_grown)
        };
        eventually("weir sees the new partitions", is_seen).await;
    }

    pub async fn expire(&self, partition: u32, before: u64) {
        match &self.topic {
            Some(topic) => topic.delete_before(partition, before).await,
            None => {
                let cut = json!({"before": {partition.to_string(): before}});
                self.weir
                    .call("DELETE", "/api/streams/events/events")
                    .body(cut.to_string())
                    .open()
                    .await;
            }
        }
    }

    pub async fn grow(&self, partitions: u32) {
        match &self.topic {
            Some(topic) => topic.grow(partitions).await,
            None => self.put(partitions).await,
        }
    }

    pub async fn recreate(&self, partitions: u32) {
        match &self.topic {
            Some(topic) => {
                topic.delete().await;
                topic.create(partitions).await;
                eventually("weir sees the new topic", async || {
                    self.sse(json!({"limit": 0})).send().await.status == 200
                })
                .await;
            }
            None => {
                self.weir.call("DELETE", "/api/streams/events").open().await;
                self.put(partitions).await;
            }
        }
    }

    async fn put(&self, partitions: u32) {
        self.weir
            .call("PUT", "/api/streams/events")
            .body(json!({"partitions": partitions}).to_string())
            .open()
            .await;
    }
}

pub fn serve(data_dir: &Path, topic: Option<&Topic>) -> Command {
    let mut command = weir_command();
    command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(data_dir);
    Transport::current().set_up_server(&mut command, data_dir);
    if let Some(topic) = topic {
        command.args([
            "--brokers",
            &cluster::brokers(),
            "--stream",
            &format!("events={}", topic.name),
        ]);
        // A broker that is busy with the other tests must not count as away.
        command.env("WEIR_KAFKA_ALLOW_PUBLISH", "true").env("WEIR_TIMEOUTS_LOOKUP", "30s");
    }
    command
}
