//! Allows comparing a timestamp with an RFC 3339 string of any year.
//!
//! DataFusion casts the string to nanoseconds, which overflow after 2262. A single "9999-12-31"
//! that means "never" would fail every such query, so the string is clamped before the cast.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, AsArray, StringArray};
use datafusion::arrow::datatypes::DataType::{self, Timestamp, Utf8};
use datafusion::arrow::datatypes::TimeUnit::Nanosecond;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, ScalarUDF, Volatility, create_udf,
};

use crate::event::time::rfc3339_nanos_from_bytes;

const NAME: &str = "within_nanoseconds";
const EARLIEST: &str = "1677-09-22T00:00:00Z";
const LATEST: &str = "2262-04-11T00:00:00Z";

static CLAMP: LazyLock<ScalarUDF> =
    LazyLock::new(|| create_udf(NAME, vec![Utf8], Utf8, Volatility::Immutable, Arc::new(clamp)));

/// Returns the argument of a clamp call, or any other expression unchanged.
pub fn unclamped(expr: &Expr) -> &Expr {
    match expr {
        Expr::ScalarFunction(call) if call.name() == NAME => call.args.first().unwrap_or(expr),
        _ => expr,
    }
}

/// Whether clamping a string cannot change how it compares with this time.
pub fn is_within_bounds(nanos: i128) -> bool {
    let [earliest, latest] =
        [EARLIEST, LATEST].map(|bound| rfc3339_nanos_from_bytes(bound.as_bytes()));
    earliest < Some(nanos) && Some(nanos) < latest
}

/// Clamps only the operands of comparisons, where the clamped value never reaches the result.
pub fn clamp_operands(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let operands = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.swap().is_some() => {
            vec![left, right]
        }
        Expr::Between(between) => vec![&mut between.expr],
        Expr::InList(list) => vec![&mut list.expr],
        _ => Vec::new(),
    };
    let mut has_changed = false;
    for operand in operands {
        if let Expr::Cast(cast) = &mut **operand
            && matches!(cast.field.data_type(), Timestamp(Nanosecond, _))
            && cast.expr.get_type(schema).is_ok_and(|kind: DataType| kind == Utf8)
        {
            *cast.expr = CLAMP.call(vec![std::mem::take(&mut *cast.expr)]);
            has_changed = true;
        }
    }
    Transformed::new_transformed(expr, has_changed)
}

fn clamp(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let texts = ColumnarValue::values_to_arrays(arguments)?.remove(0);
    let clamped = texts.as_string::<i32>().iter().map(|text| {
        let has_extreme_year = |text: &str| {
            text.len() >= 10
                && !("1678".."2262").contains(&text)
                && text.starts_with(|first: char| first.is_ascii_digit())
        };
        let is_out_of_bounds = |text: &str| {
            rfc3339_nanos_from_bytes(text.as_bytes()).is_none_or(|nanos| !is_within_bounds(nanos))
        };
        text.map(|text| match text.as_bytes().get(4) {
            Some(b'-') if has_extreme_year(text) && is_out_of_bounds(text) => {
                if text < "2" {
                    EARLIEST
                } else {
                    LATEST
                }
            }
            _ => text,
        })
    });
    let clamped: StringArray = clamped.collect();
    Ok(match arguments {
        [ColumnarValue::Scalar(_)] => {
            ScalarValue::try_from_array(&clamped as &dyn Array, 0)?.into()
        }
        _ => ColumnarValue::Array(Arc::new(clamped)),
    })
}
