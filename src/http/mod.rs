//! The HTTP server: connections, routes, request parsing and the mapping of errors to responses.

mod body;
mod compress;
mod delivery;
mod error;
mod indexes;
mod manage;
mod metadata;
mod negotiate;
mod options;
mod publish;
mod realtime;
mod routes;
mod server;
mod socket;
#[cfg(feature = "sql")]
mod sql;
mod status;
pub mod telemetry;

use std::sync::Arc;

use metrics_exporter_prometheus::PrometheusHandle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::error::ApiError;
pub use self::options::NAMES as OPTION_NAMES;
pub use self::routes::operations;
pub use self::server::{bind, serve};
use crate::config::Config;
use crate::streams::{Stream, Streams};

/// What every handler can reach.
pub struct App {
    config: Arc<Config>,
    streams: Arc<Streams>,
    #[cfg(feature = "sql")]
    engine: Arc<crate::sql::Engine>,
    metrics: PrometheusHandle,
    shutdown: CancellationToken,
    subscriptions: Arc<Semaphore>,
    compressors: Arc<Semaphore>,
    /// In KiB: room for the publish bodies that are in memory.
    publish_room: Arc<Semaphore>,
}

impl App {
    pub fn new(
        config: Arc<Config>,
        streams: Arc<Streams>,
        #[cfg(feature = "sql")] engine: Arc<crate::sql::Engine>,
        metrics: PrometheusHandle,
    ) -> Arc<Self> {
        let permits = |count| Arc::new(Semaphore::new(count));
        Arc::new(Self {
            subscriptions: permits(config.limits.connections),
            compressors: permits(config.limits.compressors),
            publish_room: permits(
                config.memory.share().max(config.limits.publish.0).div_ceil(1024),
            ),
            shutdown: CancellationToken::new(),
            config,
            streams,
            #[cfg(feature = "sql")]
            engine,
            metrics,
        })
    }

    fn stream(&self, name: &str) -> Result<Arc<Stream>, ApiError> {
        self.streams.get(name).ok_or_else(|| {
            ApiError::not_found(format!(
                "there is no stream \"{name}\"; GET /api/streams lists those that there are"
            ))
        })
    }
}
