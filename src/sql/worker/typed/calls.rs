//! Rewrites a function call for the types of its arguments.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use datafusion::functions::{crypto, math, regex, string, unicode};
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, DuplicateTreatment, ExactNumberInfo, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident, WindowFrameBound,
    WindowType,
};

use super::operand::{ANY_TEXT, ANY_VALUE, DECIMAL, Operand, Types, array_of};
use super::{choice, order};
use crate::event::schema::{Mixture, Type};
use crate::sql::QueryError;
use crate::sql::worker::ast;
use crate::sql::worker::functions::json::{EXTRACT, EXTRACT_TEXT, GET_JSON_OBJECT, TO_JSON};
use crate::sql::worker::functions::keys::UNKEYED;
use crate::sql::worker::functions::numbers::{NARROW, WIDEN};
use crate::sql::worker::functions::times::{PARSING_PATTERN, POSTGRES_PATTERN, SPARK_PATTERN};
use crate::sql::worker::functions::values::MIXED_LENGTH;

const STATISTICS: [&str; 11] = [
    "avg",
    "mean",
    "median",
    "stddev",
    "var",
    "corr",
    "covar",
    "regr_",
    "approx_median",
    "approx_percentile",
    "percentile_cont",
];

static MATHS: LazyLock<HashSet<String>> = LazyLock::new(|| names_of(math::functions()));
static ON_TEXT: LazyLock<HashSet<String>> = LazyLock::new(|| {
    names_of(
        [string::functions(), unicode::functions(), regex::functions(), crypto::functions()]
            .concat(),
    )
});
static AGGREGATES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let all = all_default_aggregate_functions();
    all.iter()
        .flat_map(|function| [function.aliases(), &[function.name().to_owned()]].concat())
        .collect()
});

fn names_of(functions: Vec<Arc<ScalarUDF>>) -> HashSet<String> {
    functions
        .iter()
        .flat_map(|function| [function.aliases(), &[function.name().to_owned()]].concat())
        .collect()
}

pub fn is_aggregate(function: &Function) -> bool {
    function.over.is_none() && AGGREGATES.contains(&ast::function_name(function))
}

