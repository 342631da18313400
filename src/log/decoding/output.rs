//! The JSON that the Avro and Protobuf decoders write, and its bounds.

use base64::Engine;
use jiff::SignedDuration;
use serde::Serialize;

use crate::log::decode_error::PayloadError;

pub type Result<T = ()> = std::result::Result<T, PayloadError>;

pub const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub depth: usize,
    /// Of the JSON, counting the fields that it leaves out.
    pub bytes: usize,
}

pub struct Output<'a> {
    json: &'a mut Vec<u8>,
    max_bytes: usize,
}

impl<'a> Output<'a> {
    pub fn new(json: &'a mut Vec<u8>, max_bytes: usize) -> Self {
        json.clear();
        Self { json, max_bytes }
    }

    pub fn raw(&mut self, json: &[u8]) {
        self.json.extend_from_slice(json);
    }

    pub fn put(&mut self, value: &(impl Serialize + ?Sized)) -> Result {
        serde_json::to_writer(&mut *self.json, value).map_err(|_| PayloadError::Mismatch)?;
        self.check_size()
    }

    /// Bytes that are not UTF-8 become U+FFFD.
    pub fn text(&mut self, bytes: &[u8]) -> Result {
        match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => self.put(text),
            Err(_) => self.put(&String::from_utf8_lossy(bytes)),
        }
    }

    pub fn base64(&mut self, bytes: &[u8]) -> Result {
        self.put(&base64::engine::general_purpose::STANDARD.encode(bytes))
    }

    /// JSON has no number for NaN and the infinities.
    pub fn float(&mut self, number: impl Into<f64> + Serialize + Copy) -> Result {
        match number.into() {
            f64::INFINITY => self.put("Infinity"),
            f64::NEG_INFINITY => self.put("-Infinity"),
            other if other.is_nan() => self.put("NaN"),
            _ => self.put(&number),
        }
    }

    /// Writes a field's name and the colon after it.
    pub fn name(&mut self, name: &str) -> Result {
        self.put(name)?;
        self.raw(b":");
        Ok(())
    }

    /// Ends an object or an array, each of whose items was followed by a comma.
    pub fn close(&mut self, bracket: u8) -> Result {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
        self.check_size()
    }

    /// Counts bytes that are left out, or a few bytes of input could make endless work.
    pub fn charge(&mut self, bytes: usize) -> Result {
        self.max_bytes = self.max_bytes.saturating_sub(bytes);
        self.check_size()
    }

    fn check_size(&self) -> Result {
        if self.json.len() > self.max_bytes { Err(PayloadError::TooLarge) } else { Ok(()) }
    }
}

/// The depth that is left one level further down.
pub fn descend(depth: usize) -> Result<usize> {
    depth.checked_sub(1).ok_or(PayloadError::TooDeep)
}

/// Formats nanoseconds since 1970 with a `strftime` layout, in which `#` is the fraction.
/// `None` outside the years 0 to 9999.
pub fn format_time(nanos: i128, layout: &str) -> Option<String> {
    if !(-719_528 * NANOS_PER_DAY..2_932_897 * NANOS_PER_DAY).contains(&nanos) {
        return None;
    }
    // jiff's own instants end a day short of 9999-12-31, the usual date for "never".
    let epoch = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
    let time = epoch.checked_add(SignedDuration::from_nanos_i128(nanos)).ok()?;
    Some(time.strftime(layout).to_string().replace('#', &fraction(nanos)))
}

/// The fraction of a second, in the fewest of 0, 3, 6 or 9 digits that hold it.
pub fn fraction(nanos: i128) -> String {
    match nanos.rem_euclid(NANOS_PER_SECOND) {
        0 => String::new(),
        part if part % 1_000_000 == 0 => format!(".{:03}", part / 1_000_000),
        part if part % 1000 == 0 => format!(".{:06}", part / 1000),
        part => format!(".{part:09}"),
    }
}
