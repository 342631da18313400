//! The indexer's jobs. Each has a processor that receives every record once, in offset order.

use std::cell::OnceCell;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::discovery::Discovery;
use super::exchange::Payload;
use super::index::{Builder, Definition};
use super::store::{StoreError, StoreSnapshot, WriteBatch, key};
use super::summary::{Levels, Profile, Tally};
use super::{Progress, SidecarContext};
use crate::event::{Event, Leaves, Path};
use crate::log::{Offset, Partition, PerPartition, Record};

/// For each partition, the offsets that a job's results reflect.
pub type ProcessedRanges = PerPartition<Range<Offset>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Schema,
    /// Counts, sizes and times, in total and for each value of the source field.
    Tally(Option<Path>),
    /// Sketches of every field.
    Profile,
    /// An index of the latest events by all their values.
    Similar,
    Index(Definition),
}

/// A record that is scanned once and passed to every processor.
pub struct ScannedRecord<'a> {
    pub partition: Partition,
    pub record: Record<'a>,
    /// The event without tags, or `None` if the record is no event.
    pub event: Option<&'a Event<'a>>,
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
    pub fn new(partition: Partition, record: Record<'a>, event: Option<&'a Event<'a>>) -> Self {
        Self { partition, record, event, leaves: OnceCell::new() }
    }

    pub fn leaves(&self) -> Option<&Leaves<'a>> {
        self.leaves.get_or_init(|| self.event.map(Leaves::of)).as_ref()
    }
}

impl Job {
    /// The prefix of the job's keys in the store. It is the same on every replica.
    pub fn id(&self) -> u64 {
        let name = match self {
            Self::Schema => "schema".to_owned(),
            Self::Tally(None) => "tally".to_owned(),
            Self::Tally(Some(source)) => format!("tally {source}"),
            Self::Profile => "profile".to_owned(),
            Self::Similar => "similar".to_owned(),
            Self::Index(definition) => return definition.id(),
        };
        xxh3_64(name.as_bytes())
    }

    pub(super) fn processed_key(&self) -> Vec<u8> {
        processed_key(self.id())
    }

    /// `None` for a job that this build cannot run.
    pub(super) fn processor(
        &self,
        context: &SidecarContext,
        stored: &StoreSnapshot,
    ) -> Result<Option<Box<dyn Processor>>, StoreError> {
        Ok(Some(match self {
            Self::Schema => Box::new(Discovery::load(self.id(), stored)?),
            Self::Tally(source) => Box::new(Levels::<Tally>::new(self.id(), source.clone())),
            Self::Profile => Box::new(Levels::<Profile>::new(self.id(), ())),
            Self::Similar => Box::new(Builder::for_similar_events(self.id(), stored)?),
            Self::Index(definition) => match Builder::for_field(definition, context, stored)? {
                Some(builder) => Box::new(builder),
                None => return Ok(None),
            },
        }))
    }
}

pub fn processed_key(job: u64) -> Vec<u8> {
    key(job, b'c', &[])
}
