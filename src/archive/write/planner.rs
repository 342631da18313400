//! Decides which columns to add, so that the table's typed columns hold the discovered fields.
//!
//! Iceberg cannot turn a `long` into a `double` or a `string`. So a field that outgrows its column
//! gets a sibling column of a wider type.

use std::collections::BTreeSet;
use std::sync::Arc;

use iceberg::spec::{
    ListType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type as IcebergType,
};
use iceberg::transaction::AddColumn;

use super::names::{self, ColumnNames};
use crate::archive::layout::{is_plain_name, is_reserved};
use crate::archive::properties::DiscoveredFields;
use crate::event::schema::{MAX_LEVELS, Type};

/// The two limits are separate, so that nested fields never use up the room of a top-level field
/// that appears later.
const MAX_TOP_LEVEL_COLUMNS: usize = 500;
const MAX_NESTED_COLUMNS: usize = 500;

#[derive(Default)]
pub struct Plan {
    pub additions: Vec<AddColumn>,
    /// Whether a new column has a name that other engines rewrite in their files.
    pub has_unusual_names: bool,
}

/// A column that the table has or should get.
struct Column {
    name: String,
    /// `None` if the table has the column.
    new: Option<NewColumn>,
    /// Of a struct, or of the structs in a list.
    children: Vec<Column>,
}

struct NewColumn {
    field: String,
    /// The type unless there are children. So an object whose fields find no room becomes JSON.
    primitive: PrimitiveType,
    is_list: bool,
}

pub fn plan(table: &Schema, fields: &DiscoveredFields) -> Plan {
    let mut plan = Plan::default();
    plan.add("", &choose(table, &fields.schema.columns(), &fields.bulky));
    plan
}

/// The columns that the fields need and that there is room for, shallow ones first.
fn choose(table: &Schema, fields: &[(String, Type)], bulky: &BTreeSet<String>) -> Vec<Column> {
    let mut existing = table.as_struct().fields().to_vec();
    existing.retain(|column| !is_reserved(&column.name));
    let mut columns = wanted_columns(None, &existing, fields, bulky);

    let mut top_level_room = MAX_TOP_LEVEL_COLUMNS.saturating_sub(existing.len());
    trim(&mut columns, 0, &mut top_level_room);
    let mut nested_room = MAX_NESTED_COLUMNS.saturating_sub(count_nested(&existing));
    for depth in 1..=MAX_LEVELS {
        trim(&mut columns, depth, &mut nested_room);
    }
    columns
}

/// The columns for the fields of the object at the path `parent`, or of the event.
fn wanted_columns(
    parent: Option<&str>,
    existing: &[NestedFieldRef],
    fields: &[(String, Type)],
    bulky: &BTreeSet<String>,
) -> Vec<Column> {
    let mut names = ColumnNames::new(
        parent.is_none(),
        existing.iter().map(|column| column.name.as_str()),
        fields.iter().map(|(field, _)| field.as_str()),
    );
    let held: Vec<String> = existing
        .iter()
        .map(|column| names::field_of(&column.name, column.doc.as_deref()))
        .collect();
    let mut columns = Vec::new();
    for (field, kind) in fields {
        let path = parent.map_or_else(|| field.clone(), |parent| format!("{parent}.{field}"));
        let members = element_of(kind).members();
        let holders: Vec<&NestedFieldRef> =
            (0..held.len()).filter(|at| held[*at] == *field).map(|at| &existing[at]).collect();
        for holder in &holders {
            if let Some(children) = children_of(&holder.field_type) {
                let children = wanted_columns(Some(&path), children, members, bulky);
                columns.push(Column { name: holder.name.clone(), new: None, children });
            }
        }
        if element_of(kind).is_unknown()
            || bulky.contains(&path)
            || holders.iter().any(|holder| can_hold(&holder.field_type, kind))
        {
            continue;
        }

        let mut new = NewColumn::new(field, kind);
        let mut children = Vec::new();
        let name = match holders.first() {
            Some(outgrown) if new.primitive == PrimitiveType::Double => {
                names.take_substitute(&format!("{}__double", outgrown.name))
            }
            Some(outgrown) => {
                new.primitive = PrimitiveType::String;
                new.is_list = false;
                names.take_substitute(&format!("{}__string", outgrown.name))
            }
            None => {
                if matches!(element_of(kind), Type::Struct(_)) {
                    children = wanted_columns(Some(&path), &[], members, bulky);
                    // Parquet has no empty structs.
                    if children.is_empty() {
                        continue;
                    }
                }
                names.take(field)
            }
        };
        columns.push(Column { name, new: Some(new), children });
    }
    columns
}

