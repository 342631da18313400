//! Writes missing blocks to the metadata topic, and deletes expired ones from it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{identity, sent_marker_key};
use crate::log::{self, Entry, LogError, Offset, Partition, TopicId, TopicSnapshot};
use crate::sidecar::catalog::SUMMARIES_PARTITION;
use crate::sidecar::payload::Payload;
use crate::sidecar::store::WriteBatch;
use crate::sidecar::{
    Job, ProcessedRanges, Progress, Sidecar, StoreError, StoreSnapshot, epochs, summary,
};

const BATCH_BYTES: usize = 8 << 20;
/// An open block is sent whole each time, so it is sent rarely unless the stream is quiet.
const QUIET_EXPORT_INTERVAL: Duration = Duration::from_secs(30);
const BUSY_EXPORT_INTERVAL: Duration = Duration::from_secs(900);
/// A stream is quiet after this long without progress. It exceeds the indexer's poll interval.
const QUIET_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Exporter {
    /// The indexer run and the metadata topic that the other fields refer to.
    scope: Option<(Instant, TopicId)>,
    /// The offset before which each job's closed blocks have been sent.
    sent: HashMap<(u64, Partition), Offset>,
    /// When the schema job's processed ranges last changed, and their new value.
    last_change: Option<(Instant, ProcessedRanges)>,
    /// When open blocks were last sent, and the schema job's processed ranges at that time.
    last_full_export: Option<(Instant, ProcessedRanges)>,
}

impl Exporter {
    pub async fn export(
        &mut self,
        sidecar: &Arc<Sidecar>,
        topic: &Arc<TopicSnapshot>,
        metadata_topic_id: TopicId,
    ) -> Result<(), LogError> {
        let Some(progress) = sidecar.progress(topic) else { return Ok(()) };
        if self.scope != Some((progress.opened, metadata_topic_id)) {
            *self = Self { scope: Some((progress.opened, metadata_topic_id)), ..Self::default() };
        }
        let processed =
            progress.processed_by_job.get(&progress.schema_job().id()).cloned().unwrap_or_default();
        let jobs_agree = [progress.tally_job(), Job::Profile]
            .iter()
            .all(|job| progress.processed_by_job.get(&job.id()) == Some(&processed));
        self.last_change.take_if(|(_, earlier)| *earlier != processed);
        let (changed, _) =
            self.last_change.get_or_insert_with(|| (Instant::now(), processed.clone()));
        let is_quiet = jobs_agree && changed.elapsed() > QUIET_AFTER;
        let is_full = match &self.last_full_export {
            None => jobs_agree && processed.values().iter().any(|covered| !covered.is_empty()),
            Some((when, sent)) => {
                let interval = if is_quiet { QUIET_EXPORT_INTERVAL } else { BUSY_EXPORT_INTERVAL };
                *sent != processed && when.elapsed() > interval
            }
        };
        let mut batch = ExportBatch {
            identity: identity(sidecar, topic.id),
            writes: progress.namespace.write(),
            sidecar: sidecar.clone(),
            metadata_topic_id,
            entries: Vec::new(),
            bytes: 0,
        };
        let mut sent = self.sent.clone();
        self.sent = log::blocking(move || {
            batch.export_blocks(&progress, &mut sent, is_full).map(|()| sent)
        })
        .await?;
        if is_full {
            self.last_full_export = Some((Instant::now(), processed));
        }
        Ok(())
    }
}

struct ExportBatch {
    sidecar: Arc<Sidecar>,
    identity: String,
    metadata_topic_id: TopicId,
    entries: Vec<Entry>,
    bytes: usize,
    /// The sent markers, which are committed once the entries are acknowledged.
    writes: WriteBatch,
}

