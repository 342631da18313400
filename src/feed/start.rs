//! Turns a request's options into the cuts where its response starts and ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::gap::Reason;
use super::parts::Assignment;
use super::{Cursor, Feed, Format, Gap, Parts, Positions};
use crate::event::time::now_ms;
use crate::event::{Filter, Path};
use crate::log::{Cut, LogError, Offset, Partition, TopicState, leaderless};

#[derive(Debug, Default)]
pub struct Options {
    /// The moment from which the request's relative times were counted.
    pub now_ms: i64,
    pub parts: Parts,
    pub cursor: Option<Cursor>,
    pub offsets: Cut,
    pub since_per_partition: BTreeMap<Partition, i64>,
    pub since: Option<i64>,
    pub until: Option<Until>,
    pub limit: Option<u64>,
    pub fields: Vec<Path>,
    pub filter: Arc<Filter>,
    pub strict: bool,
    pub control: bool,
    pub format: Format,
}

#[derive(Clone, Copy, Debug)]
pub enum Until {
    Now,
    Time(i64),
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("strict is set, and the stream cannot start where it was asked to: {}", Gap::to_json(Gap::first_ten(.0)))]
    Gaps(Vec<Gap>),
}

type Times = Vec<(Partition, i64)>;

pub struct Start {
    pub assignment: Assignment,
    pub position: Positions,
    pub gaps: Vec<Gap>,
}

/// Where one partition is asked to start.
#[derive(Clone, Copy)]
enum Wish {
    Offset(Offset),
    Time(i64),
    Live,
    Recreated,
}

impl Options {
    fn wish(&self, partition: Partition, topic: &TopicState) -> Wish {
        match &self.cursor {
            Some(cursor) if !topic.continues(cursor.scope.topic) => Wish::Recreated,
            // A partition that the cursor does not know was made after it.
            Some(cursor) => Wish::Offset(cursor.cut.get(&partition).copied().unwrap_or_default()),
            None => match (
                self.offsets.get(&partition),
                self.since_per_partition.get(&partition).or(self.since.as_ref()),
            ) {
                (Some(&offset), _) => Wish::Offset(offset),
                (None, Some(&time)) => Wish::Time(time),
                (None, None) => Wish::Live,
            },
        }
    }
}

impl Start {
    pub async fn resolve(
        feed: &Feed,
        topic: &TopicState,
        options: &Options,
    ) -> Result<Self, LogError> {
        let (mut start, times) = Self::without_times(topic, options)?;
        if start.could_use_an_archive() {
            feed.holdings(topic).await?.inspect(|holdings| start.reach_back(holdings));
        }
        let (cut, gaps) = resolve_times(feed, topic, times, options.now_ms).await?;
        cut.into_iter().for_each(|(partition, offset)| start.position[partition] = offset);
        start.gaps.extend(gaps);
        start.gaps.sort_by_key(|gap| gap.partition);
        Ok(start)
    }

    pub fn from_cursor(topic: &TopicState, parts: Parts, cursor: Cursor) -> Result<Self, LogError> {
        Ok(Self::without_times(
            topic,
            &Options { parts, cursor: Some(cursor), ..Options::default() },
        )?
        .0)
    }

    /// Resolves all that needs no look-up, and returns the times that do.
    fn without_times(topic: &TopicState, options: &Options) -> Result<(Self, Times), LogError> {
        let carried = options.cursor.as_ref().filter(|cursor| topic.continues(cursor.scope.topic));
        if carried.is_some_and(|cursor| cursor.scope.partitions > topic.partitions.count()) {
            return Err(LogError::Unavailable(
                "the cursor names partitions that this replica does not see yet".to_owned(),
            ));
        }
        let first_partitions = carried
            .map_or(topic.first_partitions, |cursor| cursor.scope.assignment.first_partitions);
        let assignment = Assignment { parts: options.parts, first_partitions };
        let wishes: Vec<_> = assignment
            .partitions(topic.partitions.count())
            .map(|partition| (partition, options.wish(partition, topic)))
            .collect();

        let mut start =
            Self { assignment, position: topic.partitions.map(|_, _| Offset(0)), gaps: Vec::new() };
        let mut times = Vec::new();
        for (partition, wish) in wishes {
            let state = &topic.partitions[partition];
            let (offset, gap) = match wish {
                Wish::Offset(offset) => state
                    .offsets()
                    .map_or((offset, None), |kept| Gap::check(partition, offset, kept)),
                Wish::Live => (state.last_known().ok_or_else(|| leaderless(partition))?.end, None),
                Wish::Recreated => {
                    let to = topic.offsets(partition)?.start;
                    (to, Some(Gap { partition, reason: Reason::Recreated, from: None, to }))
                }
                Wish::Time(time) => {
                    times.push((partition, time));
                    continue;
                }
            };
            start.position[partition] = offset;
            start.gaps.extend(gap);
        }

        // These parts of the new topic may hold no partition, and the client must still be told.
        if let (Some(cursor), None, true) = (&options.cursor, carried, start.gaps.is_empty()) {
            let lost = cursor.cut.keys().filter(|partition| {
                Assignment { parts: options.parts, ..cursor.scope.assignment }.contains(**partition)
            });
            start.gaps.extend(lost.map(|&partition| Gap {
                partition,
                reason: Reason::Recreated,
                from: None,
                to: Offset(0),
            }));
        }
        Ok((start, times))
    }
}

