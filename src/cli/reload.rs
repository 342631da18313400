//! Applies a changed config on SIGHUP.

use std::sync::Arc;

use tokio::signal::unix::Signal;

use super::logging::{self, LevelHandle};
use crate::config::Config;
use crate::http::{App, Certificate};
use crate::streams::Streams;

/// Reads the config again, with the variables and flags that weir was started with.
pub type LoadConfig = Box<dyn Fn() -> anyhow::Result<Config> + Send + Sync>;

pub struct Reloader {
    pub load_config: LoadConfig,
    pub running: Arc<Config>,
    pub app: Arc<App>,
    pub streams: Arc<Streams>,
    pub log_level: LevelHandle,
}

impl Reloader {
    /// Signals that arrive during a reload cause one more.
    pub async fn run(self, mut hangups: Signal) {
        let count = |outcome| metrics::counter!("weir_reloads_total", "outcome" => outcome);
        let (done, failed) = (count("ok"), count("failed"));
        let reloader = Arc::new(self);
        while hangups.recv().await.is_some() {
            let reloader = reloader.clone();
            let outcome = tokio::task::spawn_blocking(move || reloader.reload()).await;
            match outcome.unwrap_or_else(|error| Err(error.into())) {
                Ok(()) => done.increment(1),
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::error!(error, "cannot reload the config; nothing has changed");
                    failed.increment(1);
                }
            }
        }
    }

    fn reload(&self) -> anyhow::Result<()> {
        let loaded = (self.load_config)()?;
        loaded.validate()?;
        let config = self.running.reloaded(&loaded);
        config.validate()?;
        let log_level = logging::parse_level(&config.log.level)?;
        let certificate = Certificate::load(&config.tls)?;
        let access = self.app.access().reloaded(&config)?;
        // The last step that can fail, and the first that changes anything.
        self.streams.load(&config)?;
        let responses_ended = self.app.reload(access, certificate);
        let _ = self.log_level.reload(log_level);

        let settings = config.differences(&loaded).join(", ");
        if !settings.is_empty() {
            tracing::warn!(settings, "these settings change only with a restart");
        }
        tracing::info!(streams = self.streams.all().len(), responses_ended, "reloaded the config");
        Ok(())
    }
}
