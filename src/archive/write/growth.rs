//! Decides which members get typed columns. Columns are only ever added, and keep their first type.

use std::sync::Arc;

use iceberg::spec::{ListType, NestedField, PrimitiveType, Schema, StructType, Type as Column};
use iceberg::transaction::AddColumn;

use crate::archive::layout::{SMALL_BYTES, is_reserved};
use crate::archive::ledger::Fields;
use crate::event::schema::{MAX_LEVELS, Type};
use crate::event::{Event, walk};

/// Counts weir's own, and structs and lists as well as their members.
const MAX_COLUMNS: usize = 500;
const MAX_BULKY: usize = 1000;
const MAX_NAME_BYTES: usize = 128;

pub fn observe(fields: &mut Fields, event: &Event) {
    fields.schema.observe(event);
    note_bulky(fields, "", event.stored_members(), 0);
}

fn note_bulky<'a>(
    fields: &mut Fields,
    prefix: &str,
    members: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    level: usize,
) {
    for (quoted, value) in members
        .filter(|(quoted, value)| value.len() > SMALL_BYTES && quoted.len() <= MAX_NAME_BYTES)
    {
        let path = format!("{prefix}{}", String::from_utf8_lossy(&walk::unquote(quoted)));
        if value.starts_with(b"{") && level < MAX_LEVELS {
            note_bulky(fields, &format!("{path}."), walk::members(value), level + 1);
        } else if fields.bulky.len() < MAX_BULKY {
            fields.bulky.insert(path);
        }
    }
}

pub fn additions(table: &Schema, fields: &Fields) -> Vec<AddColumn> {
    let room = MAX_COLUMNS.saturating_sub(table.field_id_to_name_map().len());
    let mut growth = Growth { fields, room, additions: Vec::new() };
    growth.extend("", table.as_struct(), &fields.schema.columns());
    growth.additions
}

struct Growth<'a> {
    fields: &'a Fields,
    room: usize,
    additions: Vec<AddColumn>,
}

impl Growth<'_> {
    fn extend(&mut self, parent: &str, columns: &StructType, members: &[(String, Type)]) {
        for (name, kind) in members {
            let Some(field) = columns.field_by_name(name) else { continue };
            match (&*field.field_type, kind) {
                (Column::Struct(columns), Type::Struct(members)) => {
                    self.extend(&join(parent, name), columns, members)
                }
                (Column::List(list), Type::Array(element)) => {
                    if let (Column::Struct(columns), Type::Struct(members)) =
                        (&*list.element_field.field_type, &**element)
                    {
                        self.extend(&join(parent, name), columns, members);
                    }
                }
                _ => {}
            }
        }
        let taken = columns.fields().iter().map(|field| field.name.clone()).collect();
        for (name, kind) in self.new_columns(parent, taken, members) {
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
        members: &[(String, Type)],
    ) -> Vec<(String, Column)> {
        let mut columns = Vec::new();
        for (name, kind) in members
            .iter()
            .filter(|(name, _)| is_plain(name) && !(parent.is_empty() && is_reserved(name)))
        {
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

    /// The ids are placeholders, which the commit replaces.
    fn column(&mut self, path: &str, kind: &Type) -> Option<Column> {
        let room = self.room;
        self.room = room.checked_sub(1).filter(|_| !self.fields.bulky.contains(path))?;
        let column = match kind {
            Type::Text | Type::Time => Some(PrimitiveType::String.into()),
            Type::BigInt => Some(PrimitiveType::Long.into()),
            Type::Double => Some(PrimitiveType::Double.into()),
            Type::Boolean => Some(PrimitiveType::Boolean.into()),
            Type::Mixed => None,
            Type::Array(element) if matches!(**element, Type::Array(_)) => None,
            Type::Array(element) => self.column(path, element).map(|element| {
                Column::List(ListType::new(NestedField::list_element(0, element, false).into()))
            }),
            Type::Struct(members) => {
                let columns = self.new_columns(path, Vec::new(), members).into_iter();
                let fields: Vec<_> = columns
                    .map(|(name, kind)| Arc::new(NestedField::optional(0, name, kind)))
                    .collect();
                (!fields.is_empty()).then(|| Column::Struct(StructType::new(fields)))
            }
        };
        if column.is_none() {
            self.room = room;
        }
        column
    }
}

/// Other engines rewrite any other name in their files, and `element` means a list's own.
fn is_plain(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && !name.eq_ignore_ascii_case("element")
}

fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}
