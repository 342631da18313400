//! Reads a topic's offsets from wherever they are: the cache, the log or the archive.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use super::archive::{Archive, ArchivedOffsets, Wanted};
use super::block::{Block, BlockBuilder};
use super::cache::{Key, Origin};
use super::owner::{LiveTopic, Topic};
use super::pool::{Pool, ReadOutcome, SLICE_INPUT_BYTES, Sink};
use super::version::TopicVersion;
use crate::log::{self, Cut, LogError, Offset, OffsetRanges, Partition, Step, TopicSnapshot};

/// How long a reader waits for the tail to bring its next record, before it fetches that itself.
const TAIL_WAIT: Duration = Duration::from_millis(500);

/// A topic as one stream reads it.
#[derive(Clone)]
pub struct TopicReader {
    pub topic: Arc<Topic>,
    pub archive: Option<Arc<dyn Archive>>,
}

#[derive(Clone)]
pub struct ReadOptions {
    pub pool: Arc<Pool>,
    pub cache: CacheUse,
    /// Offsets to take from the archive even if the log has them. Otherwise the archive serves only
    /// those before the log start offset.
    pub prefer_archive: Option<Arc<ArchivedOffsets>>,
    /// Lets the archive leave out what the sink does not need.
    pub wanted: Arc<Wanted>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CacheUse {
    /// For answers about what the log has now. The cache may still have compacted records.
    Bypass,
    /// For readers that keep up with the tail.
    Read,
    /// For replay, where many may want the same offsets.
    ReadAndFill,
}

/// Watches what a sink takes from the log, and copies it for the cache if asked to.
struct Observed<S> {
    sink: S,
    copy: Option<BlockBuilder>,
    /// The last offset of each run of steps in one partition.
    reached: Vec<(Partition, Offset)>,
    bytes: usize,
}

impl ReadOptions {
    pub fn new(pool: &Arc<Pool>, cache: CacheUse) -> Self {
        Self { pool: pool.clone(), cache, prefer_archive: None, wanted: Arc::default() }
    }
}

impl TopicReader {
    /// Reads one slice from the start of some of the ranges: as much as is at hand, which may be
    /// nothing. Callers come back for the rest. The ranges are offsets of `snapshot`.
    ///
    /// Errors that concern the caller's position:
    /// - `OutOfRange`: neither the log nor the archive has that offset.
    /// - `Truncated`, `Changed`: an election removed some of the offsets, or the topic was recreated.
    /// - `Unreadable`: every range starts at a bad batch.
    pub async fn read<S: Sink>(
        &self,
        snapshot: &TopicSnapshot,
        mut ranges: OffsetRanges,
        options: &ReadOptions,
        mut sink: S,
    ) -> ReadOutcome<S> {
        if let Some(preferred) = &options.prefer_archive {
            let archived = preferred.within(&ranges);
            if archived.keys().next() == ranges.keys().next() {
                return self.read_archive(snapshot, archived, options, sink).await;
            }
            // These are read from the archive when they come first.
            ranges.retain(|partition, _| !archived.contains_key(partition));
        }
        // The first attempt may find that the topic has changed. The second knows how.
        let mut is_retry = false;
        loop {
            let live = match self.check_unchanged(snapshot, &ranges).await {
                Ok(live) => live,
                Err(error) => return (sink, Err(error)),
            };
            match self.archived_before_log(&live.snapshot, &ranges).await {
                Ok(archived) if archived.is_empty() => {}
                Ok(archived) => return self.read_archive(snapshot, archived, options, sink).await,
                Err(error) => return (sink, Err(error)),
            }
            let (observed, outcome) = self.read_hot(&live, &ranges, options, sink).await;
            sink = observed.sink;
            let Err(error) = outcome else { return (sink, Ok(())) };
            if !self.refresh_for_retry(&error, &live).await {
                return (sink, Err(error));
            }
            // The ranges are outdated if the sink has moved, so the caller must come back.
            if !observed.reached.is_empty() {
                return (sink, Ok(()));
            }
            if is_retry {
                return (sink, Err(error));
            }
            is_retry = true;
        }
    }

    /// What the archive has now, without rows that an election has since removed from the log.
    /// `None` if there is no archive.
    pub async fn archived(
        &self,
        snapshot: &TopicSnapshot,
    ) -> Result<Option<Arc<ArchivedOffsets>>, LogError> {
        let Some(archive) = &self.archive else { return Ok(None) };
        let archived = archive.clone().refresh(snapshot.id).await?;
        self.without_truncated(snapshot, archived).await.map(Some)
    }

    async fn without_truncated(
        &self,
        snapshot: &TopicSnapshot,
        archived: Arc<ArchivedOffsets>,
    ) -> Result<Arc<ArchivedOffsets>, LogError> {
        let epochs = snapshot.online_only(&archived.epochs);
        let ends = self.topic.epoch_ends(snapshot, &epochs).await?;
        Ok(if ends.is_empty() { archived } else { Arc::new(archived.before(&ends)) })
    }