/// Whether a column's type suits all values of a field. A struct's children are planned separately.
fn can_hold(column: &IcebergType, kind: &Type) -> bool {
    match (column, kind) {
        (IcebergType::Primitive(PrimitiveType::String), _)
        | (IcebergType::Primitive(PrimitiveType::Long), Type::BigInt)
        | (IcebergType::Primitive(PrimitiveType::Double), Type::BigInt | Type::Double)
        | (IcebergType::Primitive(PrimitiveType::Boolean), Type::Boolean)
        | (IcebergType::Struct(_), Type::Struct(_)) => true,
        (IcebergType::List(list), Type::Array(element)) => {
            can_hold(&list.element_field.field_type, element)
        }
        _ => false,
    }
}

/// The type of an array's elements, or else the type itself.
fn element_of(kind: &Type) -> &Type {
    match kind {
        Type::Array(element) => element,
        other => other,
    }
}

/// The columns in a struct, or in the structs of a list.
fn children_of(column: &IcebergType) -> Option<&[NestedFieldRef]> {
    match column {
        IcebergType::Struct(children) => Some(children.fields()),
        IcebergType::List(list) => children_of(&list.element_field.field_type),
        _ => None,
    }
}

fn count_nested(columns: &[NestedFieldRef]) -> usize {
    let structs = columns.iter().filter_map(|column| children_of(&column.field_type));
    structs.map(|children| children.len() + count_nested(children)).sum()
}

/// Drops the new columns at one depth for which there is no room.
fn trim(columns: &mut Vec<Column>, depth: usize, room: &mut usize) {
    if depth > 0 {
        for column in columns {
            trim(&mut column.children, depth - 1, room);
        }
        return;
    }
    for column in std::mem::take(columns) {
        if column.new.is_none() {
            columns.push(column);
        } else if *room > 0 {
            *room -= 1;
            columns.push(column);
        }
    }
}

impl NewColumn {
    fn new(field: &str, kind: &Type) -> Self {
        let primitive = match element_of(kind) {
            Type::BigInt => PrimitiveType::Long,
            Type::Double => PrimitiveType::Double,
            Type::Boolean => PrimitiveType::Boolean,
            _ => PrimitiveType::String,
        };
        // An array of arrays is one string of JSON.
        let is_list = matches!(kind, Type::Array(_)) && !matches!(element_of(kind), Type::Array(_));
        Self { field: field.to_owned(), primitive, is_list }
    }
}

impl Column {
    /// `None` if the table has the column. The ids are placeholders, which the commit replaces.
    fn to_new_field(&self) -> Option<NestedField> {
        let new = self.new.as_ref()?;
        let mut kind = IcebergType::Primitive(new.primitive.clone());
        if !self.children.is_empty() {
            let children = self.children.iter().filter_map(Self::to_new_field).map(Arc::new);
            kind = IcebergType::Struct(StructType::new(children.collect()));
        }
        if new.is_list {
            let element = NestedField::list_element(0, kind, false);
            kind = IcebergType::List(ListType::new(Arc::new(element)));
        }
        let mut column = NestedField::optional(0, &self.name, kind);
        if self.name != new.field {
            column.doc = Some(names::doc_for(&new.field));
        }
        Some(column)
    }

    fn has_unusual_names(&self) -> bool {
        !is_plain_name(&self.name) || self.children.iter().any(Self::has_unusual_names)
    }
}

