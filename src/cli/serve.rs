//! `weir serve`.

use std::path::PathBuf;

use super::check;
use super::gateway::Gateway;
use crate::config::{
    Config, Sections, Span, StreamConfig, is_pattern, matches_pattern, section_for,
};

#[derive(clap::Args)]
#[command(after_help = "\
Flags beat WEIR_* variables, which beat the file. Keys outside [streams] have variables:
limits.record is WEIR_LIMITS_RECORD, and WEIR_AUTH_KEYS_APP_SECRET makes the key \"app\".
SIGHUP reloads keys, grants, certificates, streams and the log level.

Examples:
  weir serve --data-dir /var/lib/weir
  weir serve --brokers kafka-1:9092,kafka-2:9092 --stream articles=prod.articles.v1
  weir serve --brokers kafka-1:9092 --stream 'orders.*' --check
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
    /// A stream to serve, and its topic if that has another name, or a pattern with *; may be repeated [default: articles]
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
    /// Validate the settings, try the brokers, the registry and the archive, and exit
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (config, ignored) = args.load_config()?;
    if args.check {
        return check::run(&config);
    }
    let log = if config.uses_kafka() {
        format!("Kafka at {}", config.brokers)
    } else {
        format!("the embedded log in {}", config.data_dir.display())
    };
    let has_catalog_without_location =
        !config.has_archive() && !config.archive.catalog.reveal().is_empty();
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
    let load_config = Box::new(move || Ok(args.load_config()?.0));
    gateway.run(Some(load_config), || tracing::info!("serving {log}"));
    Ok(())
}

impl Args {
    /// Also returns the `WEIR_*` variables that are no settings.
    fn load_config(&self) -> anyhow::Result<(Config, Vec<String>)> {
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        let (mut config, ignored) = Config::load(self.config.as_deref(), variables)?;
        config.listen = self.listen.clone().unwrap_or(config.listen);
        config.allow_anonymous |= self.allow_anonymous;
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        // An unset shell variable must not quietly turn Kafka into the embedded log.
        anyhow::ensure!(
            self.brokers.as_ref().is_none_or(|list| !list.trim().is_empty()),
            "--brokers: the list is empty; give host:port"
        );
        config.brokers = self.brokers.clone().unwrap_or(config.brokers);
        anyhow::ensure!(
            self.archive.as_ref().is_none_or(|location| !location.trim().is_empty()),
            "--archive: the location is empty; give a directory or s3://bucket/prefix"
        );
        config.archive.location = self.archive.clone().unwrap_or(config.archive.location);
        config.archive.interval = self.archive_interval.unwrap_or(config.archive.interval);
        if !self.stream.is_empty() {
            config.streams = self.streams(&config)?.into();
        }
        Ok((config, ignored))
    }

    /// Those of `--stream`, with their settings from the file.
    fn streams(&self, config: &Config) -> anyhow::Result<Sections> {
        let in_file = config.streams.current();
        let mut streams = Sections::new();
        for argument in &self.stream {
            let (name, topic) = argument
                .split_once('=')
                .map_or((argument.trim(), None), |(name, topic)| (name.trim(), Some(topic.trim())));
            let mut stream = section_for(&in_file, name).unwrap_or_default();
            stream.topic = topic.map(str::to_owned).or(stream.topic);
            anyhow::ensure!(
                streams.insert(name.to_owned(), stream).is_none(),
                "--stream: \"{name}\" is given twice"
            );
        }
        // A topic that is served anyway must not lose its section, which may have a standing filter.
        for (name, section) in &*in_file {
            let topic = section.topic_or(name);
            let is_served = !config.uses_kafka()
                || self.stream.iter().any(|given| matches_pattern(given.trim(), topic));
            if is_served || is_pattern(name) {
                let kept = StreamConfig { only_gives_settings: !is_served, ..section.clone() };
                streams.entry(name.clone()).or_insert(kept);
            }
        }
        Ok(streams)
    }
}
