//! The jobs of the pass. Each has a follower that sees every record once, in offset order.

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

/// The offsets that a job's results reflect.
pub type ProcessedRanges = PerPartition<Range<Offset>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Schema,
    /// Counts, sizes and times, and the same for each value of the source field.
    Tally(Option<Path>),
    /// Sketches of every field.
    Profile,
    /// An index of the latest events by all their values.
    Similar,
    Index(Definition),
}

pub struct ScannedRecord<'a> {
    pub partition: Partition,
    pub record: Record<'a>,
    /// Untagged.
    pub event: Option<&'a Event<'a>>,
    leaves: OnceCell<Option<Leaves<'a>>>,
}

pub trait Processor: Send {
    fn process(&mut self, item: &ScannedRecord);

    /// The memory that a commit would free.
    fn pending_bytes(&self) -> usize;

    /// Writes what was taken as the cover went from one state to the other, and forgets what has
    /// left the cover.
    fn commit(
        &mut self,
        from: &ProcessedRanges,
        to: &ProcessedRanges,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError>;

    /// Takes another replica's results in place of reading the records, and moves the cover on.
    fn import_summary(
        &mut self,
        _: &Payload,
        _: &mut ProcessedRanges,
        _: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        Ok(())
    }

    /// Adds what requests need without reading the store.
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
    /// Starts each of the job's keys in the store. It is the same on every replica.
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
