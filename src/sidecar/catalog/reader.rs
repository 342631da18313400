//! Reads one partition of a metadata topic, up to the end offset that it had when the reader
//! opened.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bytes::Bytes;

use super::MetadataTopic;
use crate::log::{self, Entry, LogError, Offset, Partition, Step, TopicId};
use crate::topic::{Pool, Sink, TopicVersion};

pub struct MetadataTopicReader {
    pub metadata_topic_id: TopicId,
    pool: Arc<Pool>,
    version: TopicVersion,
    partition: Partition,
    unread: Range<Offset>,
}

struct EntrySink {
    entries: Vec<Entry>,
    reached: Offset,
}

impl MetadataTopicReader {
    pub(super) async fn open(
        metadata_topic: &MetadataTopic,
        partition: Partition,
    ) -> Result<Option<Self>, LogError> {
        if metadata_topic.client().is_none() {
            return Ok(None);
        }
        let log = metadata_topic.context.log.clone();
        let name = metadata_topic.name.clone();
        let topic = match log::blocking(move || log.describe(&name)).await {
            Err(LogError::Missing(_)) => return Ok(None),
            outcome => outcome?,
        };
        let unread = topic.offsets(partition).map_err(|error| {
            LogError::Unavailable(format!("the topic \"{}\": {error}", metadata_topic.name))
        })?;
        Ok(Some(Self {
            metadata_topic_id: topic.id,
            pool: metadata_topic.context.query_pool.clone(),
            version: TopicVersion::new(&metadata_topic.name, &topic),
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
        let sink = EntrySink { entries: Vec::new(), reached: self.unread.start };
        let (sink, outcome) = self.pool.read_log(self.version.clone(), ranges, sink).await;
        outcome?;
        if sink.reached == self.unread.start {
            let name = &self.version.topic;
            return Err(LogError::Unavailable(format!("the topic \"{name}\" does not answer")));
        }
        self.unread.start = sink.reached;
        Ok(Some(sink.entries))
    }
}

impl Sink for EntrySink {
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
