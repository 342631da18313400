//! Arithmetic that fails where DataFusion's would wrap around.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Datum};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::ReturnFieldArgs;

use super::{Function, first_type, map_texts, returns_text};
use crate::event::schema::MAX_PRECISION;
use crate::sql::QueryError;
use crate::sql::convert::plain_zero;
use crate::sql::types::type_name;

/// The sum of a decimal has this many digits more.
const SUM_DIGITS: u8 = 10;
/// Holds any integer. No other decimal is summed with this precision.
const INTEGER_DIGITS: u8 = 20;

pub const ALL: &[&Function] =
    &[&ADD, &SUBTRACT, &MULTIPLY, &WIDEN, &NARROW, &WITHOUT_ODD_SIGN, &DECIMAL_TEXT, &FITS_DOUBLE];

pub static ADD: Function = Function {
    rename: Some(|names| operation(names, '+')),
    ..Function::new("weir_add", 2, returns_bigint, |arguments, _| checked(arguments, numeric::add))
};
pub static SUBTRACT: Function = Function {
    rename: Some(|names| operation(names, '-')),
    ..Function::new("weir_subtract", 2, returns_bigint, |arguments, _| {
        checked(arguments, numeric::sub)
    })
};
pub static MULTIPLY: Function = Function {
    rename: Some(|names| operation(names, '*')),
    ..Function::new("weir_multiply", 2, returns_bigint, |arguments, _| {
        checked(arguments, numeric::mul)
    })
};

/// Goes inside `sum`, and gives a type in which no total overflows.
pub static WIDEN: Function = Function {
    rename: Some(|names| names.concat()),
    ..Function::new("weir_widen", 1, widened, |arguments, to| Ok(exactly(&arguments[0], to)?))
};

/// Goes around `sum`, and undoes [`WIDEN`].
pub static NARROW: Function = Function {
    rename: Some(|names| names.concat()),
    ..Function::new("weir_narrow", 1, narrowed, |arguments, to| {
        let advice =
            "sum(CAST(x AS DECIMAL(38, 0))) has 38 digits, and sum(CAST(x AS DOUBLE)) is rounded";
        let too_large =
            |_| QueryError::new(format!("a sum is too large for a {}; {advice}", type_name(to)));
        Ok(exactly(&arguments[0], to).map_err(too_large)?)
    })
};

/// Arrow orders -0.0 below 0.0, and a NaN with a sign below all numbers.
pub static WITHOUT_ODD_SIGN: Function =
    Function::new("weir_plain", 1, first_type, |arguments, _| {
        let Some(floats) = arguments[0].as_primitive_opt::<Float64Type>() else {
            return Ok(arguments[0].clone());
        };
        let plain = |float: f64| if float.is_nan() { f64::NAN } else { plain_zero(float) };
        Ok(Arc::new(floats.unary::<_, Float64Type>(plain)))
    });

/// Goes inside a cast of a `bigint` to a double, and fails if that would round it.
pub static FITS_DOUBLE: Function =
    Function::new("weir_fits_double", 1, first_type, |arguments, _| {
        let mut integers =
            arguments[0].as_primitive_opt::<Int64Type>().into_iter().flatten().flatten();
        if let Some(integer) =
            integers.find(|integer| *integer as f64 as i128 != i128::from(*integer))
        {
            let advice = "cast it to DECIMAL(38, 0) to keep its digits";
            return Err(QueryError::new(format!(
                "{integer} would be rounded to a double; {advice}"
            ))
            .with_value(&integer.to_string())
            .into());
        }
        Ok(arguments[0].clone())
    });

/// Goes inside a cast to a decimal, which would take "", "-" and "." for zero.
pub static DECIMAL_TEXT: Function =
    Function::new("weir_decimal_text", 1, returns_text, |arguments, _| {
        map_texts(&arguments[0], |text| {
            let has_digit = text.contains(|letter: char| letter.is_ascii_alphanumeric());
            Ok(Some(if has_digit { text.to_owned() } else { format!("{text}(no digits)") }))
        })
    });

fn returns_bigint(_: &ReturnFieldArgs) -> Result<DataType> {
    Ok(DataType::Int64)
}

fn operation(names: &[String], sign: char) -> String {
    names.join(&format!(" {sign} "))
}

fn exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

fn checked(arguments: &[ArrayRef], kernel: Kernel) -> Result<ArrayRef> {
    let left = exactly(&arguments[0], &DataType::Int64)?;
    let right = exactly(&arguments[1], &DataType::Int64)?;
    Ok(kernel(&left, &right)?)
}

fn widened(arguments: &ReturnFieldArgs) -> Result<DataType> {
    let narrow_limit = MAX_PRECISION - SUM_DIGITS;
    Ok(match first_type(arguments)? {
        kind if kind.is_integer() || kind.is_null() => DataType::Decimal128(INTEGER_DIGITS, 0),
        DataType::Decimal128(precision, scale) if precision <= narrow_limit => {
            DataType::Decimal128(narrow_limit, scale)
        }
        DataType::Decimal128(_, scale) => DataType::Decimal256(MAX_PRECISION, scale),
        kind if kind.is_numeric()
            || matches!(kind, DataType::Duration(_) | DataType::Interval(_)) =>
        {
            kind
        }
        kind => {
            return plan_err!(
                "sum takes numbers, and was given a {}; use CAST or TRY_CAST",
                type_name(&kind)
            );
        }
    })
}

fn narrowed(arguments: &ReturnFieldArgs) -> Result<DataType> {
    Ok(match first_type(arguments)? {
        DataType::Decimal128(precision, 0) if precision == INTEGER_DIGITS + SUM_DIGITS => {
            DataType::Int64
        }
        DataType::Decimal256(precision, scale) if precision == MAX_PRECISION + SUM_DIGITS => {
            DataType::Decimal128(MAX_PRECISION, scale)
        }
        kind => kind,
    })
}
