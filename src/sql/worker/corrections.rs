//! Rewrites planned expressions for which DataFusion would give a wrong answer.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Between, Case};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, cast, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::functions::numbers::{
    ADD, DECIMAL_TEXT, FITS_DOUBLE, MULTIPLY, SUBTRACT, WITHOUT_ODD_SIGN,
};
use super::functions::times::{INSTANT, INTERVAL_NANOS};
use super::functions::values::{AS_DECLARED, NULL_MEMBERS, OPAQUE, ROW, ROW_OR_NULL};
use super::timestamps::clamp_operands;

/// As an analyzer, it runs once the types are coerced. As a planner, it sees the operators of SQL.
#[derive(Debug)]
pub struct Corrections;

impl AnalyzerRule for Corrections {
    fn name(&self) -> &str {
        "corrections"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let schema = merge_schema(&node.inputs());
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(correct(expr, &schema)?.update_data(|expr| name.restore(expr)))
            })
        });
        Ok(rewritten?.data)
    }
}

impl ExprPlanner for Corrections {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let checked = match expr.op {
            BinaryOperator::Plus => &ADD,
            BinaryOperator::Minus => &SUBTRACT,
            BinaryOperator::Multiply => &MULTIPLY,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        let (left, right) = (type_of(&expr.left, schema), type_of(&expr.right, schema));
        // Signed with unsigned is calculated as a decimal, which is exact.
        let is_alike = (left == DataType::UInt64) == (right == DataType::UInt64);
        if left.is_integer() && right.is_integer() && is_alike {
            return Ok(PlannerResult::Planned(checked.call(vec![expr.left, expr.right])));
        }
        // A date would drop the hours.
        let timestamp = DataType::Timestamp(TimeUnit::Nanosecond, None);
        if left == DataType::Date32 && has_time_of_day(&expr.right) {
            expr.left = cast(expr.left, timestamp);
        } else if right == DataType::Date32 && has_time_of_day(&expr.left) {
            expr.right = cast(expr.right, timestamp);
        }
        Ok(PlannerResult::Original(expr))
    }
}

fn has_time_of_day(interval: &Expr) -> bool {
    matches!(
        interval.as_literal(),
        Some(ScalarValue::IntervalMonthDayNano(Some(interval))) if interval.nanoseconds != 0
    )
}

pub fn correct(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        clamp_operands(part, schema)
            .transform_data(|part| Ok(correct_operands(part, schema)))?
            .transform_data(|part| Ok(correct_result(part, schema)))
    })
}

fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    expr.get_type(schema).unwrap_or(DataType::Null)
}

fn correct_operands(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let wrap =
        |operand: &mut Expr, wrap: fn(Expr) -> Expr| *operand = wrap(std::mem::take(operand));
    match &mut expr {
        // As a join's key, it would make the join's other keys match nulls too.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ Operator::IsNotDistinctFrom, right })
            if left.any_column_refs() && right.any_column_refs() =>
        {
            *op = Operator::Eq;
            wrap(left, |left| ROW.call(vec![left]));
            wrap(right, |right| ROW.call(vec![right]));
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if may_intersect(left, *op, right) => {
            wrap(right, |right| OPAQUE.call(vec![right]));
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.swap().is_some() => {
            let Some(comparable) = comparable(&type_of(left, schema)) else {
                return Transformed::no(expr);
            };
            wrap(left, comparable);
            wrap(right, comparable);
        }
        Expr::Between(Between { expr: subject, low, high, .. }) => {
            let Some(comparable) = comparable(&type_of(subject, schema)) else {
                return Transformed::no(expr);
            };
            for operand in [subject, low, high] {
                wrap(operand, comparable);
            }
        }
        Expr::Cast(cast) if is_text_to_decimal(&cast.expr, cast.field.data_type(), schema) => {
            wrap(&mut cast.expr, |text| DECIMAL_TEXT.call(vec![text]));
        }
        Expr::TryCast(cast) if is_text_to_decimal(&cast.expr, cast.field.data_type(), schema) => {
            wrap(&mut cast.expr, |text| DECIMAL_TEXT.call(vec![text]));
        }
        Expr::ScalarFunction(call)
            if matches!(call.name(), "round" | "floor" | "ceil" | "trunc") =>
        {
            let is_guarded =
                call.args.first_mut().is_some_and(|number| guard_double(number, schema));
            return Transformed::new_transformed(expr, is_guarded);
        }
        Expr::InList(list) if type_of(&list.expr, schema).is_floating() && !list.negated => {
            let is_guarded = guard_double(&mut list.expr, schema);
            return Transformed::new_transformed(expr, is_guarded);
        }
        // The optimizer joins lists as if no value were null.
        Expr::InList(list) if list.negated && list.expr.nullable(schema).unwrap_or(true) => {
            wrap(&mut list.expr, |subject| OPAQUE.call(vec![subject]));
        }
        // DataFusion would keep a whole batch in memory for each distinct struct or array.
        Expr::AggregateFunction(call) if call.func.name() == "count" && call.params.distinct => {
            let arguments = &mut call.params.args;
            if matches!(&**arguments, [only] if !type_of(only, schema).is_nested()) {
                return Transformed::no(expr);
            }
            *arguments = vec![ROW_OR_NULL.call(std::mem::take(arguments))];
        }
        _ => return Transformed::no(expr),
    }
    Transformed::yes(expr)
}

/// The optimizer makes a constant of two lists that have nothing in common, even for a null.
fn may_intersect(left: &Expr, op: Operator, right: &Expr) -> bool {
    fn is_negated_list(expr: &Expr) -> Option<bool> {
        match expr {
            Expr::InList(list) => Some(list.negated),
            Expr::Not(inner) => Some(!is_negated_list(inner)?),
            _ => None,
        }
    }
    match (is_negated_list(left), op, is_negated_list(right)) {
        (Some(_), Operator::And, Some(_)) => true,
        (Some(left), Operator::Or, Some(right)) => left || right,
        _ => false,
    }
}

/// The optimizer rewrites these in ways that lose a null or a rounding.
fn is_simplified_wrongly(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::TryCast(cast) => type_of(&cast.expr, schema).is_numeric(),
        Expr::Cast(cast) => match (type_of(&cast.expr, schema), cast.field.data_type()) {
            (DataType::Decimal128(_, from), DataType::Decimal128(_, to)) => from > *to,
            (DataType::Decimal128(_, from), to) => from > 0 && to.is_integer(),
            _ => false,
        },
        _ => false,
    }
}

/// If the operand is a `bigint` that is cast to a double, makes that fail rather than round.
fn guard_double(operand: &mut Expr, schema: &DFSchema) -> bool {
    let Expr::Cast(cast) = operand else { return false };
    if !cast.field.data_type().is_floating() || type_of(&cast.expr, schema) != DataType::Int64 {
        return false;
    }
    *cast.expr = FITS_DOUBLE.call(vec![std::mem::take(&mut *cast.expr)]);
    true
}

/// The operand whose nulls the optimizer would lose, as it makes a constant of `power(x, 0)`.
fn operand_with_lost_nulls(expr: &Expr) -> Option<&Expr> {
    let (operand, constant, trivial) = match expr {
        Expr::ScalarFunction(call) if call.name() == "power" => {
            (call.args.first()?, call.args.get(1)?, "0")
        }
        Expr::ScalarFunction(call) if call.name() == "log" => {
            (call.args.first()?, call.args.get(1)?, "1")
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::RegexMatch, right }) => {
            (&**left, &**right, ".*")
        }
        _ => return None,
    };
    let constant = if let Expr::Cast(cast) = constant { &cast.expr } else { constant };
    (constant.as_literal()?.to_string() == trivial).then_some(operand)
}

