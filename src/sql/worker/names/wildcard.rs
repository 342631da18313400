//! Resolves the columns named in `* EXCEPT`, `* EXCLUDE` and `* REPLACE`.

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Ident, ObjectNamePart, WildcardAdditionalOptions,
};

use super::scope::{NamedColumn, find_by_name};
use crate::spelling::nearest;
use crate::sql::QueryError;

/// Normalizes the spelling of the names. An unknown name is an error, because DataFusion would
/// silently ignore a replacement for it.
pub fn normalize(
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
