//! Remembers where past leader epochs ended, so that the brokers are asked once for each election
//! however many readers need to know.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::log::{
    self, ByPartition, Cut, Epoch, Epochs, Log, LogError, Offset, Partition, TopicId, TopicSnapshot,
};

/// For each partition.
const MAX_ANSWERS: usize = 64;

#[derive(Default)]
pub struct EpochHistory {
    answers: Mutex<ByPartition<VecDeque<Answer>>>,
    /// Held while the brokers are asked.
    asking: tokio::sync::Mutex<()>,
}

struct Answer {
    topic: TopicId,
    asked: Epoch,
    /// The epoch of the leader that answered.
    leader: Epoch,
    /// `None` if it could not tell.
    end: Option<Offset>,
}

impl EpochHistory {
    /// See [`Topic::epoch_ends`](super::Topic::epoch_ends).
    pub async fn ends(
        &self,
        log: &Arc<dyn Log>,
        topic: &Arc<str>,
        snapshot: &TopicSnapshot,
        epochs: &Epochs,
    ) -> Result<Cut, LogError> {
        let (ends, unknown) = self.recall(snapshot, epochs);
        if unknown.is_empty() {
            return Ok(ends);
        }
        let _asking = self.asking.lock().await;
        let (ends, unknown) = self.recall(snapshot, epochs);
        if unknown.is_empty() {
            return Ok(ends);
        }
        for (partition, _) in &unknown {
            snapshot.offsets(*partition)?;
        }
        let (log, name, wanted) = (log.clone(), topic.clone(), unknown.clone());
        let id = snapshot.id;
        let ask = move || {
            let found = log.epoch_ends(&name, &wanted)?;
            // The brokers are asked by name, so the answer may be about a recreated topic.
            if log.describe(&name)?.continues(id) {
                Ok(found)
            } else {
                Err(LogError::Changed(name.to_string()))
            }
        };
        let found = log::blocking(ask).await?;

        for (partition, asked) in unknown {
            let mut answers = self.answers.lock();
            let answers = answers.entry(partition).or_default();
            // An earlier leader may have known of a truncation that this one does not: the epoch may
            // have expired since, or this may be an old leader that is back with its own records.
            let end = found.get(&partition).map(|found| {
                let truncations = answers
                    .iter()
                    .filter(|earlier| earlier.topic == snapshot.id && earlier.asked >= found.epoch);
                truncations.filter_map(|earlier| earlier.end).fold(found.offset, Offset::min)
            });
            if end.is_none() {
                tracing::warn!(
                    topic = &**topic,
                    partition = partition.0,
                    "the new leader cannot tell whether it has lost records"
                );
            }
            if answers.len() == MAX_ANSWERS {
                answers.pop_front();
            }
            let leader = snapshot.epochs.get(partition).unwrap_or(asked);
            answers.push_back(Answer { topic: snapshot.id, asked, leader, end });
        }
        Ok(self.recall(snapshot, epochs).0)
    }

    /// The ends that are known, and the epochs that must be asked for.
    fn recall(&self, snapshot: &TopicSnapshot, epochs: &Epochs) -> (Cut, Vec<(Partition, Epoch)>) {
        let answers = self.answers.lock();
        let mut ends = Cut::new();
        let mut unknown = Vec::new();
        for (partition, epoch) in epochs.older_than(&snapshot.epochs) {
            let known = answers.get(&partition).into_iter().flatten().find(|answer| {
                answer.topic == snapshot.id
                    && answer.asked == epoch
                    && Some(answer.leader) == snapshot.epochs.get(partition)
            });
            match known {
                Some(answer) => ends.extend(answer.end.map(|end| (partition, end))),
                None => unknown.push((partition, epoch)),
            }
        }
        (ends, unknown)
    }
}
