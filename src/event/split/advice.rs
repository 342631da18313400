//! Recognizes what people publish in place of JSON, so that the error can name it.

use crate::event::scan::{ScanError, ScanErrorKind};

/// For text that starts where an event should, outside any array.
pub fn for_other_format(text: &[u8]) -> Option<&'static str> {
    let line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let has_separator = line.trim_ascii().iter().any(|byte| b",;\t".contains(byte));
    let is_piece_of_json = line.starts_with(b",")
        || line.starts_with(b"]")
        || line.iter().any(|byte| b"{}".contains(byte))
        || line.windows(2).any(|pair| pair == b"\":");
    if has_separator && !is_piece_of_json {
        return Some(
            "this looks like CSV, and events must be JSON; convert each row to an object, such as {\"name\": \"Rex\", \"age\": 3}",
        );
    }
    None
}

/// For a value as Python or JavaScript prints it, at the place where the scan of `text` failed.
pub fn for_other_language(text: &[u8], error: ScanError) -> Option<&'static str> {
    if !matches!(error.kind, ScanErrorKind::Expected(_)) {
        return None;
    }
    let (before, after) = text.split_at_checked(error.at)?;
    if after.starts_with(b"'") {
        return Some(
            "malformed JSON: strings need double quotes, not single ones; in Python, write events with json.dumps",
        );
    }
    // The scan gets some way into a word that starts like `null`.
    let start =
        error.at - before.iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let end = error.at + after.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    match text[start..end].to_ascii_lowercase().as_slice() {
        b"nan" => Some("malformed JSON: JSON has no NaN; write null, or the string \"NaN\""),
        b"infinity" | b"inf" => {
            Some("malformed JSON: JSON has no Infinity; write null, or the string \"Infinity\"")
        }
        b"undefined" => Some("malformed JSON: JSON has no undefined; write null"),
        b"none" => {
            Some("malformed JSON: None is null in JSON; in Python, write events with json.dumps")
        }
        b"true" | b"false" | b"null" if text[start..end].iter().any(u8::is_ascii_uppercase) => {
            Some(
                "malformed JSON: true, false and null are in lower case; in Python, write events with json.dumps",
            )
        }
        _ => None,
    }
}
