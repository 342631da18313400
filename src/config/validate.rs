//! Refuses settings that parse but cannot work.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{ARTICLES, Config, ConfigError, Size, StreamConfig, is_pattern};

/// Kafka's rule for topic names, which also keeps a name safe in paths, headers and labels.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && (1..=200).contains(&name.len()) && !name.bytes().all(|byte| byte == b'.') {
        Ok(())
    } else {
        Err(format!(
            "\"{name}\" is not a valid name; use 1 to 200 letters, digits, '.', '_' or '-'"
        ))
    }
}

fn check_name_or_pattern(name: &str) -> Result<(), String> {
    check_name(&name.replace('*', "_")).map_err(|_| {
        format!("\"{name}\" is not a valid name; use 1 to 200 letters, digits, '.', '_' or '-', or '*' for any text")
    })
}

/// Parses an HTTP or HTTPS URL. The error omits the URL, since it may contain a password.
pub fn check_url(key: &str, text: &str) -> Result<url::Url, ConfigError> {
    let url =
        url::Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| ConfigError::new(key, "use a URL that starts with http:// or https://"))
}

impl StreamConfig {
    pub fn check_stream_name(name: &str) -> Result<(), String> {
        match name {
            "status" => {
                Err("\"status\" cannot name a stream, because /v2/status is a route".to_owned())
            }
            name => check_name(name),
        }
    }

    fn check_pattern(&self, pattern: &str) -> Result<(), String> {
        check_name_or_pattern(pattern)?;
        let is_for_one_topic = self.topic.is_some()
            || self.partitions.is_some()
            || self.retention.is_some()
            || !self.skip.is_empty();
        if is_for_one_topic {
            return Err("a pattern serves each topic under its own name, and takes no topic, partitions, retention or skip".to_owned());
        }
        Ok(())
    }
}

