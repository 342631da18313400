//! The columns of a select list.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetQuantifier, visit_expressions,
};

use super::scope::{NamedColumn, Scope, Source};
use super::table_names::dotted_name;
use super::{Resolver, wildcard};
use crate::sql::QueryError;
use crate::sql::worker::ast;
use crate::sql::worker::column_names::last_ident;
use crate::sql::worker::functions;
use crate::sql::worker::typed::either;

/// The name that each unnamed item should keep if it is rewritten.
pub fn written_names(items: &[SelectItem]) -> Vec<Option<String>> {
    let name = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) => Some(expr.to_string()),
        _ => None,
    };
    items.iter().map(name).collect()
}

/// Keeps weir's own functions out of the names that an outer `SELECT *` shows.
pub fn keep_written_names(items: &mut [SelectItem], names: Vec<Option<String>>) {
    for (item, name) in items.iter_mut().zip(names) {
        if let (SelectItem::UnnamedExpr(expr), Some(name)) = (&mut *item, name)
            && shows_internal_function(expr)
        {
            *item = SelectItem::ExprWithAlias { expr: ast::take(expr), alias: ast::quoted(&name) };
        }
    }
}

pub fn is_union_by_name(body: &SetExpr) -> bool {
    use SetQuantifier::{AllByName, ByName, DistinctByName};
    matches!(
        body,
        SetExpr::SetOperation { set_quantifier: ByName | AllByName | DistinctByName, .. }
    )
}

/// Adds the columns of a later branch of a `UNION`.
pub fn merge<'t>(columns: &mut Vec<NamedColumn<'t>>, later: Vec<NamedColumn<'t>>, by_name: bool) {
    for (position, (name, kind)) in later.into_iter().enumerate() {
        let same = if by_name {
            columns.iter_mut().find(|(other, _)| *other == name)
        } else {
            columns.get_mut(position)
        };
        match same {
            Some((_, merged)) => *merged = either(*merged, kind),
            None => columns.push((name, kind)),
        }
    }
}

fn shows_internal_function(expr: &Expr) -> bool {
    let found = visit_expressions(expr, |part| match part {
        Expr::Function(function) if functions::changes_names(&ast::function_name(function)) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

impl<'t> Resolver<'t> {
    pub(super) fn output_columns(
        &mut self,
        items: &mut [SelectItem],
        scope: &Scope<'t>,
    ) -> Result<Vec<NamedColumn<'t>>, QueryError> {
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push((alias.value.clone(), self.types.of(expr)))
                }
                SelectItem::UnnamedExpr(expr) => {
                    let name = last_ident(expr).map(|name| name.value.clone());
                    outputs.push((name.unwrap_or_default(), self.types.of(expr)));
                }
                SelectItem::Wildcard(options) => {
                    outputs.extend(wildcard::expand(options, &scope.sources, &self.types)?)
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => {
                    let written = dotted_name(name);
                    let Some(source @ Source { name: Some(source_name), .. }) =
                        scope.source(&written)?
                    else {
                        let advice = "to spread a struct's members, use unnest";
                        return Err(QueryError::at(
                            written.span,
                            format!("\"{}\" is no table here; {advice}", written.value),
                        ));
                    };
                    *name = vec![ast::quoted(source_name)].into();
                    outputs.extend(wildcard::expand(
                        options,
                        std::slice::from_ref(source),
                        &self.types,
                    )?);
                    self.needs_aliases = true;
                }
                _ => {}
            }
        }
        Ok(outputs)
    }
}

/// Makes the select list show each key of `USING` once, under its name and with its right value.
pub fn show_join_keys(items: &mut Vec<SelectItem>, scope: &Scope) {
    if scope.join_keys.is_empty() {
        return;
    }
    for mut item in std::mem::take(items) {
        let expanded = match &mut item {
            SelectItem::Wildcard(options) => wildcard::for_each_source(options, scope),
            SelectItem::UnnamedExpr(expr) => {
                let key = scope.join_keys.iter().find(|key| key.is_outer && key.value == *expr);
                key.map(|key| {
                    vec![SelectItem::ExprWithAlias {
                        expr: ast::take(expr),
                        alias: ast::quoted(&key.name),
                    }]
                })
            }
            _ => None,
        };
        items.extend(expanded.unwrap_or_else(|| vec![item]));
    }
}
