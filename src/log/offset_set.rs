//! Sets of offsets.

use std::ops::Range;

use super::position::Offset;

/// Ranges in order, none of them empty or touching another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OffsetSet(Vec<Range<Offset>>);

impl OffsetSet {
    pub fn all() -> Self {
        (Offset(0)..Offset::MAX).into()
    }

    pub fn ranges(&self) -> &[Range<Offset>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.start.distance_to(range.end)).sum()
    }

    /// From the first offset to the last.
    pub fn extent(&self) -> Option<Range<Offset>> {
        Some(self.0.first()?.start..self.0.last()?.end)
    }

    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let starts = [Offset(0)].into_iter().chain(other.0.iter().map(|range| range.end));
        let ends = other.0.iter().map(|range| range.start).chain([Offset::MAX]);
        self.intersect(&starts.zip(ends).map(|(start, end)| start..end).collect())
    }

    pub fn contains(&self, offset: Offset) -> bool {
        self.ending_after(offset).first().is_some_and(|range| range.start <= offset)
    }

    pub fn intersect(&self, other: &Self) -> Self {
        let overlaps = self.0.iter().flat_map(|range| {
            let others =
                other.ending_after(range.start).iter().take_while(|other| other.start < range.end);
            others.map(|other| range.start.max(other.start)..range.end.min(other.end))
        });
        Self(overlaps.collect())
    }

    /// Removes the last `count` offsets, and returns them.
    pub fn split_off_last(&mut self, mut count: u64) -> Self {
        let mut last = Vec::new();
        while count > 0
            && let Some(range) = self.0.last_mut()
        {
            let taken = count.min(range.start.distance_to(range.end));
            last.push(Offset(range.end.0 - taken)..range.end);
            range.end.0 -= taken;
            count -= taken;
            self.0.pop_if(|range| range.is_empty());
        }
        last.reverse();
        Self(last)
    }

    /// The first range in `within` that is worth reading in one go. It runs over gaps of up to
    /// `stride` offsets, which cost less to read than to seek over.
    pub fn next_range(&self, within: &Range<Offset>, stride: u64) -> Option<Range<Offset>> {
        // Bounds the work of a caller that comes back for the rest after every slice.
        const MAX_JOINED: usize = 16_384;
        let ranges = self.ending_after(within.start).iter().take(MAX_JOINED);
        let mut ranges = ranges.take_while(|range| range.start < within.end);
        let mut joined = ranges.next()?.clone();
        for range in ranges {
            if joined.end.distance_to(range.start) > stride {
                break;
            }
            joined.end = range.end;
        }
        let joined = joined.start.max(within.start)..joined.end.min(within.end);
        (!joined.is_empty()).then_some(joined)
    }

    fn ending_after(&self, offset: Offset) -> &[Range<Offset>] {
        &self.0[self.0.partition_point(|range| range.end <= offset)..]
    }
}

impl From<Range<Offset>> for OffsetSet {
    fn from(range: Range<Offset>) -> Self {
        std::iter::once(range).collect()
    }
}

impl FromIterator<Range<Offset>> for OffsetSet {
    /// The union of the ranges.
    fn from_iter<I: IntoIterator<Item = Range<Offset>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        ranges.shrink_to_fit();
        Self(ranges)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(ranges: &[(u64, u64)]) -> OffsetSet {
        ranges.iter().map(|&(start, end)| Offset(start)..Offset(end)).collect()
    }

    #[test]
    fn ranges_join_intersect_and_are_read_over_short_gaps() {
        let set = spans(&[(30, 31), (0, 5), (5, 8), (2, 3), (9, 9), (10, 12)]);
        assert_eq!(set, spans(&[(0, 8), (10, 12), (30, 31)]));
        assert_eq!(
            set.intersect(&spans(&[(7, 11), (12, 99)])),
            spans(&[(7, 8), (10, 11), (30, 31)])
        );
        assert_eq!(
            (set.count(), set.contains(Offset(8)), set.contains(Offset(10))),
            (11, false, true)
        );
        assert_eq!(set.next_range(&(Offset(3)..Offset(99)), 2), Some(Offset(3)..Offset(12)));
        assert_eq!(set.next_range(&(Offset(12)..Offset(30)), 2), None);
    }
}
