//! Imports other replicas' summaries, to avoid reading the records again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{EXCHANGE_OWNER, identity, sent_marker_key};
use crate::log::{ByPartition, Entry, Epoch, Epochs, Offset, Partition, TopicId, TopicSnapshot};
use crate::sidecar::catalog::SUMMARIES_PARTITION;
use crate::sidecar::job_set::{JobSet, with_job_set};
use crate::sidecar::payload::Payload;
use crate::sidecar::store::{WriteBatch, key};
use crate::sidecar::{Sidecar, StoreError};
use crate::topic::Topic;

/// Each costs a request to the brokers. Summaries from a partition's later epochs are not imported.
const MAX_EPOCHS: usize = 256;

/// Summaries that wait in the store for their import.
pub struct Staged {
    metadata_topic_id: TopicId,
    /// The leader epochs in which they were made.
    epochs: EpochSets,
}

type EpochSets = BTreeMap<Partition, BTreeSet<Epoch>>;
type EpochEnds = BTreeMap<(Partition, Epoch), Offset>;

/// Copies this sidecar's summaries from the metadata topic to the store. `None` if there is no
/// metadata topic.
pub async fn stage(
    sidecar: &Arc<Sidecar>,
    job_set: &Arc<Mutex<JobSet>>,
    topic: &TopicSnapshot,
) -> Result<Option<Staged>, StoreError> {
    let Ok(Some(mut reader)) = sidecar.catalog.reader(SUMMARIES_PARTITION).await else {
        return Ok(None);
    };
    // An import that was cut short may have left some.
    with_job_set(job_set, |job_set| {
        let mut writes = job_set.namespace.write();
        writes.remove_range(key(EXCHANGE_OWNER, b'i', &[])..key(EXCHANGE_OWNER, b'i' + 1, &[]))?;
        writes.commit()
    })
    .await?;
    let own_prefix = format!("{}/", identity(sidecar, topic.id));
    let mut staged =
        Staged { metadata_topic_id: reader.metadata_topic_id, epochs: EpochSets::new() };
    // Summaries of an earlier topic with the same name are deleted.
    let topic_prefix = format!("{:016x}-", topic.id.0);
    let mut stale_keys = BTreeSet::new();
    // Compaction reorders blocks, so they are staged in the store, which sorts them. If the read
    // fails, the indexer reads the records instead.
    while let Ok(Some(entries)) = reader.next().await {
        let (entries, others): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.key.starts_with(&own_prefix));
        for Entry { key, value, .. } in
            others.into_iter().filter(|entry| !entry.key.starts_with(&topic_prefix))
        {
            if value.is_some() {
                stale_keys.insert(key)
            } else {
                stale_keys.remove(&key)
            };
        }
        let count = topic.partitions.count();
        staged = with_job_set(job_set, move |job_set| {
            let mut writes = job_set.namespace.write();
            for entry in &entries {
                staged.add(entry, count, &mut writes)?;
            }
            writes.commit()?;
            Ok(staged)
        })
        .await?;
    }

    let sidecar = sidecar.clone();
    let tombstones = stale_keys.into_iter().map(|key| Entry {
        partition: SUMMARIES_PARTITION,
        key,
        value: None,
    });
    let tombstones: Vec<_> = tombstones.collect();
    tokio::task::spawn_blocking(move || sidecar.catalog.send(&tombstones));
    Ok(Some(staged))
}

impl Staged {
    /// Advances the jobs over the offsets that have summaries, unless the log has lost those records.
    pub async fn import(
        self,
        sidecar: &Sidecar,
        job_set: &Arc<Mutex<JobSet>>,
        topic: &Arc<TopicSnapshot>,
    ) -> Result<(), StoreError> {
        let ends = self.epoch_ends(&sidecar.reader.topic, topic).await;
        let topic = topic.clone();
        with_job_set(job_set, move |job_set| self.import_into(job_set, &topic, &ends)).await
    }

    fn add(
        &mut self,
        entry: &Entry,
        partitions: u32,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let job = entry.key.split('/').nth(1).and_then(|job| u64::from_str_radix(job, 16).ok());
        let (Some(job), Some(value)) = (job, entry.value.as_deref()) else { return Ok(()) };
        let Some((payload, epochs)) = Payload::decode(value) else { return Ok(()) };
        for (partition, _) in payload.ends() {
            if partition.0 < partitions {
                self.epochs.entry(partition).or_default().insert(epoch_of(&epochs, partition));
            }
        }
        let (partition, to) = match payload {
            Payload::Block { partition, to, .. } => (partition, to),
            Payload::Schema { .. } => (Partition(0), Offset(0)),
        };
        let parts: [&[u8]; 3] =
            [&job.to_be_bytes(), &partition.0.to_be_bytes(), &to.0.to_be_bytes()];
        writes.save(key(EXCHANGE_OWNER, b'i', &parts), &(job, &entry.key, value))
    }

