//! The rule for a key's current event, as a plain fold over all records.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::support::*;

/// A partition and an offset.
pub type Place = (u64, u64);

#[derive(Clone, Debug)]
pub struct Written {
    pub place: Place,
    pub timestamp_ms: i64,
    pub kafka_key: String,
    /// `None` for a tombstone.
    pub value: Option<Value>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum KeyedBy {
    /// The wiki and the name.
    Paths,
    Kafka,
}

impl Written {
    pub fn key(&self, keyed_by: KeyedBy) -> Option<String> {
        if keyed_by == KeyedBy::Kafka {
            return Some(self.kafka_key.clone());
        }
        let value = self.value.as_ref()?;
        Some(format!("{}/{}", value["is_part_of"]["identifier"].as_str()?, value["name"].as_str()?))
    }

    /// Empty for a tombstone.
    pub fn kind(&self) -> &str {
        self.value.as_ref().map_or("", |value| value["event"]["type"].as_str().unwrap())
    }

    fn version(&self) -> Option<u64> {
        self.value.as_ref()?["version"]["identifier"].as_u64()
    }
}

/// The current event of each key. Each partition's records must be in offset order.
pub fn fold(records: &[Written], keyed_by: KeyedBy) -> Vec<&Written> {
    // Only a key's own records bear on its order, and a tombstone is known by its Kafka key.
    let mut by_kafka_key: BTreeMap<&str, Vec<&Written>> = BTreeMap::new();
    for record in records.iter().filter(|record| record.kind() != "visibility-change") {
        by_kafka_key.entry(&record.kafka_key).or_default().push(record);
    }
    let mut current: BTreeMap<String, &Written> = BTreeMap::new();
    for record in by_kafka_key.into_values().flat_map(in_log_order) {
        if record.value.is_none() {
            current.retain(|_, event| event.kafka_key != record.kafka_key);
            continue;
        }
        let Some(key) = record.key(keyed_by) else { continue };
        let held = current.get(&key).and_then(|event| event.version());
        if record.kind() == "delete" {
            current.remove(&key);
        } else if record.version().zip(held).is_none_or(|(own, held)| own >= held) {
            current.insert(key, record);
        }
    }
    current.into_values().collect()
}

/// The records that `latest` sends of those up to its cut.
pub fn not_superseded(records: &[Written], keyed_by: KeyedBy) -> Vec<&Written> {
    let current: BTreeSet<Place> = fold(records, keyed_by).iter().map(|it| it.place).collect();
    let is_superseded = |record: &Written| {
        record.kind() == "update"
            && record.key(keyed_by).is_some()
            && !current.contains(&record.place)
    };
    records.iter().filter(|record| !is_superseded(record)).collect()
}

/// Merges the partitions by timestamp and then partition, each in offset order.
pub fn in_log_order<'a>(records: impl IntoIterator<Item = &'a Written>) -> Vec<&'a Written> {
    let mut partitions: BTreeMap<u64, VecDeque<&Written>> = BTreeMap::new();
    for record in records {
        partitions.entry(record.place.0).or_default().push_back(record);
    }
    let next = || {
        let waiting = partitions.values_mut().filter(|queue| !queue.is_empty());
        waiting.min_by_key(|queue| queue[0].timestamp_ms)?.pop_front()
    };
    std::iter::from_fn(next).collect()
}

/// The records before each partition's first that has at least this timestamp.
pub fn before(records: &[Written], time_ms: i64) -> Vec<Written> {
    let mut ended = BTreeSet::new();
    let is_before = |record: &&Written| {
        if record.timestamp_ms >= time_ms {
            ended.insert(record.place.0);
        }
        !ended.contains(&record.place.0)
    };
    records.iter().filter(is_before).cloned().collect()
}

pub fn places<'a>(records: impl IntoIterator<Item = &'a Written>) -> Vec<Place> {
    let mut places: Vec<_> = records.into_iter().map(|record| record.place).collect();
    places.sort_unstable();
    places
}
