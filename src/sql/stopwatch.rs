//! Times queries for the metrics.

use metrics::histogram;
use tokio::time::Instant;

use super::SqlError;

/// Records a query's duration when it is dropped, so that cancelled queries count too.
pub struct Stopwatch {
    started: Instant,
    /// `None` for a query that follows changes, whose duration is meaningless.
    pub outcome: Option<&'static str>,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { started: Instant::now(), outcome: Some("left") }
    }

    pub fn stop(mut self, error: Option<&SqlError>) {
        if self.outcome.is_none() {
            return;
        }
        self.outcome = Some(match error {
            None => "complete",
            Some(SqlError::Query(_)) => "mistake",
            Some(SqlError::Deadline(_)) => "deadline",
            Some(SqlError::Busy(_)) => "busy",
            Some(SqlError::Log(_) | SqlError::Engine(_)) => "failed",
        });
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        if let Some(outcome) = self.outcome {
            histogram!("weir_query_duration_seconds", "outcome" => outcome)
                .record(self.started.elapsed());
        }
    }
}
