//! The most frequent values, by Misra and Gries's method.
//!
//! Nothing here depends on the order of a hash table, so equal input gives equal results.

use serde::{Deserialize, Serialize};

const CAPACITY: usize = 256;

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Frequent {
    /// The most by which any count falls short. A value that is not held is no more frequent.
    pub error: u64,
    #[serde(serialize_with = "values_only")]
    counters: foldhash::HashMap<u64, Counter>,
}

/// Hashes do not compress, and can be worked out again.
#[derive(Deserialize)]
struct Stored {
    error: u64,
    counters: Vec<Counter>,
}

#[derive(Serialize, Deserialize)]
struct Counter {
    json: Box<[u8]>,
    /// How often it was seen while it was held.
    count: u64,
    /// The same, less what each purge since has taken from all.
    weight: u64,
}

impl Frequent {
    /// Returns whether the value was held already.
    pub fn add(&mut self, value_hash: u64, json: &[u8]) -> bool {
        if let Some(counters) = self.counters.get_mut(&value_hash) {
            (counters.count, counters.weight) = (counters.count + 1, counters.weight + 1);
            return true;
        }
        self.counters.insert(value_hash, Counter { json: json.into(), count: 1, weight: 1 });
        self.purge();
        false
    }

    pub fn merge(&mut self, other: Self) {
        self.error += other.error;
        for (value_hash, other) in other.counters {
            let counters = self.counters.entry(value_hash).or_insert(Counter {
                json: other.json,
                count: 0,
                weight: 0,
            });
            (counters.count, counters.weight) =
                (counters.count + other.count, counters.weight + other.weight);
        }
        self.purge();
    }

    /// How many distinct values there are, if none was ever dropped.
    pub fn exact_count(&self) -> Option<usize> {
        (self.error == 0).then_some(self.counters.len())
    }

    /// The values that are surely more frequent than those that were dropped, most frequent first.
    pub fn top(&self) -> Vec<(&[u8], u64)> {
        let certain = self.counters.values().filter(|counters| counters.count > self.error);
        let mut top: Vec<_> = certain.map(|counters| (&*counters.json, counters.count)).collect();
        top.sort_unstable_by_key(|&(json, count)| (std::cmp::Reverse(count), json));
        top
    }

    /// Takes the same from more than half of the capacity, so the error stays under 2/256 of all.
    fn purge(&mut self) {
        if self.counters.len() > CAPACITY {
            let mut weights: Vec<_> =
                self.counters.values().map(|counters| counters.weight).collect();
            let decrement =
                *weights.select_nth_unstable_by(CAPACITY / 2, |left, right| right.cmp(left)).1;
            self.counters.retain(|_, counters| {
                counters.weight = counters.weight.saturating_sub(decrement);
                counters.weight > 0
            });
            self.error += decrement;
        }
    }
}

fn values_only<S: serde::Serializer>(
    counters: &foldhash::HashMap<u64, Counter>,
    output: S,
) -> Result<S::Ok, S::Error> {
    let mut values: Vec<_> = counters.values().collect();
    values.sort_unstable_by_key(|counters| &counters.json);
    values.serialize(output)
}

impl From<Stored> for Frequent {
    fn from(Stored { error, counters }: Stored) -> Self {
        Self {
            error,
            counters: counters
                .into_iter()
                .map(|counters| (super::value_hash(&counters.json), counters))
                .collect(),
        }
    }
}
