//! Resolves a query's `ORDER BY`.

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, LimitClause, Offset, OffsetRows, OrderBy, OrderByKind, Query, Select,
    SelectItem, SetExpr,
};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

use super::scope::NamedColumn;
use crate::sql::QueryError;
use crate::sql::worker::ast::{self, Literal};
use crate::sql::worker::syntax::is_word;
use crate::sql::worker::typed::operand::Types;
use crate::sql::worker::typed::order::{sort_by_meaning, sort_key};

/// Takes terms that have been visited, and the columns of the query's result.
pub fn rewrite(
    order_by: &mut OrderBy,
    body: &mut SetExpr,
    outputs: &[NamedColumn],
    types: &Types,
) -> Result<(), QueryError> {
    let OrderByKind::Expressions(terms) = &mut order_by.kind else { return Ok(()) };
    for term in terms.iter_mut().map(|term| &mut term.expr) {
        let mut kind = types.of(term);
        if let Some(index) = position(term) {
            kind = outputs.get(index).and_then(|(_, kind)| *kind);
            if sort_key(kind).is_some() {
                *term = column_at(index, body, outputs)?;
            }
        }
        if let SetExpr::Select(select) = body
            && select.distinct == Some(Distinct::Distinct)
        {
            use_alias(term, select);
        }
        sort_by_meaning(term, kind);
    }
    // These must stay the same as the first terms.
    if let SetExpr::Select(select) = body
        && let Some(Distinct::On(keys)) = &mut select.distinct
    {
        for key in keys {
            let kind = types.of(key);
            sort_by_meaning(key, kind);
        }
    }
    Ok(())
}

/// Whether the query has a function whose result may depend on the order of its input.
pub fn uses_row_order(tokens: &[TokenWithSpan]) -> bool {
    let functions =
        ["array_agg", "string_agg", "first_value", "last_value", "row_number", "lag", "lead"];
    tokens.iter().any(|token| functions.iter().any(|function| is_word(token, function)))
}

/// DataFusion drops the order of a subquery. An offset keeps it for the query's result. Only a limit
/// keeps it for a function, but that also keeps outer conditions from narrowing the scan.
pub fn keep_order(query: &mut Query, uses_row_order: bool) {
    if query.order_by.is_none() || query.limit_clause.is_some() {
        return;
    }
    let (limit, offset) = if uses_row_order {
        (Some(ast::number(i64::MAX)), None)
    } else {
        (None, Some(Offset { value: ast::number(0), rows: OffsetRows::None }))
    };
    query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
}

/// The index that `ORDER BY 2` means.
fn position(term: &Expr) -> Option<usize> {
    let Some(Literal::Number(digits)) = Literal::of(term) else { return None };
    digits.parse::<usize>().ok()?.checked_sub(1)
}

/// A name for a column of the result. It gets an alias if it has none.
fn column_at(
    index: usize,
    body: &mut SetExpr,
    outputs: &[NamedColumn],
) -> Result<Expr, QueryError> {
    let no_name =
        || QueryError::new(format!("ORDER BY {} needs the column's name here", index + 1));
    let select = first_select(body).ok_or_else(no_name)?;
    let is_single = |item: &SelectItem| {
        matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. })
    };
    let is_before_wildcards = select.projection.iter().take(index + 1).all(is_single);
    let has_joins = select.from.len() > 1 || select.from.iter().any(|from| !from.joins.is_empty());
    let name = &outputs[index].0;
    let is_unique =
        !name.is_empty() && outputs.iter().filter(|(other, _)| other == name).count() == 1;
    if is_unique && (is_before_wildcards || !has_joins) {
        return Ok(Expr::Identifier(ast::quoted(name)));
    }
    match select.projection.get_mut(index) {
        Some(item) if is_before_wildcards => {
            if let SelectItem::UnnamedExpr(expr) = item {
                *item = SelectItem::ExprWithAlias {
                    alias: ast::quoted(&format!("column{}", index + 1)),
                    expr: ast::take(expr),
                };
            }
            let SelectItem::ExprWithAlias { alias, .. } = item else { return Err(no_name()) };
            Ok(Expr::Identifier(alias.clone()))
        }
        _ => Err(no_name()),
    }
}

fn first_select(body: &mut SetExpr) -> Option<&mut Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::SetOperation { left, .. } => first_select(left),
        SetExpr::Query(inner) => first_select(&mut inner.body),
        _ => None,
    }
}

/// After `DISTINCT`, DataFusion can sort by an expression only through its alias.
fn use_alias(term: &mut Expr, select: &Select) {
    for item in &select.projection {
        if let SelectItem::ExprWithAlias { expr, alias } = item
            && expr == term
        {
            *term = Expr::Identifier(alias.clone());
            return;
        }
    }
}
