//! Bounds the names that become labels of metrics.

use std::collections::BTreeSet;

use parking_lot::Mutex;

/// A series outlives what it measures, so names beyond this many share one label.
const MAX_LABELS: usize = 1024;

pub static STREAMS: Labels = Labels::new();
pub static INDEXES: Labels = Labels::new();

pub struct Labels(Mutex<BTreeSet<String>>);

impl Labels {
    const fn new() -> Self {
        Self(Mutex::new(BTreeSet::new()))
    }

    pub fn of(&self, name: &str) -> String {
        let mut labels = self.0.lock();
        if labels.len() < MAX_LABELS {
            labels.insert(name.to_owned());
        }
        labels.get(name).map_or("(other)", String::as_str).to_owned()
    }
}
