//! Answers about what a stream holds, from its sidecar's summaries.

mod events;
mod fields;
mod page;
mod range;
mod records;
mod similar;
mod stats;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

pub use self::events::{Paging, event, events};
pub use self::fields::fields;
pub use self::page::{Order, Page, Step};
pub use self::range::{AskedRange, cut};
pub use self::similar::similar;
pub use self::stats::{sources, stats};
use crate::feed::Feed;
use crate::history::{self, Ranges};
use crate::log::{Cut, LogError, TopicState};
use crate::sidecar::summary::Tallies;
use crate::sidecar::{Damage, Job, Progress, Reading, record_lag};

/// How long an answer waits for the sidecar, before it states its lag instead.
const PATIENCE: Duration = Duration::from_secs(2);

/// Bounds the threads and the memory that answers take.
static TURNS: Semaphore = Semaphore::const_new(4);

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
struct Survey {
    feed: Arc<Feed>,
    topic: Arc<TopicState>,
    progress: Arc<Progress>,
    stored: Reading,
}

impl Survey {
    /// Waits a moment for the tallies, and for one more job.
    async fn begin(feed: &Arc<Feed>, job: Option<Job>) -> Result<Self, LogError> {
        let (topic, sidecar) = (feed.describe().await?, &feed.sidecar);
        let (tally, began) = (Job::Tally(sidecar.source_field()), std::time::Instant::now());
        let mut progress = None;
        for job in job.iter().chain([&tally]) {
            progress = sidecar.reach(job, &topic, PATIENCE.saturating_sub(began.elapsed())).await;
        }
        let unready = || {
            LogError::Unavailable(format!("the summaries of \"{}\" are not open yet", feed.stream))
        };
        let progress = progress.ok_or_else(unready)?;
        Ok(Self { feed: feed.clone(), topic, stored: progress.read(), progress })
    }

    /// Runs work that reads the store, away from the network threads.
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Tallies) -> Result<T, Damage> + Send + 'static,
    ) -> Result<T, LogError> {
        let (turn, survey) = (TURNS.acquire().await, self.clone());
        let outcome = self.feed.sidecar.workshop.runtime.spawn_blocking(move || {
            let _turn = turn;
            let outcome = Tallies::open(&survey.progress.tally_job(), &survey.stored)
                .and_then(|tallies| work(&survey, &tallies));
            outcome.inspect_err(|damage| survey.feed.sidecar.report(damage, &survey.progress))
        });
        Ok(outcome.await.map_err(Damage::from)??)
    }
}

/// The cuts at which the ranges start and end.
fn cuts(ranges: &Ranges) -> (Cut, Cut) {
    (history::starts(ranges), history::ends(ranges))
}
