//! Writes an Avro value as JSON.
//!
//! `apache-avro` parses the schemas. Its decoder is not used, because it bounds neither the depth
//! nor the size of what a few crafted bytes expand to, and builds a tree on the way.

mod declared;
mod logical;
mod plan;
mod schema;

use std::sync::Arc;

use self::plan::{Field, Node, Plan};
pub use self::schema::allow_any_name;
use super::input::{take, take_array, take_index, take_varint, unzigzag};
use super::output::{Bounds, Output, Result, descend};
use crate::articles;
use crate::event::Member;
use crate::event::schema::Declared;
use crate::log::decode_error::PayloadError::{Mismatch, TooLarge};

/// The most JSON that a number, a time or a pair of brackets takes, with its comma.
const MAX_SCALAR_BYTES: usize = 48;
/// The most JSON that one byte of a string takes: `\u0000`.
const MAX_ESCAPE_BYTES: usize = 6;

pub struct Codec {
    plan: Plan,
    pub declared: Arc<Declared>,
}

/// What the decoder has found, besides the JSON.
pub struct Decoded {
    pub unread_bytes: usize,
    /// It is one of Wikimedia's internal messages.
    pub is_internal: bool,
}

struct Decoder<'a> {
    records: &'a [Vec<Field>],
    input: &'a [u8],
    output: Output<'a>,
    /// The depth that is left inside the top-level record.
    top_depth: usize,
    wanted: Option<&'a [String]>,
    members: &'a mut Vec<Member>,
    is_internal: bool,
    scratch: Vec<u8>,
}

impl Codec {
    /// Each of the `referenced` schemas comes after those that it refers to. Wikimedia's articles
    /// are written as their public JSON.
    pub fn new(schema: &str, referenced: &[&str]) -> anyhow::Result<Self> {
        let (root, named) = schema::parse(schema, referenced)?;
        let is_article = root.name().is_some_and(|name| name.fullname(None) == articles::AVRO_NAME);
        let plan = Plan::new(&root, &named, is_article)?;
        Ok(Self { declared: Arc::new(declared::of(&plan)), plan })
    }

    /// Returns how many bytes of the input are left over.
    pub fn decode(&self, input: &[u8], bounds: Bounds, json: &mut Vec<u8>) -> Result<usize> {
        Ok(self.decode_fields(input, bounds, None, json, &mut Vec::new())?.unread_bytes)
    }

    /// If the value is a record, writes only its `wanted` fields, and lists them in `members`.
    pub fn decode_fields(
        &self,
        input: &[u8],
        bounds: Bounds,
        wanted: Option<&[String]>,
        json: &mut Vec<u8>,
        members: &mut Vec<Member>,
    ) -> Result<Decoded> {
        members.clear();
        let mut decoder = Decoder {
            records: &self.plan.records,
            input,
            output: Output::new(json, bounds.bytes),
            top_depth: bounds.depth.saturating_sub(1),
            wanted,
            members,
            is_internal: false,
            scratch: Vec::new(),
        };
        let outcome = decoder.value(&self.plan.root, bounds.depth);
        let decoded =
            Decoded { unread_bytes: decoder.input.len(), is_internal: decoder.is_internal };
        match outcome {
            // Skipped fields count at their largest. Whether a record is too large must not depend
            // on who reads it.
            Err(TooLarge) if wanted.is_some() => {
                self.decode_fields(input, bounds, None, json, members)
            }
            _ => outcome.map(|()| decoded),
        }
    }
}