    /// What the archive had when it was last loaded. Never waits.
    pub fn last_archived(&self, snapshot: &TopicSnapshot) -> Option<Arc<ArchivedOffsets>> {
        self.archive.as_ref()?.known(snapshot.id)
    }

    /// The bad batch that a reader at this position must wait for, if there is one.
    pub fn unreadable_at(&self, partition: Partition, offset: Offset) -> Option<LogError> {
        let (faults, here) = (&self.topic.faults, offset..offset.next());
        if faults.first_skipped(partition, &here).is_some() {
            return None;
        }
        faults.first_unreadable(partition, &here).map(LogError::from)
    }

    /// The topic as last seen, if the ranges still hold the records that they did in `snapshot`.
    async fn check_unchanged(
        &self,
        snapshot: &TopicSnapshot,
        ranges: &OffsetRanges,
    ) -> Result<LiveTopic, LogError> {
        let name = || self.topic.name.to_string();
        let live = self.topic.status().live.ok_or_else(|| LogError::Missing(name()))?;
        if !live.snapshot.continues(snapshot.id) {
            return Err(LogError::Changed(name()));
        }
        let epochs = snapshot.epochs.iter().filter(|(partition, _)| ranges.contains_key(partition));
        let mut to = self.topic.epoch_ends(&live.snapshot, &epochs.collect()).await?;
        to.retain(|partition, end| *end < ranges[partition].end);
        if to.is_empty() { Ok(live) } else { Err(LogError::Truncated { topic: name(), to }) }
    }

    /// The archived parts of the ranges that start before the log does. Fails if the archive lacks
    /// the first such range, and leaves out later ones that it lacks.
    async fn archived_before_log(
        &self,
        snapshot: &TopicSnapshot,
        ranges: &OffsetRanges,
    ) -> Result<OffsetRanges, LogError> {
        let mut expired = OffsetRanges::new();
        for (&partition, range) in ranges {
            let log_start = snapshot.last_known(partition).map_or(Offset(0), |log| log.start);
            if range.start < log_start {
                expired.insert(partition, range.start..range.end.min(log_start));
            }
        }
        let within = |archived: Option<Arc<ArchivedOffsets>>| {
            archived.map(|archived| archived.within(&expired)).unwrap_or_default()
        };
        let Some((&partition, first)) = expired.first_key_value() else { return Ok(expired) };
        let mut archived = OffsetRanges::new();
        if let Some(last) = self.last_archived(snapshot) {
            archived = within(Some(self.without_truncated(snapshot, last).await?));
        }
        if !archived.contains_key(&partition) {
            // Another replica may have archived it just before it expired.
            archived = within(self.archived(snapshot).await?);
        }
        if !archived.contains_key(&partition) {
            let topic = self.topic.name.to_string();
            return Err(LogError::OutOfRange { topic, partition, offset: first.start });
        }
        Ok(archived)
    }

    async fn read_archive<S: Sink>(
        &self,
        snapshot: &TopicSnapshot,
        ranges: OffsetRanges,
        options: &ReadOptions,
        sink: S,
    ) -> ReadOutcome<S> {
        let Some(archive) = self.archive.clone() else { return (sink, Ok(())) };
        let topic = (self.topic.name.clone(), snapshot.id);
        options.pool.read_archive(archive, topic, ranges, options.wanted.clone(), sink).await
    }

    /// Reads from the cache, or else from the log.
    async fn read_hot<S: Sink>(
        &self,
        live: &LiveTopic,
        ranges: &OffsetRanges,
        options: &ReadOptions,
        sink: S,
    ) -> ReadOutcome<Observed<S>> {
        let mut sink = Observed { sink, copy: None, reached: Vec::new(), bytes: 0 };
        if let Some(step) = self.step_over_skipped(ranges) {
            let _ = sink.take(step);
            return (sink, Ok(()));
        }
        let mut ranges = match self.readable(ranges) {
            Ok(ranges) => ranges,
            Err(error) => return (sink, Err(error)),
        };
        let (version, cache) = (&live.tail.version, &self.topic.cache);
        let Some((&first_partition, first)) = ranges.first_key_value() else {
            return (sink, Ok(()));
        };
        let (key, first_offset) = (Key::new(version, first_partition), first.start);
        if options.cache == CacheUse::Bypass {
            return options.pool.read_log(version.clone(), ranges, sink).await;
        }

        let mut blocks = self.cached_or_arriving(live, &mut ranges).await;
        let mut fetch_lock = None;
        if blocks.is_empty() && options.cache == CacheUse::ReadAndFill {
            fetch_lock = Some(cache.lock_fetch(key.clone(), first_offset).await);
            blocks = self.cached(version, &ranges);
        }
        if !blocks.is_empty() {
            drop(fetch_lock);
            return options.pool.read_blocks(blocks, ranges, sink).await;
        }
        if fetch_lock.is_none() {
            return options.pool.read_log(version.clone(), ranges, sink).await;
        }

        let starts = ranges.starts();
        if cache.was_read_lately(&key, first_offset) {
            sink.copy = Some(BlockBuilder::new(starts.clone()));
        }
        let (mut sink, outcome) = options.pool.read_log(version.clone(), ranges, sink).await;
        if let Some(mut copy) = sink.copy.take() {
            let blocks: Vec<_> = copy.take().into_iter().map(Arc::new).collect();
            cache.insert(version, &blocks, Origin::Replay);
        } else {
            let ends: Cut = sink.reached.iter().copied().collect();
            for (&partition, &end) in &ends {
                let key = Key::new(version, partition);
                cache.note_read(key, starts[&partition]..end, sink.bytes / ends.len());
            }
        }
        (sink, outcome)
    }

