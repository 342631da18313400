//! Checks that the log still has the records that were copied from it.

use std::sync::Arc;

use super::commit::CommitConflict;
use crate::archive::error::Result;
use crate::archive::properties::TableProgress;
use crate::log::{Cut, TopicId, TopicSnapshot};
use crate::topic::Topic;

/// The topic as it is now. Fails if it has been recreated.
pub async fn refresh_same_topic(topic: &Topic, id: TopicId) -> Result<Arc<TopicSnapshot>> {
    let current = topic.refresh().await?;
    if current.id != id {
        return Err(CommitConflict.into());
    }
    Ok(current)
}

/// Where the log was truncated below what has been copied. An offline partition cannot tell. It keeps its
/// epoch in the table, and so is checked when it is back.
pub async fn truncations(
    topic: &Topic,
    snapshot: &TopicSnapshot,
    progress: &TableProgress,
) -> Result<Cut> {
    let mut ends = epoch_ends(topic, snapshot, progress).await?;
    ends.retain(|partition, end| {
        progress.partitions.get(*partition).is_some_and(|copied| Some(*end) < copied.end())
    });
    Ok(ends)
}

/// Where the table's epochs have ended, in the partitions that are online.
pub async fn epoch_ends(
    topic: &Topic,
    snapshot: &TopicSnapshot,
    progress: &TableProgress,
) -> Result<Cut> {
    Ok(topic.epoch_ends(snapshot, &snapshot.online_only(&progress.epochs())).await?)
}
