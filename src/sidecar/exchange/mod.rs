//! Shares summaries between replicas, through the metadata topic's second partition.
//!
//! A key is `<identity>/<job>/<partition>/<block>`, with `open` for the block that is still
//! growing, or `<identity>/<job>/schema`. A value is a `Payload` with its leader epochs.
//! Every replica makes the same block under the same key, so it does not matter who writes it, or
//! how often. Upper levels are not sent, since a replica merges its own.

mod export;
mod import;

pub use self::export::Exporter;
pub use self::import::stage;
use super::Sidecar;
use super::revision::revision;
use super::store::key;
use crate::config::KeyFormat;
use crate::log::{TopicId, decoding};

/// The key prefix for payloads that are being imported, and for markers of what has been sent.
const EXCHANGE_OWNER: u64 = 1;

/// Identifies the topic and the settings that decide what counts as an event. Summaries can be
/// reused only under the same identity.
pub fn identity(sidecar: &Sidecar, topic: TopicId) -> String {
    let filter = &sidecar.scanner.filter;
    let fingerprint = filter.fingerprint.map(|hash| format!("-{hash:016x}")).unwrap_or_default();
    let mut identity = format!("{:016x}-{}{fingerprint}", topic.0, filter.max_depth);
    identity += filter.paths().map(revision).max().unwrap_or_default();
    let key_format = sidecar.context.config.key_format_of(&sidecar.topic);
    if key_format != KeyFormat::Auto {
        identity += &format!("-{}", key_format.name());
    }
    if sidecar.context.config.uses_schema_registry() {
        identity += &format!("-decoded{}", decoding::VERSION);
    }
    identity
}

/// The store key that records the partition and end offset of the block that the metadata topic
/// holds under `name`.
fn sent_marker_key(metadata_topic_id: TopicId, name: &[u8]) -> Vec<u8> {
    key(EXCHANGE_OWNER, b'n', &[&metadata_topic_id.0.to_be_bytes(), name])
}
