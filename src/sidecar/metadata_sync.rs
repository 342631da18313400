//! Keeps a topic's metadata topic in sync with this replica, and deletes it when the topic is gone.

use std::sync::Arc;
use std::time::Duration;

use super::Sidecar;
use super::exchange::Exporter;
use crate::log::{self, LogError, TopicSnapshot};

const SYNC_INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(sidecar: Arc<Sidecar>) {
    let mut exporter = Exporter::default();
    let mut has_erased = false;
    let mut failures = 0u64;
    loop {
        let status = sidecar.reader.topic.status();
        let outcome = match (status.error, status.live) {
            (None, Some(live)) => {
                has_erased = false;
                sync(&sidecar, &live.snapshot, &mut exporter).await
            }
            (Some((LogError::Missing(_), since)), _) => {
                if !has_erased && since.elapsed() >= sidecar.context.config.sidecar.grace.0 {
                    let outcome = erase(&sidecar).await;
                    has_erased = outcome.is_ok();
                    outcome
                } else {
                    sidecar.catalog.notice_deletion().await
                }
            }
            // The log has not answered, so the topic may or may not exist.
            _ => {
                tokio::time::sleep(SYNC_INTERVAL / 10).await;
                continue;
            }
        };
        failures = if outcome.is_ok() { 0 } else { failures + 1 };
        // A new metadata topic has no leader for a moment, so the first failures are not logged.
        if let Err(error) = outcome
            && failures == 5
        {
            tracing::warn!(stream = sidecar.stream, %error, "cannot keep up the metadata topic; weir keeps trying");
        }
        tokio::time::sleep(SYNC_INTERVAL).await;
        sidecar.reader.topic.wait_while_quiet().await;
    }
}

async fn sync(
    sidecar: &Arc<Sidecar>,
    topic: &Arc<TopicSnapshot>,
    exporter: &mut Exporter,
) -> Result<(), LogError> {
    let Some(metadata_topic_id) = sidecar.catalog.ensure_topic().await? else { return Ok(()) };
    sidecar.record_first_partitions(topic).await?;
    exporter.export(sidecar, topic, metadata_topic_id).await
}

async fn erase(sidecar: &Arc<Sidecar>) -> Result<(), LogError> {
    if sidecar.catalog.erase().await? {
        tracing::info!(stream = sidecar.stream, "removed the metadata of a topic that is gone");
    }
    let sidecar = sidecar.clone();
    log::blocking(move || sidecar.context.erase(&sidecar.topic)).await
}
