//! How Arrow's values are spelled in JSON.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder};

use crate::event::schema::Primitive;
use crate::sql::types::primitive_type;

#[derive(Debug)]
struct Encoders {
    has_local_times: bool,
}

/// Writes NaN and the infinities as strings. JSON has no such numbers, and Arrow would write null.
struct Floats(ArrayRef);

struct LocalTimes(ArrayRef);

/// SQL's own timestamps without a zone are in UTC, and get a `Z`. Those of a column that is declared
/// as local get none.
pub fn options(has_local_times: bool) -> EncoderOptions {
    EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_timestamp_format("%Y-%m-%dT%H:%M:%S%.fZ".to_owned())
        .with_encoder_factory(Arc::new(Encoders { has_local_times }))
}

impl EncoderFactory for Encoders {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let nulls = array.nulls().cloned();
        if self.has_local_times && *array.data_type() == primitive_type(Primitive::LocalTimestamp) {
            let texts = cast(array, &DataType::Utf8)?;
            return Ok(Some(NullableEncoder::new(Box::new(LocalTimes(texts)), nulls)));
        }
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let floats = cast(array, &DataType::Float64)?;
        if floats.as_primitive::<Float64Type>().values().iter().all(|value| value.is_finite()) {
            return Ok(None);
        }
        Ok(Some(NullableEncoder::new(Box::new(Floats(floats)), nulls)))
    }
}

impl Encoder for LocalTimes {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend(format!("\"{}\"", self.0.as_string::<i32>().value(row)).bytes());
    }
}

impl Encoder for Floats {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let value = match self.0.as_primitive::<Float64Type>().value(row) {
            f64::INFINITY => "Infinity".into(),
            f64::NEG_INFINITY => "-Infinity".into(),
            value if value.is_nan() => "NaN".into(),
            value => serde_json::Value::from(value),
        };
        out.extend(value.to_string().bytes());
    }
}
