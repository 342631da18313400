//! Makes a stream's filter from its standing filter in config.

use serde_json::Value;

use crate::articles::{self, StreamProfile};
use crate::config::{Config, ConfigError};
use crate::event::{Clause, RecordFilter};

pub fn filter(config: &Config, stream: &str) -> Result<RecordFilter, ConfigError> {
    let wrong = |problem: String| ConfigError::new(format!("streams.{stream}.filters"), problem);
    let given = config.streams.of(stream).filters_json();
    let default = StreamProfile::of_stream(stream).map(|profile| (profile.default_filter)());
    let filters = given.or(default).unwrap_or(Value::Array(Vec::new()));
    let clauses = Clause::parse_list(&filters).map_err(wrong)?;
    if config.uses_schema_registry() {
        for condition in Clause::conditions(&clauses) {
            check_public_name(config, stream, &condition.path.dotted()).map_err(wrong)?;
        }
    }
    RecordFilter::new(config.limits.nesting, clauses).map_err(|error| wrong(error.to_string()))
}

/// A name that only Wikimedia's Avro has is in no event, so the filter could stop hiding anything.
fn check_public_name(config: &Config, stream: &str, field: &str) -> Result<(), String> {
    let problem = match articles::public_path(field) {
        // The default filter names a private field, for articles that were published as JSON.
        _ if field == articles::INTERNAL_FLAG => return Ok(()),
        Some(public) if public == field => return Ok(()),
        Some(public) => format!("\"{field}\" is called \"{public}\" in Wikimedia's articles"),
        None => format!("\"{field}\" is private in Wikimedia's articles, and no event has it"),
    };
    if StreamProfile::of_topic(config, &config.topic_of(stream)).is_some() {
        return Err(problem);
    }
    // Other topics may well have a field of that name.
    tracing::warn!(stream, "if the topic holds them, mend the standing filter: {problem}");
    Ok(())
}
