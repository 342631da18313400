//! What the tests share: weir as a process, a stream on either log, and an HTTP client.

mod archive;
pub mod certificate;
pub mod client;
pub mod cluster;
mod hyperstream;
pub mod private_cluster;
pub mod process;
pub mod registry;
pub mod transport;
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
    ($($(#[$attribute:meta])* $name:ident),+ $(,)?) => {
        mod on_embedded {
            $($(#[$attribute])*
            #[tokio::test]
            async fn $name() {
                super::$name(crate::support::Backend::Embedded).await;
            })+
        }
        mod on_kafka {
            $($(#[$attribute])*
            #[tokio::test]
            #[ignore = "needs Kafka: run scripts/test"]
            async fn $name() {
                super::$name(crate::support::Backend::Kafka).await;
            })+
        }
    };
}

/// A test without an argument is a `#[tokio::test]`, which starts its own runtime.
macro_rules! run_test {
    ($name:ident()) => {
        super::$name()
    };
    ($name:ident($argument:expr)) => {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(super::$name($argument))
    };
}

/// Runs each of these calls as a test over HTTP/1.1 with TLS, and over HTTP/2 with and without it.
macro_rules! on_other_transports {
    ($($(#[$attribute:meta])* $name:ident($($argument:expr)?)),+ $(,)?) => {
        on_other_transports!(over_http1_tls true false $($(#[$attribute])* $name($($argument)?)),+);
        on_other_transports!(over_http2 false true $($(#[$attribute])* $name($($argument)?)),+);
        on_other_transports!(over_http2_tls true true $($(#[$attribute])* $name($($argument)?)),+);
    };
    ($module:ident $is_tls:literal $is_http2:literal $($(#[$attribute:meta])* $name:ident($($argument:expr)?)),+) => {
        mod $module {
            use super::*;
            $($(#[$attribute])*
            #[test]
            fn $name() {
                transport::Transport { is_tls: $is_tls, is_http2: $is_http2 }.choose();
                run_test!($name($($argument)?));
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

/// Without the three fields that weir adds, and without `event` if it has no others.
pub fn untagged(event: &Value) -> Value {
    let mut event = event.clone();
    let tags = event["event"].as_object_mut().unwrap();
    tags.retain(|name, _| !["partition", "offset", "date_published"].contains(&name.as_str()));
    if tags.is_empty() {
        event.as_object_mut().unwrap().shift_remove("event");
    }
    event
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

/// A route with a value for each of its placeholders.
pub fn example_path(route: &str, stream: &str) -> String {
    let values = [
        ("{stream}", stream),
        ("{partition}", "0"),
        ("{offset}", "0"),
        ("{key}", "k"),
        ("{file}", "main.js"),
        ("{name}", "n"),
        ("{date}", "2026-01-02"),
        ("{hour}", "03"),
        ("{id}", "enwiki_namespace_0"),
        ("{chunk}", "0"),
    ];
    values.iter().fold(route.to_owned(), |path, (name, value)| path.replace(name, value))
}
