//! Resolves columns and the paths into them.

use std::mem::take;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, SelectItem, SelectItemQualifiedWildcardKind, Value,
};

use super::scope::{NamedColumn, ResolvedColumn, Scope, Source, resolve_field};
use super::table_names::dotted_name;
use super::{Resolver, wildcard};
use crate::event::schema::Type;
use crate::sql::QueryError;
use crate::sql::table::TIMESTAMP;
use crate::sql::worker::column_names::last_ident;
use crate::sql::worker::statement;

impl<'t> Resolver<'t> {
    /// Normalizes the spelling of a dotted path, and returns what it refers to.
    pub(super) fn resolve(
        &mut self,
        path: &mut [&mut Ident],
    ) -> Result<ResolvedColumn<'t>, QueryError> {
        let mut scopes = self.scopes.iter().rev();
        let Some(mut found) =
            scopes.find_map(|scope| scope.resolve(path).transpose()).transpose()?
        else {
            return Ok(ResolvedColumn::default());
        };
        self.needs_aliases |= found.length > 1;
        for name in &mut path[found.length..] {
            found.kind = resolve_field(found.kind, name)?;
        }
        Ok(found)
    }

    pub(super) fn resolve_expr(&mut self, expr: &mut Expr) -> Result<(), QueryError> {
        if let Expr::CompoundIdentifier(path) = expr
            && let Some(rewritten) = self.with_dotted_names(path)
        {
            *expr = rewritten;
        }
        let (mut path, mut rest): (Vec<&mut Ident>, &mut [AccessExpr]) = match expr {
            Expr::Identifier(name) => (vec![name], &mut []),
            Expr::CompoundIdentifier(names) => (names.iter_mut().collect(), &mut []),
            Expr::CompoundFieldAccess { root, access_chain } => match &mut **root {
                Expr::Identifier(name) => (vec![name], access_chain),
                _ => (Vec::new(), access_chain),
            },
            _ => return Ok(()),
        };
        if path.first().is_some_and(|name| self.resolved.contains_key(&name.span)) {
            return Ok(());
        }
        while !path.is_empty() && matches!(rest.first(), Some(AccessExpr::Dot(Expr::Identifier(_))))
        {
            if let Some(AccessExpr::Dot(Expr::Identifier(name))) = rest.split_off_first_mut() {
                path.push(name);
            }
        }
        let ResolvedColumn { mut kind, is_pseudo_column, .. } = self.resolve(&mut path)?;
        self.resolved.extend(path.iter().map(|name| (name.span, kind)));
        let is_row_time =
            is_pseudo_column && path.last().is_some_and(|name| name.value == TIMESTAMP);
        for access in rest {
            kind = match (&mut *access, kind) {
                (AccessExpr::Dot(Expr::Identifier(name)), _) => {
                    let kind = resolve_field(kind, name)?;
                    // After a subscript, DataFusion accepts a field name only as a string.
                    let name =
                        Value::SingleQuotedString(take(&mut name.value)).with_span(name.span);
                    *access = AccessExpr::Dot(Expr::Value(name));
                    kind
                }
                (AccessExpr::Subscript(_), Some(Type::Array(element))) => Some(element),
                _ => None,
            };
        }
        if is_row_time {
            let timestamp = statement::take(expr).into();
            *expr = Expr::Cast {
                kind: CastKind::Cast,
                expr: timestamp,
                data_type: DataType::BigInt(None),
                array: false,
                format: None,
            };
        }
        Ok(())
    }

    /// Returns the type of a path, or of `unnest` applied to a path.
    fn type_of(&self, expr: &Expr) -> Option<&'t Type> {
        let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expr
        else {
            return *self.resolved.get(&last_ident(expr)?.span)?;
        };
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(array))] = &*list.args else { return None };
        match self.type_of(array)? {
            Type::Array(element) if name.to_string().eq_ignore_ascii_case("unnest") => {
                Some(element)
            }
            _ => None,
        }
    }

    pub(super) fn output_columns(
        &mut self,
        items: &mut [SelectItem],
        scope: &Scope<'t>,
    ) -> Result<Vec<NamedColumn<'t>>, QueryError> {
        let mut outputs = Vec::new();
        for item in items {
            let kind = |expr: &Expr| self.type_of(expr);
            match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push((alias.value.clone(), kind(expr)))
                }
                SelectItem::UnnamedExpr(expr) => {
                    outputs.extend(last_ident(expr).map(|name| (name.value.clone(), kind(expr))))
                }
                SelectItem::Wildcard(options) => {
                    outputs.extend(wildcard::expand(options, &scope.sources)?);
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
                    *name = vec![Ident::with_quote('"', source_name)].into();
                    outputs.extend(wildcard::expand(options, std::slice::from_ref(source))?);
                    self.needs_aliases = true;
                }
                _ => {}
            }
        }
        Ok(outputs)
    }
}
