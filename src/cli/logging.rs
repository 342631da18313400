//! Sends weir's log to standard error.

use std::io::IsTerminal;

use anyhow::Context;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Registry, fmt, reload};

use crate::config::{LogFormat, Logging};

/// At lower levels these are noisy, and the HTTP clients among them log credentials.
const QUIET_LIBRARIES: &str = "fjall=warn,lsm_tree=warn,sqlx=error,object_store=error,apache_avro=error,ureq=warn,ureq_proto=warn,reqwest=warn,hyper_util=warn,h2=error,rustls=error";

/// Changes the level while weir runs.
pub type LevelHandle = reload::Handle<EnvFilter, Registry>;

pub fn start(logging: &Logging) -> anyhow::Result<LevelHandle> {
    let (filter, handle) = reload::Layer::new(parse_level(&logging.level)?);
    let logger = tracing_subscriber::registry().with(filter);
    let output = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    match logging.format {
        LogFormat::Text => {
            logger.with(output.with_ansi(std::io::stderr().is_terminal())).try_init()
        }
        LogFormat::Json => logger.with(output.json().flatten_event(true)).try_init(),
    }?;
    Ok(handle)
}

pub fn parse_level(level: &str) -> anyhow::Result<EnvFilter> {
    // A bare word that is not a level would be read as a module name, and silence other logs.
    let is_valid = |directive: &str| {
        directive.contains('=')
            || directive.trim().parse::<tracing::level_filters::LevelFilter>().is_ok()
    };
    let filter = if level.split(',').all(is_valid) {
        EnvFilter::try_new(format!("{QUIET_LIBRARIES},{level}")).ok()
    } else {
        None
    };
    filter.with_context(|| format!("log.level: \"{level}\" is not error, warn, info, debug or trace, or a list such as info,librdkafka=debug"))
}
