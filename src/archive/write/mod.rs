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
mod log_checks;
mod names;
mod planner;
mod row;
mod schedule;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use self::batch::Batch;
use self::commit::CommitConflict;
use self::log_checks::{refresh_same_topic, truncations};
use self::schedule::Schedule;
use super::error::{Result, causes};
use super::stream::StreamArchive;
use crate::log::{Cut, LogError, Purpose, TopicSnapshot};
use crate::topic::{Archive, ArchivedOffsets, LiveTopic, Pool, Tail};

/// How often a replica checks for commits of other replicas.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// How long a round waits for the tail to put its records into the block cache.
const TAIL_WAIT: Duration = Duration::from_secs(5);
const MIN_BACKOFF: Duration = Duration::from_millis(250);

pub async fn run(archive: Arc<StreamArchive>) {
    let interval = archive.shared.config.archive.interval.0;
    let pool = Pool::new("archive", archive.shared.log.clone(), Purpose::Replay, 1);
    let backoff = ExponentialBuilder::new()
        .with_min_delay(MIN_BACKOFF)
        .with_max_delay((3 * POLL_INTERVAL).min(interval.max(MIN_BACKOFF)))
        .without_max_times();
    let mut delays = backoff.build();
    let mut schedule = Schedule::new(&archive.shared.config);
    loop {
        let outcome = poll(&archive, &pool, &mut schedule).await;
        let failure = outcome.err().filter(|error| !error.is::<CommitConflict>());
        let pause = if failure.is_some() {
            delays.next().unwrap_or(POLL_INTERVAL)
        } else {
            delays = backoff.build();
            interval.min(POLL_INTERVAL)
        };
        // A missing topic is not an archive error, and the stream already reports it.
        let failure =
            failure.filter(|error| !matches!(error.downcast_ref(), Some(LogError::Missing(_))));
        report(&archive, failure.as_ref().map(causes));
        pool.clone().tidy().await;
        // Jitter keeps replicas that started together from repeating each other's work.
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Updates the metrics, and runs a round if one is due.
async fn poll(
    archive: &Arc<StreamArchive>,
    pool: &Arc<Pool>,
    schedule: &mut Schedule,
) -> Result<()> {
    let LiveTopic { snapshot, tail } = archive.topic.refresh_live().await?;
    let loaded = archive.clone().load(snapshot.id).await;
    update_metrics(archive, &archive.known(snapshot.id).unwrap_or_default(), &snapshot);
    let version = loaded?;
    schedule.observe(&tail, version.progress.committed_ms);
    let has_failed = archive.last_error.lock().is_some();
    let is_truncated = !truncations(&archive.topic, &snapshot, &version.progress).await?.is_empty();
    if !(schedule.is_due() || has_failed || is_truncated) {
        return Ok(());
    }

    let ends = snapshot.ranges().ends();
    let _ = tokio::time::timeout(TAIL_WAIT, wait_for_tail(&tail, &ends)).await;
    let _permit = archive.shared.writers.acquire().await?;
    loop {
        let table = archive.shared.catalog.find_or_create(&archive.stream, snapshot.id).await?;
        // After the table, so that it is not older than what another replica has committed.
        let current = refresh_same_topic(&archive.topic, snapshot.id).await?;
        let outcome = Batch::new(archive.clone(), table, current.clone())?.copy(pool, &ends).await;
        if let Err(error) = &outcome {
            let metrics = &archive.metrics;
            let counter =
                if error.is::<CommitConflict>() { &metrics.conflicts } else { &metrics.failed };
            counter.increment(1);
        }
        let has_more = outcome?;
        let version = archive.clone().load(snapshot.id).await?;
        update_metrics(
            archive,
            &version.archived,
            &archive.topic.last_snapshot().unwrap_or(current),
        );
        if !has_more {
            schedule.finish_round(version.progress.committed_ms);
            return Ok(());
        }
    }
}

/// A tail that is still connecting or catching up is about to fetch the same records.
async fn wait_for_tail(tail: &Tail, ends: &Cut) {
    loop {
        let advanced = tail.advanced.notified();
        let is_behind =
            tail.head().iter().any(|(partition, head)| Some(head) < ends.get(partition));
        if !is_behind || tail.closed().is_some() {
            return;
        }
        advanced.await;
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