impl<'a> Decoder<'a> {
    #[inline]
    fn branch(&mut self, node: &'a Node) -> Result<&'a Node> {
        match node {
            Node::Union(variants) => variants.get(take_index(&mut self.input)?).ok_or(Mismatch),
            other => Ok(other),
        }
    }

    fn value(&mut self, node: &'a Node, depth: usize) -> Result {
        match self.branch(node)? {
            Node::Null => self.output.put(&()),
            Node::Boolean => self.output.put(&(take_array(&mut self.input)? != [0])),
            Node::Long => {
                let number = self.long()?;
                self.output.put(&number)
            }
            Node::Float => self.output.float(f32::from_le_bytes(take_array(&mut self.input)?)),
            Node::Double => self.output.float(f64::from_le_bytes(take_array(&mut self.input)?)),
            Node::String => self.text(),
            Node::Enum(symbols) => {
                let symbol = symbols.get(take_index(&mut self.input)?).ok_or(Mismatch)?;
                self.output.text(symbol.as_bytes())
            }
            Node::Bytes(size) => {
                let bytes = self.bytes(*size)?;
                self.output.base64(bytes)
            }
            Node::Decimal { size, scale, .. } => {
                let digits = logical::decimal(self.bytes(*size)?, *scale).ok_or(TooLarge)?;
                self.output.raw(digits.as_bytes());
                Ok(())
            }
            Node::Temporal(temporal) => {
                let count = self.long()?;
                match temporal.format(count) {
                    Some(time) => self.output.text(time.as_bytes()),
                    None => self.output.put(&count),
                }
            }
            Node::Record { index, type_field } => {
                self.record(&self.records[*index], type_field.as_deref(), descend(depth)?)
            }
            Node::Map(values) => {
                let depth = descend(depth)?;
                self.output.raw(b"{");
                self.blocks(|decoder| {
                    decoder.text()?;
                    decoder.output.raw(b":");
                    decoder.item(values, depth)
                })?;
                self.output.close(b'}')
            }
            Node::Array(items) => {
                let depth = descend(depth)?;
                self.output.raw(b"[");
                self.blocks(|decoder| decoder.item(items, depth))?;
                self.output.close(b']')
            }
            Node::Respelled(inner, name) => {
                let start = self.output.position();
                self.value(inner, depth)?;
                self.scratch.clear();
                articles::write_public_value(name, self.output.since(start), &mut self.scratch);
                self.output.take_back(start)?;
                self.output.raw(&self.scratch);
                Ok(())
            }
            // Avro has no union directly inside another.
            Node::Union(_) => Err(Mismatch),
        }
    }

    fn record(
        &mut self,
        fields: &'a [Field],
        type_field: Option<&(Vec<u8>, Vec<u8>)>,
        depth: usize,
    ) -> Result {
        let is_top = depth == self.top_depth;
        self.output.raw(b"{");
        if let Some((prefix, name)) = type_field {
            let start = self.output.position();
            self.output.raw(prefix);
            self.output.raw(name);
            self.end_field(start, prefix, is_top);
        }
        for field in fields {
            let node = self.branch(&field.node)?;
            let is_unwanted =
                is_top && self.wanted.is_some_and(|names| !names.contains(&field.name));
            if field.is_private || is_unwanted || matches!(node, Node::Null) {
                self.skip_field(field, node, depth)?;
                continue;
            }
            let start = self.output.position();
            self.output.raw(&field.prefix);
            // Most fields are strings, and `value` is too large to inline.
            match node {
                Node::String => self.text()?,
                _ => self.value(node, depth)?,
            }
            if field.omits_zero && articles::is_zero(self.output.since(start + field.prefix.len()))
            {
                self.output.take_back(start)?;
            } else {
                self.end_field(start, &field.prefix, is_top);
            }
        }
        self.output.close(b'}')
    }

    #[inline]
    fn end_field(&mut self, start: usize, prefix: &[u8], is_top: bool) {
        if is_top {
            let (value, end) = (start + prefix.len(), self.output.position());
            self.members.push(Member { start: start as u32, value: value as u32, end: end as u32 });
        }
        self.output.raw(b",");
    }

    /// One value of a map or an array, and its comma.
    fn item(&mut self, node: &'a Node, depth: usize) -> Result {
        self.value(node, depth)?;
        self.output.raw(b",");
        Ok(())
    }

    #[inline]
    fn skip_field(&mut self, field: &Field, node: &'a Node, depth: usize) -> Result {
        self.output.charge(field.prefix.len() - 1)?;
        match node {
            Node::Null => Ok(()),
            Node::Boolean if field.marks_internal && depth + 1 == self.top_depth => {
                self.is_internal |= take_array(&mut self.input)? != [0];
                Ok(())
            }
            _ => self.skip(node, depth),
        }
    }

    /// Reads over a value, and fails wherever writing it would.
    fn skip(&mut self, node: &'a Node, depth: usize) -> Result {
        self.output.charge(MAX_SCALAR_BYTES)?;
        match self.branch(node)? {
            Node::Null => Ok(()),
            Node::Boolean => self.bytes(Some(1)).map(drop),
            Node::Long | Node::Temporal(_) => self.long().map(drop),
            Node::Float => self.bytes(Some(4)).map(drop),
            Node::Double => self.bytes(Some(8)).map(drop),
            Node::String => self.skip_text(None),
            Node::Bytes(size) => self.skip_text(*size),
            Node::Respelled(inner, _) => self.skip(inner, depth),
            Node::Record { index, type_field } => {
                if let Some((prefix, name)) = type_field.as_deref() {
                    self.output.charge(prefix.len() + name.len())?;
                }
                let depth = descend(depth)?;
                for field in &self.records[*index] {
                    let node = self.branch(&field.node)?;
                    self.skip_field(field, node, depth)?;
                }
                Ok(())
            }
            Node::Map(values) => {
                let depth = descend(depth)?;
                self.blocks(|decoder| {
                    decoder.skip_text(None)?;
                    decoder.skip(values, depth)
                })
            }
            Node::Array(items) => {
                let depth = descend(depth)?;
                self.blocks(|decoder| decoder.skip(items, depth))
            }
            checked @ (Node::Enum(_) | Node::Decimal { .. } | Node::Union(_)) => {
                let start = self.output.position();
                self.value(checked, depth)?;
                self.output.take_back(start)
            }
        }
    }

    fn skip_text(&mut self, size: Option<usize>) -> Result {
        let bytes = self.bytes(size)?;
        self.output.charge(MAX_ESCAPE_BYTES * bytes.len())
    }

    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result) -> Result {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            // A negative count has the block's size after it.
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
            }
        }
    }

    fn text(&mut self) -> Result {
        let bytes = self.bytes(None)?;
        self.output.text(bytes)
    }

    #[inline]
    fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8]> {
        let length = match size {
            Some(size) => size,
            None => take_index(&mut self.input)?,
        };
        take(&mut self.input, length)
    }

    fn long(&mut self) -> Result<i64> {
        take_varint(&mut self.input).map(unzigzag)
    }
}
