//! One hour's batches or one snapshot: the offsets that its files are made of.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::runtime::Handle;
use xxhash_rust::xxh3::xxh3_128;

use super::error::ExportError;
use super::file::{Boundaries, Digest, FileName};
use crate::config::Config;
use crate::event::StateKey;
use crate::event::time::{self, DAY_MS, now_ms};
use crate::log::{
    Cut, Epochs, LogError, Offset, OffsetRanges, OffsetSet, Partition, PerPartition, TopicSnapshot,
};
use crate::sidecar::state::{Listed, Standing, StateReader};
use crate::streams::Stream;

/// Increase it with any change to the bytes of a file.
const FORMAT: u8 = 1;
const HOUR_MS: i64 = 3_600_000;
const MIN_PIN_MS: i64 = 2 * DAY_MS;

#[derive(Clone, Copy, PartialEq)]
pub enum Period {
    Snapshot,
    /// The hour that starts at this time.
    Hour(i64),
}

pub struct Edition {
    pub period: Period,
    pub end_ms: i64,
    pub stream: Arc<Stream>,
    pub(super) topic: Arc<TopicSnapshot>,
    pub(super) ranges: OffsetRanges,
    /// What the log and the archive had when it was opened.
    pub(super) available: PerPartition<OffsetSet>,
    /// A hash of all that decides its files' bytes.
    pub(super) name: String,
    key: Arc<StateKey>,
}

/// A record with an old timestamp may still be appended, and would move the cut of a time.
#[derive(Serialize, Deserialize)]
struct TimeCut {
    cut: Cut,
    epochs: Epochs,
    /// Whether records from after the time had expired.
    has_gaps: bool,
}

struct Found {
    at: TimeCut,
    /// The name under which it is still to be pinned.
    free_pin: Option<String>,
}

impl Edition {
    pub async fn open(stream: Arc<Stream>, period: Period) -> Result<Arc<Self>, ExportError> {
        let sidecar = &stream.sidecar;
        let key = sidecar.require_state_key(&stream.name, "batches and snapshots").await?;
        let every_ms = sidecar.context.config.export.snapshot_every.0.as_millis() as i64;
        let end_ms = match period {
            Period::Snapshot => now_ms() / every_ms * every_ms,
            Period::Hour(start_ms) => start_ms + HOUR_MS,
        };
        if end_ms > now_ms() {
            return Err(ExportError::NotFound(
                "that hour is not over yet; hours are in UTC".to_owned(),
            ));
        }
        sidecar.refresh().await?;
        let topic = stream.topic.refresh().await?;
        let available = stream.reader.available(&topic).await?;
        let ranges = OffsetRanges::new();
        let name = String::new();
        let mut edition = Self { period, end_ms, stream, topic, ranges, available, name, key };
        edition.resolve().await?;
        Ok(Arc::new(edition))
    }

    async fn resolve(&mut self) -> Result<(), ExportError> {
        let mut end = self.find_cut(self.end_ms).await?;
        let mut start = match self.period {
            Period::Hour(start_ms) => Some(self.find_cut(start_ms).await?),
            Period::Snapshot => None,
        };
        self.set_ranges(start.as_ref(), &end)?;
        // A stream that is about to be filled with history must not keep an empty snapshot.
        if self.ranges.count() > 0 {
            end = self.pin_cut(end).await?;
            if let Some(found) = start {
                start = Some(self.pin_cut(found).await?);
            }
            self.set_ranges(start.as_ref(), &end)?;
        }
        let filter = &self.stream.sidecar.scanner.filter;
        let cuts = (start.map(|start| start.at), end.at);
        let settings =
            (self.key.identity(), filter.fingerprint, filter.max_depth, self.config().export.chunk);
        let all = json!([FORMAT, self.topic.id.0, self.end_ms, cuts, settings]);
        self.name = format!("{:032x}", xxh3_128(all.to_string().as_bytes()));
        Ok(())
    }

    async fn find_cut(&self, time_ms: i64) -> Result<Found, LogError> {
        let Stream { sidecar, topic, reader, .. } = &*self.stream;
        let mut generation = 0;
        let name = loop {
            let name = format!("cut/{:016x}/{time_ms}/{generation}", self.topic.id.0);
            let Some(pinned) = sidecar.pinned::<TimeCut>(&name) else { break name };
            // An unclean election may have given its offsets to other records.
            let ends = topic.epoch_ends(&self.topic, &pinned.epochs).await?;
            if ends.iter().all(|(partition, end)| pinned.cut.get(partition) <= Some(end)) {
                return Ok(Found { at: pinned, free_pin: None });
            }
            generation += 1;
        };
        let times = self.topic.partitions.iter().map(|(partition, _)| (partition, time_ms.max(0)));
        let (cut, gaps) = reader.cut_at(&self.topic, times.collect(), now_ms()).await?;
        let epochs = self.topic.epochs.clone();
        Ok(Found { at: TimeCut { cut, epochs, has_gaps: !gaps.is_empty() }, free_pin: Some(name) })
    }

