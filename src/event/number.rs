//! JSON numbers, with integers kept exact.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    /// Spelled with neither a fraction nor an exponent.
    Integer(i128),
    /// Infinite if the spelling is beyond a double's range.
    Float(f64),
}

impl Number {
    /// Reads a valid JSON number.
    pub fn read(json: &[u8]) -> Self {
        let digits = json.strip_prefix(b"-").unwrap_or(json);
        if digits.len() <= 18 && digits.iter().all(u8::is_ascii_digit) {
            let size = digits.iter().fold(0, |size, digit| size * 10 + i64::from(digit - b'0'));
            return Self::Integer(if digits.len() < json.len() { -size } else { size }.into());
        }
        let text = std::str::from_utf8(json).unwrap_or_default();
        match digits.iter().all(u8::is_ascii_digit).then(|| text.parse()) {
            Some(Ok(integer)) => Self::Integer(integer),
            _ => Self::Float(text.parse().unwrap_or_default()),
        }
    }

    /// `1.0` becomes `1`, so that equal numbers are spelled alike.
    pub fn canonical(self) -> Self {
        match self {
            Self::Float(float) if float.abs() < 1e18 && float as i64 as f64 == float => {
                Self::Integer((float as i64).into())
            }
            number => number,
        }
    }

    pub fn to_i64(self) -> Option<i64> {
        match self {
            Self::Integer(integer) => integer.try_into().ok(),
            Self::Float(_) => None,
        }
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        match self {
            // The wide conversion is a call, and many times slower.
            Self::Integer(integer) => self.to_i64().map_or_else(|| integer as f64, |n| n as f64),
            Self::Float(float) => float,
        }
    }

    pub fn order(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => left.cmp(&right),
            _ => self.to_f64().total_cmp(&other.to_f64()),
        }
    }
}

impl From<Number> for serde_json::Value {
    /// What JSON libraries cannot hold as a number becomes a string.
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(integer) => serde_json::Number::from_i128(integer)
                .map_or_else(|| integer.to_string().into(), Self::Number),
            Number::Float(float) => serde_json::Number::from_f64(float)
                .map_or_else(|| float.to_string().into(), Self::Number),
        }
    }
}
