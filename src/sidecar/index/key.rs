//! Encodes values as keys whose bytes sort in the same order as the values.
//!
//! A key starts with two bytes: the type of the transformer's input (0 without a transformer), and
//! the type of the value.

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::event::{Number, Op, Scalar, decimal};

/// Longer strings are truncated, so those with the same prefix share a key.
const MAX_TEXT_BYTES: usize = 128;
/// The key for events whose values could not be indexed. They are candidates in every lookup.
pub const UNKNOWN: &[u8] = b"!!";

#[derive(Clone, Debug)]
pub struct Key {
    bytes: Vec<u8>,
    /// Whether no other value has the same key.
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

    /// Integers that share a double are told apart by what follows its key.
    pub fn integer(integer: i128) -> Self {
        let mut key = Self::number(Number::Integer(integer).to_f64());
        if !key.is_exact {
            key.bytes.push(1);
            key.bytes.extend(ordered(integer));
        }
        Self { is_exact: true, ..key }
    }

    /// For a number, or a string that spells one.
    pub fn of_number(value: &Scalar) -> Option<Self> {
        Some(match value.exact_number()? {
            Number::Integer(integer) => Self::integer(integer),
            Number::Float(float) if decimal::survives_as_double(&value.text) => Self::number(float),
            Number::Float(float) => Self::number(float).inexact(),
        })
    }

    pub fn boolean(flag: bool) -> Self {
        Self::new(b'b', &[flag.into()], true)
    }

    pub fn instant(nanos: i128) -> Self {
        Self::new(b't', &ordered(nanos), true)
    }

    /// Calls `add` with a key for each type that the value can be compared as.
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
        match value.exact_number() {
            Some(Number::Integer(integer)) => add(Self::integer(integer)),
            Some(Number::Float(float)) => {
                let nearest = Self::number(float);
                // `< 0.1` leaves out the key of 0.1, which is also nearest to 0.0999999999999999999.
                match decimal::compare_with_double(&value.text) {
                    _ if !nearest.is_exact => add(Self::just_above(float)),
                    Ordering::Less => add(Self::just_above(float.next_down())),
                    Ordering::Equal => {}
                    Ordering::Greater => add(Self::just_above(float)),
                }
                add(nearest);
            }
            None => value.time().map(Self::instant).into_iter().for_each(add),
        }
    }

    /// Lies after all keys that start with this double's, and before the next one's.
    fn just_above(number: f64) -> Self {
        let mut key = Self::number(number);
        key.bytes.push(2);
        key
    }

    fn new(kind: u8, body: &[u8], is_exact: bool) -> Self {
        Self { bytes: [&[0, kind], body].concat(), is_exact }
    }

    /// Marks the key as a transformer's result for an input with this `Input::mark`.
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

    /// The keys of all values `v` of this type for which `v op self` can hold.
    pub fn range(&self, op: Op) -> KeyRange {
        let own = self.bytes.clone();
        let followed_by = |byte| [&self.bytes[..], &[byte]].concat();
        let after_equal = followed_by(if self.is_exact { 0 } else { 0xFF });
        let first = self.bytes[..2].to_vec();
        let beyond = vec![self.bytes[0], self.bytes[1] + 1];
        KeyRange(match op {
            Op::Eq => own..after_equal,
            Op::Lt if self.is_exact => first..own,
            Op::Lt | Op::Lte => first..after_equal,
            Op::Gt if self.is_exact => after_equal..beyond,
            Op::Gt | Op::Gte => own..beyond,
            // 0xFF never occurs in UTF-8.
            Op::Prefix => own..followed_by(0xFF),
            Op::Ne | Op::Contains | Op::Matches | Op::Exists => first..beyond,
        })
    }
}

fn ordered(integer: i128) -> [u8; 16] {
    (integer as u128 ^ 1 << 127).to_be_bytes()
}

impl KeyRange {
    pub fn of(key: &[u8]) -> Self {
        Self(key.to_vec()..[key, &[0]].concat())
    }

    /// `None` unless both ranges hold keys of the same type.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let own = &self.0;
        let other = &other.0;
        let both = (&own.start).max(&other.start).clone()..(&own.end).min(&other.end).clone();
        (own.start.get(..2) == other.start.get(..2)).then_some(Self(both))
    }
}
