//! Keys: text that compares and sorts as the numbers and times do that it stands for.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::temporal_conversions::timestamp_s_to_datetime;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{Expr, cast, lit};

use super::{Function, first_type, map_texts, returns_text, texts};
use crate::event::decimal::Decimal;
use crate::event::time;
use crate::sql::QueryError;

/// 9999-12-31T23:59:59Z. A later time has a year that sorts first.
const LAST_SECOND: i128 = 253_402_300_799;
/// Epoch seconds have had this many since 2001.
const EPOCH_DIGITS: usize = 10;
const NANOS_PER_SECOND: i128 = 1_000_000_000;

pub const ALL: &[&Function] =
    &[&TEXT_KEY, &VALUE_KEY, &COMPARABLE, &IF_ALIKE, &WITH_TEXT_KEY, &WITH_VALUE_KEY, &UNKEYED];

/// Times by their instant, among other text.
pub static TEXT_KEY: Function = Function::new("weir_text_key", 1, returns_text, |arguments, _| {
    map_texts(&arguments[0], |text| Ok(Some(text_key(text))))
});

/// Numbers by their value, and after them all else as [`TEXT_KEY`] has it.
pub static VALUE_KEY: Function =
    Function::new("weir_value_key", 1, returns_text, |arguments, _| {
        map_texts(&arguments[0], |text| Ok(Some(value_key(text))))
    });

/// `(value, like, is_ordering)`: the key by which the value compares with one of `like`'s type. As
/// in filters, a value of another kind is not equal to any, and has no order.
pub static COMPARABLE: Function = Function {
    simplify: Some(keep_only_type_of_like),
    ..Function::new("weir_comparable", 3, returns_text, comparable)
};

/// `(value, other...)`: the value, or null if one of the others is of another kind. A number, a time
/// and other text have no order among each other.
pub static IF_ALIKE: Function = Function {
    arguments: None,
    ..Function::new("weir_if_alike", 1, returns_text, |arguments, _| {
        let all = arguments.iter().map(texts).collect::<Result<Vec<_>>>()?;
        let kind_of = |text: &str| {
            (Decimal::parse(text.as_bytes()).is_some(), time::iso_nanos(text.as_bytes()).is_some())
        };
        let kept = all[0].iter().enumerate().map(|(row, text)| {
            let kind = kind_of(text?);
            let is_alike =
                |other: &StringArray| other.is_null(row) || kind_of(other.value(row)) == kind;
            if all[1..].iter().all(is_alike) { text } else { None }
        });
        Ok(Arc::new(kept.collect::<StringArray>()))
    })
};

/// These sort as [`TEXT_KEY`] and [`VALUE_KEY`] do, and keep the text for [`UNKEYED`]. So `min` and
/// `max` give a value as its event spells it.
pub static WITH_TEXT_KEY: Function =
    Function::new("weir_with_text_key", 1, returns_text, |arguments, _| {
        map_texts(&arguments[0], |text| Ok(Some(keyed(&text_key(text), text))))
    });
pub static WITH_VALUE_KEY: Function =
    Function::new("weir_with_value_key", 1, returns_text, |arguments, _| {
        map_texts(&arguments[0], |text| Ok(Some(keyed(&value_key(text), text))))
    });

/// Also takes an array of such values.
pub static UNKEYED: Function = Function::new("weir_unkeyed", 1, first_type, |arguments, _| {
    let unkeyed = |values: &ArrayRef| map_texts(values, |keyed| Ok(text_of_keyed(keyed)));
    let Some(lists) = arguments[0].as_list_opt::<i32>() else { return unkeyed(&arguments[0]) };
    let (field, offsets, values, nulls) = lists.clone().into_parts();
    Ok(Arc::new(ListArray::try_new(field, offsets, unkeyed(&values)?, nulls)?))
});

fn keyed(key: &str, text: &str) -> String {
    format!("{key}\0{text}\0{}", text.len())
}

fn text_of_keyed(keyed: &str) -> Option<String> {
    let (both, length) = keyed.rsplit_once('\0')?;
    Some(both.get(both.len().checked_sub(length.parse().ok()?)?..)?.to_owned())
}

fn value_key(text: &str) -> String {
    number_key(text).unwrap_or_else(|| text_key(text))
}

fn number_key(text: &str) -> Option<String> {
    Some(Decimal::parse(text.as_bytes())?.sort_key())
}

/// The `3` puts it after the keys of numbers.
fn text_key(text: &str) -> String {
    // A date alone sorts as it is, and may be a title.
    let nanos = if text.contains(':') { time::iso_nanos(text.as_bytes()) } else { None };
    nanos.and_then(time_key).unwrap_or_else(|| format!("3{text}"))
}

fn time_key(nanos: i128) -> Option<String> {
    let seconds = nanos.div_euclid(NANOS_PER_SECOND).min(LAST_SECOND);
    let fraction = nanos.rem_euclid(NANOS_PER_SECOND);
    Some(format!("3{:?}.{fraction:09}Z", timestamp_s_to_datetime(seconds as i64)?))
}

fn comparable(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let like = arguments[1].data_type();
    if !like.is_numeric() && !like.is_temporal() {
        return Ok(Arc::new(texts(&arguments[0])?));
    }
    let is_ordering = arguments[2].as_boolean_opt().is_some_and(|flags| flags.has_true());
    map_texts(&arguments[0], |text| {
        let number = number_key(text);
        let time =
            if number.is_some() { None } else { time::iso_start_nanos(text).and_then(time_key) };
        let may_be_epoch = number.is_some()
            && text.split('.').next().is_some_and(|whole| whole.len() >= EPOCH_DIGITS);
        if is_ordering && like.is_temporal() && may_be_epoch {
            let problem = format!(
                "cannot compare the number {text} with a time; if it is an epoch time, pin the column's type to timestamp under the stream's columns"
            );
            return Err(QueryError::new(problem).with_value(text).into());
        }
        let own = if like.is_numeric() { number } else { time };
        Ok(if is_ordering { own } else { Some(own.unwrap_or_else(|| text_key(text))) })
    })
}

/// Lets a join hash its keys, and an index serve a comparison of text.
fn keep_only_type_of_like(
    mut arguments: Vec<Expr>,
    context: &SimplifyContext,
) -> Result<ExprSimplifyResult> {
    let like = context.get_data_type(&arguments[1])?;
    if like.is_string() {
        return Ok(ExprSimplifyResult::Simplified(cast(arguments.swap_remove(0), DataType::Utf8)));
    }
    if arguments[1].as_literal().is_some() {
        return Ok(ExprSimplifyResult::Original(arguments));
    }
    arguments[1] = lit(ScalarValue::try_from(like)?);
    Ok(ExprSimplifyResult::Simplified(COMPARABLE.call(arguments)))
}
