//! Turns a request's options into the cuts where its response starts and ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Positions;
use super::cursor::Cursor;
use super::parts::{Assignment, Parts};
use super::stream_feed::Feed;
use super::view_spec::Format;
use crate::config::Size;
use crate::event::{Filter, KAFKA_HEADERS, KAFKA_KEY, Path, Projection};
use crate::log::{Cut, Epochs, LogError, Offset, Partition, TopicSnapshot};
use crate::topic::{Gap, GapReason, LiveTopic, RecordCursor};

/// A request that can do with the last snapshot waits this fraction of `timeouts.lookup` for a new
/// one.
const SHORT_WAIT_DIVISOR: u32 = 10;

#[derive(Debug, Default)]
pub struct Options {
    /// The moment from which the request's relative times were counted.
    pub now_ms: i64,
    pub parts: Parts,
    pub cursor: Option<Cursor>,
    /// The client resumes by offsets, and keeps the start cursor to tell which log they are from.
    pub wants_identity: bool,
    pub offsets: Cut,
    pub since_per_partition: BTreeMap<Partition, i64>,
    pub since: Option<i64>,
    pub until: Option<Until>,
    pub limit: Option<u64>,
    /// Start at the newest so many events.
    pub last: Option<u64>,
    /// Leave out the backlog's events that are not current.
    pub latest: bool,
    /// Merge the backlog by timestamp.
    pub is_ordered: bool,
    pub include: Include,
    pub fields: Vec<Path>,
    pub filter: Arc<Filter>,
    pub strict: bool,
    pub control: bool,
    pub format: Format,
    /// SSE has an id only now and then, which matters with many partitions.
    pub compact: bool,
    pub compress: bool,
}

/// What a response has besides its matching events' values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Include {
    pub key: bool,
    pub headers: bool,
    pub tombstones: bool,
    pub removals: bool,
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
    #[error(
        "other clients' long lists of filter values take all the {0} that they may (a quarter of memory.budget)"
    )]
    FiltersFull(Size),
}

/// Where a subscription starts, or goes on after the topic has changed.
pub struct Start {
    pub live: LiveTopic,
    pub assignment: Assignment,
    pub position: RecordCursor,
    pub gaps: Vec<Gap>,
}

impl Options {
    /// Whether the backlog is sent in another way than live events are.
    pub(super) fn treats_backlog(&self) -> bool {
        self.latest || self.is_ordered || self.last.is_some()
    }
}

impl Include {
    pub fn projection(self, fields: &[Path]) -> Projection {
        let members = [(self.key, KAFKA_KEY), (self.headers, KAFKA_HEADERS)];
        let included = members.into_iter().filter(|(is_included, _)| *is_included);
        Projection::including(fields, &included.map(|(_, name)| name).collect::<Vec<_>>())
    }
}

impl Start {
    pub async fn resolve(feed: &Feed, options: &Options) -> Result<Self, LogError> {
        let (live, is_fresh) = look_up(feed, options).await?;
        let mut start = match &options.cursor {
            Some(cursor) => Self::from_cursor(feed, live, options.parts, cursor).await?,
            None => Self::from_offsets_and_times(feed, live, options, is_fresh).await?,
        };
        if !is_fresh {
            // The log may have grown since the snapshot.
            start.gaps.retain(|gap| gap.reason != GapReason::Ahead);
        }
        Ok(start)
    }

    pub async fn from_cursor(
        feed: &Feed,
        live: LiveTopic,
        parts: Parts,
        cursor: &Cursor,
    ) -> Result<Self, LogError> {
        let snapshot = &live.snapshot;
        let is_recreated = !snapshot.continues(cursor.scope.topic);
        if !is_recreated && cursor.scope.partitions > snapshot.partitions.count() {
            return Err(LogError::Unavailable(
                "the cursor names partitions that this replica does not see yet".to_owned(),
            ));
        }
        let earlier = Assignment { parts, ..cursor.scope.assignment };
        let mut assignment = earlier;
        if is_recreated {
            assignment.first_partitions = feed.first_partitions(snapshot).await;
        }
        // A partition that the cursor does not know was added after it, and is read from 0.
        let offsets = assignment
            .partitions(snapshot.partitions.count())
            .map(|partition| (partition, cursor.cut.get(&partition).copied().unwrap_or_default()));
        let mut position = RecordCursor {
            topic: cursor.scope.topic,
            offsets: offsets.collect(),
            epochs: cursor.epochs.clone(),
        };
        let mut gaps = feed.reader.resume(snapshot, &mut position).await?;
        // These parts of the new topic may have no partition, and the client must still be told.
        if is_recreated && gaps.is_empty() {
            let lost = cursor.cut.keys().filter(|partition| earlier.contains(**partition));
            gaps.extend(
                lost.map(|&partition| Gap::before(partition, GapReason::Recreated, Offset(0))),
            );
        }
        Ok(Self { live, assignment, position, gaps })
    }

