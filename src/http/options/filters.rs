//! Reads `filters`: objects, or the query string's short form `path=value`.

use serde_json::{Number, Value};

use super::value::{self, Params};
use crate::config::Limits;
use crate::event::{Condition, Filter, Op, Path};

/// Longer operators come first, because the shorter ones are their prefixes.
const OPERATORS: [(&str, Op); 7] = [
    ("!=", Op::Ne),
    ("<=", Op::Lte),
    (">=", Op::Gte),
    ("==", Op::Eq),
    ("=", Op::Eq),
    ("<", Op::Lt),
    (">", Op::Gt),
];

pub fn parse(value: &Value, limits: &Limits) -> Result<Filter, String> {
    let items = one_or_many(value);
    if items.len() > limits.filters {
        return Err(format!(
            "{} are over the limit of {} (limits.filters)",
            items.len(),
            limits.filters
        ));
    }
    let conditions = items.iter().map(condition).collect::<Result<Vec<_>, _>>()?;
    let values: usize = conditions.iter().map(|condition| condition.values.len()).sum();
    if values > limits.filter_values {
        return Err(format!(
            "{values} values are over the limit of {} (limits.filter_values)",
            limits.filter_values
        ));
    }
    Filter::new(conditions).map_err(|error| error.to_string())
}

fn condition(item: &Value) -> Result<Condition, String> {
    let path = |text: &str| Path::parse(text).map_err(|error| error.to_string());
    let invalid = || {
        format!("{item} is not a filter; write {{\"field\": PATH, \"value\": VALUE}} or PATH=VALUE")
    };
    if let Some(text) = item.as_str() {
        let (field, rest) = text.split_at(text.find(['!', '<', '>', '=']).ok_or_else(invalid)?);
        let (op, wanted) = OPERATORS
            .iter()
            .find_map(|(operator, op)| Some((*op, rest.strip_prefix(operator)?)))
            .ok_or_else(invalid)?;
        // Ignore spaces around the operator if there are some before it. Otherwise, spaces after it
        // belong to the value.
        let wanted = if field.ends_with(' ') { wanted.trim_start() } else { wanted };
        // The short form has no quotes, so treat `n<10` as a numeric comparison.
        let is_number = !matches!(op, Op::Eq | Op::Ne) && wanted.parse::<Number>().is_ok();
        let json = if is_number { wanted.to_owned() } else { Value::from(wanted).to_string() };
        return Ok(Condition { path: path(field)?, op, values: vec![json] });
    }

    let params = Params::new(
        item.as_object().ok_or_else(invalid)?.clone(),
        &["field", "value", "op"],
        "member",
    );
    let read = |params: Params| {
        let field = params.get("field", value::path)?;
        let op = params
            .get("op", |op| value::text(op)?.parse::<Op>().map_err(|error| error.to_string()))?;
        let values = params.get("value", |value| Ok(one_or_many(value)))?;
        let values = values.unwrap_or_default().iter().map(Value::to_string).collect();
        Ok(field.map(|path| Condition { path, op: op.unwrap_or(Op::Eq), values }))
    };
    params.and_then(read).map_err(|error| error.message)?.ok_or_else(invalid)
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
