//! What a job does with records. A processor receives every record once, in offset order.

use std::cell::OnceCell;

use super::error::StoreError;
use super::job::ProcessedRanges;
use super::payload::Payload;
use super::progress::Progress;
use super::store::WriteBatch;
use crate::event::{Event, Leaves};
use crate::log::{Partition, Record};

/// A record that is scanned once and passed to every processor.
pub struct ScannedRecord<'a> {
    pub partition: Partition,
    pub record: Record<'a>,
    /// The event without tags, or `None` if the record is no event.
    pub event: Option<&'a Event<'a>>,
    /// What stands for the record if it has no value.
    pub tombstone: Option<&'a Event<'a>>,
    leaves: OnceCell<Option<Leaves<'a>>>,
}

/// Computes one job's results from records.
pub trait Processor: Send {
    fn process(&mut self, item: &ScannedRecord);

    /// The memory that a commit would free.
    fn pending_bytes(&self) -> usize;

    /// Writes the results for the records between `from` and `to`, and deletes the results for
    /// offsets that have expired.
    fn commit(
        &mut self,
        from: &ProcessedRanges,
        to: &ProcessedRanges,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError>;

    /// Stores another replica's results instead of reading the records, and extends the processed
    /// ranges.
    fn import_summary(
        &mut self,
        _: &Payload,
        _: &mut ProcessedRanges,
        _: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        Ok(())
    }

    /// Adds to `Progress` what requests should get without reading the store.
    fn report_progress(&self, _: &mut Progress) {}
}

impl<'a> ScannedRecord<'a> {
    pub fn new(
        partition: Partition,
        record: Record<'a>,
        event: Option<&'a Event<'a>>,
        tombstone: Option<&'a Event<'a>>,
    ) -> Self {
        Self { partition, record, event, tombstone, leaves: OnceCell::new() }
    }

    pub fn leaves(&self) -> Option<&Leaves<'a>> {
        self.leaves.get_or_init(|| self.event.map(Leaves::of)).as_ref()
    }
}
