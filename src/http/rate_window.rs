//! Counts events against a limit for each period of time.

use std::time::Duration;

use tokio::time::Instant;

pub struct RateWindow {
    limit: usize,
    period: Duration,
    ends_at: Instant,
    count: usize,
}

impl RateWindow {
    pub fn new(limit: usize, period: Duration) -> Self {
        Self { limit, period, ends_at: Instant::now(), count: 0 }
    }

    /// Counts one event, unless this period has reached the limit.
    pub fn try_count(&mut self) -> bool {
        let now = Instant::now();
        if now >= self.ends_at {
            self.ends_at = now + self.period;
            self.count = 0;
        }
        if self.count >= self.limit {
            return false;
        }
        self.count += 1;
        true
    }

    /// Counts one event, in the next period if need be.
    pub async fn count(&mut self) {
        while !self.try_count() {
            tokio::time::sleep_until(self.ends_at).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn events_over_the_limit_wait_for_the_next_period() {
        let started = Instant::now();
        let mut window = RateWindow::new(2, Duration::from_secs(1));
        let mut seconds = Vec::new();
        for _ in 0..6 {
            window.count().await;
            seconds.push(started.elapsed().as_secs());
        }
        assert_eq!(seconds, [0, 0, 1, 1, 2, 2]);
        assert!(!window.try_count());
    }
}
