//! The kinds of value that were seen at a path, as a bit set.
//!
//! These bits are stored. Those from [`LOOSE_TIME`] on came after format 1, which has [`TEXT`] in
//! their place. A weir that does not know them makes the column a `string`, as it did before.

use crate::event::{Number, Scalar};

/// A string of none of the other kinds.
pub const TEXT: u16 = 1;
/// A string in RFC 3339.
pub const INSTANT: u16 = 1 << 1;
pub const BOOLEAN: u16 = 1 << 2;
pub const INTEGER: u16 = 1 << 3;
/// Fits 64 bits, but a double would round it.
pub const WIDE_INTEGER: u16 = 1 << 4;
pub const FRACTION: u16 = 1 << 5;
/// Fits neither a 64-bit integer nor a double.
pub const HUGE: u16 = 1 << 6;
pub const OBJECT: u16 = 1 << 7;
pub const ARRAY: u16 = 1 << 8;
/// Has fields or elements that are not listed.
pub const OPEN: u16 = 1 << 9;
/// A string with a date and a time that is no [`INSTANT`], such as one without a zone.
pub const LOOSE_TIME: u16 = 1 << 10;
pub const DATE: u16 = 1 << 11;
pub const QUOTED_INTEGER: u16 = 1 << 12;
pub const QUOTED_FRACTION: u16 = 1 << 13;
pub const QUOTED_HUGE: u16 = 1 << 14;
/// One of [`NON_FINITE_TEXTS`].
pub const NON_FINITE: u16 = 1 << 15;

pub const NUMBERS: u16 = INTEGER | WIDE_INTEGER | FRACTION | HUGE;
pub const QUOTED_NUMBERS: u16 = QUOTED_INTEGER | QUOTED_FRACTION | QUOTED_HUGE;
pub const TIMES: u16 = INSTANT | LOOSE_TIME | DATE;
pub const STRINGS: u16 = TEXT | TIMES | QUOTED_NUMBERS | NON_FINITE;

/// How Avro's and Protobuf's floats spell what JSON has no number for.
pub const NON_FINITE_TEXTS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// A longer string is neither a time nor a number.
const MAX_QUOTED_BYTES: usize = 128;
const DATE_BYTES: usize = "2026-01-02".len();

pub fn of_number(number: Number) -> u16 {
    match (number, number.to_i64()) {
        (_, Some(integer)) if integer.unsigned_abs() <= 1 << 53 => INTEGER,
        (_, Some(_)) => WIDE_INTEGER,
        (Number::Float(float), _) if float.is_finite() => FRACTION,
        _ => HUGE,
    }
}

pub fn of_string(quoted: &[u8]) -> u16 {
    let may_be_more = matches!(quoted.get(1), Some(b'0'..=b'9' | b'-' | b'N' | b'I' | b'\\'));
    if !may_be_more || quoted.len() > MAX_QUOTED_BYTES {
        return TEXT;
    }
    let Some(value) = Scalar::read(quoted) else { return TEXT };
    if let Some(number) = value.exact_number() {
        return match of_number(number) {
            INTEGER | WIDE_INTEGER => QUOTED_INTEGER,
            FRACTION => QUOTED_FRACTION,
            _ => QUOTED_HUGE,
        };
    }
    let is_leap_second = value.text.get(17) == Some(&b'6');
    match value.time() {
        Some(_) if is_leap_second => TEXT,
        Some(_) if value.instant().is_some() => INSTANT,
        Some(_) if value.text.len() == DATE_BYTES => DATE,
        Some(_) => LOOSE_TIME,
        None if NON_FINITE_TEXTS.iter().any(|text| text.as_bytes() == &*value.text) => NON_FINITE,
        None => TEXT,
    }
}
