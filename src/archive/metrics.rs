//! One stream's archive metrics.

use metrics::{Counter, Gauge, counter, gauge};

use crate::labels;

pub struct ArchiveMetrics {
    pub lag: Gauge,
    pub up: Gauge,
    pub bytes: Gauge,
    pub files: Gauge,
    pub records: Counter,
    pub lost_records: Counter,
    pub read_bytes: Counter,
    pub committed: Counter,
    pub conflicts: Counter,
    pub failed: Counter,
}

impl ArchiveMetrics {
    pub fn new(stream: &str) -> Self {
        let label = labels::STREAMS.of(stream);
        let stream = [("stream", label.clone())];
        let commits = |outcome| counter!("weir_archive_commits_total", "stream" => label.clone(), "outcome" => outcome);
        Self {
            lag: gauge!("weir_archive_lag_records", &stream),
            up: gauge!("weir_archive_up", &stream),
            bytes: gauge!("weir_archive_bytes", &stream),
            files: gauge!("weir_archive_files", &stream),
            records: counter!("weir_archive_records_total", &stream),
            lost_records: counter!("weir_archive_lost_records_total", &stream),
            read_bytes: counter!("weir_archive_read_bytes_total", &stream),
            committed: commits("committed"),
            conflicts: commits("overtaken"),
            failed: commits("failed"),
        }
    }
}
