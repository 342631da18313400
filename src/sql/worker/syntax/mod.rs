//! Parses SQL text, and rejects anything but a single query.

mod error;
mod operators;
mod params;
mod unsupported;
mod words;

use std::ops::Range;

use datafusion::sql::sqlparser::ast::{Expr, Query, Statement};
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

pub use self::words::{is_word, parser, tokenize};
use crate::sql::QueryError;
use crate::sql::protocol::Params;

pub const READ_ONLY: &str =
    "SQL is read-only here; use SELECT, WITH, VALUES, EXPLAIN, SHOW TABLES or DESCRIBE";

pub enum Parsed {
    Query(Box<ParsedQuery>),
    ShowTables,
}

pub struct ParsedQuery {
    pub statement: Statement,
    /// Without white space and comments.
    pub tokens: Vec<TokenWithSpan>,
    pub emits_changes: bool,
    /// Whether its columns are wanted in place of its rows.
    pub is_described: bool,
}

pub fn parse(sql: &str, params: &Params) -> Result<Parsed, QueryError> {
    let mut tokens = params::substitute(tokenize(sql)?, params)?;
    while tokens.pop_if(|last| last.token == Token::SemiColon).is_some() {}
    if let [show, what] = &*tokens
        && is_word(show, "show")
        && ["tables", "streams", "topics"].iter().any(|word| is_word(what, word))
    {
        return Ok(Parsed::ShowTables);
    }
    let is_described = take_describe(&mut tokens);
    let emits_changes = take_emit_changes(&mut tokens);
    let mut statement = parse_statement(&tokens)?;
    if query_of(&mut statement).is_none() {
        return Err(QueryError::at(
            tokens.first().map_or(Span::empty(), |token| token.span),
            READ_ONLY,
        ));
    }
    unsupported::check(&statement)?;
    Ok(Parsed::Query(Box::new(ParsedQuery { statement, tokens, emits_changes, is_described })))
}

pub fn parse_expr(tokens: &[TokenWithSpan]) -> Result<Expr, QueryError> {
    let mut parser = parser(operators::mark(tokens)?);
    let mut expr = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;
    operators::restore(&mut expr, tokens);
    Ok(expr)
}

fn parse_statement(tokens: &[TokenWithSpan]) -> Result<Statement, QueryError> {
    let mut parser = parser(operators::mark(tokens)?);
    while parser.consume_token(&Token::SemiColon) {}
    if parser.peek_token().token == Token::EOF {
        return Err(QueryError::new("sql: it is empty; give a SELECT"));
    }
    let mut statement = parser.parse_statement().map_err(|error| {
        let mut error = QueryError::from(error);
        if error.position.is_none() && error.message.contains("EOF") {
            error.position =
                tokens.last().map(|token| (token.span.end.line, token.span.end.column));
        }
        error
    })?;
    let next = parser.peek_token();
    match next.token {
        Token::EOF => {}
        Token::SemiColon => {
            return Err(QueryError::at(next.span, "it has several statements; send one at a time"));
        }
        token => {
            let problem = format!(
                "Expected: end of statement, found: {token}. If it is a name, put it in double quotes"
            );
            return Err(QueryError::at(next.span, problem));
        }
    }
    operators::restore(&mut statement, tokens);
    Ok(statement)
}

/// Turns `DESCRIBE t` and `SHOW COLUMNS FROM t` into the query whose columns they list.
fn take_describe(tokens: &mut Vec<TokenWithSpan>) -> bool {
    let is_any = |at: usize, words: &[&str]| {
        tokens.get(at).is_some_and(|token| words.iter().any(|word| is_word(token, word)))
    };
    let length = if is_any(0, &["describe", "desc"]) {
        if is_any(1, &["table", "query"]) && tokens.len() > 2 { 2 } else { 1 }
    } else if is_any(0, &["show"]) && is_any(1, &["columns"]) && is_any(2, &["from", "in"]) {
        3
    } else {
        return false;
    };
    let mut start = Vec::new();
    if !is_any(length, &["select", "with", "values"]) {
        start = vec![Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")];
    }
    tokens.splice(..length, start.into_iter().map(TokenWithSpan::wrap));
    true
}

/// The parser does not know `EMIT CHANGES`.
fn take_emit_changes(tokens: &mut Vec<TokenWithSpan>) -> bool {
    let emit = (0..tokens.len()).rfind(|&at| match &tokens[at..] {
        [first, second, rest @ ..] if is_word(first, "emit") && is_word(second, "changes") => {
            rest.first().is_none_or(|next| next.token == Token::SemiColon || is_word(next, "limit"))
        }
        _ => false,
    });
    if let Some(at) = emit {
        tokens.drain(at..at + 2);
    }
    emit.is_some()
}

pub fn query_of(statement: &mut Statement) -> Option<&mut Query> {
    match statement {
        Statement::Query(query) => Some(query),
        Statement::Explain { statement, .. } => query_of(statement),
        _ => None,
    }
}

pub fn byte_range(sql: &str, span: Span) -> Range<usize> {
    let byte = |Location { line, column }| {
        let start: usize =
            sql.split_inclusive('\n').take((line as usize).saturating_sub(1)).map(str::len).sum();
        sql[start..]
            .char_indices()
            .nth((column as usize).saturating_sub(1))
            .map_or(sql.len(), |(at, _)| start + at)
    };
    byte(span.start)..byte(span.end)
}
