//! Resolves columns and the paths into them.

use std::mem::take;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, SelectItem, SelectItemQualifiedWildcardKind, Value,
};

use super::scope::{Found, Named, Scope, Source, member};
use super::sources::whole_name;
use super::{Resolver, wildcard};
use crate::event::schema::Type;
use crate::sql::Mistake;
use crate::sql::table::TIMESTAMP;
use crate::sql::worker::labels::bare_name;
use crate::sql::worker::statement;

impl<'t> Resolver<'t> {
    /// Respells a dotted path, and returns what it leads to.
    pub(super) fn resolve(&mut self, path: &mut [&mut Ident]) -> Result<Found<'t>, Mistake> {
        let mut scopes = self.scopes.iter().rev();
        let Some(mut found) =
            scopes.find_map(|scope| scope.resolve(path).transpose()).transpose()?
        else {
            return Ok(Found::default());
        };
        self.needs_aliases |= found.length > 1;
        for name in &mut path[found.length..] {
            found.kind = member(found.kind, name)?;
        }
        Ok(found)
    }

    pub(super) fn resolve_expr(&mut self, expr: &mut Expr) -> Result<(), Mistake> {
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
        while let (false, [AccessExpr::Dot(Expr::Identifier(_)), ..]) = (path.is_empty(), &*rest) {
            if let Some(AccessExpr::Dot(Expr::Identifier(name))) = rest.split_off_first_mut() {
                path.push(name);
            }
        }
        let Found { mut kind, is_pseudo, .. } = self.resolve(&mut path)?;
        self.resolved.extend(path.iter().map(|name| (name.span, kind)));
        let is_row_time = is_pseudo && path.last().is_some_and(|name| name.value == TIMESTAMP);
        for access in rest {
            kind = match (&mut *access, kind) {
                (AccessExpr::Dot(Expr::Identifier(name)), _) => {
                    let kind = member(kind, name)?;
                    // After a subscript, DataFusion takes a member's name as a string only.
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
            let stamp = statement::take(expr).into();
            *expr = Expr::Cast {
                kind: CastKind::Cast,
                expr: stamp,
                data_type: DataType::BigInt(None),
                array: false,
                format: None,
            };
        }
        Ok(())
    }

    /// Of a path, or of `unnest` of one.
    fn type_of(&self, expr: &Expr) -> Option<&'t Type> {
        let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expr
        else {
            return *self.resolved.get(&bare_name(expr)?.span)?;
        };
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(array))] = &*list.args else { return None };
        match self.type_of(array)? {
            Type::Array(element) if name.to_string().eq_ignore_ascii_case("unnest") => {
                Some(element)
            }
            _ => None,
        }
    }

    pub(super) fn outputs_of(
        &mut self,
        items: &mut [SelectItem],
        scope: &Scope<'t>,
    ) -> Result<Vec<Named<'t>>, Mistake> {
        let mut outputs = Vec::new();
        for item in items {
            let kind = |expr: &Expr| self.type_of(expr);
            match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push((alias.value.clone(), kind(expr)))
                }
                SelectItem::UnnamedExpr(expr) => {
                    outputs.extend(bare_name(expr).map(|name| (name.value.clone(), kind(expr))))
                }
                SelectItem::Wildcard(options) => {
                    let columns: Vec<_> =
                        scope.sources.iter().flat_map(|source| source.columns.clone()).collect();
                    wildcard::respell(options, &columns)?;
                    outputs.extend(columns);
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => {
                    let typed = whole_name(name);
                    let Some(Source { name: Some(own), columns }) = scope.source(&typed)? else {
                        let advice = "to spread a struct's members, use unnest";
                        return Err(Mistake::at(
                            typed.span,
                            format!("\"{}\" is no table here; {advice}", typed.value),
                        ));
                    };
                    *name = vec![Ident::with_quote('"', own)].into();
                    wildcard::respell(options, columns)?;
                    outputs.extend(columns.clone());
                    self.needs_aliases = true;
                }
                _ => {}
            }
        }
        Ok(outputs)
    }
}
