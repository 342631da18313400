//! The version of a topic that a reader was opened for.

use std::sync::Arc;

use crate::log::{Epochs, LogError, Step, TopicId, TopicSnapshot};

/// A Kafka consumer may take minutes to notice a change in any of these, so it is never used for
/// two versions.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicVersion {
    pub topic: Arc<str>,
    pub id: TopicId,
    pub partitions: u32,
    pub epochs: Epochs,
}

impl TopicVersion {
    pub fn new(topic: &Arc<str>, snapshot: &TopicSnapshot) -> Self {
        Self {
            topic: topic.clone(),
            id: snapshot.id,
            partitions: snapshot.partitions.count(),
            epochs: snapshot.epochs.clone(),
        }
    }

    /// Refuses a record that a later leader wrote. That leader may have truncated the log, and put
    /// other records before the reader's position.
    #[inline]
    pub fn check_epoch(&self, step: &Step) -> Result<(), LogError> {
        if let Some(written_in) = step.record.and_then(|record| record.epoch)
            && self.epochs.get(step.partition).is_some_and(|known| written_in > known)
        {
            return Err(LogError::Changed(self.topic.to_string()));
        }
        Ok(())
    }
}