impl Plan {
    /// `parent` is the full name of the columns' struct, and empty at the top level.
    fn add(&mut self, parent: &str, columns: &[Column]) {
        for column in columns {
            let Some(new) = column.to_new_field() else {
                let separator = if parent.is_empty() { "" } else { "." };
                self.add(&format!("{parent}{separator}{}", column.name), &column.children);
                continue;
            };
            self.has_unusual_names |= column.has_unusual_names();
            let addition = AddColumn::builder().name(new.name).field_type(*new.field_type);
            self.additions.push(match (parent, new.doc) {
                ("", None) => addition.build(),
                ("", Some(doc)) => addition.doc(doc).build(),
                (_, None) => addition.parent(parent).build(),
                (_, Some(doc)) => addition.parent(parent).doc(doc).build(),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::event::Event;

    /// The full name and the type of each new leaf column.
    fn new_columns(existing: Value, events: &[Value]) -> Vec<String> {
        fn list(prefix: &str, columns: &[Column], leaves: &mut Vec<String>) {
            for column in columns {
                let name = format!("{prefix}{}", column.name);
                match &column.new {
                    Some(new) if column.children.is_empty() => {
                        let brackets = if new.is_list { "[]" } else { "" };
                        leaves.push(format!("{name} {}{brackets}", new.primitive));
                    }
                    _ => list(&format!("{name}."), &column.children, leaves),
                }
            }
        }
        let table = json!({"type": "struct", "schema-id": 0, "fields": existing});
        let table: Schema = serde_json::from_str(&table.to_string()).unwrap();
        let mut fields = DiscoveredFields::default();
        for event in events {
            fields.schema.observe(&Event::scan(event.to_string().as_bytes(), None, 64).unwrap());
        }
        let mut leaves = Vec::new();
        list("", &choose(&table, &fields.schema.columns(), &fields.bulky), &mut leaves);
        leaves
    }

    fn column(id: usize, name: &str, kind: Value) -> Value {
        json!({"id": id, "name": name, "required": false, "type": kind})
    }

    #[test]
    fn an_outgrown_column_gets_one_sibling_for_each_wider_type() {
        let price = column(1, "price", json!("long"));
        let mut sibling = column(2, "price__double", json!("double"));
        sibling["doc"] = names::doc_for("price").into();
        let mut events = vec![json!({"price": 10}), json!({"price": 10.5})];
        assert_eq!(new_columns(json!([price]), &events), ["price__double double"]);
        assert!(new_columns(json!([price, sibling]), &events).is_empty());

        events.push(json!({"price": "free", "price__double": true}));
        assert_eq!(
            new_columns(json!([price, sibling]), &events),
            ["price__string string", "price__double_2 boolean"]
        );
    }

    #[test]
    fn a_field_without_one_type_is_a_string_once_it_has_a_value() {
        let events = [
            json!({"mixed": 1, "grid": [[1]], "items": [1, "a"], "a": null, "b": {}, "c": []}),
            json!({"mixed": {"x": 1}, "d": {"e": null}}),
        ];
        assert_eq!(
            new_columns(json!([]), &events),
            ["mixed string", "grid string", "items string[]"]
        );
    }

    #[test]
    fn shallow_fields_come_first() {
        let wide: Value = (0..200).map(|index| (format!("f{index}"), 1)).collect();
        let event = json!({"a": {"x": wide, "y": wide, "z": wide}, "b": {"c": 1}, "at": 1});
        let columns = new_columns(json!([]), &[event]);
        assert_eq!(columns[columns.len() - 3..], ["a.z.f95 long", "b.c long", "at long"]);

        let nested: Value =
            (2..502).map(|id| column(id, &format!("f{id}"), json!("long"))).collect();
        let full = column(1, "a", json!({"type": "struct", "fields": nested}));
        let event = json!({"a": {"late": 1}, "b": {"c": 1}, "at": 1});
        assert_eq!(new_columns(json!([full]), &[event]), ["b string", "at long"]);
    }
}
