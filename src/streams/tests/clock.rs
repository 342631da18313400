//! Time in tests on the scripted log. Every wait is bounded in real time.

use std::pin::pin;
use std::time::{Duration, Instant};

/// How much real time a test waits before it fails.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const TICK: Duration = Duration::from_millis(50);
/// A timeout that no test reaches.
pub const NEVER: Duration = Duration::from_secs(1_000_000);

/// Pauses Tokio's clock, and then advances it by one tick in each real millisecond.
///
/// Left alone, a paused clock would race ahead while a tail's thread works, and stand still while a
/// reader polls an offline partition.
pub fn speed_up() {
    tokio::time::pause();
    tokio::spawn(async {
        let millisecond = || std::thread::sleep(Duration::from_millis(1));
        while tokio::task::spawn_blocking(millisecond).await.is_ok() {
            tokio::time::advance(TICK).await;
        }
    });
}

pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let mut future = pin!(future);
    loop {
        if let Ok(output) = tokio::time::timeout(TICK, &mut future).await {
            return output;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
    }
}

pub async fn eventually(what: &str, mut is_done: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !is_done().await {
            tokio::time::sleep(TICK).await;
        }
    })
    .await;
}
