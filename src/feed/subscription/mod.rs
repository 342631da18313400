//! One client's progress through a stream, as a state machine that knows nothing of sockets.
//!
//! Each partition is served from the ring while the ring reaches back to its position, and from
//! replay while it does not. After each replayed slice the subscription seeks the ring again, which
//! is how a partition crosses from the archive or the log to live. The position is all the state
//! that matters: whatever else is dropped can be found again from it.

mod bounds;
mod control;
mod open;
mod rejoin;
mod sharing;
mod step;

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, Sleep};
use tokio_util::task::AbortOnDropHandle;

pub use self::open::Opened;
use self::rejoin::Rejoin;
use super::backlog::Backlog;
use super::budget::{Charge, Stall};
use super::chunk::Chunk;
use super::framer::Framer;
use super::replay::{Fetched, Replay};
use super::ring::{Ring, RingCursor};
use super::stream_feed::Feed;
use super::view::ViewHandle;
use crate::log::{Cut, LogError};
use crate::topic::Gap;

/// A socket that takes longer than this over a chunk is slower than the log.
const SLOW_WRITE: Duration = Duration::from_millis(100);
/// How often an offline or unreadable partition is tried again.
const BLOCKED_RETRY: Duration = Duration::from_millis(500);

pub struct Subscription {
    feed: Arc<Feed>,
    ring: Arc<Ring>,
    view: ViewHandle,
    framer: Framer,
    phase: Phase,
    replay: Option<Box<Replay>>,
    /// Memory for the large event in the ring that it has waited for.
    reserved: Option<Box<Charge>>,
    /// Counted only for compact SSE.
    bytes_since_id: usize,
    is_strict: bool,
    /// Whether SSE control events are on.
    has_control: bool,
    wants_identity: bool,
    has_warned_of_undecodable: bool,
    has_warned_of_unreadable: bool,
    /// Gaps further on that the client was told of at the start.
    announced: Vec<Gap>,
    /// The log start offset of each partition that starts in the archive. The ring may still have
    /// older records, but rows that were deleted from the archive must not come from it.
    ring_floor: Cut,
    /// Until it has been sent.
    backlog: Option<Box<Backlog>>,
    /// The client has been behind, and has not been told since that it has caught up.
    is_catching_up: bool,
    opened: std::time::Instant,
    last_output: Instant,
    timer: Pin<Box<Sleep>>,
}

enum Phase {
    /// Has yet to find out which partitions the ring can serve.
    Seeking,
    /// Reads the ring, and replays the partitions that are behind it.
    Reading(RingCursor),
    /// Has the ring's own position, so it sends its view's shared frames, ids included.
    SharingFrames { seq: u64 },
    /// Its next event in the ring is large, and the budget has no room for it.
    WaitingForMemory(AbortOnDropHandle<Charge>),
    /// The topic has changed. Waits for its position to be checked against the topic as it is now.
    Rejoining(BoxFuture<'static, Result<Rejoin, LogError>>),
}

/// Frames to send, and whether they are the last.
pub struct Output {
    pub chunk: Chunk,
    pub ending: Option<Ending>,
}

#[derive(Debug)]
pub enum Ending {
    /// `until` or `limit` was reached.
    Complete,
    /// A gap opened, and the reconnect must report it.
    Gap(Vec<Gap>),
    Failed(LogError),
    Shutdown,
    /// A reload has taken away the caller's access, or the stream.
    Reload,
}

/// What a subscription with nothing to send was woken by.
enum Wake {
    Ring,
    Timer,
    Slice(Box<Result<Fetched, LogError>>),
    Memory(Option<Box<Charge>>),
    Rejoin(Box<Result<Rejoin, LogError>>),
}

impl Subscription {
    pub fn feed(&self) -> &Arc<Feed> {
        &self.feed
    }

