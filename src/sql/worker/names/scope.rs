//! The names that one `SELECT` can see, and how a written name is matched against them.

use datafusion::sql::sqlparser::ast::Ident;

use crate::event::schema::Type;
use crate::spelling::nearest;
use crate::sql::QueryError;
use crate::sql::table::PSEUDO_COLUMNS;

/// A column's name, and its type if known. The type is used to resolve nested fields.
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
}

#[derive(Clone, Copy, Default)]
pub struct ResolvedColumn<'t> {
    /// How many segments of the path name the column: 2 with a table qualifier, otherwise 1.
    pub length: usize,
    pub kind: Option<&'t Type>,
    pub is_pseudo_column: bool,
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

/// Normalizes the spelling of a struct field, and returns its type.
pub fn resolve_field<'t>(
    kind: Option<&'t Type>,
    written: &mut Ident,
) -> Result<Option<&'t Type>, QueryError> {
    let fields = match kind {
        Some(Type::Struct(fields)) => fields,
        Some(Type::Array(_)) => {
            let advice = "pick an element first, as in list[1].name, or use unnest";
            return Err(QueryError::at(
                written.span,
                format!("\"{}\" follows an array; {advice}", written.value),
            ));
        }
        Some(other) => {
            return Err(QueryError::at(
                written.span,
                format!("\"{}\" follows a {other}, which has no members", written.value),
            ));
        }
        None => return Ok(None),
    };
    let Some((name, kind)) = find_by_name(written, fields.iter(), |(name, _)| Some(name))? else {
        let nearest = nearest(&written.value, fields.iter().map(|(name, _)| &**name));
        return Err(QueryError::at(
            written.span,
            format!("there is no member \"{}\"; did you mean \"{nearest}\"?", written.value),
        ));
    };
    written.value.clone_from(name);
    written.quote_style = Some('"');
    Ok(Some(kind))
}

impl<'t> Scope<'t> {
    /// Normalizes the spelling of the start of a path, up to and including its column.
    pub fn resolve(
        &self,
        path: &mut [&mut Ident],
    ) -> Result<Option<ResolvedColumn<'t>>, QueryError> {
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
        if let Some((_, kind)) = outputs.clone().find(|(output, _)| *output == name.value) {
            return Ok(Some(ResolvedColumn { length: 1, kind: *kind, is_pseudo_column: false }));
        }
        let inputs = self.sources.iter().flat_map(|source| &source.columns);
        match column(name, inputs)? {
            Some(found) => Ok(Some(found)),
            None => column(name, outputs),
        }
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
    Ok(Some(ResolvedColumn { length: 1, kind: *kind, is_pseudo_column }))
}
