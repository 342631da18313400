//! Leaves out the members of structs that a query cannot be using. DataFusion asks for whole
//! columns only, so `article_body.wikitext` would otherwise bring the HTML along.

use std::collections::HashMap;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::statement::is_word;
use crate::event::schema::Type;
use crate::sql::table::{Origin, Table};

/// Each word in lower case, and whether it ever stands without a dot after it.
type Words = HashMap<String, bool>;

pub fn prune(table: &mut Table, tokens: &[TokenWithSpan]) {
    let mut words = Words::new();
    for (at, token) in tokens.iter().enumerate() {
        let near = |index: usize| tokens.get(index).map(|token| &token.token);
        match &token.token {
            // These use columns without naming them.
            Token::Mul if near(at.wrapping_sub(1)) != Some(&Token::LParen) => return,
            _ if is_word(token, "natural") => return,
            Token::Word(word) => {
                let has_member = near(at + 1) == Some(&Token::Period)
                    && matches!(near(at + 2), Some(Token::Word(_)));
                *words.entry(word.value.to_lowercase()).or_default() |= !has_member;
            }
            _ => {}
        }
    }
    for column in &mut table.columns {
        if let Origin::Member(_, kind) = &mut column.origin {
            narrow(&column.name, kind, &words);
        }
    }
}

fn narrow(name: &str, kind: &mut Type, words: &Words) {
    let is_named = |(member, _): &(String, Type)| words.contains_key(&member.to_lowercase());
    if let (Type::Struct(members), Some(false)) = (kind, words.get(&name.to_lowercase()))
        && members.iter().any(is_named)
    {
        members.retain(is_named);
        members.iter_mut().for_each(|(member, kind)| narrow(member, kind, words));
    }
}
