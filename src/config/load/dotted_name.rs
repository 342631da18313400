//! TOML reads `[streams.prod.orders]` as a section `orders` of the stream `prod`.

use serde_path_to_error::{Path, Segment};
use toml::{Table, Value};

/// The end of the message for an error at `path`, if missing quotes can have caused it.
pub fn hint(document: &str, path: &Path) -> Option<String> {
    let mut keys = path.iter().map(|segment| match segment {
        Segment::Map { key } => key.as_str(),
        _ => "",
    });
    if keys.next()? != "streams" {
        return None;
    }
    let stream = keys.next()?;
    let key = keys.next()?;
    let document: Table = document.parse().ok()?;
    let mut section = document.get("streams")?.get(stream)?.get(key)?.as_table()?;
    let mut name = format!("{stream}.{key}");
    while let Some((key, Value::Table(inner))) = only_entry(section) {
        name = format!("{name}.{key}");
        section = inner;
    }
    Some(format!("; if the dots are part of the stream's name, quote it: [streams.\"{name}\"]"))
}

fn only_entry(table: &Table) -> Option<(&String, &Value)> {
    if table.len() == 1 { table.iter().next() } else { None }
}
