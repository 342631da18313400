//! Decides which streams are served, from the config's sections and the log's topics.

use std::collections::BTreeSet;

use crate::articles;
use crate::config::{
    Config, Sections, StreamConfig, is_pattern, matches_pattern, section_for, serving_patterns,
};

#[derive(Default)]
pub struct Selection {
    pub names: BTreeSet<String>,
    /// Of those streams that have one, by name or by pattern.
    pub sections: Sections,
    /// Topics that match a pattern, but are over `limits.streams`.
    pub left_out: usize,
}

impl Selection {
    /// The embedded log serves all its topics, and a pattern only gives them settings. If there are
    /// too many topics, the first ones win.
    pub fn new(config: &Config, declared: &Sections, topics: &[String], is_embedded: bool) -> Self {
        let mut selection = Self::default();
        let named = declared.iter().filter(|(name, _)| !is_pattern(name));
        for (name, _) in named.clone() {
            selection.add(name, declared);
        }
        // Serving such a topic under its own name too would bypass its stream's standing filter.
        let taken: BTreeSet<&str> = named.map(|(name, section)| section.topic_or(name)).collect();
        let default_stream = articles::PROFILE.stream;
        if declared.is_empty() || is_embedded {
            selection.add(default_stream, declared);
        }
        let mut left_out = BTreeSet::new();
        for topic in topics {
            if selection.names.contains(topic) || taken.contains(topic.as_str()) {
                continue;
            }
            let is_wanted =
                serving_patterns(declared).any(|pattern| matches_pattern(pattern, topic));
            if is_embedded {
                selection.add(topic, declared);
            } else if is_wanted && is_servable(config, topic) {
                if selection.names.len() < config.limits.streams {
                    selection.add(topic, declared);
                } else {
                    left_out.insert(topic);
                }
            }
        }
        selection.left_out = left_out.len();
        selection
    }

    fn add(&mut self, name: &str, declared: &Sections) {
        self.names.insert(name.to_owned());
        if let Some(section) = section_for(declared, name) {
            self.sections.insert(name.to_owned(), section);
        }
    }
}

/// Kafka's own topics, and by custom those of its tools, start with an underscore.
fn is_servable(config: &Config, topic: &str) -> bool {
    let is_internal = topic.starts_with('_') || config.is_metadata_topic(topic);
    !is_internal && StreamConfig::check_stream_name(topic).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(config: &str, topics: &[&str]) -> Selection {
        let config: Config = toml::from_str(config).unwrap();
        let topics: Vec<_> = topics.iter().map(|topic| (*topic).to_owned()).collect();
        Selection::new(&config, &config.streams.current(), &topics, !config.uses_kafka())
    }

    #[test]
    fn a_pattern_leaves_out_internal_topics_and_those_of_named_streams() {
        let config = r#"
            brokers = "kafka"
            kafka.metadata_prefix = "meta."
            streams."*" = {}
            streams."orders.*" = { strict = true }
            streams.public = { topic = "raw" }
        "#;
        let topics = ["__consumer_offsets", "_schemas", "meta.a", "status", "raw", "public"];
        let selection = select(config, &[&topics[..], &["a", "orders.eu"]].concat());
        assert_eq!(Vec::from_iter(selection.names), ["a", "orders.eu", "public"]);
        assert_eq!(selection.sections["public"].topic.as_deref(), Some("raw"));
        assert!(selection.sections["orders.eu"].strict && !selection.sections["a"].strict);
    }

    #[test]
    fn only_a_section_with_filters_of_its_own_replaces_a_patterns() {
        let config = r#"
            brokers = "kafka"
            streams."*.pii" = { filters = ["public=true"] }
            streams."orders.*" = { strict = true }
            streams."named.pii" = {}
            streams."open.pii" = { filters = [] }
        "#;
        let sections = select(config, &["orders.pii"]).sections;
        let filter_count = |name: &str| sections[name].filters.as_ref().unwrap().len();
        assert_eq!(["orders.pii", "named.pii", "open.pii"].map(filter_count), [1, 1, 0]);
        assert!(sections["orders.pii"].strict);
    }

    #[test]
    fn topics_over_the_limit_are_counted() {
        let config = "brokers = 'kafka'\nlimits.streams = 2\nstreams.'*' = {}";
        let selection = select(config, &["z", "a", "b", "z", "c", "b"]);
        assert_eq!(Vec::from_iter(selection.names), ["a", "z"]);
        assert_eq!(selection.left_out, 2);
    }

    #[test]
    fn the_embedded_log_serves_every_topic() {
        let selection = select("streams.'*a*' = { strict = true }", &["_a", "b"]);
        assert_eq!(Vec::from_iter(selection.names), ["_a", "articles", "b"]);
        assert_eq!(Vec::from_iter(selection.sections.into_keys()), ["_a", "articles"]);
    }
}
