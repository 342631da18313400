//! Finds the cut after which there are just the newest N events that a view wants, for `last`.
//!
//! Each partition is searched backwards in growing steps. After each step the newest N matches are
//! chosen, and the log's index by time tells which partitions may still have newer ones.

use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use super::index_skip::MAX_CANDIDATES;
use super::stream_feed::Feed;
use super::view_spec::ViewKey;
use crate::event::time::now_ms;
use crate::log::{
    self, Cut, LogError, Offset, OffsetRanges, OffsetSet, Partition, Record, TopicSnapshot,
};
use crate::sidecar::state::{Standing, StateReader};
use crate::topic::{CacheUse, ReadFor, ReadOptions, Selection, Skip};

const MIN_STEP: u64 = 4;

pub struct LastEvents {
    pub start: Cut,
    pub count: u64,
    /// If `limits.lookback` ended the search early, the time after which it is complete.
    pub looked_back_to_ms: Option<i64>,
}

pub struct Search<'a> {
    pub feed: &'a Feed,
    pub snapshot: &'a TopicSnapshot,
    pub view: &'a ViewKey,
    /// With `latest`.
    pub state: Option<&'a Arc<StateReader>>,
}

struct PartitionSearch {
    unsearched: OffsetSet,
    step: u64,
    /// With their timestamps, from the last offset back.
    matches: Vec<(Offset, i64)>,
    /// Of the first record that has been searched.
    searched_to_ms: Option<i64>,
}

struct SearchedRecord {
    partition: Partition,
    offset: Offset,
    timestamp_ms: i64,
    is_wanted: bool,
}

type Partitions = BTreeMap<Partition, PartitionSearch>;

/// The newest of the matches that have been found.
#[derive(Default)]
struct Choice {
    count: u64,
    /// How many are of each partition.
    taken: BTreeMap<Partition, usize>,
    /// Its place in the order by time.
    oldest: Option<(i64, Partition)>,
}

