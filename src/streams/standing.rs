//! Makes a stream's gate from its standing filter in config.

use crate::articles;
use crate::config::{ARTICLES, Config, ConfigError, FilterConfig};
use crate::event::{Condition, Gate, Op, Path};

pub fn gate(config: &Config, stream: &str) -> Result<Gate, ConfigError> {
    let wrong = |problem: String| ConfigError::new(format!("streams.{stream}.filters"), problem);
    let given = config.streams.get(stream).and_then(|stream| stream.filters.clone());
    let filters = given.unwrap_or_else(|| {
        (stream == ARTICLES).then(FilterConfig::no_internal_messages).into_iter().collect()
    });
    for FilterConfig { field, .. } in &filters {
        // The default filter names a private field, for articles that were published as JSON.
        let is_avro_name = articles::public_path(field).as_ref() != Some(field)
            && *field != FilterConfig::no_internal_messages().field;
        if is_avro_name && config.uses_schema_registry() {
            tracing::warn!(
                stream,
                field,
                "if the topic holds Wikimedia's Avro, no event has this field of the standing filter; use its public name"
            );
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
    Gate::new(config.limits.nesting, conditions.collect::<Result<_, ConfigError>>()?)
        .map_err(|error| wrong(error.to_string()))
}
