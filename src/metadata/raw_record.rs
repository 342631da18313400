//! Shows any one record, whether or not it is an event.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::MetadataError;
use super::events::object_with;
use crate::articles::StreamProfile;
use crate::event::{time, walk};
use crate::log::{Offset, Partition, Record};
use crate::streams::Stream;
use crate::topic::{CacheUse, ReadFor, ReadOptions, RecordScanner, Selection, Skip};

pub async fn raw_record(
    stream: &Stream,
    partition: Partition,
    offset: Offset,
) -> Result<Vec<u8>, MetadataError> {
    let topic = stream.topic.refresh().await?;
    let is_kept = topic.partitions.get(partition).is_some()
        && (topic.offsets(partition)?.contains(&offset)
            || stream
                .reader
                .archived(&topic)
                .await?
                .is_some_and(|archived| archived.contains(partition, offset)));
    let mut shown = None;
    if is_kept {
        let scanner = stream.sidecar.scanner.clone();
        let has_filter = stream.has_configured_filter;
        let is_of_articles = StreamProfile::of_stream(&stream.name).is_some();
        let keep = move |shown: &mut Option<_>, partition, record: Record| {
            // Wikimedia's Avro has private fields, and may be an internal message.
            let is_framed = record.value.is_some_and(|value| value.starts_with(&[0]));
            *shown =
                show(&scanner, has_filter || (is_of_articles && is_framed), partition, &record);
        };
        let selection = Selection::of_records([(partition, offset)], 0);
        let options = ReadOptions::new(&stream.sidecar.context.query_pool, CacheUse::Bypass);
        shown = stream.reader.read_selected(&topic, selection, &options, None, keep).await?;
    }
    shown.ok_or_else(|| {
        MetadataError::NoEvent(format!(
            "there is no record at offset {offset} of partition {partition}: it is not kept, is a transaction's marker, or is not part of this stream"
        ))
    })
}

/// `None` if the stream hides the record.
fn show(
    scanner: &RecordScanner,
    may_be_private: bool,
    partition: Partition,
    record: &Record,
) -> Option<Vec<u8>> {
    let timestamp = time::format_millis(record.timestamp_ms);
    let mut shown =
        json!({"partition": partition, "offset": record.offset, "timestamp": timestamp});
    let problem = match scanner.scan(ReadFor::Lookup, partition, record) {
        Ok(_) => None,
        Err(Skip::Hidden) => return None,
        Err(Skip::Tombstone) => {
            scanner.tombstone(ReadFor::Lookup, partition, record)?;
            Some("it is a tombstone".to_owned())
        }
        // It may be a damaged copy of something that the filter hides.
        Err(Skip::Undecodable(error)) if may_be_private => {
            shown["problem"] = format!("{error}; its content is withheld, since the stream's standing filter cannot be applied to it").into();
            return Some(format!("{shown}\n").into_bytes());
        }
        Err(Skip::Undecodable(error)) => Some(error.to_string()),
    };
    shown["headers"] = json!(record.headers.texts());
    shown["value_base64"] = record.value.map(|value| STANDARD.encode(value)).into();
    if let Some(problem) = problem {
        shown["problem"] = problem.into();
    }
    let envelope = record.envelope();
    let (_, key) = walk::members(envelope.json()).next()?;
    Some(object_with("key", key, &shown))
}
