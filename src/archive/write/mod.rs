//! Copies a stream in rounds, each up to the ends that the topic had when the round began.
//!
//! Every replica does this. One that finds a recent commit waits, and of two that run at once
//! only one can commit, so they need no coordination beyond the catalog.

mod batch;
mod columns;
mod commit;
mod files;
mod growth;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::batch::Batch;
use self::commit::Overtaken;
use super::stream::StreamArchive;
use super::{Result, causes};
use crate::event::time::now_ms;
use crate::history::{self, Holdings, Pool};
use crate::log::{self, LogError, Purpose, TopicState};

/// How often a replica looks for what others have committed.
const LOOK_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);

pub async fn run(archive: Arc<StreamArchive>) {
    let interval = archive.shared.config.archive.interval.0;
    let pool = Pool::new(archive.shared.log.clone(), Purpose::Replay, 1);
    let (mut retry, mut last_round) = (None::<Duration>, None);
    loop {
        let outcome = look(&archive, &pool, &mut last_round).await;
        let trouble = outcome.err().filter(|error| !error.is::<Overtaken>());
        retry = trouble.as_ref().map(|_| {
            retry.map_or(FIRST_RETRY, |last| {
                (last * 2).min(3 * LOOK_INTERVAL).min(interval.max(FIRST_RETRY))
            })
        });
        // A topic that is missing says nothing about the archive, and its stream reports it.
        let trouble =
            trouble.filter(|error| !matches!(error.downcast_ref(), Some(LogError::Missing(_))));
        report(&archive, trouble.as_ref().map(causes));
        pool.clone().tidy().await;
        // Uneven, so that replicas that started together do not keep doing the same work.
        let pause = retry.unwrap_or(interval.min(LOOK_INTERVAL));
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// `last_round` is when a round of this replica last found nothing to commit, or ended well.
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
    let (ends, mut topic) = (history::kept(&topic), topic);
    loop {
        let table = archive.shared.catalog.find_or_create(&archive.stream, topic.id).await?;
        let outcome = Batch::new(archive.clone(), table, topic.clone())?.copy(pool, &ends).await;
        if let Err(error) = &outcome {
            let meters = &archive.meters;
            if error.is::<Overtaken>() { &meters.overtaken } else { &meters.failed }.increment(1);
        }
        let (has_more, version) = (outcome?, archive.clone().load(topic.id).await?);
        topic = describe_again(archive, &topic).await?;
        measure(archive, &version.holdings, &topic);
        if !has_more {
            *last_round = Some(Instant::now());
            return Ok(());
        }
    }
}

async fn describe(archive: &StreamArchive) -> Result<TopicState, LogError> {
    let (log, topic) = (archive.shared.log.clone(), archive.topic.clone());
    log::blocking(move || log.describe(&topic)).await
}

/// Fails if the topic has been recreated since.
async fn describe_again(archive: &StreamArchive, earlier: &TopicState) -> Result<TopicState> {
    Ok(Some(describe(archive).await?).filter(|now| now.id == earlier.id).ok_or(Overtaken)?)
}

fn measure(archive: &StreamArchive, holdings: &Holdings, topic: &TopicState) {
    archive.meters.lag.set(holdings.lag(&history::kept(topic)) as f64);
    archive.meters.bytes.set(holdings.bytes as f64);
    archive.meters.files.set(holdings.files as f64);
}

fn report(archive: &StreamArchive, trouble: Option<String>) {
    archive.meters.up.set(u8::from(trouble.is_none()));
    match (std::mem::replace(&mut *archive.trouble.lock(), trouble.clone()), trouble) {
        (None, Some(error)) => {
            tracing::warn!(stream = archive.stream, error, "cannot archive; weir keeps trying")
        }
        (Some(_), None) => tracing::info!(stream = archive.stream, "archiving works again"),
        _ => {}
    }
}
