//! The features by which events are compared: their values, each with its path.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::event::{Leaf, Leaves, Number, walk};

const MAX_FEATURES: usize = 128;
/// Longer strings are hashed as stored, because unescaping them would rarely add a match.
const MAX_UNESCAPED_BYTES: usize = 2048;

/// A hash that all spellings of a string, a number or a boolean share.
pub fn value_hash(json: &[u8]) -> u64 {
    match json.first() {
        Some(b'"') if json.len() <= MAX_UNESCAPED_BYTES => {
            xxh3_64_with_seed(&walk::unquote(json), 0)
        }
        Some(b'"' | b't' | b'f') => xxh3_64_with_seed(json, 1),
        _ => match Number::read(json).canonical() {
            Number::Integer(integer) => xxh3_64_with_seed(&integer.to_le_bytes(), 2),
            Number::Float(float) => xxh3_64_with_seed(&float.to_le_bytes(), 3),
        },
    }
}

/// An event's values, each with a hash of its path and value. If there are too many, it prefers
/// those outside arrays, and then the lowest hashes, which similar events will also have picked.
pub fn features<'a>(leaves: &'a Leaves) -> Vec<(u64, Leaf<'a>)> {
    let hashed =
        leaves.iter().map(|leaf| (xxh3_64_with_seed(leaf.path, value_hash(leaf.json)), leaf));
    let mut features: Vec<_> = hashed.collect();
    features.sort_unstable_by_key(|(hash, leaf)| (leaf.is_in_array, *hash));
    features.dedup_by_key(|(hash, _)| *hash);
    features.truncate(MAX_FEATURES);
    features
}
