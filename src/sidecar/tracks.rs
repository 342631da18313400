//! A topic's followers, each with how far it has read and how much of that is committed.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::exchange::Parcel;
use super::job::{Follower, Item};
use super::store::{Damage, Space, Writes, key};
use super::summary::Tallies;
use super::{Cover, Job, Progress, Workshop, lag};
use crate::history::{self, Holdings, Ranges, ReadFor, RecordScanner, Skip};
use crate::log::{Cut, Offset, Partition, Step, TopicId, TopicState};

/// What all sidecars together may gather before they commit.
const MAX_PENDING_BYTES: usize = 24 << 20;
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Rewriting a block's sketches takes milliseconds, however little was added.
const PROFILE_COMMIT_INTERVAL: Duration = Duration::from_secs(60);
/// Owns the list of the jobs that have something stored.
const DIRECTORY: u64 = 0;

pub struct Tracks {
    workshop: Arc<Workshop>,
    scanner: Arc<RecordScanner>,
    pub space: Space,
    pub topic: TopicId,
    /// The first is the schema's, which leads the pass.
    list: Vec<Track>,
    stored_jobs: BTreeSet<u64>,
    /// Where the slice that is being read has got to.
    pub position: Cut,
    pub records_read: u64,
    /// This sidecar's part of the workshop's count.
    counted_bytes: usize,
    /// The sum of the tallied offsets when the window of similar events last moved.
    window_moved_at: u64,
    opened: Instant,
}

struct Track {
    job: Job,
    id: u64,
    follower: Box<dyn Follower>,
    committed: Cover,
    reached: Cover,
    last_commit: Instant,
    is_paused: bool,
}

/// What there is before the log's start.
pub enum Past {
    Unknown,
    Held(Arc<Holdings>),
}

/// Reasons to commit before it is time.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub has_ended_round: bool,
    pub is_profile_due: bool,
}