impl ExportBatch {
    /// Sends the closed blocks. A full export also sends the open blocks and the schema, and
    /// deletes expired blocks.
    fn export_blocks(
        &mut self,
        progress: &Progress,
        sent: &mut HashMap<(u64, Partition), Offset>,
        is_full: bool,
    ) -> Result<(), LogError> {
        let stored = progress.read();
        // The blocks may be newer than `progress`, so their epochs come from the same snapshot.
        let epochs = epochs::load(&stored)?;
        for job in [progress.tally_job(), Job::Profile] {
            let processed = stored.processed(job.id())?;
            for (partition, covered) in processed.iter() {
                let sent = sent.entry((job.id(), partition)).or_default();
                let offsets = covered.start.max(*sent)..covered.end;
                for block in summary::blocks(&stored, &job, partition, offsets, is_full) {
                    let (number, payload) = block?;
                    let Payload::Block { to, .. } = payload else { continue };
                    let name =
                        number.map_or_else(|| "open".to_owned(), |number| number.to_string());
                    let name = format!("{}/{:016x}/{partition}/{name}", self.identity, job.id());
                    let marker = sent_marker_key(self.metadata_topic_id, name.as_bytes());
                    if sent_end(&stored, &marker)? < to {
                        self.writes.save(marker, &(partition, to))?;
                        self.add(name, Some(payload.encode(&epochs)?), progress)?;
                    }
                    if number.is_some() {
                        *sent = to;
                    }
                }
            }
        }
        if is_full
            && progress.unchecked.is_empty()
            && let Some(processed) = progress.processed_by_job.get(&progress.schema_job().id())
        {
            let ends = processed.map(|_, covered| covered.end);
            let discovered = (*progress.discovered).clone();
            let name = format!("{}/{:016x}/schema", self.identity, progress.schema_job().id());
            let value = Payload::Schema { ends, discovered }.encode(&progress.epochs)?;
            self.add(name, Some(value), progress)?;
            self.delete_expired(processed, progress)?;
        }
        self.flush(progress)
    }

    fn delete_expired(
        &mut self,
        processed: &ProcessedRanges,
        progress: &Progress,
    ) -> Result<(), LogError> {
        let prefix = sent_marker_key(self.metadata_topic_id, b"");
        self.flush(progress)?;
        for pair in progress.read().prefix(&prefix) {
            let (marker, value) = pair?;
            let (partition, to): (Partition, Offset) =
                postcard::from_bytes(&value).map_err(StoreError::from)?;
            if processed.get(partition).is_some_and(|covered| to <= covered.start) {
                self.writes.remove(&marker);
                self.add(
                    String::from_utf8_lossy(&marker[prefix.len()..]).into_owned(),
                    None,
                    progress,
                )?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        key: String,
        value: Option<Vec<u8>>,
        progress: &Progress,
    ) -> Result<(), LogError> {
        let bytes = value.as_ref().map_or(0, Vec::len) + key.len();
        // A block that is too large is skipped. A new replica then reads the records from there on.
        if self.sidecar.catalog.accepts_record_size(bytes) {
            self.bytes += bytes;
            self.entries.push(Entry {
                partition: SUMMARIES_PARTITION,
                key,
                value: value.map(Into::into),
            });
        }
        if self.bytes < BATCH_BYTES { Ok(()) } else { self.flush(progress) }
    }

    fn flush(&mut self, progress: &Progress) -> Result<(), LogError> {
        self.sidecar.catalog.send(&std::mem::take(&mut self.entries))?;
        let bytes = std::mem::take(&mut self.bytes) as u64;
        let stream = crate::labels::STREAMS.of(&self.sidecar.stream);
        metrics::counter!("weir_metadata_bytes_written_total", "stream" => stream).increment(bytes);
        Ok(std::mem::replace(&mut self.writes, progress.namespace.write()).commit()?)
    }
}

fn sent_end(stored: &StoreSnapshot, marker: &[u8]) -> Result<Offset, StoreError> {
    let value =
        stored.get(marker)?.map(|value| postcard::from_bytes::<(Partition, Offset)>(&value));
    Ok(value.transpose()?.map_or(Offset(0), |(_, to)| to))
}
