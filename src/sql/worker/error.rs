//! Rewords DataFusion's errors for the author of the query, and finds their position in the SQL.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::out_of_memory;
use super::statement::MAX_NESTING;
use crate::config::Size;
use crate::spelling::nearest;
use crate::sql::QueryError;

impl QueryError {
    pub(super) fn at(span: Span, message: impl ToString) -> Self {
        let position = Some((span.start.line, span.start.column)).filter(|(line, _)| *line > 0);
        Self { message: message.to_string(), position }
    }

    pub(super) fn from_datafusion(
        error: &DataFusionError,
        tokens: &[TokenWithSpan],
        memory: Size,
    ) -> Self {
        let first = error.iter().next().unwrap_or(error);
        let position_of = |name: &str| {
            let token = tokens
                .iter()
                .find(|token| matches!(&token.token, Token::Word(word) if word.value == name));
            token.map(|token| (token.span.start.line, token.span.start.column))
        };
        let (message, position) = match first.find_root() {
            DataFusionError::ResourcesExhausted(_) => (out_of_memory(memory), None),
            DataFusionError::SchemaError(error, _) => match &**error {
                SchemaError::FieldNotFound { field, valid_fields } => {
                    let is_quoted = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.value == field.name && word.quote_style == Some('"'));
                    let hint =
                        match nearest(&field.name, valid_fields.iter().map(|field| &*field.name)) {
                            "" => String::new(),
                            name if name == field.name => {
                                "; is the name before the dot right?".to_owned()
                            }
                            name => format!("; did you mean \"{name}\"?"),
                        };
                    let quoting = if tokens.iter().any(is_quoted) {
                        " Text goes in single quotes."
                    } else {
                        ""
                    };
                    (
                        format!("there is no column \"{}\"{hint}{quoting}", field.flat_name()),
                        position_of(&field.name),
                    )
                }
                other => (other.to_string(), None),
            },
            DataFusionError::SQL(error, _) => return (**error).clone().into(),
            DataFusionError::NotImplemented(what) => (unsupported(what), None),
            other => match other.message().trim() {
                cast if cast.contains("Cannot cast string")
                    || cast.contains("Error parsing timestamp") =>
                {
                    (
                        format!(
                            "{cast}; compare a string column with a quoted value, or use TRY_CAST"
                        ),
                        None,
                    )
                }
                message => (message.to_owned(), None),
            },
        };
        let diagnostic_span = first.diagnostic().and_then(|diagnostic| diagnostic.span);
        Self {
            message,
            position: diagnostic_span.map(|span| (span.start.line, span.start.column)).or(position),
        }
    }
}

impl From<ParserError> for QueryError {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self::new(format!(
                "the query is nested deeper than the limit of {MAX_NESTING}"
            ));
        };
        let located = text.rsplit_once(" at Line: ").and_then(|(message, position)| {
            let (line, column) = position.split_once(", Column: ")?;
            Some(Self {
                message: message.to_owned(),
                position: Some((line.parse().ok()?, column.parse().ok()?)),
            })
        });
        located.unwrap_or_else(|| Self::new(text))
    }
}

/// Shortens a "not implemented" message, in which DataFusion often dumps its syntax tree.
fn unsupported(what: &str) -> String {
    if ["OuterReferenceColumn", "LATERAL"].iter().any(|marker| what.contains(marker)) {
        return "lateral references are not supported; for an array's elements, put unnest(array) into the select list of a subquery".to_owned();
    }
    format!("this SQL is not supported: {}", what.split(" {").next().unwrap_or(what).trim())
}
