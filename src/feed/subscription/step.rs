//! What a subscription does each time it wakes. Nothing here waits.

use tokio_util::task::AbortOnDropHandle;

use super::{Ending, Phase, Subscription, Wake};
use crate::event::Line;
use crate::feed::budget::Charge;
use crate::feed::chunk::Chunk;
use crate::feed::replay::{Fetched, Replay};
use crate::feed::ring::{RingCursor, RingRead};
use crate::feed::view::OnKeep;
use crate::log::LogError;
use crate::topic::Closed;

pub enum Next {
    /// There is more to look at, though perhaps nothing to send.
    Again,
    Wait,
}

impl Subscription {
    pub(super) fn step(&mut self, wake: Wake, chunk: &mut Chunk) -> Result<Next, Ending> {
        let slice = match wake {
            Wake::Rejoin(rejoin) => {
                self.finish_rejoin(rejoin.map_err(Ending::Failed)?, chunk)?;
                // The caller still listens to the old ring.
                return Ok(Next::Again);
            }
            Wake::Slice(slice) => {
                if let Some(replay) = &mut self.replay {
                    replay.grow_window();
                }
                Some(*slice)
            }
            Wake::Memory(reserved) => {
                self.reserved = reserved;
                self.phase = Phase::Seeking;
                None
            }
            Wake::Ring | Wake::Timer => self.replay.as_mut().and_then(|replay| replay.try_next()),
        };
        if let Some(slice) = slice {
            self.take_slice(slice, chunk)?;
        }
        self.follow_backlog(chunk);
        if self.framer.has_own_epochs() {
            self.framer.adopt_epochs(&self.ring.head());
        }
        let next = if self.framer.is_full() { Next::Wait } else { self.read_ring(chunk)? };
        self.reserved = None;
        self.warn_of_undecodable(chunk);
        if self.framer.is_finished() {
            return Err(Ending::Complete);
        }
        self.replay_what_is_behind(chunk)?;
        if self.is_catching_up && self.records_behind() == 0 {
            self.is_catching_up = false;
            self.write_position(chunk);
        }
        Ok(next)
    }

    fn take_slice(
        &mut self,
        slice: Result<Fetched, LogError>,
        chunk: &mut Chunk,
    ) -> Result<(), Ending> {
        match slice {
            Ok(slice) => {
                if let Some(replay) = &mut self.replay {
                    replay.frame(slice, &mut self.framer, chunk);
                }
                // The partition may have reached the ring now.
                self.phase = Phase::Seeking;
            }
            Err(
                LogError::OutOfRange { .. }
                | LogError::Missing(_)
                | LogError::Changed(_)
                | LogError::Truncated { .. },
            ) => self.begin_rejoin(),
            // The next fetch leaves that partition out.
            Err(LogError::Unreadable(range))
                if self
                    .feed
                    .reader
                    .unreadable_at(range.partition, self.framer.position[range.partition])
                    .is_some() =>
            {
                self.replay = None;
            }
            Err(error) => return Err(Ending::Failed(error)),
        }
        Ok(())
    }

    fn follow_backlog(&mut self, chunk: &mut Chunk) {
        let Some(backlog) = &self.backlog else { return };
        if let Some(replay) = &mut self.replay {
            replay.frame_merged(&mut self.framer, chunk);
        }
        if backlog.is_sent(&self.framer) && !matches!(self.phase, Phase::Rejoining(_)) {
            self.backlog = None;
            self.replay = None;
            self.phase = Phase::Seeking;
        }
    }

    /// Finds the subscription's place in the ring, which must serve nothing of a backlog.
    fn seek(&self) -> RingCursor {
        self.ring.seek(&self.framer, |partition| {
            let position = self.framer.position[partition];
            self.ring_floor.get(&partition).is_some_and(|floor| position < *floor)
                || self.backlog.as_ref().is_some_and(|backlog| {
                    // Live events come after all of an ordered backlog.
                    backlog.is_ordered || backlog.is_pending(&self.framer, partition)
                })
        })
    }

    fn read_ring(&mut self, chunk: &mut Chunk) -> Result<Next, Ending> {
        let seq = match &self.phase {
            Phase::Rejoining(_) | Phase::WaitingForMemory(_) => return Ok(Next::Wait),
            Phase::Seeking => {
                self.phase = Phase::Reading(self.seek());
                return self.read_ring(chunk);
            }
            Phase::Reading(cursor) => cursor.seq,
            Phase::SharingFrames { seq } => *seq,
        };
        let Some(read) = self.ring.read(&self.view.0, seq) else {
            // The client was too slow, and its next events have left the ring.
            self.phase = Phase::Seeking;
            return Ok(Next::Again);
        };
        if read.next_seq != seq {
            self.frame_ring_read(&read, chunk);
        }
        if let Phase::WaitingForMemory(_) = self.phase {
            return Ok(Next::Wait);
        }
        if !read.is_at_head || self.framer.is_finished() {
            return Ok(Next::Again);
        }
        match read.closed {
            Some(Closed::Failed(error)) => return Err(Ending::Failed(error)),
            Some(Closed::Superseded) => self.begin_rejoin(),
            None => {}
        }
        Ok(Next::Wait)
    }

