//! What a subscription does each time it wakes. Nothing here waits.

use std::sync::Arc;
use std::time::Duration;

use super::{Ending, Phase, Subscription, Wake};
use crate::feed::Chunk;
use crate::feed::framer::comment;
use crate::feed::replay::{Replay, Slice};
use crate::feed::ring::{Closed, RingRead};
use crate::log::{Cut, LogError, Offset, Partition, PartitionState};

/// Keeps a log that contradicts itself from causing a tight loop.
const PAUSE_BEFORE_RECHECK: Duration = Duration::from_millis(20);

pub enum Next {
    /// There is more to look at, though perhaps nothing to send.
    Again,
    Wait,
}

impl Subscription {
    pub(super) fn step(&mut self, wake: Wake, chunk: &mut Chunk) -> Result<Next, Ending> {
        let slice = match wake {
            Wake::Sighting(sighting) => {
                self.rejoin(sighting.map_err(Ending::Failed)?, chunk)?;
                // The caller listens to the old ring still.
                return Ok(Next::Again);
            }
            Wake::Slice(slice) => {
                self.replay.iter_mut().for_each(|replay| replay.widen());
                Some(slice)
            }
            Wake::Ring | Wake::Timer => self.replay.as_mut().and_then(|replay| replay.try_next()),
        };
        if let Some(slice) = slice {
            self.take_slice(slice, chunk)?;
        }
        let next = if self.framer.is_full() { Next::Wait } else { self.read_ring(chunk)? };
        self.write_warning(chunk);
        if self.framer.is_finished() {
            return Err(Ending::Complete);
        }
        self.replay_what_is_behind();
        if self.is_catching_up && self.records_behind() == 0 {
            self.is_catching_up = false;
            self.write_position(chunk);
        }
        Ok(next)
    }

    fn take_slice(
        &mut self,
        slice: Result<Slice, LogError>,
        chunk: &mut Chunk,
    ) -> Result<(), Ending> {
        match slice {
            Ok(slice) => {
                slice.frame(&mut self.framer, chunk);
                self.phase = Phase::Seeking;
            }
            Err(LogError::OutOfRange { .. } | LogError::Missing(_)) => self.recheck(),
            Err(LogError::Truncated { to, .. }) => self.go_back_to(&to, chunk),
            Err(error) => return Err(Ending::Failed(error)),
        }
        Ok(())
    }

    fn read_ring(&mut self, chunk: &mut Chunk) -> Result<Next, Ending> {
        let seq = match &self.phase {
            Phase::Rechecking(_) => return Ok(Next::Wait),
            Phase::Seeking => {
                self.phase = Phase::Reading(self.ring.seek(&self.framer, &self.archived_to));
                return self.read_ring(chunk);
            }
            Phase::Reading(place) => place.seq,
            Phase::InStep { seq } => *seq,
        };
        let Some(read) = self.ring.read(&self.view, seq) else {
            self.phase = Phase::Seeking;
            return Ok(Next::Again);
        };
        if read.next_seq != seq {
            self.take_ring_read(&read, chunk);
        }
        match read.closed {
            _ if !read.is_at_head || self.framer.is_finished() => return Ok(Next::Again),
            Some(Closed::Failed(error)) => return Err(Ending::Failed(error)),
            Some(Closed::Superseded) => self.recheck(),
            Some(Closed::Truncated(to)) => self.go_back_to(&to, chunk),
            None => {}
        }
        Ok(Next::Wait)
    }

    fn take_ring_read(&mut self, read: &RingRead, chunk: &mut Chunk) {
        let Self { framer, ring, view, phase, .. } = self;
        let (mut is_in_step, behind): (bool, Vec<Partition>) =
            match std::mem::replace(phase, Phase::Seeking) {
                Phase::Reading(place) => (false, place.behind),
                _ => (true, Vec::new()),
            };
        // What nobody else will send is not worth room in the ring.
        let has_company = Arc::strong_count(view) > Self::OWN_VIEW_HANDLES;
        let keeper = (has_company && read.is_shared).then_some(&**ring);
        let mut last_shared = None;

        for slot in &read.slots {
            let (batch, events) = (&slot.batch, slot.matches.len() as u64);
            is_in_step =
                is_in_step || (behind.is_empty() && framer.can_keep_step_from(&batch.before));
            let events_before = chunk.events;
            if is_in_step && keeper.is_some() && events < framer.room() {
                chunk.push_shared(slot.shared_frames(&view.spec, ring));
                chunk.events += events;
                framer.events += events;
                last_shared = Some(slot);
            } else {
                slot.frame(framer, &behind, keeper, chunk);
                last_shared = None;
            }
            // An event that waited in the ring for a resume says nothing about latency.
            if is_in_step && chunk.events > events_before && batch.arrived >= self.opened {
                chunk.arrived.get_or_insert(batch.arrived);
            }
            if framer.is_full() {
                return;
            }
        }
        framer.pass_to(&read.reached, &behind);
        if let Some(slot) = last_shared {
            framer.has_moved = slot.batch.seq + 1 < read.next_seq || !slot.ends_batch();
        }
        let seq = read.next_seq;
        *phase = if is_in_step {
            Phase::InStep { seq }
        } else {
            Phase::Reading(super::RingCursor { seq, behind })
        };
    }

    fn replay_what_is_behind(&mut self) {
        match &self.phase {
            Phase::Reading(place) if !place.behind.is_empty() => {
                self.is_catching_up = self.has_control;
                let replay = self.replay.get_or_insert_with(|| {
                    Box::new(Replay::new(&self.feed, &self.ring, &self.framer))
                });
                replay.fetch(&self.feed, &self.ring, &self.framer, &place.behind);
            }
            Phase::Seeking => {}
            _ => self.replay = None,
        }
    }

    /// Offsets that were sent hold other records now. Staying put would lose those silently.
    fn go_back_to(&mut self, cut: &Cut, chunk: &mut Chunk) {
        self.framer.position.go_back_to(cut);
        self.framer.has_moved = true;
        if self.is_sse() {
            comment(
                &format!("the log has lost records and continues from {}", serde_json::json!(cut)),
                chunk,
            );
        }
        self.recheck();
    }

    fn recheck(&mut self) {
        let (feed, id, cut) = (self.feed.clone(), self.ring.source.id, self.framer.cut());
        self.replay = None;
        self.phase = Phase::Rechecking(Box::pin(async move {
            tokio::time::sleep(PAUSE_BEFORE_RECHECK).await;
            let sighting = feed.clone().sight_patiently().await?;
            let topic = &sighting.topic;
            let is_behind = |(partition, state): (Partition, &PartitionState)| {
                let position = if topic.continues(id) {
                    cut.get(&partition).copied()
                } else {
                    Some(Offset(0))
                };
                position.zip(state.offsets()).is_some_and(|(position, kept)| position < kept.start)
            };
            let holdings = if topic.partitions.iter().any(is_behind) {
                feed.holdings(topic).await?
            } else {
                None
            };
            Ok((sighting, holdings))
        }));
    }
}
