//! Delivers a subscription's events to a [`FrameSink`].

use std::pin::{Pin, pin};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::broadcast::{Broadcasts, Membership};
use super::compress::Compressor;
use super::leases::Lease;
use super::sink::{Disconnect, FrameSink};
use super::telemetry::record_throttled;
use crate::access::{Permit, RateLimiter};
use crate::feed::{Chunk, Ending, Output, Subscription};

/// An open subscription, with everything needed to stream it.
pub struct Delivery {
    pub subscription: Subscription,
    pub broadcasts: Arc<Broadcasts>,
    pub preamble: Chunk,
    pub compressor: Option<Box<Compressor>>,
    /// Counts the response against `limits.connections`.
    pub _server_permit: OwnedSemaphorePermit,
    /// Counts the response against the caller's own limit.
    pub caller_permit: Permit,
    /// Ends the response at shutdown, or when a reload takes its access away.
    pub lease: Lease,
}

impl Delivery {
    /// Runs until the response ends. `client_left` completes when the client closes its side.
    pub async fn deliver(
        mut self: Box<Self>,
        sink: &mut impl FrameSink,
        client_left: Pin<&mut impl Future<Output = ()>>,
        shutdown: &CancellationToken,
    ) {
        self.subscription.feed().metrics.began();
        let is_finished = {
            let outcome = self.run(sink, client_left, shutdown).await;
            self.record_end(&outcome);
            outcome.is_ok_and(|ending| self.subscription.ends_cleanly(&ending))
        };
        // Release the permits first, since the client may reconnect at once.
        drop(self);
        if !is_finished {
            sink.abort().await;
        }
    }

    async fn run(
        &mut self,
        sink: &mut impl FrameSink,
        mut client_left: Pin<&mut impl Future<Output = ()>>,
        shutdown: &CancellationToken,
    ) -> Result<Ending, Disconnect> {
        let mut lease_ended = pin!(self.lease.ended.clone().cancelled_owned());
        let mut output = Output { chunk: std::mem::take(&mut self.preamble), ending: None };
        loop {
            let is_last =
                output.ending.as_ref().is_some_and(|ending| self.subscription.ends_cleanly(ending));
            if let Some(rate_limiter) = &self.caller_permit.rate_limiter
                && output.chunk.events > 0
            {
                let (chunk, client_left) = (&mut output.chunk, client_left.as_mut());
                Box::pin(throttle(rate_limiter, chunk, client_left, &self.lease.ended)).await?;
            }
            let has_events = output.chunk.events > 0;
            self.send(sink, output.chunk, is_last).await?;
            if let Some(ending) = output.ending {
                return Ok(ending);
            }
            if has_events && let Some(membership) = self.join_broadcast(sink) {
                let (client_left, lease_ended) = (client_left.as_mut(), lease_ended.as_mut());
                Box::pin(self.follow_broadcast(membership, sink, client_left, lease_ended)).await?;
            }
            // Yield, so that a client with a constant backlog does not starve other tasks.
            tokio::task::consume_budget().await;
            let rate_limiter = self.caller_permit.rate_limiter.as_ref();
            let max_events = rate_limiter.map_or(u64::MAX, RateLimiter::max_events_per_write);
            output = tokio::select! {
                biased;
                () = &mut lease_ended => {
                    let ending = if shutdown.is_cancelled() { Ending::Shutdown } else { Ending::Reload };
                    self.subscription.end(ending)
                }
                () = &mut client_left => return Err(Disconnect::ClientLeft),
                output = self.subscription.next(max_events) => output,
            };
        }
    }

    fn join_broadcast(&self, sink: &impl FrameSink) -> Option<Membership> {
        if self.compressor.is_some() || self.caller_permit.rate_limiter.is_some() {
            return None;
        }
        let reader = self.subscription.shared_reader()?;
        self.broadcasts.join(reader, sink.socket()?, &self.subscription.feed().metrics)
    }

    /// Sleeps while the group writes, and then takes up where that has stopped.
    async fn follow_broadcast(
        &mut self,
        membership: Membership,
        sink: &mut impl FrameSink,
        client_left: impl Future<Output = ()>,
        lease_ended: impl Future<Output = ()>,
    ) -> Result<(), Disconnect> {
        tokio::select! {
            () = client_left => return Err(Disconnect::ClientLeft),
            () = lease_ended => {}
            () = membership.released() => {}
            () = self.subscription.until_heartbeat() => {}
        }
        let sent = membership.leave();
        if let Some((position, sent_at)) = sent.last {
            self.subscription.skip_to(&position, sent.events, sent_at);
        }
        let mut rest = Chunk::default();
        rest.replace([sent.unwritten]);
        sink.send_encoded(&rest, &mut || self.subscription.stall(&rest).cut().boxed()).await
    }

    async fn send(
        &mut self,
        sink: &mut impl FrameSink,
        mut chunk: Chunk,
        is_last: bool,
    ) -> Result<(), Disconnect> {
        if let Some(compressor) = self.compressor.take() {
            self.compressor = Some(Box::pin(compressor.compress(&mut chunk, is_last)).await?);
        }
        let mut on_stall = || self.subscription.stall(&chunk).cut().boxed();
        if is_last {
            sink.finish(&chunk, &mut on_stall).await?;
        } else {
            sink.send(&chunk, &mut on_stall).await?;
        }
        self.subscription.feed().metrics.count_sent(&chunk, 1);
        Ok(())
    }

    fn record_end(&self, outcome: &Result<Ending, Disconnect>) {
        let feed = self.subscription.feed();
        feed.metrics.ended(match outcome {
            Ok(Ending::Complete) => "complete",
            Ok(Ending::Gap(_)) => "gap",
            Ok(Ending::Shutdown) => "shutdown",
            Ok(Ending::Reload) => "reload",
            Ok(Ending::Failed(error)) => {
                tracing::debug!(stream = feed.stream, %error, "ended a response");
                "log"
            }
            Err(Disconnect::ClientLeft) => "client",
            Err(Disconnect::Stalled) => "stalled",
            Err(Disconnect::Evicted) => "memory",
        });
    }
}

/// Waits until the caller's rate limit allows the chunk.
async fn throttle(
    rate_limiter: &RateLimiter,
    chunk: &mut Chunk,
    client_left: impl Future<Output = ()>,
    lease_ended: &CancellationToken,
) -> Result<(), Disconnect> {
    let send_at = rate_limiter.reserve(chunk.events);
    let now = Instant::now();
    if send_at > now {
        // Leave this chunk out of the latency metric: the caller's rate limit delays it.
        chunk.arrived = None;
        record_throttled(send_at - now);
        tokio::select! {
            () = tokio::time::sleep_until(send_at) => {}
            () = lease_ended.cancelled() => {}
            () = client_left => return Err(Disconnect::ClientLeft),
        }
    }
    Ok(())
}
