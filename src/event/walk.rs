//! Steps through JSON that the scan has already validated and made compact.

use std::borrow::Cow;

use fearless_simd::{Level, Simd, dispatch};
use serde::Deserializer as _;

use super::string::string_end;

/// The quoted names and the values of an object.
pub fn members(object: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut items = elements(object);
    std::iter::from_fn(move || Some((items.next()?, items.next()?)))
}

/// The values in an array. In an object, names and values alternate.
pub fn elements(container: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = container.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        if rest.len() <= 1 {
            return None;
        }
        let length = dispatch!(Level::new(), simd => value_length(simd, rest));
        let (value, after) = rest.split_at(length);
        rest = after.get(1..).unwrap_or_default();
        Some(value)
    })
}

#[inline(always)]
fn value_length<S: Simd>(simd: S, json: &[u8]) -> usize {
    let mut at = 0;
    let mut depth = 0usize;
    while let Some(&byte) = json.get(at) {
        match byte {
            b'"' => {
                at = string_end(simd, json, at + 1).unwrap_or(json.len());
                continue;
            }
            b',' | b':' | b'}' | b']' if depth == 0 => break,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}

/// The text of a quoted string. A lone surrogate stays as it is, so this is not always UTF-8.
#[inline]
pub fn unquote(quoted: &[u8]) -> Cow<'_, [u8]> {
    let inner = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default();
    if !inner.contains(&b'\\') {
        return Cow::Borrowed(inner);
    }
    let decoded = serde_json::Deserializer::from_slice(quoted).deserialize_bytes(RawText);
    decoded.map_or(Cow::Borrowed(inner), Cow::Owned)
}

/// Whether a quoted name spells `name`, perhaps with escapes.
#[inline]
pub fn is_named(quoted: &[u8], name: &str) -> bool {
    // Reject most names without unquoting: an escape only makes a name longer, and starts with a
    // backslash.
    let first = quoted.get(1).copied();
    quoted.len() >= name.len() + 2
        && (first == name.bytes().next().or(Some(b'"')) || first == Some(b'\\'))
        && *unquote(quoted) == *name.as_bytes()
}

struct RawText;

impl serde::de::Visitor<'_> for RawText {
    type Value = Vec<u8>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, text: &[u8]) -> Result<Vec<u8>, E> {
        Ok(text.to_vec())
    }
}