    /// Waits for something to send, with at most this many events. Nothing is lost if the future
    /// is dropped.
    pub async fn next(&mut self, max_events: u64) -> Output {
        self.framer.pause_at = self.framer.events.saturating_add(max_events);
        if let Some(replay) = &mut self.replay
            && self.last_output.elapsed() > SLOW_WRITE
        {
            replay.shrink_window();
        }
        let mut wake = Wake::Ring;
        loop {
            let ring = self.follows_every_batch().then(|| self.ring.clone());
            let view = self.view.0.clone();
            // Made before the ring is read, so that no batch slips in between.
            let notified = ring.as_ref().map_or(&view.wake, |ring| &ring.advanced).notified();

            let mut chunk = Chunk::default();
            let is_heartbeat_due =
                matches!(wake, Wake::Timer) && self.last_output.elapsed() >= self.heartbeat();
            let outcome = self.step(wake, &mut chunk);
            if chunk.is_empty() && is_heartbeat_due && outcome.is_ok() {
                self.write_heartbeat(&mut chunk);
            }
            wake = match outcome {
                Err(ending) => return self.finish(chunk, ending),
                Ok(_) if !chunk.is_empty() => return self.output(chunk),
                Ok(step::Next::Again) => self.pause().await,
                Ok(step::Next::Wait) if ring.is_none() && self.follows_every_batch() => Wake::Ring,
                Ok(step::Next::Wait) => {
                    drop(chunk);
                    self.wait(notified).await
                }
            };
        }
    }

    /// The last frames of a response that the server ends.
    pub fn end(&mut self, ending: Ending) -> Output {
        self.finish(Chunk::default(), ending)
    }

    /// The client has stopped reading `chunk`. Frees all else, and lets the budget disconnect the
    /// client if memory runs short.
    pub fn stall(&mut self, chunk: &Chunk) -> Stall {
        self.replay = None;
        self.reserved = None;
        if let Phase::WaitingForMemory(_) = self.phase {
            self.phase = Phase::Seeking;
        }
        let charged = chunk.charge.as_ref().map(|charge| charge.bytes());
        let budget = &self.feed.context.budget;
        match charged {
            Some(bytes) => budget.stall(bytes, std::iter::empty()),
            None => budget.stall(0, chunk.pieces()),
        }
    }

    /// Most subscriptions sleep through batches that match nothing, but these must see the
    /// moment at which they reach a cut.
    fn follows_every_batch(&self) -> bool {
        self.framer.until.is_some() || self.is_catching_up
    }

    fn heartbeat(&self) -> Duration {
        self.feed.context.config.heartbeat.0
    }

    fn output(&mut self, mut chunk: Chunk) -> Output {
        self.write_position_if_compact(&mut chunk);
        self.last_output = Instant::now();
        Output { chunk, ending: None }
    }

    /// Lets other tasks run during a long search, and keeps the heartbeat going through it.
    async fn pause(&mut self) -> Wake {
        tokio::task::yield_now().await;
        Wake::Timer
    }

    async fn wait(&mut self, notified: impl Future<Output = ()>) -> Wake {
        // The timer is set back only when it fires, which spares each event that cost.
        let is_fetching = self.replay.as_ref().is_some_and(|replay| replay.is_fetching());
        let mut due = self.last_output + self.heartbeat();
        if self.replay.is_some() && !is_fetching {
            due = due.min(Instant::now() + BLOCKED_RETRY);
        }
        if self.timer.is_elapsed() || due < self.timer.deadline() {
            self.timer.as_mut().reset(due);
        }

        let (rejoin, memory): (OptionFuture<_>, OptionFuture<_>) = match &mut self.phase {
            Phase::Rejoining(rejoin) => (Some(rejoin).into(), None.into()),
            Phase::WaitingForMemory(memory) => (None.into(), Some(memory).into()),
            _ => (None.into(), None.into()),
        };
        let slice: OptionFuture<_> = self.replay.as_mut().map(|replay| replay.next()).into();
        tokio::select! {
            biased;
            () = notified => Wake::Ring,
            () = &mut self.timer => Wake::Timer,
            Some(Some(slice)) = slice => Wake::Slice(Box::new(slice)),
            Some(memory) = memory => Wake::Memory(memory.ok().map(Box::new)),
            Some(rejoin) = rejoin => Wake::Rejoin(Box::new(rejoin)),
        }
    }
}
