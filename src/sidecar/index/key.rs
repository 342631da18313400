//! Values as keys whose bytes sort as the values do.
//!
//! A key starts with two bytes: the type of a transformer's input, or 0, and its own kind.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::event::{Op, Scalar};

/// Longer texts share a key with all that start alike.
const MAX_TEXT_BYTES: usize = 128;
/// The key of events whose values could not be indexed. They are candidates for everything.
pub const UNKNOWN: &[u8] = b"!!";

#[derive(Clone, Debug)]
pub struct Key {
    bytes: Vec<u8>,
    /// Whether every greater or lesser value has another key.
    is_exact: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRange(pub Range<Vec<u8>>);

impl Key {
    pub fn text(text: &[u8]) -> Self {
        Self::new(b's', &text[..text.len().min(MAX_TEXT_BYTES)], text.len() < MAX_TEXT_BYTES)
    }

    pub fn number(number: f64) -> Self {
        // Adding zero turns -0.0 into 0.0.
        let bits = (number + 0.0).to_bits();
        let ordered = if bits >> 63 == 0 { bits | 1 << 63 } else { !bits };
        Self::new(b'n', &ordered.to_be_bytes(), number.abs() < (1u64 << 53) as f64)
    }

    pub fn boolean(flag: bool) -> Self {
        Self::new(b'b', &[flag.into()], true)
    }

    pub fn instant(nanos: i128) -> Self {
        Self::new(b't', &(nanos as u128 ^ 1 << 127).to_be_bytes(), true)
    }

    /// A stored value has a key for each way in which it can be compared.
    pub fn all_of(value: &Scalar, mut add: impl FnMut(Self)) {
        if value.is_string {
            add(Self::text(&value.text));
            // SQL sees a lone surrogate as U+FFFD.
            if simdutf8::basic::from_utf8(&value.text[..value.text.len().min(2 * MAX_TEXT_BYTES)])
                .is_err()
            {
                add(Self::text(String::from_utf8_lossy(&value.text).as_bytes()));
            }
        } else if let Some(flag) = value.boolean() {
            add(Self::boolean(flag));
        }
        value.number().map(Self::number).or_else(|| value.instant().map(Self::instant)).map(add);
    }

    fn new(kind: u8, body: &[u8], is_exact: bool) -> Self {
        Self { bytes: [&[0, kind], body].concat(), is_exact }
    }

    /// As the result of a transformer, for an input with this mark.
    pub fn marked(mut self, mark: u8) -> Self {
        self.bytes[0] = mark;
        self
    }

    pub fn inexact(self) -> Self {
        Self { is_exact: false, ..self }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The keys of all the values of this kind that stand in the relation to this one.
    pub fn range(&self, op: Op) -> KeyRange {
        let (own, followed_by) = (self.bytes.clone(), |byte| [&self.bytes[..], &[byte]].concat());
        let (first, beyond) = (self.bytes[..2].to_vec(), vec![self.bytes[0], self.bytes[1] + 1]);
        KeyRange(match op {
            Op::Eq => own..followed_by(0),
            Op::Lt if self.is_exact => first..own,
            Op::Lt | Op::Lte => first..followed_by(0),
            Op::Gt if self.is_exact => followed_by(0)..beyond,
            Op::Gt | Op::Gte => own..beyond,
            // No text holds this byte.
            Op::Prefix => own..followed_by(0xFF),
            Op::Ne | Op::Contains | Op::Exists => first..beyond,
        })
    }
}

impl KeyRange {
    pub fn of(key: &[u8]) -> Self {
        Self(key.to_vec()..[key, &[0]].concat())
    }

    /// `None` unless both have keys of one kind.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let (own, other) = (&self.0, &other.0);
        let both = (&own.start).max(&other.start).clone()..(&own.end).min(&other.end).clone();
        (own.start.get(..2) == other.start.get(..2)).then_some(Self(both))
    }
}
