//! Why a call to the log failed.

use std::ops::Range;

use super::position::{Cut, Offset, Partition};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LogError {
    #[error("the topic \"{0}\" does not exist")]
    Missing(String),
    /// A temporary error, with its cause.
    #[error("{0}")]
    Unavailable(String),
    #[error("partition {partition} of the topic \"{topic}\" no longer has offset {offset}")]
    OutOfRange { topic: String, partition: Partition, offset: Offset },
    /// The reader's position must be checked against a newer snapshot before it reads on.
    #[error("the topic \"{0}\" was recreated or got a new leader while it was read")]
    Changed(String),
    /// An unclean leader election removed offsets that were asked for. Other records may have
    /// those offsets now.
    #[error("the topic \"{topic}\" has lost records and continues from {}", serde_json::json!(.to))]
    Truncated { topic: String, to: Cut },
    #[error(transparent)]
    Unreadable(#[from] UnreadableRange),
    /// weir's credentials do not allow it.
    #[error("{0}")]
    Denied(String),
    /// The caller's mistake.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    TooLarge(String),
}

/// Offsets that the log has but cannot serve, such as a batch that fails its CRC check.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "partition {partition} of the topic \"{topic}\" cannot be read from offset {from} to before {to}: {cause}; to go on without these records, set skip = [{{ partition = {partition}, from = {from}, to = {to} }}] for the stream",
    from = .offsets.start,
    to = .offsets.end
)]
pub struct UnreadableRange {
    pub topic: String,
    pub partition: Partition,
    pub offsets: Range<Offset>,
    pub cause: String,
}

impl LogError {
    pub fn no_leader(partition: Partition) -> Self {
        Self::Unavailable(format!(
            "partition {partition} has no leader that answers, so its offsets cannot be looked up"
        ))
    }

    /// For a reader, which knows only the offset at which it failed.
    pub fn unreadable(topic: &str, partition: Partition, offset: Offset, cause: String) -> Self {
        let offsets = offset..offset.next();
        UnreadableRange { topic: topic.to_owned(), partition, offsets, cause }.into()
    }
}
