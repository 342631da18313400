//! `weir serve`.

use std::path::PathBuf;

use super::gateway::Gateway;
use crate::config::{Config, Span};

#[derive(clap::Args)]
#[command(after_help = "\
Flags beat WEIR_* variables, which beat the file. Keys outside [streams] have variables:
limits.record is WEIR_LIMITS_RECORD, and WEIR_AUTH_KEYS_APP_SECRET makes the key \"app\".

Examples:
  weir serve --data-dir /var/lib/weir
  weir serve --brokers kafka-1:9092,kafka-2:9092 --stream articles=prod.articles.v1
  weir serve --archive /var/lib/weir/archive --archive-interval 1m
  weir serve --listen 0.0.0.0:8080 --config weir.toml")]
pub struct Args {
    /// The address to listen on [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where the embedded log and weir's own files are kept [default: weir-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "WEIR_CONFIG")]
    config: Option<PathBuf>,
    /// Kafka's bootstrap servers, separated by commas; without them the log is embedded
    #[arg(long, value_name = "LIST")]
    brokers: Option<String>,
    /// A stream to serve, and its topic if that has another name; may be repeated [default: articles]
    #[arg(long, value_name = "NAME[=TOPIC]", env = "WEIR_STREAM", value_delimiter = ',')]
    stream: Vec<String>,
    /// Let anybody read without credentials, and nothing more; needed beyond loopback without auth
    #[arg(long)]
    allow_anonymous: bool,
    /// Copy each stream into an Iceberg table, in a directory or under s3://bucket/prefix
    #[arg(long, value_name = "DIR|URL", env = "WEIR_ARCHIVE")]
    archive: Option<String>,
    /// How often new records go to the archive [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| Span::try_from(text.to_owned()))]
    archive_interval: Option<Span>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    let (mut config, ignored) = Config::load(args.config.as_deref(), variables)?;
    config.listen = args.listen.unwrap_or(config.listen);
    config.allow_anonymous |= args.allow_anonymous;
    config.data_dir = args.data_dir.unwrap_or(config.data_dir);
    // An unset shell variable must not quietly turn Kafka into the embedded log.
    anyhow::ensure!(
        args.brokers.as_ref().is_none_or(|list| !list.trim().is_empty()),
        "--brokers: the list is empty; give host:port"
    );
    config.brokers = args.brokers.unwrap_or(config.brokers);
    anyhow::ensure!(
        args.archive.as_ref().is_none_or(|location| !location.trim().is_empty()),
        "--archive: the location is empty; give a directory or s3://bucket/prefix"
    );
    config.archive.location = args.archive.unwrap_or(config.archive.location);
    config.archive.interval = args.archive_interval.unwrap_or(config.archive.interval);

    if !args.stream.is_empty() {
        let configured = std::mem::take(&mut config.streams);
        for argument in &args.stream {
            let (name, topic) = argument
                .split_once('=')
                .map_or((argument.trim(), None), |(name, topic)| (name.trim(), Some(topic.trim())));
            let mut stream = configured.get(name).cloned().unwrap_or_default();
            stream.topic = topic.map(str::to_owned).or(stream.topic);
            anyhow::ensure!(
                config.streams.insert(name.to_owned(), stream).is_none(),
                "--stream: \"{name}\" is given twice"
            );
        }
        // The embedded log serves all of its topics, so keep the other streams' settings too.
        if !config.uses_kafka() {
            config.streams = configured.into_iter().chain(config.streams).collect();
        }
    }

    let log = if config.uses_kafka() {
        format!("Kafka at {}", config.brokers)
    } else {
        format!("the embedded log in {}", config.data_dir.display())
    };
    let has_catalog_without_location =
        config.archive.location.is_empty() && !config.archive.catalog.reveal().is_empty();
    let gateway = Gateway::open(config)?;
    if has_catalog_without_location {
        tracing::warn!("archive.catalog is set, but nothing is archived without archive.location");
    }
    if !ignored.is_empty() {
        tracing::warn!(
            variables = ignored.join(", "),
            "these are no settings of weir's, and are ignored"
        );
    }
    gateway.run(|| tracing::info!("serving {log}"));
    Ok(())
}