    async fn pin_cut(&self, found: Found) -> Result<Found, LogError> {
        let Some(name) = &found.free_pin else { return Ok(found) };
        let at = self.stream.sidecar.pin(name, found.at, self.pin_expiry_ms()).await?;
        Ok(Found { at, free_pin: None })
    }

    /// A snapshot has no start.
    fn set_ranges(&mut self, start: Option<&Found>, end: &Found) -> Result<(), ExportError> {
        let mut has_earlier_records = false;
        self.ranges.clear();
        for (&partition, &end) in &end.at.cut {
            let kept = self.available.get(partition).and_then(OffsetSet::extent);
            let first_kept = kept.map_or(end, |kept| kept.start);
            has_earlier_records |= first_kept < end;
            let start = match start {
                Some(start) => start.at.cut.get(&partition).copied().unwrap_or_default(),
                None => first_kept,
            };
            self.ranges.insert(partition, start.min(end)..end);
        }
        match start {
            Some(start) if start.at.has_gaps || !has_earlier_records => Err(self.not_kept()),
            _ => self.check_kept(&self.available),
        }
    }

    /// A batch is served whole or not at all. A snapshot has whatever is kept.
    fn check_kept(&self, available: &PerPartition<OffsetSet>) -> Result<(), ExportError> {
        let is_kept = |(partition, range): (&Partition, &Range<Offset>)| {
            let kept = available.get(*partition).cloned().unwrap_or_default();
            OffsetSet::from(range.clone()).without(&kept).is_empty()
        };
        if self.period == Period::Snapshot || self.ranges.iter().all(is_kept) {
            return Ok(());
        }
        Err(self.not_kept())
    }

    pub(super) async fn check_still_kept(&self) -> Result<(), ExportError> {
        let topic = self.stream.topic.refresh().await?;
        self.check_kept(&self.stream.reader.available(&topic).await?)
    }

    fn not_kept(&self) -> ExportError {
        ExportError::NotFound(format!(
            "{self} is not kept: the stream's records do not reach back to it"
        ))
    }

    pub(super) async fn state(&self) -> Result<Arc<StateReader>, LogError> {
        let Stream { sidecar, reader, .. } = &*self.stream;
        StateReader::open(sidecar, reader, self.key.clone(), &self.topic, &self.ranges.ends()).await
    }

    /// Whether the event is in one of its files.
    pub(super) fn has(&self, partition: Partition, event: &Listed) -> bool {
        let is_wanted = match self.period {
            Period::Snapshot => event.standing == Standing::Current,
            Period::Hour(_) => event.standing != Standing::Superseded,
        };
        is_wanted && event.collection != 0 && self.available[partition].contains(event.offset)
    }

    pub(super) fn pinned_digest(&self, file: &FileName) -> Option<Digest> {
        self.stream.sidecar.pinned(&self.digest_pin_name(file))
    }

    /// Returns the digest that holds, which is another build's if that was first.
    pub(super) async fn pin_digest(
        &self,
        file: &FileName,
        digest: Digest,
    ) -> Result<Digest, LogError> {
        self.stream.sidecar.pin(&self.digest_pin_name(file), digest, self.pin_expiry_ms()).await
    }

    pub(super) fn pinned_boundaries(&self, collection: &str) -> Option<Boundaries> {
        self.stream.sidecar.pinned(&self.boundaries_pin_name(collection))
    }

    /// Returns the boundaries that hold. Expiry would move those of a snapshot, and chunks from before
    /// and after that would miss the events between them.
    pub(super) async fn pin_boundaries(
        &self,
        collection: &str,
        own: &Boundaries,
    ) -> Result<Boundaries, LogError> {
        if let Some(pinned) = self.pinned_boundaries(collection) {
            return Ok(pinned);
        }
        if own.is_empty() || self.period != Period::Snapshot {
            return Ok(own.clone());
        }
        let name = self.boundaries_pin_name(collection);
        self.stream.sidecar.pin(&name, own.clone(), self.pin_expiry_ms()).await
    }

    fn boundaries_pin_name(&self, collection: &str) -> String {
        format!("chunks/{}/{collection}", self.name)
    }

    fn digest_pin_name(&self, file: &FileName) -> String {
        format!("file/{}/{}", self.name, file.identifier())
    }

    fn pin_expiry_ms(&self) -> i64 {
        now_ms() + MIN_PIN_MS.max(self.config().export.snapshot_every.0.as_millis() as i64)
    }

    pub(super) fn config(&self) -> &Config {
        &self.stream.sidecar.context.config
    }

    /// For background work, which must not delay delivery.
    pub(super) fn runtime(&self) -> &Handle {
        &self.stream.sidecar.context.runtime
    }
}

impl fmt::Display for Edition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.period {
            Period::Snapshot => {
                write!(formatter, "the snapshot of {}", time::format_millis(self.end_ms))
            }
            Period::Hour(start_ms) => {
                write!(formatter, "the hour from {}", time::format_millis(start_ms))
            }
        }
    }
}
