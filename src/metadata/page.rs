//! Chooses a page of events from the tallies alone, so that events which a step skips are never
//! read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::log::{Offset, OffsetRanges, Partition};
use crate::sidecar::StoreError;
use crate::sidecar::summary::{Entry, Tallies};

const VERSION: u8 = 1;
/// A page ends early once its records are this large.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PageOrder {
    #[default]
    Offset,
    Time,
}

/// The distance from one listed event to the next.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum PageStep {
    Offsets(u64),
    Millis(i64),
}

/// The content of a page token. It has all that any replica needs to continue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub(super) topic: u64,
    order: PageOrder,
    step: PageStep,
    /// The cursors of the partitions that are not finished.
    pub(super) cursors: Vec<PartitionCursor>,
    /// With a time step, the earliest timestamp of the next event.
    not_before_ms: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PartitionCursor {
    pub partition: Partition,
    pub unread: Range<Offset>,
    /// The maximum timestamp from the start of the range up to `unread`.
    max_timestamp_ms: i64,
}

/// A cursor's next event.
enum NextEvent {
    /// The event, and the maximum timestamp up to it.
    At(Entry, i64),
    End,
    /// The sidecar has not processed these offsets yet.
    Unknown,
}

impl Page {
    pub(super) fn first(
        topic: u64,
        ranges: OffsetRanges,
        order: PageOrder,
        step: PageStep,
    ) -> Self {
        let cursors = ranges.into_iter().map(|(partition, unread)| PartitionCursor {
            partition,
            unread,
            max_timestamp_ms: 0,
        });
        Self { topic, order, step, cursors: cursors.collect(), not_before_ms: 0 }
    }

    pub fn parse(token: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(token.trim()).ok()?;
        let (body, checksum) = bytes.split_last_chunk()?;
        if crc32fast::hash(body) != u32::from_be_bytes(*checksum) {
            return None;
        }
        postcard::from_bytes(body.strip_prefix(&[VERSION])?).ok()
    }

    /// `None` after the last page.
    pub(super) fn token(&self) -> Option<String> {
        if self.cursors.is_empty() {
            return None;
        }
        let mut bytes = postcard::to_extend(self, vec![VERSION]).ok()?;
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        Some(URL_SAFE_NO_PAD.encode(bytes))
    }

    /// Picks the next events, and moves past them.
    pub(super) fn advance(
        &mut self,
        tallies: &Tallies,
        limit: usize,
    ) -> Result<Vec<(Partition, Offset)>, StoreError> {
        // A cursor's key is a lower bound on the time of its next event, which is looked up only
        // when the cursor is popped.
        let mut queue: BinaryHeap<_> =
            (0..self.cursors.len()).map(|index| Reverse((i64::MIN, index))).collect();
        let mut picked = Vec::new();
        let mut bytes = 0;
        while let Some(Reverse((key, index))) = queue.pop() {
            let cursor = &mut self.cursors[index];
            let (entry, max_timestamp_ms) = match cursor.next_event(tallies, self.not_before_ms)? {
                NextEvent::At(entry, max_timestamp_ms) => (entry, max_timestamp_ms),
                NextEvent::Unknown => break,
                NextEvent::End => {
                    cursor.unread.start = cursor.unread.end;
                    if self.order == PageOrder::Offset {
                        self.not_before_ms = 0;
                    }
                    continue;
                }
            };
            if self.order == PageOrder::Time && key < max_timestamp_ms {
                queue.push(Reverse((max_timestamp_ms, index)));
                continue;
            }
            bytes += u64::from(entry.bytes);
            if picked.len() == limit || (bytes > MAX_BYTES && !picked.is_empty()) {
                break;
            }
            picked.push((cursor.partition, entry.offset));
            let next = match self.step {
                PageStep::Offsets(count) => Offset(entry.offset.0.saturating_add(count.max(1))),
                PageStep::Millis(span) => {
                    self.not_before_ms = max_timestamp_ms.saturating_add(span);
                    entry.offset.next()
                }
            };
            cursor.unread.start = entry.offset.next();
            cursor.max_timestamp_ms = max_timestamp_ms;
            cursor.skip_to(next, tallies)?;
            queue.push(Reverse((key, index)));
        }
        Ok(picked)
    }
}

impl PartitionCursor {
    fn next_event(
        &mut self,
        tallies: &Tallies,
        not_before_ms: i64,
    ) -> Result<NextEvent, StoreError> {
        let known = tallies.clamp(self.partition, &self.unread);
        if self.max_timestamp_ms < not_before_ms {
            let found = tallies.first_at(self.partition, &known, not_before_ms)?;
            self.unread.start = found.map_or(known.end, |entry| entry.offset);
        }
        Ok(match tallies.first_event(self.partition, &self.unread)? {
            Some(entry) => {
                self.skip_to(entry.offset, tallies)?;
                NextEvent::At(entry, self.max_timestamp_ms.max(entry.timestamp_ms))
            }
            None if known.end < self.unread.end => NextEvent::Unknown,
            None => NextEvent::End,
        })
    }

    fn skip_to(&mut self, offset: Offset, tallies: &Tallies) -> Result<(), StoreError> {
        let skipped = self.unread.start..offset.min(self.unread.end);
        let times = tallies.totals(self.partition, &skipped)?.times;
        self.max_timestamp_ms =
            times.map_or(self.max_timestamp_ms, |(_, last)| last.max(self.max_timestamp_ms));
        self.unread.start = skipped.end;
        Ok(())
    }
}
