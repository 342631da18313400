//! Parses an Avro schema as leniently as the registries and serialisers that accepted it.

use std::collections::HashMap;
use std::sync::Once;

use anyhow::{Context, bail};
use apache_avro::schema::{Name, Namespace};
use apache_avro::validator::{
    self, EnumSymbolNameValidator, RecordFieldNameValidator, SchemaNameValidator,
    SchemaNamespaceValidator,
};
use apache_avro::{AvroResult, Schema};
use serde_json::{Value, json};

/// Java takes any letter in a name. `apache-avro` takes ASCII only, and panics on some others.
struct AnyName;

/// Returns the schema, and each named type in it or in those that it refers to.
pub fn parse(schema: &str, referenced: &[&str]) -> anyhow::Result<(Schema, HashMap<Name, Schema>)> {
    allow_any_name();
    // `apache-avro` parses a list of schemas in hash order, and then misses types that one of them
    // defines inline. It parses the fields of a record in order, so each schema becomes a field.
    let mut fields = Vec::new();
    for (index, text) in referenced.iter().chain([&schema]).enumerate() {
        let schema = simplify(serde_json::from_str(text)?);
        fields.push(json!({"name": format!("schema{index}"), "type": schema}));
    }
    let all =
        Schema::parse(&json!({"type": "record", "name": "WeirAllSchemas", "fields": fields}))?;
    let Schema::Record(mut all) = all else { bail!("it is no schema") };
    let mut named = HashMap::new();
    all.fields.iter().for_each(|field| gather_names(&field.schema, &mut named));
    Ok((all.fields.pop().context("it is no schema")?.schema, named))
}

/// Has an effect only before the process parses its first schema, which may be Iceberg's.
pub fn allow_any_name() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        drop(validator::set_schema_name_validator(Box::new(AnyName)));
        drop(validator::set_schema_namespace_validator(Box::new(AnyName)));
        drop(validator::set_enum_symbol_name_validator(Box::new(AnyName)));
        drop(validator::set_record_field_name_validator(Box::new(AnyName)));
    });
}

/// Drops what a writer's schema does not need, and what `apache-avro` is stricter about than
/// Java is or reads ambiguously.
fn simplify(schema: Value) -> Value {
    let is_needed = |(key, value): &(String, Value)| match key.as_str() {
        "default" | "aliases" | "doc" | "order" => false,
        "logicalType" => !matches!(value.as_str(), Some("uuid" | "duration" | "big-decimal")),
        _ => true,
    };
    match schema {
        Value::Object(members) => members
            .into_iter()
            .filter(is_needed)
            .map(|(key, value)| (key, simplify(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(simplify).collect(),
        other => other,
    }
}

fn gather_names(schema: &Schema, named: &mut HashMap<Name, Schema>) {
    let name = match schema {
        Schema::Ref { .. } => None,
        Schema::Decimal(decimal) => decimal.inner.name(),
        other => other.name(),
    };
    if let Some(name) = name {
        // The first definition wins, as in Confluent's Java client.
        named.entry(name.clone()).or_insert_with(|| schema.clone());
    }
    match schema {
        Schema::Record(record) => {
            record.fields.iter().for_each(|field| gather_names(&field.schema, named))
        }
        Schema::Union(union) => {
            union.variants().iter().for_each(|variant| gather_names(variant, named))
        }
        Schema::Array(array) => gather_names(&array.items, named),
        Schema::Map(map) => gather_names(&map.types, named),
        _ => {}
    }
}

impl SchemaNameValidator for AnyName {
    fn validate(&self, name: &str) -> AvroResult<(String, Namespace)> {
        Ok(name.rsplit_once('.').map_or((name.to_owned(), None), |(space, name)| {
            (name.to_owned(), Some(space.to_owned()))
        }))
    }
}

impl SchemaNamespaceValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl EnumSymbolNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}