impl Search<'_> {
    pub async fn find(&self, within: OffsetRanges, count: u64) -> Result<LastEvents, LogError> {
        let mut start = within.ends();
        let step = (count / within.len().max(1) as u64).max(MIN_STEP);
        let mut partitions = Partitions::new();
        for (partition, unsearched) in self.candidates(within).await? {
            let search =
                PartitionSearch { unsearched, step, matches: Vec::new(), searched_to_ms: None };
            partitions.insert(partition, search);
        }
        let mut budget = self.feed.context.config.limits.lookback;
        let looked_back_to_ms = loop {
            let undecided = self.undecided(&partitions, count).await?;
            if undecided.is_empty() || budget == 0 {
                let searches = undecided.iter().map(|partition| &partitions[partition]);
                // A partition that has shown no record yet may have one of any age.
                break searches.map(|search| search.searched_to_ms.unwrap_or_else(now_ms)).max();
            }
            let share = budget.div_ceil(undecided.len() as u64);
            let mut steps = Vec::new();
            for partition in undecided {
                let Some(search) = partitions.get_mut(&partition) else { continue };
                let offsets = search.unsearched.split_off_last(search.step.min(share));
                search.step = search.step.saturating_mul(2);
                budget = budget.saturating_sub(offsets.count());
                steps.push((partition, offsets));
            }
            self.search(steps, &mut partitions).await?;
        };
        let choice = choose(&partitions, count, looked_back_to_ms.unwrap_or(i64::MIN));
        for (partition, taken) in choice.taken {
            start.insert(partition, partitions[&partition].matches[taken - 1].0);
        }
        Ok(LastEvents { start, count: choice.count, looked_back_to_ms })
    }

    /// The partitions in which a further search may change the choice.
    async fn undecided(
        &self,
        partitions: &Partitions,
        count: u64,
    ) -> Result<Vec<Partition>, LogError> {
        let choice = choose(partitions, count, i64::MIN);
        let is_used_up = |partition: &Partition| {
            let search = &partitions[partition];
            !search.unsearched.is_empty()
                && search.matches.len() == choice.taken.get(partition).copied().unwrap_or(0)
        };
        let used_up = partitions.keys().copied().filter(is_used_up);
        if choice.count < count {
            return Ok(used_up.collect());
        }
        let Some((oldest_ms, its_partition)) = choice.oldest else { return Ok(Vec::new()) };
        // Of events with one timestamp, those in lower partitions come first.
        let times = used_up
            .filter(|partition| *partition != its_partition)
            .map(|partition| (partition, oldest_ms.max(0) + i64::from(partition < its_partition)));
        let (mut cut, _) =
            self.feed.reader.cut_at(self.snapshot, times.collect(), now_ms()).await?;
        cut.retain(|partition, first_newer| {
            partitions[partition].unsearched.extent().is_some_and(|left| *first_newer < left.end)
        });
        Ok(cut.keys().copied().collect())
    }

    /// The offsets that can be read, less those at which an index knows of no match.
    async fn candidates(
        &self,
        within: OffsetRanges,
    ) -> Result<Vec<(Partition, OffsetSet)>, LogError> {
        let available = self.feed.reader.available(self.snapshot).await?;
        let sidecar = self.feed.sidecar.clone();
        let filter = self.view.filter.clone();
        let progress = sidecar
            .progress(self.snapshot)
            .filter(|progress| self.view.wants_only_matches() && progress.has_index_for(&filter));
        log::blocking(move || {
            let mut indexed = BTreeMap::new();
            if let Some(progress) = progress {
                let predicate = sidecar.predicate_for(&progress, &filter);
                indexed = sidecar.select(&progress, &predicate, &within, MAX_CANDIDATES);
            }
            let candidates = within.into_iter().map(|(partition, range)| {
                let offsets = indexed.remove(&partition).map_or(range.into(), |found| found.spans);
                (partition, offsets.intersect(&available[partition]))
            });
            Ok(candidates.collect())
        })
        .await
    }

    async fn search(
        &self,
        steps: Vec<(Partition, OffsetSet)>,
        partitions: &mut Partitions,
    ) -> Result<(), LogError> {
        let Feed { sidecar, reader, context, .. } = self.feed;
        let mut superseded = BTreeMap::new();
        for (partition, offsets) in &steps {
            superseded.insert(*partition, self.superseded(*partition, offsets).await?);
        }
        let (view, scanner) = (self.view.clone(), sidecar.scanner.clone());
        let test = move |searched: &mut Vec<_>, partition, record: Record| {
            let event = match scanner.scan(ReadFor::Replay, partition, &record) {
                Err(Skip::Tombstone) => scanner.tombstone(ReadFor::Replay, partition, &record),
                scanned => scanned.ok(),
            };
            let is_wanted = !superseded[&partition].contains(record.offset)
                && event.is_some_and(|event| view.wants(&event, || view.filter.matches(&event)));
            let Record { offset, timestamp_ms, .. } = record;
            searched.push(SearchedRecord { partition, offset, timestamp_ms, is_wanted });
        };
        let progress = sidecar.progress(self.snapshot);
        let stride = progress.map_or(0, |progress| progress.stride(&*sidecar.context.log));
        let options = ReadOptions::new(&context.replay_pool, CacheUse::Read);
        let selection = Selection::new(steps, stride);
        let searched = reader.read_selected(self.snapshot, selection, &options, Vec::new(), test);
        let searched = searched.await?;
        for SearchedRecord { partition, offset, timestamp_ms, is_wanted } in
            searched.into_iter().rev()
        {
            let Some(search) = partitions.get_mut(&partition) else { continue };
            search.searched_to_ms = Some(timestamp_ms);
            if is_wanted {
                search.matches.push((offset, timestamp_ms));
            }
        }
        Ok(())
    }

    async fn superseded(
        &self,
        partition: Partition,
        among: &OffsetSet,
    ) -> Result<OffsetSet, LogError> {
        let mut found = Vec::new();
        let mut from = Offset(0);
        while let Some(state) = self.state
            && let Some(range) = among.next_range(&(from..Offset::MAX), state.stride)
        {
            let listed;
            (listed, from) = state.list(partition, range, None).await?;
            let superseded = listed.iter().filter(|event| event.standing == Standing::Superseded);
            found.extend(superseded.map(|event| event.offset..event.offset.next()));
        }
        Ok(found.into_iter().collect())
    }
}

/// Takes the newest of the partitions' last matches, up to `count` times, and none before `from_ms`.
fn choose(partitions: &Partitions, count: u64, from_ms: i64) -> Choice {
    let next = |partition: Partition, taken: usize| {
        partitions[&partition]
            .matches
            .get(taken)
            .map(|(_, timestamp_ms)| (*timestamp_ms, partition))
    };
    let mut heads: BinaryHeap<_> =
        partitions.keys().filter_map(|partition| next(*partition, 0)).collect();
    let mut choice = Choice::default();
    while choice.count < count
        && let Some(newest @ (timestamp_ms, partition)) = heads.pop()
        && timestamp_ms >= from_ms
    {
        let taken = choice.taken.entry(partition).or_default();
        *taken += 1;
        heads.extend(next(partition, *taken));
        choice.count += 1;
        choice.oldest = Some(choice.oldest.map_or(newest, |oldest| oldest.min(newest)));
    }
    choice
}
