//! Statistics of the values at one path.

use datasketches::hll::{HllSketch, HllType, HllUnion};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::frequent::Frequent;
use super::quantiles::Quantiles;
use super::value_hash;
use crate::event::{Number, walk};

/// For a string with more bytes between its quotes, only the length and a hash are kept.
pub const LONG_TEXT_BYTES: usize = 256;
/// HyperLogLog with 2^15 registers has a standard error of 0.57%.
const DISTINCT_BITS: u8 = 15;

#[derive(Default, Serialize, Deserialize)]
pub struct FieldProfile {
    /// The number of events that have a value at this path.
    pub events: u64,
    pub booleans: u64,
    pub has_fractions: bool,
    /// The minimum and maximum number.
    pub numbers: Option<(Number, Number)>,
    /// The minimum and maximum string, ignoring long ones.
    pub texts: Option<(Vec<u8>, Vec<u8>)>,
    pub lengths: Option<Lengths>,
    pub frequent: Frequent,
    pub quantiles: Quantiles,
    distinct: Distinct,
}

/// The lengths of strings, in bytes as stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lengths {
    pub count: u64,
    pub sum: u64,
    pub min: u64,
    pub max: u64,
}

/// The sketch of distinct values. It is allocated on the first value.
#[derive(Default)]
struct Distinct(Option<HllUnion>);

impl FieldProfile {
    /// The relative error of a distinct count, at three standard errors.
    pub const DISTINCT_ERROR: f64 = 0.018;

    pub fn add(&mut self, json: &[u8]) {
        let value_hash = value_hash(json);
        let is_known = self.frequent.add(value_hash, json);
        if !is_known {
            self.distinct.change(|sketch| sketch.update_value(value_hash));
        }
        match json.first() {
            Some(b'"') => {
                self.add_lengths(Lengths::of(json.len() - 2));
                if !is_known {
                    self.add_text(&walk::unquote(json));
                }
            }
            Some(b't' | b'f') => self.booleans += 1,
            _ => {
                let number = Number::read(json);
                self.has_fractions |= matches!(number, Number::Float(_));
                self.add_number(number);
                self.quantiles.add(number.to_f64());
            }
        }
    }

    pub fn add_long(&mut self, value_hash: u64, length: usize) {
        self.distinct.change(|sketch| sketch.update_value(value_hash));
        self.add_lengths(Lengths::of(length));
    }

    pub fn merge(&mut self, other: Self) {
        self.events += other.events;
        self.booleans += other.booleans;
        self.has_fractions |= other.has_fractions;
        if let Some((min, max)) = other.numbers {
            self.add_number(min);
            self.add_number(max);
        }
        if let Some((min, max)) = other.texts {
            self.add_text(&min);
            self.add_text(&max);
        }
        if let Some(lengths) = other.lengths {
            self.add_lengths(lengths);
        }
        self.frequent.merge(other.frequent);
        self.quantiles.merge(&other.quantiles);
        if let Some(other) = other.distinct.0 {
            self.distinct.change(|sketch| sketch.update(&other.to_sketch(HllType::Hll8)));
        }
    }

    pub fn is_long_text(&self) -> bool {
        self.lengths
            .is_some_and(|lengths| lengths.sum / lengths.count.max(1) > LONG_TEXT_BYTES as u64)
    }

    pub fn has_long_texts(&self) -> bool {
        self.lengths.is_some_and(|lengths| lengths.max > LONG_TEXT_BYTES as u64)
    }

    /// The number of distinct values, and whether it is exact.
    pub fn distinct(&self) -> (u64, bool) {
        // Use the composite estimate, because the default one depends on the order of updates.
        let estimate = || self.distinct.0.as_ref().map_or(0.0, HllUnion::composite_estimate);
        match self.frequent.exact_count() {
            Some(count) if !self.has_long_texts() => (count as u64, true),
            _ => (estimate().round() as u64, false),
        }
    }

    fn add_number(&mut self, number: Number) {
        let (least, greatest) = self.numbers.get_or_insert((number, number));
        if number.order(*least).is_lt() {
            *least = number;
        } else if number.order(*greatest).is_gt() {
            *greatest = number;
        }
    }

    fn add_text(&mut self, text: &[u8]) {
        let (least, greatest) = self.texts.get_or_insert_with(|| (text.to_vec(), text.to_vec()));
        if text < &**least {
            text.clone_into(least);
        } else if text > &**greatest {
            text.clone_into(greatest);
        }
    }

    fn add_lengths(&mut self, other: Lengths) {
        self.lengths = Some(self.lengths.map_or(other, |own| Lengths {
            count: own.count + other.count,
            sum: own.sum + other.sum,
            min: own.min.min(other.min),
            max: own.max.max(other.max),
        }));
    }
}

impl Lengths {
    fn of(length: usize) -> Self {
        let length = length as u64;
        Self { count: 1, sum: length, min: length, max: length }
    }
}

impl Distinct {
    fn change(&mut self, change: impl FnOnce(&mut HllUnion)) {
        if self.0.is_none() {
            self.0 = HllUnion::new(DISTINCT_BITS).ok();
        }
        if let Some(sketch) = &mut self.0 {
            change(sketch);
        }
    }
}

impl Serialize for Distinct {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_bytes(
            &self.0.as_ref().map(|sketch| sketch.serialize(HllType::Hll8)).unwrap_or_default(),
        )
    }
}

impl<'de> Deserialize<'de> for Distinct {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(input)?;
        let mut distinct = Self::default();
        if !bytes.is_empty() {
            let stored = HllSketch::deserialize(bytes).map_err(serde::de::Error::custom)?;
            distinct.change(|sketch| sketch.update(&stored));
        }
        Ok(distinct)
    }
}
