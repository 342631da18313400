//! Resolves columns and the paths into them.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{AccessExpr, DataType, Expr, Ident, Subscript, VisitMut};

use super::scope::{ResolvedColumn, find_by_name, no_member};
use super::{Resolver, to_flow};
use crate::event::schema::{Primitive, Type};
use crate::sql::QueryError;
use crate::sql::table::TIMESTAMP;
use crate::sql::types::{arrow_type, type_name};
use crate::sql::worker::ast::{self, Literal};
use crate::sql::worker::functions::json::EXTRACT_TEXT;
use crate::sql::worker::typed::operand::{ANY_VALUE, Operand, parsed};

/// An expression, and its type if that is known.
pub type Typed<'t> = (Expr, Option<&'t Type>);

pub fn is_path(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::CompoundFieldAccess { .. }
    )
}

impl<'t> Resolver<'t> {
    /// Normalizes the spelling of the column that the names start with.
    pub(super) fn find_column(
        &mut self,
        names: &mut [Ident],
    ) -> Result<Option<ResolvedColumn<'t>>, QueryError> {
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            if let Some(found) = scope.resolve(names)? {
                self.needs_aliases |= found.length > 1;
                self.outer_columns_seen += usize::from(depth + 1 < self.scopes.len());
                // The scopes inside it now depend on it.
                self.scopes[depth + 1..].iter_mut().for_each(|inner| inner.is_correlated = true);
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub(super) fn resolve_path(&mut self, path: Expr) -> ControlFlow<QueryError, Typed<'t>> {
        let (root, chain) = match path {
            Expr::CompoundFieldAccess { root, access_chain } => (*root, access_chain),
            root => (root, Vec::new()),
        };
        let mut chain = chain.into_iter().peekable();
        let mut leading_names = |mut names: Vec<Ident>| {
            while let Some(AccessExpr::Dot(Expr::Identifier(name))) =
                chain.next_if(|access| matches!(access, AccessExpr::Dot(Expr::Identifier(_))))
            {
                names.push(name);
            }
            names
        };
        let mut typed = match root {
            Expr::Identifier(name) => to_flow(self.resolve_names(leading_names(vec![name])))?,
            Expr::CompoundIdentifier(names) => to_flow(self.resolve_names(leading_names(names)))?,
            mut root => {
                root.visit(self)?;
                let kind = self.types.of(&root);
                (root, kind)
            }
        };
        for access in chain {
            typed = match access {
                AccessExpr::Dot(Expr::Identifier(name)) => to_flow(member(typed, &name))?,
                AccessExpr::Subscript(mut subscript) => {
                    subscript.visit(self)?;
                    to_flow(element(typed, subscript))?
                }
                other => (append(typed.0, other), None),
            };
        }
        ControlFlow::Continue(typed)
    }

    fn resolve_names(&mut self, names: Vec<Ident>) -> Result<Typed<'t>, QueryError> {
        if let Some(typed) = self.with_dotted_names(&names) {
            return Ok(typed);
        }
        Ok(self.resolve_spelling(names.clone())?.unwrap_or_else(|| (path_expr(names), None)))
    }

    /// `None` if there is no such column.
    pub(super) fn resolve_spelling(
        &mut self,
        mut names: Vec<Ident>,
    ) -> Result<Option<Typed<'t>>, QueryError> {
        let Some(found) = self.find_column(&mut names)? else { return Ok(None) };
        let members = names.split_off(found.length);
        let is_row_time =
            found.is_pseudo_column && names.last().is_some_and(|name| name.value == TIMESTAMP);
        let mut column = found.replacement.unwrap_or_else(|| path_expr(names));
        if is_row_time {
            column = ast::cast(column, DataType::BigInt(None));
        }
        members.iter().try_fold((column, found.kind), member).map(Some)
    }
}

fn path_expr(path: Vec<Ident>) -> Expr {
    match <[Ident; 1]>::try_from(path) {
        Ok([name]) => Expr::Identifier(name),
        Err(path) => Expr::CompoundIdentifier(path),
    }
}

fn append(mut base: Expr, access: AccessExpr) -> Expr {
    if let Expr::CompoundFieldAccess { access_chain, .. } = &mut base {
        access_chain.push(access);
        return base;
    }
    Expr::CompoundFieldAccess { root: base.into(), access_chain: vec![access] }
}

fn member<'t>((base, kind): Typed<'t>, written: &Ident) -> Result<Typed<'t>, QueryError> {
    // As a string, the name also works after a subscript and in a correlated subquery.
    let field = |base, name: &str| append(base, AccessExpr::Dot(ast::text(name)));
    let Some(kind) = kind else { return Ok((field(base, &written.value), None)) };
    let found = find_by_name(written, kind.members().iter(), |(name, _)| Some(name))?;
    let advice = match (kind, found) {
        (Type::Struct(_), Some((name, kind))) => return Ok((field(base, name), Some(kind))),
        (Type::Map { value, keys }, _) => {
            let key = find_by_name(written, keys.iter(), |key| Some(key))?;
            return Ok((field(base, key.unwrap_or(&written.value)), Some(value)));
        }
        (Type::Mixed(_), Some((name, kind))) => return Ok(member_of_text(base, name, kind)),
        (Type::Mixed(_), None) if kind.is_unknown() => {
            return Ok(member_of_text(base, &written.value, kind));
        }
        (Type::Mixed(mixture), None) if mixture.is_open() => {
            return Ok(member_of_text(base, &written.value, &ANY_VALUE));
        }
        _ if !kind.members().is_empty() => return Err(no_member(written, kind.members())),
        (Type::Array(_), _) => "pick an element first, as in list[1].name, or use unnest",
        _ if kind.is_strings() => "if its text is JSON, use the operator ->>",
        _ => "it has no members",
    };
    let what = if matches!(kind, Type::Array(_)) {
        "an array".to_owned()
    } else {
        format!("a {}", type_name(&arrow_type(kind)))
    };
    Err(QueryError::at(written.span, format!("\"{}\" follows {what}; {advice}", written.value)))
}

/// It is null where the mixed value is no object.
fn member_of_text<'t>(base: Expr, name: &str, kind: &'t Type) -> Typed<'t> {
    let path = format!("$.{}", serde_json::Value::from(name));
    let text = ast::call(EXTRACT_TEXT.name, [base, ast::text(path)]);
    let is_text = kind.primitive() == Some(Primitive::String);
    (if is_text { text } else { parsed(text, kind) }, Some(kind))
}

fn element<'t>((mut base, kind): Typed<'t>, subscript: Subscript) -> Result<Typed<'t>, QueryError> {
    let Subscript::Index { index } = &subscript else {
        Operand::new(kind, &mut base).read_as_list();
        let kind = kind.filter(|kind| matches!(kind, Type::Array(_)));
        return Ok((append(base, AccessExpr::Subscript(subscript)), kind));
    };
    match Literal::of(index) {
        Some(Literal::Text(name)) => {
            // A map's key in brackets is taken as it is written.
            let Some(Type::Map { value, .. }) = kind else {
                return member((base, kind), &Ident::new(name));
            };
            return Ok((append(base, AccessExpr::Subscript(subscript)), Some(value)));
        }
        Some(Literal::Number(digits)) if digits == "0" && kind.is_some() => {
            return Err(QueryError::new("arrays count from 1, so [0] would always be null"));
        }
        _ => {}
    }
    let kind = Operand::new(kind, &mut base).read_as_list();
    Ok((append(base, AccessExpr::Subscript(subscript)), kind))
}
