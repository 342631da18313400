//! Reads a topic's offsets from wherever they are: the cache, the log or the archive.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::archive::{Archive, ArchivedOffsets, Wanted};
use super::hot::{CacheUse, HotRead};
use super::owner::{LiveTopic, Topic};
use super::pool::{Pool, ReadOutcome, Sink};
use crate::event::Event;
use crate::log::{self, LogError, Offset, OffsetRanges, Partition, Step, TopicSnapshot};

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
    /// The top-level fields that the sink needs, which lets the log's decoder leave out the others.
    pub fields: Option<Arc<[String]>>,
}

/// Notes whether a sink has taken anything.
struct Observed<S> {
    sink: S,
    has_moved: bool,
}

impl ReadOptions {
    pub fn new(pool: &Arc<Pool>, cache: CacheUse) -> Self {
        Self {
            pool: pool.clone(),
            cache,
            prefer_archive: None,
            wanted: Arc::default(),
            fields: None,
        }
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
            let hot = HotRead {
                topic: &self.topic,
                live: &live,
                pool: &options.pool,
                fields: &options.fields,
            };
            let observed = Observed { sink, has_moved: false };
            let (observed, outcome) = hot.read(&ranges, options.cache, observed).await;
            sink = observed.sink;
            let Err(error) = outcome else { return (sink, Ok(())) };
            if !self.refresh_for_retry(&error, &live).await {
                return (sink, Err(error));
            }
            // The ranges are outdated if the sink has moved, so the caller must come back.
            if observed.has_moved {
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
        let faults = &self.topic.faults;
        if faults.skipped_from(partition, offset).is_some() {
            return None;
        }
        faults.first_unreadable(partition, &(offset..offset.next())).map(LogError::from)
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

    /// Brings what is known of the topic up to date after a failed read. Returns whether the error
    /// is one that this may help with.
    async fn refresh_for_retry(&self, error: &LogError, live: &LiveTopic) -> bool {
        match error {
            LogError::OutOfRange { .. } | LogError::Changed(_) | LogError::Missing(_) => {
                self.topic.refresh().await.is_ok()
            }
            LogError::Unreadable(range) => {
                let faults = self.topic.faults.clone();
                let range = range.clone();
                let id = live.snapshot.id;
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
        self.has_moved = true;
        self.sink.take(step)
    }

    fn take_event(&mut self, step: Step, event: &Event<'static>) -> ControlFlow<()> {
        self.has_moved = true;
        self.sink.take_event(step, event)
    }
}
