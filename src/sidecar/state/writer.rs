//! The processor that stores and links the entries.

use std::collections::HashMap;
use std::sync::Arc;

use super::entry::{
    Entry, Head, KeyId, Link, collection_id, collection_key, entry_key, head_key, offset_in,
    purged_key, tombstones_key,
};
use crate::articles::Collection;
use crate::event::{Event, StateKey};
use crate::log::{Offset, Partition, PerPartition};
use crate::sidecar::processor::{Processor, ScannedRecord};
use crate::sidecar::store::WriteBatch;
use crate::sidecar::{ProcessedRanges, StoreError};

/// About what one event takes while it waits, and in the batch that commits it.
const PENDING_BYTES: usize = 1024;
/// A commit deletes up to this many more expired entries than it adds, which bounds its memory.
const PURGE_STEP: usize = 20_000;

pub struct StateWriter {
    job: u64,
    key: Arc<StateKey>,
    pending: Vec<(Partition, Offset, Entry)>,
    collections: HashMap<u64, Collection>,
    has_new_tombstones: bool,
}

impl StateWriter {
    pub fn new(job: u64, key: Arc<StateKey>) -> Self {
        Self {
            job,
            key,
            pending: Vec::new(),
            collections: HashMap::new(),
            has_new_tombstones: false,
        }
    }

    fn link(&mut self, event: &Event, timestamp_ms: i64) -> Option<Link> {
        let kafka_key = event.envelope.key_text().map(|text| KeyId::of_kafka_key(&text));
        let change = self.key.change(event)?;
        let key = if event.is_tombstone() && !self.key.is_in_envelope() {
            // It lacks the key's members, and ends whichever current event has its Kafka key.
            self.has_new_tombstones |= kafka_key.is_some();
            kafka_key?
        } else {
            KeyId::of(&self.key.members(event)?)
        };
        Some(Link {
            key,
            change,
            kafka_key,
            order_ms: timestamp_ms,
            previous: None,
            rival: None,
            superseded_at: None,
            is_contested: false,
        })
    }

    /// Makes the entry the last of its key in its partition.
    ///
    /// With the versions 9, 4 and 7 in that order, 4 and 7 each get 9 as their rival, and 7
    /// supersedes 4. A later 10 follows the rivals and supersedes both 7 and 9. Stale versions are
    /// kept track of because one becomes current if its rival expires.
    fn append(
        &self,
        head: &mut Head,
        (partition, offset, mut entry): (Partition, Offset, Entry),
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let Some(link) = &mut entry.link else { return Ok(()) };
        if let [(other, last_offset, last)] = &mut head[..]
            && *other != partition
        {
            self.contest(*other, *last_offset, last, writes)?;
        }
        let own = head.iter().position(|(other, ..)| *other == partition);
        let mut earlier = own.map(|index| head.swap_remove(index)).map(|(_, at, last)| (at, last));
        link.is_contested = !head.is_empty();
        link.previous = earlier.as_ref().map(|(at, _)| *at);

        while let Some((at, mut candidate)) = earlier.take()
            && let Some(other) = &mut candidate.link
        {
            link.order_ms = link.order_ms.max(other.order_ms);
            if link.has_lower_version_than(other) {
                link.rival = Some(at);
                link.is_contested = true;
                break;
            }
            if other.is_reset() && !link.is_reset() {
                link.rival = Some(at);
            }
            if let Some(rival) = other.rival {
                earlier = self.load(partition, rival, writes)?.map(|entry| (rival, entry));
            }
            if other.is_update() && other.superseded_at.is_none() {
                other.superseded_at = Some(offset);
                writes.save(entry_key(self.job, partition, at), &candidate)?;
            }
        }
        writes.save(entry_key(self.job, partition, offset), &entry)?;
        head.push((partition, offset, entry));
        Ok(())
    }

    /// For a key that appears in a second partition: marks its events that can still be current.
    fn contest(
        &self,
        partition: Partition,
        offset: Offset,
        last: &mut Entry,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let mut rival = last.link.as_ref().and_then(|link| link.rival);
        if let Some(link) = &mut last.link {
            link.is_contested = true;
        }
        writes.save(entry_key(self.job, partition, offset), last)?;
        while let Some(at) = rival.take()
            && let Some(mut entry) = self.load(partition, at, writes)?
            && let Some(link) = &mut entry.link
        {
            rival = link.rival;
            link.is_contested = true;
            writes.save(entry_key(self.job, partition, at), &entry)?;
        }
        Ok(())
    }

