//! Lets `log.level` find a column or a member that is named "log.level".

use datafusion::sql::sqlparser::ast::{DataType, Ident};

use super::Resolver;
use super::paths::Typed;
use crate::sql::worker::ast;
use crate::sql::worker::typed;
use crate::sql::worker::typed::operand::{ANY_VALUE, Operand};

/// A longer path is taken as it is written, since each dot doubles the spellings to try.
const MAX_SEGMENTS: usize = 8;

impl<'t> Resolver<'t> {
    /// If some of the path's dots are part of names, returns an expression with the first value
    /// that any spelling has.
    pub(super) fn with_dotted_names(&mut self, path: &[Ident]) -> Option<Typed<'t>> {
        if !(2..=MAX_SEGMENTS).contains(&path.len())
            || !self.tables.iter().any(|(_, table)| table.has_dotted_names())
        {
            return None;
        }
        let mut found = Vec::new();
        let mut is_only_as_written = true;
        for spelling in spellings(path) {
            let is_as_written = spelling.len() == path.len();
            if let Ok(Some((expr, kind))) = self.resolve_spelling(spelling)
                && (kind.is_some() || is_as_written)
            {
                found.push((expr, kind));
                is_only_as_written &= is_as_written;
            }
        }
        if is_only_as_written {
            return None;
        }
        if found.len() == 1 { found.pop() } else { Some(first_value(found)) }
    }
}

fn first_value(mut spellings: Vec<Typed>) -> Typed {
    let primitive = |(_, kind): &Typed| kind.and_then(|kind| kind.primitive());
    let is_alike = spellings.windows(2).all(|pair| primitive(&pair[0]) == primitive(&pair[1]));
    let mut values: Vec<_> =
        spellings.iter_mut().map(|(expr, kind)| Operand::new(*kind, expr)).collect();
    let kind = if is_alike {
        typed::choice(&mut values)
    } else {
        values.iter_mut().for_each(|value| value.cast(DataType::Varchar(None)));
        Some(&*ANY_VALUE)
    };
    (ast::call("coalesce", spellings.into_iter().map(|(expr, _)| expr)), kind)
}

/// Each way to join neighbours that are not in quotes. The path as written comes first.
fn spellings(path: &[Ident]) -> Vec<Vec<Ident>> {
    let Some((first, rest)) = path.split_first() else { return vec![Vec::new()] };
    let mut all = Vec::new();
    for mut spelling in spellings(rest) {
        all.push([std::slice::from_ref(first), &spelling].concat());
        if let Some(next) = spelling.first_mut()
            && first.quote_style.is_none()
            && next.quote_style.is_none()
        {
            next.value = format!("{}.{}", first.value, next.value);
            next.span = first.span.union(&next.span);
            all.push(spelling);
        }
    }
    all
}
