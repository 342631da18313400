//! The HTTP server: connections, routes, request parsing and the mapping of errors to responses.

mod body;
mod compress;
mod console;
mod cors;
mod delivery;
mod error;
mod guard;
mod indexes;
mod json;
mod login;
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
pub use self::options::{NAMES as OPTION_NAMES, RequestContext, parse as parse_options};
pub use self::routes::operations;
pub use self::server::{bind, serve};
use crate::access::{Access, Caller};
use crate::config::Config;
use crate::streams::{Stream, Streams};

/// State shared by all handlers.
pub struct App {
    config: Arc<Config>,
    access: Access,
    streams: Arc<Streams>,
    #[cfg(feature = "sql")]
    engine: Arc<crate::sql::Engine>,
    metrics: PrometheusHandle,
    shutdown: CancellationToken,
    subscriptions: Arc<Semaphore>,
    compressors: Arc<Semaphore>,
    /// The memory budget for publish bodies. One permit is 1 KiB.
    publish_budget: Arc<Semaphore>,
}

impl App {
    pub fn new(
        config: Arc<Config>,
        access: Access,
        streams: Arc<Streams>,
        #[cfg(feature = "sql")] engine: Arc<crate::sql::Engine>,
        metrics: PrometheusHandle,
    ) -> Arc<Self> {
        let permits = |count| Arc::new(Semaphore::new(count));
        Arc::new(Self {
            subscriptions: permits(config.limits.connections),
            compressors: permits(config.limits.compressors),
            publish_budget: permits(
                config.memory.component_budget().max(config.limits.publish.0).div_ceil(1024),
            ),
            shutdown: CancellationToken::new(),
            config,
            access,
            streams,
            #[cfg(feature = "sql")]
            engine,
            metrics,
        })
    }

    fn stream(&self, name: &str) -> Result<Arc<Stream>, ApiError> {
        self.streams.get(name).ok_or_else(|| ApiError::no_stream(name))
    }

    fn visible_streams(&self, caller: &Caller) -> Vec<Arc<Stream>> {
        self.streams.all().into_iter().filter(|stream| caller.can_access(&stream.name)).collect()
    }
}
