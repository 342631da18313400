//! The current state at one cut, for requests.
//!
//! Each call takes a new snapshot of the store, so that a response that lasts hours holds none.
//! What the job processes beyond the cut does not change the answers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::fold::{Fold, Listed, Position};
use crate::articles::Collection;
use crate::event::StateKey;
use crate::log::{
    self, Cut, LogError, Offset, OffsetRanges, Partition, PartitionState, Record, TopicSnapshot,
};
use crate::sidecar::{Job, ProcessedRanges, Progress, Sidecar, StoreError};
use crate::topic::{CacheUse, ReadOptions, Selection, TopicReader};

/// Limits concurrent blocking work, and so the threads and memory that requests use.
static PERMITS: Semaphore = Semaphore::const_new(4);

pub struct StateReader {
    pub key: Arc<StateKey>,
    /// In every partition, from the first offset that is kept to the cut.
    pub within: OffsetRanges,
    /// The largest gap, in offsets, that is quicker to read through than to seek over.
    pub stride: u64,
    sidecar: Arc<Sidecar>,
    reader: TopicReader,
    /// The topic as if it ended at the cut.
    snapshot: TopicSnapshot,
}

impl StateReader {
    /// Waits for the job to reach the cut, which must name every partition that has records.
    pub async fn open(
        sidecar: &Arc<Sidecar>,
        reader: &TopicReader,
        key: Arc<StateKey>,
        snapshot: &TopicSnapshot,
        cut: &Cut,
    ) -> Result<Arc<Self>, LogError> {
        let in_log = snapshot.all_offsets()?;
        let mut archived = reader.last_archived(snapshot);
        if archived.is_none() && in_log.values().iter().any(|offsets| offsets.start > Offset(0)) {
            archived = reader.archived(snapshot).await?;
        }
        let archived = archived.map(|archived| archived.extent()).unwrap_or_default();
        let mut snapshot = snapshot.clone();
        let mut within = OffsetRanges::new();
        for (partition, in_log) in in_log.iter() {
            let end = cut.get(&partition).copied().unwrap_or_default();
            let first = archived.get(&partition).map_or(in_log.start, |archived| archived.start);
            within.insert(partition, first.min(in_log.start).min(end)..end);
            snapshot.partitions[partition] = PartitionState::Online(in_log.start.min(end)..end);
        }
        let sidecar = sidecar.clone();
        let mut state = Self { key, within, stride: 0, sidecar, reader: reader.clone(), snapshot };
        state.stride = state.wait().await?.stride(&*state.sidecar.context.log);
        Ok(Arc::new(state))
    }

    /// The same state for a topic in which an election has cut these partitions short.
    pub fn truncated(&self, snapshot: &TopicSnapshot, ends: &Cut) -> Arc<Self> {
        let mut within = self.within.clone();
        let mut own = TopicSnapshot { epochs: snapshot.epochs.clone(), ..self.snapshot.clone() };
        for (partition, range) in within.iter_mut() {
            if let Some(&end) = ends.get(partition).filter(|end| **end < range.end) {
                *range = range.start.min(end)..end;
                own.partitions[*partition] = PartitionState::Online(range.clone());
            }
        }
        let Self { key, stride, sidecar, reader, .. } = self;
        let key = key.clone();
        let sidecar = sidecar.clone();
        let reader = reader.clone();
        Arc::new(Self { key, within, stride: *stride, sidecar, reader, snapshot: own })
    }

    /// The first events in the range that have an entry, of one collection or of all. Also returns
    /// the offset up to which the list is complete.
    pub async fn list(
        self: &Arc<Self>,
        partition: Partition,
        range: Range<Offset>,
        collection: Option<u64>,
    ) -> Result<(Vec<Listed>, Offset), LogError> {
        self.run(move |fold| fold.list(partition, &range, collection)).await
    }

