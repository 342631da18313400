//! Gives some operators the precedence that their authors mean.
//!
//! The parser reads `a ->> 'b' = 1` as `a ->> ('b' = 1)`, and lets `IS DISTINCT FROM` take all that
//! follows it. So before parsing they become operators that bind rightly, with a marker around the
//! right operand, and afterwards they are restored.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Subscript, VisitMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::words::{ends_operand, is_word, parser};
use crate::sql::QueryError;
use crate::sql::worker::ast;

const ARROW: &str = "->";
const LONG_ARROW: &str = "->>";
const DISTINCT: &str = "is distinct from";
const NOT_DISTINCT: &str = "is not distinct from";

/// `a -> b` becomes `a[MARKER(b)]`, and `a IS DISTINCT FROM b` becomes `a <=> MARKER(b)`.
pub fn mark(tokens: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>, QueryError> {
    let mut tokens = without_synonyms(tokens);
    // From the end, so that a right operand is marked already when it is measured.
    for at in (0..tokens.len()).rev() {
        let rest = &tokens[at..];
        let are_words = |words: &str| {
            words
                .split(' ')
                .enumerate()
                .all(|(at, word)| rest.get(at).is_some_and(|token| is_word(token, word)))
        };
        let (marker, length) = match rest[0].token {
            Token::Arrow => (ARROW, 1),
            Token::LongArrow => (LONG_ARROW, 1),
            _ if are_words(DISTINCT) => (DISTINCT, 3),
            _ if are_words(NOT_DISTINCT) => (NOT_DISTINCT, 4),
            _ => continue,
        };
        let span = rest[0].span;
        let mut operand = parser(rest[length..].to_vec());
        let (before, after) = if length == 1 {
            let _ = operand.consume_token(&Token::Minus);
            if operand.peek_token().token == Token::LParen {
                operand.parse_prefix()?;
            } else {
                operand.next_token();
            }
            (Token::LBracket, vec![Token::RParen, Token::RBracket])
        } else {
            operand.parse_subexpr(GenericDialect.prec_value(Precedence::Eq))?;
            (Token::Spaceship, vec![Token::RParen])
        };
        let end = tokens.len().min(at + length + operand.index());
        let before = [before, Token::make_word(marker, Some('"')), Token::LParen];
        tokens.splice(end..end, after.into_iter().map(|token| TokenWithSpan::new(token, span)));
        tokens.splice(at..at + length, before.map(|token| TokenWithSpan::new(token, span)));
    }
    Ok(tokens)
}

/// Drops PostgreSQL's `::json`, and spells out its `ISNULL`, which the parser takes for an alias.
fn without_synonyms(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let mut done: Vec<TokenWithSpan> = Vec::new();
    for token in tokens {
        let keyword = |word| TokenWithSpan::new(Token::make_keyword(word), token.span);
        let follows_operand = done.last().is_some_and(ends_operand);
        let is_json = is_word(token, "json") || is_word(token, "jsonb");
        if is_json && done.last().is_some_and(|last| last.token == Token::DoubleColon) {
            done.pop();
        } else if follows_operand && is_word(token, "isnull") {
            done.extend(["IS", "NULL"].map(keyword));
        } else if follows_operand && is_word(token, "notnull") {
            done.extend(["IS", "NOT", "NULL"].map(keyword));
        } else {
            done.push(token.clone());
        }
    }
    done
}

/// `tokens` are those from before [`mark`].
pub fn restore(node: &mut impl VisitMut, tokens: &[TokenWithSpan]) {
    let may_be_marked = |token: &TokenWithSpan| {
        matches!(token.token, Token::Arrow | Token::LongArrow) || is_word(token, "distinct")
    };
    if tokens.iter().any(may_be_marked) {
        let _ = visit_expressions_mut(node, |expr| {
            restore_expr(expr);
            ControlFlow::<()>::Continue(())
        });
    }
}

fn restore_expr(expr: &mut Expr) {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Spaceship, right } => {
            if let Some(right) = take_marked(right, DISTINCT) {
                *expr = Expr::IsDistinctFrom(ast::take(left).into(), right.into());
            } else if let Some(right) = take_marked(right, NOT_DISTINCT) {
                *expr = Expr::IsNotDistinctFrom(ast::take(left).into(), right.into());
            }
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            let mut root = ast::take(root);
            let mut chain = Vec::new();
            for mut access in std::mem::take(access_chain) {
                match take_arrow(&mut access) {
                    Some((op, key)) => {
                        root = ast::binary(with_chain(root, std::mem::take(&mut chain)), op, key)
                    }
                    None => chain.push(access),
                }
            }
            *expr = with_chain(root, chain);
        }
        _ => {}
    }
}

fn with_chain(root: Expr, access_chain: Vec<AccessExpr>) -> Expr {
    if access_chain.is_empty() {
        root
    } else {
        Expr::CompoundFieldAccess { root: root.into(), access_chain }
    }
}

fn take_arrow(access: &mut AccessExpr) -> Option<(BinaryOperator, Expr)> {
    let AccessExpr::Subscript(Subscript::Index { index }) = access else { return None };
    if let Some(key) = take_marked(index, ARROW) {
        return Some((BinaryOperator::Arrow, key));
    }
    Some((BinaryOperator::LongArrow, take_marked(index, LONG_ARROW)?))
}

fn take_marked(expr: &mut Expr, marker: &str) -> Option<Expr> {
    let Expr::Function(function) = expr else { return None };
    if ast::function_name(function) != marker {
        return None;
    }
    ast::arguments(&mut function.args).next().map(ast::take)
}
