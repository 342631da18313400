//! What is published to live clients, how fast, and what each of them asks for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::events;
use crate::servers::Inlet;

/// Flat out, the publisher stays at most this far ahead of the average client.
const WINDOW_EVENTS: usize = 1024;
const WINDOW_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Load {
    pub clients: usize,
    events: Arc<Vec<Vec<u8>>>,
    /// `None` for as fast as the server takes them.
    pub interval: Option<Duration>,
    pub duration: Duration,
    /// Gives each client a filter, such that an event goes to just one.
    pub filter: Option<fn(usize) -> String>,
    pub is_compressed: bool,
    pub uses_tls: bool,
    /// The options of further clients, which read what they get but do not check it.
    pub bystanders: Vec<String>,
}

impl Load {
    pub fn flat_out(clients: usize, events: Vec<Vec<u8>>) -> Self {
        Self {
            clients,
            events: Arc::new(events),
            interval: None,
            duration: Duration::from_secs(5),
            filter: None,
            is_compressed: false,
            uses_tls: false,
            bystanders: Vec::new(),
        }
    }

    /// 20 events a second.
    pub fn paced(clients: usize, events: Vec<Vec<u8>>) -> Self {
        Self {
            interval: Some(Duration::from_millis(50)),
            duration: Duration::from_secs(15),
            ..Self::flat_out(clients, events)
        }
    }

    pub fn copies(&self) -> usize {
        if self.filter.is_some() { 1 } else { self.clients }
    }

    pub fn event(&self, number: u32) -> &[u8] {
        &self.events[number as usize % self.events.len()]
    }

    /// Returns the number of the next event.
    pub fn publish(&self, inlet: &Inlet, mut next: u32, delivered: &AtomicU64) -> Result<u32> {
        let mean_bytes = self.events.iter().map(Vec::len).sum::<usize>() / self.events.len();
        let (window, began) =
            ((WINDOW_BYTES / mean_bytes).clamp(8, WINDOW_EVENTS) as u32, Instant::now());
        let mut due = began;
        while began.elapsed() < self.duration {
            let received = (delivered.load(Ordering::Relaxed) / self.copies() as u64) as u32;
            let count = if self.interval.is_some() { 1 } else { window / 8 };
            if next + count > received + window {
                std::thread::sleep(Duration::from_micros(200));
                continue;
            }
            let events: Vec<_> = (next..next + count)
                .map(|number| events::marked(self.event(number), number))
                .collect();
            inlet.publish(next, &events)?;
            next += count;
            due += self.interval.unwrap_or_default();
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        Ok(next)
    }
}
