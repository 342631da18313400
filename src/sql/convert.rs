//! Reads JSON values as a declared or pinned type. Only a time's last digits are ever dropped.

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;

use super::types::primitive_type;
use crate::event::Scalar;
use crate::event::decimal::Decimal;
use crate::event::schema::{Conversion, NON_FINITE_TEXTS, Primitive};
use crate::event::time::{self, NANOS_PER_DAY};

pub struct ConvertingBuilder {
    conversion: Conversion,
    null: ScalarValue,
    values: Vec<ScalarValue>,
}

impl ConvertingBuilder {
    pub fn new(conversion: Conversion) -> Self {
        let null =
            ScalarValue::try_from(primitive_type(conversion.to)).unwrap_or(ScalarValue::Null);
        Self { conversion, null, values: Vec::new() }
    }

    /// Takes `None` for an absent field. Returns `None` if the value does not fit.
    pub fn add(&mut self, json: Option<&[u8]>) -> Option<()> {
        let value = match json.or(self.conversion.default.as_ref().map(String::as_bytes)) {
            None | Some(b"null") => self.null.clone(),
            Some(json) => match Scalar::read(json).and_then(|value| self.convert(&value)) {
                Some(value) => value,
                None if self.conversion.nulls_misfits => self.null.clone(),
                None => return None,
            },
        };
        self.values.push(value);
        Some(())
    }

    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        if self.values.is_empty() {
            return Ok(new_empty_array(&self.null.data_type()));
        }
        Ok(ScalarValue::iter_to_array(self.values.drain(..))?)
    }

    fn convert(&self, value: &Scalar) -> Option<ScalarValue> {
        let zone = || match self.null.data_type() {
            DataType::Timestamp(_, zone) => zone,
            _ => None,
        };
        Some(match self.conversion.to {
            Primitive::String => String::from_utf8_lossy(&value.text).into_owned().into(),
            Primitive::Boolean => value.boolean()?.into(),
            Primitive::BigInt => value.exact_number()?.to_i64()?.into(),
            Primitive::Double => {
                value.number().map(plain_zero).or_else(|| non_finite(&value.text))?.into()
            }
            Primitive::Decimal { precision, scale } => {
                value.number()?;
                let unscaled = Decimal::parse(&value.text)?.unscaled(scale)?;
                if unscaled.unsigned_abs() >= 10u128.checked_pow(precision.into())? {
                    return None;
                }
                ScalarValue::Decimal128(Some(unscaled), precision, scale as i8)
            }
            Primitive::Date => {
                let midnight = value.time().filter(|nanos| nanos % NANOS_PER_DAY == 0)?;
                ScalarValue::Date32(Some((midnight / NANOS_PER_DAY).try_into().ok()?))
            }
            Primitive::Timestamp | Primitive::LocalTimestamp => {
                let micros = nanos_of(value)?.div_euclid(1000).try_into().ok()?;
                ScalarValue::TimestampMicrosecond(Some(micros), zone())
            }
            Primitive::NanoTimestamp => {
                ScalarValue::TimestampNanosecond(Some(nanos_of(value)?.try_into().ok()?), zone())
            }
        })
    }
}

/// Arrow would compare and group -0.0 apart from 0.0.
pub fn plain_zero(number: f64) -> f64 {
    number + 0.0
}

fn non_finite(text: &[u8]) -> Option<f64> {
    NON_FINITE_TEXTS.iter().find(|known| known.as_bytes() == text)?.parse().ok()
}

/// A time, or an epoch number in the unit that its size suggests.
fn nanos_of(value: &Scalar) -> Option<i128> {
    if value.number().is_some() {
        return time::epoch(std::str::from_utf8(&value.text).ok()?);
    }
    value.time()
}
