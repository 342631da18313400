//! Makes the operands of a comparison compare by what they mean.

use datafusion::sql::sqlparser::ast::{DataType, Expr, TimezoneInfo, Value};

use super::operand::Operand;
use crate::event::decimal::Decimal;
use crate::event::schema::{Mixture, Type};
use crate::event::time::iso_start_nanos;
use crate::sql::QueryError;
use crate::sql::table::TIMESTAMP;
use crate::sql::worker::ast::{self, Literal};
use crate::sql::worker::column_names::last_ident;
use crate::sql::worker::functions::keys::{COMPARABLE, IF_ALIKE, TEXT_KEY, VALUE_KEY};
use crate::sql::worker::functions::times::{INSTANT, not_a_time};

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Equality,
    Ordering,
}

pub fn align(operands: &mut [Operand], comparison: Comparison) -> Result<(), QueryError> {
    if comparison == Comparison::Ordering && may_differ_in_kind(operands) {
        let all = operands.iter().map(|operand| operand.expr.clone()).collect::<Vec<_>>();
        *operands[0].expr = ast::call(IF_ALIKE.name, all);
    }
    align_apart(operands, comparison)
}

/// Whether all are columns of text, and some of their values are numbers or times.
fn may_differ_in_kind(operands: &[Operand]) -> bool {
    let is_ordered = |mixture: &Mixture| mixture.has_numbers() || mixture.has_times();
    operands.iter().all(|operand| operand.is_text() && operand.literal.is_none())
        && operands.iter().filter_map(Operand::mixture).any(is_ordered)
}

/// For operands that stand in different queries.
pub fn align_apart(operands: &mut [Operand], comparison: Comparison) -> Result<(), QueryError> {
    if operands.iter().any(|operand| is_row_time(operand.expr)) {
        operands.iter_mut().for_each(time_literal_to_millis);
    } else if operands.iter().any(Operand::is_time) {
        align_times(operands, comparison)?;
    } else if operands.iter().any(|operand| operand.mixture().is_some()) {
        align_mixed(operands, comparison);
    } else if operands.iter().any(Operand::is_decimal) {
        operands.iter_mut().for_each(Operand::read_literal_as_decimal);
    } else if comparison == Comparison::Ordering
        && operands.iter().all(Operand::is_text)
        && operands.iter().any(has_time_of_day)
    {
        // An earlier weir took times without a zone for plain text.
        wrap_all(operands, TEXT_KEY.name);
    }
    Ok(())
}

/// ksqlDB's `ROWTIME` is a number that also compares with the text of a time.
fn is_row_time(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast { expr, data_type: DataType::BigInt(_), .. }
        if last_ident(expr).is_some_and(|name| name.value == TIMESTAMP))
}

fn time_literal_to_millis(operand: &mut Operand) {
    if let Some(nanos) = time_of(operand) {
        *operand.expr = ast::number(nanos.div_euclid(1_000_000));
    }
}

/// A year alone is a number.
fn time_of(operand: &Operand) -> Option<i128> {
    iso_start_nanos(operand.text_literal().filter(|text| text.contains('-'))?)
}

fn year_to_month(operand: &mut Operand) {
    if let Some(year) = operand.text_literal()
        && year.len() == 4
        && iso_start_nanos(year).is_some()
    {
        *operand.expr = ast::text(format!("{year}-01"));
        operand.literal = Literal::of(operand.expr);
    }
}

fn has_time_of_day(operand: &Operand) -> bool {
    time_of(operand).is_some() && operand.text_literal().is_some_and(|text| text.contains(':'))
}

fn wrap_all(operands: &mut [Operand], function: &str) {
    operands.iter_mut().for_each(|operand| operand.wrap(function));
}

fn align_times(operands: &mut [Operand], comparison: Comparison) -> Result<(), QueryError> {
    let declared = |operand: &Operand| matches!(operand.kind, Some(Type::Converted(_)));
    if operands.iter().all(|operand| declared(operand) && operand.kind == operands[0].kind) {
        return Ok(());
    }
    let mut has_other_text = false;
    for operand in operands.iter() {
        match operand.text_literal() {
            Some(text) if iso_start_nanos(text).is_some() => {}
            Some(text) if comparison == Comparison::Ordering && !sorts_among_times(text) => {
                return Err(QueryError { value: None, ..not_a_time(text) });
            }
            _ => has_other_text |= operand.is_text() && !operand.is_time(),
        }
    }
    wrap_all(operands, if has_other_text { TEXT_KEY.name } else { INSTANT.name });
    Ok(())
}

/// Whether it starts as a time does, like `2026-02-31`.
fn sorts_among_times(text: &str) -> bool {
    let fits =
        |(own, wanted): (char, char)| own == wanted || (own.is_ascii_digit() && wanted == '0');
    text.chars().zip("0000-00-00T00:00:00".chars()).all(fits)
}

fn align_mixed(operands: &mut [Operand], comparison: Comparison) {
    let any_mixture =
        |test: fn(&Mixture) -> bool| operands.iter().filter_map(Operand::mixture).any(test);
    let (has_numbers, has_times) =
        (any_mixture(Mixture::has_numbers), any_mixture(Mixture::has_times));
    if let Some(other) = operands.iter().find(|operand| !operand.is_text() && !operand.is_null()) {
        let like = if other.is_number() { ast::number(0) } else { other.expr.clone() };
        return compare_like(operands, &like, comparison);
    }
    if has_times
        && !has_numbers
        && !any_mixture(Mixture::has_quoted_numbers)
        && comparison == Comparison::Ordering
    {
        operands.iter_mut().for_each(year_to_month);
    }
    let literals: Vec<_> =
        operands.iter().filter(|operand| operand.text_literal().is_some()).collect();
    let spells_number = |operand: &&Operand| {
        operand.text_literal().is_some_and(|text| Decimal::parse(text.as_bytes()).is_some())
    };
    if comparison == Comparison::Equality {
        if has_times && operands.iter().any(has_time_of_day) {
            wrap_all(operands, TEXT_KEY.name);
        }
    } else if literals.is_empty() && (has_numbers || has_times) {
        wrap_all(operands, if has_numbers { VALUE_KEY.name } else { TEXT_KEY.name });
    } else if has_numbers && literals.iter().all(spells_number) {
        compare_like(operands, &ast::number(0), comparison);
    } else if has_times && literals.iter().all(|operand| time_of(operand).is_some()) {
        let like =
            ast::cast(Expr::value(Value::Null), DataType::Timestamp(None, TimezoneInfo::None));
        compare_like(operands, &like, comparison);
    }
}

fn compare_like(operands: &mut [Operand], like: &Expr, comparison: Comparison) {
    let is_ordering = Expr::value(Value::Boolean(comparison == Comparison::Ordering));
    for operand in operands {
        // As text, it keeps all its digits.
        let value = match &operand.literal {
            Some(Literal::Number(digits)) => ast::text(digits),
            _ => ast::take(operand.expr),
        };
        *operand.expr = ast::call(COMPARABLE.name, [value, like.clone(), is_ordering.clone()]);
    }
}
