//! Fetches the state of the topic that is being archived.

use super::commit::CommitConflict;
use crate::archive::error::Result;
use crate::archive::stream::StreamArchive;
use crate::log::{LogError, TopicSnapshot};

pub async fn describe(archive: &StreamArchive) -> Result<TopicSnapshot, LogError> {
    Ok((*archive.topic.refresh().await?).clone())
}

/// Fails if the topic has been recreated since `earlier`.
pub async fn describe_again(
    archive: &StreamArchive,
    earlier: &TopicSnapshot,
) -> Result<TopicSnapshot> {
    let current = describe(archive).await?;
    if current.id != earlier.id {
        return Err(CommitConflict.into());
    }
    Ok(current)
}
