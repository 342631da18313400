//! What a record has besides its value: its key and its headers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::{Path, walk, write_quoted};

/// Their names under `event`.
pub const KAFKA_KEY: &str = "kafka_key";
pub const KAFKA_HEADERS: &str = "kafka_headers";

/// In place of a length, for a header whose value is null.
const NULL: u32 = u32::MAX;

/// A record's headers in one buffer, so that they are copied in one go. Each name and each value
/// follows its length in four bytes. The embedded log stores this form.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headers<'a>(pub &'a [u8]);

#[derive(Debug, Default)]
pub struct Envelope<'a> {
    key: Option<Cow<'a, [u8]>>,
    /// Whether the key was decoded, and is no longer the record's own bytes.
    is_key_json: bool,
    headers: Cow<'a, [u8]>,
    /// Made when a filter or a client first needs it.
    json: OnceLock<Box<[u8]>>,
}

impl<'a> Headers<'a> {
    pub fn append(buffer: &mut Vec<u8>, name: &[u8], value: Option<&[u8]>) {
        for field in [Some(name), value] {
            let length = field.map_or(NULL, |bytes| bytes.len() as u32);
            buffer.extend_from_slice(&length.to_le_bytes());
            buffer.extend_from_slice(field.unwrap_or_default());
        }
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        let mut rest = self.0;
        let mut next_field = move || {
            let (length, after) = rest.split_first_chunk()?;
            rest = after;
            match u32::from_le_bytes(*length) {
                NULL => Some(None),
                length => rest.split_off(..length as usize).map(Some),
            }
        };
        std::iter::from_fn(move || Some((next_field()??, next_field()?)))
    }

    /// The value of the last header with this name.
    pub fn last(self, name: &str) -> Option<&'a [u8]> {
        self.iter().filter(|(other, _)| *other == name.as_bytes()).last()?.1
    }

    /// As clients see them: the last value of each name.
    pub fn texts(self) -> BTreeMap<Cow<'a, str>, Option<Cow<'a, str>>> {
        self.iter().map(|(name, value)| (text_or_hex(name), value.map(text_or_hex))).collect()
    }
}

impl<'a> Envelope<'a> {
    /// `key_json` is the key as a decoder has spelled it, if one has.
    #[inline]
    pub fn new(key: Option<&'a [u8]>, key_json: Option<&'a [u8]>, headers: Headers<'a>) -> Self {
        Self {
            key: key_json.or(key).map(Cow::Borrowed),
            is_key_json: key_json.is_some(),
            headers: Cow::Borrowed(headers.0),
            json: OnceLock::new(),
        }
    }

    pub fn into_owned(self) -> Envelope<'static> {
        Envelope {
            key: self.key.map(|key| key.into_owned().into()),
            is_key_json: self.is_key_json,
            headers: self.headers.into_owned().into(),
            json: self.json,
        }
    }

    /// About what it holds on the heap, with its JSON.
    pub fn weight(&self) -> usize {
        2 * (self.key.as_ref().map_or(0, |key| key.len()) + self.headers.len())
    }

    /// The key as one string. A decoded key that is no string gives its JSON.
    pub fn key_text(&self) -> Option<Cow<'_, str>> {
        let key = self.key.as_deref()?;
        match key.first() {
            _ if !self.is_key_json => Some(text_or_hex(key)),
            Some(b'"') => Some(String::from_utf8_lossy(&walk::unquote(key)).into_owned().into()),
            Some(b'n') => None,
            _ => Some(String::from_utf8_lossy(key)),
        }
    }

    /// An object with the members `kafka_key` and `kafka_headers`, in that order.
    pub fn json(&self) -> &[u8] {
        self.json.get_or_init(|| {
            let mut json = format!("{{\"{KAFKA_KEY}\":").into_bytes();
            match &self.key {
                Some(key) if self.is_key_json => json.extend_from_slice(key),
                key => write_text(key.as_deref().map(text_or_hex), &mut json),
            }
            json.extend_from_slice(format!(",\"{KAFKA_HEADERS}\":{{").as_bytes());
            for (index, (name, value)) in Headers(&self.headers).texts().into_iter().enumerate() {
                if index > 0 {
                    json.push(b',');
                }
                write_quoted(name.as_bytes(), &mut json);
                json.push(b':');
                write_text(value, &mut json);
            }
            json.extend_from_slice(b"}}");
            json.into()
        })
    }
}

impl Path {
    /// Whether it leads to the record's key or headers, and not into its value.
    pub fn is_in_envelope(&self) -> bool {
        self.envelope_member().is_some()
    }

    /// [`KAFKA_KEY`] or [`KAFKA_HEADERS`], if it leads there.
    pub fn envelope_member(&self) -> Option<&'static str> {
        let [first, second, ..] = self.segments() else { return None };
        [KAFKA_KEY, KAFKA_HEADERS].into_iter().find(|name| second == name && first == "event")
    }
}

pub fn text_or_hex(bytes: &[u8]) -> Cow<'_, str> {
    match std::str::from_utf8(bytes) {
        Ok(text) => Cow::Borrowed(text),
        Err(_) => Cow::Owned(format!("0x{}", hex::encode(bytes))),
    }
}

fn write_text(text: Option<Cow<str>>, json: &mut Vec<u8>) {
    match text {
        Some(text) => write_quoted(text.as_bytes(), json),
        None => json.extend_from_slice(b"null"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_keep_their_order_repeats_and_nulls() {
        let given: [(&[u8], Option<&[u8]>); 4] =
            [(b"a", Some(b"1")), (b"", Some(b"")), (b"null", None), (b"a", Some(b"\xff"))];
        let mut buffer = Vec::new();
        for (name, value) in given {
            Headers::append(&mut buffer, name, value);
        }
        let headers = Headers(&buffer);
        assert_eq!(headers.iter().collect::<Vec<_>>(), given);
        assert_eq!([headers.last("a"), headers.last("null")], [Some(&b"\xff"[..]), None]);
        assert_eq!(
            Envelope::new(Some(b"k\n"), None, headers).json(),
            br#"{"kafka_key":"k\n","kafka_headers":{"":"","a":"0xff","null":null}}"#
        );
    }
}
