//! The one pass over a topic that feeds every job.
//!
//! It goes in rounds, each up to the ends that the topic had when the round began. Followers that
//! are behind the rest, as a new index is, get slices of their own in between.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::meters::Meters;
use super::tracks::{Occasion, Past, Tracks};
use super::{Damage, Sidecar, exchange, lag};
use crate::history::{self, Ranges, Source};
use crate::log::{Cut, LogError, Step, TopicState};

/// Between rounds that no request waits for. Each costs the broker a fetch, beside delivery's.
const TICK: Duration = Duration::from_secs(2);
/// A slice takes on partitions until they have this many offsets to read. Few at a time means
/// few open blocks to rewrite at each commit.
const SLICE_OFFSETS: u64 = 2048;
const QUIET: Duration = Duration::from_millis(1500);
/// A new leader may report an earlier end for a moment.
const TRUNCATION_DOUBT: Duration = Duration::from_secs(10);
/// A backlog from which other replicas' summaries are worth fetching.
const FAR_BEHIND: u64 = 65_536;
/// While clients replay, the pass rests this many times as long as it works.
const DEFERENCE: u32 = 19;
const MAX_REST: Duration = Duration::from_secs(1);

struct Pass {
    sidecar: Arc<Sidecar>,
    tracks: Arc<Mutex<Tracks>>,
    /// Where the round ends, in the partitions that it has yet to finish.
    round: Cut,
    last_read: Instant,
    beyond_the_end_since: Option<Instant>,
    is_archive_failing: bool,
}

enum End {
    /// The topic is another one now, or the store was discarded.
    Superseded,
    /// Offsets that were read hold other records now.
    Truncated,
}

pub async fn run(sidecar: Arc<Sidecar>) {
    let (mut meters, mut pause) = (Meters::new(&sidecar.stream), Duration::from_millis(100));
    // After a truncation, the companion has summaries of records that are gone.
    let mut may_import = true;
    loop {
        let Some(topic) = sidecar.sighting() else {
            sidecar.wake.notified().await;
            continue;
        };
        let began = Instant::now();
        let outcome = match Pass::open(&sidecar, &topic).await {
            Ok(mut pass) => {
                pass.follow(topic, may_import, &mut meters).await.inspect_err(|damage| {
                    sidecar.workshop.store.discard(&pass.tracks.lock().space, damage);
                })
            }
            Err(damage) => {
                tracing::warn!(stream = sidecar.stream, %damage, "cannot open indexes and summaries; they are built anew");
                Err(damage)
            }
        };
        sidecar.progress.send_replace(None);
        may_import = !matches!(outcome, Ok(End::Truncated));
        match outcome {
            Ok(End::Superseded) => {}
            Ok(End::Truncated) => {
                tracing::warn!(
                    stream = sidecar.stream,
                    "the log has lost records; indexes and summaries are built anew"
                );
                let sidecar = sidecar.clone();
                let _ = tokio::task::spawn_blocking(move || {
                    sidecar.workshop.store.forget(&sidecar.topic)
                })
                .await;
            }
            // A full disk must not cause a tight loop.
            Err(_) => {
                pause = if began.elapsed().as_secs() > 600 {
                    TICK
                } else {
                    (pause * 2).min(Duration::from_secs(60))
                };
                tokio::time::sleep(pause).await;
            }
        }
    }
}

impl Pass {
    async fn open(sidecar: &Arc<Sidecar>, topic: &TopicState) -> Result<Self, Damage> {
        sidecar.catalog.try_first_load().await;
        let (owner, id) = (sidecar.clone(), topic.id);
        let tracks = tokio::task::spawn_blocking(move || {
            let workshop = &owner.workshop;
            let space = workshop.store.space(
                &owner.topic,
                &owner.variant,
                &exchange::identity(&owner, id),
            )?;
            Tracks::open(workshop.clone(), owner.scanner.clone(), space.clone(), id)
                .inspect_err(|damage| workshop.store.discard(&space, damage))
        });
        Ok(Self {
            sidecar: sidecar.clone(),
            tracks: Arc::new(Mutex::new(tracks.await??)),
            round: Cut::new(),
            last_read: Instant::now(),
            beyond_the_end_since: None,
            is_archive_failing: false,
        })
    }

