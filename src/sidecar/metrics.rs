//! One sidecar's metrics.

use std::collections::HashMap;

use metrics::{Counter, Gauge, counter, gauge};

use super::{Job, Progress};
use crate::labels;
use crate::log::TopicSnapshot;

pub struct SidecarMetrics {
    stream: String,
    records: Counter,
    /// By job id: the job's lag and, for an index, also its progress and its size.
    gauges: HashMap<u64, Vec<Gauge>>,
}

impl SidecarMetrics {
    pub fn new(stream: &str) -> Self {
        let stream = labels::STREAMS.of(stream);
        let records = counter!("weir_sidecar_records_total", "stream" => stream.clone());
        Self { stream, records, gauges: HashMap::new() }
    }

    pub fn update(&mut self, progress: &Progress, topic: &TopicSnapshot, records_read: u64) {
        self.records.increment(records_read);
        let ended = self.gauges.extract_if(|id, _| !progress.processed_by_job.contains_key(id));
        ended.flat_map(|(_, gauges)| gauges).for_each(|gauge| gauge.set(0));

        for job in &progress.jobs {
            let total = progress.total(job, topic).max(1) as f64;
            let job_lag = progress.lag(job, topic) as f64;
            let index = progress.indexes.iter().find(|(index, _)| index.id() == job.id());
            let bytes = index.map_or(0, |(_, bytes)| *bytes) as f64;
            let gauges =
                self.gauges.entry(job.id()).or_insert_with(|| gauges_of(&self.stream, job));
            let values = [job_lag, 1.0 - (job_lag / total).min(1.0), bytes];
            gauges.iter().zip(values).for_each(|(gauge, value)| gauge.set(value));
        }
    }
}

impl Drop for SidecarMetrics {
    fn drop(&mut self) {
        self.gauges.values().flatten().for_each(|gauge| gauge.set(0));
    }
}

fn gauges_of(stream: &str, job: &Job) -> Vec<Gauge> {
    let name = match job {
        Job::Schema(_) => "schema",
        Job::Tally(_) => "stats",
        Job::Profile => "fields",
        Job::Similar => "similar",
        Job::State(_) => "state",
        Job::Index(index) => {
            let labels =
                [("stream", stream.to_owned()), ("index", labels::INDEXES.of(&index.to_string()))];
            let names = ["weir_index_lag_records", "weir_index_progress_ratio", "weir_index_bytes"];
            return names.map(|name| gauge!(name, &labels)).into();
        }
    };
    vec![gauge!("weir_sidecar_lag_records", "stream" => stream.to_owned(), "part" => name)]
}
