//! Splits SQL into tokens, and tells names from keywords. Events have fields such as `user` and `end`.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::{Keyword, RESERVED_FOR_COLUMN_ALIAS};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};

use super::error::MAX_NESTING;
use crate::sql::QueryError;

/// The parser takes these for functions, which DataFusion lacks.
const NEVER_KEYWORDS: [Keyword; 4] =
    [Keyword::USER, Keyword::CURRENT_USER, Keyword::SESSION_USER, Keyword::CURRENT_CATALOG];

/// An operand follows each of these.
const BEFORE_OPERAND: [&str; 17] = [
    "select", "distinct", "where", "having", "on", "by", "case", "when", "then", "else", "and",
    "or", "not", "between", "like", "in", "as",
];

pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, QueryError> {
    // Text that was pasted from a document may contain invisible characters.
    let is_blank = |token: &Token| {
        matches!(token, Token::Whitespace(_) | Token::Char('\u{feff}' | '\u{200b}'))
    };
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| {
        QueryError::at(Span::new(error.location, error.location), error.message)
    })?;
    // `1_000` would be the number 1 with an alias.
    for pair in tokens.windows(2) {
        if let (Token::Number(digits, _), Token::Word(word)) = (&pair[0].token, &pair[1].token)
            && word.quote_style.is_none()
            && word.keyword == Keyword::NoKeyword
        {
            let problem =
                format!("{digits}{word} is no number; if it is a name, put it in double quotes");
            return Err(QueryError::at(pair[0].span, problem));
        }
    }
    tokens.retain(|token| !is_blank(&token.token));
    for at in 0..tokens.len() {
        if is_name(&tokens, at) {
            make_name(&mut tokens[at]);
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

pub fn ends_operand(token: &TokenWithSpan) -> bool {
    match &token.token {
        Token::Word(word) => {
            word.keyword == Keyword::NoKeyword
                || !BEFORE_OPERAND.iter().any(|word| is_word(token, word))
        }
        Token::RParen | Token::RBracket | Token::RBrace | Token::Placeholder(_) => true,
        Token::Number(..) | Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_) => true,
        Token::DollarQuotedString(_)
        | Token::HexStringLiteral(_)
        | Token::UnicodeStringLiteral(_) => true,
        _ => false,
    }
}

/// Whether a keyword stands where it can only be a name.
fn is_name(tokens: &[TokenWithSpan], at: usize) -> bool {
    let Token::Word(word) = &tokens[at].token else { return false };
    let (before, after) = (tokens[..at].last(), tokens.get(at + 1));
    let is = |token: Option<&TokenWithSpan>, wanted: Token| {
        token.is_some_and(|token| token.token == wanted)
    };
    if is(before, Token::Period)
        || is(after, Token::Period)
        || NEVER_KEYWORDS.contains(&word.keyword)
    {
        return true;
    }
    if is_word(&tokens[at], "end") {
        return !before.is_some_and(ends_operand);
    }
    // A whole item of a select list, as in `SELECT id, offset FROM t`.
    let starts_item =
        is(before, Token::Comma) || before.is_some_and(|token| is_word(token, "select"));
    let ends_item = is(after, Token::Comma)
        || after.is_some_and(|token| is_word(token, "from") || is_word(token, "as"));
    let is_reserved = RESERVED_FOR_COLUMN_ALIAS.contains(&word.keyword)
        || matches!(word.keyword, Keyword::ALL | Keyword::INTERVAL);
    starts_item && ends_item && is_reserved
}

fn make_name(token: &mut TokenWithSpan) {
    let is_literal = ["true", "false", "null"].iter().any(|word| is_word(token, word));
    if let Token::Word(word) = &mut token.token {
        word.keyword = Keyword::NoKeyword;
        if is_literal {
            word.quote_style = Some('"');
        }
    }
}
