//! Writes a line to the log for each query, and times it for the metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use metrics::histogram;
use tokio::time::Instant;
use tracing::Span;

use super::{Request, Set, SqlError};

const MAX_SQL_CHARS: usize = 4096;

/// Writes when it is dropped, so that queries whose client has left count too.
pub struct QueryLog {
    span: Span,
    identity: String,
    sql: String,
    set: Set,
    started: Instant,
    pub records_read: Arc<AtomicU64>,
    is_following: bool,
    outcome: &'static str,
    error: Option<String>,
}

impl QueryLog {
    pub fn start(request: &Request) -> Self {
        Self {
            span: Span::current(),
            identity: request.identity.clone(),
            sql: request.sql.chars().take(MAX_SQL_CHARS).collect(),
            set: request.set,
            started: Instant::now(),
            records_read: Arc::default(),
            is_following: false,
            outcome: "left",
            error: None,
        }
    }

    /// Such a query may not end for days, so its start is logged too.
    pub fn start_following(&mut self) {
        self.is_following = true;
        self.write("following");
    }

    pub fn stop(mut self, error: Option<&SqlError>) {
        self.error = error.map(SqlError::to_string);
        self.outcome = match error {
            None => "complete",
            Some(SqlError::Query(_)) => "mistake",
            Some(SqlError::Deadline(_)) => "deadline",
            Some(SqlError::Busy(_)) => "busy",
            Some(SqlError::Log(_) | SqlError::Engine(_)) => "failed",
        };
    }

    fn write(&self, outcome: &str) {
        let _entered = self.span.enter();
        tracing::info!(
            target: "weir::query",
            identity = self.identity,
            sql = self.sql,
            set = ?self.set,
            duration_ms = self.started.elapsed().as_millis() as u64,
            records_read = self.records_read.load(Ordering::Relaxed),
            outcome,
            error = self.error,
            "query"
        );
    }
}

impl Drop for QueryLog {
    fn drop(&mut self) {
        self.write(self.outcome);
        if !self.is_following {
            histogram!("weir_query_duration_seconds", "outcome" => self.outcome)
                .record(self.started.elapsed());
        }
    }
}
