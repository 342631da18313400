//! A stream's one live reader, which fills its ring from a thread of its own.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::{Batch, scan_step};
use super::matcher::Matcher;
use super::ring::{Closed, Ring};
use super::{FeedContext, Positions};
use crate::event::Event;
use crate::log::{LogError, Offset, Purpose, Reader};
use crate::topic::{ReadFor, RecordScanner};

/// A batch is whatever is at hand, up to these bounds; the reader never waits to fill one.
const BATCH_WEIGHT: usize = 256 << 10;
const BATCH_STEPS: usize = 256;
const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);
/// Keeps a fault that lasts from becoming a tight loop of new rings.
const PAUSE_AFTER_FAULT: Duration = Duration::from_millis(100);

struct LiveReader {
    ring: Arc<Ring>,
    matcher: Matcher,
    head: Arc<Positions>,
    next_seq: u64,
    scanner: Arc<RecordScanner>,
}

/// Closes the ring however the thread ends, so that no subscription waits on a dead one.
struct CloseOnExit(Arc<Ring>);

impl Drop for CloseOnExit {
    fn drop(&mut self) {
        self.0.close(Closed::Failed(LogError::Unavailable("the live reader stopped".to_owned())));
    }
}

pub fn spawn(context: &FeedContext, ring: &Arc<Ring>, scanner: Arc<RecordScanner>) {
    let (log, guard) = (context.log.clone(), CloseOnExit(ring.clone()));
    let mut live = LiveReader {
        ring: ring.clone(),
        matcher: Matcher::default(),
        head: ring.head(),
        next_seq: 0,
        scanner,
    };
    let follow = move || {
        let ring = &{ guard }.0;
        // The reader outlives the closing of the ring, because dropping it may block.
        let mut reader = log.reader(&ring.source.topic, Purpose::Live);
        if let Err(error) = reader
            .as_mut()
            .map_err(|error| error.clone())
            .and_then(|reader| live.follow(&mut **reader))
        {
            tracing::warn!(topic = &*ring.source.topic, %error, "the live reader starts anew");
            std::thread::sleep(PAUSE_AFTER_FAULT);
            ring.close(match error {
                LogError::Missing(_) | LogError::OutOfRange { .. } => Closed::Superseded,
                LogError::Truncated { to, .. } => Closed::Truncated(to),
                error => Closed::Failed(error),
            });
        }
    };
    if let Err(error) = std::thread::Builder::new().name("live-tail".to_owned()).spawn(follow) {
        tracing::error!(%error, "cannot start a thread");
    }
}

impl LiveReader {
    fn follow(&mut self, reader: &mut dyn Reader) -> Result<(), LogError> {
        let known = self.head.iter().filter(|(_, offset)| **offset != Offset::MAX);
        reader.assign(&known.map(|(partition, offset)| (partition, *offset)).collect())?;
        let mut last_upkeep = Instant::now();
        while self.ring.closed().is_none() {
            self.adopt_views();
            self.read_batch(reader)?;
            if last_upkeep.elapsed() >= UPKEEP_INTERVAL {
                last_upkeep = Instant::now();
                self.matcher.sweep();
                self.ring.sweep();
                self.ring.metrics.views.set(self.matcher.len() as f64);
            }
        }
        Ok(())
    }

    fn adopt_views(&mut self) {
        for view in self.ring.take_new_views() {
            self.matcher.add(&view);
            view.matches.lock().complete_from = self.next_seq;
            // A batch may have passed between the view's making and now.
            view.wake.notify_waiters();
        }
    }

    fn read_batch(&mut self, reader: &mut dyn Reader) -> Result<(), LogError> {
        let (mut moves, mut events, mut weight, mut arrived) = (Vec::new(), Vec::new(), 0, None);
        let (mut records, metrics) = (0, self.ring.metrics.clone());
        let outcome = reader.poll(UPKEEP_INTERVAL, &mut |step| {
            arrived.get_or_insert_with(Instant::now);
            if let Some(event) =
                scan_step(step, ReadFor::Live, &self.scanner, &metrics).map(Event::into_shared)
            {
                weight += event.weight();
                events.push((moves.len(), event));
            }
            records += u64::from(step.record.is_some());
            moves.push((step.partition, step.next));
            let is_full = weight >= BATCH_WEIGHT || moves.len() >= BATCH_STEPS;
            if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let Some(arrived) = arrived else { return outcome };
        metrics.live_records.increment(records);

        let mut after = (*self.head).clone();
        moves.iter().for_each(|&(partition, next)| after[partition] = next);
        events.shrink_to_fit();
        weight += size_of::<Batch>()
            + size_of_val(after.values())
            + size_of_val(&*moves)
            + size_of_val(&*events);
        let before = std::mem::replace(&mut self.head, Arc::new(after));
        let batch = Arc::new(Batch {
            seq: self.next_seq,
            before,
            after: self.head.clone(),
            arrived,
            moves,
            events,
            weight,
        });
        self.adopt_views();
        self.next_seq += 1;
        let picked = self.matcher.pick(&batch);
        self.ring.push(batch, picked);
        outcome
    }
}
