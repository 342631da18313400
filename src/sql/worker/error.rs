//! Rewords DataFusion's errors for the author of the query, and finds their position in the SQL.

use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::functions::INTERNAL_PREFIX;
use crate::config::Size;
use crate::spelling;
use crate::sql::QueryError;
use crate::sql::protocol::{excerpt, out_of_memory};

/// Functions of Spark, ksqlDB and DuckDB that DataFusion has under another name.
const SYNONYMS: [(&[&str], &str); 14] = [
    (&["year", "quarter", "month", "day", "hour", "minute", "second"], "extract(year FROM x)"),
    (&["date"], "CAST(x AS DATE)"),
    (
        &["datediff", "date_diff", "date_add", "date_sub", "dateadd"],
        "x - y, or x + INTERVAL '1 day'",
    ),
    (&["strftime", "timestamptostring", "format_timestamp"], "date_format"),
    (&["if", "iff"], "CASE WHEN"),
    (&["count_if"], "count(*) FILTER (WHERE ...)"),
    (
        &["max_by", "min_by", "arg_max", "arg_min", "any_value", "first", "last"],
        "first_value(x ORDER BY y)",
    ),
    (&["approx_count_distinct"], "approx_distinct"),
    (&["collect_list", "list"], "array_agg"),
    (&["explode"], "unnest"),
    (&["size", "len"], "cardinality, or length for text"),
    (&["split", "string_split"], "string_to_array"),
    (&["regexp_extract"], "regexp_match"),
    (&["format", "format_string", "printf"], "concat"),
];

pub fn explain(
    error: &DataFusionError,
    tokens: &[TokenWithSpan],
    state: &SessionState,
    memory: Size,
) -> QueryError {
    let first = error.iter().next().unwrap_or(error);
    let mut explained = match first.find_root() {
        DataFusionError::ResourcesExhausted(_) => QueryError::new(out_of_memory(memory)),
        DataFusionError::SchemaError(error, _) => match &**error {
            SchemaError::FieldNotFound { field, valid_fields } => {
                no_column(field, valid_fields, tokens)
            }
            other => QueryError::new(other),
        },
        DataFusionError::SQL(error, _) => return (**error).clone().into(),
        DataFusionError::NotImplemented(what) => QueryError::new(unsupported(what)),
        DataFusionError::External(error) if error.is::<QueryError>() => {
            error.downcast_ref::<QueryError>().cloned().unwrap_or_else(|| QueryError::new(error))
        }
        other => reword(other.message().trim(), state),
    };
    if let Some(span) = first.diagnostic().and_then(|diagnostic| diagnostic.span) {
        explained.position = Some((span.start.line, span.start.column));
    }
    explained
}

fn no_column(column: &Column, known: &[Column], tokens: &[TokenWithSpan]) -> QueryError {
    if column.relation.as_ref().is_some_and(|table| table.table().starts_with("__correlated")) {
        return QueryError::new(
            "a subquery in FROM cannot use an outer query's column; write a join",
        );
    }
    let written = tokens.iter().find_map(|token| match &token.token {
        Token::Word(word) if word.value == column.name => Some((token.span, word.quote_style)),
        _ => None,
    });
    let name = column.flat_name();
    let mut hint = match spelling::closest(&column.name, known.iter().map(|column| &*column.name)) {
        _ if known.iter().any(|column| column.name == name) => {
            "; write the name in double quotes".to_owned()
        }
        Some(close) if close == column.name => "; is the name before the dot right?".to_owned(),
        Some(close) => format!("; did you mean \"{close}\"?"),
        None => "; DESCRIBE lists a table's columns.".to_owned(),
    };
    if matches!(written, Some((_, Some('"')))) {
        hint += " Text goes in single quotes.";
    }
    let message = format!("there is no column \"{name}\"{hint}");
    match written {
        Some((span, _)) => QueryError::at(span, message),
        None => QueryError::new(message),
    }
}

fn reword(message: &str, state: &SessionState) -> QueryError {
    let between =
        |before: &str, after: &str| Some(message.split_once(before)?.1.rsplit_once(after)?.0);
    let quoted_after = |before: &str| Some(message.split_once(before)?.1.split_once('\'')?.0);
    if let Some(name) = quoted_after("Invalid function '") {
        return QueryError::new(no_function(name, state));
    }
    let uncastable = between("Cannot cast string '", "' to value of ")
        .or_else(|| between("Error parsing timestamp from '", "'"));
    if let Some(value) = uncastable {
        let message = message.replacen(value, &excerpt(value), 1);
        let advice = "compare a string column with a quoted value, or use TRY_CAST";
        return QueryError::new(format!("{message}; {advice}")).with_value(value);
    }
    if let Some((_, operation)) = message.split_once("Overflow happened on: ") {
        let advice = "cast an operand to DECIMAL(38, 0) for 38 digits, or to DOUBLE";
        let largest = operation.split(' ').max_by_key(|word| word.len()).unwrap_or_default();
        return QueryError::new(format!("{operation} overflows its type; {advice}"))
            .with_value(largest);
    }
    if let Some(time) = between("Overflow converting ", " to Nanosecond") {
        let advice = "CAST(x AS TIMESTAMP(6)) holds any year";
        let date = time.split(' ').next().unwrap_or(time);
        return QueryError::new(format!("{time} is outside the years 1677 to 2262; {advice}"))
            .with_value(date);
    }
    if message.contains("Divide by zero") {
        return QueryError::new("division by zero; x / nullif(y, 0) gives null there");
    }
    if let Some(name) = quoted_after("Function '")
        && message.contains("failed to match any signature")
    {
        let given =
            between("No function matches the given name and argument types '", "'. You might");
        let call = given.unwrap_or(name);
        return QueryError::new(format!(
            "{call} cannot take arguments of these types; use CAST or TRY_CAST"
        ));
    }
    // The rest lists the query's expressions as weir has rewritten them.
    if let Some((problem, rest)) = message.split_once(", currently only ")
        && rest.contains(INTERNAL_PREFIX)
    {
        return QueryError::new(problem);
    }
    // DataFusion takes some mistakes in a query for bugs of its own.
    let message = message.split("\nThis issue was likely caused").next().unwrap_or(message);
    QueryError::new(message.replace("Internal error: ", ""))
}

fn no_function(name: &str, state: &SessionState) -> String {
    if let Some((_, synonym)) = SYNONYMS.iter().find(|(names, _)| names.contains(&name)) {
        return format!("there is no function \"{name}\"; use {synonym}");
    }
    let known = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
    let mut known: Vec<_> =
        known.chain(state.window_functions().keys()).map(String::as_str).collect();
    known.retain(|known| !known.starts_with(INTERNAL_PREFIX));
    known.sort_unstable();
    format!("there is no function \"{name}\"{}", spelling::hint(name, known.into_iter()))
}

/// Shortens a "not implemented" message, in which DataFusion often dumps its syntax tree.
fn unsupported(what: &str) -> String {
    let has_any = |markers: &[&str]| markers.iter().any(|marker| what.contains(marker));
    if has_any(&["InSubquery(", "Exists(", "ScalarSubquery("]) {
        return "a subquery is not supported in this place; move it to WHERE, or join with it"
            .to_owned();
    }
    if has_any(&["OuterReferenceColumn", "LATERAL"]) {
        return "lateral references are not supported; for an array's elements, put unnest(array) into the select list of a subquery".to_owned();
    }
    format!("this SQL is not supported: {}", what.split(" {").next().unwrap_or(what).trim())
}
