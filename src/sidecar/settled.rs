//! Remembers small stored values that never change, since a walk through the skip levels reads
//! dozens of them for each partition.

use fjall::Slice;
use parking_lot::Mutex;

const MAX_BYTES: usize = 16 << 20;
const ENTRY_OVERHEAD: usize = 128;

/// Shared by all topics. It starts empty again when it is full.
#[derive(Default)]
pub struct Settled(Mutex<Held>);

#[derive(Default)]
struct Held {
    /// By the number of a space and a key in it.
    values: foldhash::HashMap<(u64, Vec<u8>), Slice>,
    bytes: usize,
}

impl Settled {
    pub fn get(&self, place: &(u64, Vec<u8>)) -> Option<Slice> {
        self.0.lock().values.get(place).cloned()
    }

    pub fn keep(&self, place: (u64, Vec<u8>), value: &[u8]) {
        let mut held = self.0.lock();
        if held.bytes > MAX_BYTES {
            *held = Held::default();
        }
        held.bytes += ENTRY_OVERHEAD + value.len();
        // A copy, since the store's own slice holds on to a whole block of its file.
        held.values.insert(place, value.into());
    }
}
