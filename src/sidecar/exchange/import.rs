//! Imports other replicas' summaries, to avoid reading the records again.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{EXCHANGE_OWNER, identity, sent_marker_key};
use crate::log::{Entry, Offset, Partition, TopicId, TopicSnapshot};
use crate::sidecar::catalog::SUMMARIES_PARTITION;
use crate::sidecar::job_set::{JobSet, with_job_set};
use crate::sidecar::payload::Payload;
use crate::sidecar::store::{FORMAT, WriteBatch, key};
use crate::sidecar::{Sidecar, StoreError};

/// Advances the jobs over all the offsets that the metadata topic has summaries for.
pub async fn import(
    sidecar: &Arc<Sidecar>,
    job_set: &Arc<Mutex<JobSet>>,
    topic: &Arc<TopicSnapshot>,
) -> Result<(), StoreError> {
    let Ok(Some(mut reader)) = sidecar.catalog.reader(SUMMARIES_PARTITION).await else {
        return Ok(());
    };
    let own_prefix = format!("{}/", identity(sidecar, topic.id));
    let metadata_topic_id = reader.metadata_topic_id;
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
        with_job_set(job_set, move |job_set| {
            let mut writes = job_set.namespace.write();
            entries.iter().try_for_each(|entry| stage(entry, metadata_topic_id, &mut writes))?;
            writes.commit()
        })
        .await?;
    }
    let topic =
        sidecar.current_topic().filter(|seen| seen.id == topic.id).unwrap_or_else(|| topic.clone());
    with_job_set(job_set, move |job_set| import_staged(job_set, &topic)).await?;

    let sidecar = sidecar.clone();
    let tombstones = stale_keys.into_iter().map(|key| Entry {
        partition: SUMMARIES_PARTITION,
        key,
        value: None,
    });
    let tombstones: Vec<_> = tombstones.collect();
    tokio::task::spawn_blocking(move || sidecar.catalog.send(&tombstones));
    Ok(())
}

fn stage(
    entry: &Entry,
    metadata_topic_id: TopicId,
    writes: &mut WriteBatch,
) -> Result<(), StoreError> {
    let job = entry.key.split('/').nth(1).and_then(|job| u64::from_str_radix(job, 16).ok());
    let bytes = entry.value.as_ref().and_then(|value| value.strip_prefix(&[FORMAT]));
    let (Some(job), Some(bytes)) = (job, bytes) else { return Ok(()) };
    let (partition, to) = match postcard::from_bytes(bytes) {
        Ok(Payload::Block { partition, to, .. }) => {
            writes
                .save(sent_marker_key(metadata_topic_id, entry.key.as_bytes()), &(partition, to))?;
            (partition, to)
        }
        Ok(Payload::Schema { .. }) => (Partition(0), Offset(0)),
        Err(_) => return Ok(()),
    };
    writes.put(
        key(
            EXCHANGE_OWNER,
            b'i',
            &[&job.to_be_bytes(), &partition.0.to_be_bytes(), &to.0.to_be_bytes()],
        ),
        bytes,
    );
    Ok(())
}

fn import_staged(job_set: &mut JobSet, topic: &TopicSnapshot) -> Result<(), StoreError> {
    job_set.commit_all()?;
    let mut writes = job_set.namespace.write();
    let staging_prefix = key(EXCHANGE_OWNER, b'i', &[]);
    let end = |partition| topic.offsets(partition).map_or(Offset(0), |kept| kept.end);
    for pair in writes.before.prefix(&staging_prefix) {
        let (key, bytes) = pair?;
        writes.remove(&key);
        let job =
            key[staging_prefix.len()..].first_chunk().map_or(0, |job| u64::from_be_bytes(*job));
        let mut payload = postcard::from_bytes(&bytes)?;
        match &mut payload {
            Payload::Block { partition, to, .. } if *to > end(*partition) => continue,
            Payload::Block { .. } => {}
            Payload::Schema { ends, .. } => {
                *ends = ends.map(|partition, to| end(partition).min(*to))
            }
        }
        job_set.import_summary(job, &payload)?;
    }
    writes.commit()
}
