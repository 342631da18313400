//! The table properties that record weir's progress. They change in the same commit as the files.
//!
//! | property         | value                                                            |
//! |------------------|------------------------------------------------------------------|
//! | `weir.format`    | `1`; `2` once the table has truncated rows; `3` once it has headers |
//! | `weir.topic-id`  | the topic's identity, in hex                                     |
//! | `weir.decoding`  | the version of weir's decoding that began the table; 1 if absent |
//! | `weir.offsets`   | a [`TableProgress`], as JSON                                     |
//! | `weir.fields`    | the [`DiscoveredFields`], as JSON                                |
//! | `weir.truncated` | from format 2 on, an SQL condition that matches the truncated rows          |
//!
//! Each of weir's snapshots has `weir.ranges` in its summary: the offsets that it added.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, bail};
use iceberg::table::Table;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::layout::{GENERATION, OFFSET, PARTITION};
use crate::event::RecordFilter;
use crate::event::schema::{DeclaredTypes, Schema};
use crate::log::{Epoch, Epochs, Offset, OffsetSet, Partition, PerPartition, TopicId, decoding};

const FORMAT: &str = "weir.format";
const FORMAT_PLAIN: &str = "1";
/// A weir that knows only format 1 would serve the truncated rows.
const FORMAT_TRUNCATED: &str = "2";
/// A weir that does not know the column of headers can neither read nor fill it.
const FORMAT_HEADERS: &str = "3";
const TRUNCATED: &str = "weir.truncated";
const TOPIC_ID: &str = "weir.topic-id";
const DECODING: &str = "weir.decoding";
pub const OFFSETS: &str = "weir.offsets";
pub const FIELDS: &str = "weir.fields";
pub const RANGES: &str = "weir.ranges";

/// For each partition.
const MAX_PAST_EPOCHS: usize = 16;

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
    /// were copied, or the operator skipped them.
    spans: Vec<(Offset, Offset)>,
    /// The copied offsets from here on hold no records.
    empty_from: Offset,
    /// The leader epoch in which the log last agreed with the copied offsets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<Epoch>,
    /// Each offset at which the log was truncated below what had been copied, oldest first. `iceberg` can
    /// only append, so the truncated rows stay in the table, and their generation tells them apart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    truncations: Vec<Offset>,
    /// Where the latest past epochs ended. Kafka forgets that when their records expire, but a
    /// client may still resume in the archive with one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub past_epochs: Vec<(Epoch, Offset)>,
}

/// The fields found in the archived events.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DiscoveredFields {
    /// The schema of all events. The typed columns are derived from it.
    pub schema: Schema,
    /// The standing filter's fingerprint, and the schema of the events that match the filter.
    pub shown: Option<(u64, Schema)>,
    /// Of the events that match the standing filter. An earlier weir ignores it, and drops it.
    #[serde(default)]
    pub declared: DeclaredTypes,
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
        let mut schema = self.shown.map_or(self.schema, |(_, shown)| shown);
        schema.declared = self.declared;
        schema
    }
}

impl TableProgress {
    /// The next offset to copy.
    pub fn position(&self, partition: Partition) -> Offset {
        self.partitions.get(partition).and_then(PartitionProgress::end).unwrap_or_default()
    }

    pub fn epochs(&self) -> Epochs {
        let partitions = self.partitions.iter();
        partitions.filter_map(|(partition, copied)| Some((partition, copied.epoch?))).collect()
    }

    /// The table properties that record this.
    pub fn to_properties(&self, has_headers: bool) -> Result<Vec<(&'static str, String)>> {
        let mut properties = vec![(OFFSETS, serde_json::to_string(self)?)];
        let mut conditions = Vec::new();
        for (partition, copied) in self.partitions.iter() {
            for (generation, offset) in copied.truncations.iter().enumerate() {
                conditions.push(format!(
                    "({PARTITION} = {partition} AND {OFFSET} >= {offset} AND coalesce({GENERATION}, 0) <= {generation})"
                ));
            }
        }
        if has_headers {
            properties.push((FORMAT, FORMAT_HEADERS.to_owned()));
        } else if !conditions.is_empty() {
            properties.push((FORMAT, FORMAT_TRUNCATED.to_owned()));
        }
        if !conditions.is_empty() {
            properties.push((TRUNCATED, conditions.join(" OR ")));
        }
        Ok(properties)
    }
}

