//! The columns that `* EXCEPT`, `* EXCLUDE` and `* REPLACE` name.

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Ident, ObjectNamePart, WildcardAdditionalOptions,
};

use super::scope::{Named, pick};
use crate::spelling::nearest;
use crate::sql::Mistake;

/// DataFusion passes over a replacement for a column that it does not find, so this refuses it.
pub fn respell(options: &mut WildcardAdditionalOptions, columns: &[Named]) -> Result<(), Mistake> {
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
    excluded.chain(excepted).chain(replaced).try_for_each(|typed: &mut Ident| {
        match pick(typed, columns.iter(), |(name, _)| Some(name))? {
            Some((name, _)) => typed.value.clone_from(name),
            None if columns.is_empty() => {}
            None => {
                let nearest = nearest(&typed.value, columns.iter().map(|(name, _)| &**name));
                return Err(Mistake::at(
                    typed.span,
                    format!("there is no column \"{}\"; did you mean \"{nearest}\"?", typed.value),
                ));
            }
        }
        Ok(())
    })
}