    /// A step to the end of the skipped offsets at which a range starts.
    fn step_over_skipped(&self, ranges: &OffsetRanges) -> Option<Step<'static>> {
        ranges.iter().find_map(|(&partition, range)| {
            let skipped = self.topic.faults.first_skipped(partition, range)?;
            let step = Step { partition, next: skipped.end, record: None };
            (skipped.start == range.start).then_some(step)
        })
    }

    /// Each range up to its first skipped or unreadable offset.
    fn readable(&self, ranges: &OffsetRanges) -> Result<OffsetRanges, LogError> {
        let faults = &self.topic.faults;
        let mut readable = OffsetRanges::new();
        let mut obstacle = None;
        for (&partition, range) in ranges {
            let mut range = range.clone();
            if let Some(skipped) = faults.first_skipped(partition, &range) {
                range.end = skipped.start;
            }
            if let Some(unreadable) = faults.first_unreadable(partition, &range) {
                range.end = unreadable.offsets.start;
                obstacle.get_or_insert(unreadable);
            }
            if !range.is_empty() {
                readable.insert(partition, range);
            }
        }
        match obstacle {
            Some(unreadable) if readable.is_empty() => Err(unreadable.into()),
            _ => Ok(readable),
        }
    }

    /// The cached blocks at the start of the ranges. If there are none, this leaves to the tail the
    /// ranges that it is about to bring: it waits for them, or takes them out of `ranges`.
    async fn cached_or_arriving(
        &self,
        live: &LiveTopic,
        ranges: &mut OffsetRanges,
    ) -> Vec<Arc<Block>> {
        let tail = &live.tail;
        let advanced = tail.advanced.notified();
        // The head is read first, since a block is cached before the head passes it.
        let head = tail.head();
        let blocks = self.cached(&tail.version, ranges);
        if !blocks.is_empty() || tail.closed().is_some() {
            return blocks;
        }
        let is_at_head = |partition: &Partition, range: &Range<Offset>| {
            head.get(partition) == Some(&range.start)
        };
        if ranges.iter().any(|(partition, range)| !is_at_head(partition, range)) {
            ranges.retain(|partition, range| !is_at_head(partition, range));
            return blocks;
        }
        let arrival = async {
            advanced.await;
            loop {
                let advanced = tail.advanced.notified();
                let blocks = self.cached(&tail.version, ranges);
                if !blocks.is_empty() || tail.closed().is_some() {
                    return blocks;
                }
                advanced.await;
            }
        };
        tokio::time::timeout(TAIL_WAIT, arrival).await.unwrap_or_default()
    }

    fn cached(&self, version: &TopicVersion, ranges: &OffsetRanges) -> Vec<Arc<Block>> {
        // Equal shares, so that no partition starves another.
        let share = SLICE_INPUT_BYTES / 8 / ranges.len().max(1);
        let blocks = ranges.iter().flat_map(|(&partition, range)| {
            self.topic.cache.get(&Key::new(version, partition), range, share)
        });
        blocks.collect()
    }

    /// Brings what is known of the topic up to date after a failed read. Returns whether the error
    /// is one that this may help with.
    async fn refresh_for_retry(&self, error: &LogError, live: &LiveTopic) -> bool {
        match error {
            LogError::OutOfRange { .. } | LogError::Changed(_) | LogError::Missing(_) => {
                self.topic.refresh().await.is_ok()
            }
            LogError::Unreadable(range) => {
                let (faults, range, id) =
                    (self.topic.faults.clone(), range.clone(), live.snapshot.id);
                let investigate = move || {
                    faults.investigate(range, id);
                    Ok::<_, LogError>(())
                };
                log::blocking(investigate).await.is_ok()
            }
            _ => false,
        }
    }
}

impl<S: Sink> Sink for Observed<S> {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        match self.reached.last_mut() {
            Some((partition, offset)) if *partition == step.partition => *offset = step.next,
            _ => self.reached.push((step.partition, step.next)),
        }
        self.bytes += step.value_bytes();
        if let Some(copy) = &mut self.copy {
            copy.push(&step);
        }
        self.sink.take(step)
    }
}
