//! A weir without HTTP, which serves the scripted log's topic.

use std::ops::Range;
use std::sync::Arc;

use tempfile::TempDir;
use tokio::runtime::Handle;

use super::clock::{NEVER, TICK, in_time};
use crate::config::{Config, SkipConfig, Span, StreamConfig};
use crate::log::TopicSnapshot;
use crate::log::scripted::{ScriptedLog, TOPIC};
use crate::streams::{Stream, Streams};
use crate::topic::Archives;

pub struct Replica {
    pub log: ScriptedLog,
    pub stream: Arc<Stream>,
    _streams: Arc<Streams>,
    _folder: TempDir,
}

/// Settings with which weir never gives up on the log.
pub fn config() -> Config {
    let mut config = Config::default();
    config.timeouts.lookup = Span(NEVER);
    config.timeouts.outage = Span(NEVER);
    config.streams.get_mut().insert(TOPIC.to_owned(), StreamConfig::default());
    config
}

pub fn skipping(mut config: Config, partition: u32, offsets: Range<u64>) -> Config {
    let skip = SkipConfig { partition, from: offsets.start, to: offsets.end };
    config.streams.get_mut().get_mut(TOPIC).unwrap().skip.push(skip);
    config
}

impl Replica {
    /// Its tail starts at the log's end, so records that are there already need a replay.
    pub async fn start(log: &ScriptedLog, config: Config) -> Self {
        Self::open(log, config, TempDir::new().unwrap(), |_| None).await
    }

    /// Needs the real clock, since the archive has timeouts of its own.
    #[cfg(feature = "sql")]
    pub async fn with_archive(log: &ScriptedLog, mut config: Config) -> Self {
        let folder = TempDir::new().unwrap();
        config.archive.location = folder.path().join("archive").display().to_string();
        config.archive.interval = Span(TICK);
        Self::open(log, config, folder, |config| {
            let log = Arc::new(log.clone());
            Some(Box::new(crate::archive::Warehouse::open(config, log, Handle::current()).unwrap()))
        })
        .await
    }

    /// Looks the topic up now.
    pub async fn refresh(&self) -> Arc<TopicSnapshot> {
        // After an outage, the last error stands until the next lookup.
        in_time("a lookup", async {
            loop {
                match self.stream.topic.refresh().await {
                    Ok(snapshot) => return snapshot,
                    Err(_) => tokio::time::sleep(TICK).await,
                }
            }
        })
        .await
    }

    async fn open(
        log: &ScriptedLog,
        mut config: Config,
        folder: TempDir,
        open_archives: impl FnOnce(Arc<Config>) -> Option<Box<dyn Archives>>,
    ) -> Self {
        config.data_dir = folder.path().to_owned();
        let config = Arc::new(config);
        let archives = open_archives(config.clone());
        let streams =
            Streams::open(config, Arc::new(log.clone()), Handle::current(), None, archives)
                .unwrap();
        let stream = streams.get(TOPIC).unwrap();
        let replica = Self { log: log.clone(), stream, _streams: streams, _folder: folder };
        replica.refresh().await;
        replica
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.stream.shut_down();
        self.stream.topic.shut_down();
    }
}
