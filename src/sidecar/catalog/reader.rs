//! Reads one partition of a companion, up to the end that it had when the reader was made.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bytes::Bytes;

use super::Link;
use crate::history::{Pool, Sink, Source};
use crate::log::{self, Entry, LogError, Offset, Partition, Step, TopicId};

pub struct CompanionReader {
    pub companion: TopicId,
    pool: Arc<Pool>,
    source: Source,
    partition: Partition,
    unread: Range<Offset>,
}

struct Slice {
    entries: Vec<Entry>,
    reached: Offset,
}

impl CompanionReader {
    pub(super) async fn open(link: &Link, partition: Partition) -> Result<Option<Self>, LogError> {
        if link.companions().is_none() {
            return Ok(None);
        }
        let (log, name) = (link.workshop.log.clone(), link.name.clone());
        let topic = match log::blocking(move || log.describe(&name)).await {
            Err(LogError::Missing(_)) => return Ok(None),
            outcome => outcome?,
        };
        let unread = topic.kept(partition).map_err(|error| {
            LogError::Unavailable(format!("the topic \"{}\": {error}", link.name))
        })?;
        Ok(Some(Self {
            companion: topic.id,
            pool: link.workshop.query_pool.clone(),
            source: Source::new(&link.name, &topic),
            partition,
            unread: unread.clone(),
        }))
    }

    pub fn skip_to(&mut self, offset: Offset) {
        self.unread.start = self.unread.start.max(offset);
    }

    pub fn position(&self) -> Offset {
        self.unread.start
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Entry>>, LogError> {
        if self.unread.is_empty() {
            return Ok(None);
        }
        let ranges = [(self.partition, self.unread.clone())].into();
        let slice = Slice { entries: Vec::new(), reached: self.unread.start };
        let slice = self.pool.clone().read(self.source.clone(), ranges, slice).await?;
        if std::mem::replace(&mut self.unread.start, slice.reached) == slice.reached {
            let name = &self.source.topic;
            return Err(LogError::Unavailable(format!("the topic \"{name}\" does not answer")));
        }
        Ok(Some(slice.entries))
    }
}

impl Sink for Slice {
    fn take(&mut self, step: Step) -> ControlFlow<()> {
        self.reached = step.next;
        self.entries.extend(step.record.and_then(|record| {
            Some(Entry {
                partition: step.partition,
                key: std::str::from_utf8(record.key?).ok()?.to_owned(),
                value: record.value.map(Bytes::copy_from_slice),
            })
        }));
        ControlFlow::Continue(())
    }
}