impl Config {
    pub fn validate(&self) -> Result<(), ConfigError> {
        let Self { limits, memory, .. } = self;
        check_range("cursor_format", self.cursor_format, 1..=2)?;
        check_range("limits.request", limits.request, Size(1024)..=Size::mib(1024))?;
        check_range("limits.publish", limits.publish, Size(1024)..=Size::mib(1024))?;
        check_range("limits.record", limits.record, Size(16)..=Size::mib(512))?;
        // Filters and projections recurse this deep.
        check_range("limits.nesting", limits.nesting, 2..=1000)?;
        check_range("limits.partitions", limits.partitions, 1..=10_000)?;
        check_range("limits.connections", limits.connections, 1..=10_000_000)?;
        check_range("limits.streams_per_connection", limits.streams_per_connection, 1..=1000)?;
        check_range("limits.handshakes", limits.handshakes, 1..=1_000_000)?;
        check_range("limits.compressors", limits.compressors, 0..=100_000)?;
        check_range("limits.replay_readers", limits.replay_readers, 1..=256)?;
        check_range("limits.indexes", limits.indexes, 0..=1000)?;
        check_range("limits.lookback", limits.lookback, 1..=100_000_000)?;
        check_range("export.chunk", self.export.chunk, Size(1024)..=Size::mib(4096))?;
        if self.export.snapshot_every.0 < Duration::from_secs(1) {
            return Err(ConfigError::new("export.snapshot_every", "it must be at least 1s"));
        }
        check_range("sql.memory", self.sql.memory, Size::mib(1)..=Size::mib(1 << 20))?;
        check_range("sql.running", self.sql.running, 1..=1000)?;
        check_range("sql.queued", self.sql.queued, 0..=100_000)?;
        check_range("sql.following", self.sql.following, 0..=10_000)?;
        check_range("sidecar.similar_window", self.sidecar.similar_window, 0..=10_000_000)?;
        check_range("memory.budget", memory.budget, Size::mib(16)..=Size::mib(1 << 20))?;
        check_range("memory.ring", memory.ring, Size(1024)..=Size::mib(1 << 20))?;
        for origin in self
            .cors_origins
            .split(',')
            .map(str::trim)
            .filter(|origin| !matches!(*origin, "" | "*"))
        {
            let url = url::Url::parse(origin).ok();
            if url.is_none_or(|url| {
                !url.origin()
                    .ascii_serialization()
                    .eq_ignore_ascii_case(origin.trim_end_matches('/'))
                    || origin.contains('*')
            }) {
                let problem = format!(
                    "\"{origin}\" is not an origin as browsers send it, such as https://app.example or http://localhost:3000"
                );
                return Err(ConfigError::new("cors_origins", problem));
            }
        }
        if !self.client_address_header.is_empty() {
            check_name(&self.client_address_header)
                .map_err(|problem| ConfigError::new("client_address_header", problem))?;
        }
        for (key, grant) in self.auth.grants() {
            for stream in grant.streams.iter().flatten() {
                check_name_or_pattern(stream)
                    .map_err(|problem| ConfigError::new(format!("auth.{key}.streams"), problem))?;
            }
        }
        if self.has_archive() && !cfg!(feature = "sql") {
            let problem =
                "this weir was built without the feature \"sql\", which the archive needs";
            return Err(ConfigError::new("archive.location", problem));
        }
        let namespace = &self.archive.namespace;
        if check_name(namespace).is_err() || namespace.contains('.') {
            return Err(ConfigError::new(
                "archive.namespace",
                format!("\"{namespace}\" is not valid; use letters, digits, '_' or '-'"),
            ));
        }
        self.check_metadata_prefix()?;

        for (name, stream) in &*self.streams.current() {
            let key = |suffix: &str| format!("streams.{name}{suffix}");
            let topic = stream.topic_or(name);
            if is_pattern(name) {
                stream.check_pattern(name).map_err(|problem| ConfigError::new(key(""), problem))?;
            } else {
                StreamConfig::check_stream_name(name)
                    .map_err(|problem| ConfigError::new(key(""), problem))?;
                check_name(topic).map_err(|problem| ConfigError::new(key(".topic"), problem))?;
            }
            for (suffix, count) in
                [(".partitions", stream.partitions), (".first_partitions", stream.first_partitions)]
            {
                if let Some(count) = count {
                    check_range(&key(suffix), count, 1..=limits.partitions)?;
                }
            }
            if stream.key_format.is_some_and(|own| own != self.key_format_of(topic)) {
                let problem = "streams that share a topic must agree on it";
                return Err(ConfigError::new(key(".key_format"), problem));
            }
            if let Some(skip) = stream.skip.iter().find(|skip| skip.from >= skip.to) {
                let problem = format!(
                    "from = {} must be less than to = {}, which is exclusive",
                    skip.from, skip.to
                );
                return Err(ConfigError::new(key(".skip"), problem));
            }
            if self.uses_kafka() && (stream.partitions.is_some() || stream.retention.is_some()) {
                let problem = "partitions and retention apply to the embedded log; with Kafka, set them on the topic";
                return Err(ConfigError::new(key(""), problem));
            }
        }
        Ok(())
    }

    fn check_metadata_prefix(&self) -> Result<(), ConfigError> {
        let invalid = |problem| ConfigError::new("kafka.metadata_prefix", problem);
        check_name(&self.kafka.metadata_prefix).map_err(invalid)?;
        let streams = self.streams.current();
        let mut topics: Vec<_> =
            streams.iter().map(|(name, stream)| stream.topic_or(name)).collect();
        if topics.is_empty() {
            topics.push(ARTICLES);
        }
        match topics.into_iter().find(|topic| self.is_metadata_topic(topic)) {
            Some(topic) => Err(invalid(format!(
                "the served topic \"{topic}\" starts with it, and would be taken for a metadata topic"
            ))),
            None => Ok(()),
        }
    }
}

fn check_range<T: PartialOrd + std::fmt::Display>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), ConfigError> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(ConfigError::new(
        key,
        format!("{value} is out of range; use {} to {}", range.start(), range.end()),
    ))
}
