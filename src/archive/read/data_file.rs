//! What the table's metadata says about one data file.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Deref, Range};
use std::sync::OnceLock;

use iceberg::spec::{DataContentType, Datum, ManifestEntry, PrimitiveLiteral};
use iceberg::table::Table;
use xxhash_rust::xxh3::xxh3_128;

use crate::archive::checksums::Checksums;
use crate::archive::layout::{OFFSET_ID, PARTITION_ID, TIMESTAMP_ID};
use crate::archive::properties;
use crate::event::time;
use crate::log::{Offset, OffsetRanges, Partition};

/// By partition and generation.
pub type CoveredOffsets = BTreeMap<(Partition, u32), Vec<Range<Offset>>>;

pub struct DataFile {
    pub id: u128,
    pub path: String,
    pub bytes: u64,
    pub checksums: Option<Checksums>,
    /// Whether this is the only file of one of weir's commits.
    pub is_whole_commit: bool,
    pub is_delete_file: bool,
    pub rows: u64,
    bounds: Bounds,
    /// The offsets that the file's commit added, if weir made that commit and its snapshot has not
    /// expired.
    commit: Option<OffsetRanges>,
    /// The offsets that the file's rows cover. Computed only after rows were deleted from the
    /// table.
    pub covered_offsets: OnceLock<CoveredOffsets>,
}

impl DataFile {
    pub fn new(table: &Table, entry: &ManifestEntry) -> Self {
        let data = entry.data_file();
        let number = |bounds: &HashMap<i32, Datum>, id| match bounds.get(&id)?.literal() {
            PrimitiveLiteral::Long(number) => Some(*number),
            _ => None,
        };
        let min_max = |id| number(data.lower_bounds(), id).zip(number(data.upper_bounds(), id));
        let snapshot = entry.snapshot_id().and_then(|id| table.metadata().snapshot_by_id(id));
        let summary = |key: &str| snapshot?.summary().additional_properties.get(key);
        let commit: Option<OffsetRanges> =
            summary(properties::RANGES).and_then(|ranges| serde_json::from_str(ranges).ok());
        Self {
            id: xxh3_128(data.file_path().as_bytes()),
            path: data.file_path().to_owned(),
            bytes: data.file_size_in_bytes(),
            checksums: Checksums::from_path(data.file_path()),
            is_whole_commit: commit.is_some()
                && summary("added-data-files").is_some_and(|count| count == "1"),
            is_delete_file: data.content_type() != DataContentType::Data,
            rows: data.record_count(),
            bounds: Bounds::new([PARTITION_ID, OFFSET_ID, TIMESTAMP_ID].map(min_max)),
            commit,
            covered_offsets: OnceLock::new(),
        }
    }

    /// The offsets of the partition that the file may hold. The file's own bounds span all its
    /// partitions, so the commit's range is often much tighter.
    pub fn offsets_in(&self, partition: Partition) -> Option<Range<Offset>> {
        if !self.may_contain(partition) {
            return None;
        }
        let own = &self.offsets;
        let commit = self.commit.as_ref().map_or(Some(own), |commit| commit.get(&partition))?;
        Some(own.start.max(commit.start)..own.end.min(commit.end)).filter(|range| !range.is_empty())
    }
}

impl Deref for DataFile {
    type Target = Bounds;

    fn deref(&self) -> &Bounds {
        &self.bounds
    }
}

/// The partitions, offsets and timestamps that a file or a row group may hold.
#[derive(Clone)]
pub struct Bounds {
    pub partitions: Range<i64>,
    pub offsets: Range<Offset>,
    pub times_ms: Range<i64>,
}

impl Bounds {
    /// Takes the minimum and maximum, if known, of the partition, the offset and the timestamp in
    /// microseconds.
    pub fn new(min_max: [Option<(i64, i64)>; 3]) -> Self {
        let [partitions, offsets, times] =
            min_max.map(|known| known.unwrap_or((i64::MIN, i64::MAX)));
        Self {
            partitions: partitions.0..partitions.1.saturating_add(1),
            offsets: Offset(offsets.0.max(0) as u64)..Offset(offsets.1.max(0) as u64).next(),
            times_ms: to_millis(times.0)..to_millis(times.1) + 1,
        }
    }

    pub fn may_contain(&self, partition: Partition) -> bool {
        self.partitions.contains(&partition.0.into())
    }

    pub fn overlaps(&self, times_ms: &Range<i64>) -> bool {
        self.times_ms.start < times_ms.end && times_ms.start < self.times_ms.end
    }
}

/// Clamps the result, because older files have -1 for a record without a timestamp.
pub fn to_millis(micros: i64) -> i64 {
    time::clamp_ms(micros.div_euclid(1000))
}
