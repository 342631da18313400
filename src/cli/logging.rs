//! Sends weir's log to standard error.

use std::io::IsTerminal;

use anyhow::Context;
use tracing_subscriber::EnvFilter;

use crate::config::{LogFormat, Logging};

/// At lower levels these are noisy, and the HTTP clients among them log credentials.
const QUIET_LIBRARIES: &str = "fjall=warn,lsm_tree=warn,sqlx=error,object_store=error,apache_avro=error,ureq=warn,ureq_proto=warn,reqwest=warn,hyper_util=warn,h2=warn,rustls=warn";

pub fn start(logging: &Logging) -> anyhow::Result<()> {
    let level = &logging.level;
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
    let filter = filter.with_context(|| format!("log.level: \"{level}\" is not error, warn, info, debug or trace, or a list such as info,librdkafka=debug"))?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    match logging.format {
        LogFormat::Text => logger.with_ansi(std::io::stderr().is_terminal()).try_init(),
        LogFormat::Json => logger.json().flatten_event(true).try_init(),
    }
    .map_err(anyhow::Error::from_boxed)
}
