//! Rewrites expressions for what weir knows of their types, and DataFusion does not.
//!
//! A column of times or of mixed values is text to DataFusion, so that results spell a value as its
//! event does. Wherever such a column is compared, sorted or calculated with, it is converted first.

pub mod calls;
mod compare;
pub mod normalize;
pub mod operand;
pub mod order;
pub mod subquery;

use datafusion::sql::sqlparser::ast::{BinaryOperator, DataType, Expr, UnaryOperator};

use self::compare::{Comparison, align};
use self::operand::{ANY_TEXT, ANY_VALUE, DECIMAL, NUMBER, Operand, Types};
use super::ast;
use super::functions::json::{EXTRACT, EXTRACT_TEXT};
use crate::event::schema::Type;
use crate::event::time::iso_start_nanos;
use crate::sql::QueryError;
use crate::sql::types::UTC;

/// Rewrites an expression whose parts are done, and returns its type if that is known.
pub fn rewrite<'t>(expr: &mut Expr, types: &Types<'t>) -> Result<Option<&'t Type>, QueryError> {
    match expr {
        Expr::Nested(inner) => return Ok(types.of(inner)),
        Expr::Function(_) => return calls::rewrite(expr, types),
        Expr::BinaryOp {
            left,
            op: op @ (BinaryOperator::Arrow | BinaryOperator::LongArrow),
            right,
        } => {
            let is_text = *op == BinaryOperator::LongArrow;
            let function = if is_text { EXTRACT_TEXT.name } else { EXTRACT.name };
            *expr = ast::call(function, [ast::take(left), ast::take(right)]);
            return Ok(Some(if is_text { &ANY_TEXT } else { &ANY_VALUE }));
        }
        Expr::BinaryOp { left, op, right } => {
            return binary(op, &mut types.operands([&mut **left, right]));
        }
        Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
            align(&mut types.operands([&mut **left, right]), Comparison::Equality)?;
        }
        Expr::Between { expr, low, high, .. } => {
            align(&mut types.operands([&mut **expr, low, high]), Comparison::Ordering)?;
        }
        Expr::InList { expr, list, .. } => {
            align(
                &mut types.operands([&mut **expr].into_iter().chain(list)),
                Comparison::Equality,
            )?;
        }
        Expr::Case { operand, conditions, else_result, .. } => {
            let values = conditions.iter_mut().map(|when| &mut when.condition);
            if let Some(subject) = operand {
                align(
                    &mut types.operands([&mut **subject].into_iter().chain(values)),
                    Comparison::Equality,
                )?;
            } else {
                types.operands(values).iter_mut().for_each(Operand::read_as_boolean);
            }
            let results = conditions.iter_mut().map(|when| &mut when.result);
            return Ok(choice(&mut types.operands(results.chain(else_result.as_deref_mut()))));
        }
        Expr::UnaryOp { op: UnaryOperator::Minus | UnaryOperator::Plus, expr }
        | Expr::Ceil { expr, .. }
        | Expr::Floor { expr, .. } => {
            let mut operand = types.operand(expr);
            operand.read_as_number();
            return Ok(if operand.is_number() { operand.kind } else { None });
        }
        // DataFusion takes only plain columns and constants in a tuple.
        Expr::Tuple(values)
            if values
                .first()
                .is_some_and(|first| !matches!(first, Expr::Identifier(_) | Expr::Value(_))) =>
        {
            *expr = ast::call("struct", std::mem::take(values));
        }
        // Their results have no zone, and would be taken for local times.
        Expr::AtTimeZone { timestamp, .. } if gives_utc(timestamp) => {
            let time_zone = ast::text(UTC).into();
            **timestamp = Expr::AtTimeZone { timestamp: ast::take(timestamp).into(), time_zone };
        }
        Expr::UnaryOp { op: UnaryOperator::Not, expr }
        | Expr::IsTrue(expr)
        | Expr::IsNotTrue(expr)
        | Expr::IsFalse(expr)
        | Expr::IsNotFalse(expr) => types.operand(expr).read_as_boolean(),
        Expr::Like { expr, .. }
        | Expr::ILike { expr, .. }
        | Expr::Substring { expr, .. }
        | Expr::Trim { expr, .. }
        | Expr::Overlay { expr, .. }
        | Expr::Position { r#in: expr, .. } => types.operand(expr).read_as_text(),
        Expr::AnyOp { left, compare_op: op, right, .. }
        | Expr::AllOp { left, compare_op: op, right } => {
            let mut subject = types.operand(left);
            if matches!(op, BinaryOperator::Eq | BinaryOperator::NotEq) {
                types.operand(right).read_as_list();
            } else {
                match types.operand(right).read_elements_by_meaning() {
                    Some(element) if element.is_time() => subject.read_as_timestamp(),
                    Some(_) => subject.read_as_number(),
                    None => {}
                }
            }
        }
        _ => {}
    }
    Ok(None)
}