impl Tracks {
    pub fn open(
        workshop: Arc<Workshop>,
        scanner: Arc<RecordScanner>,
        space: Space,
        topic: TopicId,
    ) -> Result<Self, Damage> {
        let stored_jobs = space.read().load(&key(DIRECTORY, b'j', &[]))?;
        let (list, position) = Default::default();
        Ok(Self {
            workshop,
            scanner,
            space,
            topic,
            list,
            stored_jobs,
            position,
            records_read: 0,
            counted_bytes: 0,
            window_moved_at: 0,
            opened: Instant::now(),
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.stored_jobs.is_empty()
    }

    /// Starts and ends followers. What others have stored goes only if `jobs` is known to be all.
    pub fn employ(&mut self, jobs: &[Job], is_all: bool) -> Result<(), Damage> {
        let ids: Vec<u64> = jobs.iter().map(Job::id).collect();
        self.list.retain(|track| ids.contains(&track.id));
        for (job, &id) in jobs.iter().zip(&ids) {
            if self.list.iter().all(|track| track.id != id) {
                let stored = self.space.read();
                let committed: Cover = stored.load(&job.cover_key())?;
                self.list.extend(job.follower(&self.workshop, &stored)?.map(|follower| Track {
                    job: job.clone(),
                    id,
                    follower,
                    reached: committed.clone(),
                    committed,
                    last_commit: Instant::now(),
                    is_paused: false,
                }));
            }
        }
        let kept = self.stored_jobs.iter().filter(|_| !is_all);
        let kept: BTreeSet<u64> = ids.iter().chain(kept).copied().collect();
        if kept != self.stored_jobs {
            let mut writes = self.space.write();
            for &gone in self.stored_jobs.difference(&kept) {
                writes.remove_range(key(gone, 0, &[])..key(gone, u8::MAX, &[]))?;
            }
            writes.save(key(DIRECTORY, b'j', &[]), &kept)?;
            writes.commit()?;
            self.stored_jobs = kept;
        }
        Ok(())
    }

    /// Moves each follower past what the log no longer keeps. An index covers the archive too.
    pub fn skip_expired(&mut self, topic: &TopicState, past: &Past) {
        for track in &mut self.list {
            for (partition, state) in topic.partitions.iter() {
                track.committed.entry(partition);
                let log_start = state.kept().map_or(Offset(0), |kept| kept.start);
                let reached = track.reached.entry(partition).end;
                let start = match (&track.job, past) {
                    (Job::Index(_), Past::Unknown) => Offset(0),
                    (Job::Index(_), Past::Held(holdings)) => {
                        index_start(holdings, partition, reached, log_start)
                    }
                    _ => log_start,
                };
                track.skip_to(partition, start);
            }
        }
    }

    /// Keeps the index of similar events to the latest ones. Which those are is known only when
    /// the tallies have nearly caught up, so it waits for them.
    pub fn move_window(&mut self, topic: &TopicState) -> Result<(), Damage> {
        let size = self.workshop.config.sidecar.similar_window;
        let tally = self.list.iter().find(|track| matches!(track.job, Job::Tally(_)));
        let Some((job, cover)) = tally.map(|track| (track.job.clone(), track.committed.clone()))
        else {
            return Ok(());
        };
        let Some(track) = self.list.iter_mut().find(|track| track.job == Job::Similar) else {
            return Ok(());
        };
        track.is_paused = lag(&cover, topic) > size;
        let tallied: u64 = cover.values().iter().map(|covered| covered.end.0).sum();
        if !track.is_paused && tallied.abs_diff(self.window_moved_at) > size / 10 {
            let window =
                Tallies::open(&job, &self.space.read())?.latest(&history::kept(topic), size)?;
            window.into_iter().for_each(|(partition, range)| track.skip_to(partition, range.start));
            self.window_moved_at = tallied;
        }
        Ok(())
    }

    pub fn has_paused(&self) -> bool {
        self.list.iter().any(|track| track.is_paused)
    }

    /// How far the leading follower has read.
    pub fn lead(&self) -> &Cover {
        &self.list[0].reached
    }

    /// What lies between the lead and the follower that is least behind it, so that a new index
    /// holds up none that is nearly done.
    pub fn backlog(&self) -> Ranges {
        let backlogs = self
            .list
            .iter()
            .filter(|track| !track.is_paused)
            .map(|track| track.behind(self.lead()));
        backlogs.filter(|ranges| !ranges.is_empty()).min_by_key(history::count).unwrap_or_default()
    }

    /// Shows a step to every follower whose next it is.
    pub fn take(&mut self, step: Step) -> ControlFlow<()> {
        let Some(before) = self.position.insert(step.partition, step.next) else {
            return ControlFlow::Continue(());
        };
        let scanned =
            step.record.map(|record| self.scanner.scan(ReadFor::Sidecar, step.partition, &record));
        let record = step.record.filter(|_| !matches!(scanned, Some(Err(Skip::Hidden))));
        let event = scanned.and_then(Result::ok);
        let item = record.map(|record| Item::new(step.partition, record, event.as_ref()));
        self.records_read += u64::from(item.is_some());
        for track in self.list.iter_mut().filter(|track| !track.is_paused) {
            let reached = track.reached.entry(step.partition);
            if (before..step.next).contains(&reached.end) {
                reached.end = step.next;
                item.iter().for_each(|item| track.follower.take(item));
            }
        }
        if self.pending_bytes() < MAX_PENDING_BYTES {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    pub fn commit_what_is_due(&mut self, occasion: Occasion) -> Result<(), Damage> {
        self.count_pending(self.pending_bytes());
        let is_crowded = self.workshop.pending_bytes.load(Ordering::Relaxed) >= MAX_PENDING_BYTES;
        let lead = self.lead().clone();
        self.commit(|track| {
            let waited = track.last_commit.elapsed();
            is_crowded
                || match track.job {
                    Job::Profile => occasion.is_profile_due || waited > PROFILE_COMMIT_INTERVAL,
                    _ if waited > COMMIT_INTERVAL => true,
                    _ => occasion.has_ended_round && track.behind(&lead).is_empty(),
                }
        })
    }

    pub fn commit_all(&mut self) -> Result<(), Damage> {
        self.commit(|_| true)
    }

    /// Needs all to be committed.
    pub fn adopt(&mut self, job: u64, parcel: &Parcel) -> Result<(), Damage> {
        let Some(track) = self.list.iter_mut().find(|track| track.id == job) else { return Ok(()) };
        let mut writes = self.space.write();
        track.follower.adopt(parcel, &mut track.reached, &mut writes)?;
        track.commit(writes)
    }

    pub fn progress(&self) -> Progress {
        let mut progress = Progress {
            topic: self.topic,
            opened: self.opened,
            indexes: Vec::new(),
            jobs: self.list.iter().map(|track| track.job.clone()).collect(),
            covers: self.list.iter().map(|track| (track.id, track.committed.clone())).collect(),
            discovered: Arc::default(),
            space: self.space.clone(),
        };
        self.list.iter().for_each(|track| track.follower.show(&mut progress));
        progress
    }

    fn commit(&mut self, is_due: impl Fn(&Track) -> bool) -> Result<(), Damage> {
        for track in
            self.list.iter_mut().filter(|track| track.reached != track.committed && is_due(track))
        {
            let mut writes = self.space.write();
            track.follower.commit(&track.committed, &track.reached, &mut writes)?;
            track.commit(writes)?;
            track.last_commit = Instant::now();
        }
        self.count_pending(self.pending_bytes());
        Ok(())
    }

    fn pending_bytes(&self) -> usize {
        self.list.iter().map(|track| track.follower.pending_bytes()).sum()
    }

    fn count_pending(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.counted_bytes, bytes));
        self.workshop.pending_bytes.fetch_add(change, Ordering::Relaxed);
    }
}

impl Drop for Tracks {
    fn drop(&mut self) {
        self.count_pending(0);
    }
}

impl Track {
    /// A follower's results and its cover are one write.
    fn commit(&mut self, mut writes: Writes) -> Result<(), Damage> {
        writes.save(self.job.cover_key(), &self.reached)?;
        writes.commit()?;
        self.committed.clone_from(&self.reached);
        Ok(())
    }

    fn skip_to(&mut self, partition: Partition, start: Offset) {
        let reached = self.reached.entry(partition);
        *reached = reached.start.max(start)..reached.end.max(start);
    }

    fn behind(&self, lead: &Cover) -> Ranges {
        let ranges = self.reached.iter().zip(lead.values());
        let ranges = ranges.map(|((partition, own), lead)| (partition, own.end..lead.end));
        ranges.filter(|(_, range)| !range.is_empty()).collect()
    }
}

/// An index covers offsets without a break, so one that is behind the log can start no earlier
/// than the archive's last hole.
fn index_start(
    holdings: &Holdings,
    partition: Partition,
    reached: Offset,
    log_start: Offset,
) -> Offset {
    let mut held = holdings.spans.get(partition).into_iter().flat_map(|spans| spans.ranges());
    let first = held.clone().next().map_or(log_start, |first| first.start.min(log_start));
    let adjoining =
        held.find(|held| held.end >= log_start).map_or(log_start, |held| held.start.min(log_start));
    if reached >= adjoining { first } else { adjoining }
}