    /// The ends of the past epochs, as far as the brokers can tell.
    async fn epoch_ends(&self, topic: &Topic, snapshot: &TopicSnapshot) -> EpochEnds {
        let mut ends = EpochEnds::new();
        // A request can name only one epoch for each partition.
        for round in 0..MAX_EPOCHS {
            let mut asked = Epochs::default();
            for (&partition, epochs) in &self.epochs {
                if snapshot.offsets(partition).is_ok() {
                    asked.set(partition, epochs.iter().nth(round).copied());
                }
            }
            if asked == Epochs::default() {
                break;
            }
            let Ok(found) = topic.epoch_ends(snapshot, &asked).await else { break };
            for (partition, epoch) in asked.iter() {
                ends.extend(found.get(&partition).map(|end| ((partition, epoch), *end)));
            }
        }
        ends
    }

    fn import_into(
        &self,
        job_set: &mut JobSet,
        topic: &TopicSnapshot,
        epoch_ends: &EpochEnds,
    ) -> Result<(), StoreError> {
        job_set.commit_all()?;
        let mut writes = job_set.namespace.write();
        let in_log = |partition| topic.offsets(partition).cloned().unwrap_or_default();
        for pair in writes.before.prefix(&key(EXCHANGE_OWNER, b'i', &[])) {
            let (key, bytes) = pair?;
            writes.remove(&key);
            let (job, name, value): (u64, &str, &[u8]) = postcard::from_bytes(&bytes)?;
            let Some((mut payload, epochs)) = Payload::decode(value) else { continue };
            let is_intact = is_intact(&payload, &epochs, topic, epoch_ends);
            match &mut payload {
                Payload::Block { partition, to, .. } => {
                    // A block without a marker is overwritten once this replica has made its own.
                    // An expired one needs a marker to be deleted.
                    if is_intact || *to <= in_log(*partition).start {
                        let marker = sent_marker_key(self.metadata_topic_id, name.as_bytes());
                        writes.save(marker, &(*partition, *to))?;
                    }
                    if *to > in_log(*partition).end {
                        continue;
                    }
                }
                Payload::Schema { ends, .. } => {
                    *ends = ends.map(|partition, to| in_log(partition).end.min(*to));
                }
            }
            if is_intact {
                job_set.import_summary(job, &payload)?;
            }
        }
        writes.commit()
    }
}

/// Earlier releases stored no epochs, so their summaries may be as old as the first.
fn epoch_of(epochs: &ByPartition<Epoch>, partition: Partition) -> Epoch {
    epochs.get(&partition).copied().unwrap_or(Epoch(0))
}

/// Whether it is known that no election has removed records that the summary describes.
fn is_intact(
    payload: &Payload,
    epochs: &ByPartition<Epoch>,
    topic: &TopicSnapshot,
    epoch_ends: &EpochEnds,
) -> bool {
    payload.ends().into_iter().all(|(partition, to)| {
        let made_in = epoch_of(epochs, partition);
        match topic.epochs.get(partition) {
            _ if topic.offsets(partition).is_err() => false,
            Some(current) if current != made_in => {
                epoch_ends.get(&(partition, made_in)).is_some_and(|end| to <= *end)
            }
            _ => true,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::PartitionState;

    #[test]
    fn a_summary_is_intact_only_up_to_the_end_of_its_epoch() {
        let partition = Partition(0);
        // Epoch 1 was cut to 10, and the log has regrown to 90 in epoch 3.
        let topic = TopicSnapshot {
            id: TopicId(1),
            first_partitions: 1,
            has_predecessor: false,
            partitions: [PartitionState::Online(Offset(0)..Offset(90))].into_iter().collect(),
            epochs: [(partition, Epoch(3))].into_iter().collect(),
        };
        let epoch_ends =
            [((partition, Epoch(0)), Offset(4)), ((partition, Epoch(1)), Offset(10))].into();
        let cases = [
            (Some(1), 10, true),
            (Some(1), 60, false),
            (Some(2), 5, false),
            (Some(3), 90, true),
            (Some(4), 5, false),
            (None, 4, true),
            (None, 5, false),
        ];
        for (epoch, to, expected) in cases {
            let epochs = epoch.map(|epoch| (partition, Epoch(epoch))).into_iter().collect();
            let block =
                Payload::Block { partition, from: Offset(0), to: Offset(to), body: Vec::new() };
            let ends = [Offset(to)].into_iter().collect();
            let schema = Payload::Schema { ends, discovered: Default::default() };
            for payload in [block, schema] {
                assert_eq!(
                    is_intact(&payload, &epochs, &topic, &epoch_ends),
                    expected,
                    "{epoch:?} {to}"
                );
            }
        }
    }
}