fn binary<'t>(
    op: &BinaryOperator,
    operands: &mut [Operand<'_, 't>],
) -> Result<Option<&'t Type>, QueryError> {
    use BinaryOperator::*;
    match op {
        Eq | NotEq | Spaceship => align(operands, Comparison::Equality)?,
        Lt | LtEq | Gt | GtEq => align(operands, Comparison::Ordering)?,
        Plus | Minus if is_time_arithmetic(operands) => {
            operands.iter_mut().for_each(Operand::read_as_timestamp)
        }
        Plus | Minus | Multiply | Modulo => {
            operands.iter_mut().for_each(Operand::read_as_number);
            if operands.iter().any(Operand::is_decimal) {
                operands.iter_mut().for_each(Operand::read_literal_as_decimal);
                return Ok(Some(&DECIMAL));
            }
            if operands.iter().all(Operand::is_number) {
                return Ok(Some(&NUMBER));
            }
        }
        And | Or => operands.iter_mut().for_each(Operand::read_as_boolean),
        Divide => {
            operands.iter_mut().for_each(Operand::read_as_number);
            operands.iter_mut().for_each(Operand::read_decimal_as_double);
        }
        StringConcat | PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch => {
            operands.iter_mut().for_each(Operand::read_as_text);
        }
        _ => {}
    }
    Ok(None)
}

fn is_time_arithmetic(operands: &[Operand]) -> bool {
    let has_only_times = |operand: &Operand| {
        operand.mixture().is_some_and(|mixture| {
            mixture.has_times() && !mixture.has_numbers() && !mixture.has_quoted_numbers()
        })
    };
    operands.iter().any(|operand| {
        operand.is_time()
            || has_only_times(operand)
            || is_timestamp(operand.expr)
            || matches!(operand.expr, Expr::Interval(_))
    })
}

fn gives_utc(expr: &Expr) -> bool {
    let Expr::Function(function) = expr else { return false };
    let name = ast::function_name(function);
    name.starts_with("to_timestamp") || name == "from_unixtime"
}

/// Whether its text alone shows it.
fn is_timestamp(expr: &Expr) -> bool {
    let data_type = match expr {
        Expr::TypedString(constant) => &constant.data_type,
        Expr::Cast { data_type, .. } => data_type,
        Expr::Function(function) => {
            return matches!(&*ast::function_name(function), "now" | "current_timestamp");
        }
        _ => return false,
    };
    matches!(data_type, DataType::Timestamp(..))
}

/// Gives one type to the values that `CASE` or `coalesce` chooses from, and returns it.
pub fn choice<'t>(values: &mut [Operand<'_, 't>]) -> Option<&'t Type> {
    let is_other_text = |value: &Operand| match value.text_literal() {
        Some(text) => iso_start_nanos(text).is_none(),
        None => value.is_text() && !value.is_time(),
    };
    let has_other_text = values.iter().any(is_other_text);
    let has_times = values.iter().any(Operand::is_time);
    if values.iter().any(Operand::is_number) {
        values
            .iter_mut()
            .filter(|value| value.mixture().is_some())
            .for_each(Operand::read_beside_number);
        if values.iter().any(Operand::is_decimal) {
            values.iter_mut().for_each(Operand::read_literal_as_decimal);
            return Some(&DECIMAL);
        }
    } else if values.iter().any(|value| is_timestamp(value.expr)) {
        values.iter_mut().for_each(Operand::read_as_timestamp);
    } else if has_times && has_other_text {
        values.iter_mut().for_each(Operand::read_as_text);
        return Some(&ANY_TEXT);
    }
    let mut kinds = values.iter().filter(|value| value.literal.is_none()).map(|value| value.kind);
    let first = kinds.next()?;
    kinds.fold(first, either)
}

/// The type of a value that has one type or the other.
pub fn either<'t>(left: Option<&'t Type>, right: Option<&'t Type>) -> Option<&'t Type> {
    let has_numbers =
        |kind: Option<&Type>| matches!(kind, Some(Type::Mixed(mixture)) if mixture.has_numbers());
    let is_text = |kind: Option<&Type>| {
        kind.is_some_and(|kind| kind.is_strings() || matches!(kind, Type::Mixed(_)))
    };
    match (left, right) {
        _ if left == right => left,
        (Some(nested), _) if nested.primitive().is_none() => left,
        (_, Some(Type::Converted(declared))) | (Some(Type::Converted(declared)), _)
            if declared.to.is_time() =>
        {
            None
        }
        (Some(Type::Mixed(_)), Some(Type::Text)) => left,
        (Some(Type::Text), Some(Type::Mixed(_))) => right,
        // DataFusion makes text of the numbers, so they must not sort as text.
        (_, Some(Type::BigInt)) if has_numbers(left) => left,
        (Some(Type::BigInt), _) if has_numbers(right) => right,
        _ if has_numbers(left) || has_numbers(right) => Some(&ANY_VALUE),
        _ if order::sort_key(left).or(order::sort_key(right)).is_some() => Some(&ANY_TEXT),
        _ if !is_text(left) || !is_text(right) => None,
        _ => Some(&ANY_TEXT),
    }
}
