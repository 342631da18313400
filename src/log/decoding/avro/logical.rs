//! The JSON spellings of Avro's logical types.

use apache_avro::Schema;
use num_bigint::BigInt;

use crate::event::schema::Primitive;
use crate::event::time::NANOS_PER_DAY;
use crate::log::decoding::output::format_time;

/// Converting a number to digits takes time with the square of its length.
const MAX_DECIMAL_BYTES: usize = 512;
const MAX_SCALE: usize = 2000;
const TIME_OF_DAY: &str = "%T#";

pub fn decimal(unscaled: &[u8], scale: usize) -> Option<String> {
    if unscaled.len() > MAX_DECIMAL_BYTES || scale > MAX_SCALE {
        return None;
    }
    let number = BigInt::from_signed_bytes_be(unscaled);
    let digits = format!("{:0>1$}", number.magnitude().to_string(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if number < BigInt::ZERO { "-" } else { "" };
    Some(format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }))
}

/// A kind of date or time.
#[derive(Clone, Copy)]
pub struct Temporal {
    nanos_each: i128,
    layout: &'static str,
}

impl Temporal {
    pub fn of(schema: &Schema) -> Option<Self> {
        let (nanos_each, layout) = match schema {
            Schema::Date => (NANOS_PER_DAY, "%F"),
            Schema::TimeMillis => (1_000_000, TIME_OF_DAY),
            Schema::TimeMicros => (1000, TIME_OF_DAY),
            Schema::TimestampMillis => (1_000_000, "%FT%T#Z"),
            Schema::TimestampMicros => (1000, "%FT%T#Z"),
            Schema::TimestampNanos => (1, "%FT%T#Z"),
            Schema::LocalTimestampMillis => (1_000_000, "%FT%T#"),
            Schema::LocalTimestampMicros => (1000, "%FT%T#"),
            Schema::LocalTimestampNanos => (1, "%FT%T#"),
            _ => return None,
        };
        Some(Self { nanos_each, layout })
    }

    pub fn column_type(self) -> Primitive {
        match (self.layout, self.nanos_each) {
            ("%F", _) => Primitive::Date,
            ("%FT%T#Z", 1) => Primitive::NanoTimestamp,
            ("%FT%T#Z", _) => Primitive::Timestamp,
            ("%FT%T#", 1000..) => Primitive::LocalTimestamp,
            _ => Primitive::String,
        }
    }

    /// `None` for a time outside its day, or the years 0 to 9999. That stays a number.
    pub fn format(self, count: i64) -> Option<String> {
        let nanos = i128::from(count) * self.nanos_each;
        if self.layout == TIME_OF_DAY && !(0..NANOS_PER_DAY).contains(&nanos) {
            return None;
        }
        format_time(nanos, self.layout)
    }
}
