//! One stream's metrics, looked up once.

use std::sync::atomic::{AtomicUsize, Ordering};

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::chunk::Chunk;
use crate::labels;
use crate::topic::{Gap, GapReason};

pub struct FeedMetrics {
    label: String,
    clients: AtomicUsize,
    subscriptions: Gauge,
    events_sent: Counter,
    bytes_sent: Counter,
    latency: Histogram,
    pub(super) live_records: Counter,
    pub(super) replayed_records: Counter,
    pub(super) views: Gauge,
    pub(super) ring_bytes: Gauge,
    pub(super) lag: Gauge,
    pub(super) up: Gauge,
    pub(super) unreadable_partitions: Gauge,
}

impl FeedMetrics {
    pub fn new(stream: &str) -> Self {
        let label = labels::STREAMS.of(stream);
        let stream = [("stream", label.clone())];
        let metrics = Self {
            clients: AtomicUsize::new(0),
            subscriptions: gauge!("weir_subscriptions", &stream),
            events_sent: counter!("weir_events_sent_total", &stream),
            bytes_sent: counter!("weir_bytes_sent_total", &stream),
            latency: histogram!("weir_delivery_latency_seconds", &stream),
            live_records: counter!("weir_records_read_total", "stream" => label.clone(), "reader" => "live"),
            replayed_records: counter!("weir_records_read_total", "stream" => label.clone(), "reader" => "replay"),
            views: gauge!("weir_views", &stream),
            ring_bytes: gauge!("weir_ring_bytes", &stream),
            lag: gauge!("weir_live_lag_records", &stream),
            up: gauge!("weir_log_up", &stream),
            unreadable_partitions: gauge!("weir_partitions_unreadable", &stream),
            label,
        };
        // A series that starts at zero lets `increase()` see the first fault.
        for reason in ["tombstone", "malformed", "too_deep", "hidden"] {
            metrics.by_reason("weir_records_skipped_total", reason).increment(0);
        }
        for reason in GapReason::ALL {
            metrics.by_reason("weir_gaps_total", reason.into()).increment(0);
        }
        metrics
    }

    /// For a stream that was deleted.
    pub(super) fn reset_gauges(&self) {
        for gauge in [&self.ring_bytes, &self.lag, &self.views, &self.unreadable_partitions] {
            gauge.set(0);
        }
        // A series cannot be removed, and 0 would raise an alert for a stream that is not served.
        self.up.set(f64::NAN);
    }

    pub fn clients(&self) -> usize {
        self.clients.load(Ordering::Relaxed)
    }

    pub fn began(&self) {
        self.clients.fetch_add(1, Ordering::Relaxed);
        self.subscriptions.increment(1);
    }

    pub fn ended(&self, reason: &'static str) {
        self.clients.fetch_sub(1, Ordering::Relaxed);
        self.subscriptions.decrement(1);
        self.by_reason("weir_subscriptions_ended_total", reason).increment(1);
    }

    pub fn count_sent(&self, chunk: &Chunk, clients: u64) {
        self.events_sent.increment(chunk.events * clients);
        self.bytes_sent.increment(chunk.len() as u64 * clients);
        if let Some(arrived) = chunk.arrived {
            self.latency.record_many(arrived.elapsed(), clients as usize);
        }
    }

    pub fn published(&self, events: usize) {
        counter!("weir_events_published_total", "stream" => self.label.clone())
            .increment(events as u64);
    }

    pub(super) fn skipped(&self, reason: &'static str) {
        self.by_reason("weir_records_skipped_total", reason).increment(1);
    }

    pub(super) fn gaps(&self, gaps: &[Gap]) {
        gaps.iter()
            .for_each(|gap| self.by_reason("weir_gaps_total", gap.reason.into()).increment(1));
    }

    fn by_reason(&self, name: &'static str, reason: &'static str) -> Counter {
        counter!(name, "stream" => self.label.clone(), "reason" => reason)
    }
}
