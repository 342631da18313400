//! Parses the JSON of requests without rounding its numbers.
//!
//! A `Value` holds a number in 64 bits. serde_json's `arbitrary_precision` would change that for
//! every crate in the build, so here a number that does not fit becomes a marker: an object whose
//! one member has the digits as a string. Write such a `Value` with [`json_text`], and ask for an
//! object with [`as_object`].

use serde_json::{Map, Value};

use super::decimal::survives_as_double;

const MARKER_NAME: &str = "\0number";
/// What comes before and after the digits in a marker's JSON.
const MARKER_START: &str = r#"{"\u0000number":""#;
const MARKER_END: &str = r#""}"#;

pub fn parse(json: &[u8]) -> serde_json::Result<Value> {
    // First as it came, so that errors have the right column, and only valid JSON is searched.
    let value = serde_json::from_slice(json)?;
    match mark_long_numbers(json) {
        Some(marked) => serde_json::from_slice(&marked),
        None => Ok(value),
    }
}

/// The number as it was written, if the value stands for one that a `Value` would round.
pub fn long_number(value: &Value) -> Option<&str> {
    let object = value.as_object().filter(|object| object.len() == 1)?;
    // A client can write a marker too, so it may hold anything.
    object.get(MARKER_NAME)?.as_str().filter(|digits| is_number(digits))
}

/// As `Value::as_object`, but a long number is no object.
pub fn as_object(value: &Value) -> Option<&Map<String, Value>> {
    if long_number(value).is_some() { None } else { value.as_object() }
}

/// The value's JSON, with all the digits of its numbers.
pub fn json_text(value: &Value) -> String {
    without_markers(value.to_string())
}

/// Puts the numbers back into a text that quotes values, such as an error message.
pub fn without_markers(text: String) -> String {
    if !text.contains(MARKER_START) {
        return text;
    }
    let mut pieces = text.split(MARKER_START);
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once(MARKER_END) {
            Some((digits, rest)) if is_number(digits) => plain.extend([digits, rest]),
            _ => plain.extend([MARKER_START, piece]),
        }
    }
    plain
}

/// Takes valid JSON. `None` if it has no long number.
fn mark_long_numbers(json: &[u8]) -> Option<Vec<u8>> {
    let mut marked = Vec::new();
    let mut copied = 0;
    let mut is_in_string = false;
    let mut at = 0;
    while let Some(&byte) = json.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => at += 1,
            b'-' | b'0'..=b'9' if !is_in_string => {
                at += json[at..].iter().take_while(|byte| is_part_of_number(**byte)).count();
                let number = &json[start..at];
                if !fits_a_value(number) {
                    marked.extend_from_slice(&json[copied..start]);
                    marked.extend_from_slice(MARKER_START.as_bytes());
                    marked.extend_from_slice(number);
                    marked.extend_from_slice(MARKER_END.as_bytes());
                    copied = at;
                }
            }
            _ => {}
        }
    }
    if marked.is_empty() {
        return None;
    }
    marked.extend_from_slice(&json[copied..]);
    Some(marked)
}

fn fits_a_value(number: &[u8]) -> bool {
    let text = std::str::from_utf8(number).unwrap_or_default();
    text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok() || survives_as_double(number)
}

fn is_number(text: &str) -> bool {
    text.bytes().all(is_part_of_number) && text.parse::<serde_json::Number>().is_ok()
}

fn is_part_of_number(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn long_numbers_keep_their_digits() {
        for digits in [
            "123456789012345678901234567890",
            "-9223372036854775809",
            "0.1234567890123456789012",
            "1.234567890123456789012E+5",
        ] {
            let json = format!(r#"{{"a\\":[{digits},1,"\"{digits}"],"b":{digits}}}"#);
            let value = parse(json.as_bytes()).unwrap();
            assert_eq!(long_number(&value["b"]), Some(digits));
            assert_eq!(as_object(&value["b"]), None);
            assert_eq!(json_text(&value), json);
        }
    }

    #[test]
    fn all_else_is_as_serde_json_reads_it() {
        let json = b"[18446744073709551615, -9223372036854775808, 1.50, 1e3, 0.1, true, false]";
        assert_eq!(parse(json).unwrap(), serde_json::from_slice::<Value>(json).unwrap());
        assert_eq!(parse(b"[0.1234567890123456789012, x]").unwrap_err().column(), 28);
    }

    #[test]
    fn a_marker_that_holds_no_number_is_an_ordinary_object() {
        let value = json!({MARKER_NAME: "1,2"});
        assert_eq!(long_number(&value), None);
        assert_eq!(json_text(&value), value.to_string());
    }
}
