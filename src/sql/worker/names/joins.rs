//! Resolves `USING` and `NATURAL`. DataFusion takes a key of theirs from one table, even in the rows
//! that an outer join has from the other alone.

use datafusion::sql::sqlparser::ast::{Ident, JoinConstraint, JoinOperator, ObjectName};

use super::scope::{JoinKey, Scope, find_by_name};
use super::table_names::dotted_name;
use crate::sql::QueryError;
use crate::sql::worker::ast;

#[derive(Clone, Copy, PartialEq)]
enum KeptRows {
    Matching,
    Left,
    Right,
    Both,
}

/// The scope's last source is the one that is joined.
pub fn resolve_keys(operator: &mut JoinOperator, scope: &mut Scope) -> Result<(), QueryError> {
    let (constraint, kept) = match operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) => (on, KeptRows::Matching),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (on, KeptRows::Left),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (on, KeptRows::Right),
        JoinOperator::FullOuter(on) => (on, KeptRows::Both),
        _ => return Ok(()),
    };
    if *constraint == JoinConstraint::Natural {
        let Some(names) = shared_names(scope)? else { return Ok(()) };
        *constraint = JoinConstraint::Using(names);
    }
    let JoinConstraint::Using(names) = constraint else { return Ok(()) };
    for name in names {
        let mut written = [dotted_name(name)];
        if scope.resolve(&mut written)?.is_some() {
            add_key(&written[0].value, kept, scope)?;
            *name = Vec::from(written).into();
        }
    }
    Ok(())
}

/// `None` if the columns of a source are not known.
fn shared_names(scope: &Scope) -> Result<Option<Vec<ObjectName>>, QueryError> {
    let Some((right, left)) = scope.sources.split_last() else { return Ok(None) };
    if scope.sources.iter().any(|source| source.columns.is_empty()) {
        return Ok(None);
    }
    let mut names = Vec::new();
    for (name, _) in right.columns.iter().filter(|(name, _)| !name.is_empty()) {
        let columns = left.iter().flat_map(|source| &source.columns);
        if find_by_name(&Ident::new(name), columns, |(name, _)| Some(name))?.is_some() {
            names.push(vec![ast::quoted(name)].into());
        }
    }
    if names.is_empty() {
        return Err(QueryError::new(
            "the tables of a NATURAL join share no column; use CROSS JOIN",
        ));
    }
    Ok(Some(names))
}

fn add_key(name: &str, kept: KeptRows, scope: &mut Scope) -> Result<(), QueryError> {
    let right = scope.sources.len() - 1;
    let Some(left) = scope.sources[..right].iter().position(|source| source.has(name)) else {
        return Ok(());
    };
    let earlier = scope
        .join_keys
        .iter()
        .position(|key| key.name == name)
        .map(|at| scope.join_keys.remove(at));
    let values = scope.sources[left].qualified(name).zip(scope.sources[right].qualified(name));
    let is_outer = matches!(kept, KeptRows::Right | KeptRows::Both);
    if earlier.as_ref().is_some_and(|key| key.is_outer) {
        return Err(QueryError::new(format!(
            "after a RIGHT or FULL join on \"{name}\", the next join needs ON in place of USING"
        )));
    }
    let Some((left_value, right_value)) = values else {
        if kept == KeptRows::Matching {
            return Ok(());
        }
        return Err(QueryError::new("an outer join with USING needs an alias for each subquery"));
    };
    let value = match kept {
        KeptRows::Matching | KeptRows::Left => left_value,
        KeptRows::Right => right_value,
        KeptRows::Both => ast::call("coalesce", [left_value, right_value]),
    };
    let mut sources = earlier.map_or_else(|| vec![left], |key| key.sources);
    sources.push(right);
    scope.join_keys.push(JoinKey { name: name.to_owned(), sources, value, is_outer });
    Ok(())
}
