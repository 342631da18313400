//! Reads a view's shared frames once, on behalf of many subscriptions that are caught up.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::sync::futures::Notified;

use super::Positions;
use super::chunk::Chunk;
use super::ring::Ring;
use super::view::View;

#[derive(Clone)]
pub struct SharedReader {
    pub(super) ring: Arc<Ring>,
    pub(super) view: Arc<View>,
    /// The number of the next batch.
    pub seq: u64,
}

pub enum SharedRead {
    Nothing,
    Frames {
        chunk: Chunk,
        /// The numbers of the first and the last batch with a match.
        batches: RangeInclusive<u64>,
        end: Arc<SharedPosition>,
    },
    /// Each subscription must go on by itself: there is much to send, or the ring has closed.
    Unsuitable,
}

/// Where a subscription stands after the frames.
pub struct SharedPosition {
    pub seq: u64,
    pub(super) offsets: Arc<Positions>,
    pub(super) is_after_last_id: bool,
}

impl SharedReader {
    /// Equal for the readers of one view, for as long as any of them exists.
    pub fn view_id(&self) -> usize {
        Arc::as_ptr(&self.view).addr()
    }

    /// Make it before the read, so that no batch slips in between.
    pub fn changed(&self) -> Notified<'_> {
        self.view.wake.notified()
    }

    pub fn read(&mut self, max_bytes: usize) -> SharedRead {
        let Some(read) = self.ring.read(&self.view, self.seq) else {
            return SharedRead::Unsuitable;
        };
        let weight: usize = read.batches.iter().map(|found| found.weight).sum();
        if !read.is_at_head || read.closed.is_some() || weight > max_bytes {
            return SharedRead::Unsuitable;
        }
        self.seq = read.next_seq;
        let (Some(first), Some(last)) = (read.batches.first(), read.batches.last()) else {
            return SharedRead::Nothing;
        };
        if !read.is_shared {
            return SharedRead::Unsuitable;
        }
        let mut chunk = Chunk::default();
        chunk.arrived = Some(first.batch.arrived);
        for found in &read.batches {
            chunk.push_shared(
                found.shared_frames(&self.view.spec, &|seq, bytes| self.ring.charge(seq, bytes)),
            );
            chunk.events += found.matches.len() as u64;
        }
        let end = SharedPosition {
            seq: read.next_seq,
            offsets: read.reached.clone(),
            is_after_last_id: read.ends_after_last_id(&self.view.spec),
        };
        SharedRead::Frames { chunk, batches: first.batch.seq..=last.batch.seq, end: Arc::new(end) }
    }
}
