//! Chooses a page of events from the tallies alone, so that a step reads nothing in between.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::history::Ranges;
use crate::log::{Offset, Partition};
use crate::sidecar::Damage;
use crate::sidecar::summary::{Entry, Tallies};

const VERSION: u8 = 1;
/// A page ends early once its records are this large.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Order {
    #[default]
    Offset,
    Time,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Step {
    Offsets(u64),
    Millis(i64),
}

/// All that is needed to go on, which any replica can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub(super) topic: u64,
    order: Order,
    step: Step,
    /// Only the unfinished ones.
    pub(super) lanes: Vec<Lane>,
    /// Where the last step of time has led.
    not_before_ms: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Lane {
    pub partition: Partition,
    pub unread: Range<Offset>,
    /// The greatest timestamp from the range's start up to what is unread.
    greatest_ms: i64,
}

/// A lane's next event.
enum Head {
    /// With the greatest timestamp up to it.
    At(Entry, i64),
    End,
    /// The sidecar has not got that far.
    Unknown,
}

impl Page {
    pub(super) fn first(topic: u64, ranges: Ranges, order: Order, step: Step) -> Self {
        let lanes = ranges.into_iter().map(|(partition, unread)| Lane {
            partition,
            unread,
            greatest_ms: 0,
        });
        Self { topic, order, step, lanes: lanes.collect(), not_before_ms: 0 }
    }

    pub fn parse(token: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(token.trim()).ok()?;
        let (body, sum) = bytes.split_last_chunk()?;
        (crc32fast::hash(body) == u32::from_be_bytes(*sum))
            .then(|| postcard::from_bytes(body.strip_prefix(&[VERSION])?).ok())?
    }

    /// `None` after the last page.
    pub(super) fn token(&self) -> Option<String> {
        let mut bytes =
            postcard::to_extend(self, vec![VERSION]).ok().filter(|_| !self.lanes.is_empty())?;
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        Some(URL_SAFE_NO_PAD.encode(bytes))
    }

    /// Picks the next events, and moves past them.
    pub(super) fn turn(
        &mut self,
        tallies: &Tallies,
        limit: usize,
    ) -> Result<Vec<(Partition, Offset)>, Damage> {
        // A lane's key is at most that of its next event, which is looked up when its turn comes.
        let mut queue: BinaryHeap<_> =
            (0..self.lanes.len()).map(|index| Reverse((i64::MIN, index))).collect();
        let (mut picked, mut bytes) = (Vec::new(), 0);
        while let Some(Reverse((key, index))) = queue.pop() {
            let lane = &mut self.lanes[index];
            let (entry, greatest_ms) = match lane.head(tallies, self.not_before_ms)? {
                Head::At(entry, greatest_ms) => (entry, greatest_ms),
                Head::Unknown => break,
                Head::End => {
                    lane.unread.start = lane.unread.end;
                    if self.order == Order::Offset {
                        self.not_before_ms = 0;
                    }
                    continue;
                }
            };
            if self.order == Order::Time && key < greatest_ms {
                queue.push(Reverse((greatest_ms, index)));
                continue;
            }
            bytes += u64::from(entry.bytes);
            if picked.len() == limit || (bytes > MAX_BYTES && !picked.is_empty()) {
                break;
            }
            picked.push((lane.partition, entry.offset));
            let next = match self.step {
                Step::Offsets(count) => Offset(entry.offset.0.saturating_add(count.max(1))),
                Step::Millis(span) => {
                    self.not_before_ms = greatest_ms.saturating_add(span);
                    entry.offset.next()
                }
            };
            (lane.unread.start, lane.greatest_ms) = (entry.offset.next(), greatest_ms);
            lane.skip_to(next, tallies)?;
            queue.push(Reverse((key, index)));
        }
        Ok(picked)
    }
}

impl Lane {
    fn head(&mut self, tallies: &Tallies, not_before_ms: i64) -> Result<Head, Damage> {
        let known = tallies.clamp(self.partition, &self.unread);
        if self.greatest_ms < not_before_ms {
            let found = tallies.first_at(self.partition, &known, not_before_ms)?;
            self.unread.start = found.map_or(known.end, |entry| entry.offset);
        }
        Ok(match tallies.first_event(self.partition, &self.unread)? {
            Some(entry) => {
                self.skip_to(entry.offset, tallies)?;
                Head::At(entry, self.greatest_ms.max(entry.timestamp_ms))
            }
            None if known.end < self.unread.end => Head::Unknown,
            None => Head::End,
        })
    }

    fn skip_to(&mut self, offset: Offset, tallies: &Tallies) -> Result<(), Damage> {
        let skipped = self.unread.start..offset.min(self.unread.end);
        let times = tallies.totals(self.partition, &skipped)?.times;
        self.greatest_ms = times.map_or(self.greatest_ms, |(_, last)| last.max(self.greatest_ms));
        self.unread.start = skipped.end;
        Ok(())
    }
}
