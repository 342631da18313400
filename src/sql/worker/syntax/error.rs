//! Errors that have a position in the SQL.

use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Span;

use crate::sql::QueryError;

pub const MAX_NESTING: usize = 100;

impl QueryError {
    pub(in crate::sql::worker) fn at(span: Span, message: impl ToString) -> Self {
        let position = Some((span.start.line, span.start.column)).filter(|(line, _)| *line > 0);
        Self { position, ..Self::new(message) }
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
            let position = Some((line.parse().ok()?, column.parse().ok()?));
            Some(Self { position, ..Self::new(message) })
        });
        located.unwrap_or_else(|| Self::new(text))
    }
}
