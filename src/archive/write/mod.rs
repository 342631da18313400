//! Copies a stream into its table in rounds. Each round copies up to the end offsets that the topic
//! had when the round began.
//!
//! Every replica runs this loop. A replica that finds a recent commit waits, and only one of two
//! concurrent commits can succeed, so the catalog is all the coordination they need.

mod batch;
mod columns;
mod commit;
mod files;
mod growth;
mod row;
mod topic;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::batch::Batch;
use self::commit::Overtaken;
use self::topic::{describe, describe_again};
use super::error::{Result, causes};
use super::stream::StreamArchive;
use crate::event::time::now_ms;
use crate::history::{self, Holdings, Pool};
use crate::log::{LogError, Purpose, TopicState};

/// How often a replica checks for commits of other replicas.
const LOOK_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);

pub async fn run(archive: Arc<StreamArchive>) {
    let interval = archive.shared.config.archive.interval.0;
    let pool = Pool::new(archive.shared.log.clone(), Purpose::Replay, 1);
    let max_backoff = (3 * LOOK_INTERVAL).min(interval.max(FIRST_RETRY));
    let mut retry: Option<Duration> = None;
    let mut last_round = None;
    loop {
        let outcome = look(&archive, &pool, &mut last_round).await;
        let trouble = outcome.err().filter(|error| !error.is::<Overtaken>());
        retry = match (&trouble, retry) {
            (None, _) => None,
            (Some(_), None) => Some(FIRST_RETRY),
            (Some(_), Some(last)) => Some((last * 2).min(max_backoff)),
        };
        // A missing topic is not an archive error, and the stream already reports it.
        let trouble =
            trouble.filter(|error| !matches!(error.downcast_ref(), Some(LogError::Missing(_))));
        report(&archive, trouble.as_ref().map(causes));
        pool.clone().tidy().await;
        // Jitter keeps replicas that started together from repeating each other's work.
        let pause = retry.unwrap_or(interval.min(LOOK_INTERVAL));
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Updates the metrics, and runs a round if one is due. `last_round` is when this replica last
/// finished a round without error, even one with nothing to commit.
async fn look(
    archive: &Arc<StreamArchive>,
    pool: &Arc<Pool>,
    last_round: &mut Option<Instant>,
) -> Result<()> {
    let interval = archive.shared.config.archive.interval.0;
    let topic = describe(archive).await?;
    let version = match archive.clone().load(topic.id).await {
        Ok(version) => version,
        Err(error) => {
            measure(
                archive,
                &history::Archive::known(&**archive, topic.id).unwrap_or_default(),
                &topic,
            );
            return Err(error.into());
        }
    };
    measure(archive, &version.holdings, &topic);
    let is_recent = u128::from(now_ms().abs_diff(version.committed_ms)) < interval.as_millis();
    let has_failed = archive.trouble.lock().is_some();
    let has_just_looked =
        version.committed_ms != 0 && last_round.is_some_and(|when| when.elapsed() < interval);
    if (is_recent || has_just_looked) && !has_failed {
        return Ok(());
    }

    let _turn = archive.shared.writers.acquire().await?;
    let ends = history::kept(&topic);
    let mut topic = topic;
    loop {
        let table = archive.shared.catalog.find_or_create(&archive.stream, topic.id).await?;
        let outcome = Batch::new(archive.clone(), table, topic.clone())?.copy(pool, &ends).await;
        if let Err(error) = &outcome {
            let meters = &archive.meters;
            let counter = if error.is::<Overtaken>() { &meters.overtaken } else { &meters.failed };
            counter.increment(1);
        }
        let has_more = outcome?;
        let version = archive.clone().load(topic.id).await?;
        topic = describe_again(archive, &topic).await?;
        measure(archive, &version.holdings, &topic);
        if !has_more {
            *last_round = Some(Instant::now());
            return Ok(());
        }
    }
}

fn measure(archive: &StreamArchive, holdings: &Holdings, topic: &TopicState) {
    archive.meters.lag.set(holdings.lag(&history::kept(topic)) as f64);
    archive.meters.bytes.set(holdings.bytes as f64);
    archive.meters.files.set(holdings.files as f64);
}

/// Stores the outcome of the last attempt, and logs when archiving fails or recovers.
fn report(archive: &StreamArchive, trouble: Option<String>) {
    archive.meters.up.set(u8::from(trouble.is_none()));
    let previous = std::mem::replace(&mut *archive.trouble.lock(), trouble.clone());
    match (previous, trouble) {
        (None, Some(error)) => {
            tracing::warn!(stream = archive.stream, error, "cannot archive; weir keeps trying")
        }
        (Some(_), None) => tracing::info!(stream = archive.stream, "archiving works again"),
        _ => {}
    }
}
