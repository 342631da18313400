//! Sends the companion the blocks that it lacks, and takes back those that have expired.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Parcel, identity, note_key};
use crate::log::{self, Entry, LogError, Offset, Partition, TopicId, TopicState};
use crate::sidecar::catalog::SUMMARIES;
use crate::sidecar::store::{FORMAT, Writes};
use crate::sidecar::{Cover, Damage, Job, Progress, Reading, Sidecar, summary};

const BATCH_BYTES: usize = 8 << 20;
/// Open blocks are sent whole each time, so they go when the stream pauses, and else rarely.
const WHEN_QUIET: Duration = Duration::from_secs(30);
const WHEN_BUSY: Duration = Duration::from_secs(900);
/// Longer than the pass rests between its rounds.
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Exporter {
    /// The run of the pass and the companion that the rest is about.
    pair: Option<(Instant, TopicId)>,
    /// The offset before which each job's closed blocks have been sent.
    sent: HashMap<(u64, Partition), Offset>,
    /// When the schema's cover last changed, and to what.
    last_change: Option<(Instant, Cover)>,
    /// When open blocks were last sent, and the schema's cover then.
    last_full: Option<(Instant, Cover)>,
}

impl Exporter {
    pub async fn export(
        &mut self,
        sidecar: &Arc<Sidecar>,
        topic: &Arc<TopicState>,
        companion: TopicId,
    ) -> Result<(), LogError> {
        let Some(progress) = sidecar.progress(topic) else { return Ok(()) };
        if self.pair != Some((progress.opened, companion)) {
            *self = Self { pair: Some((progress.opened, companion)), ..Self::default() };
        }
        let cover = progress.covers.get(&Job::Schema.id()).cloned().unwrap_or_default();
        let is_settled = [progress.tally_job(), Job::Profile]
            .iter()
            .all(|job| progress.covers.get(&job.id()) == Some(&cover));
        self.last_change.take_if(|(_, earlier)| *earlier != cover);
        let (changed, _) = self.last_change.get_or_insert_with(|| (Instant::now(), cover.clone()));
        let is_quiet = is_settled && changed.elapsed() > PAUSE;
        let is_full = match &self.last_full {
            None => is_settled && cover.values().iter().any(|covered| !covered.is_empty()),
            Some((when, sent)) => {
                *sent != cover && when.elapsed() > if is_quiet { WHEN_QUIET } else { WHEN_BUSY }
            }
        };
        let mut shipment = Shipment {
            identity: identity(sidecar, topic.id),
            writes: progress.space.write(),
            sidecar: sidecar.clone(),
            companion,
            entries: Vec::new(),
            bytes: 0,
        };
        let mut sent = self.sent.clone();
        self.sent =
            log::blocking(move || shipment.ship(&progress, &mut sent, is_full).map(|()| sent))
                .await?;
        if is_full {
            self.last_full = Some((Instant::now(), cover));
        }
        Ok(())
    }
}

struct Shipment {
    sidecar: Arc<Sidecar>,
    identity: String,
    companion: TopicId,
    entries: Vec<Entry>,
    bytes: usize,
    /// The notes to keep once the entries are acknowledged.
    writes: Writes,
}

impl Shipment {
    fn ship(
        &mut self,
        progress: &Progress,
        sent: &mut HashMap<(u64, Partition), Offset>,
        is_full: bool,
    ) -> Result<(), LogError> {
        let stored = progress.read();
        for job in [progress.tally_job(), Job::Profile] {
            let cover: Cover = stored.load(&job.cover_key())?;
            for (partition, covered) in cover.iter() {
                let sent = sent.entry((job.id(), partition)).or_default();
                let offsets = covered.start.max(*sent)..covered.end;
                for block in summary::blocks(&stored, &job, partition, offsets, is_full) {
                    let (number, parcel) = block?;
                    let Parcel::Block { to, .. } = parcel else { continue };
                    let name =
                        number.map_or_else(|| "open".to_owned(), |number| number.to_string());
                    let name = format!("{}/{:016x}/{partition}/{name}", self.identity, job.id());
                    let note = note_key(self.companion, name.as_bytes());
                    if noted_end(&stored, &note)? < to {
                        self.writes.save(note, &(partition, to))?;
                        self.add(name, Some(&parcel), progress)?;
                    }
                    *sent = number.map_or(*sent, |_| to);
                }
            }
        }
        if let (true, Some(cover)) = (is_full, progress.covers.get(&Job::Schema.id())) {
            let (ends, discovered) =
                (cover.map(|_, covered| covered.end), (*progress.discovered).clone());
            let name = format!("{}/{:016x}/schema", self.identity, Job::Schema.id());
            self.add(name, Some(&Parcel::Schema { ends, discovered }), progress)?;
            self.retract_expired(cover, progress)?;
        }
        self.flush(progress)
    }

    fn retract_expired(&mut self, cover: &Cover, progress: &Progress) -> Result<(), LogError> {
        let prefix = note_key(self.companion, b"");
        self.flush(progress)?;
        for pair in progress.read().prefix(&prefix) {
            let (note, place) = pair?;
            let (partition, to): (Partition, Offset) =
                postcard::from_bytes(&place).map_err(Damage::from)?;
            if cover.get(partition).is_some_and(|covered| to <= covered.start) {
                self.writes.remove(&note);
                self.add(
                    String::from_utf8_lossy(&note[prefix.len()..]).into_owned(),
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
        parcel: Option<&Parcel>,
        progress: &Progress,
    ) -> Result<(), LogError> {
        let value = parcel
            .map(|parcel| postcard::to_extend(parcel, vec![FORMAT]))
            .transpose()
            .map_err(Damage::from)?;
        let bytes = value.as_ref().map_or(0, Vec::len) + key.len();
        // Without this block, a new replica reads the records from here on.
        if self.sidecar.catalog.takes(bytes) {
            self.bytes += bytes;
            self.entries.push(Entry { partition: SUMMARIES, key, value: value.map(Into::into) });
        }
        if self.bytes < BATCH_BYTES { Ok(()) } else { self.flush(progress) }
    }

    fn flush(&mut self, progress: &Progress) -> Result<(), LogError> {
        self.sidecar.catalog.send(&std::mem::take(&mut self.entries))?;
        let bytes = std::mem::take(&mut self.bytes) as u64;
        let stream = crate::labels::STREAMS.of(&self.sidecar.stream);
        metrics::counter!("weir_metadata_bytes_written_total", "stream" => stream).increment(bytes);
        Ok(std::mem::replace(&mut self.writes, progress.space.write()).commit()?)
    }
}

fn noted_end(stored: &Reading, note: &[u8]) -> Result<Offset, Damage> {
    let place = stored.get(note)?.map(|place| postcard::from_bytes::<(Partition, Offset)>(&place));
    Ok(place.transpose()?.map_or(Offset(0), |(_, to)| to))
}
