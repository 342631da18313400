//! The index keys that a condition on a declared or pinned type needs. An index has the values as
//! JSON spells them, and several spellings may convert to one value.

use datafusion::common::ScalarValue;

use super::transform::key_of;
use crate::event::schema::{Conversion, NON_FINITE_TEXTS, Primitive};
use crate::event::{Op, Scalar};
use crate::sidecar::index::{Key, KeyRange};

/// What a timestamp in microseconds may have dropped.
const MAX_DROPPED_NANOS: i128 = 999;

/// `None` if an index cannot serve the comparison.
pub fn ranges(conversion: &Conversion, op: Op, value: &ScalarValue) -> Option<Vec<KeyRange>> {
    let key = match value {
        ScalarValue::Decimal128(Some(unscaled), _, scale) => {
            Key::number(format!("{unscaled}e{}", -i32::from(*scale)).parse().ok()?).inexact()
        }
        _ if conversion.to.is_time() => return None,
        _ => key_of(value)?,
    };
    let mut ranges = vec![key.range(op)];
    let add_text = |text: &str| ranges.push(Key::text(text.as_bytes()).range(Op::Eq));
    match conversion.to {
        Primitive::Double => NON_FINITE_TEXTS.into_iter().for_each(add_text),
        Primitive::Boolean => ["true", "false"].into_iter().for_each(add_text),
        _ => {}
    }
    // An event that has the default has no key.
    let mut matches_default = false;
    if let Some(default) =
        conversion.default.as_ref().and_then(|json| Scalar::read(json.as_bytes()))
    {
        Key::all_of(&default, |key| matches_default |= ranges[0].0.contains(&key.into_bytes()));
    }
    if matches_default { None } else { Some(ranges) }
}

pub fn time_ranges(op: Op, nanos: i128) -> Vec<KeyRange> {
    let from = Key::instant(nanos).range(Op::Gte);
    let to = Key::instant(nanos + MAX_DROPPED_NANOS).range(Op::Lte);
    let times = match op {
        Op::Gt | Op::Gte => from,
        Op::Lt | Op::Lte => to,
        _ => KeyRange(from.0.start..to.0.end),
    };
    // An epoch number may be in any unit.
    vec![times, Key::number(0.0).range(Op::Exists)]
}
