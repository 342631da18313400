//! The job that discovers a topic's fields and their types.

use std::sync::Arc;

use super::discovered::Discovered;
use super::error::StoreError;
use super::payload::Payload;
use super::processor::{Processor, ScannedRecord};
use super::store::{StoreSnapshot, WriteBatch, key};
use super::{ProcessedRanges, Progress};

const SCHEMA: u8 = b's';
const DECLARED: u8 = b'd';

pub struct Discovery {
    id: u64,
    found: Discovered,
    committed: Arc<Discovered>,
}

impl Discovery {
    pub fn load(id: u64, stored: &StoreSnapshot) -> Result<Self, StoreError> {
        let mut found: Discovered = stored.load(&key(id, SCHEMA, &[]))?;
        found
            .decode_declared(stored.get(&key(id, DECLARED, &[]))?.as_deref().unwrap_or_default())?;
        Ok(Self { id, committed: Arc::new(found.clone()), found })
    }

    fn save(&mut self, writes: &mut WriteBatch) -> Result<(), StoreError> {
        self.committed = Arc::new(self.found.clone());
        writes.put(key(self.id, DECLARED, &[]), &self.found.encode_declared()?);
        writes.save(key(self.id, SCHEMA, &[]), &self.found)
    }
}

impl Processor for Discovery {
    fn process(&mut self, item: &ScannedRecord) {
        self.found.records += 1;
        self.found.bytes += item.record.value_bytes() as u64;
        if let Some(event) = item.event {
            self.found.schema.observe(event);
            self.found.schema.declared.observe(item.record.declared);
        }
    }

    fn pending_bytes(&self) -> usize {
        0
    }

    fn commit(
        &mut self,
        _: &ProcessedRanges,
        _: &ProcessedRanges,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        self.save(writes)
    }

    fn import_summary(
        &mut self,
        payload: &Payload,
        processed: &mut ProcessedRanges,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let Payload::Schema { ends, discovered } = payload else { return Ok(()) };
        self.found.schema.merge(discovered.schema.clone());
        if self.found.records < discovered.records {
            self.found.records = discovered.records;
            self.found.bytes = discovered.bytes;
        }
        for (partition, covered) in processed.iter_mut() {
            covered.end = ends.get(partition).map_or(covered.end, |end| covered.end.max(*end));
        }
        self.save(writes)
    }

    fn report_progress(&self, progress: &mut Progress) {
        progress.discovered = self.committed.clone();
    }
}
