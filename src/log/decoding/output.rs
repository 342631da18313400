//! The JSON that the Avro and Protobuf decoders write, and its bounds.

use base64::Engine;
use jiff::SignedDuration;
use serde::Serialize;

use crate::event::time::NANOS_PER_DAY;
use crate::event::write_quoted;
use crate::log::decode_error::PayloadError;

pub type Result<T = ()> = std::result::Result<T, PayloadError>;

pub const NANOS_PER_SECOND: i128 = 1_000_000_000;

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

    pub fn position(&self) -> usize {
        self.json.len()
    }

    pub fn since(&self, position: usize) -> &[u8] {
        &self.json[position..]
    }

    /// Drops what was written since the position. It still counts against the bound.
    pub fn take_back(&mut self, position: usize) -> Result {
        let dropped = self.json.len() - position;
        self.json.truncate(position);
        self.charge(dropped)
    }

    pub fn put(&mut self, value: &(impl Serialize + ?Sized)) -> Result {
        serde_json::to_writer(&mut *self.json, value).map_err(|_| PayloadError::Mismatch)?;
        self.check_size()
    }

    #[inline]
    pub fn text(&mut self, bytes: &[u8]) -> Result {
        write_quoted(bytes, self.json);
        self.check_size()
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

/// Formats nanoseconds since 1970. In the layout, `%F` is the date, `%T` the time of day and `#`
/// the fraction. `None` outside the years 0 to 9999.
pub fn format_time(nanos: i128, layout: &str) -> Option<String> {
    if !(-719_528 * NANOS_PER_DAY..2_932_897 * NANOS_PER_DAY).contains(&nanos) {
        return None;
    }
    // jiff's own instants end a day short of 9999-12-31, the usual date for "never".
    let epoch = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
    let time = epoch.checked_add(SignedDuration::from_nanos_i128(nanos)).ok()?;
    let mut text = String::with_capacity(32);
    let mut letters = layout.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '%' if letters.next() == Some('F') => {
                push_digits(time.year() as u32, 4, &mut text);
                for number in [time.month(), time.day()] {
                    text.push('-');
                    push_digits(number as u32, 2, &mut text);
                }
            }
            '%' => {
                push_digits(time.hour() as u32, 2, &mut text);
                for number in [time.minute(), time.second()] {
                    text.push(':');
                    push_digits(number as u32, 2, &mut text);
                }
            }
            '#' => push_fraction(time.subsec_nanosecond() as u32, &mut text),
            other => text.push(other),
        }
    }
    Some(text)
}

/// The fraction of a second, in the fewest of 0, 3, 6 or 9 digits that hold it.
pub fn fraction(nanos: i128) -> String {
    let mut text = String::new();
    push_fraction(nanos.rem_euclid(NANOS_PER_SECOND) as u32, &mut text);
    text
}

fn push_fraction(nanos: u32, text: &mut String) {
    let (number, width) = match nanos {
        0 => return,
        _ if nanos.is_multiple_of(1_000_000) => (nanos / 1_000_000, 3),
        _ if nanos.is_multiple_of(1000) => (nanos / 1000, 6),
        _ => (nanos, 9),
    };
    text.push('.');
    push_digits(number, width, text);
}

/// An article has several times, and `strftime` would take longer than the rest of a short one.
#[inline(always)]
fn push_digits(number: u32, width: u32, text: &mut String) {
    for place in (0..width).rev() {
        text.push(char::from(b'0' + (number / 10u32.pow(place) % 10) as u8));
    }
}
