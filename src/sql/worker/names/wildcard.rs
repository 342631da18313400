//! Leaves hidden columns out of `*`, and resolves the columns named in `* EXCEPT`, `* EXCLUDE` and `* REPLACE`.

use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, ExcludeSelectItem, Ident, ObjectNamePart, WildcardAdditionalOptions,
};

use super::scope::{NamedColumn, Source, find_by_name};
use super::table_names::dotted_name;
use crate::spelling::nearest;
use crate::sql::QueryError;

/// The columns that a wildcard over these sources stands for, before its own options.
pub fn expand<'t>(
    options: &mut WildcardAdditionalOptions,
    sources: &[Source<'t>],
) -> Result<Vec<NamedColumn<'t>>, QueryError> {
    let mut columns: Vec<_> = sources.iter().flat_map(|source| source.columns.clone()).collect();
    normalize(options, &columns)?;
    for name in sources.iter().flat_map(|source| &source.hidden) {
        columns.retain(|(other, _)| other != name);
        leave_out(options, name);
    }
    Ok(columns)
}

/// DataFusion takes either list, and no name twice.
fn leave_out(options: &mut WildcardAdditionalOptions, name: &str) {
    let mut names = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![dotted_name(&name)],
        Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(dotted_name).collect(),
        None => Vec::new(),
    };
    if let Some(except) = options.opt_except.take() {
        names.push(except.first_element);
        names.extend(except.additional_elements);
    }
    names.retain(|other| other.value != name);
    let first_element = Ident::with_quote('"', name);
    options.opt_except = Some(ExceptSelectItem { first_element, additional_elements: names });
}

/// Normalizes the spelling of the names. An unknown name is an error, because DataFusion would
/// silently ignore a replacement for it.
fn normalize(
    options: &mut WildcardAdditionalOptions,
    columns: &[NamedColumn],
) -> Result<(), QueryError> {
    let excluded = match &mut options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_mut(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &mut [],
    };
    let excluded = excluded.iter_mut().flat_map(|name| &mut name.0).filter_map(|part| match part {
        ObjectNamePart::Identifier(name) => Some(name),
        ObjectNamePart::Function(_) => None,
    });
    let excepted = options.opt_except.iter_mut().flat_map(|except| {
        std::iter::once(&mut except.first_element).chain(&mut except.additional_elements)
    });
    let replaced = options
        .opt_replace
        .iter_mut()
        .flat_map(|replace| &mut replace.items)
        .map(|item| &mut item.column_name);
    excluded.chain(excepted).chain(replaced).try_for_each(|written: &mut Ident| {
        match find_by_name(written, columns.iter(), |(name, _)| Some(name))? {
            Some((name, _)) => written.value.clone_from(name),
            None if columns.is_empty() => {}
            None => {
                let nearest = nearest(&written.value, columns.iter().map(|(name, _)| &**name));
                return Err(QueryError::at(
                    written.span,
                    format!(
                        "there is no column \"{}\"; did you mean \"{nearest}\"?",
                        written.value
                    ),
                ));
            }
        }
        Ok(())
    })
}