    async fn follow(
        &mut self,
        mut topic: Arc<TopicState>,
        may_import: bool,
        meters: &mut Meters,
    ) -> Result<End, Damage> {
        let is_fresh = self.tracks.lock().is_fresh();
        self.prepare(&topic).await?;
        if may_import && (is_fresh || lag(self.tracks.lock().lead(), &topic) > FAR_BEHIND) {
            exchange::import(&self.sidecar, &self.tracks, &topic).await?;
        }
        loop {
            match self.sidecar.sighting() {
                Some(seen) if seen.id == topic.id => topic = seen,
                Some(_) => return Ok(End::Superseded),
                None => {
                    self.sidecar.wake.notified().await;
                    continue;
                }
            }
            if !self.tracks.lock().space.is_current() {
                return Ok(End::Superseded);
            }
            self.prepare(&topic).await?;
            if self.is_beyond_the_end(&topic) {
                return Ok(End::Truncated);
            }

            let began = Instant::now();
            let (front, backlog) = (self.next_of_round(&topic), self.tracks.lock().backlog());
            let mut has_moved = false;
            for ranges in
                [front, first_few(backlog, &topic)].into_iter().filter(|ranges| !ranges.is_empty())
            {
                match self.read(&topic, &ranges).await {
                    Err(LogError::Truncated { .. }) => return Ok(End::Truncated),
                    Ok(true) => has_moved = true,
                    // The other partitions go on, and the next round tries these again.
                    outcome => {
                        tracing::debug!(
                            stream = self.sidecar.stream,
                            ?outcome,
                            "the sidecar read nothing"
                        );
                        self.round.retain(|partition, _| !ranges.contains_key(partition));
                    }
                }
            }
            let has_more = self.commit(&topic, meters).await?;
            if !has_moved || !has_more {
                let _ = tokio::time::timeout(TICK, self.sidecar.wake.notified()).await;
            } else if self.sidecar.waiters.load(Ordering::Relaxed) == 0
                && self.sidecar.workshop.replay_pool.was_used_within(MAX_REST / 4)
            {
                tokio::time::sleep((began.elapsed() * DEFERENCE).min(MAX_REST)).await;
            }
        }
    }

    async fn prepare(&self, topic: &Arc<TopicState>) -> Result<(), Damage> {
        let is_all = self.sidecar.catalog.is_loaded();
        let (jobs, topic) = (self.sidecar.jobs(), topic.clone());
        let past = match &self.sidecar.archive {
            // Until the archive has answered, an index gives up nothing that it may hold.
            Some(archive) => archive.known(topic.id).map_or(Past::Unknown, Past::Held),
            None => Past::Held(Arc::default()),
        };
        with_tracks(&self.tracks, move |tracks| {
            tracks.employ(&jobs, is_all)?;
            tracks.skip_expired(&topic, &past);
            tracks.move_window(&topic)
        })
        .await
    }

    fn is_beyond_the_end(&mut self, topic: &TopicState) -> bool {
        let is_beyond = self.tracks.lock().lead().iter().any(|(partition, reached)| {
            topic.kept(partition).is_ok_and(|kept| kept.end < reached.end)
        });
        let since = self.beyond_the_end_since.unwrap_or_else(Instant::now);
        self.beyond_the_end_since = is_beyond.then_some(since);
        is_beyond && since.elapsed() > TRUNCATION_DOUBT
    }

    fn next_of_round(&mut self, topic: &TopicState) -> Ranges {
        if self.round.is_empty() {
            let ends = topic
                .partitions
                .iter()
                .filter_map(|(partition, state)| Some((partition, state.kept()?.end)));
            self.round = ends.collect();
        }
        first_few(self.rest_of_round(topic), topic)
    }

