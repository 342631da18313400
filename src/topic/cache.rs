//! Keeps recent blocks of all topics in memory, so that the log sends a record once to the many who
//! want it.
//!
//! Blocks from tails and blocks from replay age in separate queues, so neither can push the other
//! below half of the room.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::block::Block;
use super::version::TopicVersion;
use crate::log::{Epoch, Offset, Partition, TopicId};

/// Bounds how long a record is still served after compaction has removed it.
const MAX_AGE: Duration = Duration::from_secs(600);

pub struct BlockCache {
    limit_bytes: usize,
    state: Mutex<State>,
}

/// After an election or a recreation the same offset may hold another record, so both are part of
/// the key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    topic: Arc<str>,
    id: TopicId,
    partition: Partition,
    epoch: Option<Epoch>,
}

#[derive(Clone, Copy)]
pub enum Origin {
    Tail,
    Replay,
}

#[derive(Default)]
struct State {
    /// Each partition's blocks, by their end offset.
    blocks: HashMap<Key, BTreeMap<Offset, Arc<Block>>>,
    from_tails: Queue,
    from_replay: Queue,
}

/// Oldest first.
#[derive(Default)]
struct Queue {
    entries: VecDeque<(Key, Arc<Block>, Instant)>,
    bytes: usize,
}

impl Key {
    pub fn new(version: &TopicVersion, partition: Partition) -> Self {
        let epoch = version.epochs.get(partition);
        Self { topic: version.topic.clone(), id: version.id, partition, epoch }
    }
}

impl BlockCache {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, state: Mutex::default() })
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// Consecutive blocks from the range's start, until they have `max_bytes`.
    pub fn get(&self, key: &Key, range: &Range<Offset>, max_bytes: usize) -> Vec<Arc<Block>> {
        let state = self.state.lock();
        let Some(blocks) = state.blocks.get(key) else { return Vec::new() };
        let mut found = Vec::new();
        let mut reached = range.start;
        let mut bytes = 0;
        for (&end, block) in blocks.range(range.start.next()..) {
            if block.offsets.start > reached || reached >= range.end || bytes >= max_bytes {
                break;
            }
            reached = end;
            bytes += block.size_bytes();
            found.push(block.clone());
        }
        found
    }

    pub fn insert(&self, version: &TopicVersion, blocks: &[Arc<Block>], origin: Origin) {
        let mut state = self.state.lock();
        for block in blocks.iter().filter(|block| block.is_final()) {
            let key = Key::new(version, block.partition);
            if !index(state.blocks.entry(key.clone()).or_default(), block) {
                continue;
            }
            let queue = state.queue(origin);
            queue.bytes += block.size_bytes();
            queue.entries.push_back((key, block.clone(), Instant::now()));
        }
        while state.from_tails.bytes + state.from_replay.bytes > self.limit_bytes {
            let is_tail_larger = state.from_tails.bytes > state.from_replay.bytes;
            state.evict_oldest(if is_tail_larger { Origin::Tail } else { Origin::Replay });
        }
    }

    /// Stops serving a topic's blocks. Their memory is freed as they age.
    pub fn forget(&self, topic: &str) {
        self.state.lock().blocks.retain(|key, _| *key.topic != *topic);
    }

    /// Call it now and then.
    pub fn drop_expired(&self) {
        let mut state = self.state.lock();
        for origin in [Origin::Tail, Origin::Replay] {
            while state
                .queue(origin)
                .entries
                .front()
                .is_some_and(|(.., added)| added.elapsed() > MAX_AGE)
            {
                state.evict_oldest(origin);
            }
        }
    }
}

/// Adds the block, unless another covers it. No block may lie within another, or a lookup by end
/// offset could find the wrong one.
fn index(blocks: &mut BTreeMap<Offset, Arc<Block>>, new: &Arc<Block>) -> bool {
    let Range { start, end } = new.offsets;
    if blocks.range(end..).next().is_some_and(|(_, other)| other.offsets.start <= start) {
        return false;
    }
    while let Some((&other_end, other)) = blocks.range(..=end).next_back()
        && other.offsets.start >= start
    {
        blocks.remove(&other_end);
    }
    blocks.insert(end, new.clone());
    true
}

impl State {
    fn queue(&mut self, origin: Origin) -> &mut Queue {
        match origin {
            Origin::Tail => &mut self.from_tails,
            Origin::Replay => &mut self.from_replay,
        }
    }

    fn evict_oldest(&mut self, origin: Origin) {
        let queue = self.queue(origin);
        let Some((key, block, _)) = queue.entries.pop_front() else { return };
        queue.bytes -= block.size_bytes();
        let Some(blocks) = self.blocks.get_mut(&key) else { return };
        // A larger block may have taken its place.
        if blocks.get(&block.offsets.end).is_some_and(|indexed| Arc::ptr_eq(indexed, &block)) {
            blocks.remove(&block.offsets.end);
        }
        if blocks.is_empty() {
            self.blocks.remove(&key);
        }
    }
}
