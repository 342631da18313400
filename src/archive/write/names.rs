//! Names typed columns, and records which field a column holds if its name does not say so.

use std::collections::HashSet;

use datafusion::arrow::datatypes::Field;

use crate::archive::layout::is_reserved;

pub const MAX_NAME_BYTES: usize = 128;
/// Leaves room for a prefix and a number.
const MAX_STEM_BYTES: usize = MAX_NAME_BYTES - 16;
/// The engines' own columns, and Iceberg's name for a list's element. Spark cannot compact or
/// delete from a table that has a column with one of these names.
const ENGINE_NAMES: [&str; 15] = [
    "_file",
    "_pos",
    "_deleted",
    "_spec_id",
    "_partition",
    "_row_id",
    "_last_updated_sequence_number",
    "_change_type",
    "_change_ordinal",
    "_commit_snapshot_id",
    "$path",
    "$file_modified_time",
    "$partition",
    "$row_id",
    "element",
];
/// Followed by the field's name as a JSON string. Tables store this, so it must never change.
const DOC_PREFIX: &str = "Holds the field ";
/// Where `iceberg` puts a column's doc in an Arrow field's metadata.
const ARROW_DOC_KEY: &str = "doc";

/// Hands out the names of the new columns in one struct, or at the top level.
pub struct ColumnNames {
    is_top_level: bool,
    /// The [`clash_key`] of each column.
    taken: HashSet<String>,
    /// The [`clash_key`] of each field. Substitutes avoid them, so that fields keep their own names.
    fields: HashSet<String>,
}

impl ColumnNames {
    pub fn new<'a>(
        is_top_level: bool,
        columns: impl Iterator<Item = &'a str>,
        fields: impl Iterator<Item = &'a str>,
    ) -> Self {
        Self {
            is_top_level,
            taken: columns.map(clash_key).collect(),
            fields: fields.map(clash_key).collect(),
        }
    }

    /// The field's own name if it is usable and free, or else a substitute.
    pub fn take(&mut self, field: &str) -> String {
        if self.is_usable(field) && self.taken.insert(clash_key(field)) {
            return field.to_owned();
        }
        self.take_substitute(field)
    }

    /// A name like `wanted` that is no known field's.
    pub fn take_substitute(&mut self, wanted: &str) -> String {
        let wanted = &wanted[..wanted.floor_char_boundary(MAX_STEM_BYTES)];
        let mut stem = wanted.replace(|letter| !is_usable_letter(letter), "_");
        // With the number that may follow, `kafka` would be reserved too.
        if stem.is_empty() || (self.is_top_level && is_reserved(&format!("{stem}_"))) {
            stem.insert(0, '_');
        }
        let mut name = stem.clone();
        for number in 2.. {
            let key = clash_key(&name);
            if self.is_usable(&name) && !self.fields.contains(&key) && self.taken.insert(key) {
                break;
            }
            name = format!("{stem}_{number}");
        }
        name
    }

    fn is_usable(&self, name: &str) -> bool {
        if self.is_top_level && is_reserved(name) {
            return false;
        }
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.chars().all(is_usable_letter)
            && !ENGINE_NAMES.iter().any(|taken| name.eq_ignore_ascii_case(taken))
    }
}

/// A dot is not: `iceberg` refuses it, since `a.b` is also the full name of `b` in a struct `a`.
fn is_usable_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "_-@$#:/ ".contains(letter)
}

/// Two names with the same key cannot be in one struct. Spark and Trino ignore case, and in their
/// files they spell `a-b` as `a_x2Db` and `1a` as `_1a`.
fn clash_key(name: &str) -> String {
    let mut key = String::new();
    if name.starts_with(char::is_numeric) {
        key.push('_');
    }
    for letter in name.chars() {
        if letter.is_alphanumeric() || letter == '_' {
            key.push(letter);
        } else {
            key += &format!("_x{:X}", u32::from(letter));
        }
    }
    key.to_uppercase().to_lowercase()
}

/// The doc of a column whose name is not its field's.
pub fn doc_for(field: &str) -> String {
    format!("{DOC_PREFIX}{}", serde_json::Value::from(field))
}

/// The name of the field that a column holds.
pub fn field_of(column: &str, doc: Option<&str>) -> String {
    let quoted = doc.and_then(|doc| doc.strip_prefix(DOC_PREFIX));
    let named = quoted.and_then(|quoted| serde_json::from_str(quoted).ok());
    named.unwrap_or_else(|| column.to_owned())
}

pub fn field_of_arrow(column: &Field) -> String {
    field_of(column.name(), column.metadata().get(ARROW_DOC_KEY).map(String::as_str))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_keep_their_names_where_engines_cope() {
        let long = "é".repeat(100);
        let cases = [
            ("@timestamp", "@timestamp"),
            ("größe", "größe"),
            ("log.level", "log_level_2"),
            ("log_level", "log_level"),
            ("ID", "ID_2"),
            ("user-agent", "user-agent"),
            ("user_x2Dagent", "user_x2Dagent_2"),
            ("kafka_offset", "_kafka_offset"),
            ("kafka.topic", "_kafka_topic"),
            ("kafka", "kafka"),
            ("Kafka", "_Kafka"),
            ("_file", "_file_2"),
            ("", "_"),
            (&long, &long[..MAX_STEM_BYTES]),
        ];
        let mut names = ColumnNames::new(true, ["id"].into_iter(), cases.iter().map(|case| case.0));
        for (field, column) in cases {
            assert_eq!(names.take(field), column);
        }
    }

    #[test]
    fn a_doc_names_the_field() {
        assert_eq!(doc_for("log.level"), r#"Holds the field "log.level""#);
        assert_eq!(field_of("a_b", Some(&doc_for("a\"b"))), "a\"b");
        assert_eq!(field_of("price", Some("Holds the field that billing needs")), "price");
    }
}
