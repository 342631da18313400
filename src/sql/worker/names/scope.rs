//! The names that one `SELECT` can see, and how a written name is matched against them.

use datafusion::sql::sqlparser::ast::{Expr, Ident};

use crate::event::schema::Type;
use crate::spelling;
use crate::sql::QueryError;
use crate::sql::table::PSEUDO_COLUMNS;
use crate::sql::worker::ast;

/// A column's name, which is empty if it has none, and its type if known.
pub type NamedColumn<'t> = (String, Option<&'t Type>);

#[derive(Clone, Default)]
pub struct Source<'t> {
    pub name: Option<String>,
    pub columns: Vec<NamedColumn<'t>>,
    /// The names of those that `*` leaves out.
    pub hidden: Vec<String>,
}

#[derive(Default)]
pub struct Scope<'t> {
    pub sources: Vec<Source<'t>>,
    /// The columns of the select list. They are set only for the clauses that may refer to them.
    pub outputs: Vec<NamedColumn<'t>>,
    pub join_keys: Vec<JoinKey>,
    /// Above 0 inside an aggregate and in `GROUP BY`, where a column comes before an alias.
    pub input_preferences: usize,
    /// Whether it uses a column of an outer query.
    pub is_correlated: bool,
    pub has_aggregate: bool,
}

/// A column that `USING` has made one out of several.
pub struct JoinKey {
    pub name: String,
    /// The indexes of the sources that have it.
    pub sources: Vec<usize>,
    pub value: Expr,
    /// Whether the first source lacks it in some rows.
    pub is_outer: bool,
}

impl Source<'_> {
    pub fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|(name, _)| name == column)
    }

    pub fn qualified(&self, column: &str) -> Option<Expr> {
        Some(Expr::CompoundIdentifier(vec![ast::quoted(self.name.as_ref()?), ast::quoted(column)]))
    }
}

#[derive(Default)]
pub struct ResolvedColumn<'t> {
    /// How many segments of the path name the column: 2 with a table qualifier, otherwise 1.
    pub length: usize,
    pub kind: Option<&'t Type>,
    pub is_pseudo_column: bool,
    pub replacement: Option<Expr>,
}

/// Finds the item with exactly that name, or else the only one that differs just in case.
pub fn find_by_name<'a, T>(
    written: &Ident,
    items: impl Iterator<Item = &'a T> + Clone,
    name: impl Fn(&T) -> Option<&str>,
) -> Result<Option<&'a T>, QueryError> {
    if let Some(exact) = items.clone().find(|item| name(item) == Some(&written.value)) {
        return Ok(Some(exact));
    }
    let lower = written.value.to_lowercase();
    let mut matches =
        items.filter(|item| name(item).is_some_and(|name| name.to_lowercase() == lower));
    let Some(first) = matches.next() else { return Ok(None) };
    match matches.find(|other| name(other) != name(first)) {
        None => Ok(Some(first)),
        Some(other) => {
            let [first, other] = [first, other].map(|item| name(item).unwrap_or_default());
            Err(QueryError::at(
                written.span,
                format!(
                    "\"{}\" could mean \"{first}\" or \"{other}\"; write it exactly",
                    written.value
                ),
            ))
        }
    }
}

pub fn no_member(written: &Ident, members: &[(String, Type)]) -> QueryError {
    let hint = spelling::hint(&written.value, members.iter().map(|(name, _)| &**name));
    QueryError::at(written.span, format!("there is no member \"{}\"{hint}", written.value))
}

impl<'t> Scope<'t> {
    /// Normalizes the spelling of the start of a path, up to and including its column.
    pub fn resolve(&self, path: &mut [Ident]) -> Result<Option<ResolvedColumn<'t>>, QueryError> {
        if let [qualifier, name, ..] = path
            && let Some(source) = self.source(qualifier)?
            && let Some(found) = column(name, source.columns.iter())?
        {
            if let Some(source_name) = &source.name {
                qualifier.value.clone_from(source_name);
            }
            return Ok(Some(ResolvedColumn { length: 2, ..found }));
        }
        // In `size.value AS size`, a later `size.value` still means the column.
        let outputs = if path.len() == 1 { self.outputs.iter() } else { [].iter() };
        let Some(name) = path.first_mut() else { return Ok(None) };
        let alias = |name: &Ident| {
            let (_, kind) = outputs.clone().find(|(output, _)| *output == name.value)?;
            let found = ResolvedColumn { length: 1, kind: *kind, ..ResolvedColumn::default() };
            (self.input_preferences == 0).then_some(found)
        };
        if let Some(found) = alias(name) {
            return Ok(Some(found));
        }
        let inputs = self.sources.iter().flat_map(|source| &source.columns);
        let Some(found) = column(name, inputs)? else { return column(name, outputs) };
        // The name is now spelled as the column is, and so perhaps as an alias.
        Ok(alias(name)
            .or_else(|| Some(ResolvedColumn { replacement: self.qualified(name), ..found })))
    }

    /// What to write for a column whose name alone would give DataFusion another one.
    fn qualified(&self, name: &Ident) -> Option<Expr> {
        if let Some(key) = self.join_keys.iter().find(|key| key.name == name.value) {
            return Some(key.value.clone());
        }
        let mut holders = self.sources.iter().filter(|source| source.has(&name.value));
        let (Some(source), None) = (holders.next(), holders.next()) else { return None };
        let is_shadowed = self.outputs.iter().any(|(output, _)| *output == name.value);
        if is_shadowed { source.qualified(&name.value) } else { None }
    }

    pub fn source(&self, written: &Ident) -> Result<Option<&Source<'t>>, QueryError> {
        find_by_name(written, self.sources.iter(), |source| source.name.as_deref())
    }
}

fn column<'a, 't: 'a>(
    written: &mut Ident,
    mut columns: impl Iterator<Item = &'a NamedColumn<'t>> + Clone,
) -> Result<Option<ResolvedColumn<'t>>, QueryError> {
    let pseudo =
        PSEUDO_COLUMNS.iter().find(|(pseudo, _)| pseudo.eq_ignore_ascii_case(&written.value));
    let (found, is_pseudo_column) =
        match (find_by_name(written, columns.clone(), |(name, _)| Some(name))?, pseudo) {
            (None, Some((_, real))) => (columns.find(|(name, _)| name == real), true),
            (found, _) => (found, false),
        };
    let Some((name, kind)) = found else { return Ok(None) };
    written.value.clone_from(name);
    // Quote it, so that DataFusion treats it as a name even if it is a keyword.
    written.quote_style = Some('"');
    Ok(Some(ResolvedColumn { length: 1, kind: *kind, is_pseudo_column, replacement: None }))
}