impl PartitionProgress {
    pub fn end(&self) -> Option<Offset> {
        self.spans.last().map(|(_, end)| *end)
    }

    /// Records where the current epoch has ended.
    pub fn end_epoch(&mut self, end: Offset) {
        let Some(epoch) = self.epoch else { return };
        self.past_epochs.retain(|(past, _)| *past != epoch);
        if self.past_epochs.len() >= MAX_PAST_EPOCHS {
            self.past_epochs.remove(0);
        }
        self.past_epochs.push((epoch, end));
    }

    /// Leaves a hole up to `start`, if that is ahead. Returns how many offsets the hole has.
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

    /// Goes back to `end`, where the log was truncated. `empty_from` is where the offsets without a
    /// record that lead up to `end` begin.
    pub fn truncate(&mut self, end: Offset, empty_from: Offset) {
        self.truncations.push(end);
        self.spans.retain(|(from, _)| *from < end);
        if let Some((_, to)) = self.spans.last_mut() {
            *to = end.min(*to);
        }
        self.empty_from = empty_from;
        self.skip_to(end);
    }

    /// The generation of rows that are written now.
    pub fn generation(&self) -> u32 {
        self.truncations.len() as u32
    }

    /// The rows of this generation from the returned offset on were truncated from the log.
    pub fn valid_until(&self, generation: u32) -> Offset {
        self.truncations.iter().skip(generation as usize).copied().min().unwrap_or(Offset::MAX)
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
    [(FORMAT.to_owned(), FORMAT_PLAIN.to_owned()), topic_property(topic), decoding]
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
    match properties.get(FORMAT).map(String::as_str) {
        None => bail!("the table {name} was not made by weir; set another archive.namespace"),
        Some(FORMAT_PLAIN | FORMAT_TRUNCATED | FORMAT_HEADERS) => {}
        Some(format) => {
            bail!("the table {name} has format {format}, which needs a newer weir")
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncations_hide_only_earlier_rows_and_change_the_format() -> Result<()> {
        let released = r#"{"partitions":[{"spans":[[0,30],[40,60]],"empty_from":60}],"rows":50,"committed_ms":1}"#;
        let mut progress: TableProgress = serde_json::from_str(released)?;
        assert_eq!(progress.to_properties(false)?, [(OFFSETS, released.to_owned())]);

        let copied = progress.partitions.entry(Partition(0));
        // Into the hole, and then below it, where offsets 7 to 9 hold no record.
        copied.truncate(Offset(35), Offset(35));
        assert_eq!(copied.advance(Offset(36), Some(Offset(35))), 0);
        assert_eq!(copied.spans, [(Offset(0), Offset(30)), (Offset(35), Offset(36))]);
        copied.truncate(Offset(10), Offset(7));
        assert_eq!(copied.advance(Offset(11), Some(Offset(10))), 3);
        copied.advance(Offset(90), None);
        copied.truncate(Offset(20), Offset(11));
        assert_eq!(copied.spans, [(Offset(0), Offset(20))]);
        assert_eq!(
            [0, 1, 2, 3].map(|generation| copied.valid_until(generation)),
            [Offset(10), Offset(10), Offset(20), Offset::MAX]
        );

        let properties = progress.to_properties(false)?;
        let stored = r#"{"partitions":[{"spans":[[0,20]],"empty_from":11,"truncations":[35,10,20]}],"rows":50,"committed_ms":1}"#;
        assert_eq!(properties[..2], [(OFFSETS, stored.to_owned()), (FORMAT, "2".to_owned())]);
        Ok(())
    }
}
