//! The processor that fills leaf blocks, and merges them into higher levels as they close.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::tree::{HEADER_LEVEL, LEVEL_BITS, children, decode_node, encode_node, node_key, span};
use crate::log::{Offset, Partition};
use crate::sidecar::payload::Payload;
use crate::sidecar::processor::{Processor, ScannedRecord};
use crate::sidecar::store::WriteBatch;
use crate::sidecar::{ProcessedRanges, StoreError};

/// A summary of a range of offsets. It must be the same however its records were split between
/// commits, so that replicas and restarts agree.
pub trait Block: Default {
    /// A leaf block spans `2^BITS` offsets.
    const BITS: u32;
    /// Whether a leaf block has details that merging drops.
    const HAS_DETAILS: bool = false;
    type Config: Send;
    /// Records that are buffered until the next commit adds them to a block.
    type Pending: Default + Send;

    /// Buffers a record. Returns roughly how many bytes that added.
    fn buffer(pending: &mut Self::Pending, item: &ScannedRecord, config: &Self::Config) -> usize;

    fn extend(&mut self, pending: Self::Pending);

    fn merge(&mut self, other: Self);

    /// Called when the block is complete.
    fn close(&mut self);

    fn encode(&self) -> Result<Vec<u8>, StoreError>;

    fn decode(body: &[u8]) -> Result<Self, StoreError>;
}

pub struct Levels<B: Block> {
    id: u64,
    config: B::Config,
    pending: BTreeMap<(Partition, u64), B::Pending>,
    bytes: usize,
}

impl<B: Block> Levels<B> {
    pub fn new(id: u64, config: B::Config) -> Self {
        Self { id, config, pending: BTreeMap::new(), bytes: 0 }
    }

    /// The levels that have a complete block before `end`, each with log2 of its block size.
    fn levels(end: Offset) -> impl Iterator<Item = (u32, u32)> {
        let levels = (0..).map(|level| (level, B::BITS + LEVEL_BITS * level));
        levels.take_while(move |(_, bits)| end.0.checked_shr(*bits).unwrap_or(0) > 0)
    }

    fn advance(
        &mut self,
        partition: Partition,
        new: Range<Offset>,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let pending = self.pending.range((partition, 0)..=(partition, u64::MAX));
        let mut numbers: BTreeSet<u64> = pending.map(|((_, number), _)| *number).collect();
        // Write the first and last block even without records, so that blocks account for every
        // offset.
        numbers.extend([new.start.0 >> B::BITS, (new.end.0 - 1) >> B::BITS]);
        let mut position = new.start;
        for number in numbers {
            let key = node_key(self.id, partition, 0, number);
            let span = span(B::BITS, number);
            let (from, mut block) = match writes.get(&key)? {
                Some(stored) => decode_node(&stored)
                    .and_then(|(offsets, body)| Ok((offsets.start, B::decode(body)?)))?,
                None => (position, B::default()),
            };
            block.extend(self.pending.remove(&(partition, number)).unwrap_or_default());
            let to = span.end.min(new.end);
            if to == span.end {
                block.close();
            }
            self.put_leaf(partition, from..to, &block.encode()?, block, writes)?;
            self.merge_upper_levels(partition, position..to, writes)?;
            position = to;
        }
        Ok(())
    }

    fn put_leaf(
        &self,
        partition: Partition,
        offsets: Range<Offset>,
        body: &[u8],
        block: B,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let key = |row| node_key(self.id, partition, row, (offsets.end.0 - 1) >> B::BITS);
        writes.put(key(0), &encode_node(offsets.clone(), body));
        if B::HAS_DETAILS {
            let mut header = B::default();
            header.merge(block);
            writes.put(key(HEADER_LEVEL), &encode_node(offsets.clone(), &header.encode()?));
        }
        Ok(())
    }

    /// Builds the upper blocks that end within `new`. Only the first and the last leaf block of
    /// `new` may hold records.
    fn merge_upper_levels(
        &self,
        partition: Partition,
        new: Range<Offset>,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        for (level, bits) in Self::levels(new.end).skip(1) {
            for number in BTreeSet::from([new.start.0 >> bits, (new.end.0 - 1) >> bits]) {
                let span = span(bits, number);
                if span.end > new.end {
                    continue;
                }
                let mut merged: Option<B> = None;
                for child in children(number) {
                    if let Some(stored) =
                        writes.get(&node_key(self.id, partition, level - 1, child))?
                    {
                        merged.get_or_insert_default().merge(B::decode(decode_node(&stored)?.1)?);
                    }
                }
                if let Some(mut merged) = merged {
                    merged.close();
                    writes.put(
                        node_key(self.id, partition, level, number),
                        &encode_node(span, &merged.encode()?),
                    );
                }
            }
        }
        Ok(())
    }

    fn remove_expired(
        &self,
        partition: Partition,
        expired: Range<Offset>,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        for (level, bits) in
            Self::levels(expired.end).chain(B::HAS_DETAILS.then_some((HEADER_LEVEL, B::BITS)))
        {
            let [first, end] = [expired.start, expired.end]
                .map(|offset| node_key(self.id, partition, level, offset.0 >> bits));
            if first < end {
                writes.remove_range(first..end)?;
            }
        }
        Ok(())
    }
}

impl<B: Block> Processor for Levels<B> {
    fn process(&mut self, item: &ScannedRecord) {
        let pending =
            self.pending.entry((item.partition, item.record.offset.0 >> B::BITS)).or_default();
        self.bytes += B::buffer(pending, item, &self.config);
    }

    fn pending_bytes(&self) -> usize {
        self.bytes
    }

    fn commit(
        &mut self,
        from: &ProcessedRanges,
        to: &ProcessedRanges,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        for ((partition, before), after) in from.iter().zip(to.values()) {
            if before.end < after.end {
                self.advance(partition, before.end..after.end, writes)?;
            }
            self.remove_expired(partition, before.start..after.start, writes)?;
        }
        self.bytes = 0;
        Ok(())
    }

    fn import_summary(
        &mut self,
        payload: &Payload,
        processed: &mut ProcessedRanges,
        writes: &mut WriteBatch,
    ) -> Result<(), StoreError> {
        let &Payload::Block { partition, from, to, ref body } = payload else { return Ok(()) };
        let Some(end) = processed.get(partition).map(|covered| covered.end) else { return Ok(()) };
        // The block must continue the processed range. It must also decode, or a bad import would
        // later look like a corrupt store.
        if (from..to).contains(&end)
            && let Ok(block) = B::decode(body)
        {
            self.put_leaf(partition, from..to, body, block, writes)?;
            self.merge_upper_levels(partition, end..to, writes)?;
            processed[partition].end = to;
        }
        Ok(())
    }
}