/// Where each time lies, and the gaps of those that lie before records that are gone.
async fn resolve_times(
    feed: &Feed,
    topic: &TopicState,
    times: Times,
    now_ms: i64,
) -> Result<(Cut, Vec<Gap>), LogError> {
    let mut found = cut_in_log(feed, topic, times.clone()).await?;
    let has_lost_records =
        |partition| topic.offsets(partition).is_ok_and(|kept| kept.start > Offset(0));
    let doubtful: Times = times
        .into_iter()
        .filter(|&(partition, time)| has_lost_records(partition) && time < now_ms)
        .collect();
    // After compaction, the oldest record need not be at the log's start, which the time 0 gives.
    let oldest =
        cut_in_log(feed, topic, doubtful.iter().map(|&(partition, _)| (partition, 1)).collect())
            .await?;
    let at_oldest = doubtful.iter().filter(|(partition, _)| found[partition] <= oldest[partition]);
    // Nothing lies before the time 0, so it has missed whatever is gone.
    let just_after = |time| if time > 0 { time + 1 } else { 0 };
    let at_oldest = at_oldest.map(|&(partition, time)| (partition, just_after(time))).collect();
    // If a millisecond later gives the same record, the time lies before the oldest one kept.
    let too_early = cut_in_log(feed, topic, at_oldest)
        .await?
        .into_iter()
        .filter(|(partition, to)| *to == found[partition]);
    let mut gaps = too_early
        .map(|(partition, to)| Gap { partition, reason: Reason::Expired, from: None, to })
        .collect();
    feed.reach_back_in_time(topic, doubtful, &mut found, &mut gaps).await?;
    Ok((found, gaps))
}

impl Feed {
    /// Where a request with this `since` would start.
    pub async fn cut_at(&self, time_ms: i64) -> Result<Cut, LogError> {
        let topic = self.describe().await?;
        let times = topic.partitions.iter().map(|(partition, _)| (partition, time_ms)).collect();
        Ok(resolve_times(self, &topic, times, now_ms()).await?.0)
    }
}

impl Until {
    pub(super) async fn resolve(
        self,
        feed: &Feed,
        topic: &TopicState,
        assignment: Assignment,
        now_ms: i64,
    ) -> Result<Positions, LogError> {
        let partitions = assignment.partitions(topic.partitions.count());
        let cut = match self {
            Self::Now => partitions
                .map(|partition| Ok((partition, topic.offsets(partition)?.end)))
                .collect::<Result<_, LogError>>()?,
            Self::Time(time) => {
                resolve_times(
                    feed,
                    topic,
                    partitions.map(|partition| (partition, time)).collect(),
                    now_ms,
                )
                .await?
                .0
            }
        };
        Ok(topic.partitions.map(|partition, _| cut.get(&partition).copied().unwrap_or_default()))
    }
}

/// Each partition's first record at or after its time, or else its end. The ends were read
/// first, so that nothing written in between is passed over.
async fn cut_in_log(feed: &Feed, topic: &TopicState, times: Times) -> Result<Cut, LogError> {
    let ends = times.iter().map(|&(partition, _)| Ok((partition, topic.offsets(partition)?.end)));
    let mut cut: Cut = ends.collect::<Result<_, LogError>>()?;
    if !times.is_empty() {
        cut.extend(feed.offsets_at(times).await?);
    }
    Ok(cut)
}
