//! Finds out which paths occur in a stream. It reads only when asked about one it has not seen.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::event::Event;
use crate::history::{Pool, Ranges, Sink, Source};
use crate::log::{Cut, LogError, Step, TopicId, TopicState};

/// How long a request waits for discovery to reach the log's end.
const PATIENCE: Duration = Duration::from_secs(2);
/// Objects with unbounded keys must not exhaust memory.
const MAX_PATHS: usize = 10_000;
const MAX_PATH_BYTES: usize = 1024;

pub struct Discovery {
    pool: Arc<Pool>,
    topic: Arc<str>,
    max_depth: usize,
    found: Arc<Mutex<Found>>,
    /// Held by the one task that reads.
    reading: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Found {
    topic: Option<TopicId>,
    covered: Cut,
    paths: HashSet<Vec<u8>>,
}

#[derive(PartialEq)]
pub enum Verdict {
    Occurs,
    NeverOccurs,
    /// Discovery has not reached the end, or the stream has too many paths to list.
    Unsure,
}

impl Discovery {
    pub fn new(pool: Arc<Pool>, topic: Arc<str>, max_depth: usize) -> Self {
        Self { pool, topic, max_depth, found: Arc::default(), reading: Arc::default() }
    }

    pub async fn judge(&self, path: &str, topic: &Arc<TopicState>) -> Verdict {
        let occurs = || {
            let found = self.found.lock();
            found.topic == Some(topic.id) && found.paths.contains(path.as_bytes())
        };
        let is_complete = occurs()
            || tokio::time::timeout(PATIENCE, self.catch_up(topic.clone())).await == Ok(true);
        match (occurs(), is_complete && self.found.lock().paths.len() < MAX_PATHS) {
            (true, _) => Verdict::Occurs,
            (false, true) => Verdict::NeverOccurs,
            (false, false) => Verdict::Unsure,
        }
    }

    pub fn paths(&self) -> Vec<String> {
        self.found
            .lock()
            .paths
            .iter()
            .map(|path| String::from_utf8_lossy(path).into_owned())
            .collect()
    }

    /// The reading goes on when the caller stops waiting, so a later request finds it done.
    async fn catch_up(&self, topic: Arc<TopicState>) -> bool {
        let turn = self.reading.clone().lock_owned().await;
        let (pool, source) = (self.pool.clone(), Source::new(&self.topic, &topic));
        let mut notes = Notes { found: self.found.clone(), max_depth: self.max_depth };
        let read = async move {
            let _turn = turn;
            loop {
                let unread = notes.found.lock().unread(&topic);
                if unread.is_empty() {
                    return Ok::<_, LogError>(
                        topic.partitions.values().iter().all(|state| state.kept().is_some()),
                    );
                }
                notes = pool.clone().read(source.clone(), unread, notes).await?;
            }
        };
        matches!(tokio::spawn(read).await, Ok(Ok(true)))
    }
}

impl Found {
    fn unread(&mut self, topic: &TopicState) -> Ranges {
        if self.topic != Some(topic.id) {
            *self = Self { topic: Some(topic.id), ..Self::default() };
        }
        let ranges = topic.partitions.iter().filter_map(|(partition, state)| {
            let kept = state.kept()?;
            Some((
                partition,
                self.covered.get(&partition).map_or(kept.start, |covered| kept.start.max(*covered))
                    ..kept.end,
            ))
        });
        ranges.filter(|(_, range)| !range.is_empty()).collect()
    }
}

struct Notes {
    found: Arc<Mutex<Found>>,
    max_depth: usize,
}

impl Sink for Notes {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        let event =
            step.record.and_then(|record| Event::scan(record.value?, None, self.max_depth).ok());
        let mut found = self.found.lock();
        if let Some(event) = event {
            event.for_each_path(&mut |path| {
                if found.paths.len() < MAX_PATHS
                    && path.len() <= MAX_PATH_BYTES
                    && !found.paths.contains(path)
                {
                    found.paths.insert(path.to_vec());
                }
            });
        }
        found.covered.insert(step.partition, step.next);
        ControlFlow::Continue(())
    }
}
