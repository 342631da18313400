//! Rewrites comparisons with a subquery. DataFusion takes `x IN (SELECT ...)` for false where it
//! should be null.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, LimitClause, Query, Select, SelectItem, SetExpr,
    TableFactor, Value, visit_expressions, visit_expressions_mut,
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
    let is_absent = if is_correlated {
        is_absent_from_correlated(subject, subquery, &value)?
    } else {
        let either_is_null = ast::binary(is_null(subject), BinaryOperator::Or, is_null(&value));
        let is_equal = ast::binary((**subject).clone(), BinaryOperator::Eq, value.clone());
        let may_match = ast::binary(is_equal, BinaryOperator::Or, either_is_null);
        not_exists(over(subquery, ast::number(1), Some(may_match))?)
    };
    if value != name {
        *subquery = selecting(subquery, value, is_correlated)?;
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

/// Whether `x NOT IN (SELECT ...)` is true. `x` stays outside the subquery, whose own columns could
/// take its names.
fn is_absent_from_correlated(
    subject: &Expr,
    query: &Query,
    value: &Expr,
) -> Result<Expr, QueryError> {
    let subquery = selecting(query, value.clone(), true)?;
    let mut nulls = subquery.clone();
    if let SetExpr::Select(select) = &mut *nulls.body
        && let Some(item) = only_item(select).map(|item| is_null(item))
    {
        let is_grouped = select.having.is_some()
            || select.group_by != GroupByExpr::Expressions(Vec::new(), Vec::new());
        let clause = if is_grouped || has_aggregate(select) {
            &mut select.having
        } else {
            &mut select.selection
        };
        *clause = Some(clause.take().into_iter().fold(item, and));
    }
    let is_in = Expr::InSubquery {
        expr: subject.clone().into(),
        subquery: subquery.clone(),
        negated: false,
    };
    let is_known = Expr::IsNotNull(subject.clone().into());
    let can_compare = ast::binary(is_known, BinaryOperator::Or, not_exists(subquery));
    Ok(and(and(Expr::IsNotTrue(is_in.into()), not_exists(nulls)), can_compare))
}

fn and(left: Expr, right: Expr) -> Expr {
    ast::binary(left, BinaryOperator::And, right)
}

fn is_null(expr: &Expr) -> Expr {
    Expr::IsNull(expr.clone().into())
}

fn not_exists(subquery: Box<Query>) -> Expr {
    Expr::Exists { subquery, negated: true }
}

fn only_item(select: &mut Select) -> Option<&mut Expr> {
    match &mut *select.projection {
        [SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }] => Some(expr),
        _ => None,
    }
}

fn has_aggregate(select: &Select) -> bool {
    let found = visit_expressions(&select.projection, |expr| match expr {
        Expr::Function(function) if is_aggregate(function) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// The query with `value` as its column, in which [`VALUE`] stands for the one that it had.
fn selecting(
    query: &Query,
    mut value: Expr,
    is_correlated: bool,
) -> Result<Box<Query>, QueryError> {
    if !is_correlated {
        return over(query, value, None);
    }
    // DataFusion cannot follow an outer column into a subquery in `FROM`.
    let mut query = Box::new(query.clone());
    let item = match &mut *query.body {
        SetExpr::Select(select) if query.limit_clause.is_none() => only_item(select),
        _ => None,
    };
    let item = item.ok_or_else(|| {
        QueryError::new("a correlated subquery must be one SELECT of one column here, without LIMIT; write a join")
    })?;
    let _: ControlFlow<()> = visit_expressions_mut(&mut value, |part| {
        if matches!(part, Expr::Identifier(name) if name.value == VALUE) {
            part.clone_from(item);
        }
        ControlFlow::Continue(())
    });
    *item = value;
    Ok(query)
}

/// For `x > ANY (SELECT ...)` and the like. DataFusion would look for `x` among the subquery's own
/// columns, so those get another name.
pub fn rewrite_quantified(
    expr: &mut Expr,
    column: Option<&Type>,
    is_correlated: bool,
    types: &Types,
) -> Result<(), QueryError> {
    let (Expr::AnyOp { left, compare_op: op, right, .. }
    | Expr::AllOp { left, compare_op: op, right }) = expr
    else {
        return Ok(());
    };
    let Expr::Subquery(subquery) = &mut **right else { return Ok(()) };
    let is_equality = matches!(op, BinaryOperator::Eq | BinaryOperator::NotEq);
    let comparison = if is_equality { Comparison::Equality } else { Comparison::Ordering };
    let value = align_with_column(types.operand(left), column, comparison)?;
    *subquery = selecting(subquery, value, is_correlated)?;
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
    let always_has_a_row = |select: &Select| has_aggregate(select) && select.having.is_none();
    if has_offset || query.body.as_select().is_some_and(always_has_a_row) {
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
