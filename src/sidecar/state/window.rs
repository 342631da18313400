//! Lets a scan pass over the events that are not current. It holds a window of offsets for each
//! partition, so its memory does not grow with the number of keys.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::fold::{LISTING_ENTRIES, Listed, Standing};
use super::reader::StateReader;
use crate::log::{LogError, Offset, OffsetRanges, OffsetSet, Partition};

#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    Current,
    /// Also whatever lies beyond the cut, or has no entry.
    AllButSuperseded,
}

pub struct StateSkip {
    pub state: Arc<StateReader>,
    keep: Keep,
    windows: Mutex<BTreeMap<Partition, Arc<Window>>>,
}

/// Tells which offsets of some ranges are kept.
#[derive(Default)]
pub struct KeptOffsets(BTreeMap<Partition, Arc<Window>>);

struct Window {
    offsets: Range<Offset>,
    keep: Keep,
    /// The current offsets for [`Keep::Current`], and otherwise the superseded ones.
    marked: RoaringTreemap,
    /// The kept offsets, with the gaps between them that are not worth a seek.
    reads: OffsetSet,
}

impl StateSkip {
    pub fn new(state: Arc<StateReader>, keep: Keep) -> Self {
        Self { state, keep, windows: Mutex::default() }
    }

    /// Narrows the first range, and maybe others, to the next offsets that must be read. No offset
    /// that a narrowed range skips at its start is kept. An empty one only moves the position.
    pub async fn narrow(
        &self,
        ranges: OffsetRanges,
    ) -> Result<(OffsetRanges, KeptOffsets), LogError> {
        let mut narrowed = OffsetRanges::new();
        let mut kept = KeptOffsets::default();
        let mut entries = 0;
        for (partition, range) in ranges {
            let cut = self.state.within.get(&partition).map_or(Offset(0), |within| within.end);
            if range.start >= cut || range.is_empty() {
                let start = if self.keep == Keep::Current { range.end } else { range.start };
                narrowed.insert(partition, start..range.end);
                continue;
            }
            let cached = self.windows.lock().get(&partition).cloned();
            let window = match cached {
                Some(window) if window.offsets.contains(&range.start) => window,
                // The others must not hold up the first event.
                _ if entries >= LISTING_ENTRIES => continue,
                _ => {
                    let offsets = range.start..range.end.min(cut);
                    let (listed, end) = self.state.list(partition, offsets, None).await?;
                    entries += listed.len();
                    let window =
                        Window::new(range.start..end, &listed, self.keep, self.state.stride);
                    let window = Arc::new(window);
                    self.windows.lock().insert(partition, window.clone());
                    window
                }
            };
            let end = range.end.min(window.offsets.end);
            narrowed.insert(partition, window.reads.next_range(&range, 0).unwrap_or(end..end));
            kept.0.insert(partition, window);
        }
        Ok((narrowed, kept))
    }
}

impl KeptOffsets {
    /// For an offset in the ranges that came with this.
    pub fn contains(&self, partition: Partition, offset: Offset) -> bool {
        self.0
            .get(&partition)
            .is_none_or(|window| window.marked.contains(offset.0) == (window.keep == Keep::Current))
    }
}

impl Window {
    fn new(offsets: Range<Offset>, listed: &[Listed], keep: Keep, stride: u64) -> Self {
        let standing = if keep == Keep::Current { Standing::Current } else { Standing::Superseded };
        let marked =
            listed.iter().filter(|event| event.standing == standing).map(|event| event.offset);
        let mut kept: OffsetSet = marked.clone().map(|offset| offset..offset.next()).collect();
        if keep == Keep::AllButSuperseded {
            kept = OffsetSet::from(offsets.clone()).without(&kept);
        }
        let mut reads = Vec::new();
        let mut rest = offsets.clone();
        while let Some(range) = kept.next_range(&rest, stride) {
            rest.start = range.end;
            reads.push(range);
        }
        let marked = marked.map(|offset| offset.0).collect();
        Self { offsets, keep, marked, reads: reads.into_iter().collect() }
    }
}