    fn frame_ring_read(&mut self, read: &RingRead, chunk: &mut Chunk) {
        let Self { feed, framer, ring, view, phase, reserved, .. } = self;
        // If the chunk fills up, the phase stays `Seeking`, and the next step finds its place again.
        let (mut is_sharing, behind) = match std::mem::replace(phase, Phase::Seeking) {
            Phase::Reading(cursor) => (false, cursor.behind),
            _ => (true, Vec::new()),
        };
        // A rendering is kept in the ring only if another subscription may send it too.
        let charge_ring = |seq, bytes| ring.charge(seq, bytes);
        let should_keep = read.is_shared && view.0.subscribers() > 1;
        let on_keep: Option<OnKeep> = if should_keep { Some(&charge_ring) } else { None };
        let mut is_last_shared = false;

        for found in &read.batches {
            let batch = &found.batch;
            let events = found.matches.len() as u64;
            is_sharing =
                is_sharing || (behind.is_empty() && framer.can_share_frames_from(&batch.before));
            let events_before = chunk.events;
            // A client that is slow keeps a large event alive after it has left the ring.
            let mut lines = None;
            if found.weight >= Line::LARGE_BYTES {
                let budget = &feed.context.budget;
                let lines = lines.insert(found.lines(&framer.spec.key, on_keep));
                let charge = reserved.take().map_or_else(|| budget.charge(0), |reserved| *reserved);
                match hold_large(lines, charge) {
                    Ok(charge) if charge.bytes() == 0 => {}
                    Ok(charge) => chunk.add_charge(charge),
                    Err(bytes) => {
                        if is_last_shared {
                            framer.advance_to(&batch.before, &behind);
                        }
                        let budget = budget.clone();
                        let reserve = tokio::spawn(async move { budget.reserve(bytes).await });
                        *phase = Phase::WaitingForMemory(AbortOnDropHandle::new(reserve));
                        return;
                    }
                }
            }
            is_last_shared = is_sharing && should_keep && events < framer.room();
            if is_last_shared {
                chunk.push_shared(found.shared_frames(&framer.spec, &charge_ring));
                chunk.events += events;
                framer.events += events;
            } else {
                let lines = lines.unwrap_or_else(|| found.lines(&framer.spec.key, on_keep));
                found.frame(&lines, framer, &behind, chunk);
            }
            // An event that waited in the ring for a resume says nothing about latency.
            if is_sharing && chunk.events > events_before && batch.arrived >= self.opened {
                chunk.arrived.get_or_insert(batch.arrived);
            }
            if framer.is_full() {
                return;
            }
        }
        framer.advance_to(&read.reached, &behind);
        if is_last_shared {
            framer.has_moved = read.ends_after_last_id(&framer.spec);
        }
        let seq = read.next_seq;
        *phase = if is_sharing {
            Phase::SharingFrames { seq }
        } else {
            Phase::Reading(RingCursor { seq, behind })
        };
    }

    fn replay_what_is_behind(&mut self, chunk: &mut Chunk) -> Result<(), Ending> {
        let behind = match &self.phase {
            Phase::Reading(cursor) if !cursor.behind.is_empty() => &cursor.behind,
            // Fetches that are under way may still be needed after the seek.
            Phase::Seeking => return Ok(()),
            _ => {
                self.replay = None;
                return Ok(());
            }
        };
        let reader = &self.feed.reader;
        let mut unreadable = Vec::new();
        for &partition in behind {
            let offset = self.framer.position[partition];
            if reader.topic.faults.skipped_from(partition, offset).is_some() {
                self.begin_rejoin();
                return Ok(());
            }
            unreadable.extend(reader.unreadable_at(partition, offset));
        }

        self.is_catching_up = self.has_control;
        let backlog = self.backlog.as_deref();
        let new_replay = || Box::new(Replay::new(&self.feed, &self.framer, backlog));
        self.replay.get_or_insert_with(new_replay).fetch(&self.ring, &self.framer, behind);

        let Some(error) = unreadable.first() else { return Ok(()) };
        // A response with an end would wait for ever, so it fails once all else has been sent.
        // A merge can send nothing else.
        let is_stuck =
            self.framer.until.is_some() && unreadable.len() == self.framer.unfinished().count();
        if is_stuck || backlog.is_some_and(|backlog| backlog.is_ordered) {
            return Err(Ending::Failed(error.clone()));
        }
        self.warn_of_unreadable(error, chunk);
        Ok(())
    }
}

/// Adds the large lines to the charge. If one does not fit, returns how many bytes all of them need.
fn hold_large(lines: &[Line], mut charge: Charge) -> Result<Charge, usize> {
    let large = || lines.iter().filter(|line| line.is_large());
    if !large().all(|line| charge.try_hold(line)) {
        return Err(large().map(Line::held_bytes).sum());
    }
    charge.resize(0);
    Ok(charge)
}
