//! The HTTP server: connections, routes, request parsing and the mapping of errors to responses.

mod body;
mod broadcast;
mod capacity;
mod compress;
mod connection;
mod console;
mod cors;
mod delivery;
mod download;
mod error;
mod error_code;
mod exports;
mod guard;
mod gzip;
mod handover;
mod head_limits;
mod http1;
mod http1_sink;
mod http2;
mod indexes;
mod json;
mod leases;
mod listing;
mod login;
mod look_up;
mod manage;
mod metadata;
mod negotiate;
mod offload;
mod options;
mod publish;
mod rate_window;
mod realtime;
mod request_reader;
mod routes;
#[cfg(feature = "sql")]
mod row_delivery;
mod server;
mod sink;
mod socket;
#[cfg(feature = "sql")]
mod sql;
mod stall;
mod status;
pub mod telemetry;
mod tls;

use std::sync::Arc;

use metrics_exporter_prometheus::PrometheusHandle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use self::broadcast::Broadcasts;
pub use self::capacity::Capacity;
use self::error::ApiError;
pub use self::error_code::ErrorCode;
use self::leases::{Lease, Leases, Needs};
pub use self::options::{NAMES as OPTION_NAMES, RequestContext, parse as parse_options};
pub use self::routes::operations;
pub use self::server::{bind, serve};
pub use self::tls::Certificate;
use self::tls::Tls;
use crate::access::{Access, Caller};
use crate::config::Config;
use crate::export::Exports;
use crate::streams::{Stream, Streams};

/// State shared by all handlers.
pub struct App {
    config: Arc<Config>,
    capacity: Capacity,
    access: watch::Sender<Arc<Access>>,
    tls: Option<Arc<Tls>>,
    leases: Arc<Leases>,
    streams: Arc<Streams>,
    exports: Arc<Exports>,
    #[cfg(feature = "sql")]
    engine: Arc<crate::sql::Engine>,
    metrics: PrometheusHandle,
    shutdown: CancellationToken,
    subscriptions: Arc<Semaphore>,
    http2_requests: Semaphore,
    compressors: Arc<Semaphore>,
    broadcasts: Arc<Broadcasts>,
    /// The memory budget for publish bodies. One permit is 1 KiB.
    publish_budget: Arc<Semaphore>,
    /// The same for the answers to look-ups and listings.
    listing_budget: Arc<Semaphore>,
}

impl App {
    pub fn new(
        config: Arc<Config>,
        capacity: Capacity,
        access: Access,
        certificate: Option<Certificate>,
        streams: Arc<Streams>,
        #[cfg(feature = "sql")] engine: Arc<crate::sql::Engine>,
        metrics: PrometheusHandle,
    ) -> Arc<Self> {
        let permits = |count| Arc::new(Semaphore::new(count));
        Arc::new(Self {
            subscriptions: permits(capacity.subscriptions),
            http2_requests: Semaphore::new(capacity.sockets.regular),
            compressors: permits(config.limits.compressors),
            publish_budget: permits(
                config.memory.component_budget().max(config.limits.publish.0).div_ceil(1024),
            ),
            listing_budget: permits(config.memory.component_budget() / 1024),
            exports: Exports::new(&config),
            broadcasts: Arc::default(),
            shutdown: CancellationToken::new(),
            access: watch::Sender::new(Arc::new(access)),
            tls: certificate
                .map(|certificate| Arc::new(Tls::new(certificate, config.limits.handshakes))),
            leases: Arc::default(),
            config,
            capacity,
            streams,
            #[cfg(feature = "sql")]
            engine,
            metrics,
        })
    }

    pub fn access(&self) -> Arc<Access> {
        self.access.borrow().clone()
    }

    /// To be called after the streams have been reloaded. Returns how many responses it has ended.
    pub fn reload(&self, access: Access, certificate: Option<Certificate>) -> usize {
        if let Some((tls, certificate)) = self.tls.as_ref().zip(certificate) {
            tls.set_certificate(certificate);
        }
        self.access.send_replace(Arc::new(access));
        self.leases.end_outdated(&self.access())
    }

    fn lease(&self, needs: Needs, ended: CancellationToken) -> Result<Lease, ApiError> {
        let lease = self.leases.add(needs, ended);
        // A reload since the request was authorized has not seen this lease.
        if !lease.is_valid(&self.access()) {
            return Err(ApiError::unavailable("the key or the stream has just changed; try again"));
        }
        Ok(lease)
    }

    fn stream(&self, name: &str) -> Result<Arc<Stream>, ApiError> {
        if let Some(stream) = self.streams.get(name) {
            return Ok(stream);
        }
        // Without the list of topics, weir cannot tell whether a pattern would serve it.
        Err(self.streams.listing_error().map_or_else(|| ApiError::no_stream(name), ApiError::from))
    }

    /// Counts a streaming response against the server's limit, until the permit is dropped.
    fn subscription_permit(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.subscriptions.clone().try_acquire_owned().map_err(|_| {
            let limit = self.capacity.subscriptions;
            let cause = if limit < self.config.limits.connections {
                "the limit on open files allows no more"
            } else {
                "limits.connections"
            };
            let message = format!("all {limit} connections are taken ({cause})");
            ApiError::with_code(ErrorCode::ConnectionLimit, message)
        })
    }

    fn visible_streams(&self, caller: &Caller) -> Result<Vec<Arc<Stream>>, ApiError> {
        if let Some(error) = self.streams.listing_error() {
            return Err(error.into());
        }
        Ok(self
            .streams
            .all()
            .into_iter()
            .filter(|stream| caller.can_access(&stream.name))
            .collect())
    }
}
