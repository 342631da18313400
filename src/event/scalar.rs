//! Compares strings, numbers and booleans by value, however their JSON is written.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::BuildHasher;

use super::decimal::{self, Decimal};
use super::{Number, time, walk};

/// A JSON string, number or boolean.
#[derive(Clone, Debug)]
pub struct Scalar<'a> {
    /// A string's unescaped text, or the JSON of a number or a boolean.
    pub text: Cow<'a, [u8]>,
    pub is_string: bool,
    parsed: Parsed,
}

#[derive(Clone, Copy, Debug)]
enum Parsed {
    Text,
    Bool(bool),
    Integer(i128),
    /// The double nearest to a number that `Integer` cannot hold.
    Float(f64),
    /// Nanoseconds since the epoch.
    Instant(i128),
}

impl<'a> Scalar<'a> {
    /// Reads valid JSON. Objects, arrays and null give `None`.
    pub fn read(json: &'a [u8]) -> Option<Self> {
        let (text, is_string) = match json.first()? {
            b'{' | b'[' | b'n' => return None,
            b'"' => (walk::unquote(json), true),
            _ => (Cow::Borrowed(json), false),
        };
        Some(Self { parsed: parse(&text), text, is_string })
    }

    /// A string, from its unescaped text.
    pub fn string(text: Vec<u8>) -> Self {
        Self { parsed: parse(&text), text: Cow::Owned(text), is_string: true }
    }

    pub fn into_owned(self) -> Scalar<'static> {
        Scalar {
            text: Cow::Owned(self.text.into_owned()),
            is_string: self.is_string,
            parsed: self.parsed,
        }
    }

    pub fn is_false(&self) -> bool {
        matches!(self.parsed, Parsed::Bool(false))
    }

    pub fn is_boolean(&self) -> bool {
        !self.is_string && matches!(self.parsed, Parsed::Bool(_))
    }

    /// The nearest double, for a number or a string that contains one.
    pub fn number(&self) -> Option<f64> {
        self.exact_number().map(Number::to_f64)
    }

    pub fn exact_number(&self) -> Option<Number> {
        match self.parsed {
            Parsed::Integer(integer) => Some(Number::Integer(integer)),
            Parsed::Float(float) => Some(Number::Float(float)),
            _ => None,
        }
    }

    /// The value of a boolean, or of the strings "true" and "false".
    pub fn boolean(&self) -> Option<bool> {
        if let Parsed::Bool(flag) = self.parsed { Some(flag) } else { None }
    }

    /// Nanoseconds since the epoch.
    pub fn instant(&self) -> Option<i128> {
        if let Parsed::Instant(nanos) = self.parsed { Some(nanos) } else { None }
    }

    /// As [`Self::instant`], and also for a date or a time without a zone.
    pub fn time(&self) -> Option<i128> {
        self.instant().or_else(|| time::iso_nanos(&self.text))
    }

    /// Makes a date or a time without a zone count as an instant.
    pub fn with_loose_time(self) -> Self {
        Self { parsed: self.time().map_or(self.parsed, Parsed::Instant), ..self }
    }

    /// `None` if the two cannot be compared, such as a number and a word.
    pub fn compare(&self, other: &Scalar) -> Option<Ordering> {
        use Parsed::{Bool, Instant, Integer};
        match (self.parsed, other.parsed) {
            (Instant(left), Instant(right)) => Some(left.cmp(&right)),
            _ if self.is_string && other.is_string => Some(self.text.cmp(&other.text)),
            (Bool(left), Bool(right)) => Some(left.cmp(&right)),
            (Integer(left), Integer(right)) => Some(left.cmp(&right)),
            _ => match self.number()?.partial_cmp(&other.number()?)? {
                Ordering::Equal if self.text != other.text => {
                    decimal::compare(&self.text, &other.text)
                }
                order => Some(order),
            },
        }
    }

    /// A hash that equal values share.
    pub fn key(&self) -> u64 {
        let hasher = foldhash::fast::FixedState::default();
        match self.parsed {
            Parsed::Text | Parsed::Bool(_) => hasher.hash_one(&self.text),
            Parsed::Integer(number) | Parsed::Instant(number) => hasher.hash_one(number),
            Parsed::Float(number) => hasher.hash_one(number.to_bits()),
        }
    }
}

fn parse(text: &[u8]) -> Parsed {
    match text {
        b"true" => Parsed::Bool(true),
        b"false" => Parsed::Bool(false),
        [b'0'..=b'9' | b'-', ..] => std::str::from_utf8(text)
            .ok()
            .and_then(|text| {
                time::rfc3339_nanos(text).map(Parsed::Instant).or_else(|| number(text))
            })
            .unwrap_or(Parsed::Text),
        _ => Parsed::Text,
    }
}

/// Accepts only JSON's number syntax, so that "007" stays text.
fn number(text: &str) -> Option<Parsed> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let has_valid_start =
        matches!(digits, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.' | b'e' | b'E', ..]);
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    if !has_valid_start || !fraction.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    if fraction.bytes().all(|digit| digit == b'0')
        && let Ok(integer) = whole.parse()
    {
        return Some(Parsed::Integer(integer));
    }
    let float: f64 = text.parse().ok()?;
    if float.fract() == 0.0
        && let Some(integer) = Decimal::parse(text.as_bytes()).and_then(|exact| exact.unscaled(0))
    {
        return Some(Parsed::Integer(integer));
    }
    Some(Parsed::Float(float))
}
