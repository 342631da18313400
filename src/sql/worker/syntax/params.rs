//! Puts the values of `params` in place of a query's placeholders. They go in as tokens, never as
//! SQL text, so no value can change the query.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::words::{ends_operand, is_word};
use crate::sql::QueryError;
use crate::sql::protocol::{Param, Params};

pub fn substitute(
    tokens: Vec<TokenWithSpan>,
    params: &Params,
) -> Result<Vec<TokenWithSpan>, QueryError> {
    let mut done: Vec<TokenWithSpan> = Vec::new();
    let mut used = BTreeSet::new();
    let mut question_marks = 0;
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let name = match (&token.token, tokens.peek().map(|next| &next.token)) {
            (Token::Placeholder(mark), _) if mark == "?" => {
                question_marks += 1;
                question_marks.to_string()
            }
            (Token::Placeholder(mark), _) => mark.trim_start_matches(['$', '?']).to_owned(),
            (Token::Colon, Some(Token::Word(word)))
                if starts_operand(&done, &word.value, params) =>
            {
                let name = word.value.clone();
                tokens.next();
                name
            }
            _ => {
                done.push(token);
                continue;
            }
        };
        let missing = || {
            QueryError::at(token.span, format!("params has no value for the placeholder {name}"))
        };
        let param = params.get(&name).ok_or_else(missing)?;
        let mut value = Vec::new();
        match (param, &*done) {
            (Param::List(items), [.., last]) if is_word(last, "in") => {
                value.push(Token::LParen);
                add_in_list(items, &token, &mut value)?;
                value.push(Token::RParen);
            }
            (Param::List(items), [.., word, last])
                if is_word(word, "in") && last.token == Token::LParen =>
            {
                add_in_list(items, &token, &mut value)?;
            }
            _ => add_value(param, &mut value),
        }
        done.extend(value.into_iter().map(|value| TokenWithSpan::new(value, token.span)));
        used.insert(name);
    }
    match params.keys().find(|name| !used.contains(*name)) {
        Some(name) => Err(QueryError::new(format!(
            "params: the query has no placeholder for the value {name}"
        ))),
        None => Ok(done),
    }
}

/// After an operand, a colon is part of a slice or of a struct.
fn starts_operand(before: &[TokenWithSpan], name: &str, params: &Params) -> bool {
    let Some(last) = before.last() else { return true };
    // These may also be a column's name.
    let is_keyword = ["limit", "offset", "ilike", "interval", "from", "for", "zone", "escape"]
        .iter()
        .any(|word| is_word(last, word));
    !ends_operand(last) || (is_keyword && params.contains_key(name))
}

fn add_in_list(
    items: &[Param],
    placeholder: &TokenWithSpan,
    tokens: &mut Vec<Token>,
) -> Result<(), QueryError> {
    if items.is_empty() {
        let problem = "IN needs at least one value; array_has(?, x) also takes an empty list";
        return Err(QueryError::at(placeholder.span, problem));
    }
    add_items(items, tokens);
    Ok(())
}

fn add_items(items: &[Param], tokens: &mut Vec<Token>) {
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            tokens.push(Token::Comma);
        }
        add_value(item, tokens);
    }
}

fn add_value(param: &Param, tokens: &mut Vec<Token>) {
    let number = |digits: &str| Token::Number(digits.to_owned(), false);
    match param {
        Param::Null => tokens.push(Token::make_keyword("NULL")),
        Param::Boolean(flag) => {
            tokens.push(Token::make_keyword(if *flag { "TRUE" } else { "FALSE" }))
        }
        Param::Number(json) => match json.strip_prefix('-') {
            Some(digits) => {
                tokens.extend([Token::LParen, Token::Minus, number(digits), Token::RParen])
            }
            None => tokens.push(number(json)),
        },
        Param::Text(text) => tokens.push(Token::SingleQuotedString(text.clone())),
        Param::List(items) => {
            tokens.push(Token::LBracket);
            add_items(items, tokens);
            tokens.push(Token::RBracket);
        }
    }
}
