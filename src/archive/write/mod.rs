//! Copies a stream into its table in rounds. Each round copies up to the end offsets that the topic
//! had when the round began.
//!
//! Every replica runs this loop. A replica that finds a recent commit waits, and only one of two
//! concurrent commits can succeed, so the catalog is all the coordination they need.

mod batch;
mod columns;
mod commit;
mod evolution;
mod files;
mod row;
mod topic;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::batch::Batch;
use self::commit::CommitConflict;
use self::topic::{describe, describe_again};
use super::error::{Result, causes};
use super::stream::StreamArchive;
use crate::event::time::now_ms;
use crate::log::{LogError, Purpose, TopicSnapshot};
use crate::topic::{ArchivedOffsets, Pool};

/// How often a replica checks for commits of other replicas.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const MIN_BACKOFF: Duration = Duration::from_millis(250);

pub async fn run(archive: Arc<StreamArchive>) {
    let interval = archive.shared.config.archive.interval.0;
    let pool = Pool::new("archive", archive.shared.log.clone(), Purpose::Replay, 1);
    let max_backoff = (3 * POLL_INTERVAL).min(interval.max(MIN_BACKOFF));
    let mut backoff: Option<Duration> = None;
    let mut last_round = None;
    loop {
        let outcome = poll(&archive, &pool, &mut last_round).await;
        let failure = outcome.err().filter(|error| !error.is::<CommitConflict>());
        backoff = match (&failure, backoff) {
            (None, _) => None,
            (Some(_), None) => Some(MIN_BACKOFF),
            (Some(_), Some(last)) => Some((last * 2).min(max_backoff)),
        };
        // A missing topic is not an archive error, and the stream already reports it.
        let failure =
            failure.filter(|error| !matches!(error.downcast_ref(), Some(LogError::Missing(_))));
        report(&archive, failure.as_ref().map(causes));
        pool.clone().tidy().await;
        // Jitter keeps replicas that started together from repeating each other's work.
        let pause = backoff.unwrap_or(interval.min(POLL_INTERVAL));
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Updates the metrics, and runs a round if one is due. `last_round` is when this replica last
/// finished a round without error, even one with nothing to commit.
async fn poll(
    archive: &Arc<StreamArchive>,
    pool: &Arc<Pool>,
    last_round: &mut Option<Instant>,
) -> Result<()> {
    let interval = archive.shared.config.archive.interval.0;
    let topic = describe(archive).await?;
    let version = match archive.clone().load(topic.id).await {
        Ok(version) => version,
        Err(error) => {
            update_metrics(
                archive,
                &crate::topic::Archive::known(&**archive, topic.id).unwrap_or_default(),
                &topic,
            );
            return Err(error.into());
        }
    };
    update_metrics(archive, &version.archived, &topic);
    let is_recent = u128::from(now_ms().abs_diff(version.committed_ms)) < interval.as_millis();
    let has_failed = archive.last_error.lock().is_some();
    let has_just_run =
        version.committed_ms != 0 && last_round.is_some_and(|when| when.elapsed() < interval);
    if (is_recent || has_just_run) && !has_failed {
        return Ok(());
    }

    let _permit = archive.shared.writers.acquire().await?;
    let ends = topic.ranges();
    let mut topic = topic;
    loop {
        let table = archive.shared.catalog.find_or_create(&archive.stream, topic.id).await?;
        let outcome = Batch::new(archive.clone(), table, topic.clone())?.copy(pool, &ends).await;
        if let Err(error) = &outcome {
            let metrics = &archive.metrics;
            let counter =
                if error.is::<CommitConflict>() { &metrics.conflicts } else { &metrics.failed };
            counter.increment(1);
        }
        let has_more = outcome?;
        let version = archive.clone().load(topic.id).await?;
        topic = describe_again(archive, &topic).await?;
        update_metrics(archive, &version.archived, &topic);
        if !has_more {
            *last_round = Some(Instant::now());
            return Ok(());
        }
    }
}

fn update_metrics(archive: &StreamArchive, archived: &ArchivedOffsets, topic: &TopicSnapshot) {
    archive.metrics.lag.set(archived.lag(&topic.ranges()) as f64);
    archive.metrics.bytes.set(archived.bytes as f64);
    archive.metrics.files.set(archived.files as f64);
}

/// Stores the outcome of the last attempt, and logs when archiving fails or recovers.
fn report(archive: &StreamArchive, failure: Option<String>) {
    archive.metrics.up.set(u8::from(failure.is_none()));
    let previous = std::mem::replace(&mut *archive.last_error.lock(), failure.clone());
    match (previous, failure) {
        (None, Some(error)) => {
            tracing::warn!(stream = archive.stream, error, "cannot archive; weir keeps trying")
        }
        (Some(_), None) => tracing::info!(stream = archive.stream, "archiving works again"),
        _ => {}
    }
}