/// Returns the type of the result, if it is known.
pub fn rewrite<'t>(expr: &mut Expr, types: &Types<'t>) -> Result<Option<&'t Type>, QueryError> {
    let Expr::Function(function) = expr else { return Ok(None) };
    let name = ast::function_name(function);
    let is_statistic =
        AGGREGATES.contains(&name) && STATISTICS.iter().any(|start| name.starts_with(start));
    if matches!(&*name, "array_agg" | "string_agg")
        && let Some(sorted) = distinct_in_order(function, &name, types)
    {
        *expr = sorted;
        return Ok(None);
    }
    rewrite_clauses(function, &name, is_statistic, types)?;
    let mut arguments = types.operands(ast::arguments(&mut function.args));
    let Some(first) = arguments.first_mut() else { return Ok(None) };
    let kind = first.kind;
    match &*name {
        "sum" => {
            first.read_as_number();
            let is_decimal = first.is_decimal();
            first.wrap(WIDEN.name);
            ast::wrap(expr, NARROW.name);
            return Ok(if is_decimal { Some(&DECIMAL) } else { None });
        }
        "min" | "max" | "least" | "greatest" => {
            let is_keyed = read_for_extremes(&mut arguments);
            let kind = arguments[0].kind;
            guard_sliding_frame(expr);
            if is_keyed {
                ast::wrap(expr, UNKEYED.name);
            }
            return Ok(kind);
        }
        "coalesce" | "nvl" | "ifnull" => return Ok(choice(&mut arguments)),
        "nullif" | "first_value" | "last_value" | "nth_value" | "lag" | "lead" => return Ok(kind),
        "unnest" => return Ok(first.read_as_list()),
        "cardinality" | "empty" | "flatten" => drop(first.read_as_list()),
        "array_max" | "array_min" | "array_sort" => drop(first.read_elements_by_meaning()),
        "array_agg" | "array_repeat" => return Ok(array_if_ordered(kind)),
        "array_distinct" | "array_reverse" | "array_slice" | "array_pop_back"
        | "array_pop_front" => {
            return Ok(array_if_ordered(first.read_as_list()));
        }
        "bool_and" | "bool_or" => first.read_as_boolean(),
        "abs" => {
            first.read_as_number();
            return Ok(if first.is_decimal() { Some(&DECIMAL) } else { None });
        }
        // DataFusion would take integers as 32-bit floats.
        "atan2" => arguments
            .iter_mut()
            .for_each(|operand| operand.cast(DataType::Double(ExactNumberInfo::None))),
        _ if name.starts_with("array_") || name.starts_with("list_") => drop(first.read_as_list()),
        // It would count the characters of the array's text.
        "length" if matches!(kind, Some(Type::Array(_))) => {
            function.name = vec![Ident::new("array_length")].into()
        }
        "length" if first.mixture().is_some_and(|mixture| mixture.element.is_some()) => {
            function.name = vec![Ident::new(MIXED_LENGTH.name)].into()
        }
        "date_format" | "to_date" => wrap_patterns(&mut arguments, SPARK_PATTERN.name),
        _ if name == "to_unixtime" || name.starts_with("to_timestamp") => {
            wrap_patterns(&mut arguments, PARSING_PATTERN.name)
        }
        "to_char" => wrap_patterns(&mut arguments, POSTGRES_PATTERN.name),
        _ if name == TO_JSON.name
            && first.mixture().is_some()
            && !kind.is_some_and(Type::is_strings) =>
        {
            // Only the strings of a mixed column are not JSON already.
            let json = ast::call(EXTRACT.name, [first.expr.clone(), ast::text("$")]);
            *expr = ast::call("coalesce", [json, ast::take(expr)]);
        }
        _ if name == EXTRACT_TEXT.name || name == GET_JSON_OBJECT.name => {
            return Ok(Some(&ANY_TEXT));
        }
        _ if name == EXTRACT.name => return Ok(Some(&ANY_VALUE)),
        _ if is_statistic => arguments.iter_mut().for_each(read_for_statistics),
        _ if MATHS.contains(&name) => arguments.iter_mut().for_each(Operand::read_as_number),
        _ if ON_TEXT.contains(&name) || name == "string_agg" => {
            arguments.iter_mut().for_each(Operand::read_as_text)
        }
        _ => {}
    }
    Ok(None)
}

fn rewrite_clauses(
    function: &mut Function,
    name: &str,
    is_statistic: bool,
    types: &Types,
) -> Result<(), QueryError> {
    let mut is_modified = function.filter.is_some() || function.over.is_some();
    if let Some(condition) = &mut function.filter {
        types.operand(condition).read_as_boolean();
    }
    if let Some(WindowType::WindowSpec(window)) = &mut function.over {
        order::rewrite_window(window, types)?;
    }
    if let FunctionArguments::List(list) = &mut function.args {
        is_modified |= list.duplicate_treatment.is_some();
        if is_statistic && list.args.len() > 1 && list.duplicate_treatment.is_some() {
            return Err(QueryError::new(format!("{name} takes no DISTINCT; use it in a subquery")));
        }
        for clause in &mut list.clauses {
            if let FunctionArgumentClause::OrderBy(terms) = clause {
                order::rewrite_terms(terms, types);
            }
        }
    }
    if is_statistic {
        for term in &mut function.within_group {
            read_for_statistics(&mut types.operand(&mut term.expr));
        }
    }
    // DataFusion would ignore them.
    if is_modified && (MATHS.contains(name) || ON_TEXT.contains(name)) {
        return Err(QueryError::new(format!(
            "{name} is no aggregate, so it takes no DISTINCT, FILTER or OVER"
        )));
    }
    Ok(())
}

