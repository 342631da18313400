//! Wires the log, the streams and the server together, for `serve` and `demo`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::{join_all, select_all};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::logging::{self, LevelHandle};
use super::reload::{LoadConfig, Reloader};
use super::{background, print_stderr};
use crate::access::Access;
use crate::config::Config;
use crate::http::{self, App, Capacity, Certificate};
use crate::log::Log;
use crate::log::decoding::DecodingLog;
use crate::log::embedded::EmbeddedLog;
use crate::log::kafka::KafkaLog;
use crate::streams::Streams;

/// How long startup waits for topic metadata. A reachable log answers well within this, so
/// `/readyz` is accurate from the first request.
const STARTUP_METADATA_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Gateway {
    pub streams: Arc<Streams>,
    pub address: SocketAddr,
    config: Arc<Config>,
    app: Arc<App>,
    log_level: LevelHandle,
    listener: TcpListener,
    metrics_listener: Option<TcpListener>,
    signals: [Signal; 3],
    runtime: Runtime,
    background: Runtime,
}

impl Gateway {
    pub fn open(config: Config) -> anyhow::Result<Self> {
        config.validate()?;
        let log_level = logging::start(&config.log)?;
        let certificate = Certificate::load(&config.tls)?;
        let capacity = connection_capacity(config.limits.connections)?;
        let runtime = Builder::new_multi_thread()
            .thread_keep_alive(background::THREAD_KEEP_ALIVE)
            .enable_all()
            .build()?;
        let _context = runtime.enter();
        let metrics = http::telemetry::install()?;
        let bind = |key, address| {
            runtime
                .block_on(http::bind(address))
                .with_context(|| format!("{key}: cannot listen on \"{address}\""))
        };
        let listener = bind("listen", &config.listen)?;
        let access = Access::new(&config, listener.local_addr()?.ip())?;
        let metrics_listener = if config.metrics_listen.is_empty() {
            None
        } else {
            Some(bind("metrics_listen", &config.metrics_listen)?)
        };
        let signals = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ];

        let log: Arc<dyn Log> = if config.uses_kafka() {
            KafkaLog::open(&config)?
        } else {
            EmbeddedLog::open(&config.data_dir).with_context(|| {
                format!("cannot open the embedded log in {}", config.data_dir.display())
            })?
        };
        let config = Arc::new(config);
        let log = DecodingLog::over(log, config.clone())?;
        let background = background::runtime()?;
        let (streams, app) = assemble(
            config.clone(),
            capacity,
            access,
            certificate,
            log,
            background.handle().clone(),
            metrics,
        )?;
        Ok(Self {
            streams,
            address: listener.local_addr()?,
            config,
            app,
            log_level,
            listener,
            metrics_listener,
            signals,
            runtime,
            background,
        })
    }

    /// Serves until SIGTERM or SIGINT. `on_listening` runs once requests are accepted. SIGHUP
    /// reloads the config, and without one to load it stops weir too.
    pub fn run(self, load_config: Option<LoadConfig>, on_listening: impl FnOnce()) {
        let Self {
            streams,
            address,
            config,
            app,
            log_level,
            listener,
            metrics_listener,
            signals: [terminate, interrupt, hangup],
            runtime,
            background,
        } = self;
        runtime.block_on(async {
            let all = streams.all();
            let _ = tokio::time::timeout(
                STARTUP_METADATA_TIMEOUT,
                join_all(all.iter().map(|stream| stream.topic.refresh())),
            )
            .await;
            let scheme = if config.tls.is_enabled() { "https" } else { "http" };
            print_stderr(format_args!("listening on {scheme}://{address}"));
            if let Some(Ok(address)) = metrics_listener.as_ref().map(TcpListener::local_addr) {
                print_stderr(format_args!("metrics on http://{address}/metrics"));
            }
            on_listening();
            let mut stop_signals = vec![terminate, interrupt];
            if let Some(load_config) = load_config {
                let (app, streams) = (app.clone(), streams.clone());
                let reloader = Reloader { load_config, running: config, app, streams, log_level };
                tokio::spawn(reloader.run(hangup));
            } else {
                stop_signals.push(hangup);
            }
            let stop = async move {
                select_all(stop_signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
                tracing::info!("shutting down");
            };
            let _ = tokio::spawn(http::serve(listener, metrics_listener, app, stop)).await;
        });
        // Skip cleanup: closing a Kafka client can block indefinitely, and every acknowledged write
        // is already durable.
        runtime.shutdown_background();
        background.shutdown_background();
        std::mem::forget(streams);
    }
}

/// Raises the limit on open files as far as is allowed, and fits the connections into it.
fn connection_capacity(connections: usize) -> anyhow::Result<Capacity> {
    // Each client is a socket, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let (limit, _hard) =
        rlimit::Resource::NOFILE.get().context("cannot read the limit on open files")?;
    let capacity = Capacity::new(connections, usize::try_from(limit).unwrap_or(usize::MAX));
    if capacity.subscriptions < connections {
        tracing::warn!(
            "the limit of {limit} open files allows only {} streaming responses; raise it to {} (ulimit -n), or lower limits.connections from {connections}",
            capacity.subscriptions,
            Capacity::descriptors_for(connections),
        );
    }
    Ok(capacity)
}

fn assemble(
    config: Arc<Config>,
    capacity: Capacity,
    access: Access,
    certificate: Option<Certificate>,
    log: Arc<dyn Log>,
    background: Handle,
    metrics: PrometheusHandle,
) -> anyhow::Result<(Arc<Streams>, Arc<App>)> {
    #[cfg(not(feature = "sql"))]
    let (transformer, archives) = (None, None);
    #[cfg(feature = "sql")]
    let (engine, transformer, archives) = {
        let workers = crate::sql::WorkerPool::new(&config.sql, background.clone());
        let warehouse = config.has_archive().then(|| {
            crate::archive::Warehouse::open(config.clone(), log.clone(), background.clone())
        });
        let archives = warehouse.transpose()?.map(|warehouse| Box::new(warehouse) as _);
        (crate::sql::Engine::new(config.clone(), workers.clone()), Some(workers as _), archives)
    };
    let streams = Streams::open(config.clone(), log, background, transformer, archives)?;
    let app = App::new(
        config,
        capacity,
        access,
        certificate,
        streams.clone(),
        #[cfg(feature = "sql")]
        engine,
        metrics,
    );
    Ok((streams, app))
}
