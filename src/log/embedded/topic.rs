//! One embedded topic: appends, time lookups and the removal of old records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fjall::{AbstractTree, Keyspace, OwnedWriteBatch};
use parking_lot::{Condvar, MappedRwLockReadGuard, Mutex, MutexGuard};

use super::database::Database;
use super::format::{self, Bounds, Definition, Version};
use super::store::Store;
use crate::event::time::now_ms;
use crate::log::{
    Cut, LogError, NewRecord, Offset, Partition, PartitionState, PerPartition, TopicId,
    TopicSnapshot,
};

/// How many records one write removes, so that appends get their turn in between.
const PURGE_STEP: u64 = 10_000;
/// A smaller topic is not worth a compaction of its own.
const COMPACT_FROM_BYTES: u64 = 32 << 20;

pub struct Topic {
    pub name: String,
    pub store: Arc<Store>,
    pub lost: Vec<(Partition, Range<Offset>)>,
    /// Held across a write and its fsync, which readers of `state` must not wait for.
    writing: Mutex<()>,
    pub state: Mutex<State>,
    pub changed: Condvar,
    purged_since_compaction: AtomicU64,
}

/// Only ever shows what is durable.
pub struct State {
    definition: Definition,
    pub bounds: PerPartition<Bounds>,
    pub deleted: bool,
}

impl Topic {
    pub fn open(store: Arc<Store>, name: &str, definition: Definition) -> Result<Self, LogError> {
        let database = store.database()?;
        let state = State { definition, bounds: database.bounds(definition)?, deleted: false };
        let lost = database.lost(definition.id)?;
        drop(database);
        Ok(Self {
            name: name.to_owned(),
            store,
            lost,
            writing: Mutex::new(()),
            state: Mutex::new(state),
            changed: Condvar::new(),
            purged_since_compaction: AtomicU64::new(0),
        })
    }

    pub fn keyspace(&self, database: &Database) -> Result<Keyspace, LogError> {
        database.keyspace(self.definition().id).ok_or_else(|| LogError::Missing(self.name.clone()))
    }

    pub fn definition(&self) -> Definition {
        self.state.lock().definition
    }

    pub fn redefine(&self, definition: Definition) {
        let mut state = self.state.lock();
        state.definition = definition;
        state.bounds.grow(definition.partitions, Bounds::default);
    }

    pub fn describe(&self) -> TopicSnapshot {
        let state = self.state.lock();
        TopicSnapshot {
            id: TopicId(state.definition.id),
            first_partitions: state.definition.first_partitions,
            // This log has always given ids, so it need not tell.
            has_predecessor: false,
            epochs: Default::default(),
            partitions: state
                .bounds
                .map(|_, bounds| PartitionState::Online(bounds.start..bounds.end)),
        }
    }

    pub fn append(&self, records: &[NewRecord]) -> Result<(), LogError> {
        let mut write = self.write()?;
        if records.iter().any(format::is_whole_record) {
            format::require_version(
                &write.database.fjall,
                Version::WholeRecords,
                &mut write.batch,
            )?;
        }
        for record in records {
            let bounds = write.bounds(record.partition)?;
            let offset = bounds.end;
            let stamp = record.timestamp_ms.max(0) as u64;
            let is_greatest = stamp > bounds.greatest_stamp || offset == Offset(0);
            bounds.end = offset.next();
            bounds.greatest_stamp = bounds.greatest_stamp.max(stamp);
            if is_greatest {
                write.batch.insert(
                    &write.keyspace,
                    format::time_key(record.partition, stamp),
                    offset.0.to_be_bytes(),
                );
            }
            write.batch.insert(
                &write.keyspace,
                format::record_key(record.partition, offset),
                format::encode_record(record),
            );
        }
        write.commit()
    }