/// The type of an array, if its elements do not sort as their text does.
fn array_if_ordered(element: Option<&Type>) -> Option<&'static Type> {
    order::sort_key(element).and(element).map(array_of)
}

/// For `array_agg(DISTINCT x ORDER BY x)`, in which DataFusion sorts only by the argument itself.
/// Returns `None` if the call needs no such rewrite.
fn distinct_in_order(function: &mut Function, name: &str, types: &Types) -> Option<Expr> {
    let FunctionArguments::List(list) = &function.args else { return None };
    let [FunctionArgumentClause::OrderBy(terms)] = &*list.clauses else { return None };
    let [term] = &**terms else { return None };
    if list.duplicate_treatment != Some(DuplicateTreatment::Distinct) {
        return None;
    }
    let keyed = ast::call(order::keyed_value(types.of(&term.expr))?, [term.expr.clone()]);
    let sorted_by = term.expr.clone();
    let mut arguments: Vec<_> = ast::arguments(&mut function.args).map(|own| own.clone()).collect();
    if arguments.first() != Some(&sorted_by) {
        return None;
    }
    let mut call = Function { name: vec![Ident::new("array_agg")].into(), ..function.clone() };
    let FunctionArguments::List(list) = &mut call.args else { return None };
    let [FunctionArgumentClause::OrderBy(terms)] = &mut *list.clauses else { return None };
    terms[0].expr = keyed.clone();
    list.args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(keyed))];
    if name == "array_agg" {
        return Some(ast::call(UNKEYED.name, [Expr::Function(call)]));
    }
    // Of nulls alone, `string_agg` makes null.
    let mut condition = Expr::IsNotNull(sorted_by.into());
    if let Some(given) = call.filter.take() {
        condition = ast::binary(*given, BinaryOperator::And, condition);
    }
    call.filter = Some(condition.into());
    arguments[0] = ast::call(UNKEYED.name, [Expr::Function(call)]);
    Some(ast::call("array_to_string", arguments))
}

fn read_for_statistics(operand: &mut Operand) {
    operand.read_as_number();
    operand.read_decimal_as_double();
}

fn wrap_patterns(arguments: &mut [Operand], translator: &str) {
    arguments.iter_mut().skip(1).for_each(|pattern| pattern.wrap(translator));
}

/// Returns whether the result has a key before it.
fn read_for_extremes(arguments: &mut [Operand]) -> bool {
    let has_short_numbers =
        |mixture: &Mixture| mixture.has_numbers() && !mixture.has_long_numbers();
    if arguments
        .iter()
        .any(|operand| operand.is_number() || operand.mixture().is_some_and(has_short_numbers))
    {
        arguments.iter_mut().for_each(Operand::read_beside_number);
        return false;
    }
    let Some(keyed) = arguments.iter().find_map(|operand| order::keyed_value(operand.kind)) else {
        return false;
    };
    if !arguments.iter().all(Operand::is_text) {
        arguments.iter_mut().for_each(Operand::read_as_timestamp);
        return false;
    }
    arguments.iter_mut().for_each(|operand| operand.wrap(keyed));
    true
}

/// DataFusion keeps the last minimum or maximum when a sliding frame has only nulls.
fn guard_sliding_frame(expr: &mut Expr) {
    let Expr::Function(function) = expr else { return };
    let may_slide = match &function.over {
        Some(WindowType::WindowSpec(window)) => window
            .window_frame
            .as_ref()
            .is_some_and(|frame| frame.start_bound != WindowFrameBound::Preceding(None)),
        named => named.is_some(),
    };
    if !may_slide {
        return;
    }
    let count =
        Expr::Function(Function { name: vec![Ident::new("count")].into(), ..function.clone() });
    let condition = ast::binary(count, BinaryOperator::Gt, ast::number(0));
    *expr = ast::case([(condition, ast::take(expr))]);
}
