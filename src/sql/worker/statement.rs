//! Parses SQL text, and rejects anything but a single query.

use std::ops::Range;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, Statement};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use crate::sql::QueryError;

pub const MAX_NESTING: usize = 100;
pub const READ_ONLY: &str =
    "SQL is read-only here; use SELECT, WITH, VALUES or EXPLAIN. POST /api/schema lists the tables";

pub struct Parsed {
    pub statement: Statement,
    /// Without white space and comments.
    pub tokens: Vec<TokenWithSpan>,
    pub emits_changes: bool,
}

pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, QueryError> {
    // Text that was pasted from a document may contain invisible characters.
    let is_blank = |token: &Token| {
        matches!(token, Token::Whitespace(_) | Token::Char('\u{feff}' | '\u{200b}'))
    };
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| {
        QueryError::at(Span::new(error.location, error.location), error.message)
    })?;
    tokens.retain(|token| !is_blank(&token.token));
    // After a dot, `true`, `false` and `null` are field names.
    for at in 1..tokens.len() {
        let is_literal = ["true", "false", "null"].iter().any(|word| is_word(&tokens[at], word));
        if is_literal
            && tokens[at - 1].token == Token::Period
            && let Token::Word(word) = &tokens[at].token
        {
            tokens[at].token = Token::make_word(&word.value, Some('"'));
        }
    }
    Ok(tokens)
}

pub fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&GenericDialect)
        .with_recursion_limit(MAX_NESTING)
        .with_tokens_with_locations(tokens)
}

pub fn is_word(token: &TokenWithSpan, word: &str) -> bool {
    matches!(&token.token, Token::Word(other) if other.quote_style.is_none() && other.value.eq_ignore_ascii_case(word))
}

pub fn parse(sql: &str) -> Result<Parsed, QueryError> {
    let mut tokens = tokenize(sql)?;
    let emit = (0..tokens.len()).rfind(|&at| match &tokens[at..] {
        [first, second, rest @ ..] if is_word(first, "emit") && is_word(second, "changes") => {
            rest.first().is_none_or(|next| next.token == Token::SemiColon || is_word(next, "limit"))
        }
        _ => false,
    });
    // The parser does not know `EMIT CHANGES`.
    if let Some(at) = emit {
        tokens.drain(at..at + 2);
    }

    let start = tokens.first().map_or(Span::empty(), |token| token.span);
    let end = tokens.last().map(|token| (token.span.end.line, token.span.end.column));
    let mut statements = parser(tokens.clone()).parse_statements().map_err(|error| {
        let mut error = QueryError::from(error);
        if error.position.is_none() && error.message.contains("EOF") {
            error.position = end;
        }
        error
    })?;
    let mut statement = match (statements.pop(), statements.len()) {
        (None, _) => return Err(QueryError::new("sql: it is empty; give a SELECT")),
        (Some(statement), 0) => statement,
        (_, more) => {
            return Err(QueryError::new(format!(
                "sql: it has {} statements; send one at a time",
                more + 1
            )));
        }
    };
    if query_of(&mut statement).is_none() {
        return Err(QueryError::at(start, READ_ONLY));
    }
    Ok(Parsed { statement, tokens, emits_changes: emit.is_some() })
}

pub fn query_of(statement: &mut Statement) -> Option<&mut Query> {
    match statement {
        Statement::Query(query) => Some(query),
        Statement::Explain { statement, .. } => query_of(statement),
        _ => None,
    }
}

/// Balances a long chain of `AND`s or `OR`s. The parser builds it as a left-deep tree, which is too
/// deep to recurse on.
pub fn balance(expr: &mut Expr) {
    const MIN_CHAIN: usize = 32;
    let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr else {
        return;
    };
    let op = op.clone();
    let chain = std::iter::successors(Some(&*expr), |node| match node {
        Expr::BinaryOp { left, op: other, .. } if *other == op => Some(left),
        _ => None,
    });
    if chain.take(MIN_CHAIN).count() < MIN_CHAIN {
        return;
    }
    let mut rest = take(expr);
    let mut terms = Vec::new();
    loop {
        match rest {
            Expr::BinaryOp { left, op: other, right } if other == op => {
                terms.push(*right);
                rest = *left;
            }
            first => {
                terms.push(first);
                break;
            }
        }
    }
    terms.reverse();
    while terms.len() > 1 {
        let mut pairs = std::mem::take(&mut terms).into_iter();
        while let Some(left) = pairs.next() {
            terms.push(match pairs.next() {
                Some(right) => {
                    Expr::BinaryOp { left: left.into(), op: op.clone(), right: right.into() }
                }
                None => left,
            });
        }
    }
    if let Some(tree) = terms.pop() {
        *expr = tree;
    }
}

pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::Tuple(Vec::new()))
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
