//! Writes one file: a gzipped tar with a member of NDJSON for each chunk.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::sync::Arc;

use tempfile::NamedTempFile;

use super::cache::{FileCache, disk_error};
use super::edition::Edition;
use super::file::{Digest, FileName};
use super::gzip::GzipFile;
use super::plan::CollectionPlan;
use crate::log::{self, LogError, Offset, OffsetRanges, OffsetSet, Partition, Record};
use crate::sidecar::state::StateReader;
use crate::topic::{CacheUse, ReadFor, ReadOptions, Selection};

/// A member's lines. They wait in a file, since its tar header must have its size.
struct Spool {
    file: BufWriter<File>,
    line: Vec<u8>,
    outcome: io::Result<()>,
}

pub async fn build(
    edition: &Edition,
    file: &FileName,
    plan: &CollectionPlan,
    cache: &FileCache,
) -> Result<(NamedTempFile, Digest), LogError> {
    let state = edition.state().await?;
    let context = &edition.stream.sidecar.context;
    let mut options = ReadOptions::new(&context.query_pool, CacheUse::Bypass);
    if context.log.may_compact() {
        // The archive keeps what compaction removes, so a later build comes out the same.
        options.prefer_archive = edition.stream.reader.archived(&edition.topic).await?;
    }
    let mut tar =
        tar::Builder::new(GzipFile::new(cache.temporary()?, cache.limit).map_err(disk_error)?);
    for chunk in file.chunk.map_or(0..plan.chunk_count(), |chunk| chunk..chunk + 1) {
        let spool = BufWriter::new(cache.temporary()?.into_file());
        let spool = Spool { file: spool, line: Vec::new(), outcome: Ok(()) };
        let ranges = plan.ranges_of(chunk, &edition.ranges);
        let spool = read_chunk(edition, &state, plan.id, ranges, &options, spool).await?;
        let name = format!("{}_{chunk}.ndjson", file.collection);
        let seconds = edition.end_ms as u64 / 1000;
        let append =
            move || spool.append_to(&mut tar, &name, seconds).map(|()| tar).map_err(disk_error);
        tar = log::blocking(append).await?;
    }
    log::blocking(move || tar.into_inner().and_then(GzipFile::finish).map_err(disk_error)).await
}

/// Reads one partition at a time, so that the order of the lines is fixed.
async fn read_chunk(
    edition: &Edition,
    state: &Arc<StateReader>,
    collection: u64,
    ranges: OffsetRanges,
    options: &ReadOptions,
    mut spool: Spool,
) -> Result<Spool, LogError> {
    let stream = &edition.stream;
    for (partition, mut unread) in ranges {
        while !unread.is_empty() {
            let listed;
            (listed, unread.start) =
                state.list(partition, unread.clone(), Some(collection)).await?;
            let first_kept = first_kept(edition, partition);
            let events = listed
                .iter()
                .filter(|event| event.offset >= first_kept && edition.has(partition, event));
            let offsets: OffsetSet =
                events.map(|event| event.offset..event.offset.next()).collect();
            let selection = Selection::new([(partition, offsets)], state.stride);
            let scanner = stream.sidecar.scanner.clone();
            let write = move |spool: &mut Spool, partition, record: Record| {
                if let Ok(event) = scanner.scan(ReadFor::Replay, partition, &record)
                    && spool.outcome.is_ok()
                {
                    spool.line.clear();
                    event.write_line(&mut spool.line);
                    spool.outcome = spool.file.write_all(&spool.line);
                }
            };
            spool = stream
                .reader
                .read_selected(&edition.topic, selection, options, spool, write)
                .await?;
        }
    }
    Ok(spool)
}

/// Without an archive, records go on expiring while a file is built.
fn first_kept(edition: &Edition, partition: Partition) -> Offset {
    let reader = &edition.stream.reader;
    match (&reader.archive, reader.topic.last_snapshot()) {
        (None, Some(topic)) => topic.last_known(partition).map_or(Offset(0), |in_log| in_log.start),
        _ => Offset(0),
    }
}

impl Spool {
    fn append_to(
        self,
        tar: &mut tar::Builder<GzipFile>,
        name: &str,
        seconds: u64,
    ) -> io::Result<()> {
        self.outcome?;
        let mut file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        let mut header = tar::Header::new_ustar();
        header.set_size(file.stream_position()?);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(seconds);
        file.rewind()?;
        tar.append_data(&mut header, name, file)
    }
}