    pub fn offset_at(
        &self,
        partition: Partition,
        time_ms: i64,
    ) -> Result<Option<Offset>, LogError> {
        let bounds = self.bounds(partition)?;
        let database = self.store.database()?;
        let keyspace = self.keyspace(&database)?;
        let later = format::time_key(partition, time_ms.max(0) as u64)
            ..=format::time_key(partition, u64::MAX);
        let Some(entry) = keyspace.range(later).next() else { return Ok(None) };
        let first_ever = format::decode_offset(&entry.value()?)?;
        if first_ever >= bounds.start {
            return Ok((first_ever < bounds.end).then_some(first_ever));
        }
        // That one is deleted. If stamps are in order, the oldest record kept is the answer.
        let mut next = bounds.start;
        for entry in keyspace.range(
            format::record_key(partition, bounds.start)..format::record_key(partition, bounds.end),
        ) {
            let (key, stored) = entry.into_inner()?;
            let record = format::decode_record(&key, &stored)?;
            // The answer may also be among records that were lost.
            if self.is_lost(partition, next) {
                return Ok(Some(next));
            }
            if record.timestamp_ms >= time_ms {
                return Ok(Some(record.offset));
            }
            next = record.offset.next();
        }
        Ok((next < bounds.end && self.is_lost(partition, next)).then_some(next))
    }

    fn is_lost(&self, partition: Partition, offset: Offset) -> bool {
        self.lost.iter().any(|(other, lost)| *other == partition && lost.contains(&offset))
    }

    pub fn delete_before(&self, cut: &Cut) -> Result<(), LogError> {
        let mut write = self.write()?;
        for (&partition, &offset) in cut {
            let bounds = write.bounds(partition)?;
            if offset > bounds.end {
                let end = bounds.end;
                return Err(LogError::Refused(format!(
                    "before: offset {offset} is past the end of partition {partition}, which is {end}"
                )));
            }
            bounds.start = bounds.start.max(offset);
        }
        write.commit()
    }

    pub fn apply_retention(&self) -> Result<(), LogError> {
        let Some(retention_ms) = self.definition().retention_ms else { return Ok(()) };
        let oldest = now_ms() - retention_ms;
        let mut expired = Cut::new();
        let all = self.state.lock().bounds.clone();
        for (partition, bounds) in all.iter() {
            let first_kept = self.offset_at(partition, oldest)?.unwrap_or(bounds.end);
            if first_kept > bounds.start {
                expired.insert(partition, first_kept);
            }
        }
        self.delete_before(&expired)
    }

    /// Takes deleted records off the disk.
    pub fn reclaim(&self) -> Result<(), LogError> {
        let all = self.state.lock().bounds.clone();
        for (partition, bounds) in all.iter() {
            for _ in 0..bounds.purged.distance_to(bounds.start).div_ceil(PURGE_STEP) {
                self.purge_step(partition)?;
            }
        }
        // fjall frees space only as it compacts, which a quiet topic would never do.
        let kept: u64 =
            all.values().iter().map(|bounds| bounds.start.distance_to(bounds.end)).sum();
        if self.purged_since_compaction.load(Ordering::Relaxed) > kept / 2
            && self.with_keyspace(|_, keyspace| Ok(keyspace.disk_space()))? > COMPACT_FROM_BYTES
        {
            self.purged_since_compaction.store(0, Ordering::Relaxed);
            // The first pass finds which blob files are dead, and the second drops them.
            for _ in 0..2 {
                self.flush()?;
                self.with_keyspace(|_, keyspace| Ok(keyspace.major_compact()?))?;
            }
            self.flush()?;
        }
        Ok(())
    }

    /// fjall lets go of superseded files only when it flushes, and flushes only after a write.
    fn flush(&self) -> Result<(), LogError> {
        let mut write = self.write()?;
        write.bounds(Partition(0))?;
        write.commit()?;
        self.with_keyspace(|database, keyspace| {
            keyspace.rotate_memtable()?;
            self.wait_while(database, || keyspace.sealed_memtable_count() > 0)
        })
    }

    fn with_keyspace<T>(
        &self,
        call: impl FnOnce(&Database, &Keyspace) -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        let database = self.store.database()?;
        let keyspace = self.keyspace(&database)?;
        call(&database, &keyspace)
    }

