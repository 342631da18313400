//! What a table says about itself, in properties that change in the same commit as its files.
//!
//! | property        | value                                                              |
//! |-----------------|--------------------------------------------------------------------|
//! | `weir.format`   | `1`                                                                |
//! | `weir.topic-id` | the topic's identity, in hex                                       |
//! | `weir.decoding` | the version of weir's decoding that began the table; 1 if absent   |
//! | `weir.offsets`  | a [`Ledger`], as JSON                                              |
//! | `weir.fields`   | the [`Fields`], as JSON                                            |
//!
//! Each of weir's snapshots has `weir.ranges` in its summary: the offsets that it added.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, bail};
use iceberg::table::Table;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Result;
use crate::event::Gate;
use crate::event::schema::Schema;
use crate::log::{Offset, PerPartition, Spans, TopicId, decoding};

const FORMAT: (&str, &str) = ("weir.format", "1");
const TOPIC_ID: &str = "weir.topic-id";
const DECODING: &str = "weir.decoding";
pub const OFFSETS: &str = "weir.offsets";
pub const FIELDS: &str = "weir.fields";
pub const RANGES: &str = "weir.ranges";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub partitions: PerPartition<Trail>,
    /// How many rows weir has written. If the table has fewer, somebody deleted some.
    pub rows: u64,
    pub committed_ms: i64,
}

/// How far a partition has been copied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    /// Each from its first offset to the one after its last. Between two lies a hole.
    spans: Vec<(Offset, Offset)>,
    /// From here to the end there are no records.
    empty_from: Offset,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fields {
    /// Of all events. The columns follow it.
    pub schema: Schema,
    /// Of those that a standing filter lets through, with its fingerprint.
    pub shown: Option<(u64, Schema)>,
    /// Paths that were large in over a quarter of the events of some row group, and get no column.
    pub bulky: BTreeSet<String>,
}

impl Fields {
    /// After a change of the filter, any event that is archived already may be shown.
    pub fn of(table: &Table, gate: &Gate) -> Result<Self> {
        let mut fields: Self = property(table, FIELDS)?;
        let kept = fields.shown.take().filter(|(filter, _)| Some(*filter) == gate.fingerprint);
        fields.shown = kept.or_else(|| Some((gate.fingerprint?, fields.schema.clone())));
        Ok(fields)
    }

    pub fn into_shown(self) -> Schema {
        self.shown.map_or(self.schema, |(_, shown)| shown)
    }
}

impl Trail {
    pub fn end(&self) -> Option<Offset> {
        self.spans.last().map(|(_, end)| *end)
    }

    /// Goes on from where the log starts, if that is further on. Returns how many offsets are lost.
    pub fn skip_to(&mut self, start: Offset) -> u64 {
        let end = self.end();
        if end.is_none_or(|end| end < start) {
            self.spans.pop_if(|(from, to)| from == to);
            self.spans.push((start, start));
            self.empty_from = start;
        }
        end.map_or(0, |end| end.distance_to(start))
    }

    /// Moves up to `next`. Returns how many empty offsets came before the record, if there is one.
    pub fn pass(&mut self, next: Offset, record: Option<Offset>) -> u64 {
        self.spans.last_mut().into_iter().for_each(|(_, end)| *end = next);
        record.map_or(0, |offset| std::mem::replace(&mut self.empty_from, next).distance_to(offset))
    }

    pub fn spans(&self) -> Spans {
        self.spans.iter().map(|(from, to)| *from..*to).collect()
    }

    pub fn empty_end(&self) -> Range<Offset> {
        self.empty_from..self.end().unwrap_or_default()
    }
}

pub fn first_properties(topic: TopicId) -> [(String, String); 3] {
    let decoding = (DECODING.to_owned(), decoding::VERSION.to_string());
    [(FORMAT.0.to_owned(), FORMAT.1.to_owned()), topic_property(topic), decoding]
}

pub fn predates_public_names(table: &Table) -> bool {
    !table.metadata().properties().contains_key(DECODING)
}

pub fn topic_property(topic: TopicId) -> (String, String) {
    (TOPIC_ID.to_owned(), format!("{:016x}", topic.0))
}

/// Fails for a table that is not weir's, or is a newer weir's.
pub fn topic_of(table: &Table) -> Result<TopicId> {
    let (properties, name) = (table.metadata().properties(), table.identifier());
    match properties.get(FORMAT.0) {
        None => bail!("the table {name} was not made by weir; set another archive.namespace"),
        Some(format) if format != FORMAT.1 => {
            bail!("the table {name} has format {format}, which needs a newer weir")
        }
        Some(_) => {}
    }
    let id = properties.get(TOPIC_ID).and_then(|id| u64::from_str_radix(id, 16).ok());
    id.map(TopicId)
        .with_context(|| format!("the property {TOPIC_ID} of the table {name} is damaged"))
}

/// Only a table that weir has never added to may lack the property.
pub fn property<T: DeserializeOwned + Default>(table: &Table, key: &str) -> Result<T> {
    let name = table.identifier();
    match table.metadata().properties().get(key) {
        Some(json) => serde_json::from_str(json)
            .with_context(|| format!("the property {key} of the table {name} is damaged")),
        None if table.metadata().current_snapshot().is_none() => Ok(T::default()),
        None => bail!("the table {name} has lost its property {key}"),
    }
}