    /// The current events of up to `max_keys` keys with this last member, newest first, and whether
    /// there are more keys.
    pub async fn named(
        self: &Arc<Self>,
        name: Vec<u8>,
        max_keys: usize,
    ) -> Result<(Vec<Position>, bool), LogError> {
        self.run(move |fold| fold.named(&name, max_keys)).await
    }

    /// Each of these ids must have come with a listed event.
    pub async fn collections(self: &Arc<Self>, ids: Vec<u64>) -> Result<Vec<Collection>, LogError> {
        self.run(move |fold| ids.iter().map(|id| fold.collection(*id)).collect()).await
    }

    fn job(&self) -> Job {
        Job::State(self.key.clone())
    }

    async fn wait(&self) -> Result<Arc<Progress>, LogError> {
        let job = self.job();
        let timeout = self.sidecar.context.config.timeouts.outage.0;
        let progress = self.sidecar.wait_for_job(&job, &self.snapshot, timeout).await;
        progress.filter(|progress| progress.has_reached(&job, &self.snapshot)).ok_or_else(|| {
            let behind = self.sidecar.lag(&job, &self.snapshot);
            LogError::Unavailable(format!(
                "the current state of \"{}\" is still {behind} records behind; try again later",
                self.sidecar.stream
            ))
        })
    }

    /// Repeats the work until it rests on no event that compaction may have removed.
    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Fn(&mut Fold) -> Result<T, StoreError> + Clone + Send + 'static,
    ) -> Result<T, LogError> {
        let mut is_in_log = HashMap::new();
        loop {
            let (outcome, unverified) = self.run_once(is_in_log.clone(), work.clone()).await?;
            if unverified.is_empty() || !self.sidecar.context.log.may_compact() {
                return Ok(outcome);
            }
            let selection = Selection::of_records(unverified.iter().copied(), self.stride);
            let options = ReadOptions::new(&self.sidecar.context.probe_pool, CacheUse::Bypass);
            let note = |found: &mut Vec<Position>, partition, record: Record| {
                found.push((partition, record.offset));
            };
            let found =
                self.reader.read_selected(&self.snapshot, selection, &options, Vec::new(), note);
            let found = found.await?;
            if found.len() == unverified.len() {
                return Ok(outcome);
            }
            is_in_log.extend(unverified.into_iter().map(|position| (position, false)));
            is_in_log.extend(found.into_iter().map(|position| (position, true)));
        }
    }

    async fn run_once<T: Send + 'static>(
        self: &Arc<Self>,
        is_in_log: HashMap<Position, bool>,
        work: impl FnOnce(&mut Fold) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<(T, Vec<Position>), LogError> {
        let progress = self.wait().await?;
        let permit = PERMITS.acquire().await;
        let state = self.clone();
        log::blocking(move || {
            let _permit = permit;
            let job = state.job().id();
            let stored = progress.read();
            let fold = || {
                if !state.is_covered_by(&stored.processed(job)?) {
                    return Ok(None);
                }
                let mut fold = Fold::new(job, &stored, &state.within, &is_in_log)?;
                Ok(Some((work(&mut fold)?, fold.unverified.into_iter().collect())))
            };
            let outcome = fold()
                .inspect_err(|error| state.sidecar.report_store_error(error, &progress, &[job]));
            outcome?.ok_or_else(|| {
                LogError::Unavailable("the current state is being built anew".to_owned())
            })
        })
        .await
    }

    /// The job's data may have been discarded since its progress was published, or may start after
    /// rows that have turned up in the archive.
    fn is_covered_by(&self, processed: &ProcessedRanges) -> bool {
        let archived = self.reader.last_archived(&self.snapshot).unwrap_or_default().extent();
        self.within.iter().filter(|(_, range)| !range.is_empty()).all(|(partition, range)| {
            let first_archived =
                archived.get(partition).map_or(Offset::MAX, |archived| archived.start);
            processed.get(*partition).is_some_and(|processed| {
                processed.start <= first_archived && range.end <= processed.end
            })
        })
    }
}
