//! The JSON spellings of Avro's types that JSON does not have.

use apache_avro::Schema;
use base64::Engine;
use jiff::SignedDuration;
use num_bigint::BigInt;
use serde_json::Value;

/// Converting a number to digits takes time with the square of its length.
const MAX_DECIMAL_BYTES: usize = 512;
const MAX_SCALE: usize = 2000;

pub fn base64(bytes: &[u8]) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

pub fn not_finite(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

pub fn decimal(unscaled: &[u8], scale: usize) -> Option<String> {
    (unscaled.len() <= MAX_DECIMAL_BYTES && scale <= MAX_SCALE).then_some(())?;
    let number = BigInt::from_signed_bytes_be(unscaled);
    let digits = format!("{:0>1$}", number.magnitude().to_string(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if number < BigInt::ZERO { "-" } else { "" };
    Some(format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }))
}

/// A time outside the years 0 to 9999 stays a number. `None` if the type is no kind of time.
pub fn temporal(schema: &Schema, count: i64) -> Option<Value> {
    const DAY: i128 = 86_400_000_000_000;
    let (nanos_each, layout) = match schema {
        Schema::Date => (DAY, "%F"),
        Schema::TimeMillis => (1_000_000, "%T#"),
        Schema::TimeMicros => (1000, "%T#"),
        Schema::TimestampMillis => (1_000_000, "%FT%T#Z"),
        Schema::TimestampMicros => (1000, "%FT%T#Z"),
        Schema::TimestampNanos => (1, "%FT%T#Z"),
        Schema::LocalTimestampMillis => (1_000_000, "%FT%T#"),
        Schema::LocalTimestampMicros => (1000, "%FT%T#"),
        Schema::LocalTimestampNanos => (1, "%FT%T#"),
        _ => return None,
    };
    let nanos = i128::from(count) * nanos_each;
    let allowed = if layout == "%T#" { 0..DAY } else { -719_528 * DAY..2_932_897 * DAY };
    if !allowed.contains(&nanos) {
        return Some(count.into());
    }
    // jiff's own instants end a day short of 9999-12-31, the usual date for "never".
    let instant = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0)
        .checked_add(SignedDuration::from_nanos_i128(nanos))
        .ok()?;
    // Wikimedia's Python client takes whole seconds only.
    let fraction = match nanos.rem_euclid(1_000_000_000) {
        0 => String::new(),
        part if part % 1_000_000 == 0 => format!(".{:03}", part / 1_000_000),
        part if part % 1000 == 0 => format!(".{:06}", part / 1000),
        part => format!(".{part:09}"),
    };
    Some(instant.strftime(layout).to_string().replace('#', &fraction).into())
}
