//! The table properties that record weir's progress. They change in the same commit as the files.
//!
//! | property        | value                                                              |
//! |-----------------|--------------------------------------------------------------------|
//! | `weir.format`   | `1`                                                                |
//! | `weir.topic-id` | the topic's identity, in hex                                       |
//! | `weir.decoding` | the version of weir's decoding that began the table; 1 if absent   |
//! | `weir.offsets`  | a [`TableProgress`], as JSON                                       |
//! | `weir.fields`   | the [`DiscoveredFields`], as JSON                                  |
//!
//! Each of weir's snapshots has `weir.ranges` in its summary: the offsets that it added.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, bail};
use iceberg::table::Table;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::Result;
use crate::event::RecordFilter;
use crate::event::schema::Schema;
use crate::log::{Offset, OffsetSet, PerPartition, TopicId, decoding};

const FORMAT: (&str, &str) = ("weir.format", "1");
const TOPIC_ID: &str = "weir.topic-id";
const DECODING: &str = "weir.decoding";
pub const OFFSETS: &str = "weir.offsets";
pub const FIELDS: &str = "weir.fields";
pub const RANGES: &str = "weir.ranges";

/// How far the topic has been copied into the table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableProgress {
    pub partitions: PerPartition<PartitionProgress>,
    /// How many rows weir has written. If the table has fewer, somebody deleted some.
    pub rows: u64,
    pub committed_ms: i64,
}

/// How far a partition has been copied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartitionProgress {
    /// The copied ranges, with exclusive ends. The offsets between two ranges expired before they
    /// were copied.
    spans: Vec<(Offset, Offset)>,
    /// The copied offsets from here on hold no records.
    empty_from: Offset,
}

/// The fields found in the archived events.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DiscoveredFields {
    /// The schema of all events. The typed columns are derived from it.
    pub schema: Schema,
    /// The standing filter's fingerprint, and the schema of the events that match the filter.
    pub shown: Option<(u64, Schema)>,
    /// Paths that get no column, because their values were large in over a quarter of the events of
    /// some row group.
    pub bulky: BTreeSet<String>,
}

impl DiscoveredFields {
    /// Reads the table's property. If the standing filter has changed, any archived event may match
    /// the new one, so `shown` restarts from the schema of all events.
    pub fn load(table: &Table, filter: &RecordFilter) -> Result<Self> {
        let mut fields: Self = parse(table, FIELDS)?;
        fields.shown = match (filter.fingerprint, fields.shown.take()) {
            (None, _) => None,
            (Some(current), Some((stored, schema))) if stored == current => Some((stored, schema)),
            (Some(current), _) => Some((current, fields.schema.clone())),
        };
        Ok(fields)
    }

    pub fn into_visible_schema(self) -> Schema {
        self.shown.map_or(self.schema, |(_, shown)| shown)
    }
}

impl PartitionProgress {
    pub fn end(&self) -> Option<Offset> {
        self.spans.last().map(|(_, end)| *end)
    }

    /// Skips to the log start offset, if that is ahead. Returns how many offsets were lost.
    pub fn skip_to(&mut self, start: Offset) -> u64 {
        let end = self.end();
        if end.is_none_or(|end| end < start) {
            self.spans.pop_if(|(from, to)| from == to);
            self.spans.push((start, start));
            self.empty_from = start;
        }
        end.map_or(0, |end| end.distance_to(start))
    }

    /// Advances to `next`. If there is a record, returns how many empty offsets precede it.
    pub fn advance(&mut self, next: Offset, record: Option<Offset>) -> u64 {
        if let Some((_, end)) = self.spans.last_mut() {
            *end = next;
        }
        let Some(offset) = record else { return 0 };
        let skipped = self.empty_from.distance_to(offset);
        self.empty_from = next;
        skipped
    }

    pub fn spans(&self) -> OffsetSet {
        self.spans.iter().map(|(from, to)| *from..*to).collect()
    }

    /// The copied offsets after the last record.
    pub fn empty_tail(&self) -> Range<Offset> {
        self.empty_from..self.end().unwrap_or_default()
    }
}

pub fn initial(topic: TopicId) -> [(String, String); 3] {
    let decoding = (DECODING.to_owned(), decoding::VERSION.to_string());
    [(FORMAT.0.to_owned(), FORMAT.1.to_owned()), topic_property(topic), decoding]
}

/// Whether the table was started by a weir that archived articles under their Avro names.
pub fn predates_public_names(table: &Table) -> bool {
    !table.metadata().properties().contains_key(DECODING)
}

pub fn topic_property(topic: TopicId) -> (String, String) {
    (TOPIC_ID.to_owned(), format!("{:016x}", topic.0))
}

/// The id of the table's topic. Fails if weir did not create the table, or a newer weir did.
pub fn topic_of(table: &Table) -> Result<TopicId> {
    let properties = table.metadata().properties();
    let name = table.identifier();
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

/// Parses a JSON property. It may be missing only if nothing was ever appended to the table.
pub fn parse<T: DeserializeOwned + Default>(table: &Table, key: &str) -> Result<T> {
    let name = table.identifier();
    match table.metadata().properties().get(key) {
        Some(json) => serde_json::from_str(json)
            .with_context(|| format!("the property {key} of the table {name} is damaged")),
        None if table.metadata().current_snapshot().is_none() => Ok(T::default()),
        None => bail!("the table {name} has lost its property {key}"),
    }
}