fn is_text_to_decimal(input: &Expr, to: &DataType, schema: &DFSchema) -> bool {
    to.is_decimal() && type_of(input, schema).is_string()
}

/// What to compare in place of operands of this type, if they themselves would compare wrongly.
fn comparable(kind: &DataType) -> Option<fn(Expr) -> Expr> {
    match kind {
        // Arrow compares months, then days, then the rest.
        DataType::Interval(_) => Some(|interval| INTERVAL_NANOS.call(vec![interval])),
        // The other side has been cut to whole seconds.
        DataType::Timestamp(TimeUnit::Second, _) => Some(|time| match time {
            Expr::Cast(cast)
                if cast.expr.as_literal().is_some()
                    || matches!(*cast.expr, Expr::ScalarFunction(_)) =>
            {
                INSTANT.call(vec![*cast.expr])
            }
            time => INSTANT.call(vec![time]),
        }),
        _ => None,
    }
}

fn correct_result(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    if let Some(operand) = operand_with_lost_nulls(&expr) {
        let branch = (operand.clone().is_not_null().into(), expr.into());
        return Transformed::yes(Expr::Case(Case::new(None, vec![branch], None)));
    }
    if is_simplified_wrongly(&expr, schema) {
        return Transformed::yes(OPAQUE.call(vec![expr]));
    }
    let name = match &expr {
        Expr::ScalarFunction(call) => call.name(),
        Expr::Case(_) => "case",
        Expr::Negative(_)
        | Expr::BinaryExpr(BinaryExpr { op: Operator::Multiply | Operator::Divide, .. }) => {
            "product"
        }
        _ => return Transformed::no(expr),
    };
    let corrected = match name {
        "case" | "nullif" if matches!(type_of(&expr, schema), DataType::Struct(_)) => {
            NULL_MEMBERS.call(vec![expr])
        }
        "product" | "round" | "ceil" | "trunc" if type_of(&expr, schema) == DataType::Float64 => {
            WITHOUT_ODD_SIGN.call(vec![expr])
        }
        // For a column of text, they return times without the zone that they declare.
        _ if name.starts_with("to_timestamp") => AS_DECLARED.call(vec![expr]),
        "date_part" => match epoch_of_duration(&expr, schema) {
            Some(seconds) => seconds,
            None => return Transformed::no(expr),
        },
        _ => return Transformed::no(expr),
    };
    Transformed::yes(corrected)
}

/// DataFusion drops the fraction of `extract(epoch FROM end - start)`.
fn epoch_of_duration(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let [part, duration] = &*call.args else { return None };
    let is_epoch = part.as_literal()?.try_as_str()??.eq_ignore_ascii_case("epoch");
    if !is_epoch || !matches!(type_of(duration, schema), DataType::Duration(_)) {
        return None;
    }
    Some(cast(INTERVAL_NANOS.call(vec![duration.clone()]), DataType::Float64) / lit(1e9))
}
