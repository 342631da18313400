//! Makes a stream's filter from its standing filter in config.

use crate::articles::{self, StreamProfile};
use crate::config::{Config, ConfigError};
use crate::event::{Condition, Op, Path, RecordFilter};

pub fn filter(config: &Config, stream: &str) -> Result<RecordFilter, ConfigError> {
    let wrong = |problem: String| ConfigError::new(format!("streams.{stream}.filters"), problem);
    let given = config.streams.get(stream).and_then(|stream| stream.filters.clone());
    let filters = given.unwrap_or_else(|| {
        StreamProfile::of_stream(stream)
            .map(|profile| (profile.default_filter)())
            .into_iter()
            .collect()
    });
    if config.uses_schema_registry() {
        for filter in &filters {
            check_public_name(config, stream, &filter.field).map_err(wrong)?;
        }
    }
    let conditions = filters.iter().map(|filter| {
        Ok(Condition {
            path: Path::parse(&filter.field).map_err(|error| wrong(error.to_string()))?,
            op: filter
                .op
                .as_deref()
                .map_or(Ok(Op::Eq), str::parse)
                .map_err(|error| wrong(error.to_string()))?,
            values: filter.values(),
        })
    });
    RecordFilter::new(config.limits.nesting, conditions.collect::<Result<_, ConfigError>>()?)
        .map_err(|error| wrong(error.to_string()))
}

/// A name that only Wikimedia's Avro has is in no event, so the filter could stop hiding anything.
fn check_public_name(config: &Config, stream: &str, field: &str) -> Result<(), String> {
    let problem = match articles::public_path(field) {
        // The default filter names a private field, for articles that were published as JSON.
        _ if field == (articles::PROFILE.default_filter)().field => return Ok(()),
        Some(public) if public == field => return Ok(()),
        Some(public) => format!("\"{field}\" is called \"{public}\" in Wikimedia's articles"),
        None => format!("\"{field}\" is private in Wikimedia's articles, and no event has it"),
    };
    if StreamProfile::of_topic(config, config.topic_of(stream)).is_some() {
        return Err(problem);
    }
    // Other topics may well have a field of that name.
    tracing::warn!(stream, "if the topic holds them, mend the standing filter: {problem}");
    Ok(())
}
