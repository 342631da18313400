//! Answers questions about a stream's contents from its sidecar's summaries and state.

mod current;
mod events;
mod fields;
mod page;
mod range;
mod raw_record;
mod records;
mod similar;
mod stats;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

pub use self::current::{LookUp, look_up};
pub use self::events::{PageRequest, event, events};
pub use self::fields::fields;
pub use self::page::{Page, PageOrder, PageStep};
pub use self::range::{RangeRequest, cut};
pub use self::raw_record::raw_record;
pub use self::similar::similar;
pub use self::stats::{sources, stats};
use crate::log::{Cut, LogError, OffsetRanges, TopicSnapshot};
use crate::sidecar::summary::Tallies;
use crate::sidecar::{Job, Progress, StoreError, StoreSnapshot, record_lag};
use crate::streams::Stream;

/// How long a request waits for the sidecar to catch up. After that, the answer reports the lag.
const SIDECAR_TIMEOUT: Duration = Duration::from_secs(2);

/// Limits concurrent blocking work, and so the threads and memory that requests use.
static PERMITS: Semaphore = Semaphore::const_new(4);

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("{0}")]
    NoEvent(String),
    #[error("{0}")]
    Invalid(String),
}

/// A stream's topic and its summaries, as one request sees them.
#[derive(Clone)]
struct StreamSummaries {
    stream: Arc<Stream>,
    topic: Arc<TopicSnapshot>,
    progress: Arc<Progress>,
    stored: StoreSnapshot,
    /// The ids of the jobs whose data the request reads.
    jobs: Vec<u64>,
}

impl StreamSummaries {
    /// Waits briefly for `job`, if one is given, and for the tallies, then takes a snapshot.
    async fn open(stream: &Arc<Stream>, job: Option<Job>) -> Result<Self, LogError> {
        let topic = stream.topic.refresh().await?;
        let sidecar = &stream.sidecar;
        let tally = Job::Tally(sidecar.source_field());
        let started = std::time::Instant::now();
        let mut progress = None;
        for job in job.iter().chain([&tally]) {
            progress = sidecar
                .wait_for_job(job, &topic, SIDECAR_TIMEOUT.saturating_sub(started.elapsed()))
                .await;
        }
        let not_ready = || {
            LogError::Unavailable(format!("the summaries of \"{}\" are not open yet", stream.name))
        };
        let progress = progress.ok_or_else(not_ready)?;
        let jobs = job.iter().chain([&progress.tally_job()]).map(Job::id).collect();
        Ok(Self { stream: stream.clone(), topic, stored: progress.read(), progress, jobs })
    }

    /// Runs work that reads the store, away from the network threads.
    async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Tallies) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, LogError> {
        let permit = PERMITS.acquire().await;
        let summaries = self.clone();
        let outcome = self.stream.sidecar.context.runtime.spawn_blocking(move || {
            let _permit = permit;
            let outcome = Tallies::open(&summaries.progress.tally_job(), &summaries.stored)
                .and_then(|tallies| work(&summaries, &tallies));
            outcome.inspect_err(|error| {
                summaries.stream.sidecar.report_store_error(
                    error,
                    &summaries.progress,
                    &summaries.jobs,
                )
            })
        });
        Ok(outcome.await.map_err(StoreError::from)??)
    }
}

/// The cuts at which the ranges start and end.
fn cuts(ranges: &OffsetRanges) -> (Cut, Cut) {
    (ranges.starts(), ranges.ends())
}
