//! Whole records, copied out of a reader so that they can be kept and shared.

use std::ops::Range;
use std::sync::Arc;

use crate::event::Event;
use crate::event::schema::Declared;
use crate::log::{
    Cut, DecodeErrorKind, Epoch, Headers, Offset, Partition, Record, Step, Undecoded,
};

/// A block takes no further record once it is this large.
const BLOCK_BYTES: usize = 1 << 20;
/// About what the cache spends on finding a block.
const INDEX_BYTES: usize = 128;

/// All the records in a range of one partition, already decoded.
pub struct Block {
    pub partition: Partition,
    pub offsets: Range<Offset>,
    records: Vec<StoredRecord>,
    /// The keys, values and headers.
    bytes: Vec<u8>,
    /// In a block for replay: each record as clients get it, unless it is no event.
    events: Vec<Option<Event<'static>>>,
    event_bytes: usize,
}

struct StoredRecord {
    offset: Offset,
    timestamp_ms: i64,
    epoch: Option<Epoch>,
    key: Option<Range<usize>>,
    key_json: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: Range<usize>,
    undecoded: Option<Box<Undecoded>>,
    declared: Option<Arc<Declared>>,
}

/// Turns a reader's steps into blocks, in their order of arrival.
pub struct BlockBuilder {
    /// Where each partition stood before the last block began.
    position: Cut,
    blocks: Vec<Block>,
    /// Set if the records are to be scanned.
    max_depth: Option<usize>,
    size_of_closed: usize,
}

impl Block {
    /// The steps from `from`, which must lie in the block, to its end.
    pub fn steps(&self, from: Offset) -> impl Iterator<Item = Step<'_>> {
        let partition = self.partition;
        let first = self.index_from(from);
        let records = self.records[first..].iter().map(move |stored| Step {
            partition,
            next: stored.offset.next(),
            record: Some(self.record(stored)),
        });
        let end = self.offsets.end;
        let ends_with_record = self.records.last().is_some_and(|last| last.offset.next() == end);
        let empty_tail = (!ends_with_record).then_some(Step { partition, next: end, record: None });
        records.chain(empty_tail)
    }

    /// As [`Self::steps`], each with its event if the block has it ready.
    pub fn scanned_steps(
        &self,
        from: Offset,
    ) -> impl Iterator<Item = (Step<'_>, Option<&Event<'static>>)> {
        let first = self.index_from(from);
        let mut events = self.events.get(first..).unwrap_or_default().iter();
        self.steps(from).map(move |step| (step, events.next().and_then(Option::as_ref)))
    }

    /// The first record at or after `from` that is stamped at or after the time.
    pub fn first_at(&self, from: Offset, time_ms: i64) -> Option<Offset> {
        let first = self.index_from(from);
        let found = self.records[first..].iter().find(|stored| stored.timestamp_ms >= time_ms);
        found.map(|stored| stored.offset)
    }

    pub fn size_bytes(&self) -> usize {
        let of_records = size_of_val(&*self.records) + self.bytes.len();
        INDEX_BYTES + size_of::<Self>() + of_records + size_of_val(&*self.events) + self.event_bytes
    }

    /// Whether reading it again would give the same. A schema may be registered or mended later.
    pub fn is_final(&self) -> bool {
        use DecodeErrorKind::{BadSchema, UnknownSchema};
        self.records.iter().all(|stored| match stored.undecoded.as_deref() {
            Some(Undecoded::Failed(error)) => !matches!(error.kind, UnknownSchema | BadSchema),
            _ => true,
        })
    }

    /// The index of the first record at or after the offset.
    fn index_from(&self, from: Offset) -> usize {
        self.records.partition_point(|stored| stored.offset < from)
    }

    fn record<'a>(&'a self, stored: &'a StoredRecord) -> Record<'a> {
        let bytes = |range: &Range<usize>| &self.bytes[range.clone()];
        Record {
            offset: stored.offset,
            timestamp_ms: stored.timestamp_ms,
            epoch: stored.epoch,
            key: stored.key.as_ref().map(bytes),
            key_json: stored.key_json.as_ref().map(bytes),
            value: stored.value.as_ref().map(bytes),
            headers: Headers(bytes(&stored.headers)),
            undecoded: stored.undecoded.as_deref(),
            members: &[],
            declared: stored.declared.as_ref(),
        }
    }

    fn push(&mut self, record: &Record) {
        let mut copy = |bytes: &[u8]| {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(bytes);
            start..self.bytes.len()
        };
        self.records.push(StoredRecord {
            offset: record.offset,
            timestamp_ms: record.timestamp_ms,
            epoch: record.epoch,
            headers: copy(record.headers.0),
            key: record.key.map(&mut copy),
            key_json: record.key_json.map(&mut copy),
            value: record.value.map(&mut copy),
            undecoded: record.undecoded.cloned().map(Box::new),
            declared: record.declared.cloned(),
        });
    }

    fn push_event(&mut self, record: &Record, max_depth: usize) {
        let mut event = None;
        if record.undecoded.is_none() && record.value.is_some() {
            event = record.scan(Some(self.partition), max_depth).ok().map(Event::into_shared);
        }
        self.event_bytes += event.as_ref().map_or(0, Event::weight);
        self.events.push(event);
    }
}

impl BlockBuilder {
    pub fn new(position: Cut) -> Self {
        Self { position, blocks: Vec::new(), max_depth: None, size_of_closed: 0 }
    }

    /// For blocks that many clients replay. Each record is scanned and tagged once for all of them.
    pub fn scanning(position: Cut, max_depth: usize) -> Self {
        Self { max_depth: Some(max_depth), ..Self::new(position) }
    }

    /// Of the blocks that have not been taken.
    pub fn size_bytes(&self) -> usize {
        self.size_of_closed + self.blocks.last().map_or(0, Block::size_bytes)
    }

    pub fn push(&mut self, step: &Step) {
        let partition = step.partition;
        let is_open = |last: &Block| last.partition == partition && last.bytes.len() < BLOCK_BYTES;
        if !self.blocks.last().is_some_and(is_open) {
            self.close_last();
            let Some(&start) = self.position.get(&partition) else { return };
            self.size_of_closed = self.size_bytes();
            self.blocks.push(Block {
                partition,
                offsets: start..start,
                records: Vec::new(),
                bytes: Vec::new(),
                events: Vec::new(),
                event_bytes: 0,
            });
        }
        if let Some(block) = self.blocks.last_mut() {
            block.offsets.end = step.next;
            if let Some(record) = &step.record {
                block.push(record);
                if let Some(max_depth) = self.max_depth {
                    block.push_event(record, max_depth);
                }
            }
        }
    }

    /// The blocks so far. Later ones continue where these end.
    pub fn take(&mut self) -> Vec<Block> {
        self.close_last();
        self.size_of_closed = 0;
        std::mem::take(&mut self.blocks)
    }

    fn close_last(&mut self) {
        if let Some(last) = self.blocks.last_mut() {
            last.bytes.shrink_to_fit();
            last.records.shrink_to_fit();
            last.events.shrink_to_fit();
            self.position.insert(last.partition, last.offsets.end);
        }
    }
}
