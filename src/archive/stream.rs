//! One stream's archive: the latest version of its table that this replica has seen.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::error::{Result, causes};
use super::metrics::ArchiveMetrics;
use super::read::{Fetcher, TableVersion};
use super::shared::Shared;
use crate::log::{LogError, Offset, OffsetRanges, OffsetSet, Partition, Step, TopicId};
use crate::topic::{Archive, ArchivedOffsets, FirstRecord, RecordScanner, Topic, Wanted};

/// For this long after a failed load, callers get the same error instead of retrying.
const FAILURE_BACKOFF: Duration = Duration::from_secs(1);

pub struct StreamArchive {
    pub shared: Arc<Shared>,
    pub stream: String,
    pub topic: Arc<Topic>,
    pub scanner: Arc<RecordScanner>,
    pub metrics: ArchiveMetrics,
    pub stop: CancellationToken,
    pub last_error: Mutex<Option<String>>,
    version: Mutex<Option<Arc<TableVersion>>>,
    /// Locked during a load, so that only one runs at a time.
    last_load: tokio::sync::Mutex<Option<LastLoad>>,
}

struct LastLoad {
    topic: TopicId,
    /// Callers that arrived before this instant reuse the outcome.
    valid_until: Instant,
    outcome: Result<Arc<TableVersion>, LogError>,
}

impl StreamArchive {
    pub fn new(
        shared: Arc<Shared>,
        stream: &str,
        topic: Arc<Topic>,
        scanner: Arc<RecordScanner>,
    ) -> Self {
        Self {
            shared,
            stream: stream.to_owned(),
            topic,
            scanner,
            metrics: ArchiveMetrics::new(stream),
            stop: CancellationToken::new(),
            last_error: Mutex::default(),
            version: Mutex::default(),
            last_load: Default::default(),
        }
    }

    /// Loads the latest version of the table. Must run on the archive's runtime.
    pub async fn load(self: Arc<Self>, topic: TopicId) -> Result<Arc<TableVersion>, LogError> {
        let arrived = Instant::now();
        let mut last_load = self.last_load.lock().await;
        if let Some(last) = last_load.as_ref()
            && last.topic == topic
            && arrived < last.valid_until
        {
            return last.outcome.clone();
        }
        let began = Instant::now();
        let fetcher = self.fetcher();
        let outcome = TableVersion::load(
            &fetcher,
            &self.stream,
            &self.scanner.filter,
            topic,
            self.version(topic),
        )
        .await
        .map_err(|error| self.unavailable(&error));
        if let Ok(version) = &outcome {
            *self.version.lock() = Some(version.clone());
        }
        let valid_until = if outcome.is_ok() { began } else { Instant::now() + FAILURE_BACKOFF };
        last_load.insert(LastLoad { topic, valid_until, outcome }).outcome.clone()
    }

    pub fn fetcher(&self) -> Fetcher {
        Fetcher { shared: self.shared.clone(), read_bytes: self.metrics.read_bytes.clone() }
    }

    fn version(&self, topic: TopicId) -> Option<Arc<TableVersion>> {
        self.version.lock().clone().filter(|version| version.topic.matches(topic))
    }

    /// The load runs as its own task and continues if the caller gives up, because the first load
    /// of a large table is slow.
    async fn load_with_timeout(
        self: Arc<Self>,
        topic: TopicId,
    ) -> Result<Arc<TableVersion>, LogError> {
        let timeout = self.shared.config.timeouts.outage;
        let load = self.shared.runtime.spawn(self.clone().load(topic));
        match tokio::time::timeout(timeout.0, load).await {
            Ok(Ok(outcome)) => {
                let version = outcome?;
                version.ensure_readable().map_err(|error| self.unavailable(&error))?;
                Ok(version)
            }
            Ok(Err(error)) => Err(self.unavailable(&error.into())),
            Err(_) => Err(self.unavailable(&anyhow::anyhow!(
                "it did not answer within {timeout} (timeouts.outage)"
            ))),
        }
    }

    /// Runs `work` on the last known version. On failure, reloads the table and retries, because
    /// maintenance may have replaced that version's files. Blocks.
    fn with_version<T>(
        self: &Arc<Self>,
        topic: TopicId,
        mut work: impl FnMut(&TableVersion, &Fetcher) -> Result<T>,
    ) -> Result<T, LogError> {
        let mut version = self.version(topic);
        let mut failure = None;
        for _ in 0..3 {
            if let Some(version) = &version {
                match version.ensure_readable().and_then(|()| work(version, &self.fetcher())) {
                    Ok(result) => return Ok(result),
                    Err(error) => failure = Some(error),
                }
            }
            let fresh = self.shared.runtime.block_on(self.clone().load_with_timeout(topic))?;
            if version.as_ref().is_some_and(|tried| Arc::ptr_eq(tried, &fresh)) {
                break;
            }
            version = Some(fresh);
        }
        let failure = failure.unwrap_or_else(|| anyhow::anyhow!("the table keeps changing"));
        Err(failure.downcast().unwrap_or_else(|error| self.unavailable(&error)))
    }

    fn unavailable(&self, error: &anyhow::Error) -> LogError {
        LogError::Unavailable(format!(
            "the archive of \"{}\" is unavailable: {}",
            self.stream,
            causes(error)
        ))
    }
}

impl Archive for StreamArchive {
    fn known(&self, topic: TopicId) -> Option<Arc<ArchivedOffsets>> {
        self.version(topic).map(|version| version.archived.clone())
    }

    fn refresh(
        self: Arc<Self>,
        topic: TopicId,
    ) -> BoxFuture<'static, Result<Arc<ArchivedOffsets>, LogError>> {
        Box::pin(async move { Ok(self.load_with_timeout(topic).await?.archived.clone()) })
    }

    fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }

    fn read(
        self: Arc<Self>,
        topic: TopicId,
        mut ranges: OffsetRanges,
        wanted: &Wanted,
        sink: &mut dyn FnMut(Step) -> ControlFlow<()>,
    ) -> Result<(), LogError> {
        self.with_version(topic, |version, fetcher| {
            let archived = version.archived.within(&ranges);
            if let Some((&partition, range)) =
                ranges.iter().find(|(partition, _)| !archived.contains_key(partition))
            {
                return Err(LogError::OutOfRange {
                    topic: self.topic.name.to_string(),
                    partition,
                    offset: range.start,
                }
                .into());
            }
            ranges = archived;
            version.read(fetcher, &mut ranges, wanted, sink)
        })
    }

    fn first_at(
        self: Arc<Self>,
        topic: TopicId,
        partition: Partition,
        time_ms: i64,
        end: Offset,
    ) -> Result<Option<FirstRecord>, LogError> {
        self.with_version(topic, |version, fetcher| {
            version.first_at(fetcher, partition, time_ms, end)
        })
    }

    fn stamped(
        self: Arc<Self>,
        topic: TopicId,
        times_ms: Range<i64>,
    ) -> Result<BTreeMap<Partition, OffsetSet>, LogError> {
        self.with_version(topic, |version, fetcher| {
            version.offsets_in_time_range(fetcher, &times_ms)
        })
    }

    fn shut_down(&self) {
        self.stop.cancel();
        self.metrics.lag.set(0);
    }
}
