//! Rewrites comparisons with a subquery. DataFusion takes `x IN (SELECT ...)` for false where it
//! should be null.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, LimitClause, Query, Select, SelectItem, SetExpr, TableFactor, Value,
    visit_expressions,
};

use super::calls::is_aggregate;
use super::compare::{Comparison, align_apart};
use super::operand::{Operand, Types};
use crate::event::schema::Type;
use crate::sql::QueryError;
use crate::sql::worker::{ast, syntax};

const VALUE: &str = "weir_value";

/// Where a subquery stands, which decides how much of DataFusion's handling of nulls is right.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// It is the condition of `WHERE`, or joined to that by `AND` alone.
    Conjunct,
    /// Null and false come to the same.
    Condition,
    Value,
}

impl Place {
    /// The place of the parts of an expression that stands here.
    pub fn inside(self, expr: &Expr) -> Self {
        match expr {
            Expr::Nested(_) | Expr::BinaryOp { op: BinaryOperator::And, .. } => self,
            Expr::BinaryOp { op: BinaryOperator::Or, .. } | Expr::Case { .. }
                if self != Self::Value =>
            {
                Self::Condition
            }
            _ => Self::Value,
        }
    }
}

/// `column` is the type of the subquery's column.
pub fn rewrite_in(
    expr: &mut Expr,
    column: Option<&Type>,
    place: Place,
    is_correlated: bool,
    types: &Types,
) -> Result<(), QueryError> {
    let Expr::InSubquery { expr: subject, subquery, negated } = expr else { return Ok(()) };
    let name = Expr::Identifier(ast::quoted(VALUE));
    let is_plain =
        place == Place::Conjunct && !is_correlated && ast::Literal::of(subject).is_none();
    let value = align_with_column(types.operand(subject), column, Comparison::Equality)?;
    let is_null = |expr: &Expr| Expr::IsNull(expr.clone().into());
    let either_is_null = ast::binary(is_null(subject), BinaryOperator::Or, is_null(&value));
    let is_equal = ast::binary((**subject).clone(), BinaryOperator::Eq, value.clone());
    let may_match = ast::binary(is_equal, BinaryOperator::Or, either_is_null);
    let is_absent =
        Expr::Exists { subquery: over(subquery, ast::number(1), Some(may_match))?, negated: true };
    if value != name {
        *subquery = over(subquery, value, None)?;
    }
    if place == Place::Value {
        let is_negated = std::mem::take(negated);
        let flag = |flag| Expr::value(Value::Boolean(flag));
        *expr = ast::case([(ast::take(expr), flag(!is_negated)), (is_absent, flag(is_negated))]);
    } else if *negated && !is_plain {
        *expr = is_absent;
    }
    Ok(())
}

/// For `x > ANY (SELECT ...)` and the like. DataFusion would look for `x` among the subquery's own
/// columns, so those get another name.
pub fn rewrite_quantified(
    subject: Operand,
    op: &BinaryOperator,
    subquery: &mut Box<Query>,
    column: Option<&Type>,
) -> Result<(), QueryError> {
    let is_equality = matches!(op, BinaryOperator::Eq | BinaryOperator::NotEq);
    let comparison = if is_equality { Comparison::Equality } else { Comparison::Ordering };
    let value = align_with_column(subject, column, comparison)?;
    *subquery = over(&*over(subquery, value, None)?, Expr::Identifier(ast::quoted(VALUE)), None)?;
    Ok(())
}

/// Returns what to compare the subject with, in a query [`over`] the subquery.
fn align_with_column(
    subject: Operand,
    column: Option<&Type>,
    comparison: Comparison,
) -> Result<Expr, QueryError> {
    let mut value = Expr::Identifier(ast::quoted(VALUE));
    let mut operands = [Operand::new(subject.kind, subject.expr), Operand::new(column, &mut value)];
    let has_mixture = operands.iter().any(|operand| operand.mixture().is_some());
    let is_known =
        |operand: &Operand| operand.is_text() || operand.is_number() || operand.is_time();
    // Otherwise one side's conversion would have to name the other side.
    if !has_mixture || operands.iter().all(is_known) {
        align_apart(&mut operands, comparison)?;
    }
    Ok(value)
}

/// DataFusion turns a correlated `EXISTS` into a join, which knows nothing of these.
pub fn check_correlated_exists(query: &Query) -> Result<(), QueryError> {
    let has_offset =
        matches!(query.limit_clause, Some(LimitClause::LimitOffset { offset: Some(_), .. }));
    let has_aggregate = |select: &Select| {
        let found = visit_expressions(&select.projection, |expr| match expr {
            Expr::Function(function) if is_aggregate(function) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        found.is_break() && select.having.is_none()
    };
    if has_offset || query.body.as_select().is_some_and(has_aggregate) {
        let advice = "write (SELECT count(*) ...) > n";
        return Err(QueryError::new(format!(
            "a correlated EXISTS cannot have OFFSET or select an aggregate; {advice}"
        )));
    }
    Ok(())
}

/// A query over this one, in which its column is named [`VALUE`].
fn over(inner: &Query, item: Expr, condition: Option<Expr>) -> Result<Box<Query>, QueryError> {
    let template = format!("SELECT 1 FROM (SELECT 1) AS weir_values ({VALUE})");
    let mut outer = syntax::parser(syntax::tokenize(&template)?).parse_query()?;
    if let SetExpr::Select(select) = &mut *outer.body
        && let Some(TableFactor::Derived { subquery, .. }) =
            select.from.first_mut().map(|from| &mut from.relation)
    {
        (**subquery).clone_from(inner);
        select.projection = vec![SelectItem::UnnamedExpr(item)];
        select.selection = condition;
    }
    Ok(outer)
}
