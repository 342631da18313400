//! The most frequent values, by Misra and Gries's method.
//!
//! Nothing here depends on the order of a hash table, so equal input gives equal results.

use serde::{Deserialize, Serialize};

const CAPACITY: usize = 256;

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Frequent {
    /// The maximum undercount of any value. A value without a counter occurred at most this often.
    pub error: u64,
    #[serde(serialize_with = "values_only")]
    counters: foldhash::HashMap<u64, Counter>,
}

/// The stored form omits the hashes, which do not compress and can be recomputed.
#[derive(Deserialize)]
struct Stored {
    error: u64,
    counters: Vec<Counter>,
}

#[derive(Serialize, Deserialize)]
struct Counter {
    json: Box<[u8]>,
    /// How often the value occurred since it got this counter.
    count: u64,
    /// The count, minus the decrements of all purges since then.
    weight: u64,
}

impl Frequent {
    /// Counts a value. Returns whether it already had a counter.
    pub fn add(&mut self, value_hash: u64, json: &[u8]) -> bool {
        if let Some(counter) = self.counters.get_mut(&value_hash) {
            counter.count += 1;
            counter.weight += 1;
            return true;
        }
        self.counters.insert(value_hash, Counter { json: json.into(), count: 1, weight: 1 });
        self.purge();
        false
    }

    pub fn merge(&mut self, other: Self) {
        self.error += other.error;
        for (value_hash, other) in other.counters {
            let counter = self.counters.entry(value_hash).or_insert(Counter {
                json: other.json,
                count: 0,
                weight: 0,
            });
            counter.count += other.count;
            counter.weight += other.weight;
        }
        self.purge();
    }

    /// How many distinct values there are, if none was ever dropped.
    pub fn exact_count(&self) -> Option<usize> {
        (self.error == 0).then_some(self.counters.len())
    }

    /// The values that are surely more frequent than those that were dropped, most frequent first.
    pub fn top(&self) -> Vec<(&[u8], u64)> {
        let certain = self.counters.values().filter(|counter| counter.count > self.error);
        let mut top: Vec<_> = certain.map(|counter| (&*counter.json, counter.count)).collect();
        top.sort_unstable_by_key(|&(json, count)| (std::cmp::Reverse(count), json));
        top
    }

    /// Subtracts the median weight from every counter, and drops those that reach zero. More than
    /// half of the capacity loses the full amount, so the error stays under 2/256 of the total
    /// count.
    fn purge(&mut self) {
        if self.counters.len() > CAPACITY {
            let mut weights: Vec<_> =
                self.counters.values().map(|counter| counter.weight).collect();
            let decrement =
                *weights.select_nth_unstable_by(CAPACITY / 2, |left, right| right.cmp(left)).1;
            self.counters.retain(|_, counter| {
                counter.weight = counter.weight.saturating_sub(decrement);
                counter.weight > 0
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
    values.sort_unstable_by_key(|counter| &counter.json);
    values.serialize(output)
}

impl From<Stored> for Frequent {
    fn from(Stored { error, counters }: Stored) -> Self {
        Self {
            error,
            counters: counters
                .into_iter()
                .map(|counter| (super::value_hash(&counter.json), counter))
                .collect(),
        }
    }
}
