//! Times and intervals as counts of nanoseconds, which hold any year and compare exactly.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::ReturnFieldArgs;

use super::{Function, first_type, map_texts, returns_text, texts};
use crate::event::schema::MAX_PRECISION;
use crate::event::time::{self, NANOS_PER_DAY};
use crate::sql::QueryError;
use crate::sql::protocol::excerpt;
use crate::sql::types::type_name;
use crate::sql::worker::time_patterns::{self, POSTGRES, SPARK};

const NANOS: DataType = DataType::Decimal128(MAX_PRECISION, 0);
const DAYS_PER_MONTH: i128 = 30;

pub const ALL: &[&Function] =
    &[&INSTANT, &INTERVAL_NANOS, &SPARK_PATTERN, &PARSING_PATTERN, &POSTGRES_PATTERN];

pub static INSTANT: Function = Function::new("weir_instant", 1, returns_instant, instant);

pub static INTERVAL_NANOS: Function = Function::new(
    "weir_interval_nanos",
    1,
    |_| Ok(NANOS),
    |arguments, _| {
        let intervals = cast(&arguments[0], &DataType::Interval(IntervalUnit::MonthDayNano))?;
        let nanos = |IntervalMonthDayNano { months, days, nanoseconds }| {
            let days = i128::from(months) * DAYS_PER_MONTH + i128::from(days);
            days * NANOS_PER_DAY + i128::from(nanoseconds)
        };
        as_nanos(intervals.as_primitive::<IntervalMonthDayNanoType>().unary(nanos))
    },
);

pub static SPARK_PATTERN: Function =
    Function::new("weir_spark_pattern", 1, returns_text, |arguments, _| {
        map_texts(&arguments[0], |pattern| Ok(Some(time_patterns::to_strftime(pattern, &SPARK)?)))
    });

pub static PARSING_PATTERN: Function =
    Function::new("weir_parsing_pattern", 1, returns_text, |arguments, _| {
        map_texts(&arguments[0], |pattern| Ok(Some(time_patterns::for_parsing(pattern)?)))
    });

pub static POSTGRES_PATTERN: Function =
    Function::new("weir_postgres_pattern", 1, returns_text, |arguments, _| {
        map_texts(&arguments[0], |pattern| {
            Ok(Some(time_patterns::to_strftime(pattern, &POSTGRES)?))
        })
    });

pub fn not_a_time(text: &str) -> QueryError {
    let problem = format!(
        "'{}' is not a time; write one as '2026-01-02 03:04:05', or use CAST(x AS VARCHAR) to compare text",
        excerpt(text)
    );
    QueryError::new(problem).with_value(text)
}

pub fn unit_nanos(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

fn returns_instant(arguments: &ReturnFieldArgs) -> Result<DataType> {
    match first_type(arguments)? {
        DataType::Null | DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => Ok(NANOS),
        kind if kind.is_string() => Ok(NANOS),
        kind => plan_err!(
            "cannot compare a time with a {}; to_timestamp_seconds and to_timestamp_millis make a time of an epoch number",
            type_name(&kind)
        ),
    }
}

fn instant(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let unit = match arguments[0].data_type() {
        DataType::Timestamp(unit, _) => unit_nanos(*unit),
        DataType::Date32 => NANOS_PER_DAY,
        DataType::Date64 => unit_nanos(TimeUnit::Millisecond),
        _ => {
            let texts = texts(&arguments[0])?;
            let parse = |text| time::iso_start_nanos(text).ok_or_else(|| not_a_time(text));
            let nanos = texts.iter().map(|text| text.map(parse).transpose());
            return as_nanos(nanos.collect::<Result<_, _>>()?);
        }
    };
    let counts = cast(&arguments[0], &DataType::Int64)?;
    as_nanos(counts.as_primitive::<Int64Type>().unary(|count| i128::from(count) * unit))
}

fn as_nanos(nanos: Decimal128Array) -> Result<ArrayRef> {
    Ok(Arc::new(nanos.with_data_type(NANOS)))
}
