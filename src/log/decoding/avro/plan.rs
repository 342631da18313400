//! A schema in the form that the decoder walks, with references resolved and names quoted.

use std::collections::HashMap;

use anyhow::Context;
use apache_avro::Schema;
use apache_avro::schema::{Name, RecordSchema};

use super::logical::Temporal;
use crate::articles::{self, PublicField};
use crate::event::write_quoted;

/// The field that names a record's type, where a union has several kinds of object.
const TYPE_FIELD: &str = "_type";

pub struct Plan {
    pub root: Node,
    /// Apart from the nodes, since a record may contain itself.
    pub records: Vec<Vec<Field>>,
}

pub enum Node {
    Null,
    Boolean,
    Long,
    Float,
    Double,
    String,
    Enum(Vec<String>),
    /// With its size, if that is fixed.
    Bytes(Option<usize>),
    Decimal {
        size: Option<usize>,
        precision: usize,
        scale: usize,
    },
    Temporal(Temporal),
    Array(Box<Node>),
    Map(Box<Node>),
    Union(Vec<Node>),
    Record {
        index: usize,
        /// The name and value of the field that names its type, if it needs one.
        type_field: Option<Box<(Vec<u8>, Vec<u8>)>>,
    },
    /// The value of the article's field with this name, which the public JSON spells otherwise.
    Respelled(Box<Node>, String),
}

pub struct Field {
    pub name: String,
    /// The quoted name and a colon.
    pub prefix: Vec<u8>,
    pub node: Node,
    pub omits_zero: bool,
    pub is_private: bool,
    pub marks_internal: bool,
}

/// The name of the field that a value belongs to, if it is to become an article's public JSON.
type Parent<'a> = Option<&'a str>;

struct Compiler<'a> {
    named: &'a HashMap<Name, Schema>,
    /// The rules for an article's fields depend on their parent, so a type may occur several times.
    records: Vec<(&'a RecordSchema, Parent<'a>)>,
    indexes: HashMap<(&'a Name, Parent<'a>), usize>,
}

impl Plan {
    pub fn new(
        root: &Schema,
        named: &HashMap<Name, Schema>,
        is_article: bool,
    ) -> anyhow::Result<Self> {
        let mut compiler = Compiler { named, records: Vec::new(), indexes: HashMap::new() };
        let root = compiler.node(root, is_article.then_some(articles::TOP), false)?;
        let mut records = Vec::new();
        while let Some(&(record, parent)) = compiler.records.get(records.len()) {
            let fields = record.fields.iter();
            let fields = fields.map(|field| compiler.field(&field.name, &field.schema, parent));
            records.push(fields.collect::<anyhow::Result<_>>()?);
        }
        Ok(Self { root, records })
    }
}

impl<'a> Compiler<'a> {
    fn field(
        &mut self,
        name: &'a str,
        schema: &'a Schema,
        parent: Parent,
    ) -> anyhow::Result<Field> {
        let public = match parent {
            Some(parent) => articles::public_field(parent, name),
            None => PublicField { name: Some(name), omits_zero: false, marks_internal: false },
        };
        let written_name = public.name.unwrap_or(name);
        Ok(Field {
            name: written_name.to_owned(),
            prefix: prefix(written_name),
            node: self.node(schema, parent.and(Some(name)), false)?,
            omits_zero: public.omits_zero,
            is_private: public.name.is_none(),
            marks_internal: public.marks_internal,
        })
    }

    fn node(
        &mut self,
        schema: &'a Schema,
        parent: Parent<'a>,
        needs_type_field: bool,
    ) -> anyhow::Result<Node> {
        let node = match self.resolve(schema)? {
            Schema::Null => return Ok(Node::Null),
            Schema::Boolean => return Ok(Node::Boolean),
            Schema::Int | Schema::Long => return Ok(Node::Long),
            Schema::Record(record) => return Ok(self.record(record, parent, needs_type_field)),
            Schema::Array(array) => {
                return Ok(Node::Array(Box::new(self.node(&array.items, parent, false)?)));
            }
            Schema::Union(union) => {
                let is_object = |variant: &&'a Schema| {
                    matches!(self.resolve(variant), Ok(Schema::Record(_) | Schema::Map(_)))
                };
                let has_several_objects = union.variants().iter().filter(is_object).count() > 1;
                let variants = union.variants().iter();
                let variants =
                    variants.map(|variant| self.node(variant, parent, has_several_objects));
                return Ok(Node::Union(variants.collect::<anyhow::Result<_>>()?));
            }
            Schema::String if !parent.is_some_and(articles::is_time) => return Ok(Node::String),
            Schema::String => Node::String,
            Schema::Float => Node::Float,
            Schema::Double => Node::Double,
            Schema::Enum(choice) => Node::Enum(choice.symbols.clone()),
            binary @ (Schema::Bytes | Schema::Fixed(_)) => Node::Bytes(fixed_size(binary)),
            Schema::Decimal(decimal) => {
                let size = fixed_size(self.resolve(&decimal.inner)?);
                Node::Decimal { size, precision: decimal.precision, scale: decimal.scale }
            }
            Schema::Map(map) => Node::Map(Box::new(self.node(&map.types, None, false)?)),
            other => Node::Temporal(Temporal::of(other).context("it has an unknown type")?),
        };
        Ok(match parent {
            Some(name) => Node::Respelled(Box::new(node), name.to_owned()),
            None => node,
        })
    }

    fn record(
        &mut self,
        record: &'a RecordSchema,
        parent: Parent<'a>,
        needs_type_field: bool,
    ) -> Node {
        let index = *self.indexes.entry((&record.name, parent)).or_insert(self.records.len());
        if index == self.records.len() {
            self.records.push((record, parent));
        }
        if !needs_type_field {
            return Node::Record { index, type_field: None };
        }
        let mut name = TYPE_FIELD.to_owned();
        while record.lookup.contains_key(&name) {
            name.insert(0, '_');
        }
        let mut value = Vec::new();
        write_quoted(record.name.fullname(None).as_bytes(), &mut value);
        Node::Record { index, type_field: Some(Box::new((prefix(&name), value))) }
    }

    fn resolve(&self, schema: &'a Schema) -> anyhow::Result<&'a Schema> {
        match schema {
            Schema::Ref { name } => {
                self.named.get(name).with_context(|| format!("the type {name} is not defined"))
            }
            other => Ok(other),
        }
    }
}

fn prefix(name: &str) -> Vec<u8> {
    let mut prefix = Vec::new();
    write_quoted(name.as_bytes(), &mut prefix);
    prefix.push(b':');
    prefix
}

fn fixed_size(schema: &Schema) -> Option<usize> {
    match schema {
        Schema::Fixed(fixed) => Some(fixed.size),
        _ => None,
    }
}