    /// `None` if it has expired.
    fn load(
        &self,
        partition: Partition,
        offset: Offset,
        writes: &WriteBatch,
    ) -> Result<Option<Entry>, StoreError> {
        writes.load(&entry_key(self.job, partition, offset))
    }

    /// Deletes up to `budget` entries that have expired, and the heads that end with them.
    fn purge(
        &self,
        processed: &ProcessedRanges,
        mut budget: usize,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let before: PerPartition<Offset> = writes.before.load(&purged_key(self.job))?;
        let mut purged = before.clone();
        for (partition, kept) in processed.iter() {
            let from = *purged.entry(partition);
            if from >= kept.start {
                continue;
            }
            purged[partition] = kept.start;
            let keys =
                entry_key(self.job, partition, from)..entry_key(self.job, partition, kept.start);
            for pair in writes.before.range(keys) {
                let (key, value) = pair?;
                let offset = offset_in(&key)?;
                if budget == 0 {
                    purged[partition] = offset;
                    break;
                }
                budget -= 1;
                writes.remove(&key);
                if let Some(link) = postcard::from_bytes::<Entry>(&value)?.link
                    && link.superseded_at.is_none()
                {
                    self.remove_from_head(link.key, partition, offset, writes)?;
                }
            }
        }
        if purged != before {
            writes.save(purged_key(self.job), &purged)?;
        }
        Ok(())
    }

    fn remove_from_head(
        &self,
        id: KeyId,
        partition: Partition,
        offset: Offset,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let key = head_key(self.job, id);
        let mut head: Head = writes.load(&key)?.unwrap_or_default();
        head.retain(|(other, last, _)| (*other, *last) != (partition, offset));
        if head.is_empty() {
            writes.remove(&key);
            return Ok(());
        }
        writes.save(key, &head)
    }
}

impl Processor for StateWriter {
    fn process(&mut self, item: &ScannedRecord) {
        let Some(event) = item.event.or(item.tombstone) else { return };
        let link = self.link(event, item.record.timestamp_ms);
        let mut entry = Entry { collection: 0, line_bytes: 0, link };
        if self.key.is_of_articles
            && let Some(collection) = Collection::of(event)
        {
            entry.collection = collection_id(&collection.identifier());
            entry.line_bytes = event.max_tagged_length() as u32;
            self.collections
                .entry(entry.collection)
                .or_insert_with(|| collection.clone())
                .merge(collection);
        }
        if entry.link.is_some() || entry.collection != 0 {
            self.pending.push((item.partition, item.record.offset, entry));
        }
    }

    fn pending_bytes(&self) -> usize {
        self.pending.len() * PENDING_BYTES
    }

    fn commit(
        &mut self,
        _: &ProcessedRanges,
        to: &ProcessedRanges,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let mut pending = std::mem::take(&mut self.pending);
        self.purge(to, PURGE_STEP + pending.len(), writes)?;
        pending.retain(|(partition, offset, _)| *offset >= to[*partition].start);
        // The sort is stable, so each key's events stay in order.
        let key_of = |(.., entry): &(_, _, Entry)| entry.link.as_ref().map(|link| link.key);
        pending.sort_by_key(key_of);
        for events in pending.chunk_by(|left, right| key_of(left) == key_of(right)) {
            let Some(id) = key_of(&events[0]) else {
                for (partition, offset, entry) in events {
                    writes.save(entry_key(self.job, *partition, *offset), entry)?;
                }
                continue;
            };
            let mut head: Head = writes.load(&head_key(self.job, id))?.unwrap_or_default();
            for event in events {
                self.append(&mut head, event.clone(), writes)?;
            }
            writes.save(head_key(self.job, id), &head)?;
        }
        for (id, mut collection) in std::mem::take(&mut self.collections) {
            if let Some(stored) = writes.load(&collection_key(self.job, id))? {
                collection.merge(stored);
            }
            writes.save(collection_key(self.job, id), &collection)?;
        }
        if std::mem::take(&mut self.has_new_tombstones) {
            writes.put(tombstones_key(self.job), &[]);
        }
        Ok(())
    }
}
