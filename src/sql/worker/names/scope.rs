//! The names that one `SELECT` can see, and how a typed name finds its match.

use datafusion::sql::sqlparser::ast::Ident;

use crate::event::schema::Type;
use crate::spelling::nearest;
use crate::sql::Mistake;
use crate::sql::table::{OFFSET, PARTITION, TIMESTAMP};

/// ksqlDB's names for weir's columns.
pub const PSEUDO_COLUMNS: [(&str, &str); 3] =
    [("ROWPARTITION", PARTITION), ("ROWOFFSET", OFFSET), ("ROWTIME", TIMESTAMP)];

/// A column, with its type where that is known and may have members.
pub type Named<'t> = (String, Option<&'t Type>);

#[derive(Clone, Default)]
pub struct Source<'t> {
    pub name: Option<String>,
    pub columns: Vec<Named<'t>>,
}

#[derive(Default)]
pub struct Scope<'t> {
    pub sources: Vec<Source<'t>>,
    /// Filled in for the clauses that may use them.
    pub outputs: Vec<Named<'t>>,
}

#[derive(Clone, Copy, Default)]
pub struct Found<'t> {
    /// How many of the path's names it took to reach the column.
    pub length: usize,
    pub kind: Option<&'t Type>,
    pub is_pseudo: bool,
}

/// The item with exactly that name, or else the only one that differs in case.
pub fn pick<'a, T>(
    typed: &Ident,
    items: impl Iterator<Item = &'a T> + Clone,
    name: impl Fn(&T) -> Option<&str>,
) -> Result<Option<&'a T>, Mistake> {
    if let Some(exact) = items.clone().find(|item| name(item) == Some(&typed.value)) {
        return Ok(Some(exact));
    }
    let lower = typed.value.to_lowercase();
    let mut alike =
        items.filter(|item| name(item).is_some_and(|name| name.to_lowercase() == lower));
    let Some(first) = alike.next() else { return Ok(None) };
    match alike.find(|other| name(other) != name(first)) {
        None => Ok(Some(first)),
        Some(other) => {
            let [first, other] = [first, other].map(|item| name(item).unwrap_or_default());
            Err(Mistake::at(
                typed.span,
                format!(
                    "\"{}\" could mean \"{first}\" or \"{other}\"; write it exactly",
                    typed.value
                ),
            ))
        }
    }
}

/// Respells a member of a struct, and returns its type.
pub fn member<'t>(kind: Option<&'t Type>, typed: &mut Ident) -> Result<Option<&'t Type>, Mistake> {
    let members = match kind {
        Some(Type::Struct(members)) => members,
        Some(Type::Array(_)) => {
            let advice = "pick an element first, as in list[1].name, or use unnest";
            return Err(Mistake::at(
                typed.span,
                format!("\"{}\" follows an array; {advice}", typed.value),
            ));
        }
        Some(other) => {
            return Err(Mistake::at(
                typed.span,
                format!("\"{}\" follows a {other}, which has no members", typed.value),
            ));
        }
        None => return Ok(None),
    };
    let Some((name, kind)) = pick(typed, members.iter(), |(name, _)| Some(name))? else {
        let nearest = nearest(&typed.value, members.iter().map(|(name, _)| &**name));
        return Err(Mistake::at(
            typed.span,
            format!("there is no member \"{}\"; did you mean \"{nearest}\"?", typed.value),
        ));
    };
    (typed.value, typed.quote_style) = (name.clone(), Some('"'));
    Ok(Some(kind))
}

impl<'t> Scope<'t> {
    /// Respells the start of a path, up to its column.
    pub fn resolve(&self, path: &mut [&mut Ident]) -> Result<Option<Found<'t>>, Mistake> {
        if let [qualifier, name, ..] = path
            && let Some(source) = self.source(qualifier)?
            && let Some(found) = column(name, source.columns.iter())?
        {
            source.name.iter().for_each(|name| qualifier.value.clone_from(name));
            return Ok(Some(Found { length: 2, ..found }));
        }
        // In `size.value AS size`, a later `size.value` still means the column.
        let is_alone = path.len() == 1;
        let outputs = self.outputs.iter().filter(|_| is_alone);
        let Some(name) = path.first_mut() else { return Ok(None) };
        if let Some((_, kind)) = outputs.clone().find(|(output, _)| *output == name.value) {
            return Ok(Some(Found { length: 1, kind: *kind, is_pseudo: false }));
        }
        let inputs = self.sources.iter().flat_map(|source| &source.columns);
        column(name, inputs)?.map_or_else(|| column(name, outputs), |found| Ok(Some(found)))
    }

    pub fn source(&self, typed: &Ident) -> Result<Option<&Source<'t>>, Mistake> {
        pick(typed, self.sources.iter(), |source| source.name.as_deref())
    }
}

fn column<'a, 't: 'a>(
    typed: &mut Ident,
    mut columns: impl Iterator<Item = &'a Named<'t>> + Clone,
) -> Result<Option<Found<'t>>, Mistake> {
    let pseudo =
        PSEUDO_COLUMNS.iter().find(|(pseudo, _)| pseudo.eq_ignore_ascii_case(&typed.value));
    let (found, is_pseudo) = match (pick(typed, columns.clone(), |(name, _)| Some(name))?, pseudo) {
        (None, Some((_, real))) => (columns.find(|(name, _)| name == real), true),
        (found, _) => (found, false),
    };
    Ok(found.map(|(name, kind)| {
        typed.value.clone_from(name);
        // So that DataFusion takes it for a name, whatever it spells.
        typed.quote_style = Some('"');
        Found { length: 1, kind: *kind, is_pseudo }
    }))
}
