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
    held: foldhash::HashMap<u64, Held>,
}

/// Hashes do not compress, and can be worked out again.
#[derive(Deserialize)]
struct Stored {
    error: u64,
    held: Vec<Held>,
}

#[derive(Serialize, Deserialize)]
struct Held {
    json: Box<[u8]>,
    /// How often it was seen while it was held.
    count: u64,
    /// The same, less what each purge since has taken from all.
    weight: u64,
}

impl Frequent {
    /// Returns whether the value was held already.
    pub fn add(&mut self, identity: u64, json: &[u8]) -> bool {
        if let Some(held) = self.held.get_mut(&identity) {
            (held.count, held.weight) = (held.count + 1, held.weight + 1);
            return true;
        }
        self.held.insert(identity, Held { json: json.into(), count: 1, weight: 1 });
        self.purge();
        false
    }

    pub fn merge(&mut self, other: Self) {
        self.error += other.error;
        for (identity, other) in other.held {
            let held =
                self.held.entry(identity).or_insert(Held { json: other.json, count: 0, weight: 0 });
            (held.count, held.weight) = (held.count + other.count, held.weight + other.weight);
        }
        self.purge();
    }

    /// How many distinct values there are, if none was ever dropped.
    pub fn exact_count(&self) -> Option<usize> {
        (self.error == 0).then_some(self.held.len())
    }

    /// The values that are surely more frequent than those that were dropped, most frequent first.
    pub fn top(&self) -> Vec<(&[u8], u64)> {
        let sure = self.held.values().filter(|held| held.count > self.error);
        let mut top: Vec<_> = sure.map(|held| (&*held.json, held.count)).collect();
        top.sort_unstable_by_key(|&(json, count)| (std::cmp::Reverse(count), json));
        top
    }

    /// Takes the same from more than half of the capacity, so the error stays under 2/256 of all.
    fn purge(&mut self) {
        if self.held.len() > CAPACITY {
            let mut weights: Vec<_> = self.held.values().map(|held| held.weight).collect();
            let taken =
                *weights.select_nth_unstable_by(CAPACITY / 2, |left, right| right.cmp(left)).1;
            self.held.retain(|_, held| {
                held.weight = held.weight.saturating_sub(taken);
                held.weight > 0
            });
            self.error += taken;
        }
    }
}

fn values_only<S: serde::Serializer>(
    held: &foldhash::HashMap<u64, Held>,
    output: S,
) -> Result<S::Ok, S::Error> {
    let mut values: Vec<_> = held.values().collect();
    values.sort_unstable_by_key(|held| &held.json);
    values.serialize(output)
}

impl From<Stored> for Frequent {
    fn from(Stored { error, held }: Stored) -> Self {
        Self {
            error,
            held: held.into_iter().map(|held| (super::identity(&held.json), held)).collect(),
        }
    }
}
