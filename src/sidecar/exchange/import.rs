//! Takes other replicas' summaries, in place of reading the records again.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{EXCHANGE, Parcel, identity, note_key};
use crate::log::{Entry, Offset, Partition, TopicId, TopicState};
use crate::sidecar::catalog::SUMMARIES;
use crate::sidecar::pass::with_tracks;
use crate::sidecar::store::{FORMAT, Writes, key};
use crate::sidecar::tracks::Tracks;
use crate::sidecar::{Damage, Sidecar};

/// Moves the followers over all that the companion has summaries for.
pub async fn import(
    sidecar: &Arc<Sidecar>,
    tracks: &Arc<Mutex<Tracks>>,
    topic: &Arc<TopicState>,
) -> Result<(), Damage> {
    let Ok(Some(mut reader)) = sidecar.catalog.reader(SUMMARIES).await else { return Ok(()) };
    let (own, companion) = (format!("{}/", identity(sidecar, topic.id)), reader.companion);
    // What an earlier topic of this name has left is removed.
    let (this_topic, mut foreign) = (format!("{:016x}-", topic.id.0), BTreeSet::new());
    // Compaction reorders blocks, so they are sorted in the store first. After a failure, the
    // pass reads the records instead.
    while let Ok(Some(entries)) = reader.next().await {
        let (entries, others): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.key.starts_with(&own));
        for Entry { key, value, .. } in
            others.into_iter().filter(|entry| !entry.key.starts_with(&this_topic))
        {
            if value.is_some() {
                foreign.insert(key)
            } else {
                foreign.remove(&key)
            };
        }
        with_tracks(tracks, move |tracks| {
            let mut writes = tracks.space.write();
            entries.iter().try_for_each(|entry| stage(entry, companion, &mut writes))?;
            writes.commit()
        })
        .await?;
    }
    let topic =
        sidecar.sighting().filter(|seen| seen.id == topic.id).unwrap_or_else(|| topic.clone());
    with_tracks(tracks, move |tracks| adopt_staged(tracks, &topic)).await?;

    let sidecar = sidecar.clone();
    let tombstones =
        foreign.into_iter().map(|key| Entry { partition: SUMMARIES, key, value: None });
    let tombstones: Vec<_> = tombstones.collect();
    tokio::task::spawn_blocking(move || sidecar.catalog.send(&tombstones));
    Ok(())
}

fn stage(entry: &Entry, companion: TopicId, writes: &mut Writes) -> Result<(), Damage> {
    let job = entry.key.split('/').nth(1).and_then(|job| u64::from_str_radix(job, 16).ok());
    let bytes = entry.value.as_ref().and_then(|value| value.strip_prefix(&[FORMAT]));
    let (Some(job), Some(bytes)) = (job, bytes) else { return Ok(()) };
    let (partition, to) = match postcard::from_bytes(bytes) {
        Ok(Parcel::Block { partition, to, .. }) => {
            writes.save(note_key(companion, entry.key.as_bytes()), &(partition, to))?;
            (partition, to)
        }
        Ok(Parcel::Schema { .. }) => (Partition(0), Offset(0)),
        Err(_) => return Ok(()),
    };
    writes.put(
        key(EXCHANGE, b'i', &[&job.to_be_bytes(), &partition.0.to_be_bytes(), &to.0.to_be_bytes()]),
        bytes,
    );
    Ok(())
}

fn adopt_staged(tracks: &mut Tracks, topic: &TopicState) -> Result<(), Damage> {
    tracks.commit_all()?;
    let (mut writes, inbox) = (tracks.space.write(), key(EXCHANGE, b'i', &[]));
    let end = |partition| topic.kept(partition).map_or(Offset(0), |kept| kept.end);
    for pair in writes.before.prefix(&inbox) {
        let (key, bytes) = pair?;
        writes.remove(&key);
        let job = key[inbox.len()..].first_chunk().map_or(0, |job| u64::from_be_bytes(*job));
        let mut parcel = postcard::from_bytes(&bytes)?;
        match &mut parcel {
            Parcel::Block { partition, to, .. } if *to > end(*partition) => continue,
            Parcel::Block { .. } => {}
            Parcel::Schema { ends, .. } => {
                *ends = ends.map(|partition, to| end(partition).min(*to))
            }
        }
        tracks.adopt(job, &parcel)?;
    }
    writes.commit()
}
