//! What the tests share: weir as a process, a stream on either log, and an HTTP client.

mod archive;
pub mod client;
pub mod cluster;
mod hyperstream;
pub mod process;
pub mod world;

use std::time::{Duration, Instant};

pub use archive::Archived;
pub use client::Call;
pub use hyperstream::{column, lines};
pub use process::Weir;
pub use serde_json::{Value, json};
pub use world::{Backend, World};

/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Makes a test on each log out of each `async fn(Backend)` that is named.
macro_rules! on_both_logs {
    ($($name:ident),+ $(,)?) => {
        mod on_embedded {
            $(#[tokio::test]
            async fn $name() {
                super::$name(crate::support::Backend::Embedded).await;
            })+
        }
        mod on_kafka {
            $(#[tokio::test]
            #[ignore = "needs Kafka: run scripts/test"]
            async fn $name() {
                super::$name(crate::support::Backend::Kafka).await;
            })+
        }
    };
}

/// `WEIR_TEST_SEED` makes the seeded tests try other data.
pub fn seed() -> u64 {
    std::env::var("WEIR_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// An event's partition and offset.
pub fn place(event: &Value) -> (u64, u64) {
    (event["event"]["partition"].as_u64().unwrap(), event["event"]["offset"].as_u64().unwrap())
}

pub fn sorted_places(events: &[Value]) -> Vec<(u64, u64)> {
    let mut places: Vec<_> = events.iter().map(place).collect();
    places.sort_unstable();
    places
}

/// The events `{"n": 0}`, `{"n": 1}` and so on, padded to about `bytes` each.
pub fn numbered(numbers: std::ops::Range<u64>, bytes: usize) -> String {
    let pad = "x".repeat(bytes);
    numbers.map(|n| format!("{{\"n\":{n},\"pad\":\"{pad}\"}}\n")).collect()
}
