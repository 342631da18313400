//! Installs the Prometheus recorder, and says what each metric means.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use metrics::{describe_counter, describe_gauge, describe_histogram};
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder, PrometheusHandle};

const LATENCY_BUCKETS: [f64; 12] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0];
const QUERY_DURATION: &str = "weir_query_duration_seconds";
const QUERY_BUCKETS: [f64; 10] = [0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0];
/// Samples pile up until they are folded into their buckets, whether or not anyone scrapes.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

const REFUSAL_REASONS: [&str; 5] = ["credentials", "scope", "origin", "connections", "unavailable"];

const COUNTERS: &[(&str, &str)] = &[
    ("weir_access_refused_total", "Requests and sockets refused by access control, by reason."),
    ("weir_throttled_seconds_total", "Time that connections have waited for their event rate."),
    ("weir_schema_registry_failures_total", "Failed attempts to fetch a schema."),
    ("weir_archive_records_total", "Records that this replica has committed to the archive."),
    ("weir_archive_commits_total", "This replica's attempts to add to the archive, by outcome."),
    ("weir_archive_lost_records_total", "Offsets that expired before they were archived."),
    ("weir_archive_read_bytes_total", "Bytes read from the archive's data files."),
    ("weir_reloads_total", "Reloads of the config, by outcome."),
    ("weir_tls_handshakes_failed_total", "TLS handshakes that either side refused."),
    ("weir_http_requests_total", "Requests answered, by route and status."),
    ("weir_subscriptions_ended_total", "Streaming responses that have ended, by reason."),
    ("weir_events_sent_total", "Events written to clients."),
    ("weir_bytes_sent_total", "Body bytes written to streaming clients, after compression."),
    ("weir_events_published_total", "Events accepted over HTTP."),
    ("weir_records_read_total", "Records scanned for clients, live and for replay."),
    (
        "weir_records_fetched_total",
        "Records taken from the log, not from the cache or the archive.",
    ),
    (
        "weir_records_skipped_total",
        "Records that are no events, counted each time that one is read.",
    ),
    ("weir_records_undecodable_total", "Records that cannot be decoded, by reader and kind."),
    ("weir_gaps_total", "Gaps reported to clients, one for each partition."),
    ("weir_sidecar_records_total", "Records that the sidecar has read."),
    ("weir_metadata_bytes_written_total", "Bytes of summaries written to the metadata topic."),
    ("weir_query_records_planned_total", "Offsets that queries set out to read."),
];

const GAUGES: &[(&str, &str)] = &[
    ("weir_archive_lag_records", "Offsets in the log that are not archived yet."),
    ("weir_archive_up", "1 while the stream's table can be loaded and added to."),
    ("weir_archive_bytes", "The size of the table's data files."),
    ("weir_archive_files", "The number of the table's data files."),
    ("weir_sidecar_lag_records", "Offsets that a part of the sidecar does not reflect yet."),
    ("weir_index_lag_records", "Offsets that an index does not cover yet."),
    ("weir_index_progress_ratio", "The share of the kept offsets that an index covers."),
    ("weir_index_bytes", "The size of an index, before compression."),
    ("weir_queries_admitted", "Queries that run or wait for their turn."),
    ("weir_queries_running", "Queries that run."),
    ("weir_queries_following", "Open EMIT CHANGES queries."),
    ("weir_build_info", "Always 1, with the version as a label."),
    ("weir_connections", "Open sockets."),
    ("weir_subscriptions", "Open streaming responses."),
    ("weir_views", "Distinct combinations of parts, filters, fields and format in use."),
    ("weir_ring_bytes", "Memory held by the ring of recent events."),
    ("weir_live_lag_records", "Offsets between the live reader and the log's end."),
    ("weir_partitions_unreadable", "Partitions with a batch that the log cannot serve."),
    ("weir_log_up", "1 while the stream's topic can be looked up and read."),
    ("weir_replay_readers_busy", "Replay readers that are reading now."),
    ("weir_replay_readers_open", "Replay readers that exist, busy or not."),
    ("weir_replay_readers_limit", "The most replay readers that there may be."),
    (
        "weir_queued_bytes",
        "Memory held by replayed events and stalled frames that wait for a socket.",
    ),
    (
        "weir_queued_bytes_limit",
        "The value of weir_queued_bytes at which replay waits and stalled clients are cut.",
    ),
];

/// Needs a Tokio runtime, and must come before anything that records a metric.
pub fn install() -> Result<PrometheusHandle, BuildError> {
    let handle = PrometheusBuilder::new()
        .set_buckets(&LATENCY_BUCKETS)?
        .set_buckets_for_metric(Matcher::Full(QUERY_DURATION.to_owned()), &QUERY_BUCKETS)?
        .install_recorder()?;
    describe_histogram!(QUERY_DURATION, "From a query's arrival to its end, by outcome.");
    for &(name, help) in COUNTERS {
        describe_counter!(name, help);
    }
    for &(name, help) in GAUGES {
        describe_gauge!(name, help);
    }
    describe_histogram!(
        "weir_delivery_latency_seconds",
        "From the live reader to the socket, for each write to a caught-up client."
    );
    metrics::gauge!("weir_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    for reason in REFUSAL_REASONS {
        metrics::counter!("weir_access_refused_total", "reason" => reason).increment(0);
    }
    record_throttled(Duration::ZERO);
    for name in ["weir_queries_admitted", "weir_queries_running", "weir_queries_following"] {
        metrics::gauge!(name).set(0);
    }

    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

pub(super) fn count_refusal(reason: &'static str) {
    metrics::counter!("weir_access_refused_total", "reason" => reason).increment(1);
}

/// Records time spent rate-limited. Counters are integers, so the exact total is kept here.
pub(super) fn record_throttled(wait: Duration) {
    static MICROSECONDS: AtomicU64 = AtomicU64::new(0);
    let wait = wait.as_micros() as u64;
    let total = MICROSECONDS.fetch_add(wait, Ordering::Relaxed) + wait;
    metrics::counter!("weir_throttled_seconds_total").absolute(total / 1_000_000);
}
