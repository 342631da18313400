//! Fetches the state of the topic that is being archived.

use super::commit::CommitConflict;
use crate::archive::error::Result;
use crate::archive::stream::StreamArchive;
use crate::log::{self, LogError, TopicState};

pub async fn describe(archive: &StreamArchive) -> Result<TopicState, LogError> {
    let log = archive.shared.log.clone();
    let topic = archive.topic.clone();
    log::blocking(move || log.describe(&topic)).await
}

/// Fails if the topic has been recreated since `earlier`.
pub async fn describe_again(archive: &StreamArchive, earlier: &TopicState) -> Result<TopicState> {
    let current = describe(archive).await?;
    if current.id != earlier.id {
        return Err(CommitConflict.into());
    }
    Ok(current)
}
