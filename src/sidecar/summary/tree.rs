//! The layout of blocks in the store, and the walk that covers a range of offsets with few blocks.
//!
//! Block `n` of a level spans the offsets from `n * size`, and a level's blocks are eight times
//! the size of those below. An upper block exists once all its offsets are processed, unless it
//! would be empty.

use std::ops::Range;

use fjall::Slice;

use super::Block;
use crate::log::{Offset, Partition};
use crate::sidecar::store::key;
use crate::sidecar::{Job, ProcessedRanges, StoreError, StoreSnapshot};

pub const LEVEL_BITS: u32 = 3;
/// A pseudo-level that holds each leaf block without its details, which is much faster to read.
pub const HEADER_LEVEL: u32 = 255;

pub fn node_key(id: u64, partition: Partition, level: u32, number: u64) -> Vec<u8> {
    key(id, b'n', &[&partition.0.to_be_bytes(), &[level as u8], &number.to_be_bytes()])
}

/// Prefixes a block with the offsets that it accounts for. They start before the block's own span
/// if the offsets in between hold no record, and they end early while the block is open.
pub fn encode_node(offsets: Range<Offset>, body: &[u8]) -> Vec<u8> {
    [&offsets.start.0.to_be_bytes(), &offsets.end.0.to_be_bytes(), body].concat()
}

pub fn decode_node(stored: &[u8]) -> Result<(Range<Offset>, &[u8]), StoreError> {
    let parts = || {
        let (from, rest) = stored.split_first_chunk()?;
        let (to, body) = rest.split_first_chunk()?;
        Some((Offset(u64::from_be_bytes(*from))..Offset(u64::from_be_bytes(*to)), body))
    };
    parts().ok_or_else(|| StoreError::InvalidValue("a block is cut short".to_owned()))
}

/// The offsets of block `number`, in a level whose blocks span `2^bits` offsets.
pub fn span(bits: u32, number: u64) -> Range<Offset> {
    let bound = |number: u128| Offset((number << bits).try_into().unwrap_or(u64::MAX));
    bound(number.into())..bound(u128::from(number) + 1)
}

/// A snapshot of one job's blocks.
pub struct Tree {
    pub processed: ProcessedRanges,
    id: u64,
    bits: u32,
    has_headers: bool,
    stored: StoreSnapshot,
}

pub struct Node<'a> {
    pub offsets: Range<Offset>,
    /// Only a leaf block can extend outside the visited range.
    pub is_within_range: bool,
    pub is_leaf: bool,
    pub body: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Descend,
    Skip,
    Stop,
}

type Visit<'a> = &'a mut dyn FnMut(Node) -> Result<Next, StoreError>;

impl Tree {
    pub fn open<B: Block>(job: &Job, stored: &StoreSnapshot) -> Result<Self, StoreError> {
        let processed = stored.processed(job.id())?;
        let has_headers = B::HAS_DETAILS;
        Ok(Self { processed, id: job.id(), bits: B::BITS, has_headers, stored: stored.clone() })
    }

    /// Reads the full leaf block, of which `node` has only the header.
    pub fn block_with_details(
        &self,
        partition: Partition,
        node: &Node,
    ) -> Result<Slice, StoreError> {
        let block =
            self.stored.get(&node_key(self.id, partition, 0, node.offsets.start.0 >> self.bits))?;
        block.ok_or_else(|| StoreError::InvalidValue("a block is missing".to_owned()))
    }

    /// The part of the range that has been processed.
    pub fn clamp(&self, partition: Partition, range: &Range<Offset>) -> Range<Offset> {
        let covered = self.processed.get(partition).cloned().unwrap_or_default();
        let start = range.start.max(covered.start);
        start..range.end.min(covered.end).max(start)
    }

    /// Visits, in offset order, the largest blocks that fit in the range and the leaf blocks at its
    /// edges.
    pub fn visit(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        visit: Visit,
    ) -> Result<(), StoreError> {
        let range = self.clamp(partition, range);
        if range.is_empty() {
            return Ok(());
        }
        let differing = u64::BITS - (range.start.0 ^ (range.end.0 - 1)).leading_zeros();
        let level = differing.saturating_sub(self.bits).div_ceil(LEVEL_BITS);
        let number = range.start.0.checked_shr(self.bits + LEVEL_BITS * level).unwrap_or(0);
        self.descend(partition, &range, level, number, visit).map(drop)
    }

    fn descend(
        &self,
        partition: Partition,
        range: &Range<Offset>,
        level: u32,
        number: u64,
        visit: Visit,
    ) -> Result<Next, StoreError> {
        let span = span(self.bits + LEVEL_BITS * level, number);
        if span.end <= range.start || range.end <= span.start {
            return Ok(Next::Skip);
        }
        if level == 0 || (range.start <= span.start && span.end <= range.end) {
            let row = if level == 0 && self.has_headers { HEADER_LEVEL } else { level };
            let key = node_key(self.id, partition, row, number);
            let is_cacheable = self.has_headers && span.end <= self.processed[partition].end;
            let stored =
                if is_cacheable { self.stored.get_cached(key) } else { self.stored.get(&key) };
            let Some(stored) = stored? else { return Ok(Next::Skip) };
            let (accounted, body) = decode_node(&stored)?;
            let offsets = span.start..accounted.end;
            let is_within_range = range.start <= offsets.start && offsets.end <= range.end;
            let next = visit(Node { offsets, is_within_range, is_leaf: level == 0, body })?;
            if next != Next::Descend || level == 0 {
                return Ok(next);
            }
        }
        for child in children(number) {
            if self.descend(partition, range, level - 1, child, visit)? == Next::Stop {
                return Ok(Next::Stop);
            }
        }
        Ok(Next::Skip)
    }
}

pub fn children(number: u64) -> Range<u64> {
    number << LEVEL_BITS..(number + 1) << LEVEL_BITS
}
