//! A filter's list of values. It may have thousands, so it is kept as their JSON and eight bytes
//! for each.

use crate::event::Scalar;

/// Equal for the same values in any order.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ValueSet {
    json: Box<[u8]>,
    /// Sorted by key.
    entries: Box<[Entry]>,
    /// Producers omit false flags, so `false` also matches an absent field.
    pub has_false: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Entry {
    /// The low half of [`Scalar::key`].
    key: u32,
    /// Where the value's JSON ends. It starts where the one before ends.
    end: u32,
}

impl ValueSet {
    /// Takes the JSON of each value.
    pub fn new<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let values: Vec<_> =
            values.filter_map(|json| Some((json, Scalar::read(json.as_bytes())?))).collect();
        let mut keyed: Vec<_> =
            values.iter().map(|(json, value)| (value.key() as u32, *json)).collect();
        keyed.sort_unstable();
        keyed.dedup();
        let mut json = Vec::new();
        let mut entries = Vec::with_capacity(keyed.len());
        for (key, text) in keyed {
            json.extend_from_slice(text.as_bytes());
            entries.push(Entry { key, end: json.len() as u32 });
        }
        let has_false = values.iter().any(|(_, value)| value.is_false());
        Self { json: json.into(), entries: entries.into(), has_false }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.json.len() + size_of_val(&*self.entries)
    }

    pub fn values(&self) -> impl Iterator<Item = Scalar<'_>> {
        (0..self.entries.len()).filter_map(|index| self.value(index))
    }

    pub fn contains(&self, value: &Scalar) -> bool {
        let key = value.key() as u32;
        let first = self.entries.partition_point(|entry| entry.key < key);
        (first..self.entries.len())
            .take_while(|&index| self.entries[index].key == key)
            .filter_map(|index| self.value(index))
            .any(|wanted| value.compare(&wanted).is_some_and(|order| order.is_eq()))
    }

    fn value(&self, index: usize) -> Option<Scalar<'_>> {
        let start = if index == 0 { 0 } else { self.entries[index - 1].end };
        Scalar::read(&self.json[start as usize..self.entries[index].end as usize])
    }
}