    /// Waits for fjall's workers. Its own waits never end if a disk error has stopped them.
    fn wait_while(&self, database: &Database, is_busy: impl Fn() -> bool) -> Result<(), LogError> {
        while is_busy() {
            self.store.check_writable()?;
            database.check_writable().map_err(|error| self.store.fail(error))?;
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    fn purge_step(&self, partition: Partition) -> Result<(), LogError> {
        let mut write = self.write()?;
        let bounds = write.bounds(partition)?;
        let (from, to) = (bounds.purged, bounds.start.min(Offset(bounds.purged.0 + PURGE_STEP)));
        bounds.purged = to;
        for offset in from.0..to.0 {
            write.batch.remove(&write.keyspace, format::record_key(partition, Offset(offset)));
        }
        // The last entry before the start stays: it tells `offset_at` that its answer is deleted.
        let mut superseded = None;
        for entry in write
            .keyspace
            .range(format::time_key(partition, 0)..=format::time_key(partition, u64::MAX))
        {
            let (key, offset) = entry.into_inner()?;
            if format::decode_offset(&offset)? >= to {
                break;
            }
            if let Some(earlier) = superseded.replace(key) {
                write.batch.remove(&write.keyspace, earlier);
            }
        }
        self.purged_since_compaction.fetch_add(from.distance_to(to), Ordering::Relaxed);
        write.commit()
    }

    pub fn delete(&self) -> Result<(), LogError> {
        let _writing = self.writing.lock();
        self.store.delete(&self.name, self.definition().id)?;
        self.state.lock().deleted = true;
        self.changed.notify_all();
        Ok(())
    }

    pub fn bounds(&self, partition: Partition) -> Result<Bounds, LogError> {
        let state = self.state.lock();
        let last = state.bounds.count() - 1;
        let missing = || {
            LogError::Refused(format!(
                "partition {partition} does not exist; \"{}\" has 0 to {last}",
                self.name
            ))
        };
        state.bounds.get(partition).copied().ok_or_else(missing)
    }

    fn write(&self) -> Result<Write<'_>, LogError> {
        let turn = self.writing.lock();
        if self.state.lock().deleted {
            return Err(LogError::Missing(self.name.clone()));
        }
        let database = self.store.database()?;
        let keyspace = self.keyspace(&database)?;
        // A commit waits inside fjall from 4 sealed memtables or 30 runs on. Stay below those.
        self.wait_while(&database, || {
            keyspace.sealed_memtable_count() >= 2 || keyspace.tree.l0_run_count() >= 26
        })?;
        let batch = database.batch();
        let moved = BTreeMap::new();
        Ok(Write { topic: self, _turn: turn, batch, keyspace, database, moved })
    }
}

/// Entries and the bounds that cover them, which become durable and then visible together.
struct Write<'a> {
    topic: &'a Topic,
    _turn: MutexGuard<'a, ()>,
    batch: OwnedWriteBatch,
    keyspace: Keyspace,
    /// Declared after the handles above, so that it is dropped after them.
    database: MappedRwLockReadGuard<'a, Database>,
    moved: BTreeMap<Partition, Bounds>,
}

impl Write<'_> {
    fn bounds(&mut self, partition: Partition) -> Result<&mut Bounds, LogError> {
        use std::collections::btree_map::Entry;
        Ok(match self.moved.entry(partition) {
            Entry::Occupied(moved) => moved.into_mut(),
            Entry::Vacant(unmoved) => unmoved.insert(self.topic.bounds(partition)?),
        })
    }

    fn commit(mut self) -> Result<(), LogError> {
        for (&partition, bounds) in &self.moved {
            self.batch.insert(&self.keyspace, format::bounds_key(partition), bounds.encode());
        }
        self.topic.store.commit(&self.database, self.batch, &self.topic.name, &self.moved)?;
        let mut state = self.topic.state.lock();
        for (partition, bounds) in self.moved {
            state.bounds[partition] = bounds;
        }
        self.topic.changed.notify_all();
        Ok(())
    }
}
