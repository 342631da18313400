//! Leaves hidden columns out of `*`, and resolves the columns named in `* EXCEPT`, `* EXCLUDE` and `* REPLACE`.

use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, ExcludeSelectItem, Ident, ObjectNamePart, ReplaceSelectElement,
    ReplaceSelectItem, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::scope::{NamedColumn, Scope, Source, find_by_name};
use super::table_names::dotted_name;
use crate::spelling;
use crate::sql::QueryError;
use crate::sql::worker::ast;
use crate::sql::worker::typed::operand::Types;

/// The columns that a wildcard over these sources stands for, before its own options.
pub fn expand<'t>(
    options: &mut WildcardAdditionalOptions,
    sources: &[Source<'t>],
    types: &Types<'t>,
) -> Result<Vec<NamedColumn<'t>>, QueryError> {
    let mut columns: Vec<_> = sources.iter().flat_map(|source| source.columns.clone()).collect();
    normalize(options, &columns)?;
    for name in sources.iter().flat_map(|source| &source.hidden) {
        leave_out(options, name);
    }
    let left_out = left_out(options);
    columns.retain(|(name, _)| left_out.iter().all(|other| other.value != *name));
    for item in options.opt_replace.iter().flat_map(|replace| &replace.items) {
        let replaced = columns.iter_mut().filter(|(name, _)| *name == item.column_name.value);
        replaced.for_each(|(_, kind)| *kind = types.of(&item.expr));
    }
    Ok(columns)
}

/// A wildcard for each source, in which a key of `USING` appears once and has its right value.
pub fn for_each_source(
    options: &WildcardAdditionalOptions,
    scope: &Scope,
) -> Option<Vec<SelectItem>> {
    let item = |(index, source): (usize, &Source)| {
        let mut own = WildcardAdditionalOptions::default();
        left_out(options)
            .iter()
            .filter(|name| source.has(&name.value))
            .for_each(|name| leave_out(&mut own, &name.value));
        let mut replaced: Vec<_> =
            options.opt_replace.iter().flat_map(|replace| replace.items.clone()).collect();
        replaced.retain(|item| source.has(&item.column_name.value));
        for key in &scope.join_keys {
            if key.sources[1..].contains(&index) {
                leave_out(&mut own, &key.name);
            } else if key.sources[0] == index && key.is_outer {
                let column_name = ast::quoted(&key.name);
                replaced.push(Box::new(ReplaceSelectElement {
                    expr: key.value.clone(),
                    column_name,
                    as_keyword: true,
                }));
            }
        }
        if !replaced.is_empty() {
            own.opt_replace = Some(ReplaceSelectItem { items: replaced });
        }
        let name = vec![ast::quoted(source.name.as_ref()?)].into();
        Some(SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), own))
    };
    scope.sources.iter().enumerate().map(item).collect()
}

fn left_out(options: &WildcardAdditionalOptions) -> Vec<Ident> {
    let mut names = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![dotted_name(name)],
        Some(ExcludeSelectItem::Multiple(names)) => names.iter().map(dotted_name).collect(),
        None => Vec::new(),
    };
    if let Some(except) = &options.opt_except {
        names.push(except.first_element.clone());
        names.extend_from_slice(&except.additional_elements);
    }
    names
}

/// DataFusion takes either list, and no name twice.
fn leave_out(options: &mut WildcardAdditionalOptions, name: &str) {
    let mut names = left_out(options);
    options.opt_exclude = None;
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
                let hint = spelling::hint(&written.value, columns.iter().map(|(name, _)| &**name));
                let problem = format!("there is no column \"{}\"{hint}", written.value);
                return Err(QueryError::at(written.span, problem));
            }
        }
        Ok(())
    })
}
