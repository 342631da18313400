//! Keeps a topic's companion in step with this replica, and removes it when the topic is gone.

use std::sync::Arc;
use std::time::Duration;

use super::exchange::Exporter;
use super::{Presence, Sidecar};
use crate::log::{self, LogError, TopicState};

const TICK: Duration = Duration::from_secs(1);

pub async fn run(sidecar: Arc<Sidecar>) {
    let (mut exporter, mut has_erased, mut failures) = (Exporter::default(), false, 0u64);
    loop {
        let presence = sidecar.presence.lock().clone();
        let outcome = match presence {
            Presence::Present(topic) => {
                has_erased = false;
                keep_up(&sidecar, &topic, &mut exporter).await
            }
            Presence::MissingSince(since)
                if !has_erased && since.elapsed() >= sidecar.workshop.config.sidecar.grace.0 =>
            {
                erase(&sidecar).await.inspect(|()| has_erased = true)
            }
            // The first look-up of the topic is usually under way.
            Presence::Unknown => {
                tokio::time::sleep(TICK / 10).await;
                continue;
            }
            Presence::MissingSince(_) => sidecar.catalog.follow_erasure().await,
        };
        failures = if outcome.is_ok() { 0 } else { failures + 1 };
        // A companion that was just made has no leader for a moment.
        if let (Err(error), 5) = (outcome, failures) {
            tracing::warn!(stream = sidecar.stream, %error, "cannot keep up the metadata topic; weir keeps trying");
        }
        tokio::time::sleep(TICK).await;
    }
}

async fn keep_up(
    sidecar: &Arc<Sidecar>,
    topic: &Arc<TopicState>,
    exporter: &mut Exporter,
) -> Result<(), LogError> {
    let Some(companion) = sidecar.catalog.establish().await? else { return Ok(()) };
    sidecar.record_first_partitions(topic).await?;
    exporter.export(sidecar, topic, companion).await
}

async fn erase(sidecar: &Arc<Sidecar>) -> Result<(), LogError> {
    if sidecar.catalog.erase().await? {
        tracing::info!(stream = sidecar.stream, "removed the metadata of a topic that is gone");
    }
    let sidecar = sidecar.clone();
    log::blocking(move || sidecar.workshop.erase(&sidecar.topic)).await
}
