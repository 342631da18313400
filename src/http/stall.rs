//! Decides when a client that takes no bytes counts as stalled, and when it is cut.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::sink::{Disconnect, OnStall};

/// A client that takes nothing for this long counts as stalled. TCP shows a reader's progress only in
/// steps of up to a few hundred kilobytes, so a client that has paused before gets a multiple of that.
pub const STALL_AFTER: Duration = Duration::from_secs(5);
const MAX_STALL_AFTER: Duration = Duration::from_secs(30);
const PAUSES_BEFORE_STALL: u32 = 3;

/// One for each response.
pub struct StallTimer {
    pub write_timeout: Duration,
    stall_after: Duration,
}

impl StallTimer {
    pub fn new(write_timeout: Duration) -> Self {
        Self { write_timeout, stall_after: STALL_AFTER }
    }

    /// `progress` completes when the client has taken some bytes.
    pub async fn wait<T>(
        &mut self,
        progress: impl Future<Output = io::Result<T>>,
        on_stall: OnStall<'_>,
    ) -> Result<T, Disconnect> {
        let started = Instant::now();
        let Self { write_timeout, stall_after } = *self;
        let mut progress = pin!(progress);
        let outcome = match timeout(stall_after.min(write_timeout), &mut progress).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let rest = timeout(write_timeout.saturating_sub(stall_after), progress);
                tokio::select! {
                    outcome = rest => outcome.map_err(|_| Disconnect::Stalled)?,
                    () = on_stall() => return Err(Disconnect::Evicted),
                }
            }
        };
        self.stall_after =
            (started.elapsed() * PAUSES_BEFORE_STALL).clamp(stall_after, MAX_STALL_AFTER);
        Ok(outcome?)
    }
}
