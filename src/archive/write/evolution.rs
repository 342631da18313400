//! Decides which fields get typed columns. Columns are only added, and never change their type.

use std::collections::BTreeMap;
use std::sync::Arc;

use iceberg::spec::{
    ListType, NestedField, PrimitiveType, Schema, StructType, Type as IcebergType,
};
use iceberg::transaction::AddColumn;

use crate::archive::layout::{SMALL_BYTES, is_reserved};
use crate::archive::properties::DiscoveredFields;
use crate::event::schema::{MAX_LEVELS, Type};
use crate::event::{Event, RecordFilter, walk};

/// Includes weir's own columns. A struct or a list counts as one, in addition to its children.
const MAX_COLUMNS: usize = 500;
const MAX_BULKY: usize = 1000;
const MAX_NAME_BYTES: usize = 128;
/// Iceberg's metadata columns. Spark cannot compact or delete from a table that has a column with
/// one of these names.
const METADATA_COLUMNS: [&str; 10] = [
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
];

/// Updates `fields` with the events of one row group.
pub fn observe<'a>(
    fields: &mut DiscoveredFields,
    filter: &RecordFilter,
    events: impl Iterator<Item = Event<'a>>,
) {
    let mut large = BTreeMap::new();
    let mut count = 0;
    for event in events {
        fields.schema.observe(&event);
        if let Some((_, shown)) = &mut fields.shown
            && filter.matches(&event)
        {
            shown.observe(&event);
        }
        count_large(&mut large, "", event.stored_members(), 0);
        count += 1;
    }
    let bulky = large.into_iter().filter(|(_, times)| 4 * times > count + 1).map(|(path, _)| path);
    fields.bulky.extend(bulky.take(MAX_BULKY.saturating_sub(fields.bulky.len())));
}

fn count_large<'a>(
    large: &mut BTreeMap<String, usize>,
    prefix: &str,
    children: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    level: usize,
) {
    for (quoted, value) in children
        .filter(|(quoted, value)| value.len() > SMALL_BYTES && quoted.len() <= MAX_NAME_BYTES)
    {
        let path = format!("{prefix}{}", String::from_utf8_lossy(&walk::unquote(quoted)));
        if value.starts_with(b"{") && level < MAX_LEVELS {
            count_large(large, &format!("{path}."), walk::members(value), level + 1);
        } else {
            *large.entry(path).or_default() += 1;
        }
    }
}

/// The columns to add to the table, so that it has the discovered fields.
pub fn additions(table: &Schema, fields: &DiscoveredFields) -> Vec<AddColumn> {
    let remaining = MAX_COLUMNS.saturating_sub(table.field_id_to_name_map().len());
    let mut planner = ColumnPlanner { fields, remaining, additions: Vec::new() };
    planner.extend("", table.as_struct(), &fields.schema.columns());
    planner.additions
}

struct ColumnPlanner<'a> {
    fields: &'a DiscoveredFields,
    /// How many more columns may be added.
    remaining: usize,
    additions: Vec<AddColumn>,
}

impl ColumnPlanner<'_> {
    fn extend(&mut self, parent: &str, columns: &StructType, children: &[(String, Type)]) {
        for (name, kind) in children {
            let Some(field) = columns.field_by_name(name) else { continue };
            match (&*field.field_type, kind) {
                (IcebergType::Struct(columns), Type::Struct(children)) => {
                    self.extend(&join(parent, name), columns, children)
                }
                (IcebergType::List(list), Type::Array(element)) => {
                    if let (IcebergType::Struct(columns), Type::Struct(children)) =
                        (&*list.element_field.field_type, &**element)
                    {
                        self.extend(&join(parent, name), columns, children);
                    }
                }
                _ => {}
            }
        }
        let taken = columns.fields().iter().map(|field| field.name.clone()).collect();
        for (name, kind) in self.new_columns(parent, taken, children) {
            let addition = AddColumn::builder().name(name).field_type(kind);
            self.additions.push(if parent.is_empty() {
                addition.build()
            } else {
                addition.parent(parent).build()
            });
        }
    }

    fn new_columns(
        &mut self,
        parent: &str,
        mut taken: Vec<String>,
        children: &[(String, Type)],
    ) -> Vec<(String, IcebergType)> {
        let mut columns = Vec::new();
        for (name, kind) in children.iter().filter(|(name, _)| {
            is_valid_column_name(name) && !(parent.is_empty() && is_reserved(name))
        }) {
            // Spark cannot open a table with two names that differ only in case.
            if !taken.iter().any(|other| other.eq_ignore_ascii_case(name))
                && let Some(column) = self.column(&join(parent, name), kind)
            {
                taken.push(name.clone());
                columns.push((name.clone(), column));
            }
        }
        columns
    }

    /// The column type for a field, if it gets a column. The field ids are placeholders, which the
    /// commit replaces.
    fn column(&mut self, path: &str, kind: &Type) -> Option<IcebergType> {
        let remaining = self.remaining;
        if remaining == 0 || self.fields.bulky.contains(path) {
            return None;
        }
        self.remaining = remaining - 1;
        let column = match kind {
            Type::Text | Type::Time => Some(PrimitiveType::String.into()),
            Type::BigInt => Some(PrimitiveType::Long.into()),
            Type::Double => Some(PrimitiveType::Double.into()),
            Type::Boolean => Some(PrimitiveType::Boolean.into()),
            Type::Mixed => None,
            Type::Array(element) if matches!(**element, Type::Array(_)) => None,
            Type::Array(element) => self.column(path, element).map(|element| {
                IcebergType::List(ListType::new(
                    NestedField::list_element(0, element, false).into(),
                ))
            }),
            Type::Struct(children) => {
                let columns = self.new_columns(path, Vec::new(), children).into_iter();
                let fields: Vec<_> = columns
                    .map(|(name, kind)| Arc::new(NestedField::optional(0, name, kind)))
                    .collect();
                if fields.is_empty() {
                    None
                } else {
                    Some(IcebergType::Struct(StructType::new(fields)))
                }
            }
        };
        if column.is_none() {
            self.remaining = remaining;
        }
        column
    }
}

/// Whether a field's name can be a column's name. Other engines rewrite unusual names in their
/// files, and `element` is the name of a list's element.
fn is_valid_column_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && !METADATA_COLUMNS
            .iter()
            .chain(&["element"])
            .any(|taken| name.eq_ignore_ascii_case(taken))
}

fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}
