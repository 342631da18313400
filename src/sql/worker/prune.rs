//! Removes the struct fields that a query cannot be using. DataFusion asks only for whole columns,
//! so `article_body.wikitext` would otherwise decode the HTML too.

use std::collections::HashMap;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::syntax::is_word;
use crate::event::schema::Type;
use crate::sql::table::{Origin, Table};

/// Maps each word of the query, in lower case, to whether it ever appears without `.field` after
/// it.
type Words = HashMap<String, bool>;

/// A hidden column exists only for a query that names it.
pub fn drop_unnamed_hidden(table: &mut Table, tokens: &[TokenWithSpan]) {
    let is_named = |name: &str| {
        tokens.iter().any(|token| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(name)))
    };
    table.columns.retain(|column| !column.is_hidden || is_named(&column.name));
}

pub fn prune(table: &mut Table, tokens: &[TokenWithSpan]) {
    let mut words = Words::new();
    for (position, token) in tokens.iter().enumerate() {
        let token_at = |index: usize| tokens.get(index).map(|token| &token.token);
        match &token.token {
            // `*` and `NATURAL` use columns without naming them, so nothing can be pruned.
            Token::Mul if token_at(position.wrapping_sub(1)) != Some(&Token::LParen) => return,
            _ if is_word(token, "natural") => return,
            Token::Word(word) => {
                let has_field = token_at(position + 1) == Some(&Token::Period)
                    && matches!(token_at(position + 2), Some(Token::Word(_)));
                *words.entry(word.value.to_lowercase()).or_default() |= !has_field;
            }
            _ => {}
        }
    }
    for column in &mut table.columns {
        if let Origin::Field(_, kind) = &mut column.origin {
            prune_struct(&column.name, kind, &words);
        }
    }
}

fn prune_struct(name: &str, kind: &mut Type, words: &Words) {
    let is_named = |(field, _): &(String, Type)| {
        let field = field.to_lowercase();
        // A name with dots may be written without quotes, as several words.
        words.contains_key(&field) || field.split('.').all(|word| words.contains_key(word))
    };
    if let (Type::Struct(fields), Some(false)) = (kind, words.get(&name.to_lowercase()))
        && fields.iter().any(is_named)
    {
        fields.retain(is_named);
        for (field, kind) in fields.iter_mut() {
            prune_struct(field, kind, words);
        }
    }
}
