//! Rebuilds the part of each event that a query needs from the typed columns.
//!
//! The result is JSON again, so that SQL and standing filters treat it as they treat any record.

use std::ops::Range;

use anyhow::Context;
use datafusion::arrow::array::{AsArray, BinaryArray, BinaryBuilder};
use datafusion::arrow::datatypes::DataType;

use super::fetch::Fetcher;
use super::file::{OpenFile, column};
use super::json::Column;
use crate::archive::error::Result;
use crate::archive::layout::{
    ANY_PATH, IS_EVENT, UNTYPED, is_plain_name, is_reserved, looks_rewritten,
};
use crate::topic::FieldNeed;

struct Leaf<'a> {
    path: Vec<&'a str>,
    kind: &'a DataType,
    is_in_list: bool,
}

/// Returns the JSON of each row, or null if the row must be read from its original bytes. That
/// includes a row that was not an event when it was archived, since it may be decodable now.
pub fn rebuild_events(
    fetcher: &Fetcher,
    file: &OpenFile,
    group: usize,
    rows: Range<usize>,
    needs: &[FieldNeed],
) -> Result<BinaryArray> {
    let Some(mut leaves) = leaves_for(file, needs) else {
        return Ok(BinaryArray::new_null(rows.len()));
    };
    leaves.extend([file.leaf(IS_EVENT)?, file.leaf(UNTYPED)?]);
    let batch = file.decode(fetcher, group, rows, &leaves)?;
    let own = column(&batch, IS_EVENT)?
        .as_boolean_opt()
        .zip(column(&batch, UNTYPED)?.as_string_opt::<i32>());
    let (is_event, untyped) =
        own.with_context(|| format!("{} has columns of the wrong type", file.file.path))?;
    let fields = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .filter(|(field, _)| !is_reserved(field.name()));
    let event = Column::object(fields)?;
    let paths: Vec<String> = needs.iter().map(|need| need.path.join(".")).collect();

    let mut rebuilt = BinaryBuilder::new();
    let mut json = Vec::new();
    // Many rows have the same list of untyped paths, so each list is checked once.
    let mut checked = foldhash::HashMap::default();
    for (row, untyped) in untyped.iter().enumerate() {
        let is_incomplete = untyped
            .is_some_and(|list| *checked.entry(list).or_insert_with(|| affects_any(list, &paths)));
        if is_incomplete || !is_event.value(row) {
            rebuilt.append_null();
            continue;
        }
        json.clear();
        event.write(row, &mut json)?;
        rebuilt.append_value(&json);
    }
    Ok(rebuilt.finish())
}

/// The leaf columns to decode. `None` if they cannot supply what is needed, such as a number's
/// original spelling.
fn leaves_for(file: &OpenFile, needs: &[FieldNeed]) -> Option<Vec<usize>> {
    let mut all = Vec::new();
    for field in file.footer.schema().fields().iter() {
        collect_leaves(field.data_type(), vec![field.name()], false, &mut all);
    }
    if all.len() != file.footer.parquet_schema().num_columns() {
        return None;
    }
    let mut chosen = Vec::new();
    for need in needs {
        if may_be_renamed(&need.path, &all) {
            return None;
        }
        let common_prefix = |leaf: &Leaf| {
            leaf.path.iter().zip(&need.path).take_while(|(own, wanted)| own == wanted).count()
        };
        // If the field has no column, the leaf with the longest common prefix shows whether its
        // parent object exists.
        let fields = all
            .iter()
            .enumerate()
            .filter(|(_, leaf)| common_prefix(leaf) > 0 && !is_reserved(leaf.path[0]));
        let Some((index, leaf)) = fields.max_by_key(|(_, leaf)| common_prefix(leaf)) else {
            continue;
        };
        let keeps_spelling = leaf.path.len() == need.path.len()
            && !leaf.is_in_list
            && *leaf.kind != DataType::Float64;
        let is_known = matches!(
            leaf.kind,
            DataType::Utf8 | DataType::Int64 | DataType::Float64 | DataType::Boolean
        );
        if !is_known
            || (need.is_verbatim && common_prefix(leaf) == need.path.len() && !keeps_spelling)
        {
            return None;
        }
        chosen.push(index);
    }
    Some(chosen)
}

/// Whether an engine that compacted the file may have stored this path under another name, or
/// another path under this one.
fn may_be_renamed(path: &[String], leaves: &[Leaf]) -> bool {
    if path.iter().any(|name| looks_rewritten(name)) {
        return true;
    }
    // A name with a dot is never a column's, so the rows that have it list it as untyped.
    let is_unusual = |name: &String| !is_plain_name(name) && !name.contains('.');
    let is_in_file = |leaf: &Leaf| leaf.path.get(..path.len()).is_some_and(|start| start == path);
    path.iter().any(is_unusual) && !leaves.iter().any(is_in_file)
}

fn collect_leaves<'a>(
    kind: &'a DataType,
    path: Vec<&'a str>,
    is_in_list: bool,
    leaves: &mut Vec<Leaf<'a>>,
) {
    match kind {
        DataType::Struct(fields) => {
            for field in fields {
                collect_leaves(
                    field.data_type(),
                    [&*path, &[field.name()]].concat(),
                    is_in_list,
                    leaves,
                );
            }
        }
        DataType::List(element) | DataType::Map(element, _) => {
            collect_leaves(element.data_type(), path, true, leaves)
        }
        kind => leaves.push(Leaf { path, kind, is_in_list }),
    }
}

/// Whether any path in a row's untyped list equals, contains or lies inside one of `paths`.
fn affects_any(list: &str, paths: &[String]) -> bool {
    let is_prefix = |outer: &str, inner: &str| {
        inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let affects = |untyped: &String| {
        untyped == ANY_PATH
            || paths.iter().any(|path| is_prefix(untyped, path) || is_prefix(path, untyped))
    };
    serde_json::from_str::<Vec<String>>(list).map_or(true, |untyped| untyped.iter().any(affects))
}
