//! JSON numbers, with integers kept exact.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    /// Written without a fraction or an exponent.
    Integer(i128),
    /// Infinite if the number is beyond a double's range.
    Float(f64),
}

impl Number {
    /// Reads a valid JSON number.
    pub fn read(json: &[u8]) -> Self {
        let digits = json.strip_prefix(b"-").unwrap_or(json);
        if digits.len() <= 18 && digits.iter().all(u8::is_ascii_digit) {
            let magnitude =
                digits.iter().fold(0, |magnitude, digit| magnitude * 10 + i64::from(digit - b'0'));
            return Self::Integer(
                if digits.len() < json.len() { -magnitude } else { magnitude }.into(),
            );
        }
        let text = std::str::from_utf8(json).unwrap_or_default();
        if digits.iter().all(u8::is_ascii_digit)
            && let Ok(integer) = text.parse::<i128>()
        {
            return Self::Integer(integer);
        }
        Self::Float(text.parse().unwrap_or_default())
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
            // Converting an `i128` is a library call, and many times slower than an `i64`.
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
    /// A number that JSON libraries cannot represent becomes a string.
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(integer) => serde_json::Number::from_i128(integer)
                .map_or_else(|| integer.to_string().into(), Self::Number),
            Number::Float(float) => serde_json::Number::from_f64(float)
                .map_or_else(|| float.to_string().into(), Self::Number),
        }
    }
}
