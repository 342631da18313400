//! Turns comparisons into the few forms whose operands `typed/` converts. This comes before their
//! parts are visited.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use crate::sql::worker::ast;

pub fn normalize(expr: &mut Expr) {
    ast::balance(expr);
    quantifier_to_in(expr);
    negate_in_place(expr);
    if let Some(expanded) = compare_by_member(expr) {
        *expr = Expr::Nested(expanded.into());
    }
}

/// `= ANY (SELECT ...)` is `IN`, and `<> ALL (SELECT ...)` is `NOT IN`.
fn quantifier_to_in(expr: &mut Expr) {
    let (left, right, negated) = match expr {
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => (left, right, false),
        Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => (left, right, true),
        _ => return,
    };
    if let Expr::Subquery(subquery) = &**right {
        *expr =
            Expr::InSubquery { subquery: subquery.clone(), expr: ast::take(left).into(), negated };
    }
}

/// Turns `NOT (x IN (SELECT ...))` into `x NOT IN (SELECT ...)`.
fn negate_in_place(expr: &mut Expr) {
    let Expr::UnaryOp { op: UnaryOperator::Not, expr: inner } = expr else { return };
    let mut inner = &mut **inner;
    while let Expr::Nested(nested) = inner {
        inner = nested;
    }
    if let Expr::InSubquery { negated, .. } = inner {
        *negated = !*negated;
        *expr = ast::take(inner);
    }
}

/// Turns `(a, b) > (c, d)` into `a > c OR (a = c AND b > d)`.
fn compare_by_member(expr: &Expr) -> Option<Expr> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    let Expr::BinaryOp { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right } = expr else {
        return None;
    };
    let (Expr::Tuple(left), Expr::Tuple(right)) = (&**left, &**right) else { return None };
    if left.len() != right.len() {
        return None;
    }
    let compare = |index: usize, op| ast::binary(left[index].clone(), op, right[index].clone());
    let last = left.len().checked_sub(1)?;
    let mut rest = compare(last, op.clone());
    for index in (0..last).rev() {
        let if_equal = |rest| ast::binary(compare(index, Eq), And, rest);
        rest = match op {
            Eq => if_equal(rest),
            NotEq => ast::binary(compare(index, NotEq), Or, rest),
            Lt | LtEq => ast::binary(compare(index, Lt), Or, if_equal(rest)),
            _ => ast::binary(compare(index, Gt), Or, if_equal(rest)),
        };
    }
    Some(rest)
}
