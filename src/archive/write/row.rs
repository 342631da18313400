//! One record, copied out of the log and waiting to be written.

use std::sync::Arc;

use crate::event::Event;
use crate::event::schema::Declared;
use crate::log::{Headers, Offset, Partition, Record, Undecoded};

pub struct Row {
    pub partition: Partition,
    pub offset: Offset,
    /// How many offsets directly before this one hold no record.
    pub skipped: u64,
    pub generation: u32,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub key_json: Option<Vec<u8>>,
    pub headers: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub undecoded: Option<Undecoded>,
    pub declared: Option<Arc<Declared>>,
}

impl Row {
    pub fn event(&self, max_depth: usize) -> Option<Event<'_>> {
        Event::scan(self.value.as_ref()?, None, max_depth).ok()
    }

    /// The partition, the offset and the timestamp in microseconds, as the table stores them.
    /// Each file records its bounds for these three.
    pub fn indexed_values(&self) -> [i64; 3] {
        [self.partition.0.into(), self.offset.0 as i64, self.timestamp_ms * 1000]
    }

    pub fn record(&self) -> Record<'_> {
        let record =
            Record::new(self.offset, self.timestamp_ms, self.key.as_deref(), self.value.as_deref());
        Record {
            key_json: self.key_json.as_deref(),
            headers: Headers(&self.headers),
            undecoded: self.undecoded.as_ref(),
            ..record
        }
    }
}
