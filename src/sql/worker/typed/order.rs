//! Makes times and mixed values sort by what they mean.

use datafusion::sql::sqlparser::ast::{
    Expr, OrderByExpr, WindowFrameBound, WindowFrameUnits, WindowSpec,
};

use super::operand::Types;
use crate::event::schema::Type;
use crate::sql::QueryError;
use crate::sql::worker::ast;
use crate::sql::worker::functions::keys::{TEXT_KEY, VALUE_KEY, WITH_TEXT_KEY, WITH_VALUE_KEY};

/// The function whose results sort as values of this type should, if their text does not.
pub fn sort_key(kind: Option<&Type>) -> Option<&'static str> {
    match kind? {
        Type::Mixed(mixture) if mixture.has_numbers() => Some(VALUE_KEY.name),
        Type::Mixed(mixture) if mixture.has_times() => Some(TEXT_KEY.name),
        Type::Time => Some(TEXT_KEY.name),
        _ => None,
    }
}

/// As [`sort_key`], for a result from which the value can be taken again.
pub fn keyed_value(kind: Option<&Type>) -> Option<&'static str> {
    Some(if sort_key(kind)? == VALUE_KEY.name { WITH_VALUE_KEY.name } else { WITH_TEXT_KEY.name })
}

pub fn sort_by_meaning(term: &mut Expr, kind: Option<&Type>) {
    if let Some(function) = sort_key(kind) {
        ast::wrap(term, function);
    }
}

pub fn rewrite_terms(terms: &mut [OrderByExpr], types: &Types) {
    for term in terms {
        let kind = types.of(&term.expr);
        sort_by_meaning(&mut term.expr, kind);
    }
}

pub fn rewrite_window(window: &mut WindowSpec, types: &Types) -> Result<(), QueryError> {
    use WindowFrameBound::{Following, Preceding};
    let has_distance = window.window_frame.as_ref().is_some_and(|frame| {
        let mut bounds = [&frame.start_bound].into_iter().chain(&frame.end_bound);
        frame.units == WindowFrameUnits::Range
            && bounds.any(|bound| matches!(bound, Preceding(Some(_)) | Following(Some(_))))
    });
    if !has_distance {
        rewrite_terms(&mut window.order_by, types);
        return Ok(());
    }
    for term in &mut window.order_by {
        let mut operand = types.operand(&mut term.expr);
        if operand.mixture().is_some_and(|mixture| mixture.has_numbers() || !mixture.has_times()) {
            operand.read_as_number();
        }
        operand.read_as_timestamp();
        if operand.is_text() {
            return Err(QueryError::new(
                "RANGE with a distance needs numbers or times to order by; use ROWS, or CAST",
            ));
        }
    }
    Ok(())
}
