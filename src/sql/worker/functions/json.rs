//! Functions on JSON text. A struct, an array or a map stands for its JSON.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, StringArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::json::writer::make_encoder;
use datafusion::error::Result;

use super::{Function, returns_text, texts};
use crate::event::{compact, walk};
use crate::sql::QueryError;
use crate::sql::builder::text_of;
use crate::sql::protocol::excerpt;
use crate::sql::worker::json_encoding;

/// The highest `limits.nesting`, so that any part of an event can be read.
pub const MAX_DEPTH: usize = 1000;

pub const ALL: &[&Function] = &[&EXTRACT, &EXTRACT_TEXT, &GET_JSON_OBJECT, &TO_JSON];

/// The operator `->`.
pub static EXTRACT: Function =
    Function::new("json_extract", 2, returns_text, |arguments, _| extract(arguments, false));
/// The operator `->>`.
pub static EXTRACT_TEXT: Function =
    Function::new("json_extract_string", 2, returns_text, |arguments, _| extract(arguments, true));
pub static GET_JSON_OBJECT: Function =
    Function::new("get_json_object", 2, returns_text, |arguments, _| extract(arguments, true));
pub static TO_JSON: Function =
    Function::new("to_json", 1, returns_text, |arguments, _| Ok(Arc::new(to_json(&arguments[0])?)));

#[derive(Debug, PartialEq)]
enum Step {
    Member(String),
    /// From 0, or back from the end if it is negative.
    Element(i64),
}

fn to_json(array: &ArrayRef) -> Result<StringArray> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = json_encoding::options(true);
    let mut encoder = make_encoder(&field, array, &options)?;
    let encode = |row| {
        if encoder.is_null(row) {
            return None;
        }
        let mut json = Vec::new();
        encoder.encode(row, &mut json);
        Some(String::from_utf8_lossy(&json).into_owned())
    };
    Ok((0..array.len()).map(encode).collect())
}

/// Gives null for text that is not JSON, and for a path that leads nowhere.
fn extract(arguments: &[ArrayRef], as_text: bool) -> Result<ArrayRef> {
    let (documents, paths) = (&arguments[0], &arguments[1]);
    let is_index = paths.data_type().is_integer();
    let documents = match documents.data_type() {
        DataType::Struct(_) | DataType::List(_) | DataType::Map(..) => to_json(documents)?,
        _ => texts(documents)?,
    };
    let paths = texts(paths)?;
    let mut last_path = (None, Vec::new());
    let results = documents.iter().zip(&paths).map(|(document, path)| {
        let (Some(document), Some(text)) = (document, path) else { return Ok(None) };
        if last_path.0 != path {
            last_path = (path, steps(text, is_index)?);
        }
        let Some(document) = compact(document, MAX_DEPTH) else { return Ok(None) };
        Ok(match last_path.1.iter().try_fold(&*document, follow) {
            None => None,
            Some(b"null") if as_text => None,
            Some(json @ [b'"', ..]) if as_text => Some(text_of(json).into_owned()),
            Some(json) => Some(String::from_utf8_lossy(json).into_owned()),
        })
    });
    Ok(Arc::new(results.collect::<Result<StringArray>>()?))
}

fn follow<'a>(json: &'a [u8], step: &Step) -> Option<&'a [u8]> {
    match (step, json.first()?) {
        (Step::Member(name), b'{') => {
            let named = walk::members(json).filter(|(quoted, _)| walk::is_named(quoted, name));
            named.last().map(|(_, value)| value)
        }
        (Step::Element(index), b'[') => {
            let from = if *index < 0 { walk::elements(json).count() as i64 } else { 0 };
            walk::elements(json).nth((from + index).try_into().ok()?)
        }
        _ => None,
    }
}

fn steps(path: &str, is_index: bool) -> Result<Vec<Step>, QueryError> {
    let parsed = match path.strip_prefix('$') {
        _ if is_index => path.parse().ok().map(|index| vec![Step::Element(index)]),
        // Names such as `$ref` and `$oid` are common.
        Some(rest) if rest.is_empty() || rest.starts_with(['.', '[']) => parse_path(rest),
        _ => Some(vec![Step::Member(path.to_owned())]),
    };
    parsed.ok_or_else(|| {
        QueryError::new(format!(
            "'{}' is not a JSON path; write names and indexes without wildcards, as in $.a[0].\"b.c\"",
            excerpt(path)
        ))
    })
}

fn parse_path(mut rest: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = if let Some(quoted) = rest.strip_prefix("['") {
            let (name, after) = quoted.split_once("']")?;
            (Step::Member(name.to_owned()), after)
        } else if let Some(index) = rest.strip_prefix('[') {
            let (index, after) = index.split_once(']')?;
            (Step::Element(index.trim().parse().ok()?), after)
        } else if rest.starts_with(".\"") {
            let mut names = serde_json::Deserializer::from_str(&rest[1..]).into_iter();
            (Step::Member(names.next()?.ok()?), &rest[1 + names.byte_offset()..])
        } else {
            let path = rest.strip_prefix('.')?;
            match path.split_at(path.find(['.', '[']).unwrap_or(path.len())) {
                ("" | "*", _) => return None,
                (name, after) => (Step::Member(name.to_owned()), after),
            }
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}
