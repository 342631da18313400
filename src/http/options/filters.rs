//! Reads `filters`, within their limits.

use serde_json::Value;

use crate::config::Limits;
use crate::event::{Clause, Filter, Op};

/// Each is compiled when the request arrives.
const MAX_REGEXES: usize = 16;

pub fn parse(value: &Value, limits: &Limits) -> Result<Filter, String> {
    let clauses = Clause::parse_list(value)?;
    let conditions = Clause::conditions(&clauses);
    if conditions.len() > limits.filters {
        return Err(format!(
            "{} are over the limit of {} (limits.filters); for many values of one field, give one \
             filter with a list of up to {}, such as {{\"field\": \"id\", \"value\": [1, 2, 3]}}",
            conditions.len(),
            limits.filters,
            limits.filter_values
        ));
    }
    let values: usize = conditions.iter().map(|condition| condition.values.len()).sum();
    if values > limits.filter_values {
        return Err(format!(
            "{values} values are over the limit of {} (limits.filter_values)",
            limits.filter_values
        ));
    }
    let regexes = conditions.iter().filter(|condition| condition.op == Op::Matches).count();
    if regexes > MAX_REGEXES {
        return Err(format!("{regexes} with the op matches are over the limit of {MAX_REGEXES}"));
    }
    Filter::new(clauses).map_err(|error| error.to_string())
}