    fn rest_of_round(&mut self, topic: &TopicState) -> Ranges {
        let tracks = self.tracks.lock();
        let lead = tracks.lead();
        self.round
            .retain(|&partition, end| lead[partition].end < *end && topic.kept(partition).is_ok());
        self.round.iter().map(|(&partition, &end)| (partition, lead[partition].end..end)).collect()
    }

    /// Returns whether the slice got anywhere.
    async fn read(&mut self, topic: &TopicState, ranges: &Ranges) -> Result<bool, LogError> {
        let from = history::starts(ranges);
        self.tracks.lock().position.clone_from(&from);
        let (tracks, source) = (self.tracks.clone(), Source::new(&self.sidecar.topic, topic));
        let sink = move |step: Step| tracks.lock().take(step);
        let pool = self.sidecar.workshop.pass_pool.clone();
        let archived = self.sidecar.archive.clone().and_then(|archive| {
            Some((archive.known(topic.id)?.before_log(ranges, topic), archive))
        });
        if let Some((archived, archive)) = archived.filter(|(archived, _)| !archived.is_empty()) {
            // One that hangs would hold up every other job.
            archive.trouble().map_or(Ok(()), |trouble| Err(LogError::Unavailable(trouble)))?;
            let outcome = pool.read_archive(archive, source, archived, Arc::default(), sink).await;
            if let (false, Err(error)) =
                (std::mem::replace(&mut self.is_archive_failing, outcome.is_err()), &outcome)
            {
                tracing::warn!(stream = self.sidecar.stream, %error, "a new index waits for the archive");
            }
            drop(outcome?);
        } else {
            drop(pool.read(source, ranges.clone(), sink).await?);
        }
        self.last_read = Instant::now();
        Ok(self.tracks.lock().position != from)
    }

    /// Returns whether there is more to read.
    async fn commit(&mut self, topic: &TopicState, meters: &mut Meters) -> Result<bool, Damage> {
        let has_ended_round = self.rest_of_round(topic).is_empty();
        let wanted = &self.sidecar.is_profile_wanted;
        let is_profile_due =
            self.last_read.elapsed() > QUIET || (has_ended_round && wanted.load(Ordering::Relaxed));
        if self.sidecar.waiters.load(Ordering::Relaxed) == 0 {
            wanted.store(false, Ordering::Relaxed);
        }
        let (progress, records) = with_tracks(&self.tracks, move |tracks| {
            tracks.commit_what_is_due(Occasion { has_ended_round, is_profile_due })?;
            Ok((tracks.progress(), std::mem::take(&mut tracks.records_read)))
        })
        .await?;
        meters.update(&progress, topic, records);
        self.sidecar.progress.send_replace(Some(Arc::new(progress)));
        let tracks = self.tracks.lock();
        Ok(tracks.has_paused() || !tracks.backlog().is_empty() || lag(tracks.lead(), topic) > 0)
    }
}

/// Runs work that may block on the store.
pub async fn with_tracks<T: Send + 'static>(
    tracks: &Arc<Mutex<Tracks>>,
    work: impl FnOnce(&mut Tracks) -> Result<T, Damage> + Send + 'static,
) -> Result<T, Damage> {
    let tracks = tracks.clone();
    tokio::task::spawn_blocking(move || work(&mut tracks.lock())).await?
}

fn first_few(ranges: Ranges, topic: &TopicState) -> Ranges {
    let mut offsets = 0;
    let led = ranges.into_iter().filter(|(partition, _)| topic.kept(*partition).is_ok());
    let has_room = |(_, range): &(_, std::ops::Range<crate::log::Offset>)| {
        let before = offsets;
        offsets += range.start.distance_to(range.end);
        before < SLICE_OFFSETS
    };
    led.take_while(has_room).collect()
}