    async fn from_offsets_and_times(
        feed: &Feed,
        live: LiveTopic,
        options: &Options,
        is_fresh: bool,
    ) -> Result<Self, LogError> {
        let snapshot = &live.snapshot;
        let first_partitions = feed.first_partitions(snapshot).await;
        let assignment = Assignment { parts: options.parts, first_partitions };
        let mut given = Cut::new();
        let mut times = Vec::new();
        let mut found = Cut::new();
        for partition in assignment.partitions(snapshot.partitions.count()) {
            if let Some(&offset) = options.offsets.get(&partition) {
                given.insert(partition, offset);
            } else if let Some(&time) =
                options.since_per_partition.get(&partition).or(options.since.as_ref())
            {
                times.push((partition, time));
            } else {
                found.insert(partition, live_end(&live, partition, is_fresh)?);
            }
        }

        let mut position =
            RecordCursor { topic: snapshot.id, offsets: given, epochs: Epochs::default() };
        let mut gaps = feed.reader.resume(snapshot, &mut position).await?;
        let (at_times, time_gaps) = feed.reader.cut_at(snapshot, times, options.now_ms).await?;
        for (partition, offset) in found.into_iter().chain(at_times) {
            position.offsets.insert(partition, offset);
            position.epochs.set(partition, snapshot.epochs.get(partition));
        }
        gaps.extend(time_gaps);
        gaps.sort_by_key(|gap| gap.partition);
        Ok(Self { live, assignment, position, gaps })
    }

    /// The log start offset of each partition that starts before it, in the archive.
    pub fn ring_floor(&self) -> Cut {
        let starts = self.position.offsets.iter().filter_map(|(&partition, offset)| {
            let log_start = self.live.snapshot.offsets(partition).ok()?.start;
            (*offset < log_start).then_some((partition, log_start))
        });
        starts.collect()
    }

    /// A cut as an offset for every partition, with 0 for those that it does not name.
    pub fn positions(&self, cut: &Cut) -> Positions {
        self.live
            .snapshot
            .partitions
            .map(|partition, _| cut.get(&partition).copied().unwrap_or_default())
    }
}

impl Until {
    pub(super) async fn resolve(
        self,
        feed: &Feed,
        snapshot: &TopicSnapshot,
        partitions: Vec<Partition>,
        now_ms: i64,
    ) -> Result<Cut, LogError> {
        let partitions = partitions.into_iter();
        match self {
            Self::Now => partitions
                .map(|partition| Ok((partition, snapshot.offsets(partition)?.end)))
                .collect(),
            Self::Time(time) => {
                let times = partitions.map(|partition| (partition, time)).collect();
                Ok(feed.reader.cut_at(snapshot, times, now_ms).await?.0)
            }
        }
    }
}

/// Returns the topic, and whether it was looked up for this request. A dead broker slows lookups
/// down, so a request that names no time falls back to the last snapshot after a short wait.
async fn look_up(feed: &Feed, options: &Options) -> Result<(LiveTopic, bool), LogError> {
    let topic = &feed.reader.topic;
    let mut refresh = std::pin::pin!(topic.refresh_live());
    let starts_at_time = options.cursor.is_none()
        && (options.since.is_some() || !options.since_per_partition.is_empty());
    if !starts_at_time && options.until.is_none() && !options.treats_backlog() {
        let wait = feed.context.config.timeouts.lookup.0 / SHORT_WAIT_DIVISOR;
        if let Ok(outcome) = tokio::time::timeout(wait, &mut refresh).await {
            return Ok((outcome?, true));
        }
        let status = topic.status();
        if let Some(live) = status.live
            && status.error.is_none()
            && options.cursor.as_ref().is_none_or(|cursor| cursor.scope.topic == live.snapshot.id)
        {
            return Ok((live, false));
        }
    }
    Ok((refresh.await?, true))
}

/// Where a request that wants only new events starts.
fn live_end(live: &LiveTopic, partition: Partition, is_fresh: bool) -> Result<Offset, LogError> {
    if is_fresh && let Ok(offsets) = live.snapshot.offsets(partition) {
        return Ok(offsets.end);
    }
    let last_known = live.snapshot.last_known(partition).map(|offsets| offsets.end);
    last_known.max(live.tail.head_of(partition)).ok_or_else(|| LogError::no_leader(partition))
}
