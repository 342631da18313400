//! Names the result's columns as the query wrote them, and makes the names unique.

use std::ops::ControlFlow;

use datafusion::common::{DFSchema, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, Ident, Query, SelectItem, SetExpr, Statement, visit_expressions_mut,
};

use super::ast;
use super::functions::values::NAMED;
use crate::sql::table::PSEUDO_COLUMNS;

/// The short name and the full name of each item in the select list. `None` is a wildcard.
#[derive(Default)]
pub struct ColumnNames(Vec<Option<(String, String)>>);

/// Returns a column's name, or the last segment of a path into a column.
pub fn last_ident(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(names) => names.last(),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(name) => last_ident(name),
            AccessExpr::Subscript(_) => None,
        },
        _ => None,
    }
}

/// Adds aliases, so that an outer query can refer to `version.identifier` as `identifier`, and to a
/// pseudo column such as `ROWTIME` by that name.
pub fn name_inner_columns(items: &mut [SelectItem]) {
    let names: Vec<_> = items.iter().map(|item| label(item).map(|(short, _)| short)).collect();
    let has_wildcard = names.contains(&None);
    for (item, short_name) in items.iter_mut().zip(&names) {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let Some(name) = last_ident(expr) else { continue };
        let is_pseudo_column =
            PSEUDO_COLUMNS.iter().any(|(pseudo, _)| pseudo.eq_ignore_ascii_case(&name.value));
        let is_path = !matches!(expr, Expr::Identifier(_)) && !has_wildcard;
        let is_same_name = |other: &&Option<String>| {
            other
                .as_ref()
                .zip(short_name.as_ref())
                .is_some_and(|(other, short_name)| other.eq_ignore_ascii_case(short_name))
        };
        if (is_pseudo_column || is_path) && names.iter().filter(is_same_name).count() == 1 {
            *item = SelectItem::ExprWithAlias {
                alias: Ident::with_quote('"', &name.value),
                expr: expr.clone(),
            };
        }
    }
}

/// Whether planning may have failed only because DataFusion gives two expressions the same name. Its
/// names leave out casts and parentheses.
pub fn is_clash(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::SchemaError(error, _) => {
            !matches!(**error, SchemaError::FieldNotFound { .. })
        }
        DataFusionError::Plan(message) => {
            message.contains("unique expression names") || message.contains("SELECT DISTINCT")
        }
        _ => false,
    }
}

/// Makes casts and parentheses part of DataFusion's names.
pub fn tell_apart(statement: &mut Statement) {
    let _ = visit_expressions_mut(statement, |expr| {
        let label = match expr {
            Expr::Cast { kind, data_type, .. } => format!("{kind:?} {data_type}"),
            Expr::Nested(inner) if matches!(**inner, Expr::BinaryOp { .. }) => String::new(),
            _ => return ControlFlow::<()>::Continue(()),
        };
        *expr = ast::call(NAMED.name, [ast::take(expr), ast::text(label)]);
        ControlFlow::Continue(())
    });
}

fn label(item: &SelectItem) -> Option<(String, String)> {
    match item {
        SelectItem::ExprWithAlias { alias, .. } => Some((alias.value.clone(), alias.value.clone())),
        SelectItem::UnnamedExpr(expr) => Some((
            last_ident(expr).map_or_else(|| expr.to_string(), |name| name.value.clone()),
            expr.to_string(),
        )),
        _ => None,
    }
}

impl ColumnNames {
    pub fn of(query: &Query) -> Self {
        let mut body = &*query.body;
        loop {
            body = match body {
                SetExpr::Select(select) => {
                    return Self(select.projection.iter().map(label).collect());
                }
                SetExpr::SetOperation { left, .. } => left,
                SetExpr::Query(inner) => &inner.body,
                _ => return Self::default(),
            };
        }
    }

    /// Returns a unique name for each column of the result.
    pub fn apply(&self, schema: &DFSchema) -> Vec<String> {
        let mut names: Vec<_> = schema
            .columns()
            .into_iter()
            .map(|column| (column.name.clone(), column.flat_name()))
            .collect();
        // A wildcard expands to several columns, so match names from both ends up to the nearest
        // wildcard. An unnested struct also expands, and then the counts differ.
        if self.0.contains(&None) || self.0.len() == names.len() {
            let leading = self.0.iter().map_while(Clone::clone);
            for (name, label) in names.iter_mut().zip(leading) {
                *name = label;
            }
            let trailing = self.0.iter().rev().map_while(Clone::clone);
            for (name, label) in names.iter_mut().rev().zip(trailing) {
                *name = label;
            }
        }
        let mut unique: Vec<String> = Vec::new();
        for (short, full) in &names {
            let base = if names.iter().filter(|(other, _)| other == short).count() > 1 {
                full
            } else {
                short
            };
            let numbered = (2..).map(|number| format!("{base}_{number}"));
            unique.extend(
                std::iter::once(base.clone()).chain(numbered).find(|name| !unique.contains(name)),
            );
        }
        unique
    }
}
